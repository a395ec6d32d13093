"""The verdict on a check whose kernel gives none, as one from an earlier release does not."""

import pytest

from kernelgate.executions import checks
from kernelgate.kernels.languages import KernelTraits
from kernelgate.schemas.executions import Outcome
from kernelgate.schemas.messages import Message


def passes(code, told=None, shows_all_values=False, **outcome):
    reply = Message.make("shell", "execute_reply", {"status": "ok", "check": told})
    traits = KernelTraits(shows_all_values=shows_all_values)
    verdict = checks.judge(code, reply, Outcome(**outcome), traits)
    assert verdict.passed or verdict.reason
    return verdict.passed


@pytest.mark.parametrize("result", ["False", "0", "[]", "''", "0    False\ndtype: bool", "NaN"])
def test_no_result_but_true_passes(result):
    assert not passes("x", result=result)
    assert passes("x", result="True") and passes("x", result="true")


def test_without_a_result_only_a_statement_that_asserts_passes():
    for code in ("assert x", "y = 1\nassert (\n    y\n)\n# done", "for x in y:\n    assert x"):
        assert passes(code), code
    for code in ("re.match('a', '')", "assert x; re.match('a', '')", "assert x\nx == 1;", "iffy()"):
        assert not passes(code), code
    assert passes("check(x)", shows_all_values=True)


def test_a_failed_command_or_a_malformed_verdict_does_not_pass():
    assert not passes("!false", {"passed": True}, exit_code=1)
    assert not passes("x", {"passed": "yes"}, result="0")
