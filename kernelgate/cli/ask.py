"""`kernelgate ask`: a client of a running server's `/v1/refine`.

Progress goes to standard error, and the code that passed to standard output.
"""

import argparse
import signal
import sys
import textwrap
from pathlib import Path
from typing import Any

import httpx2
from pydantic import ValidationError

from kernelgate.cli.address import find_server
from kernelgate.cli.run import read_source
from kernelgate.errors import KernelgateError
from kernelgate.feedback.text import plain
from kernelgate.schemas.refine import Attempt, Refinement, RefineRequest
from kernelgate.settings import Settings, describe

_POLL_S = 0.5
_REPLY_DEADLINE_S = 120


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The key is KERNELGATE_TOKEN, or else the local server's admin key."
    parser.add_argument("task", metavar="TASK", help="what the code should do")
    parser.add_argument("--language", "-l", metavar="NAME", help="Python by default")
    parser.add_argument("--file", type=Path, metavar="FILE", help="code to repair; it is only read")
    checks = parser.add_mutually_exclusive_group()
    checks.add_argument("--check", metavar="CODE", help="code that must pass afterwards")
    checks.add_argument("--check-file", type=Path, metavar="FILE", help="the same, from a file")
    parser.add_argument("--max-iterations", type=int, metavar="N", help="attempts (5)")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="tokens, all together")
    parser.add_argument("--reasoning-effort", metavar="LEVEL", help="such as low, or high")
    parser.add_argument("--timeout", type=float, metavar="S", help="seconds, all together")
    parser.add_argument("--session", metavar="ID", help="work in this session, not a new one")
    parser.add_argument("--url", metavar="URL", help="the server (KERNELGATE_URL, else the local)")
    parser.add_argument("--json", action="store_true", help="print the whole refinement")


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    request = _request(arguments)
    server = _Server(*find_server(settings, arguments.url))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    state = server.call("/v1/refine", request.model_dump(exclude_none=True))
    try:
        state = _follow(server, state)
    except KeyboardInterrupt:
        _say(server.call(f"/v1/refine/{state.id}/cancel", {}).message)
        raise
    _say(f"{state.message} ({state.tokens:,} tokens, session {state.session_id})")
    if arguments.json:
        print(state.model_dump_json(indent=2))
    elif state.status == "ok" and state.code:
        print(plain(state.code) if sys.stdout.isatty() else state.code.rstrip("\n"))
    return 0 if state.status == "ok" else 1


def _request(arguments: argparse.Namespace) -> RefineRequest:
    code, check = (
        read_source(path).decode() if path else None
        for path in (arguments.file, arguments.check_file)
    )
    try:
        return RefineRequest(
            task=arguments.task,
            language=arguments.language,
            code=code,
            check=check or arguments.check,
            max_iterations=arguments.max_iterations,
            max_tokens=arguments.max_tokens,
            reasoning_effort=arguments.reasoning_effort,
            timeout_s=arguments.timeout,
            session_id=arguments.session,
            wait_s=0,
        )
    except ValidationError as error:
        raise KernelgateError(describe(error)) from None


def _follow(server: "_Server", state: Refinement) -> Refinement:
    seen = 0
    while True:
        for event in state.events(seen):
            seen = event.seq
            if event.type == "attempt_started":
                _say(f"Attempt {event.content['number']}:")
                _say(event.content["code"] or "", "  | ")
            elif event.type == "attempt_done":
                attempt = Attempt.model_validate(event.content)
                _say(attempt.feedback, "  ")
                if attempt.check:
                    _say("The check passed." if attempt.passed else "The check failed:", "  ")
                    _say("" if attempt.passed else attempt.check.feedback, "    ")
        if state.stop_reason:
            return state
        state = server.call(f"/v1/refine/{state.id}?wait_s={_POLL_S}")


def _say(text: str, margin: str = "") -> None:
    if text:
        print(textwrap.indent(plain(text), margin, lambda _: True), file=sys.stderr, flush=True)


class _Server:
    """Calls the routes of `/v1/refine`, each of which answers with the refinement."""

    def __init__(self, url: str, key: str) -> None:
        self._url = url
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {key}"},
            timeout=_REPLY_DEADLINE_S,
            # With a transport of its own, the client uses no proxy from the environment.
            transport=httpx2.HTTPTransport(),
        )

    def call(self, path: str, body: dict[str, Any] | None = None) -> Refinement:
        try:
            reply = self._http.request(
                "GET" if body is None else "POST", self._url + path, json=body
            )
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            advice = "Start `kernelgate serve`, or give --url"
            raise KernelgateError(f"cannot reach {self._url}: {error}. {advice}") from None
        if not reply.is_success:
            raise KernelgateError(_refusal(reply))
        try:
            return Refinement.model_validate_json(reply.content)
        except ValidationError:
            raise KernelgateError(f"{self._url} is not a kernelgate server") from None


def _refusal(reply: httpx2.Response) -> str:
    try:
        return plain(reply.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return f"the server answered {reply.status_code}"
