import pytest

from kernelgate.refine.replies import NoCode, Reply
from tests.refine.scripted import said


def code_of(content, **options):
    return Reply.model_validate(said(content, **options)[1]).code(["python", "py"])


@pytest.mark.parametrize(
    "content",
    [
        "```python\nx = 1\n```",
        "Try:\r\n```PY title=a.py\r\nx = 1\r\n```\r\n",
        "```\nx = 1\n```",
        "~~~python\nx = 1\n~~~",
        "1. Run:\n   ```python\n   x = 1\n   ```",
        "```python\nx = 1",
        "```sh\npip install x\n```\n```python\nx = 1\n```\n```\nits long output\n```",
        "```python\nx = 1\n```\nUse it so:\n```python\nx\n```",
        "```python\nx = 0\n```\nshould be\n```python\nx = 1\n```",
        "<think>```python\nfirst = 0\n```</think>```python\nx = 1\n```",
        [{"type": "text", "text": "```python\nx = 1\n```"}],
    ],
)
def test_fenced_code_is_found(content):
    assert code_of(content) == "x = 1"


def test_a_longer_fence_may_hold_a_shorter():
    assert code_of("````python\ns = '''\n```\n'''\n````") == "s = '''\n```\n'''"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [('{"code": "called"}', "called"), ({"code": "called"}, "called"), ('{"co', "fenced")],
)
def test_a_tool_call_comes_first_unless_it_is_broken(arguments, code):
    assert code_of("```\nfenced\n```", tool_calls=[{"function": {"arguments": arguments}}]) == code


@pytest.mark.parametrize(
    "content",
    [None, "Sorry.", "```python\n```", "```sh\nls\n```", f"```\n{'x' * 70_000}\n```"],
    ids=range(5),
)
def test_nothing_else_is_taken_for_code(content):
    with pytest.raises(NoCode):
        code_of(content)
