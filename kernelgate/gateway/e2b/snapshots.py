"""A snapshot is a sleeping fork of each of a sandbox's contexts. It serves as a template."""

import time
from typing import Any

from pydantic import BaseModel

from kernelgate.errors import InvalidField, NotFound, Refusal
from kernelgate.gateway.e2b import bodies, contexts, views
from kernelgate.gateway.e2b.handler import Call
from kernelgate.gateway.e2b.records import Context, all_records
from kernelgate.schemas import operations as op
from kernelgate.schemas.records import Record

TEMPLATES = ("base", "code-interpreter-v1")

_KIND = "e2b_snapshot"


class Snapshot(BaseModel):
    id: str
    """Its name if it has one, and otherwise its first session's id."""
    named: bool
    sandbox_id: str
    taken_at: float
    contexts: list[Context]

    def view(self) -> dict[str, Any]:
        return {"snapshotID": self.id, "names": [self.id] if self.named else []}


async def take(call: Call) -> dict[str, Any]:
    body, service, caller = await call.body(bodies.TakeSnapshot), call.service, call.caller
    if body.name in TEMPLATES:
        raise InvalidField("name", "is that of a built-in template")
    source = await contexts.without_ended(call, call.path_kwargs["id"])
    [copies] = await call.sandboxes.copy(caller, source.contexts, 1)
    try:
        for copy in copies:
            if not body.memory:
                await call.sandboxes.restart(caller, copy)
            await service.call(caller, op.Hibernate(copy.session_id))
    except Refusal:
        await call.sandboxes.end(caller, copies, purge=True)
        raise
    snapshot = Snapshot(
        id=body.name or copies[0].session_id,
        named=body.name is not None,
        sandbox_id=source.id,
        taken_at=time.time(),
        contexts=copies,
    )
    record = Record(
        kind=_KIND,
        name=_name(call, snapshot.id),
        value=snapshot.model_dump_json(),
        key_id=caller.key_id,
        session_id=copies[0].session_id,
    )
    # It takes the place of one with its name.
    while (earlier := await service.records.put(record, replace=False)) != record:
        if await service.records.swap(record, earlier.value):
            await _purge(call, earlier)
            break
    return snapshot.view()


async def find(call: Call, snapshot_id: str) -> Snapshot | None:
    record = await call.service.records.get(_KIND, _name(call, snapshot_id))
    return Snapshot.model_validate_json(record.value) if record else None


async def page(call: Call) -> list[dict[str, Any]]:
    query = call.query(bodies.SnapshotQuery)
    records = all_records(call.service.records, _KIND, call.caller.key_id)
    found = [
        snapshot
        async for record in records
        if (snapshot := Snapshot.model_validate_json(record.value))
        and query.sandbox_id in (None, snapshot.sandbox_id)
        and query.name in (None, snapshot.id)
    ]
    return [each.view() for each in views.page_of(call, found, _place, query, newest_first=True)]


async def delete(call: Call) -> None:
    snapshot_id = call.path_kwargs["id"]
    name = _name(call, snapshot_id)
    if not (snapshot_id.isprintable() and (record := await call.service.records.get(_KIND, name))):
        raise NotFound(f"there is no snapshot {snapshot_id[:100]!r}")
    await _purge(call, record)


async def _purge(call: Call, record: Record) -> None:
    """The record goes with the first session, so a purge that fails can be asked for again."""
    first, *others = Snapshot.model_validate_json(record.value).contexts
    await call.sandboxes.end(call.caller, others, purge=True)
    await call.sandboxes.end(call.caller, [first], purge=True)


def _name(call: Call, snapshot_id: str) -> str:
    return f"{call.caller.key_id}:{snapshot_id}"


def _place(snapshot: Snapshot) -> str:
    return f"{snapshot.taken_at:018.6f}:{snapshot.contexts[0].session_id}"
