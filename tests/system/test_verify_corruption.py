"""Each check finds one flipped bit. tests/gpu runs the same cases on a real driver instead of the stand-in."""

import pytest

from support.corruption import CASES, MANAGED_CASE, options, wrapping
from support.sandbox import STAND_IN, stand_in


def verify(box, rule, *arguments):
    return box.gpuvm("verify", "--local", *arguments,
                     env={**stand_in(capability=90), **wrapping(STAND_IN / "libcuda.so.1", box.folder, rule)})


def test_the_wrapper_alone_changes_nothing(box):
    assert verify(box, "", "--loopback").ok().codes == []


@pytest.mark.parametrize("check, rule, code", [*CASES, MANAGED_CASE])
def test_one_wrong_bit_is_caught(box, check, rule, code):
    outcome = verify(box, rule, *options(check))
    assert (outcome.status, outcome.causes) == (1, [(check, "0000:01:00.0", code)])
