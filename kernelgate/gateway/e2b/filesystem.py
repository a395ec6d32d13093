"""The `filesystem.Filesystem` service."""

import contextlib
import uuid
from typing import Any

from kernelgate.errors import Forbidden, Refusal, StorageError
from kernelgate.gateway.e2b import paths
from kernelgate.gateway.e2b.connect import Proto
from kernelgate.gateway.e2b.handler import E2bHandler
from kernelgate.gateway.e2b.records import HOME
from kernelgate.schemas import operations as op
from kernelgate.schemas.filesystem import FileCall
from kernelgate.tasks import wait_briefly

Reply = dict[str, Any]

_LOOK_AGAIN_S = 0.2
_FORGET_S = 120
"""For a stream's watch whose gateway has died, and for its copy in a fork."""


class AtPath(Proto):
    path: str = ""
    depth: int = 1
    recursive: bool = False
    include_entry: bool = False


class Move(Proto):
    source: str
    destination: str


class Watcher(Proto):
    watcher_id: str


async def stat(handler: E2bHandler) -> Reply:
    asked = FileCall(action="stat", path=_path(handler))
    return {"entry": paths.view(await paths.entry_of(handler, asked))}


async def make_dir(handler: E2bHandler) -> Reply:
    asked = FileCall(action="make_directory", path=_path(handler))
    return {"entry": paths.view(await paths.entry_of(handler, asked))}


async def move(handler: E2bHandler) -> Reply:
    body = handler.body(Move)
    source, destination = _movable(paths.absolute(body.source)), paths.absolute(body.destination)
    asked = FileCall(action="move", path=source, destination=destination)
    return {"entry": paths.view(await paths.entry_of(handler, asked))}


async def remove(handler: E2bHandler) -> Reply:
    await paths.ask(handler, FileCall(action="remove", path=_movable(_path(handler))))
    return {}


async def list_dir(handler: E2bHandler) -> Reply:
    body = handler.body(AtPath)
    asked = FileCall(action="list", path=paths.absolute(body.path), depth=body.depth or 1)
    return {"entries": [*map(paths.view, (await paths.ask(handler, asked)).entries)]}


async def create_watcher(handler: E2bHandler) -> Reply:
    return {"watcherId": await _watch(handler, forget_s=None)}


async def watcher_events(handler: E2bHandler) -> Reply:
    return {"events": await _changes(handler, handler.body(Watcher).watcher_id)}


async def remove_watcher(handler: E2bHandler) -> Reply:
    watch_id = handler.body(Watcher).watcher_id
    await paths.ask(handler, FileCall(action="unwatch", watch_id=watch_id))
    return {}


async def watch_dir(handler: E2bHandler) -> None:
    watch_id = await _watch(handler, forget_s=_FORGET_S)
    try:
        await handler.send_message({"start": {}})
        while True:
            for change in await _changes(handler, watch_id):
                await handler.send_message({"filesystem": change})
            await wait_briefly(handler.hung_up, _LOOK_AGAIN_S)
            await handler.keep_alive({"keepalive": {}})
    finally:
        with contextlib.suppress(Refusal, StorageError):
            asked = FileCall(action="unwatch", watch_id=watch_id, wake=False)
            await handler.call(op.AccessLiveFiles(handler.sandbox.id, asked))


def _path(handler: E2bHandler) -> str:
    return paths.absolute(handler.body(AtPath).path)


def _movable(path: str) -> str:
    if path == HOME:
        raise Forbidden(f"{HOME} itself cannot be moved or removed")
    return path


async def _watch(handler: E2bHandler, forget_s: float | None) -> str:
    body = handler.body(AtPath)
    asked = FileCall(
        action="watch",
        watch_id=uuid.uuid4().hex,
        path=paths.absolute(body.path),
        depth=2 if body.recursive else 1,
        with_entries=body.include_entry,
        forget_s=forget_s,
    )
    await paths.ask(handler, asked)
    return asked.watch_id


async def _changes(handler: E2bHandler, watch_id: str) -> list[Reply]:
    reply = await paths.ask(handler, FileCall(action="changes", watch_id=watch_id, wake=False))
    return [
        {"name": change.name, "type": f"EVENT_TYPE_{change.kind.upper()}"}
        | ({"entry": paths.view(change.entry)} if change.entry else {})
        for change in reply.changes
    ]
