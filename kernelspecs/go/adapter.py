"""Speaks the Jupyter protocol on behalf of gophernotes.

gophernotes leaves most requests unanswered, dies of a missing field, and hears nothing while a
cell runs. So no client's message reaches it. The adapter answers each one itself, and sends the
kernel only well-formed cells, one at a time. Answering is a generator, which yields Go code and
is resumed with the outcome.
"""

import collections
import json
import os
import re
from collections.abc import Generator
from typing import Any, TypeVar

from kernelgate_go import failures, syntax
from kernelgate_go.cell import Cell, quote
from kernelgate_go.methods import UnseenMethods

from kernelgate.guest.adapter import Adapter, Send
from kernelgate.guest.message import RawMessage

_FOLDER = os.path.dirname(__file__)
_MAX_WAITING = 1000
_MAX_VARIABLES = 20
_MAX_LISTED = 500
_HIDDEN = "_kg_"
_SELECTOR = re.compile(r"[\w.]*\Z")
_KERNEL_INFO = {
    "status": "ok",
    "protocol_version": "5.3",
    "implementation": "gophernotes",
    "implementation_version": "0.7.5",
    "banner": "Go, interpreted by gophernotes",
    "help_links": [],
}

Content = dict[str, Any]
T = TypeVar("T")
Steps = Generator[str, Content, T]


