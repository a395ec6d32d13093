"""The protocol: for each request, busy, one reply, idle."""

import itertools
import json
import os
import re
import shlex
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

import zmq

from kernelgate.guest import shortcut
from kernelgate.guest.message import RawMessage
from kernelgate_bash import editing, failures
from kernelgate_bash.shell import Shell
from kernelgate_bash.variables import Variables

_DELIMITER = b"<IDS|MSG>"
_NO_COMMAND = re.compile(r"(?:\s|#.*)*+")
_EXEC_OF_A_PROGRAM = re.compile(r"\bexec[ \t]+(?![\d{]*[<>&])")

Content = dict[str, Any]


class Kernel:
    def __init__(self, relay: socket.socket) -> None:
        self._relay = relay
        self._sending = threading.Lock()
        self._cell: Content = {}
        """The header of the latest cell. It also gets what jobs of earlier cells print."""
        self._count = 0
        self._uncounted = itertools.count(1)
        self._shell = Shell(self._print)
        self._version = self._shell.ask('echo -n "${BASH_VERSION%%(*}"')
        self._variables = Variables(self._shell)

    def serve_shell(self) -> None:
        reader = shortcut.Reader(self._relay)
        while True:
            self._shell.idle_until(self._relay.fileno())
            if received := reader.read():
                self._serve(RawMessage(*received), self._answer)

    def serve_control(self, control: "zmq.Socket[bytes]") -> None:
        while True:
            parts = control.recv_multipart()
            request = RawMessage("control", parts[parts.index(_DELIMITER) + 2 :])
            self._serve(request, self._answer_at_once)

    def _serve(self, request: RawMessage, answer: Callable[[RawMessage], Content]) -> None:
        self._publish(request.header, "status", {"execution_state": "busy"})
        # Comm messages are not requests and have no reply.
        if request.type.endswith("_request"):
            try:
                reply = answer(request)
            except (ValueError, TypeError, LookupError, OSError) as error:
                reply = failures.failure("RequestError", f"{request.type}: {error}")
            kind = request.type.removesuffix("request") + "reply"
            self._send(RawMessage.make(request.channel, kind, reply, request.header))
        self._publish(request.header, "status", {"execution_state": "idle"})

    def _answer(self, request: RawMessage) -> Content:
        match request.type:
            case "execute_request":
                return self._execute(request)
            case "complete_request":
                return editing.complete(self._shell, _code(request), _cursor(request))
            case "inspect_request":
                return editing.inspect(self._shell, _code(request), _cursor(request))
            case "is_complete_request":
                return editing.is_complete(_code(request))
            case "kernelgate_variables_request":
                return {"status": "ok", "variables": self._variables.listed()}
            case "kernelgate_environment_request":
                return self._set_environment(request.content)
            case "kernelgate_refresh_request":
                self._shell.ask(f"RANDOM={int(request.content['seed'][:8], 16)}")
                return {"status": "ok"}
        return self._answer_at_once(request)

    def _answer_at_once(self, request: RawMessage) -> Content:
        match request.type:
            case "kernel_info_request":
                return _kernel_info(self._version)
            case "history_request":
                return {"status": "ok", "history": []}
            case "comm_info_request":
                return {"status": "ok", "comms": {}}
            case "interrupt_request":
                self._shell.interrupt()
                return {"status": "ok"}
            case "shutdown_request":
                # The server ends a kernel by stopping its sandbox.
                return {"status": "ok", "restart": bool(request.content.get("restart"))}
        refusal = f"the Bash kernel cannot answer this {request.type}"
        return failures.failure("UnsupportedRequest", refusal)

    def _execute(self, request: RawMessage) -> Content:
        code, silent = _code(request), request.content.get("silent")
        counted = not silent and request.content.get("store_history", True)
        self._count += bool(counted)
        count = {"execution_count": self._count}
        self._cell = request.header
        if not silent:
            self._publish(self._cell, "execute_input", {"code": code, **count})
        name = f"cell-{self._count}" if counted else f"cell-unnumbered-{next(self._uncounted)}"
        status, error = self._run(name, code)
        if error:
            self._publish(self._cell, "error", {k: v for k, v in error.items() if k != "status"})
        reply = error or {"status": "ok", "payload": [], "user_expressions": {}}
        return reply | count | self._variables.changes() | status

    def _run(self, name: str, code: str) -> tuple[Content, Content | None]:
        """The exit code as a field of the reply, and the error if there is one."""
        if "\0" in code:
            line = code.count("\n", 0, code.index("\0")) + 1
            return {"exit_code": 2}, failures.failure("SyntaxError", "a NUL character", line)
        if _NO_COMMAND.fullmatch(code):
            return {"exit_code": 0}, None
        ending = self._shell.run(name, code, watch_exec=bool(_EXEC_OF_A_PROGRAM.search(code)))
        status = int(ending.report[0])
        error = failures.of_cell(name, code, ending) if status or ending.interrupted else None
        return {} if ending.interrupted else {"exit_code": status}, error

    def _set_environment(self, content: Content) -> Content:
        values: dict[str, str] = content.get("set", {})
        names = {*values, *content.get("unset", [])}
        # Unsetting first drops what a cell declared, such as that the name is an integer.
        commands = [f"\\builtin unset -v -- {shlex.quote(name)}" for name in names]
        commands += [f"\\builtin export -- {shlex.quote(f'{k}={v}')}" for k, v in values.items()]
        self._shell.ask("\n".join(commands))
        self._variables.hide(names)
        return {"status": "ok"}

    def _print(self, name: str, text: str) -> None:
        self._publish(self._cell, "stream", {"name": name, "text": text})

    def _publish(self, parent: Content, kind: str, content: Content) -> None:
        self._send(RawMessage.make("iopub", kind, content, parent))

    def _send(self, message: RawMessage) -> None:
        """Blocks while the relay is behind, which slows a flood at its source."""
        with self._sending:
            for packet in shortcut.packets(message.channel, message.parts):
                self._relay.send(packet)


def _code(request: RawMessage) -> str:
    code = request.content.get("code")
    if not isinstance(code, str):
        raise TypeError("code must be a string")
    return code


def _cursor(request: RawMessage) -> int:
    cursor, end = request.content.get("cursor_pos"), len(_code(request))
    return min(max(cursor, 0), end) if isinstance(cursor, int) else end


def _kernel_info(version: str) -> Content:
    return {
        "status": "ok",
        "protocol_version": "5.3",
        "implementation": "kernelgate-bash",
        "implementation_version": "1.0.0",
        "language_info": {
            "name": "bash",
            "version": version,
            "mimetype": "text/x-sh",
            "file_extension": ".sh",
            "codemirror_mode": "shell",
        },
        "banner": f"GNU Bash {version}",
        "help_links": [],
    }


def main() -> None:
    relay = socket.socket(fileno=int(os.environ.pop(shortcut.VARIABLE)))
    relay.set_inheritable(False)
    with open(sys.argv[1]) as file:
        connection = json.load(file)
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
    # Nothing uses stdin, but the relay would never stop trying to connect to it.
    sockets = {name: context.socket(zmq.ROUTER) for name in ("control", "stdin")}
    for name, end in sockets.items():
        end.bind(f"ipc://{connection['ip']}-{connection[f'{name}_port']}")
    kernel = Kernel(relay)
    threading.Thread(target=kernel.serve_control, args=[sockets["control"]], daemon=True).start()
    kernel.serve_shell()
