"""Answers the requests of a Bash session."""

import re
import shlex

from kernelgate.guest.kernel import BaseKernel, Content, code_of, cursor_of, failure
from kernelgate.guest.message import RawMessage
from kernelgate_bash import editing, failures
from kernelgate_bash.shell import Shell
from kernelgate_bash.variables import Variables

_NO_COMMAND = re.compile(r"(?:\s|#.*)*+")
_EXEC_OF_A_PROGRAM = re.compile(r"\bexec[ \t]+(?![\d{]*[<>&])")


class BashKernel(BaseKernel):
    """Runs each cell in one Bash process, and reports the variables that the cell changed."""

    def __init__(self, connection_file: str) -> None:
        super().__init__(connection_file)
        self._shell = Shell(lambda name, text: self.publish("stream", {"name": name, "text": text}))
        self._version = self._shell.ask('echo -n "${BASH_VERSION%%(*}"')
        self._variables = Variables(self._shell)

    def info(self) -> Content:
        return {
            "implementation": "kernelgate-bash",
            "implementation_version": "1.0.0",
            "language_info": {
                "name": "bash",
                "version": self._version,
                "mimetype": "text/x-sh",
                "file_extension": ".sh",
                "codemirror_mode": "shell",
            },
            "banner": f"GNU Bash {self._version}",
        }

    def idle_until(self, descriptor: int) -> None:
        self._shell.idle_until(descriptor)

    def answer(self, request: RawMessage) -> Content:
        match request.type:
            case "complete_request":
                return editing.complete(self._shell, code_of(request), cursor_of(request))
            case "inspect_request":
                return editing.inspect(self._shell, code_of(request), cursor_of(request))
            case "is_complete_request":
                return editing.is_complete(code_of(request))
            case "kernelgate_variables_request":
                return {"status": "ok", "variables": self._variables.list_all()}
            case "kernelgate_environment_request":
                return self._set_environment(request.content)
            case "kernelgate_refresh_request":
                self._shell.ask(f"RANDOM={int(request.content['seed'][:8], 16)}")
                return {"status": "ok"}
        return super().answer(request)

    def answer_at_once(self, request: RawMessage) -> Content:
        if request.type == "interrupt_request":
            self._shell.interrupt()
            return {"status": "ok"}
        return super().answer_at_once(request)

    def run_cell(self, name: str, request: RawMessage) -> Content:
        status, error = self._run(name, code_of(request))
        return (error or {}) | self._variables.changes() | status

    def _run(self, name: str, code: str) -> tuple[Content, Content | None]:
        """Returns the exit code as a field of the reply, and the error if there is one."""
        if "\0" in code:
            line = code.count("\n", 0, code.index("\0")) + 1
            return {"exit_code": 2}, failure("SyntaxError", "a NUL character", line)
        if _NO_COMMAND.fullmatch(code):
            return {"exit_code": 0}, None
        result = self._shell.run(name, code, watch_exec=bool(_EXEC_OF_A_PROGRAM.search(code)))
        status = int(result.report[0])
        error = (
            failures.describe_failure(name, code, result) if status or result.interrupted else None
        )
        return {} if result.interrupted else {"exit_code": status}, error

    def _set_environment(self, content: Content) -> Content:
        values: dict[str, str] = content.get("set", {})
        names = {*values, *content.get("unset", [])}
        # Unsetting first drops what a cell declared, such as that the name is an integer.
        commands = [f"\\builtin unset -v -- {shlex.quote(name)}" for name in names]
        commands += [f"\\builtin export -- {shlex.quote(f'{k}={v}')}" for k, v in values.items()]
        self._shell.ask("\n".join(commands))
        self._variables.hide(names)
        return {"status": "ok"}
