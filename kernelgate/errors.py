"""The one exception tree.

A `Refusal` is addressed to a client and its message is safe to show. Every other error is
addressed to the operator.
"""

from typing import Any


class KernelgateError(Exception):
    """The base of every error that kernelgate raises on purpose."""


class ConfigurationError(KernelgateError):
    """A setting, kernelspec or jail profile is wrong."""


class HostError(KernelgateError):
    """The host lacks something that isolation needs. The message says how to fix it."""


class SandboxError(KernelgateError):
    """A sandbox did not start, died, or broke the relay's protocol."""


class CheckpointError(KernelgateError):
    """A checkpoint could not be taken, or is damaged or incompatible."""


class StorageError(KernelgateError):
    """The database or the blob store failed."""

    def refusal(self) -> "Unavailable":
        """Returns the refusal for the client. This error's own message is only for the log."""
        return Unavailable("the server cannot use its storage")


class UnreadableBlob(StorageError):
    """Stored bytes are missing, cut short, altered or out of reach. A client may see `problem`."""

    def __init__(self, blob: str, problem: str) -> None:
        super().__init__(f"the blob {blob} {problem}")
        self.problem = problem


class LeaseLost(StorageError):
    """The cluster has declared this worker dead, so it may write nothing."""


class CommitUnknown(StorageError):
    """The database went out of reach during a commit, so the write may have been made."""

    def refusal(self) -> "Unavailable":
        return Unavailable("the server lost its database. The call may have taken effect")


class WrongState(KernelgateError):
    """A write would have started a cell twice, or changed a cell or a run that has ended."""


class Refusal(KernelgateError):
    """An error for a client, with its HTTP status, its code, and fields for the reply's body."""

    status = 400
    code = "bad_request"
    retry_after_s: int | None = None

    def __init__(self, message: str, **details: str | int | None) -> None:
        super().__init__(message)
        self.details = details

    def body(self) -> dict[str, object]:
        return {"error": {"code": self.code, "message": str(self), **self.details}}

    def dump(self) -> dict[str, Any]:
        """Returns the refusal as JSON data, from which another process can `load` it."""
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
    """The key is missing, unknown or revoked."""

    status = 401
    code = "unauthorized"


class Forbidden(Refusal):
    """The caller may not do this."""

    status = 403
    code = "forbidden"


class Suspended(Forbidden):
    """The key is suspended."""

    code = "suspended"


class NotFound(Refusal):
    """The thing does not exist, or belongs to someone else."""

    status = 404
    code = "not_found"


class MethodNotAllowed(Refusal):
    """The route does not take this HTTP method."""

    status = 405
    code = "method_not_allowed"


class Conflict(Refusal):
    """The request cannot be met in the present state of its session or file."""

    status = 409
    code = "conflict"


class Aborted(Conflict):
    """An earlier cell failed, and had asked that those behind it should not run."""

    code = "aborted"


class NotRestorable(Conflict):
    """The state of the version that was asked for cannot be brought back."""

    code = "not_restorable"


class NeedsRestart(Conflict):
    """The session's kernel is from a release that lacks what was asked for."""

    code = "needs_restart"


class SessionEnded(Refusal):
    """The session has ended, or its budget is spent."""

    status = 410
    code = "session_ended"


class Stale(Refusal):
    """The request was based on a revision that is no longer current."""

    status = 412
    code = "stale"


class TooLarge(Refusal):
    """The request, or a part of it, is over a limit on size."""

    status = 413
    code = "too_large"


class InvalidField(Refusal):
    """A field of the request has a value that is not allowed."""

    status = 422
    code = "invalid_field"

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}", field=field)


class Screened(Refusal):
    """The code matches one of the operator's signatures of abuse, and did not run."""

    status = 422
    code = "screened"


class TooManyRequests(Refusal):
    """The caller must wait, and try again."""

    status = 429
    code = "too_many_requests"
    retry_after_s = 1


class OverQuota(TooManyRequests):
    """The key has reached one of the quotas in its policy."""

    code = "over_quota"

    def __init__(self, message: str, quota: str, retry_after_s: float) -> None:
        super().__init__(message, quota=quota)
        self.retry_after_s = int(retry_after_s) + 1


class InternalError(Refusal):
    """The server failed through a fault of its own."""

    status = 500
    code = "internal_error"


class BadGateway(Refusal):
    """A server inside a sandbox failed."""

    status = 502
    code = "bad_gateway"


class NotListening(BadGateway):
    """Nothing listens on that port in the sandbox."""

    code = "not_listening"


class GatewayTimeout(Refusal):
    """A server inside a sandbox did not answer in time."""

    status = 504
    code = "gateway_timeout"


class Unavailable(Refusal):
    """The server cannot serve the request at the moment."""

    status = 503
    code = "unavailable"
    retry_after_s = 2


class Moved(Unavailable):
    """Nothing was done, and another worker may do it."""

    code = "moved"
