"""Monitoring's routes, `/metrics` and the access log."""

import hmac
import logging

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from tornado import routing, web
from tornado.httputil import HTTPServerRequest

from kernelgate import metrics
from kernelgate.errors import Forbidden
from kernelgate.gateway.base import Handler
from kernelgate.gateway.health import CommitProbe, Healthz
from kernelgate.gateway.ports.urls import without_tokens

access_log = logging.getLogger("kernelgate.access")


class Metrics(Handler):
    """Answers `/metrics` in Prometheus's format, for the admin key or the metrics token."""

    route_label = "/metrics"

    async def get(self) -> None:
        service, token = self.gateway.service, self.gateway.settings.metrics_token
        given = self.request.headers.get("Authorization", "").encode()
        scraper = token and hmac.compare_digest(
            given, f"Bearer {token.get_secret_value()}".encode()
        )
        if not scraper and not (await service.access.standing(await self.authenticate())).admin:
            raise Forbidden("metrics need the admin key, or the setting metrics_token")
        health = await service.health()
        metrics.show(health.queued, health.sandboxes, health.warm, health.workers)
        self.set_header("Content-Type", CONTENT_TYPE_LATEST)
        self.finish(generate_latest(metrics.REGISTRY))


def rules() -> list[routing.URLSpec]:
    return [web.url(r"/healthz", Healthz, {"probe": CommitProbe()}), web.url(r"/metrics", Metrics)]


def log_request(handler: web.RequestHandler) -> None:
    """Records a request that a Tornado handler has finished."""
    route = getattr(handler, "route_label", None) or type(handler).__name__
    record(handler.request, route, handler.get_status(), getattr(handler, "key_id", None))


def record(request: HTTPServerRequest, route: str, status: int, key_id: str | None) -> None:
    """Logs and times a request. Its query and any port's token are secret, and are left out."""
    seconds = request.request_time()
    method = request.method if request.method in web.RequestHandler.SUPPORTED_METHODS else "other"
    metrics.request_seconds.labels(method, route, status).observe(seconds)
    fields = {
        "status": status,
        "ms": round(1000 * seconds, 1),
        "key_id": key_id,
        "client": request.remote_ip,
    }
    level = logging.DEBUG if route in ("/healthz", "/metrics") else logging.INFO
    path = without_tokens(request.path[:400])[:300]
    access_log.log(level, "%d %s %r", status, method, path, extra=fields)
