"""verify --local on this machine's own idle GPUs. It changes no setting, and takes no managed memory."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.corruption import CASES, options, corrupting_environment
from support.outcome import BUILD, Outcome

STANDARD = ["--skip", "unified-memory", "--loopback"]
STRESS = ["--level", "stress", "--duration", "2s", "--skip", "unified-memory"]
# This program creates a CUDA context, prints the two CUDA statuses, and waits for the end of its input.
IDLE = """
import ctypes, sys
cuda = ctypes.CDLL("libcuda.so.1")
print(cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0), flush=True)
sys.stdin.read()
"""


def verify(*arguments, env=None):
    """Runs `verify --local` with a temporary state folder, and returns its Outcome."""
    with tempfile.TemporaryDirectory() as state:
        command = [BUILD / "gpuvm", "--json", "--state-dir", state, "verify", "--local", *arguments]
        return Outcome(subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})}))


@contextmanager
def idle_process(env=None):
    """Keeps a process running that has a CUDA context and does no work."""
    with subprocess.Popen([sys.executable, "-c", IDLE], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          env={**os.environ, **(env or {})}) as process:
        assert process.stdout.readline() == b"0 0\n"
        yield process


@pytest.fixture
def mps(tmp_path):
    """The environment of a private MPS daemon, whose server is running and has no client."""
    control = shutil.which("nvidia-cuda-mps-control") or pytest.skip("MPS is not installed")
    env = {"CUDA_MPS_PIPE_DIRECTORY": str(tmp_path), "CUDA_MPS_LOG_DIRECTORY": str(tmp_path)}
    subprocess.run([control, "-d"], env={**os.environ, **env}, check=True)
    try:
        with idle_process(env):
            pass
        yield env
    finally:
        subprocess.run([control], input=b"quit\n", env={**os.environ, **env}, check=True, timeout=60)


@pytest.fixture(scope="module")
def driver():
    """The path of this machine's libcuda."""
    ctypes.CDLL("libcuda.so.1")
    return next(Path(line.split()[-1]) for line in open("/proc/self/maps") if "/libcuda.so" in line)


@pytest.mark.parametrize("run", range(20))
def test_standard_passes(run):
    outcome = verify(*STANDARD).ok()
    assert outcome.codes == []
    assert [name for name, *_ in outcome.checks("skip") if name != "guest-pci"] == ["unified-memory"]
    assert outcome.check("p2p")["metrics"]["ipc"] == "checked"


def test_each_query_is_answered_or_unsupported():
    outcome = verify("--level", "quick").ok()
    health = outcome.check("health")["metrics"]
    assert health["unread"] == []
    assert {"ecc_uncorrected_aggregate", "ecc_corrected_aggregate", "sram_threshold_exceeded", "retired_pages",
            "memory_unrepairable", "repair_pending", "recovery_action", "inforom_valid", "nvlinks",
            "licensed"} <= {*health, *health["skipped"]}
    assert {"vbios_version", "virtualization"} <= set(outcome.check("device-query")["metrics"])


def test_stress_beside_an_idle_process():
    with idle_process() as process:
        outcome = verify(*STRESS)
        assert (outcome.status, outcome.codes) == (1, ["gpu-in-use"]) and f"pid {process.pid}" in outcome.findings_text
        assert [name for name, *_ in outcome.checks("fail")] == ["memory", "burn"]
        assert verify(*STRESS, "--force", "gpu-in-use").ok().check("burn")["status"] == "pass"


@pytest.mark.parametrize("as_client", [True, False])
def test_an_idle_mps_server_stops_no_check(mps, as_client):
    outcome = verify(*STRESS, env=mps if as_client else None).ok()
    assert outcome.codes == [] and outcome.check("device-query")["metrics"]["mps"] == as_client
    assert [outcome.check(name)["status"] for name in ("memory", "burn")] == ["pass", "pass"]


def test_another_mps_client_stops_the_memory_check(mps):
    with idle_process(mps):
        assert verify("--check", "memory", env=mps).codes == ["gpu-in-use"]


def test_a_run_is_as_fast_as_the_one_before(tmp_path):
    (tmp_path / "report").write_text(verify(*STANDARD).ok().out)
    verify(*STANDARD, "--baseline", tmp_path / "report").ok()


def test_the_corrupting_library_without_a_rule_changes_nothing(driver, tmp_path):
    verify(*STANDARD, env=corrupting_environment(driver, tmp_path, "")).ok()


@pytest.mark.parametrize("check, rule, code", CASES)
def test_one_wrong_bit_is_caught(driver, tmp_path, check, rule, code):
    features = verify("--check", "device-query").check("device-query")["metrics"]["features"] if "run_" in rule else []
    kind = rule.partition(":")[0].removeprefix("run_").replace("_", "-").removesuffix("-fp16")
    if kind.startswith(("tensor", "int8")) and kind not in features:
        pytest.skip(f"the GPU lacks {kind}")
    outcome = verify(*options(check), env=corrupting_environment(driver, tmp_path, rule))
    assert outcome.status == 1
    assert {(name, found) for name, _, found in outcome.causes} == {(check, code)}
