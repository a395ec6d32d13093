"""The routes of E2B's API. Its three services have no path in common, so one URL serves all."""

import contextlib
import re
from collections.abc import AsyncIterator

from tornado import routing, web

from kernelgate.gateway.base import Gateway
from kernelgate.gateway.e2b import (
    contexts,
    control,
    creation,
    execute,
    files,
    filesystem,
    network,
    processes,
    snapshots,
)
from kernelgate.gateway.e2b.handler import Call, Route, SignedUrl, Unsupported
from kernelgate.gateway.e2b.sandboxes import Sandboxes

_FILES, _PROCESS = "/filesystem.Filesystem", "/process.Process"
ROUTES = [
    Route("POST", "/v2/sandboxes", creation.create, "control", 201),
    Route("POST", "/sandboxes", creation.create, "control", 201),
    Route("GET", "/v2/sandboxes", control.page, "control"),
    Route("GET", "/sandboxes/{id}", control.info, "control"),
    Route("DELETE", "/sandboxes/{id}", control.kill, "control"),
    Route("POST", "/v2/sandboxes/{id}/connect", control.connect, "control"),
    Route("POST", "/sandboxes/{id}/connect", control.connect, "control"),
    Route("POST", "/sandboxes/{id}/timeout", control.set_timeout, "control"),
    Route("PUT", "/sandboxes/{id}/paused-retention", control.set_paused_retention, "control"),
    Route("POST", "/sandboxes/{id}/pause", control.pause, "control"),
    Route("GET", "/sandboxes/{id}/metrics", control.metrics, "control"),
    Route("PUT", "/sandboxes/{id}/network", network.update, "control"),
    Route("POST", "/sandboxes/{id}/fork", creation.fork, "control", 201),
    Route("POST", "/sandboxes/{id}/snapshots", snapshots.take, "control", 201),
    Route("GET", "/snapshots", snapshots.page, "control"),
    Route("DELETE", "/templates/{id}", snapshots.delete, "control"),
    Route("POST", "/execute", execute.execute, "sandbox"),
    Route("POST", "/contexts", contexts.create, "sandbox"),
    Route("GET", "/contexts", contexts.page, "sandbox"),
    Route("DELETE", "/contexts/{id}", contexts.remove, "sandbox"),
    Route("POST", "/contexts/{id}/restart", contexts.restart, "sandbox"),
    Route("GET", "/health", control.health, "sandbox"),
    Route("GET", "/files", files.read, "sandbox"),
    Route("POST", "/files", files.write, "sandbox", endless_body=True),
    Route("POST", f"{_FILES}/Stat", filesystem.stat, "unary"),
    Route("POST", f"{_FILES}/ListDir", filesystem.list_dir, "unary"),
    Route("POST", f"{_FILES}/MakeDir", filesystem.make_dir, "unary"),
    Route("POST", f"{_FILES}/Move", filesystem.move, "unary"),
    Route("POST", f"{_FILES}/Remove", filesystem.remove, "unary"),
    Route("POST", f"{_FILES}/CreateWatcher", filesystem.create_watcher, "unary"),
    Route("POST", f"{_FILES}/GetWatcherEvents", filesystem.watcher_events, "unary"),
    Route("POST", f"{_FILES}/RemoveWatcher", filesystem.remove_watcher, "unary"),
    Route("POST", f"{_FILES}/WatchDir", filesystem.watch_dir, "stream"),
    Route("POST", f"{_PROCESS}/Start", processes.start, "stream"),
    Route("POST", f"{_PROCESS}/Connect", processes.reconnect, "stream"),
    Route("POST", f"{_PROCESS}/StreamInput", processes.stream_input, "stream", endless_body=True),
    Route("POST", f"{_PROCESS}/List", processes.page, "unary"),
    Route("POST", f"{_PROCESS}/SendInput", processes.send_input, "unary"),
    Route("POST", f"{_PROCESS}/CloseStdin", processes.close_stdin, "unary"),
    Route("POST", f"{_PROCESS}/SendSignal", processes.send_signal, "unary"),
    Route("POST", f"{_PROCESS}/Update", processes.update, "unary"),
]


async def _unsupported(call: Call) -> None:
    raise Unsupported("kernelgate has none of E2B's template builds, volumes, secrets or logs")


@contextlib.asynccontextmanager
async def open_routes(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    by_pattern: dict[str, dict[str, Route]] = {}
    for route in ROUTES:
        pattern = re.escape(f"/e2b{route.path}").replace(r"\{id\}", r"(?P<id>[^/]+)")
        by_pattern.setdefault(pattern, {})[route.method] = route
    others = {m: Route(m, "/{other}", _unsupported, "control") for m in Call.SUPPORTED_METHODS}
    sandboxes = gateway.parts[Sandboxes] = Sandboxes(gateway.service)
    sandboxes.tasks.start(sandboxes.sweep())
    try:
        yield [
            *(web.url(pattern, Call, {"routes": routes}) for pattern, routes in by_pattern.items()),
            web.url(r"/e2b/.*", Call, {"routes": others}),
            web.url(r"/files", SignedUrl, {"routes": others}),
        ]
    finally:
        await sandboxes.tasks.cancel()
