"""Each check finds one flipped bit. tests/gpu runs the same cases on a real driver instead of the stand-in."""

import pytest

from support.corruption import CASES, MANAGED_CASE, options, corrupting_environment
from support.sandbox import STAND_IN, stand_in


def verify(sandbox, rule, *arguments):
    return sandbox.gpuvm("verify", "--local", *arguments,
                         env={**stand_in(capability=90),
                              **corrupting_environment(STAND_IN / "libcuda.so.1", sandbox.folder, rule)})


def test_the_corrupting_library_without_a_rule_changes_nothing(sandbox):
    assert verify(sandbox, "", "--loopback").ok().codes == []


@pytest.mark.parametrize("check, rule, code", [*CASES, MANAGED_CASE])
def test_one_wrong_bit_is_caught(sandbox, check, rule, code):
    outcome = verify(sandbox, rule, *options(check))
    assert (outcome.status, outcome.causes) == (1, [(check, "0000:01:00.0", code)])
