"""Builds the CUDA programs of the gpu suite with nvcc, and talks to those that take commands.

`python3 -m support.cuda_programs sm_90 [JOBS]` builds them for another machine's GPU.
"""

import fcntl
import hashlib
import os
import select
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.outcome import BUILD, TOP

SOURCES = TOP / "tests/gpu/share"
FOLDER = Path(os.environ.get("GPUVM_CUDA_PROGRAMS", BUILD / "cuda-programs")).resolve()
NVCC = shutil.which(os.environ.get("GPUVM_NVCC", "nvcc"), path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
LINKED = ["-cudart", "shared", "-lcuda"]

# nvcc's arguments for each program that prints a transcript.
TRANSCRIBED = {
    **{name: [f"{name}.cu", *LINKED] for name in ("third_party", "devices", "contexts", "memory", "pinned", "pools",
                                                  "modules", "launches", "streams", "graphs", "printing", "threads",
                                                  "forks", "runtime_calls", "eager")},
    "maths": ["maths.cu", *LINKED, "-lcublas", "-lcublasLt", "-lcufft", "-lcurand", "-lcusolver", "-lcusparse"],
    "streams-per-thread": ["streams.cu", "--default-stream", "per-thread", *LINKED],
    "relocatable": ["relocatable.cu", "relocatable_part.cu", "-rdc=true", *LINKED],
}
MODULES = {f"module_kernels.{form}": ["module_kernels.cu", f"-{form}"] for form in ("ptx", "cubin", "fatbin")}
RECIPES = {
    "client": ["client.cu", *LINKED],
    **MODULES,
    **TRANSCRIBED,
    "managed": ["unsupported.cu", *LINKED],
    "static-runtime": ["unsupported.cu", "-cudart", "static"],
    "bench": ["../../bench/share.cu", *LINKED],
    "bench-time": ["../../bench/share_time.cu", *LINKED],
}


class Programs:
    """Starts to build the named programs. Each is built again only if its recipe or its sources have changed."""

    def __init__(self, names, architecture="native", jobs=os.cpu_count()):
        FOLDER.mkdir(parents=True, exist_ok=True)
        pool = ThreadPoolExecutor(jobs)
        self.builds = {name: pool.submit(self.build, name, architecture) for name in names}
        pool.shutdown(wait=False)

    @staticmethod
    def build(name, architecture):
        sources = [word for word in RECIPES[name] if word.endswith(".cu")] + ["transcript.cuh"]
        key = hashlib.sha256(repr([RECIPES[name], *((SOURCES / file).read_text() for file in sources)]).encode())
        program, stamp = FOLDER / name, FOLDER / f"{name}.key"
        with open(stamp, "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if stamp.read_text() != key.hexdigest():
                file.truncate(0)
                assert NVCC, "the programs need nvcc; put it on the path, or name it in GPUVM_NVCC"
                command = [NVCC, "-std=c++17", "-O1", f"-arch={architecture}", *RECIPES[name], "-o", program]
                done = subprocess.run(command, cwd=SOURCES, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
                assert done.returncode == 0, done.stdout
                file.write(key.hexdigest())
        return program

    def __getitem__(self, name):
        """Waits until the program is built, and returns its path."""
        return self.builds[name].result()

    def runnable(self, name):
        """Also waits for the modules that a program may load."""
        for module in MODULES:
            self.builds[module].result()
        return self[name]


def native_environment():
    """Returns the environment in which a program finds NVIDIA's driver, and the runtime that it was built with."""
    toolkit = [Path(NVCC).resolve().parents[1] / name for name in ("lib64", "lib")] if NVCC else []
    folders = [str(FOLDER), os.environ.get("LD_LIBRARY_PATH"), *map(str, toolkit)]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}


class Conversation:
    """A running program that answers each line of its input with a line of numbers."""

    def __init__(self, command, env):
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.process.__exit__(None, None, None)

    def send(self, command, argument=0):
        print(command, argument, file=self.process.stdin, flush=True)

    def has_answered(self, seconds=0):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def answer(self):
        assert self.has_answered(30), "the program gave no answer"
        line = self.process.stdout.readline()
        assert line, f"the program ended with status {self.process.wait()}"
        return [float(word) if "." in word else int(word) for word in line.split()]

    def ask(self, command, argument=0):
        self.send(command, argument)
        return self.answer()

    def finish(self):
        self.process.stdin.close()

    def kill(self):
        self.process.kill()


if __name__ == "__main__":
    for build in Programs(RECIPES, sys.argv[1], *map(int, sys.argv[2:])).builds.values():
        build.result()
