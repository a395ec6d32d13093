"""Screens code before it runs, and flags API keys whose use looks like abuse.

Neither is a security boundary: that is the sandbox's job.
"""

import asyncio
import logging
import time

import regex
from sqlalchemy import Connection

from kernelgate import metrics
from kernelgate.errors import Screened
from kernelgate.schemas.sessions import Caller
from kernelgate.settings.sharing import AbuseSettings
from kernelgate.store import audit, keys
from kernelgate.store.database import Database, after_commit

_SEARCH_S = 0.25

log = logging.getLogger(__name__)


async def screen(db: Database, settings: AbuseSettings, caller: Caller, code: str) -> None:
    """Raises `Screened`, and audits it, if the code matches one of the operator's patterns."""
    if name := await asyncio.to_thread(find_signature, settings, code):
        details = {"signature": name, "user": caller.user, "code_sha256": audit.digest(code)}
        await db.write(audit.add, caller.key_id, "screen", "refused", **details)
        raise Screened(
            f"the code did not run: it matches this server's signature {name!r}", signature=name
        )


def find_signature(settings: AbuseSettings, code: str) -> str | None:
    """Returns the name of the first signature that the code matches, or None.

    It blocks, but releases the GIL. A pattern that takes too long counts as not matching.
    """
    for name, pattern in settings.signatures.items():
        try:
            if pattern and regex.search(pattern, code, timeout=_SEARCH_S, concurrent=True):
                return name
        except TimeoutError:
            log.warning("the signature %r was skipped, since it took over %g s", name, _SEARCH_S)
    return None


def note_ending(db: Connection, settings: AbuseSettings, key_id: str, status: str) -> None:
    """Flags the key if limits have killed too many of its cells and runs recently.

    The ending must already be in the audit log. Each kill counts toward only one flag.
    """
    if status in metrics.KILLS:
        since = max(time.time() - settings.kills_window_s, audit.last(db, key_id, "limit_kills"))
        if audit.count(db, key_id, metrics.KILLS, since) >= settings.kills:
            flag(db, settings, key_id, "limit_kills")


def flag(
    db: Connection, settings: AbuseSettings, key_id: str, reason: str, session: str | None = None
) -> None:
    """Records a sign of abuse, and suspends the key if the settings ask for that."""
    key = keys.get(db, key_id)
    audit.add(db, key_id, "flag", reason, session=session)
    after_commit(db, metrics.flags.labels(reason).inc)
    after_commit(db, lambda: log.warning("the key %r is flagged: %s", key.name, reason))
    if settings.suspend_s and key.name != keys.ADMIN and not key.suspended:
        keys.change(db, key_id, suspended_until=time.time() + settings.suspend_s)
        audit.add(db, key_id, "key", "suspended", seconds=settings.suspend_s)
