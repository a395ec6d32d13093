"""The `filesystem.Filesystem` service."""

import contextlib
import uuid
from typing import Any

from kernelgate.errors import Forbidden, Refusal, StorageError
from kernelgate.gateway.e2b import paths
from kernelgate.gateway.e2b.connect import Proto
from kernelgate.gateway.e2b.handler import Call
from kernelgate.gateway.e2b.records import HOME
from kernelgate.schemas import operations as op
from kernelgate.schemas.filesystem import FileCall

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


async def stat(call: Call) -> Reply:
    asked = FileCall(action="stat", path=await _path(call))
    return {"entry": paths.view(await paths.entry_of(call, asked))}


async def make_dir(call: Call) -> Reply:
    asked = FileCall(action="make_directory", path=await _path(call))
    return {"entry": paths.view(await paths.entry_of(call, asked))}


async def move(call: Call) -> Reply:
    body = await call.body(Move)
    source, destination = _movable(paths.absolute(body.source)), paths.absolute(body.destination)
    asked = FileCall(action="move", path=source, destination=destination)
    return {"entry": paths.view(await paths.entry_of(call, asked))}


async def remove(call: Call) -> Reply:
    await paths.ask(call, FileCall(action="remove", path=_movable(await _path(call))))
    return {}


async def list_dir(call: Call) -> Reply:
    body = await call.body(AtPath)
    asked = FileCall(action="list", path=paths.absolute(body.path), depth=body.depth or 1)
    return {"entries": [*map(paths.view, (await paths.ask(call, asked)).entries)]}


async def create_watcher(call: Call) -> Reply:
    return {"watcherId": await _watch(call, forget_s=None)}


async def watcher_events(call: Call) -> Reply:
    return {"events": await _changes(call, (await call.body(Watcher)).watcher_id)}


async def remove_watcher(call: Call) -> Reply:
    watch_id = (await call.body(Watcher)).watcher_id
    await paths.ask(call, FileCall(action="unwatch", watch_id=watch_id))
    return {}


async def watch_dir(call: Call) -> None:
    watch_id = await _watch(call, forget_s=_FORGET_S)
    try:
        await call.send_message({"start": {}})
        while True:
            for change in await _changes(call, watch_id):
                await call.send_message({"filesystem": change})
            await call.rest(_LOOK_AGAIN_S)
            await call.keep_alive({"keepalive": {}})
    finally:
        with contextlib.suppress(Refusal, StorageError):
            asked = FileCall(action="unwatch", watch_id=watch_id, wake=False)
            await call.service.call(call.caller, op.AccessLiveFiles(call.sandbox.id, asked))


async def _path(call: Call) -> str:
    return paths.absolute((await call.body(AtPath)).path)


def _movable(path: str) -> str:
    if path == HOME:
        raise Forbidden(f"{HOME} itself cannot be moved or removed")
    return path


async def _watch(call: Call, forget_s: float | None) -> str:
    body = await call.body(AtPath)
    asked = FileCall(
        action="watch",
        watch_id=uuid.uuid4().hex,
        path=paths.absolute(body.path),
        depth=2 if body.recursive else 1,
        with_entries=body.include_entry,
        forget_s=forget_s,
    )
    await paths.ask(call, asked)
    return asked.watch_id


async def _changes(call: Call, watch_id: str) -> list[Reply]:
    reply = await paths.ask(call, FileCall(action="changes", watch_id=watch_id, wake=False))
    return [
        {"name": change.name, "type": f"EVENT_TYPE_{change.kind.upper()}"}
        | ({"entry": paths.view(change.entry)} if change.entry else {})
        for change in reply.changes
    ]