class KernelAdapter(Adapter):
    def __init__(self, to_kernel: Send, to_host: Send) -> None:
        super().__init__(to_kernel, to_host)
        self._waiting: collections.deque[RawMessage] = collections.deque()
        self._serving: Steps[None] | None = None
        self._step_id: str | None = None
        self._outcome: Content = {}
        self._awaited: set[str] = set()
        self._output_parent: RawMessage | None = None
        self._packages: set[str] = set()
        self._declared: dict[str, None] = {}
        self._unseen = UnseenMethods()
        self._count = 0
        self._cells = 0

    def address(self, prefix: str, port: int) -> str:
        return f"ipc://{prefix}:{port}"

    def from_host(self, message: RawMessage) -> None:
        if message.channel == "stdin":
            return
        if message.header.get("session") == "relay" and message.type == "kernel_info_request":
            # The relay is finding out whether the kernel itself has started.
            self.to_kernel(message)
        elif message.channel == "shell" and len(self._waiting) < _MAX_WAITING:
            self._waiting.append(message)
            if not self._serving:
                self._serving = self._serve()
                self._advance(None)
        else:
            self._status(message, "busy")
            self._finish(message, self._answer_at_once(message))

    def from_kernel(self, message: RawMessage) -> None:
        if message.parent.get("msg_id") != self._step_id:
            return
        if message.type in ("stream", "display_data") and self._output_parent:
            self._publish(self._output_parent, message.type, message.content)
        elif message.type == "execute_result":
            self._outcome["result"] = message.content
        elif message.type == "execute_reply":
            self._outcome |= message.content
            self._received("reply")
        elif message.type == "status" and message.content.get("execution_state") == "idle":
            self._received("idle")

    def _received(self, what: str) -> None:
        """The two come over different sockets, in either order."""
        self._awaited.discard(what)
        if not self._awaited:
            self._advance(self._outcome)

    def _advance(self, outcome: Content | None) -> None:
        assert self._serving
        try:
            code = next(self._serving) if outcome is None else self._serving.send(outcome)
        except StopIteration:
            self._serving = self._step_id = None
            return
        step = RawMessage.make("shell", "execute_request", {"code": code, "silent": False}, {})
        self._step_id, self._outcome, self._awaited = step.header["msg_id"], {}, {"reply", "idle"}
        self.to_kernel(step)

    def _serve(self) -> Steps[None]:
        while self._waiting:
            request = self._waiting.popleft()
            self._status(request, "busy")
            try:
                reply = yield from self._answer(request)
            except (ValueError, TypeError, LookupError) as error:
                # Raised any further, it would end the relay and the session's variables with it.
                reply = failures.failure("RequestError", f"{request.type}: {error}")
            self._finish(request, reply)

    def _answer(self, request: RawMessage) -> Steps[Content]:
        handlers = {
            "execute_request": self._execute,
            "complete_request": self._complete,
            "inspect_request": self._inspect,
            "kernelgate_environment_request": self._set_environment,
            "kernelgate_refresh_request": self._refresh,
            "kernelgate_variables_request": self._variables,
        }
        if request.type == "is_complete_request":
            closed = syntax.scan(_code(request))[1]
            return {"status": "complete"} if closed else {"status": "incomplete", "indent": "\t"}
        if request.type not in handlers:
            return self._answer_at_once(request)
        if not self._packages:
            with open(f"{_FOLDER}/prelude.gomacro", encoding="utf-8") as prelude:
                self._packages = set((yield from _value(prelude.read())).split())
        return (yield from handlers[request.type](request))

    def _answer_at_once(self, request: RawMessage) -> Content:
        answers: dict[str, Content] = {
            "kernel_info_request": {**_KERNEL_INFO, "language_info": _language_info()},
            "history_request": {"status": "ok", "history": []},
            "comm_info_request": {"status": "ok", "comms": {}},
            # The server ends a kernel by stopping its sandbox.
            "shutdown_request": {"status": "ok", "restart": bool(request.content.get("restart"))},
        }
        refusal = f"the Go kernel cannot answer this {request.type}"
        return answers.get(request.type) or failures.failure("UnsupportedRequest", refusal)

    def _execute(self, request: RawMessage) -> Steps[Content]:
        code, silent = _code(request), request.content.get("silent")
        if not silent and request.content.get("store_history", True):
            self._count += 1
        count = {"execution_count": self._count}
        if not silent:
            self._publish(request, "execute_input", {"code": code, **count})
        self._output_parent = None if silent else request
        reply = yield from self._run(Cell(code))
        self._output_parent = None
        result = reply.pop("result", None)
        if reply["status"] == "error":
            error = {name: reply[name] for name in ("ename", "evalue", "traceback", "line")}
            self._publish(request, "error", error)
        elif result and not silent:
            self._publish(request, "execute_result", result | count)
        # Go has no way to delete a variable.
        return {"variables": [], "deleted_variables": []} | reply | count

    def _run(self, cell: Cell) -> Steps[Content]:
        for path, at in cell.imports.items():
            # gophernotes would spend minutes on a plugin that it could not load.
            if path not in self._packages:
                return failures.missing_package(path, at)
        self._cells += 1
        self._declared |= dict.fromkeys(cell.names)
        # If it does not compile, nothing has run, and the marks must not be what is to blame.
        for marked in (True, False):
            yield f"_kg_save({quote(' '.join(cell.names))})"
            outcome = yield cell.rewritten(self._cells, f"{_FOLDER}/build.sh", marked=marked)
            begun, line, variables = yield from _report(list(cell.names))
            said = str(outcome.get("evalue"))
            if outcome.get("status") == "ok":
                reply = {"status": "ok", "user_expressions": {}, "payload": []}
                return reply | {"result": outcome.get("result")} | self._notes(cell, variables)
            if cell.is_program:
                return failures.of_program(said)
            if begun == self._cells:
                reached = [each for each in variables if cell.names[each["name"]] < line]
                return failures.panicked(said, line) | self._notes(cell, reached)
            yield "_kg_undo()"
        return failures.not_compiled(said, cell.code)

    def _notes(self, cell: Cell, variables: list[Content]) -> Content:
        warnings = [] if cell.is_program else self._unseen.warnings(cell, variables)
        return {"variables": variables, "warnings": warnings}

    def _complete(self, request: RawMessage) -> Steps[Content]:
        words, cursor = _before_cursor(request)
        found = (yield from _value(f"_kg_complete({quote(words)})")).split()
        return {
            "status": "ok",
            "matches": [name for name in found if not name.startswith(_HIDDEN)],
            "cursor_start": cursor - len(words.rpartition(".")[2]),
            "cursor_end": cursor,
            "metadata": {},
        }

    def _inspect(self, request: RawMessage) -> Steps[Content]:
        words, cursor = _before_cursor(request)
        name = words + re.split(r"\W", _code(request)[cursor:], maxsplit=1)[0]
        _, _, variables = yield from _report([name])
        data = {"text/plain": f"{name} {variables[0]['type']}"} if variables else {}
        return {"status": "ok", "found": bool(data), "data": data, "metadata": {}}

    def _variables(self, _: RawMessage) -> Steps[Content]:
        names = " ".join(list(self._declared)[-_MAX_LISTED:])
        rows = (yield from _value(f"_kg_list({quote(names)})")).split("\n")
        variables = [
            _variable(name, kind, length) | {"value": value or None}
            for name, kind, length, value in (row.split("\t") for row in rows if row)
        ]
        return {"status": "ok", "variables": variables}

    def _refresh(self, request: RawMessage) -> Steps[Content]:
        """`crypto/rand` asks the system each time, and needs nothing."""
        yield from _value(f"_kg_rand.Seed({int(request.content['seed'][:15], 16)})")
        return {"status": "ok"}

    def _set_environment(self, request: RawMessage) -> Steps[Content]:
        values, gone = dict(request.content.get("set", {})), request.content.get("unset", [])
        calls = [f"Unsetenv({quote(str(name))})" for name in gone]
        calls += [f"Setenv({quote(name)}, {quote(str(text))})" for name, text in values.items()]
        if calls:
            yield from _value("\n".join(f"_kg_check(_kg_os.{call})" for call in calls))
        return {"status": "ok"}

    def _finish(self, request: RawMessage, reply: Content) -> None:
        if request.type.endswith("_request"):
            kind = request.type.removesuffix("request") + "reply"
            self.to_host(RawMessage.make(request.channel, kind, reply, request.header))
        self._status(request, "idle")

    def _status(self, request: RawMessage, state: str) -> None:
        self._publish(request, "status", {"execution_state": state})

    def _publish(self, request: RawMessage, kind: str, content: Content) -> None:
        self.to_host(RawMessage.make("iopub", kind, content, request.header))


