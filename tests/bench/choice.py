"""Runs bench-choice on a made-up /sys with sixteen GPUs, in pairs below switches, and their bridges."""

import subprocess
import sys
import tempfile
from pathlib import Path

from support.outcome import BUILD
from support.sandbox import Sandbox


def main():
    with tempfile.TemporaryDirectory() as folder:
        sandbox = Sandbox(Path(folder))
        for gpu in range(16):
            root, pair = 0x40 * (gpu // 4), gpu // 2 % 2
            bus = root + 1 + 8 * pair
            bridges = [f"0000:{root:02x}:0{pair + 1}.0", f"0000:{bus:02x}:00.0", f"0000:{bus + 1:02x}:0{gpu % 2}.0"]
            for bridge in bridges:
                if not (sandbox.folder / "sys/bus/pci/devices" / bridge).exists():
                    sandbox.add_device(bridge, "1000:c030", "060400", "pcieport")
            sandbox.add_device(f"0000:{bus + 2 + gpu % 2:02x}:00.0", driver="vfio-pci", group=gpu, node=gpu // 8,
                               bridges=bridges)
        return subprocess.run([BUILD / "tests/bench-choice", folder]).returncode


sys.exit(main())
