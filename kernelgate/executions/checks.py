"""Decides whether a try's check passes, once it has ended without an error.

Only a kernel can tell what is true in its language, so ours give their verdict in the reply. For
any other kernel, and for one that woke from an earlier release's checkpoint, the result's text
decides, and what is in doubt fails.
"""

import contextlib
import re

from pydantic import ValidationError

from kernelgate.kernels.languages import KernelTraits
from kernelgate.schemas.executions import CheckVerdict, Outcome
from kernelgate.schemas.messages import Message

_REASON_CHARS = 300
_TRUE = ("True", "true", "np.True_")
_STARTS_A_STATEMENT = re.compile(r"^[^\s#/)\]}].*", re.MULTILINE)
_CAN_ONLY_RAISE = re.compile(r"((\w+\.)*assert|(for|if|while|with)\b)[^;]*(;\s*assert[^;]*)*;?\s*")


def as_check(request: Message) -> Message:
    """Returns a copy of the request that asks the kernel for a verdict."""
    return request.model_copy(update={"content": {**request.content, "check": True}})


def judge(code: str, reply: Message, outcome: Outcome, traits: KernelTraits) -> CheckVerdict:
    """Returns the kernel's verdict, or else one from the check's result and last statement."""
    if outcome.exit_code:
        return _failure(f"A command of the check ended with the exit code {outcome.exit_code}.")
    with contextlib.suppress(ValidationError):
        told = CheckVerdict.model_validate(reply.content.get("check"), strict=True)
        return CheckVerdict(passed=told.passed, reason=told.reason and told.reason[:_REASON_CHARS])
    if outcome.result is not None:
        if outcome.result in _TRUE:
            return CheckVerdict(passed=True)
        return _failure("The check's value is not the boolean true.")
    last = "".join(_STARTS_A_STATEMENT.findall(code)[-1:])
    if traits.shows_all_values or _CAN_ONLY_RAISE.fullmatch(last):
        return CheckVerdict(passed=True)
    return _failure("The check gave no value. End it with a comparison, or with `assert`.")


def passed(check: Outcome | None) -> bool:
    return bool(check and check.verdict and check.verdict.passed)


def _failure(reason: str) -> CheckVerdict:
    return CheckVerdict(passed=False, reason=reason)