def _value(code: str) -> Steps[str]:
    outcome = yield code
    if outcome.get("status") != "ok":
        raise ValueError(outcome.get("evalue"))
    return str(outcome.get("result", {}).get("data", {}).get("text/plain", ""))


def _report(names: list[str]) -> Steps[tuple[int, int, list[Content]]]:
    """The last cell that began, the line that it reached, and those of the names that exist."""
    asked = " ".join(names[: 5 * _MAX_VARIABLES])
    position, *rows = (yield from _value(f"_kg_report({quote(asked)})")).split("\n")
    begun, line = map(int, position.split())
    variables = [_variable(*row.split("\t")) for row in rows if row]
    return begun, line, variables[:_MAX_VARIABLES]


def _variable(name: str, kind: str, length: str) -> Content:
    return {"name": name[:100], "type": _type_name(kind), "shape": length or None}


def _type_name(quoted: str) -> str:
    kind: str = json.loads(quoted)
    return "constant" if kind.endswith("untyped.Lit") else re.sub(r"\bmain\.", "", kind)[:100]


def _code(request: RawMessage) -> str:
    code = request.content.get("code")
    if not isinstance(code, str):
        raise TypeError("code must be a string")
    return code


def _before_cursor(request: RawMessage) -> tuple[str, int]:
    code, cursor = _code(request), request.content.get("cursor_pos")
    before = code[: max(cursor, 0)] if isinstance(cursor, int) else code
    selector = _SELECTOR.search(before[-200:])
    return selector[0] if selector else "", len(before)


def _language_info() -> Content:
    with open("/usr/lib/go/VERSION") as file:
        version = file.readline().strip().removeprefix("go")
    return {"name": "go", "version": version, "mimetype": "text/x-go", "file_extension": ".go"}
