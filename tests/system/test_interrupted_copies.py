"""File copies that are interrupted at seeded random points.

Every file is then either the old one or the whole new one.
"""

import contextlib
import ctypes
import os
import platform
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

from support.client import ClientMachine
from support.relay import ThrottlingRelay
from support.jobs import JobHost
from support.outcome import BUILD
from support.sandbox import Sandbox, finish
from support.sshd import Sshd
from support.waiting import wait_until

INTERRUPTIONS = ["sigterm", "sigkill", "timeout", "lost connection", "full disk"]
# The copy has more files than fit in one batch, and some files that need many blocks.
SIZES = {f"small-{number}": 4096 for number in range(600)} | {f"deep/large-{number}": 1 << 20 for number in range(3)}
PAYLOAD = sum(SIZES.values())
# No interruption comes within this many bytes of either end of the copy. A login and the list of the files need fewer
# bytes, and so does a minute of the relay's slow traffic.
MARGIN = 128 << 10
OLD = b"the old file"


def without_unnamed_files():
    """Makes O_TMPFILE fail in this process and its children, as it does on NFS."""
    openat = {"x86_64": 257, "aarch64": 56}[platform.machine()]
    load, equals, has_bit, result = 0x20, 0x15, 0x45, 0x06
    steps = [(load, 0, 0, 0), (equals, 0, 3, openat), (load, 0, 0, 32), (has_bit, 0, 1, os.O_TMPFILE & ~os.O_DIRECTORY),
             (result, 0, 0, 0x50000 | 95), (result, 0, 0, 0x7fff0000)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    set_seccomp, filter_mode = 22, 2
    header = struct.pack("HP", len(steps), ctypes.addressof(program))
    assert ctypes.CDLL(None).prctl(set_seccomp, filter_mode, header) == 0


def child_pids(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class InterruptedCopy:
    """One job on a host of its own, whose copy is interrupted by `means` after a random number of bytes."""

    def __init__(self, stack, folder, rng, means, direction, is_forwarded):
        self.stack, self.means, self.direction, self.is_forwarded = stack, means, direction, is_forwarded
        self.offset = rng.randrange(MARGIN, PAYLOAD - MARGIN)
        self.is_like_nfs = rng.random() < 0.5
        self.kills_worker = rng.random() < 0.5
        self.new = {name: rng.randbytes(size) for name, size in SIZES.items()}
        self.sshd = Sshd(sandbox := Sandbox(folder))
        stack.callback(self.sshd.stop)
        self.job_host = JobHost(sandbox, self.sshd)
        self.client = ClientMachine(self.job_host) if is_forwarded else None
        if self.client:
            stack.callback(self.client.sshd.stop)
        self.sandbox = self.client.sandbox if self.client else sandbox
        # This process keeps the mount namespace alive in which gpuvm runs.
        self.holder = subprocess.Popen(self.sandbox.command("sh", "-c", "echo; read line"), stdin=subprocess.PIPE,
                                       stdout=subprocess.PIPE)
        stack.callback(self.holder.communicate)
        self.holder.stdout.readline()
        self.relay = ThrottlingRelay((self.client or self).sshd.port, direction, 1 << 40 if means == "full disk"
                                     else self.offset)
        stack.callback(self.relay.cut)
        self.destination = self.fill_both_sides()

    def __repr__(self):
        return (f"{self.means} after {self.offset} bytes {self.direction}, forwarded: {self.is_forwarded}, "
                f"like NFS: {self.is_like_nfs}")

    def fill_both_sides(self):
        """Writes new files on the sending side and old ones on the receiving side, and returns the destination."""
        source, receiver, pid = ((self.job_host.work, self.job_host.guest, self.sshd.process.pid)
                                 if self.direction == "in"
                                 else (self.job_host.guest, self.job_host.work, self.holder.pid))
        receiver.mkdir(exist_ok=True)
        if self.means == "full disk":
            # Each old file takes one page, and the rest is too little for the large new ones.
            size = self.offset * 2 // 5 + len(SIZES) * 4096
            subprocess.run(["nsenter", "-t", str(pid), "-m", "mount", "-t", "tmpfs", "-o", f"size={size}", "none",
                            receiver], check=True)
        destination = Path(f"/proc/{pid}/root{receiver}/data")
        for folder in (source / "data", destination):
            (folder / "deep").mkdir(parents=True)
        for name, contents in self.new.items():
            (source / "data" / name).write_bytes(contents)
            (destination / name).write_bytes(OLD)
        return destination

    def start(self):
        options = ["--no-verify", f"--copy-{self.direction}", "data", *["--timeout", "6s"] * (self.means == "timeout")]
        if self.client:
            options += ["-c", self.client.uri.replace(f":{self.client.sshd.port}/", f":{self.relay.port}/")]
        else:
            options += ["-p", self.relay.port]
        command = ["nsenter", "-t", self.holder.pid, "-m", "env", "-C", self.job_host.work, BUILD / "gpuvm", "--json",
                   *self.job_host.arguments(options, "true")]
        self.job = subprocess.Popen(list(map(str, command)), env=self.sandbox.env, stdout=subprocess.PIPE, text=True,
                                    stderr=subprocess.PIPE,
                                    preexec_fn=without_unnamed_files if self.is_like_nfs else None)
        self.stack.callback(self.job.kill)

    def interrupt(self):
        if self.means == "full disk":
            self.job.wait(timeout=60)
            return
        assert self.relay.reached.wait(60) and self.job.poll() is None, self
        if self.means == "sigterm":
            self.job.terminate()
            if self.direction == "out":  # The first signal only starts the grace period.
                time.sleep(0.5)
                self.job.terminate()
        elif self.means == "sigkill":
            self.kill()
        elif self.means == "lost connection":
            self.relay.cut()

    def kill(self):
        first_child = child_pids(self.job.pid)[0]
        if self.client:
            # A forwarding gpuvm's first child is the process that removes the folder of the SSH control socket.
            folder = Path(Path(f"/proc/{first_child}/cmdline").read_text().split("\0")[-2])
            assert folder.name.startswith("gpuvm-ssh.")
            self.stack.callback(wait_until, lambda: not folder.exists())
        elif self.kills_worker:
            os.kill(first_child, signal.SIGKILL)
            self.stack.callback(lambda: self.job_host.sandbox.gpuvm("recover").ok())
        self.job.kill()

    def names(self):
        return {os.path.relpath(os.path.join(folder, name), self.destination)
                for folder, _, names in os.walk(self.destination) for name in names}

    def check(self):
        """Waits for the job, asserts that no file is partly written, and returns how many files are new."""
        self.job.wait(timeout=90)
        outcome = finish(self.job)
        self.relay.cut()
        statuses = {"sigkill": [125, -signal.SIGKILL], "timeout": [124]}.get(self.means, [125])
        assert outcome.status in statuses, (self, outcome)
        if self.means == "full disk":
            assert "No space left" in outcome.fails(125, "copy-failed")["message"]
        if self.means != "sigkill":
            assert outcome.json["phase"] == f"copy-{self.direction}", (self, outcome)
        wait_until(lambda: self.names() == set(SIZES) and os.listdir(self.destination.parent) == ["data"])
        found = {name: (self.destination / name).read_bytes() for name in SIZES}
        assert [name for name in SIZES if found[name] not in (OLD, self.new[name])] == [], self
        new = sum(contents != OLD for contents in found.values())
        assert new < len(SIZES), self
        return new


def interrupt_copies(sandbox, rng, means, direction, routes):
    """Interrupts one job for each item of `routes`, which says whether it is forwarded.

    Returns the counts of new files.
    """
    with contextlib.ExitStack() as stack:
        moments = []
        for number, is_forwarded in enumerate(routes):
            moment = InterruptedCopy(stack, sandbox.folder / str(number), rng, means, direction, is_forwarded)
            moment.start()
            moment.interrupt()
            moments.append(moment)
        # The jobs are checked only after all have been interrupted, so that their time-outs overlap.
        return [moment.check() for moment in moments]


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["in", "out"])
@pytest.mark.parametrize("means", INTERRUPTIONS)
def test_ten_interruptions_leave_only_whole_files(sandbox, rng, means, direction):
    rng.seed(f"{rng.random()} {means} {direction}")
    new = interrupt_copies(sandbox, rng, means, direction, [False, True] * 5)
    print(f"\n{means}, {direction}: new files of {len(SIZES)} at each moment: {new}")
    assert any(new) == (direction == "out")


def test_each_kind_of_interruption_leaves_only_whole_files(sandbox, rng):
    # After a time-out, a copy out may go on for a minute, so only the slow test covers that case.
    for number, means in enumerate(INTERRUPTIONS):
        for direction in ["in"] if means == "timeout" else ["in", "out"]:
            interrupt_copies(Sandbox(sandbox.folder / f"{number}{direction}"), rng, means, direction,
                             [rng.random() < 0.5])
