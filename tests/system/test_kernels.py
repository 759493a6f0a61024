"""Assembles the kernels' PTX with NVIDIA's ptxas: each one that GPUVM_PTXAS lists, or else the one on the path."""

import os
import re
import shutil
import subprocess

import pytest

from support.outcome import BUILD, TOP

ASSEMBLERS = [path for path in os.environ.get("GPUVM_PTXAS", "").split(":") if path] or [shutil.which("ptxas")]


@pytest.mark.parametrize("ptxas", ASSEMBLERS)
@pytest.mark.parametrize("module", sorted(source.stem for source in (TOP / "kernels").glob("*.cu")))
def test_each_module_assembles_for_its_own_and_every_newer_architecture(ptxas, module):
    if ptxas is None:
        pytest.skip("ptxas is not installed")
    ptx = BUILD / f"kernels/{module}.ptx"
    oldest = int(re.search(r"^\.target sm_(\d+)$", ptx.read_text(), re.M)[1])
    usage = subprocess.run([ptxas, "--help"], capture_output=True, text=True, check=True).stdout
    known = {int(number) for number in re.findall(r"'sm_(\d+)'", usage)}
    assert max(known) >= oldest
    for number in sorted(number for number in known if number >= oldest):
        done = subprocess.run([ptxas, "-v", f"-arch=sm_{number}", ptx, "-o", os.devnull],
                              capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        # A stack frame uses local memory, whose traffic the measured bandwidth would not count.
        assert set(re.findall(r"(\d+) bytes stack frame", done.stderr)) == {"0"}, done.stderr
