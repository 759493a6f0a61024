"""Runs the programs of tests/gpu/pytorch natively and through shares, and goes on after a crash or a hang."""

import contextlib
import importlib.util
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from support.emulated_guest import run_in_guest
from support.outcome import BUILD, TOP

PROGRAMS = TOP / "tests/gpu/pytorch"
TORCH = importlib.util.find_spec("torch")
GUEST_LIBRARIES = (BUILD / "guest").resolve()
PRELOAD = GUEST_LIBRARIES / "libgpuvm-preload.so"
# The patterns of the cases to run, and the time after which a file's remaining cases are given up.
PATTERNS = os.environ.get("GPUVM_TORCH_CASES", "*").split()
SECONDS = float(os.environ.get("GPUVM_TORCH_SECONDS", "600"))
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1",
               "CUBLAS_WORKSPACE_CONFIG": ":4096:8", "USE_PYTORCH_KERNEL_CACHE": "0", "PYTHONHASHSEED": "0",
               "TORCHINDUCTOR_COMPILE_THREADS": "2", "NCCL_SOCKET_IFNAME": "lo", "PYTHONFAULTHANDLER": "1",
               "TORCHINDUCTOR_DETERMINISTIC": "1"}


def wheel_folders():
    """Returns the place of NVIDIA's wheels, so that a worker can run the same libraries as a native process."""
    return [Path(TORCH.origin).parents[1]]


def preloaded(env):
    """Adds the library that a guest has in /etc/ld.so.preload."""
    return {**env, "LD_PRELOAD": str(PRELOAD)}


@dataclass
class Program:
    """A file of tests/gpu/pytorch. Each case gets `seconds`, and with `one_case` also a process of its own."""

    name: str
    processes: int = 1
    seconds: int = 40
    one_case: bool = False
    env: dict = field(default_factory=dict)

    def command(self, folder, limit, repeats):
        settings = {"folder": str(folder), "limit": limit, "guest_libraries": str(GUEST_LIBRARIES), "repeats": repeats,
                    "patterns": PATTERNS, "seconds": self.seconds, "one_case": self.one_case}
        return [sys.executable, str(PROGRAMS / f"{self.name}.py"), json.dumps(settings)]


@dataclass
class Case:
    """One case on one side. It has a run for each repeat, or `ending` says why it has none."""

    runs: list = field(default_factory=list)
    seconds: float = 0
    log: str = ""
    ending: str = "did not run"


def read_cases(folder, processes):
    """Returns each Case by its name, from the results and from the log and the exit status of each process.

    A process that fails before its first case or after its last one adds the case "(start)" or "(exit)".
    """
    found = {}
    for log, status in processes:
        if listing := re.search(r"^@@@ (.*)\n", log, re.MULTILINE):
            found = {**{name: Case() for name in json.loads(listing[1])}, **found}
            log = log.replace(listing[0], "")
        parts = ["(start)", *re.split(r"^@@ (.*)\n", log, flags=re.MULTILINE)]
        if len(parts) > 2:  # gpuvm prints some lines only once, and that can be while PyTorch is imported.
            parts[3] = parts[1] + parts[3]
        for name, text in zip(parts[::2], parts[1::2]):
            if (result := folder / f"{name}.result").exists():
                found[name] = Case(*pickle.loads(result.read_bytes()), text, "")
            elif status != 0 and name == parts[-2]:
                hangs = "Timeout (" in text or status == -signal.SIGALRM
                ending = "ran out of time" if status is None else "hangs" if hangs else f"ends with status {status}"
                found[name] = Case(log=text, ending=ending)
    return found


class Runner:
    """Starts programs side by side. Each start returns a future of the cases. The logs stay in the folder `logs`."""

    def __init__(self, logs):
        self.logs = logs
        self.deadline = time.monotonic() + SECONDS
        self.scratch = tempfile.TemporaryDirectory(prefix="gpuvm-torch.")
        self.pool = ThreadPoolExecutor(64)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.deadline = 0
        self.pool.shutdown()
        self.scratch.cleanup()

    def native(self, label, program, repeats=2):
        """Repeats each case, which shows the results that vary without a share."""
        return self.pool.submit(self.run, f"{label}-native", program, os.environ, 0, repeats)

    def shared(self, label, program, share, limit):
        return self.pool.submit(self.run, f"{label}-shared", program, preloaded(share.env), limit, 1)

    def in_guest(self, label, program, share, limit):
        return self.pool.submit(self.run_guest, f"{label}-shared", program, share, limit)

    def folder(self, label):
        folder = Path(self.scratch.name, label)
        folder.mkdir()
        return folder

    def run(self, label, program, env, limit, repeats):
        folder = self.folder(label)
        # Each side compiles its own kernels.
        env = {**env, **ENVIRONMENT, **program.env, "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
               "TRITON_CACHE_DIR": str(folder / "triton")}

        def one_after_another(lane):
            ended = []
            while True:
                log = self.logs / f"{label}-{lane}-{len(ended)}.log"
                status = self.run_process(program.command(folder, limit, repeats), env, log)
                ended.append((log.read_text(errors="replace"), status))
                listing = re.search(r"^@@@ (.*)\n+@@ (?!\(exit\))", ended[-1][0], re.MULTILINE)
                if status is None or not listing or len(json.loads(listing[1])) == len(list(folder.glob("*.claim"))):
                    return ended
        with ThreadPoolExecutor(program.processes) as pool:
            lanes = list(pool.map(one_after_another, range(program.processes)))
        return read_cases(folder, [process for lane in lanes for process in lane])

    def run_process(self, command, env, log):
        """Returns the exit status, or None at the deadline. Ends the process's children too."""
        with log.open("wb") as file, subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=file,
                                                      stderr=file, start_new_session=True) as process:
            while (status := process.poll()) is None and time.monotonic() < self.deadline:
                time.sleep(0.1)
            if status is None:
                process.send_signal(signal.SIGABRT)  # Python then prints its stacks.
                time.sleep(0.3)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return status

    def run_guest(self, label, program, share, limit):
        folder = self.folder(label)
        results = folder / "job/results"
        command = ["/usr/bin/env", *(f"{name}={value}" for name, value in ENVIRONMENT.items()),
                   *program.command(results, limit, 1)]
        done = run_in_guest(folder, share.file, {"torch": command}, memory_gib=6, preload=PRELOAD,
                            seconds=max(1, int(self.deadline - time.monotonic()) - 8))["torch"]
        (self.logs / f"{label}.log").write_text(done.stderr)
        return read_cases(results, [(done.stderr, None if done.returncode == 124 else done.returncode)])
