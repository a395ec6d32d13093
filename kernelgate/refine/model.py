"""Calls the chat endpoint through the official client, which retries with back-off."""

import asyncio
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from kernelgate.feedback.redact import Redactor
from kernelgate.feedback.text import clip, plain
from kernelgate.refine.prompts import Messages
from kernelgate.refine.replies import Reply
from kernelgate.refine.stopping import Stop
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


class Model:
    def __init__(self, settings: ModelSettings, redactor: Redactor) -> None:
        self._settings = settings
        self._redactor = redactor
        self._client: AsyncOpenAI | None = None
        self._connecting = asyncio.Lock()

    async def complete(self, messages: Messages, max_tokens: int) -> Reply:
        async with self._connecting:
            client = self._client = self._client or await asyncio.to_thread(self._connect)
        import openai

        options: dict[str, Any] = {"model": self._settings.name, "max_tokens": max_tokens}
        if self._settings.tools:
            options["tools"] = [_TOOL]
        if self._settings.temperature is not None:
            options["temperature"] = self._settings.temperature
        create: Any = client.chat.completions.with_raw_response.create
        while True:
            try:
                response = await create(messages=messages, **options)
                return Reply.model_validate_json(response.content)
            except openai.APIStatusError as error:
                if error.status_code not in (400, 422) or not _adapt(options, error.message):
                    said = clip(plain(self._redactor.text(error.message)), 500)
                    raise _failure(f"answered {error.status_code}: {said}") from None
            except openai.APITimeoutError:
                raise _failure("did not answer in time") from None
            except openai.OpenAIError:
                raise _failure("cannot be reached") from None
            except ValidationError:
                raise _failure("did not answer with a chat completion") from None

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _connect(self) -> "AsyncOpenAI":
        """Blocks for about a second, on imports."""
        import openai

        settings = self._settings
        client = openai.AsyncOpenAI(
            base_url=settings.url,
            # Given none, the client would send OPENAI_API_KEY to whatever server this is.
            api_key=(settings.key and settings.key.get_secret_value().strip()) or "none",
            timeout=settings.call_timeout_s,
            max_retries=settings.retries,
        )
        _ = client.chat.completions.with_raw_response
        return client


def _adapt(options: dict[str, Any], complaint: str) -> bool:
    """Does without an option that the server has refused. False if there is none."""
    if "max_completion_tokens" in complaint and "max_tokens" in options:
        options["max_completion_tokens"] = options.pop("max_tokens")
        return True
    return "tool" in complaint.lower() and options.pop("tools", None) is not None


def _failure(what: str) -> Stop:
    return Stop("model_error", f"The model's endpoint {what}.")
