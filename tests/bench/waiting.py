"""What a long queue costs the host, for scripts/bench. Fails if it misses its target.

The jobs are on libvirt's test driver. They wait first for a job's cards, and then for cards that a domain has.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from support.jobs import CARDS, JobHost, template_xml
from support.libvirt import domain_xml, hostdev, mock_uri
from support.sandbox import Sandbox
from support.sshd import Sshd
from support.waiting import wait_until

JOBS = 200
SECONDS = 60
TARGET = 0.05


def cpu_seconds(pids: list[int]) -> float:
    """Returns the CPU time of the processes from the scheduler's count, since a waiting job uses less than a clock
    tick.
    """
    return sum(int(thread.read_text().split()[0]) for pid in pids
               for thread in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def share_of_a_core(job_host: JobHost, held: int) -> float:
    """Queues jobs of four sizes behind `held` existing leases, and returns the share of a core that they use."""
    jobs = [job_host.start("--count", number % 4 + 1, "--wait", "1h", script="true") for number in range(JOBS)]
    try:
        while len(job_host.leases()) < JOBS + held:
            if any(job.poll() is not None for job in jobs):
                sys.exit("a job left the queue")
            time.sleep(1)
        workers = [lease["pid"] for lease in job_host.leases() if not lease["functions"]]
        time.sleep(10)
        pids = workers + [job.pid for job in jobs]
        before, began = cpu_seconds(pids), time.monotonic()
        time.sleep(SECONDS)
        return (cpu_seconds(pids) - before) / (time.monotonic() - began)
    finally:
        for job in reversed(jobs):
            job.terminate()
        for job in jobs:
            job.communicate()


def behind_a_job(job_host: JobHost) -> float:
    holder = job_host.start("--count", len(CARDS), script="touch begun; while echo; do sleep 5; done")
    try:
        wait_until((job_host.guest / "begun").exists)
        return share_of_a_core(job_host, 1)
    finally:
        holder.terminate()
        holder.communicate()


def behind_a_domain(job_host: JobHost) -> float:
    cards = "".join(hostdev(int(card[5:7], 16)) for card in CARDS)
    mock_uri(job_host.sandbox.folder, template_xml(), domain_xml("owner", kind="test", devices=cards))
    return share_of_a_core(job_host, 0)


def main() -> int:
    folder = Path(tempfile.mkdtemp(prefix="gpuvm-", dir="/tmp"))
    os.chmod(folder, 0o755)
    sandbox = Sandbox(folder)
    sshd = Sshd(sandbox)
    try:
        job_host = JobHost(sandbox, sshd)
        shares = {"a job": behind_a_job(job_host), "a domain": behind_a_domain(job_host)}
    finally:
        sshd.stop()
        shutil.rmtree(folder)
    for holder, share in shares.items():
        print(f"{JOBS} jobs wait for cards that {holder} has: {share:.1%} of a core (target: under {TARGET:.0%})")
    return 0 if max(shares.values()) < TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
