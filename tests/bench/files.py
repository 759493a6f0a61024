"""The time and memory for 100,000 files to go into a job and come out, for scripts/bench. Fails above 100 MB.

The guest is this machine, behind a real sshd on loopback. Further arguments name other builds of gpuvm to compare.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from support.jobs import JobHost
from support.outcome import BUILD
from support.sandbox import Sandbox
from support.sshd import Sshd

FILES = 100_000
RUNS = 3
MOST_MB = 100


def measure(job_host: JobHost, gpuvm: Path) -> tuple[float, float, float]:
    """Runs one job, and returns its seconds to copy in and to copy out, and its largest process's peak in MB."""
    for folder in (job_host.guest, job_host.work / "out"):
        shutil.rmtree(folder, ignore_errors=True)
    subprocess.run(["sync"], check=True)
    peak = job_host.sandbox.folder / "peak"
    options = ["--json", "-q", "--no-verify", "--copy-in", "in", "--copy-out", "out"]
    command = job_host.sandbox.command("time", "-f", "%M", "-o", peak, gpuvm, *job_host.arguments(options, "mv in out"))
    done = subprocess.run(command, env=job_host.sandbox.env, cwd=job_host.work, stdout=subprocess.PIPE, check=True)
    assert sum(path.is_file() for path in (job_host.work / "out").rglob("*")) == FILES
    seconds = json.loads(done.stdout)["seconds"]
    figures = seconds["copy-in"], seconds["copy-out"], int(peak.read_text()) * 1024 / 1e6
    print("{}: in {:.1f} s, out {:.1f} s, {:.0f} MB".format(gpuvm, *figures), file=sys.stderr)
    return figures


def main() -> int:
    programs = [BUILD / "gpuvm", *map(Path, sys.argv[1:])]
    with tempfile.TemporaryDirectory(prefix="gpuvm-", dir="/tmp") as folder:
        sshd = Sshd(sandbox := Sandbox(Path(folder)))
        try:
            job_host = JobHost(sandbox, sshd)
            for number in range(FILES):
                sandbox.write(f"work/in/folder-{number // 100}/file-{number}.txt", f"{number:1000}")
            rounds = [[measure(job_host, program) for program in programs] for _ in range(RUNS)]
        finally:
            sshd.stop()
    print(f"{FILES} files of 1000 bytes; median of {RUNS} alternating runs, and the highest peak")
    for program, runs in zip(programs, zip(*rounds)):
        inward, outward, peaks = zip(*runs)
        print(f"{program}: in {statistics.median(inward):.1f} s, out {statistics.median(outward):.1f} s, "
              f"{max(peaks):.0f} MB")
    return int(max(first[2] for first, *_ in rounds) >= MOST_MB)


if __name__ == "__main__":
    sys.exit(main())
