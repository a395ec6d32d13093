"""The relay's shell commands, and the frames by which the host reaches them.

`command` starts one in the foreground, and `stop_command` interrupts it. Neither gets a reply. The
requests in `REQUESTS` have one part of JSON, and an older relay answers them with null. The relay
sends `processes` when one starts or ends, and when output has come that the host was waiting for.
"""

import json
import os
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from kernelgate.guest.background import Background
from kernelgate.guest.connections import Watch
from kernelgate.guest.foreground import Foreground
from kernelgate.guest.frames import Frame
from kernelgate.guest.message import RawMessage
from kernelgate.guest.stdio import HostConnection

NOTICES = ("command", "stop_command")
REQUESTS = ("environment", "list_processes", "start_process", "read_process", "control_process")

MAX_RUNNING = 32
MAX_ENDED = 100
ENDED_BYTES = 8 << 20
"""Beyond either, the commands that ended first are forgotten."""
_MAX_POLL_MS = 60_000

_WITHOUT_TERMINAL = {"TERM": "dumb", "PAGER": "cat", "PYTHONUNBUFFERED": "1"}
_WITH_TERMINAL = {"TERM": "xterm-256color"}


class Commands:
    def __init__(
        self,
        host: HostConnection,
        watch: Watch,
        to_host: Callable[[RawMessage], None],
        env: Mapping[str, str],
    ) -> None:
        """`env` is what every command starts from."""
        self._host = host
        self._watch = watch
        self._to_host = to_host
        self._env = dict(env)
        self._session_env: dict[str, str] = {}
        self._background: dict[str, Background] = {}
        self._foreground: Foreground | None = None
        self._active: list[Background | Foreground] = []
        self._told = (0, 0)

    @property
    def timeout_ms(self) -> int | None:
        """How long the relay may wait for its descriptors."""
        due = min(filter(None, (each.wake_at for each in self._active)), default=None)
        if due is None:
            return None
        return min(max(int(1000 * (due - time.monotonic())) + 1, 0), _MAX_POLL_MS)

    def session_env(self) -> dict[str, str]:
        """What the kernel has, unless its code has changed that."""
        return {**self._env, **self._session_env}

    def handle_ready(self, ready: Collection[int]) -> None:
        """Precondition: the relay is not paused."""
        if not self._active:
            return
        for command in self._active:
            command.shell.handle_ready(ready)
        self._settle()

    def on_exit(self, pid: int, code: int) -> None:
        for command in self._active:
            if command.shell.pid == pid and command.shell.exit_code is None:
                command.shell.on_exit(code)

    def on_restored(self) -> None:
        """This host knows nothing of them yet."""
        for command in self._background.values():
            command.renew()
        if self._active:
            self._notify()

    def handle_notice(self, frame: Frame) -> None:
        if frame.kind == "command":
            request, order = map(json.loads, frame.parts)
            self._foreground = Foreground(request, self._watch, self._to_host)
            self._active.append(self._foreground)
            self._foreground.start(order, self._env_for(order))
        elif self._foreground:
            self._foreground.interrupt()
        self._settle()

    def answer(self, request: Frame) -> dict[str, Any]:
        order = json.loads(request.parts[0])
        if request.kind == "environment":
            self._session_env |= order.get("set", {})
            for name in order.get("unset", ()):
                self._session_env.pop(name, None)
            return {}
        if request.kind == "list_processes":
            return {"processes": [each.describe() for each in self._background.values()]}
        if request.kind == "start_process":
            return self._start(order)
        if (command := self._background.get(order["id"])) is None:
            return {"refused": "absent"}
        if request.kind == "read_process":
            return {"output": command.read(order["offset"], awaited=order["awaited"])}
        return self._control(command, order, request.parts[1])

    def _start(self, order: dict[str, Any]) -> dict[str, Any]:
        if sum(each.shell.active for each in self._background.values()) >= MAX_RUNNING:
            return {"refused": "too_many"}
        command = self._background[order["id"]] = Background(order, self._watch, self._notify)
        self._active.append(command)
        command.shell.start(order, self._env_for(order))
        self._settle()
        return {"processes": [command.describe()]}

    def _control(self, command: Background, order: dict[str, Any], data: bytes) -> dict[str, Any]:
        shell = command.shell
        if refused := shell.write(data, close=order["close_input"]):
            return {"refused": refused}
        if order["size"]:
            shell.resize(order["size"])
        if order["signal"]:
            shell.signal(order["signal"])
        if order.get("stop_pacing"):
            command.stop_pacing()
        if order["hang_up"]:
            command.hang_up()
        if order["stop"]:
            command.stop("interrupted")
            self._active += [] if command in self._active else [command]
        self._settle()
        return {"processes": [command.describe()]}

    def _env_for(self, order: Mapping[str, Any]) -> dict[str, str]:
        usual = _WITH_TERMINAL if order.get("terminal") else _WITHOUT_TERMINAL
        return {**self._env, **usual, **self._session_env, **(order.get("env") or {})}

    def _settle(self) -> None:
        for command in self._active:
            command.tick()
        active = [command for command in self._active if command.shell.active]
        if len(active) < len(self._active):
            for name, each in list(self._background.items()):
                if each in self._active and each not in active:
                    # A long command that has just ended must not be the first to be forgotten.
                    self._background[name] = self._background.pop(name)
            self._active = active
            self._forget_oldest()
        if self._counts() != self._told:
            self._notify()

    def _counts(self) -> tuple[int, int]:
        """Those that work beside the cells, and how many of these have not ended."""
        beside = [c for c in self._active if isinstance(c, Background) or c.answered]
        return len(beside), sum(not command.shell.over for command in beside)

    def _notify(self) -> None:
        self._told = self._counts()
        self._host.send("processes", active=self._told[0], running=self._told[1])

    def _forget_oldest(self) -> None:
        count = size = 0
        for name, command in reversed(list(self._background.items())):
            if not command.shell.active:
                count, size = count + 1, size + command.log.end - command.log.start
                if count > MAX_ENDED or size > ENDED_BYTES:
                    del self._background[name]


def shared_env(base: Mapping[str, str], resource_dir: str, cpus: int) -> dict[str, str]:
    """`base` with each language's `session.env`, so that its tools work in a session of any."""
    root, found = os.path.dirname(resource_dir), dict(base)
    for name in sorted(os.listdir(root)):
        if os.path.exists(path := f"{root}/{name}/session.env"):
            with open(path) as file:
                lines = [line.strip() for line in file if line.strip() and line[0] != "#"]
            for variable, _, value in (line.partition("=") for line in lines):
                value = value.replace("{resource_dir}", f"{root}/{name}")
                value = value.replace("{cpus}", str(cpus))
                found[variable] = value.replace("{inherited}", found.get(variable, "")).strip(":")
    return found
