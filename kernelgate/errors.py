"""The one exception tree.

A `Refusal` is addressed to a client and its message is safe to show. Every other error is
addressed to the operator.
"""

from typing import Any


class KernelgateError(Exception):
    pass


class ConfigurationError(KernelgateError):
    """A setting, kernelspec or jail profile is wrong."""


class HostError(KernelgateError):
    """The host lacks something that isolation needs. The message says how to mend it."""


class SandboxError(KernelgateError):
    """A sandbox did not start, died, or broke the relay's protocol."""


class CheckpointError(KernelgateError):
    """A checkpoint could not be taken, or is damaged or incompatible."""


class StorageError(KernelgateError):
    """The database or the blob store failed."""

    def refusal(self) -> "Unavailable":
        """What a client is told. The error's own message is only for the log."""
        return Unavailable("the server cannot use its storage")


class UnreadableBlob(StorageError):
    """Stored bytes are missing, cut short, altered or out of reach. A client may see `problem`."""

    def __init__(self, blob: str, problem: str) -> None:
        super().__init__(f"the blob {blob} {problem}")
        self.problem = problem


class LeaseLost(StorageError):
    """The cluster has taken this worker for dead, so it may write nothing."""


class CommitUnknown(StorageError):
    """The database went out of reach during a commit, so the write may have been made."""

    def refusal(self) -> "Unavailable":
        return Unavailable("the server lost its database. The call may have taken effect")


class WrongState(KernelgateError):
    """A write would have started a cell twice, or changed a cell or a run that has ended."""


class Refusal(KernelgateError):
    status = 400
    code = "bad_request"
    retry_after_s: int | None = None

    def __init__(self, message: str, **details: str | int | None) -> None:
        super().__init__(message)
        self.details = details

    def body(self) -> dict[str, object]:
        return {"error": {"code": self.code, "message": str(self), **self.details}}

    def dump(self) -> dict[str, Any]:
        """As JSON, from which another process can `load` it."""
        return {"code": self.code, "message": str(self), "attributes": vars(self)}

    @classmethod
    def load(cls, dumped: dict[str, Any]) -> "Refusal":
        kinds = [cls]
        for kind in kinds:
            kinds += kind.__subclasses__()
        kind = next((kind for kind in kinds if kind.code == dumped["code"]), cls)
        refusal = kind.__new__(kind, dumped["message"])
        vars(refusal).update(dumped["attributes"])
        return refusal


class Unauthorized(Refusal):
    status = 401
    code = "unauthorized"


class Forbidden(Refusal):
    status = 403
    code = "forbidden"


class Suspended(Forbidden):
    code = "suspended"


class NotFound(Refusal):
    status = 404
    code = "not_found"


class MethodNotAllowed(Refusal):
    status = 405
    code = "method_not_allowed"


class Conflict(Refusal):
    status = 409
    code = "conflict"


class Aborted(Conflict):
    """An earlier cell failed, and had asked that those behind it should not run."""

    code = "aborted"


class NotRestorable(Conflict):
    code = "not_restorable"


class NeedsRestart(Conflict):
    """The session's kernel is from a release that lacks what was asked for."""

    code = "needs_restart"


class SessionEnded(Refusal):
    status = 410
    code = "session_ended"


class Stale(Refusal):
    status = 412
    code = "stale"


class TooLarge(Refusal):
    status = 413
    code = "too_large"


class InvalidField(Refusal):
    status = 422
    code = "invalid_field"

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}", field=field)


class Screened(Refusal):
    status = 422
    code = "screened"


class TooManyRequests(Refusal):
    status = 429
    code = "too_many_requests"
    retry_after_s = 1


class OverQuota(TooManyRequests):
    code = "over_quota"

    def __init__(self, message: str, quota: str, retry_after_s: float) -> None:
        super().__init__(message, quota=quota)
        self.retry_after_s = int(retry_after_s) + 1


class InternalError(Refusal):
    status = 500
    code = "internal_error"


class BadGateway(Refusal):
    """A server inside a sandbox failed."""

    status = 502
    code = "bad_gateway"


class NotListening(BadGateway):
    code = "not_listening"


class GatewayTimeout(Refusal):
    status = 504
    code = "gateway_timeout"


class Unavailable(Refusal):
    status = 503
    code = "unavailable"
    retry_after_s = 2


class Moved(Unavailable):
    """Nothing was done, and another worker may do it."""

    code = "moved"
