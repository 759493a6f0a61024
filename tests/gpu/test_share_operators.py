"""PyTorch's own samples of its operators give the same results through a share as natively."""

import os

import pytest

from support.torch_runs import TORCH, Program, Runner

if not TORCH:
    pytest.skip("this Python has no PyTorch", allow_module_level=True)

from support import torch_verdicts as verdicts

LIMIT = 32 << 30
# A native process keeps one core busy, and a shared one keeps two.
PROCESSES = min(5, max(1, os.cpu_count() // 3))


def test_operators_agree(torch_shares, tmp_path, record_property):
    program = Program("operators", processes=PROCESSES)
    with torch_shares.one(LIMIT, file_bytes=1 << 30) as share, Runner(tmp_path) as runner:
        sides = runner.native("operators", program, repeats=3), runner.shared("operators", program, share, LIMIT)
        native, shared = (side.result() for side in sides)
    found = verdicts.compare_all(native, shared)
    if not found:
        pytest.skip("GPUVM_TORCH_CASES chooses no operator")
    kinds = [verdict.kind for verdict in found.values()]
    agreeing = sum(kind in verdicts.AGREEING for kind in kinds)
    slowest = sorted(shared, key=lambda name: -shared[name].seconds)[:3]
    record_property("agree:", f"{agreeing} of {len(kinds)} ({agreeing / len(kinds):.2%}); {verdicts.counts(found)}")
    record_property("values compared:", sum(len(case.runs[0]["values"]) for case in shared.values() if case.runs))
    record_property("slowest:", " ".join(f"{name} {shared[name].seconds:.1f} s" for name in slowest))
    record_property("without the same bits:", f"\n{verdicts.report(found, most_names=25)}")
    (tmp_path / "report.log").write_text(verdicts.report(found, most_names=len(found)))
    if verdicts.DIFFERS in kinds or verdicts.ENDS in kinds or agreeing < 0.99 * len(kinds):
        pytest.fail("An operator differs silently or has no result, or under 99% agree. The summary lists them.",
                    pytrace=False)
