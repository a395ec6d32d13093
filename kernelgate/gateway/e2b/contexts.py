"""A sandbox's code contexts. Each is a session with the main one's files, limits and `env`."""

import contextlib
import posixpath

from pydantic import BaseModel

from kernelgate.errors import Conflict, InvalidField, NotFound
from kernelgate.gateway.e2b import directories
from kernelgate.gateway.e2b.handler import E2bHandler
from kernelgate.gateway.e2b.records import HOME, CodeContext, E2bSandbox
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import Directory
from kernelgate.schemas.executions import Name
from kernelgate.schemas.limits import LimitsRequest
from kernelgate.schemas.sessions import SessionRequest


class NewContext(BaseModel):
    """A request for a new code context."""

    language: Name | None = None
    cwd: Directory | None = None


async def create(handler: E2bHandler) -> dict[str, str]:
    body = handler.body(NewContext)
    cwd = posixpath.normpath(posixpath.join(HOME, body.cwd or ""))
    name = body.language or handler.sandbox.contexts[0].language
    language = handler.service.language(name).language
    return _view(await _add(handler, language, cwd, default=False))


async def list_contexts(handler: E2bHandler) -> list[dict[str, str]]:
    return [*map(_view, (await drop_ended(handler, handler.sandbox.id)).contexts)]


async def remove(handler: E2bHandler) -> None:
    context = _find(handler.sandbox, handler.path_kwargs["id"])
    if context.session_id == handler.sandbox.id:
        raise Conflict("the first context holds the sandbox's commands, and can only be restarted")
    await handler.sandboxes.end(handler.caller, [context], purge=False)
    await _forget(handler, handler.sandbox, [context])


async def restart(handler: E2bHandler) -> None:
    context = await choose(handler, handler.path_kwargs["id"], None)
    await handler.sandboxes.restart(handler.caller, context)


async def choose(handler: E2bHandler, context_id: str | None, language: str | None) -> CodeContext:
    """Returns the context with that id, or the language's default, which is made on first use."""
    if context_id and language:
        raise InvalidField("language", "cannot go with `context_id`")
    context: CodeContext | None = handler.sandbox.contexts[0]
    if context_id:
        context = _find(handler.sandbox, context_id)
    elif language and not (context := _default(handler.sandbox, language)):
        language = handler.service.language(language).language
        context = _default(handler.sandbox, language) or await _add(
            handler, language, HOME, default=True
        )
    assert context
    if context.session_id != handler.sandbox.id and await _has_ended(handler, context):
        await _forget(handler, handler.sandbox, [context])
        raise NotFound(f"the session of the context {context.id} has ended, with its variables")
    return context


async def drop_ended(handler: E2bHandler, sandbox_id: str) -> E2bSandbox:
    """Returns the sandbox, after removing the contexts that a budget or another API has ended."""
    sandbox = await handler.sandboxes.find(sandbox_id, handler.caller)
    await handler.sandboxes.session(sandbox)
    ended = [context for context in sandbox.contexts[1:] if await _has_ended(handler, context)]
    return await _forget(handler, sandbox, ended) if ended else sandbox


async def _add(handler: E2bHandler, language: str, cwd: str, *, default: bool) -> CodeContext:
    """Starts a session for a new context, and adds it to the sandbox's record."""

    def edit(sandbox: E2bSandbox) -> None:
        if not (default and _default(sandbox, language)):
            sandbox.contexts.append(context)

    first = await handler.sandboxes.session(handler.sandbox)
    request = SessionRequest(
        language=language,
        interactive=True,
        share_files_with=first.id,
        limits=LimitsRequest(**first.limits.model_dump()),
        inherit_variables=True,
        undo=first.undo,
    )
    session = await handler.call(op.CreateSession(request))
    context = CodeContext(
        id=session.id, session_id=session.id, language=language, cwd=cwd, default=default
    )
    kept = None
    try:
        await directories.change_to_cwd(handler.service, handler.caller, context)
        sandbox = await handler.sandboxes.records.change(handler.sandbox.id, edit)
        # Two first cells of a language may have come at once.
        kept = (default and _default(sandbox, language)) or context
        return kept
    finally:
        if kept != context:
            await handler.sandboxes.end(handler.caller, [context], purge=True)


async def _has_ended(handler: E2bHandler, context: CodeContext) -> bool:
    with contextlib.suppress(NotFound):
        return (await handler.service.session(handler.caller, context.session_id)).state == "ended"
    return True


async def _forget(handler: E2bHandler, sandbox: E2bSandbox, gone: list[CodeContext]) -> E2bSandbox:
    """Removes those contexts from the sandbox's record, and returns the changed record."""

    def edit(sandbox: E2bSandbox) -> None:
        sandbox.contexts = [context for context in sandbox.contexts if context not in gone]

    return await handler.sandboxes.records.change(sandbox.id, edit)


def _find(sandbox: E2bSandbox, context_id: str) -> CodeContext:
    for context in sandbox.contexts:
        if context.id == context_id:
            return context
    raise NotFound(f"the sandbox has no context {context_id[:64]!r}")


def _default(sandbox: E2bSandbox, language: str) -> CodeContext | None:
    """Returns the context that runs code which names only that language, if there is one yet."""
    return next((c for c in sandbox.contexts if c.default and c.language == language), None)


def _view(context: CodeContext) -> dict[str, str]:
    return context.model_dump(include={"id", "language", "cwd"})
