"""verify --local on this machine's own idle GPUs. It changes no setting, and takes no managed memory."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

from support.corruption import CASES, options, wrapping
from support.outcome import BUILD, Outcome

STANDARD = ["--skip", "unified-memory", "--loopback"]


def verify(*arguments, env=None):
    return Outcome(subprocess.run([BUILD / "gpuvm", "--json", "verify", "--local", *arguments], capture_output=True,
                                  text=True, env={**os.environ, **(env or {})}))


@pytest.fixture(scope="module")
def driver():
    ctypes.CDLL("libcuda.so.1")
    return next(Path(line.split()[-1]) for line in open("/proc/self/maps") if "/libcuda.so" in line)


@pytest.mark.parametrize("run", range(20))
def test_standard_passes(run):
    outcome = verify(*STANDARD).ok()
    assert outcome.codes == []
    assert [name for name, *_ in outcome.checks("skip") if name != "guest-pci"] == ["unified-memory"]
    assert outcome.check("p2p")["metrics"]["ipc"] == "checked"


def test_a_run_is_as_fast_as_the_one_before(tmp_path):
    (tmp_path / "report").write_text(verify(*STANDARD).ok().out)
    verify(*STANDARD, "--baseline", tmp_path / "report").ok()


def test_the_wrapper_alone_changes_nothing(driver, tmp_path):
    verify(*STANDARD, env=wrapping(driver, tmp_path, "")).ok()


@pytest.mark.parametrize("check, rule, code", CASES)
def test_one_wrong_bit_is_caught(driver, tmp_path, check, rule, code):
    features = verify("--check", "device-query").check("device-query")["metrics"]["features"] if "run_" in rule else []
    kind = rule.partition(":")[0].removeprefix("run_").replace("_", "-").removesuffix("-fp16")
    if kind.startswith(("tensor", "int8")) and kind not in features:
        pytest.skip(f"the GPU lacks {kind}")
    outcome = verify(*options(check), env=wrapping(driver, tmp_path, rule))
    assert outcome.status == 1
    assert {(name, found) for name, _, found in outcome.causes} == {(check, code)}
