"""Sessions, versions and files as clients see them."""

from datetime import UTC, datetime
from typing import Literal

from kernelgate.executions.mime_types import mime_type
from kernelgate.kernels.languages import Language
from kernelgate.schemas.executions import Version
from kernelgate.schemas.files import File
from kernelgate.schemas.limits import BudgetState
from kernelgate.schemas.sessions import Session
from kernelgate.service.interface import KernelInfo
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.manifests import Entry
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.versions import VersionRecord

Activity = Literal["idle", "busy", "hibernated"]


def session(
    record: SessionRecord, budget: BudgetRecord, activity: Activity, last_seq: int
) -> Session:
    return Session(
        id=record.id,
        language=record.language,
        conversation_id=record.conversation_id,
        state="ended" if record.end_reason else activity,
        end_reason=record.end_reason,
        version=record.version,
        restores=record.restores,
        limits=record.limits,
        budget=BudgetState(
            **budget.caps.model_dump(),
            iterations_left=budget.iterations_left,
            cpu_s_left=round(budget.cpu_s_left, 3),
            expires_at=moment(budget.expires_at),
        ),
        undo=record.undo,
        forked_from=record.forked_from,
        last_activity=moment(record.active_at),
        last_seq=last_seq,
        created_at=moment(record.created_at),
    )


def kernel_info(language: Language) -> KernelInfo | None:
    """Blocks."""
    if language.kernelspec is None:
        return None
    return KernelInfo(
        language=language.name,
        kernel_name=language.kernel_name,
        aliases=language.traits.aliases,
        spec=language.kernelspec.to_dict(),
        resources={path.name: path.read_bytes() for path in language.folder.glob("logo-*")},
        install=language.traits.kernel.install,
    )


def version(record: VersionRecord, restorable: bool) -> Version:
    usual: Literal["cell", "command"] = "command" if record.is_command else "cell"
    return Version(
        version=record.version,
        parent=record.parent or None,
        base=record.base or None,
        snippet=record.snippet,
        code=record.code,
        status=record.status,
        kind=record.kind if record.kind in ("attempt", "restart", "autosave") else usual,
        restorable=restorable,
        no_checkpoint=None
        if restorable
        else record.no_checkpoint or "none was taken that this server can restore",
        execution_id=record.execution_id,
        created_at=moment(record.created_at),
    )


def file(entry: Entry) -> File:
    modified = moment(min(max(entry.modified, 0), 2**32))
    return File(
        path=entry.path, size=entry.size, mime_type=mime_type(entry.path), modified_at=modified
    )


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
