"""Decides which headers pass between a visitor and a server in a sandbox. It does no I/O.

Under `/ports/`, the server shares the notebook's host, so its pages get an opaque origin and it can
set nothing that a browser keeps for the host. On a host of its own it may have cookies.
"""

import re
from collections.abc import Iterable

from tornado.httputil import HTTPHeaders

from kernelgate.errors import Forbidden
from kernelgate.gateway.ports.urls import PortAddress

Pairs = list[tuple[str, str]]

_SANDBOX = (
    "sandbox allow-scripts allow-forms allow-modals allow-popups allow-downloads allow-pointer-lock"
)
_HOP_BY_HOP = "connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|content-length"
_NEVER_IN = re.compile(
    rf"{_HOP_BY_HOP}|host|expect|authorization|x-api-key|forwarded|x-forwarded-.*|x-real-ip"
)
_SHARED_HOST_IN = re.compile("cookie2?|referer")
_NEVER_OUT = re.compile(
    rf"{_HOP_BY_HOP}|referrer-policy|x-request-id|x-frame-options"
    # A proxy in front would act on these.
    "|x-accel-.*|x-sendfile|x-lighttpd-.*|x-reproxy-.*|(.*-)?cdn-cache-control|surrogate-control"
    # These reach other hosts of the domain, or outlast the URL.
    "|strict-transport-security|clear-site-data|alt-svc|public-key-pins.*|expect-ct|set-cookie2"
    "|nel|report-to|reporting-endpoints|(sec|secure)-session-.*|attribution-reporting-.*"
    # The credentials that it asks for would never be passed on.
    "|www-authenticate"
)
_SHARED_HOST_OUT = re.compile(
    "set-cookie|service-worker-allowed|accept-ch|critical-ch|set-login|use-as-dictionary"
    "|origin-trial|origin-agent-cluster|access-control-.*|cross-origin-.*"
)
_POLICIES = ("content-security-policy", "content-security-policy-report-only")
_OUR_DIRECTIVE = re.compile(r"\s*(sandbox|frame-ancestors|report-uri|report-to)\b", re.IGNORECASE)
_DOMAIN_ATTRIBUTE = re.compile(r"\s*domain\s*(=|$)", re.IGNORECASE)
_FRAME_ATTRIBUTES = (" SameSite=None", " Secure", " Partitioned")
_SCRIPTS = ("script", "style", "worker", "sharedworker", "audioworklet", "paintworklet")


def refuse_use_by_notebook(given: HTTPHeaders, address: PortAddress) -> None:
    """Refuses to serve code to the notebook, whose policy trusts scripts from its own host."""
    by_notebook = given.get("Sec-Fetch-Site") == "same-origin"
    as_code = by_notebook and given.get("Sec-Fetch-Dest") in _SCRIPTS
    if not address.own_host and (as_code or "Service-Worker" in given):
        raise Forbidden("what a port serves cannot run on the notebook's origin")


def to_server(given: HTTPHeaders, address: PortAddress, port: int, scheme: str) -> Pairs:
    """Returns the request's headers for the server, but none that frame a body or upgrade."""
    host = given.get("Host", "") if address.own_host else f"localhost:{port}"
    kept = [("Host", host)]
    for name, value in _end_to_end(given.get_all()):
        if _NEVER_IN.fullmatch(name):
            continue
        if not address.own_host:
            if _SHARED_HOST_IN.fullmatch(name):
                continue
            if (name, value) == ("origin", "null"):
                # The server's own pages say so, and many servers compare it with `Host`.
                value = f"http://{host}"
        kept.append((name.title(), value))
    return [*kept, ("X-Forwarded-Proto", scheme)] if address.own_host else kept


def to_visitor(given: HTTPHeaders, answer: Pairs, address: PortAddress, port: int) -> Pairs:
    """Returns the answer's headers for the visitor, but none that frame a body or upgrade."""
    kept = []
    for name, value in _end_to_end(answer):
        if _NEVER_OUT.fullmatch(name):
            continue
        if not address.own_host and _SHARED_HOST_OUT.fullmatch(name):
            continue
        if name == "location":
            value = _relocated(value, address, port)
        elif name == "set-cookie":
            value = _confined_cookie(value, given)
        elif name in _POLICIES and not (value := _without_our_directives(value)):
            continue
        kept.append((name, value.strip()))
    return kept


def added_to_answer(given: HTTPHeaders, address: PortAddress, answer: Pairs) -> Pairs:
    """Returns the headers that are added to every answer, and to refusals too."""
    names = dict.fromkeys(name for name, _ in answer)
    added = [] if "cache-control" in names else [("cache-control", "no-store")]
    if address.own_host:
        # Under `no-referrer`, a form's Origin would be `null`, which servers take for a forgery.
        return [*added, ("referrer-policy", "same-origin")]
    # To a page on an opaque origin, even its own server is foreign. No credential is passed on, so
    # this lets a site read only what anyone with the URL can.
    return [
        *added,
        ("content-security-policy", _SANDBOX),
        ("referrer-policy", "no-referrer"),
        ("access-control-allow-origin", given.get("Origin", "*")),
        ("access-control-allow-credentials", "true"),
        ("access-control-expose-headers", ", ".join(names) or "*"),
        ("vary", "Origin"),
    ]


def preflight(given: HTTPHeaders) -> Pairs:
    return [
        ("access-control-allow-methods", given["Access-Control-Request-Method"]),
        ("access-control-allow-headers", given.get("Access-Control-Request-Headers", "*")),
        ("access-control-max-age", "600"),
    ]


def _end_to_end(headers: Iterable[tuple[str, str]]) -> Pairs:
    """Returns the headers in lower case, without those that `Connection` lists."""
    pairs = [(name.lower(), value) for name, value in headers]
    listed = ",".join(value for name, value in pairs if name == "connection")
    hop_by_hop = {name.strip().lower() for name in listed.split(",")}
    return [pair for pair in pairs if pair[0] not in hop_by_hop]


def _confined_cookie(cookie: str, given: HTTPHeaders) -> str:
    """Returns a `Set-Cookie` value for the port's host alone, which also works in a preview.

    In a frame of another site, such as the notebook, a browser drops a cookie unless it is
    partitioned, and so kept apart for that site. A browser says that it asks from a frame only
    where it also accepts `Secure`, which is over HTTPS or on loopback. If an attribute is given
    twice, the last counts.
    """
    pair, *attributes = cookie.split(";")
    kept = [attribute for attribute in attributes if not _DOMAIN_ATTRIBUTE.match(attribute)]
    in_frame = given.get("Sec-Fetch-Dest") == "iframe" or "Sec-Fetch-Storage-Access" in given
    return ";".join([pair, *kept, *(_FRAME_ATTRIBUTES if in_frame else ())])


def _relocated(location: str, address: PortAddress, port: int) -> str:
    """Rewrites a server's redirect to itself, which names its address inside the sandbox."""
    inside = rf"(?i)(https?:)?//(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):{port}(/|(?=[?#]|$))"
    if found := re.match(inside, location):
        return f"{address.root}/{location[found.end() :].lstrip('/')}"
    return address.root + location if re.match(r"/(?![/\\])", location) else location


def _without_our_directives(policies: str) -> str:
    kept = (
        ";".join(each for each in policy.split(";") if not _OUR_DIRECTIVE.match(each)).strip()
        for policy in policies.split(",")
    )
    return ", ".join(filter(None, kept))
