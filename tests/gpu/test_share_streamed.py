"""A share of the real GPU that a second service borrows through the stream gives the same results as native runs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cuda_client import ILLEGAL_ADDRESS
from support.cuda_programs import native_environment
from support.outcome import BUILD, TOP
from support.streamed_shares import Borrower
from support.torch_runs import TORCH, Program, Runner

GIB = 1 << 30
TORCH_LIMIT = 40 * GIB
PROGRAMS = {"training": Program("training", processes=2, seconds=120), "ordering": Program("ordering", processes=2)}
KERNEL_ON_PINNED_MEMORY = """
import sys
from support.cuda_program import OUT, Program
program = Program()
program.call("cuInit", 0)
program.call("cuCtxSetCurrent", program.call("cuDevicePrimaryCtxRetain", OUT, 0))
module = program.call("cuModuleLoad", OUT, sys.argv[1])
program.functions["fill_pattern"] = program.call("cuModuleGetFunction", OUT, module, "fill_pattern")
program.attempt("launch", "fill_pattern", [program.allocate(4096, "pinned"), 1, 7])
print(program.attempt("call", "cuCtxSynchronize")[0])
"""


@pytest.fixture(scope="module")
def borrower(request):
    with Borrower(request.getfixturevalue("torch_shares" if TORCH else "shares")) as service:
        yield service


def test_random_interleavings_match(borrower, record_property):
    def digests(seed, env):
        done = subprocess.run([BUILD / "tests/interleavings", BUILD / "kernels", str(seed), "2000", "unmapped"],
                              env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0 and done.stdout, f"seed {seed}: {done.stderr}"
        return done.stdout.splitlines()

    record_property("through", borrower.path)
    with borrower.one(8 * GIB) as share, ThreadPoolExecutor(4) as pool:
        runs = [[pool.submit(digests, seed, env) for env in (native_environment(), share.env)] for seed in range(1, 5)]
        assert [seed for seed, (native, shared) in enumerate(runs, 1) if native.result() != shared.result()] == []


def test_a_kernel_that_uses_pinned_memory_faults_with_one_line(borrower):
    with borrower.one(2 * GIB) as share:
        done = subprocess.run([sys.executable, "-c", KERNEL_ON_PINNED_MEMORY, BUILD / "kernels/transfer.ptx"],
                              env={**share.env, "PYTHONPATH": TOP / "tests"},
                              capture_output=True, text=True, timeout=30)
    assert done.stdout == f"{ILLEGAL_ADDRESS}\n", done.stderr
    [line] = done.stderr.splitlines()
    assert "a kernel's access to pinned memory" in line


@pytest.mark.skipif(not TORCH, reason="this Python has no PyTorch")
def test_pytorch_matches_and_refuses_pinned_memory_in_a_graph(borrower, tmp_path, record_property):
    from support import torch_verdicts as verdicts
    with borrower.one(TORCH_LIMIT, file_bytes=2 * GIB) as share, Runner(tmp_path) as runner:
        runs = [(runner.native(name, program), runner.shared(name, program, share, TORCH_LIMIT))
                for name, program in PROGRAMS.items()]
        found = {name: verdict for native, shared in runs
                 for name, verdict in verdicts.compare_all(native.result(), shared.result()).items()}
    refused = found.pop("graph_of_pinned_copies")
    record_property("cases:", verdicts.counts(found))
    if faults := {name: verdict for name, verdict in found.items() if verdict.kind not in verdicts.AGREEING}:
        pytest.fail(verdicts.report(faults), pytrace=False)
    assert refused.kind == verdicts.RAISES and "host memory in a graph" in refused.cause
