"""Bytes that are not UTF-8, in any route's path or query, are never a failure of the server."""

import re
import socket

from kernelgate.gateway import server as gateway
from kernelgate.gateway.e2b.routes import ROUTES as E2B_ROUTES
from kernelgate.gateway.jupyter.routes import ROUTES as JUPYTER_ROUTES
from kernelgate.gateway.librechat.routes import ROUTES as LIBRECHAT_ROUTES
from tests.gateway.e2b.test_access import Client

ODD = ["%ff", "\xff", "%ed%a0%80"]
"""Percent-encoded, raw, and the encoding of a lone surrogate."""
NAMES = "path after token signature username client_id request session_id cols metadata state"
OTHER_ROUTES = [
    *(("GET", f"/v1/{kind}/{{id}}/stream") for kind in ("sessions", "runs", "refine")),
    *(("POST", f"/oauth/{name}") for name in ("consent", "register", "revoke", "token")),
    *(("GET", path) for path in ("/", "/healthz", "/metrics", "/ui/account", "/oauth/authorize")),
    *(("GET", f"/{start}/{{name}}") for start in ("ports", "ui/static", "e2b", "no-such-route")),
    ("GET", "/v1/sessions/{id}/terminal"),
    ("GET", "/v1/sessions/{id}/shared/{digest}"),
    ("GET", "/ui/sessions/{id}/summary"),
    ("POST", "/mcp"),
]


def routes(client):
    plugin = client.get("/plugin/openapi.json").json()["paths"]
    return [
        *((each.method, each.path) for each in (*gateway.ROUTES, *LIBRECHAT_ROUTES)),
        *((each.method, f"/e2b{each.path}") for each in E2B_ROUTES),
        *(("GET", re.sub(r"\(.*?\)", "{name}", pattern)) for pattern in JUPYTER_ROUTES),
        *((method.upper(), path) for path in plugin for method in plugin[path]),
        *OTHER_ROUTES,
    ]


def targets(method, path, session_id):
    for odd in ODD:
        if "{" in path:
            yield re.sub(r"\{.*?\}", odd, path)
    # Only a request that changes nothing may name a real session.
    known = path.replace("{id}", session_id) if method == "GET" else path
    yield (known := re.sub(r"\{.*?\}", ODD[0] if known != path else "1", known))
    known = known.replace(ODD[0], "1")
    yield f"{known}?{ODD[0]}=1&{ODD[1]}=1"
    for odd in ODD:
        yield f"{known}?" + "&".join(
            f"{name}={odd}" for name in NAMES.split() if name != "username"
        )
    yield f"{known}?username={ODD[0]}"


def test_no_route_fails_or_logs_a_traceback(server, client):
    with Client(server, **{"X-API-Key": client.token}) as control:
        sandbox = control.post("/v2/sandboxes").json()
    client.made.append(session_id := sandbox["sandboxID"])
    headers = (
        f"Host: localhost\r\nAuthorization: Bearer {client.token}\r\nX-API-Key: {client.token}\r\n"
        f"E2b-Sandbox-Id: {session_id}\r\nX-Access-Token: {sandbox['envdAccessToken']}\r\n"
    )

    def status(method, target):
        # The body is no JSON, so a route that ignores its query makes nothing.
        body = "Content-Length: 0\r\n\r\n" if method == "GET" else "Content-Length: 1\r\n\r\n{"
        with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
            connection.sendall(f"{method} {target} HTTP/1.1\r\n{headers}{body}".encode("latin-1"))
            with connection.makefile("rb") as reply:
                return int(reply.readline().split()[1])

    logged = len(server.log)
    failed = [
        (method, target)
        for method, path in routes(client)
        for target in targets(method, path, session_id)
        if status(method, target) == 500
    ]
    assert status("GET", "/e2b/files?path=%ff") == 400
    assert "Traceback" not in server.log[logged:] and not failed, (failed, server.log[logged:])
