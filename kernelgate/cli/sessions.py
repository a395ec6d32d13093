"""`kernelgate sessions`: lists and ends the sessions of any key, for the operator."""

import argparse
import collections
import time

from sqlalchemy import Connection

from kernelgate.accounts import memory
from kernelgate.cli import stores
from kernelgate.errors import ConfigurationError, NotFound
from kernelgate.schemas.sessions import Caller, SessionQuery
from kernelgate.sessions import stops
from kernelgate.settings import Settings
from kernelgate.store import budgets, executions, keys, purges, sessions
from kernelgate.store.database import Database

_WAIT_S = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("list", "end"))
    parser.add_argument("ids", nargs="*", metavar="ID", help="the sessions to end")
    parser.add_argument("--key", metavar="NAME", help="all of this key's sessions")
    parser.add_argument("--all", action="store_true", help="list those that have ended too")
    parser.add_argument("--purge", action="store_true", help="also erase what they stored")


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    ending, purge = arguments.action == "end", arguments.purge
    if ending and bool(arguments.ids) == bool(arguments.key):
        raise ConfigurationError("name either the sessions to end, or a --key")
    with stores.administer(settings) as store:
        db = store.db
        if ending:
            _end(db, arguments.ids or db.read_now(_ids, arguments.key, purge), purge)
        else:
            print(
                "id\tkey\tlanguage\tstate\tversion\tcpu_s\tlast_activity\tconversation\tmemory_mb"
            )
            memory_mb = collections.Counter[str | None]()
            for holding in db.read_now(memory.reported, settings):
                memory_mb[holding.session_id] += holding.mb
            for session_id in db.read_now(_ids, arguments.key, arguments.all):
                print(*db.read_now(_fields, session_id, memory_mb[session_id]), sep="\t")
    return 0


def _ids(db: Connection, name: str | None, with_ended: bool) -> list[str]:
    found: list[str] = []
    for key in [keys.named(db, name)] if name else keys.listing(db):
        query = SessionQuery(open=not with_ended, limit=1000)
        while page := sessions.page(db, Caller(key_id=key.id), query):
            found += (session.id for session in page)
            query.after = page[-1].id
    return found


def _fields(db: Connection, session_id: str, memory_mb: int) -> list[object]:
    try:
        session = sessions.get(db, session_id)
    except NotFound:
        return [session_id, "purged"]
    busy = executions.first_unfinished(db, session_id)
    return [
        session.id,
        keys.get(db, session.key_id).name,
        session.language,
        f"ended ({session.end_reason})" if session.end_reason else "busy" if busy else "open",
        session.version,
        f"{budgets.get(db, session.budget_id).cpu_s_used:.1f}",
        time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(session.active_at)),
        # A client chose it, and a terminal would obey its control characters.
        ascii(session.conversation_id or "")[1:-1],
        memory_mb,
    ]


def _end(db: Database, ids: list[str], purge: bool) -> None:
    """Records the request in the database, and waits for the server that holds each session."""

    def ask(db: Connection) -> None:
        for session in [sessions.get(db, session_id) for session_id in ids]:
            asked = "purge" if purge else session.end_requested or "end"
            sessions.change(db, session.id, end_requested=asked)
            stops.stop_conversation(db, session.id, "operator", purge=purge)

    def waiting(db: Connection, session_id: str) -> bool:
        try:
            return sessions.get(db, session_id).end_requested is not None
        except NotFound:
            return purges.unfinished(db, session_id)

    db.write_now(ask)
    deadline = time.monotonic() + _WAIT_S
    while ids := [session_id for session_id in ids if db.read_now(waiting, session_id)]:
        if time.monotonic() > deadline:
            print(f"{len(ids)} have not ended yet. They will as soon as a server gets to them.")
            return
        time.sleep(0.1)
