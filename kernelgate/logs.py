"""Formats log lines as JSON or text, with the request's id and without secrets."""

import contextvars
import json
import logging
import sys
from collections.abc import Callable
from datetime import UTC, datetime

request_id: contextvars.ContextVar[str | None] = contextvars.ContextVar("request_id", default=None)
"""The id of the request being served. Tasks that a request starts inherit it."""

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "taskName"}


class Formatter(logging.Formatter):
    """Formats a record as one line of JSON or as text, and redacts secrets in it."""

    def __init__(self, redact: Callable[[str], str], *, as_json: bool) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self._redact = redact
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        if not self._as_json:
            return self._redact(super().format(record))
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "exception": record.exc_info and self.formatException(record.exc_info),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        return json.dumps(
            {
                name: value if isinstance(value, int | float) else self._redact(str(value))
                for name, value in fields.items()
                if value is not None
            }
        )


def configure(level: str, form: str | None, redact: Callable[[str], str]) -> None:
    """Sets up logging to stderr. Without a `form`, a terminal gets text and all else JSON."""
    handler = logging.StreamHandler()
    as_json = form == "json" if form else not sys.stderr.isatty()
    handler.setFormatter(Formatter(redact, as_json=as_json))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("kernelgate").setLevel(level.upper())
