"""What Jupyter's HTTP routes share: a key in the query too, CORS, and Jupyter's form of error."""

import http
from typing import Any, TypeVar

from pydantic import BaseModel

from kernelgate.errors import Refusal
from kernelgate.gateway.base import Handler, parse_json
from kernelgate.schemas.sessions import Caller

M = TypeVar("M", bound=BaseModel)


class JupyterHandler(Handler):
    """The base of Jupyter's HTTP handlers."""

    caller: Caller

    def set_default_headers(self) -> None:
        super().set_default_headers()
        origin = self.request.headers.get("Origin")
        if origin in self.gateway.settings.allowed_origins:
            self.set_header("Access-Control-Allow-Origin", str(origin))
            self.set_header("Access-Control-Allow-Credentials", "true")
            self.set_header("Access-Control-Allow-Methods", "GET, POST, PATCH, DELETE")
            self.set_header(
                "Access-Control-Allow-Headers",
                "Authorization, Cache-Control, Content-Type, Pragma, X-XSRFToken",
            )

    async def prepare(self) -> None:
        self.check_host()
        if self.request.method != "OPTIONS":
            self.caller = await self.authenticate(in_query=True)
        self.gateway.track_current_task()

    def options(self, **_: str) -> None:
        """Answers a browser's preflight, which carries no key and learns nothing."""
        self.set_status(204)

    def body(self, model: type[M]) -> M:
        """Parses the body as JSON. Jupyter's status for any bad body is 400."""
        raw = self.request.body
        try:
            return parse_json(model, b"" if raw.strip() == b"null" else raw)
        except Refusal as refusal:
            refusal.status = 400
            raise

    def refusal_body(self, refusal: Refusal) -> dict[str, Any]:
        reason, message = http.HTTPStatus(refusal.status).phrase, str(refusal)
        return {**refusal.body(), "reason": reason, "message": message, "short_message": message}
