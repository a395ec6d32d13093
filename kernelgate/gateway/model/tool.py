"""Declares a tool once, for both the plugin and MCP."""

import asyncio
import inspect
import re
import typing
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, Field, PrivateAttr, model_validator

from kernelgate.errors import Conflict, Refusal, SessionEnded
from kernelgate.feedback.advice import RENEW
from kernelgate.feedback.secret_values import SecretValues
from kernelgate.gateway.base import report
from kernelgate.gateway.model.context import ToolContext
from kernelgate.schemas.executions import Artifact, Name
from kernelgate.schemas.limits import Strict
from kernelgate.schemas.records import CONTINUED
from kernelgate.schemas.server import Download
from kernelgate.schemas.sessions import STOPPED

V = TypeVar("V")
F = TypeVar("F", bound=Callable[..., Awaitable["Reply"]])

Effect = Literal["reads", "shares", "writes", "runs", "fetches", "renews"]
"""What a tool may do at most, from which its MCP annotations follow.

`shares` gives outsiders access, and overwrites nothing. `writes` may overwrite the session's state.
`runs` does that with code, which reaches whatever the jail profile allows. `fetches` does it with
something from outside this server. `renews` starts a new budget.
"""

SessionId = Annotated[
    Name | None, Field(description="From an earlier reply. By default, this conversation's.")
]
Language = Annotated[
    Name | None, Field(description="python (the default), bash, javascript, typescript or go.")
]

_NOT_TEXT = re.compile("(^|_)(id|url|status|type)$")


class StillWorking(Conflict):
    code = "still_working"


class Arguments(Strict):
    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, given: Any) -> Any:
        """Models often fill in an optional argument with null or an empty string."""
        if not isinstance(given, dict):
            return given
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {k: v for k, v in given.items() if k not in optional or v not in (None, "")}


class InSession(Arguments):
    session_id: SessionId = None
    language: Name | None = Field(None, description="Chooses among this conversation's sessions.")


class Linked(NamedTuple):
    artifact: Artifact
    open: Callable[[], Awaitable[Download]]


class Reply(BaseModel):
    links_files: ClassVar[bool] = False
    _linked: list[Linked] = PrivateAttr(default_factory=list)

    @property
    def linked(self) -> list[Linked]:
        """The files that it links to. The plugin and MCP each show those that suit them."""
        return self._linked

    def fields(self) -> dict[str, Any]:
        """As JSON. A field with a default is there only if it was set."""
        return self.model_dump(mode="json", exclude_unset=True)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    method: Literal["GET", "POST"]
    path: str
    effect: Effect
    arguments: type[Arguments]
    reply: type[Reply]
    function: Callable[..., Awaitable[Reply]]

    async def call(self, context: ToolContext, arguments: Arguments) -> Reply:
        """Answers in time. Neither that deadline nor being cancelled stops the work itself."""
        work = context.gateway.track(asyncio.create_task(self._work(context, arguments)))
        try:
            await asyncio.wait([work], timeout=context.gateway.settings.model_routes.reply_s)
        finally:
            if not work.done():
                work.add_done_callback(self._log_late_failure)
        if not work.done():
            raise StillWorking(
                f"{self.name} is taking long and goes on. Do not send it again: "
                "wait, then see list_history or list_files for its outcome"
            )
        return work.result()

    async def _work(self, context: ToolContext, arguments: Arguments) -> Reply:
        """Every tool's reply and refusal passes here, and leaves its sessions' secrets behind."""
        named = (getattr(arguments, name, None) for name in ("session_id", "execution_id"))
        has_secrets = await context.learn_secrets(*named)
        try:
            reply = await self._answer(context, arguments)
        except Refusal as refusal:
            if isinstance(refusal, SessionEnded):
                refusal.args = (f"{refusal}. {await _after_the_end(context, refusal)}",)
            if has_secrets:
                refusal.args = (context.redactor.named.hide_in_full(str(refusal)),)
            raise
        return _hidden(context.redactor.named, reply) if has_secrets else reply

    async def _answer(self, context: ToolContext, arguments: Arguments) -> Reply:
        """Whichever tool starts a session unasked, its feedback says so."""
        may_start = self.effect not in ("reads", "renews") and "feedback" in self.reply.model_fields
        if not may_start or getattr(arguments, "session_id", None):
            return await self.function(context, arguments)
        context = await context.noting_sessions()
        reply: Any = await self.function(context, arguments)
        reply.feedback += context.new_session_notice(getattr(reply, "session_id", None))
        return typing.cast(Reply, reply)

    def _log_late_failure(self, work: asyncio.Future[Reply]) -> None:
        if not work.cancelled() and (error := work.exception()):
            report(error, self.name)


class Tools(list[Tool]):
    def add(self, method: Literal["GET", "POST"], path: str, effect: Effect) -> Callable[[F], F]:
        """A tool takes a `ToolContext` and `arguments`. A model reads its name and docstring."""

        def register(function: F) -> F:
            types = typing.get_type_hints(function)
            about = " ".join((inspect.getdoc(function) or "").split())
            shapes = types["arguments"], types["return"]
            self.append(Tool(function.__name__, about, method, path, effect, *shapes, function))
            return function

        return register


def _hidden(secrets: SecretValues, value: V) -> V:
    """A tool redacts a text before it cuts it. This catches whatever else it returns."""
    if isinstance(value, BaseModel):
        texts = {name: item for name, item in value if not _NOT_TEXT.search(name)}
        hidden = {name: _hidden(secrets, item) for name, item in texts.items()}
        return value.model_copy(update={k: v for k, v in hidden.items() if v != texts[k]})
    if isinstance(value, list):
        return typing.cast(V, [_hidden(secrets, item) for item in value])
    found = secrets.hide(value) if isinstance(value, str) else secrets.hide_within(value)
    return typing.cast(V, found)


async def _after_the_end(context: ToolContext, refusal: SessionEnded) -> str:
    if refusal.details.get("reason") in STOPPED:
        return "Tell the user. Only a person can bring back a session that was stopped"
    session_id = refusal.details.get("session_id")
    if session_id and (record := await context.service.records.get(CONTINUED, str(session_id))):
        return f"Its work went on in session {record.value}: pass that session_id"
    return RENEW


def refusal_body(refusal: Refusal, redact: Callable[[str], str]) -> dict[str, Any]:
    details = {"message": str(refusal), **refusal.details}
    shown = {k: redact(v)[:2000] if isinstance(v, str) else v for k, v in details.items()}
    return {"error": {"code": refusal.code, **shown}}


def flat_schema(root: dict[str, Any], *, nullable: bool = False) -> dict[str, Any]:
    """As every client can take it: no references or unions, and nothing that wastes a prompt."""
    dropped = ("$defs", "$ref", "anyOf", "title", "pattern", "minLength", "maxLength")

    def flat(schema: dict[str, Any]) -> dict[str, Any]:
        own = {k: v for k, v in schema.items() if k not in dropped and v is not None}
        own = {k: v for k, v in own.items() if not k.startswith("exclusiveM")}
        if "$ref" in schema:
            return flat(root["$defs"][schema["$ref"].rpartition("/")[2]]) | own
        if "anyOf" in schema:
            (inner,) = (flat(option) for option in schema["anyOf"] if option != {"type": "null"})
            return inner | own | ({"type": [inner["type"], "null"]} if nullable else {})
        if "items" in own:
            own["items"] = flat(own["items"])
        if "properties" in own:
            own["properties"] = {name: flat(field) for name, field in own["properties"].items()}
        return own

    return flat(root)
