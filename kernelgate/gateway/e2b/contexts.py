"""A sandbox's contexts: a session for each, with the first one's files, limits and variables."""

import contextlib
import posixpath

from pydantic import BaseModel

from kernelgate.errors import Conflict, InvalidField, NotFound
from kernelgate.gateway.e2b import directories
from kernelgate.gateway.e2b.handler import Call
from kernelgate.gateway.e2b.records import HOME, Context, Sandbox
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import Directory
from kernelgate.schemas.executions import Name
from kernelgate.schemas.limits import LimitsRequest
from kernelgate.schemas.sessions import SessionRequest


class NewContext(BaseModel):
    language: Name | None = None
    cwd: Directory | None = None


async def create(call: Call) -> dict[str, str]:
    body = await call.body(NewContext)
    cwd = posixpath.normpath(posixpath.join(HOME, body.cwd or ""))
    return _view(await _add(call, await _language(call, body.language), cwd, default=False))


async def page(call: Call) -> list[dict[str, str]]:
    return [*map(_view, (await without_ended(call, call.sandbox.id)).contexts)]


async def remove(call: Call) -> None:
    context = _named(call.sandbox, call.path_kwargs["id"])
    if context.session_id == call.sandbox.id:
        raise Conflict("the first context holds the sandbox's commands, and can only be restarted")
    await call.sandboxes.end(call.caller, [context], purge=False)
    await _forget(call, call.sandbox, [context])


async def restart(call: Call) -> None:
    context = await choose(call, call.path_kwargs["id"], None)
    await call.sandboxes.restart(call.caller, context)


async def choose(call: Call, context_id: str | None, language: str | None) -> Context:
    """A language's default context is made when it is first used."""
    if context_id and language:
        raise InvalidField("language", "cannot go with `context_id`")
    context: Context | None = call.sandbox.contexts[0]
    if context_id:
        context = _named(call.sandbox, context_id)
    elif language and not (context := _default(call.sandbox, language)):
        language = await _language(call, language)
        context = _default(call.sandbox, language) or await _add(call, language, HOME, default=True)
    assert context
    if context.session_id != call.sandbox.id and await _has_ended(call, context):
        await _forget(call, call.sandbox, [context])
        raise NotFound(f"the session of the context {context.id} has ended, with its variables")
    return context


async def without_ended(call: Call, sandbox_id: str) -> Sandbox:
    """The sandbox, without the contexts that a budget or another API has ended."""
    sandbox = await call.sandboxes.find(sandbox_id, call.caller)
    await call.sandboxes.session(sandbox)
    ended = [context for context in sandbox.contexts[1:] if await _has_ended(call, context)]
    return await _forget(call, sandbox, ended) if ended else sandbox


async def _add(call: Call, language: str, cwd: str, *, default: bool) -> Context:
    def edit(sandbox: Sandbox) -> None:
        if not (default and _default(sandbox, language)):
            sandbox.contexts.append(context)

    first = await call.sandboxes.session(call.sandbox)
    request = SessionRequest(
        language=language,
        interactive=True,
        share_files_with=first.id,
        limits=LimitsRequest(**first.limits.model_dump()),
        inherit_variables=True,
        undo=first.undo,
    )
    session = await call.service.call(call.caller, op.CreateSession(request))
    context = Context(
        id=session.id, session_id=session.id, language=language, cwd=cwd, default=default
    )
    kept = None
    try:
        await directories.enter(call.service, call.caller, context)
        sandbox = await call.sandboxes.records.change(call.sandbox.id, edit)
        # Two first cells of a language may have come at once.
        kept = (default and _default(sandbox, language)) or context
        return kept
    finally:
        if kept != context:
            await call.sandboxes.end(call.caller, [context], purge=True)


async def _language(call: Call, name: str | None) -> str:
    known = await call.service.languages()
    wanted = (name or call.sandbox.contexts[0].language).strip().lower()
    for each in known:
        if wanted in (each.language, each.kernel_name, *each.aliases):
            return each.language
    raise InvalidField("language", f"must be one of {', '.join(each.language for each in known)}")


async def _has_ended(call: Call, context: Context) -> bool:
    with contextlib.suppress(NotFound):
        return (await call.service.session(call.caller, context.session_id)).state == "ended"
    return True


async def _forget(call: Call, sandbox: Sandbox, gone: list[Context]) -> Sandbox:
    def edit(sandbox: Sandbox) -> None:
        sandbox.contexts = [context for context in sandbox.contexts if context not in gone]

    return await call.sandboxes.records.change(sandbox.id, edit)


def _named(sandbox: Sandbox, context_id: str) -> Context:
    for context in sandbox.contexts:
        if context.id == context_id:
            return context
    raise NotFound(f"the sandbox has no context {context_id[:64]!r}")


def _default(sandbox: Sandbox, language: str) -> Context | None:
    return next((c for c in sandbox.contexts if c.default and c.language == language), None)


def _view(context: Context) -> dict[str, str]:
    return context.model_dump(include={"id", "language", "cwd"})
