"""How time and memory grow with the host, for scripts/bench. Fails if a ratio misses its target.

The host is a made-up /sys, and the domains are on libvirt's test driver, whose calls cost next to nothing. That is the
hardest case for gpuvm, since a daemon would add the same time to both sides.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support.libvirt import domain_xml, hostdev, mock_uri
from support.outcome import BUILD
from support.sandbox import Sandbox

RUNS = 21
SIZES = [(400, 100), (4000, 1000)]
# Ten times the input may cost this many times as much. Quadratic growth would show as 100.
LINEAR = 12


class Server:
    """A fake host in which one PCI function in twenty is a GPU, and one domain in ten has a card."""

    def __init__(self, folder: Path, functions: int, domains: int) -> None:
        self.sandbox = Sandbox(folder)
        cards = functions // 20
        for bus in range(cards):
            self.sandbox.add_device(f"0000:{bus + 1:02x}:00.0", "10de:2204", "030000", "vfio-pci", bus)
            self.sandbox.add_device(f"0000:{bus + 1:02x}:00.1", "10de:1aef", "040300", "vfio-pci", bus)
        for number in range(functions - 2 * cards):
            address = f"0001:{number >> 8:02x}:{number >> 3 & 31:02x}.{number & 7}"
            self.sandbox.add_device(address, "15b3:101e", "020000", "mlx5_core", cards + number)
        names = [f"vm{number}" for number in range(domains)]
        self.sandbox.env["LIBVIRT_DEFAULT_URI"] = mock_uri(folder, *(
            domain_xml(name, kind="test", devices="" if n % 10 else hostdev(n // 10 + 1) + hostdev(n // 10 + 1, 1))
            for n, name in enumerate(names)))
        gpuvm = str(BUILD / "gpuvm")
        self.commands = {
            "list": [gpuvm, "--json", "list"],
            "doctor": [gpuvm, "--json", "doctor"],
            "attach --dry-run": [gpuvm, "--json", "attach", "--dry-run", "vm1", f"{cards:02x}:00.0"],
            "virsh dumpxml": ["virsh", "; ".join(f"dumpxml {name}" for name in names)],
            "nothing": ["true"],
        }

    def measure(self, name: str) -> tuple[float, float]:
        """Runs the named command, and returns its seconds and its peak of resident memory in MB."""
        report = self.sandbox.folder / "peak"
        start = time.perf_counter()
        self.sandbox.run("time", "--format=%M", f"--output={report}", *self.commands[name]).ok()
        return time.perf_counter() - start, int(report.read_text()) * 1024 / 1e6


def medians(servers: list[Server]) -> list[dict[str, tuple[float, float]]]:
    """Returns, for each host, the median seconds and memory of each command."""
    runs = [[{name: server.measure(name) for name in server.commands} for server in servers] for _ in range(RUNS)]
    results = []
    for index, server in enumerate(servers):
        seconds, memory = ({name: statistics.median(run[index][name][part] for run in runs) for name in server.commands}
                           for part in (0, 1))
        entering = seconds.pop("nothing")  # the time that it takes to enter the made-up host
        results.append({name: (seconds[name] - entering, memory[name]) for name in seconds})
    return results


def main() -> int:
    top = Path(tempfile.mkdtemp(prefix="gpuvm-", dir="/tmp"))
    try:
        small, large = medians([Server(top / str(functions), functions, domains) for functions, domains in SIZES])
    finally:
        shutil.rmtree(top)
    met = []
    print(f"from {SIZES[0]} to {SIZES[1]} functions and domains, medians of {RUNS}; target for growth {LINEAR}")
    for name, (seconds, memory) in large.items():
        growth = (seconds / small[name][0], memory / small[name][1])
        print(f"{name:17} {small[name][0] * 1000:5.0f} to {seconds * 1000:5.0f} ms ({growth[0]:4.1f} times)   "
              f"{small[name][1]:4.0f} to {memory:4.0f} MB ({growth[1]:3.1f} times)")
        met.append(name.startswith("virsh") or max(growth) <= LINEAR)
    ratios = [ours / theirs for ours, theirs in zip(large["list"], large["virsh dumpxml"])]
    print(f"list against virsh: time {ratios[0]:.2f}, memory {ratios[1]:.2f} (targets 2); "
          f"{large['list'][1]:.0f} MB (target 100)")
    return 0 if all(met) and max(ratios) <= 2 and large["list"][1] < 100 else 1


if __name__ == "__main__":
    sys.exit(main())
