"""The endpoint's client against the error texts of real servers. No sandbox is needed."""

import pytest

from kernelgate.feedback.redact import Redactor
from kernelgate.refine.model import BrokenToolCall, Model, PromptTooLong
from kernelgate.refine.replies import NoCode, OnlyReasoning, Reply
from kernelgate.refine.stopping import RefinementStop
from kernelgate.settings.refine import ModelSettings
from tests.refine.scripted import fenced, refused, said

PROMPT = [{"role": "user", "content": "x" * 900}]
CONTEXT = "This model's maximum context length is 4096 tokens"
EXACT = (
    f"{CONTEXT}. However, you requested 4296 tokens (200 in the messages, 4096 in the completion)."
)


@pytest.fixture
async def connect(model):
    made = []

    def connect(**settings):
        made.append(Model(ModelSettings(url=model.url, **settings), Redactor([])))
        return made[-1]

    yield connect
    for client in made:
        await client.close()


@pytest.mark.parametrize(
    ("complaint", "lowered", "later"),
    [
        (EXACT, 3896, 3796),
        (
            f"'max_tokens' or 'max_completion_tokens' is too large: 4096. {CONTEXT} and your request has 200 input tokens (4096 > 4096 - 200).",
            3896,
            3796,
        ),
        (
            f"{CONTEXT}. However, you requested 4096 output tokens and your prompt contains at least 1 input tokens, for a total of at least 4097 tokens.",
            3796,
            3796,
        ),
        (
            f"{CONTEXT}. However, you requested 4096 output tokens and your prompt contains 900 characters (more than 0 characters, which is the upper bound for 0 input tokens).",
            3796,
            3796,
        ),
        ("max_tokens=4096 cannot be greater than max_model_len=max_total_tokens=2048.", 1748, 1748),
        (
            "max_tokens is too large: 4096. This model supports at most 1024 completion tokens, whereas you provided 4096.",
            1024,
            1024,
        ),
    ],
    ids=["vllm-oldest", "vllm-too-large", "vllm-at-least", "vllm-characters", "vllm-len", "openai"],
)
async def test_a_reply_is_made_to_fit_now_and_later(model, connect, complaint, lowered, later):
    model.will(refused(400, complaint), fenced("1"), fenced("2"))
    client = connect()
    await client.complete(PROMPT, 4096)
    await client.complete(PROMPT, 4096)
    assert [request["max_tokens"] for request in model.requests] == [4096, lowered, later]


async def test_a_guess_that_was_too_low_is_halved_until_the_prompt_is_to_blame(model, connect):
    model.will(*[refused(400, f"{CONTEXT}. Your prompt contains at least 301 input tokens")] * 9)
    with pytest.raises(PromptTooLong, match="maximum context length"):
        await connect().complete(PROMPT, 4096)
    assert [request["max_tokens"] for request in model.requests] == [4096, 3796, 1898, 949, 474]


async def test_refused_options_are_remembered(model, connect):
    model.will(
        refused(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        refused(400, "Unsupported value: 'temperature' does not support 0.3 with this model."),
        refused(400, "registry.ollama.ai/library/gemma:2b does not support tools"),
        refused(400, "Unsupported value: 'reasoning_effort' does not support 'max'."),
        *[fenced("1")] * 3,
    )
    client = connect(temperature=0.3, reasoning_effort="low")
    for effort in ("max", "max", None):
        await client.complete(PROMPT, 100, effort=effort)
    options = [request.keys() - {"model", "messages", "key"} for request in model.requests]
    assert options[0] == {"max_tokens", "temperature", "tools", "reasoning_effort"}
    assert options[4:6] == [{"max_completion_tokens"}] * 2
    assert [model.requests[n]["reasoning_effort"] for n in (0, 6)] == ["max", "low"]


async def test_an_option_whose_removal_did_not_help_is_sent_again(model, connect):
    model.will(*[refused(400, "the prompt about tools was filtered")] * 2, fenced("1"))
    client = connect()
    with pytest.raises(RefinementStop, match="filtered"):
        await client.complete(PROMPT, 100)
    await client.complete(PROMPT, 100)
    assert ["tools" in request for request in model.requests] == [True, False, True]


@pytest.mark.parametrize(
    "complaint",
    [
        'error parsing tool call: raw=\'{"code":"pri\', err=unexpected end of JSON input',
        "failed to parse JSON: unexpected end of JSON input",
        "Failed to parse tool call arguments as JSON: [json.exception.parse_error.101]",
    ],
)
async def test_a_tool_call_that_was_cut_off_is_not_asked_for_again(model, connect, complaint):
    model.will(refused(500, complaint), fenced("1"))
    with pytest.raises(BrokenToolCall):
        await connect(retries=3).complete(PROMPT, 100)
    assert len(model.requests) == 1


def counted(content, reasoning_tokens):
    usage = {
        "completion_tokens": 100,
        "completion_tokens_details": {"reasoning_tokens": reasoning_tokens},
    }
    return 200, {**said(content, finish_reason="length")[1], "usage": usage}


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (counted("", 100), OnlyReasoning),
        (counted("```python\nx = ", 95), OnlyReasoning),
        (counted("```python\nx = ", 5), NoCode),
        (said(None, finish_reason="length", reasoning_content="Let me see"), OnlyReasoning),
        (said("```py", finish_reason="length", reasoning="Let me see"), OnlyReasoning),
        (
            said("<think>Perhaps\n```python\ndraft()\n```\nbut", finish_reason="length"),
            OnlyReasoning,
        ),
        (said("<think>So</think>```python\nlong = 'program", finish_reason="length"), NoCode),
        (said("```python\nf(1)\n```\n```python\ndef f(n):", finish_reason="length"), NoCode),
        (said("", reasoning="Let me see"), NoCode),
    ],
)
def test_reasoning_that_took_the_tokens_is_told_from_long_code(step, kind):
    with pytest.raises(NoCode) as raised:
        Reply.model_validate(step[1]).code(["python"])
    assert raised.type is kind
