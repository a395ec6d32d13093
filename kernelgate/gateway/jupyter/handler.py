"""What Jupyter's HTTP routes share: a key in the query too, CORS, and Jupyter's form of error."""

import asyncio
import codecs
import http
import json
from typing import Any, TypeVar

from pydantic import BaseModel

from kernelgate.errors import Refusal
from kernelgate.gateway.base import Handler, refusing_invalid
from kernelgate.schemas.sessions import Caller

M = TypeVar("M", bound=BaseModel)


class JupyterHandler(Handler):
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
        task = asyncio.current_task()
        assert task
        self.gateway.requests.add(task)
        task.add_done_callback(self.gateway.requests.discard)

    def options(self, **_: str) -> None:
        """A browser's preflight carries no key, and learns nothing."""
        self.set_status(204)

    def body(self, model: type[M]) -> M:
        raw = self.request.body.removeprefix(codecs.BOM_UTF8).strip()
        try:
            with refusing_invalid():
                return model.model_validate_json(b"{}" if raw in (b"", b"null") else raw)
        except Refusal as refusal:
            refusal.status = 400
            raise

    def reply(self, body: BaseModel | dict[str, Any], status: int = 200) -> None:
        if isinstance(body, dict) and "error" in body:
            message = body["error"]["message"]
            reason = http.HTTPStatus(status).phrase
            body = {**body, "reason": reason, "message": message, "short_message": message}
        super().reply(body, status)

    def reply_list(self, models: list[dict[str, Any]]) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(models))
