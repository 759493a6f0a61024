"""Measures verify on the first GPU, for scripts/bench. Fails if a figure misses its target. Takes no managed memory."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

RUNS = 9
Checks = dict[str, dict[str, Any]]


def timed(*command: object) -> tuple[float, Any]:
    """Runs a command, and returns its seconds from start to exit and its output parsed as JSON."""
    start = time.perf_counter()
    output = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start, json.loads(output)


def verify(build: Path, *options: str) -> tuple[float, Checks]:
    """Runs `verify --local`, and returns its seconds and the first GPU's metrics for each check."""
    with tempfile.TemporaryDirectory() as state:
        seconds, report = timed(build / "gpuvm", "--state-dir", state, "verify", "--local", "--json",
                                "--skip", "unified-memory", *options)
    return seconds, {check["name"]: check["metrics"] for check in reversed(report["checks"])}


def measure(build: Path) -> tuple[dict[str, list[float]], Checks]:
    figures: dict[str, list[float]] = defaultdict(list)
    for _ in range(RUNS):
        whole, until_context = timed(build / "tests/bare-context")
        figures["context"].append(until_context)
        figures["process"].append(whole)
        figures["quick"].append(verify(build, "--level", "quick")[0])
        seconds, checks = verify(build, "--loopback")
        figures["standard"].append(seconds)
        _, theirs = timed(sys.executable, Path(__file__).with_name("torch_rates.py"), checks["vector-add"]["elements"],
                          checks["host-transfer"]["bytes"])
        checks["torch"] = theirs
        for check, metrics in checks.items():
            for name, value in metrics.items():
                if isinstance(value, float):
                    figures[f"{check} {name}"].append(value)
    checks["burn"] = verify(build, "--check", "burn", "--duration", "20s")[1]["burn"]
    return figures, checks


def main(build: Path) -> int:
    figures, checks = measure(build)
    median = {name: statistics.median(values) for name, values in figures.items()}
    print(f"{checks['device-query']['name']}, driver {checks['device-query']['driver_version']}, "
          f"PyTorch {checks['torch']['version']}; medians of {RUNS}")
    for name, values in figures.items():
        print(f"  {name:34} {median[name]:10.6g} ({min(values):.6g} to {max(values):.6g})")
    print(f"  burn {checks['burn']}")

    def against_torch(check: str, rate: str) -> float:
        return median[f"{check} {rate}"] / median[f"torch {rate}"]

    at_most = [("quick, seconds beyond a bare context", median["quick"] - median["context"], 0.4),
               ("standard, seconds beyond a bare context", median["standard"] - median["context"], 3)]
    at_least = [("vector-add to PyTorch's add", against_torch("vector-add", "bandwidth_gb_s"), 0.97),
                ("memory, percent of the card", median["memory percent_of_memory"], 98),
                ("memory, percent of peak bandwidth", median["memory percent_of_peak"], 90),
                ("copies to the GPU to PyTorch's", against_torch("host-transfer", "to_gpu_gb_s"), 0.97),
                ("copies from the GPU to PyTorch's", against_torch("host-transfer", "from_gpu_gb_s"), 0.97),
                ("burn, percent of the power limit", checks["burn"]["percent_of_power_limit"], 95)]
    results = [(name, figure, f"at most {target}", figure <= target) for name, figure, target in at_most]
    results += [(name, figure, f"at least {target}", figure >= target) for name, figure, target in at_least]
    for name, figure, target_text, met in results:
        print(f"{name:40} {figure:7.3f}  {target_text}{'' if met else '  MISSED'}")
    return 0 if all(met for *_, met in results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
