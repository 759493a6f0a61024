import time
from pathlib import Path

# Under two emulators a key exchange takes about as long as gpuvm waits for one.
SLOW_GUEST = "--boot-timeout 15m -o ConnectTimeout=180 -o ServerAliveInterval=60"


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def processes(matches):
    """The ids of the processes whose folder in /proc satisfies `matches`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if matches(folder):
                found.append(int(folder.name))
        except OSError:
            pass
    return found


def probes_under(folder):
    """The probe processes that were started from somewhere below `folder`."""
    return processes(lambda process: (process / "cmdline").read_text().startswith(f"{folder}/")
                     and "--watch-input" in (process / "cmdline").read_text())
