"""Compares an empty job and its quick checks with virsh and ssh on the same guest. Fails if it misses its target.

On a shared machine a core's speed halves and doubles within a minute, which hides a difference of a tenth between two
boots. So the two sides run at the same time, each in a lab of its own, and the labs swap cores five times a second.
"""

import itertools
import json
import math
import os
import shlex
import statistics
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from support.lab import Lab, running_lab

SIDE = Path(__file__).with_name("job-side.sh").read_text()
SWAP_SECONDS = 0.2
TARGET = 1.1


@dataclass
class Round:
    """The seconds that one round took: the job and its phases, virsh and ssh alone, and their wait for cloud-init."""

    job: float
    phases: dict[str, float]
    bare: float
    bare_cloud_init: float


@contextmanager
def swapping_cores(labs: list[Lab]):
    """Pins each of two labs to a core, and keeps exchanging the cores."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("this benchmark needs two cores")
    pids = [lab.qemu_pid for lab in labs]
    done = threading.Event()

    def swap() -> None:
        while not done.wait(SWAP_SECONDS):
            cores.reverse()
            for pid, core in zip(pids, cores):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    with suppress(ProcessLookupError):
                        os.sched_setaffinity(int(thread), {core})

    with ThreadPoolExecutor() as pool:
        swapper = pool.submit(swap)
        try:
            yield
        finally:
            done.set()
        swapper.result()


def side(lab: Lab, action: str, template: str) -> list[float]:
    """Runs an action of job-side.sh in the lab, and returns the seconds between the times that it prints."""
    marks = map(float, lab.sh(f"bash -c {shlex.quote(SIDE)} side {action} {template}").split())
    return [end - start for start, end in itertools.pairwise(marks)]


def play_round(ours: Lab, theirs: Lab, template: str) -> Round:
    with ThreadPoolExecutor() as pool:
        bare = pool.submit(side, theirs, "bare", template)
        [job] = side(ours, "job", template)
        boot, cloud_init, destroy = bare.result()
    result = json.loads(ours.sh("cat job.json"))
    assert result["verify"]["passed"]
    print(f"{template}: run {job:.1f} s, bare {boot + destroy:.1f} s", flush=True)
    return Round(job, result["seconds"], boot + destroy, cloud_init)


def compare(template: str, rounds: int) -> list[Round]:
    with running_lab() as one, running_lab() as other:
        for lab in one, other:
            lab.script("cloud").ok()
            side(lab, "prepare", template)
        with swapping_cores([one, other]):
            # The first round gives each lab a lease and a warm page cache, and does not count.
            turns = itertools.islice(itertools.cycle([(one, other), (other, one)]), 1 + rounds)
            return [play_round(ours, theirs, template) for ours, theirs in turns][1:]


def report(name: str, ours: list[float], theirs: list[float]) -> float:
    """Prints the ratio of the two mean times with its standard error, and returns the ratio."""
    ratio = sum(ours) / sum(theirs)
    spread = statistics.stdev(our - ratio * their for our, their in zip(ours, theirs))
    error = spread / math.sqrt(len(ours)) / statistics.mean(theirs)
    print(f"{name}: {statistics.mean(ours):.1f} s against {statistics.mean(theirs):.1f} s, ratio {ratio:.3f} "
          f"with a standard error of {error:.3f} (means of {len(ours)})", flush=True)
    return ratio


def main() -> int:
    rounds = compare("debian", 12)
    ratio = report(f"With the agent (target {TARGET})", [r.job for r in rounds], [r.bare for r in rounds])
    for phase in rounds[0].phases:
        print(f"  {phase}: {statistics.mean(r.phases[phase] for r in rounds):.1f} s")

    # A job waits for cloud-init, which goes on after sshd has answered.
    rounds = compare("cloud", 4)
    jobs = [r.job for r in rounds]
    report("With cloud-init, against the first login", jobs, [r.bare for r in rounds])
    waited = report(f"With cloud-init, against its end (target {TARGET})", jobs,
                    [r.bare + r.bare_cloud_init for r in rounds])
    return int(max(ratio, waited) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
