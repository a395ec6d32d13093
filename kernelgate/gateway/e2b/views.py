"""A sandbox as the control API shows it."""

import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

from kernelgate.gateway.e2b.bodies import Page
from kernelgate.gateway.e2b.handler import E2bHandler, token_of
from kernelgate.gateway.e2b.records import Sandbox
from kernelgate.schemas.limits import Limits

T = TypeVar("T")

_ENVD_VERSION = "0.6.4"
"""The SDKs use only those features that this version of `envd` has."""
_DOMAIN = "e2b.invalid"
"""For `get_host`, whose names would otherwise lead to E2B's own servers."""


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def connection(handler: E2bHandler, sandbox: Sandbox) -> dict[str, Any]:
    """The routes of contexts get only the second token, and the others only the first."""
    token = token_of(handler.gateway, sandbox.id)
    return {**_names(sandbox), "envdAccessToken": token, "trafficAccessToken": token}


def detail(sandbox: Sandbox, limits: Limits) -> dict[str, Any]:
    return {
        **_names(sandbox),
        "metadata": sandbox.metadata,
        "state": sandbox.state,
        "startedAt": moment(sandbox.started_at),
        "endAt": moment(sandbox.end_at),
        "cpuCount": math.ceil(limits.cpus),
        "memoryMB": limits.memory_mb,
        "diskSizeMB": limits.disk_mb,
        "pausedRetentionSeconds": sandbox.paused_retention_s,
        "expiresAt": moment(sandbox.due_at) if sandbox.state == "paused" else None,
        "lifecycle": {
            "onTimeout": "pause" if sandbox.auto_pause else "kill",
            "autoResume": sandbox.auto_resume,
        },
    }


def page_of(
    handler: E2bHandler,
    items: Iterable[T],
    place: Callable[[T], str],
    page: Page,
    *,
    newest_first: bool,
) -> list[T]:
    """Sets the header that leads to the next page."""
    ordered = sorted(items, key=place, reverse=newest_first)
    if after := page.next_token:
        ordered = [i for i in ordered if (place(i) < after if newest_first else place(i) > after)]
    if len(ordered) > page.limit:
        handler.set_header("X-Next-Token", place(ordered[page.limit - 1]))
    return ordered[: page.limit]


def _names(sandbox: Sandbox) -> dict[str, str]:
    return {
        "sandboxID": sandbox.id,
        "templateID": sandbox.template,
        "alias": sandbox.template,
        "clientID": "kernelgate",
        "envdVersion": _ENVD_VERSION,
        "domain": _DOMAIN,
    }
