"""Helpers that wait for a condition, and that find processes."""

import time
from pathlib import Path

# These options give the lab's guests more time. On a busy machine, an SSH key exchange under emulation can take as long
# as gpuvm waits for one by default.
SLOW_GUEST_OPTIONS = "--boot-timeout 15m -o ConnectTimeout=180 -o ServerAliveInterval=60"


def wait_until(condition, seconds=30):
    """Calls `condition` until it returns a true value, and fails the test if that takes longer than `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def processes(matches):
    """Returns the IDs of the processes whose folder in /proc satisfies `matches`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if matches(folder):
                found.append(int(folder.name))
        except OSError:
            pass
    return found


def find_probe_processes(folder):
    """Returns the IDs of the probe processes whose program lies below `folder`."""
    return processes(lambda process: (process / "cmdline").read_text().startswith(f"{folder}/")
                     and "--watch-input" in (process / "cmdline").read_text())
