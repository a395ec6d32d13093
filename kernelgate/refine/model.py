"""Calls the chat endpoint through the official client, which retries with back-off."""

import asyncio
import logging
from typing import TYPE_CHECKING, Any

from cachetools import TTLCache
from pydantic import ValidationError

from kernelgate.feedback.redact import Redactor
from kernelgate.feedback.text import clip, plain
from kernelgate.refine import complaints
from kernelgate.refine.prompts import Messages, estimated_tokens
from kernelgate.refine.replies import Reply
from kernelgate.refine.stopping import RefinementStop
from kernelgate.settings.refine import ModelSettings

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_TOOL = {
    "type": "function",
    "function": {
        "name": "execute_code",
        "description": "Run the whole program.",
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string"}},
            "required": ["code"],
        },
    },
}
_USEFUL_REPLY_TOKENS = 256
"""The least room for a reply. If the context leaves less, the prompt has to shrink."""
_ROUNDS = 12
"""The most forms of one request that are sent before the endpoint is given up on."""
_REMEMBER_S = 3600
"""How long an endpoint's refusals and limits are cached. The operator may change the model."""

log = logging.getLogger(__name__)


class PromptTooLong(RefinementStop):
    """The prompt does not fit the model's context. A shorter one may."""


class BrokenToolCall(Exception):
    """The model replied, but its server could not parse the tool call and returned none of it."""


class Model:
    """The operator's chat endpoint, with what has been learned of its options and limits."""

    def __init__(self, settings: ModelSettings, redactor: Redactor) -> None:
        self._settings = settings
        self._redactor = redactor
        self._client: AsyncOpenAI | None = None
        self._connecting = asyncio.Lock()
        self._refused = TTLCache[tuple[str, str | None], bool](64, _REMEMBER_S)
        """The options that the endpoint has refused. A reasoning effort is refused by its value."""
        self._limits = TTLCache[str, int](2, _REMEMBER_S)

    async def complete(
        self, messages: Messages, max_tokens: int, *, tools: bool = True, effort: str | None = None
    ) -> Reply:
        """Returns the model's reply to the messages.

        If the endpoint refuses an option or a length, the request is adapted and sent again, and
        later calls remember that.
        """
        async with self._connecting:
            client = self._client = self._client or await asyncio.to_thread(self._connect)
        import openai

        settings, prompt = self._settings, estimated_tokens(messages)
        effort = effort or settings.reasoning_effort
        wanted = {
            "max_tokens": max_tokens,
            "tools": [_TOOL] if tools and settings.tools else None,
            "temperature": settings.temperature,
            "reasoning_effort": effort,
        }
        marks = {name: (name, effort if name == "reasoning_effort" else None) for name in wanted}
        sent = {n for n in wanted if wanted[n] is not None and marks[n] not in self._refused}
        refused_now, most = [], self._within_known_limits(max_tokens, prompt)
        create: Any = client.chat.completions.with_raw_response.create
        for _ in range(_ROUNDS):
            body = {name: wanted[name] for name in sent}
            body["max_tokens" if "max_tokens" in sent else "max_completion_tokens"] = most
            try:
                response = await create(model=settings.name, messages=messages, extra_body=body)
                reply = Reply.model_validate_json(response.content)
                break
            except openai.APIStatusError as error:
                status, complaint = error.status_code, error.message
                if complaints.is_broken_tool_call(status, complaint):
                    raise BrokenToolCall from None
                said = f"answered {status}: {clip(plain(self._redactor.text(complaint)), 500)}"
                if status not in (400, 422):
                    raise _failure(said) from None
                # This comes first, since vLLM's text also names `max_completion_tokens`.
                if overflow := complaints.overflow(complaint):
                    most = self._lowered(most, prompt, overflow)
                    if most < min(_USEFUL_REPLY_TOKENS, max_tokens):
                        raise PromptTooLong("model_error", str(_failure(said))) from None
                elif option := complaints.refused_option(complaint, sent):
                    sent.remove(option)
                    refused_now.append(option)
                else:
                    raise _failure(said) from None
            except openai.APITimeoutError:
                raise _failure("did not answer in time") from None
            except openai.OpenAIError:
                raise _failure("cannot be reached") from None
            except ValidationError:
                raise _failure("did not answer with a chat completion") from None
        else:
            raise _failure(f"refused {_ROUNDS} forms of the request. It last {said}")
        # Only a request that then worked shows that these options were at fault.
        for option in refused_now:
            log.warning("the model's endpoint refused %s, so calls go without it", option)
            self._refused[marks[option]] = True
        return reply

    def _within_known_limits(self, most: int, prompt: int) -> int:
        """Lowers the reply's token limit to fit what the endpoint has said of its limits."""
        most = min(most, self._limits.get("reply", most))
        if context := self._limits.get("context"):
            # The prompt's size is a high guess, so only the endpoint may call it too long.
            most = min(most, max(context - prompt, _USEFUL_REPLY_TOKENS))
        return most

    def _lowered(self, most: int, prompt: int, overflow: complaints.Overflow) -> int:
        """Returns a smaller token limit for the reply: what fits if that is known, or else half."""
        if overflow.reply:
            self._limits["reply"] = overflow.reply
            return overflow.reply if overflow.reply < most else most // 2
        if not overflow.context:
            return 0
        self._limits["context"] = overflow.context
        room = overflow.context - (overflow.prompt or prompt)
        is_usable = overflow.prompt or room >= _USEFUL_REPLY_TOKENS
        return room if is_usable and room < most else most // 2

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _connect(self) -> "AsyncOpenAI":
        """Creates the client. It blocks for about a second, on imports."""
        import openai

        settings = self._settings
        client = openai.AsyncOpenAI(
            base_url=settings.url,
            # Given none, the client would send OPENAI_API_KEY to whatever server this is.
            api_key=(settings.key and settings.key.get_secret_value().strip()) or "none",
            timeout=settings.call_timeout_s,
            max_retries=settings.retries,
            http_client=openai.DefaultAsyncHttpxClient(
                event_hooks={"response": [_skip_retry_of_broken_call]}
            ),
        )
        _ = client.chat.completions.with_raw_response
        return client


async def _skip_retry_of_broken_call(response: Any) -> None:
    """Tells the client not to retry a broken tool call, which would break in the same place."""
    if response.is_server_error:
        await response.aread()
        if complaints.is_broken_tool_call(response.status_code, response.text):
            response.headers["x-should-retry"] = "false"


def _failure(what: str) -> RefinementStop:
    return RefinementStop("model_error", f"The model's endpoint {what}.")
