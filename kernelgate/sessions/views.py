"""Records as clients see them."""

import mimetypes
from datetime import UTC, datetime
from typing import Literal

from kernelgate.errors import SessionEnded
from kernelgate.feedback.render import render
from kernelgate.kernels.languages import Language
from kernelgate.schemas.executions import Artifact, Execution, Outcome, Status, Version
from kernelgate.schemas.files import File
from kernelgate.schemas.limits import BudgetState
from kernelgate.schemas.sessions import EndReason, Session
from kernelgate.service.interface import KernelInfo
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.manifests import Entry
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.versions import VersionRecord

Activity = Literal["idle", "busy", "hibernated"]

END_REASONS: dict[EndReason, str] = {
    "iterations": "its budget of iterations is spent",
    "cpu": "its budget of CPU seconds is spent",
    "lifetime": "its lifetime is over",
    "deleted": "it was deleted",
    "operator": "the operator ended it",
}
_MIME_TYPES = mimetypes.MimeTypes()
for _extension, _type in {
    ".md": "text/markdown",
    ".parquet": "application/vnd.apache.parquet",
    ".webp": "image/webp",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}.items():
    _MIME_TYPES.types_map[True][_extension] = _type


def ended(
    session_id: str | None, reason: EndReason, advice: str = "Its history stays readable"
) -> SessionEnded:
    message = f"the session has ended: {END_REASONS[reason]}. {advice}"
    return SessionEnded(message, reason=reason, session_id=session_id)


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
        limits=record.limits,
        budget=BudgetState(
            **budget.caps.model_dump(),
            iterations_left=budget.iterations_left,
            cpu_s_left=round(budget.cpu_s_left, 3),
            expires_at=moment(budget.expires_at),
        ),
        forked_from=record.forked_from,
        last_activity=moment(record.active_at),
        last_seq=last_seq,
        created_at=moment(record.created_at),
    )


def execution(
    record: ExecutionRecord,
    status: Status,
    version: int | None,
    outcome: Outcome,
    queued_behind: str | None = None,
) -> Execution:
    view = Execution(
        **dict(outcome),
        id=record.id,
        session_id=record.session_id,
        version=version,
        status=status,
        queued_behind=queued_behind,
    )
    view.artifacts = [
        artifact.model_copy(update={"url": f"/v1/executions/{record.id}/artifacts/{index}"})
        for index, artifact in enumerate(outcome.artifacts)
    ]
    return view


def stored_execution(record: ExecutionRecord) -> Execution:
    outcome = Outcome.model_validate_json(record.outcome or "{}")
    return execution(record, record.status, record.version, outcome)


def unfinished(
    record: ExecutionRecord,
    version: int | None,
    outcome: Outcome,
    *,
    begun: bool,
    queued_behind: str | None,
    feedback_chars: int,
) -> Execution:
    view = execution(record, "running" if begun else "queued", version, outcome, queued_behind)
    view.feedback = render(view, feedback_chars)
    return view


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


def artifact(name: str, size: int) -> Artifact:
    return Artifact(name=name, mime_type=mime_type(name), size=size, url="")


def version(record: VersionRecord, restorable: bool) -> Version:
    return Version(
        version=record.version,
        parent=record.parent or None,
        snippet=record.snippet,
        code=record.code,
        status=record.status,
        restorable=restorable,
        execution_id=record.execution_id,
        created_at=moment(record.created_at),
    )


def file(entry: Entry) -> File:
    modified = moment(min(max(entry.modified, 0), 2**32))
    return File(
        path=entry.path, size=entry.size, mime_type=mime_type(entry.path), modified_at=modified
    )


def mime_type(name: str) -> str:
    """By its extension alone, from a table that does not vary with the host."""
    _, dot, extension = name.rpartition(".")
    return _MIME_TYPES.types_map[True].get(dot + extension.lower(), "application/octet-stream")


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
