"""Stock PyTorch gives the same results through a share as natively. All chosen programs run side by side."""

from contextlib import ExitStack

import pytest

from support.emulated_guest import PACKED
from support.torch_runs import TORCH, Program, Runner

if not TORCH:
    pytest.skip("this Python has no PyTorch", allow_module_level=True)

from support import torch_verdicts as verdicts

GIB = 1 << 30
LIMIT, SMALL_LIMIT, GUEST_LIMIT = 40 * GIB, 4 * GIB, 6 * GIB
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
COMPARED = {"training": Program("training", processes=2, seconds=90),
            "libraries": Program("libraries", processes=2),
            "ordering": Program("ordering"),
            "expandable": Program("ordering", env=EXPANDABLE),
            "compiled": Program("compiled", seconds=120)}
FILLING = {"plain_allocator": Program("out_of_memory", one_case=True),
           "mapping_allocator": Program("out_of_memory", one_case=True, env=EXPANDABLE)}
UNSUPPORTED = {"unsupported": Program("unsupported", one_case=True, seconds=30)}
IN_GUEST = {"guest": Program("guest_training", seconds=300)}


@pytest.fixture(scope="module")
def started(request, torch_shares, tmp_path_factory):
    """The futures of the cases, by the name of the chosen program and its side."""
    chosen = [item.callspec.params["name"] for item in request.session.items
              if item.module is request.module and (PACKED.exists() or item.callspec.params["name"] not in IN_GUEST)]
    with ExitStack() as stack:
        large = stack.enter_context(torch_shares.one(LIMIT, file_bytes=2 * GIB))
        own = {name: stack.enter_context(torch_shares.one(SMALL_LIMIT if name in FILLING else GUEST_LIMIT))
               for name in chosen if name in FILLING | IN_GUEST}
        runner, futures = stack.enter_context(Runner(tmp_path_factory.mktemp("torch"))), {}
        for name in chosen:
            program = (COMPARED | FILLING | UNSUPPORTED | IN_GUEST)[name]
            if name in COMPARED | IN_GUEST:
                futures[name, "native"] = runner.native(name, program)
            if name in IN_GUEST:
                futures[name, "shared"] = runner.in_guest(name, program, own[name], GUEST_LIMIT)
            elif name in FILLING:
                futures[name, "shared"] = runner.shared(name, program, own[name], SMALL_LIMIT)
            else:
                futures[name, "shared"] = runner.shared(name, program, large, LIMIT)
        yield futures


def cases_of(future):
    return future.result() or pytest.skip("GPUVM_TORCH_CASES chooses no case of this program")


def require_same(started, name, record_property):
    native, shared = cases_of(started[name, "native"]), cases_of(started[name, "shared"])
    found = verdicts.compare_all(native, shared)
    record_property("cases:", verdicts.counts(found))
    if rounded := [name for name, verdict in found.items() if verdict.kind in (verdicts.VARIES, verdicts.ROUNDING)]:
        record_property("other bits in", " ".join(rounded))
    if said := sorted({line for name, case in shared.items() for line in verdicts.gpuvm_lines(case)
                       if found[name].kind in verdicts.AGREEING}):
        record_property("passing cases printed", " | ".join(said))
    record_property("shared seconds", round(sum(case.seconds for case in shared.values())))
    if faults := {name: verdict for name, verdict in found.items() if verdict.kind not in verdicts.AGREEING}:
        pytest.fail(verdicts.report(faults), pytrace=False)


@pytest.mark.parametrize("name", COMPARED)
def test_results_match(started, name, record_property):
    require_same(started, name, record_property)


@pytest.mark.parametrize("name", FILLING)
def test_goes_on_past_the_limit(started, name):
    found = {name: verdicts.failure(verdicts.RAISES, case) for name, case in cases_of(started[name, "shared"]).items()}
    if faults := {name: verdict for name, verdict in found.items() if verdict}:
        pytest.fail(verdicts.report(faults), pytrace=False)


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_a_feature_works_or_says_why_not(started, name, record_property):
    faults = {}
    for feature, case in cases_of(started[name, "shared"]).items():
        fault, said = verdicts.failure(verdicts.RAISES, case), verdicts.gpuvm_lines(case)
        if not fault and case.runs[0]["values"][""][0] == "True":
            record_property(feature, "works")
        elif said and feature != "(start)" and (not case.ending or case.ending.startswith("ends")):
            record_property(feature, f"{fault.cause.splitlines()[0][:120] if fault else 'does nothing'} ({said[0]})")
        else:
            faults[feature] = fault or verdicts.Verdict(verdicts.DIFFERS, "does not work, and gpuvm prints no line")
    if faults:
        pytest.fail(verdicts.report(faults), pytrace=False)


@pytest.mark.skipif(not PACKED.exists(), reason="there is no emulated guest; run: scripts/pack-guest")
@pytest.mark.parametrize("name", IN_GUEST)
def test_training_under_emulation(started, name, record_property):
    require_same(started, name, record_property)
