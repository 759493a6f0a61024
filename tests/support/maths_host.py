"""Runs programs on the recording double of the maths libraries, both directly and through a share of the stand-in."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import namedtuple
from contextlib import contextmanager
from pathlib import Path

from support.cuda_program import MIB
from support.maths_tables import LIBRARIES
from support.share_service import BUILD, ShareService

FILES = [f"lib{library.name}.so.{major}" for library in LIBRARIES.values() for major in library.majors]
# `value` is what the program's function has returned. `calls` and `queries` are the lines of the double, without and
# with those that the guest may answer itself. An address in them is an offset from Gpu.memory.
Run = namedtuple("Run", "value calls queries errors")


def run_program(env, program, arguments, cuda_major, started):
    """`program` is a function of a module in support/, or one that uses only the names of maths_program.py."""
    is_importable = program.__module__.startswith("support.")
    order = {"module": program.__module__ if is_importable else None, "name": program.__name__,
             "source": "" if is_importable else textwrap.dedent(inspect.getsource(program)),
             "arguments": arguments, "cuda_major": cuda_major, "started": started}
    ended = subprocess.run([sys.executable, "-BS", "-m", "support.maths_program"], input=json.dumps(order), text=True,
                           env=env, cwd=Path(__file__).parents[1], capture_output=True, timeout=600)
    assert ended.returncode == 0, f"{ended.stdout[-2000:]}\n{ended.stderr}"
    transcript, _, last = ended.stdout.rstrip().rpartition("\n")
    outcome = json.loads(last)
    lines = re.sub(r"@(\d{6,})", lambda match: f"@{int(match[1]) - outcome['memory']:+}", transcript).splitlines()
    return Run(outcome["value"], *([line[2:] for line in lines if line[0] == mark] for mark in "!?"), ended.stderr)


class MathsHost:
    """A host that has the double in `folder`, and a share."""

    def __init__(self, folder, service):
        self.folder = folder
        self.service = service
        self.share = service.add(64 * MIB)

    def shared(self, program, *arguments, cuda_major=13, started=True, **variables):
        return run_program(self.service.client_env(self.share, **variables), program, arguments, cuda_major, started)

    def direct(self, program, *arguments, cuda_major=13, **variables):
        """Of the guest's libraries, the program gets only the runtime."""
        env = {**os.environ, "LD_LIBRARY_PATH": f"{self.folder}:{BUILD / 'tests/standin'}:{BUILD / 'guest'}",
               "STANDIN_MEMORY": "64", "STANDIN_CUDA": "13000"}
        return run_program(env | variables, program, arguments, cuda_major, True)

    def both(self, program, *arguments, **options):
        """Returns the direct run and the one through the share, after it has checked that the double got the same."""
        direct, shared = self.direct(program, *arguments, **options), self.shared(program, *arguments, **options)
        # pytest would take minutes to compare the whole lists.
        for wanted, got in zip([*direct.calls, "the end"], [*shared.calls, "the end"]):
            assert got == wanted
        assert sorted(set(shared.queries) - set(direct.queries))[:3] == []
        assert [line for line in direct.calls if "WRONG" in line][:3] == []
        return direct, shared


@contextmanager
def maths_host(**variables):
    """Gives a MathsHost whose service has those variables."""
    with tempfile.TemporaryDirectory(prefix="gpuvm-maths.") as name:
        folder = Path(name)
        folder.chmod(0o755)
        for file in FILES:
            shutil.copy(BUILD / "tests/maths_double/libmaths-double.so", folder / file)
        with ShareService(env={"STANDIN_CUDA": "13000", **variables}, library_dirs=[folder]) as service:
            yield MathsHost(folder, service)
