"""Programs give the same results while a card's time is divided, and under NVIDIA's MPS."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support.cuda_programs import Conversation
from support.torch_runs import TORCH, Program, Runner
from support.transcripts import chosen_programs, require_same, transcript

GIB = 1 << 30
LIMIT = 8 * GIB
OUT_OF_MEMORY = 2
# These programs make no kernel fail, which under MPS would also end the others.
NAMES = ["contexts", "graphs", "launches", "memory", "pinned", "pools", "streams", "streams-per-thread", "threads"]
needs_mps = pytest.mark.skipif(not shutil.which("nvidia-cuda-mps-control"), reason="this machine has no MPS")


@contextmanager
def share_with(shares, limit=LIMIT, **fields):
    with shares.one(4 * GIB) as share:
        # The status shows the new limit when the service has read the record.
        shares.change(share.file.name, memory=limit, **fields)
        yield share


@contextmanager
def busy_program(programs, share):
    with Conversation([programs["bench-time"]], share.env) as program:
        for command in (("steps", 50_000), ("batch", 100), ("start",)):
            program.ask(*command)
        yield program


def makes_progress(shares, program):
    before = program.ask("count")[0]
    return shares.wait_until(lambda: program.ask("count")[0] > before + 300, 20)


@pytest.fixture(scope="module", params=[False, pytest.param(True, marks=needs_mps)], ids=["sliced", "mps"])
def beside_a_busy_guest(request, programs, shares):
    """The transcript of each chosen program, from a guest with 75% beside a busy one with 25%."""
    names = sorted(set(NAMES) & set(chosen_programs(request.session)))
    with (share_with(shares, compute_percent=25, mps=request.param) as other, busy_program(programs, other) as busy,
          share_with(shares, compute_percent=75, mps=request.param) as share, ThreadPoolExecutor(3) as pool):
        found = dict(zip(names, pool.map(lambda name: transcript(programs, name, share.env), names)))
        assert makes_progress(shares, busy)
    return found


@pytest.mark.parametrize("name", NAMES)
def test_transcript(native, beside_a_busy_guest, name):
    require_same(native[name], beside_a_busy_guest[name])


@needs_mps
def test_a_program_that_is_killed_under_mps_leaves_the_others_running(programs, shares):
    with share_with(shares, mps=True) as first, share_with(shares, mps=True) as second:
        with busy_program(programs, first) as bystander:
            for _ in range(3):
                with busy_program(programs, second) as victim:
                    assert makes_progress(shares, victim)
                shares.wait_until(lambda: not shares.workers(second.file.name))
                assert makes_progress(shares, bystander)


@needs_mps
def test_the_limit_on_memory_holds_under_mps(programs, shares):
    with share_with(shares, mps=True) as share, Conversation([programs["client"]], share.env) as client:
        assert client.ask("start") == [0]
        status, taken = client.ask("plain", 2 * LIMIT)
        assert status == OUT_OF_MEMORY and LIMIT - GIB < taken < LIMIT
        shares.wait_until(lambda: taken < shares.status(share.file.name)["used_bytes"] <= LIMIT, 20)


@needs_mps
@pytest.mark.skipif(not TORCH, reason="this Python has no PyTorch")
def test_pytorch_trains_to_the_same_bits_in_turns_under_mps(programs, torch_shares, tmp_path):
    from support import torch_verdicts as verdicts
    training = Program("training", seconds=90)
    with (share_with(torch_shares, compute_percent=25, mps=True) as other, busy_program(programs, other),
          share_with(torch_shares, 20 * GIB, compute_percent=75, mps=True) as share, Runner(tmp_path) as runner):
        sides = runner.native("training", training, repeats=1), runner.shared("training", training, share, 20 * GIB)
        found = verdicts.compare_all(*(side.result() for side in sides))
    assert {verdict.kind for verdict in found.values()} == {verdicts.SAME}, verdicts.report(found)
