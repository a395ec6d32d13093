"""The loop against an endpoint that shortens prompts as Ollama's source does, and says nothing."""

import pytest

from tests.refine.scripted import ending, fenced, refine

CONTEXT_TOKENS = 4096
KEPT_TOKENS = 4


class Ollama:
    """A word is a token. `seen` has what the model got of each prompt that asked for code."""

    def __init__(self, model, *programs, cuts_to=CONTEXT_TOKENS):
        self.programs, self.cuts_to, self.seen = list(programs), cuts_to, []
        model.will(*[self.answer] * 10)

    def answer(self, request):
        # server/prompt.go keeps system messages, the last message, and the latest others that fit.
        messages = request["messages"]
        for first in range(len(messages)):
            kept = [m for m in messages[:first] if m["role"] == "system"] + messages[first:]
            tokens = [word for m in kept for word in (f"<{m['role']}>", *m["content"].split())]
            if len(tokens) <= CONTEXT_TOKENS:
                break
        else:
            # The runner then keeps the first few tokens and the end.
            tokens = tokens[:KEPT_TOKENS] + tokens[KEPT_TOKENS - self.cuts_to :]
        code = ""
        if request["max_tokens"] > 1:
            self.seen.append(" ".join(tokens))
            code = self.programs[min(len(self.seen), len(self.programs)) - 1]
        status, body = fenced(code)
        usage = {"prompt_tokens": len(tokens), "total_tokens": len(tokens) + 1}
        return status, body | {"usage": usage, "system_fingerprint": "fp_ollama"}


def words(name, count):
    return " ".join(f"{name}{n}" for n in range(count))


@pytest.mark.parametrize("task_tokens", [5, 3000])
def test_the_task_and_the_check_are_seen_when_earlier_messages_are_dropped(
    client, model, task_tokens
):
    wrong = [f"# {words(name, 2500)}\nx = 0" for name in "ab"]
    ollama, task = Ollama(model, *wrong, "x = 1"), words("t", task_tokens)
    state = refine(client, task=task, check="assert x == 1")
    assert ending(state)[1:] == ("passed", 3)
    assert "a0 a1" not in ollama.seen[-1], "the prompt was not too long"
    assert all(task in seen and "assert x == 1" in seen for seen in ollama.seen)
    assert max(str(request["messages"]).count("t2999") for request in model.requests) <= 1


@pytest.mark.parametrize("cuts_to", [CONTEXT_TOKENS, CONTEXT_TOKENS // 2 + 2])
def test_code_that_was_written_for_part_of_the_task_is_not_run(client, model, cuts_to):
    Ollama(model, "x = 1", cuts_to=cuts_to)
    state = refine(client, task=words("t", CONTEXT_TOKENS + 10))
    assert ending(state)[1:] == ("model_error", 0)
    assert "OLLAMA_CONTEXT_LENGTH" in state["message"]
