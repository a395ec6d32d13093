"""Runs cells through smolagents' websocket code, and prints what it saw as JSON."""

import contextlib
import json
import sys

import requests
import websocket
from smolagents import AgentError, AgentLogger, FinalAnswerTool, LogLevel
from smolagents import remote_executors as remote


class Executor(remote.RemotePythonExecutor):
    """Its Docker executor, without the container."""

    def __init__(self, url, token):
        super().__init__([], AgentLogger(LogLevel.OFF))
        self.kernel_id = remote._create_kernel_http(f"{url}/api/kernels?token={token}", self.logger)
        base = url.replace("http", "ws", 1)
        self.socket_url = f"{base}/api/kernels/{self.kernel_id}/channels?token={token}"

    def run_code_raise_errors(self, code):
        with contextlib.closing(websocket.create_connection(self.socket_url)) as socket:
            return remote._websocket_run_code_raise_errors(code, socket, self.logger)

    def install_packages(self, additional_imports):
        """The image has what the tools need, and a sandbox has no network."""
        return additional_imports


def failure(code):
    try:
        executor(code)
    except AgentError as error:
        return str(error)


url, token = sys.argv[1:]
executor = Executor(url, token)
executor.send_tools({"final_answer": FinalAnswerTool()})
executor.send_variables({"rate": 7})
step = executor("print('step'); 6 * rate")
final = executor("final_answer('a' * 200_000)")
saw = {
    "id": executor.kernel_id,
    "step": [step.logs, step.output, step.is_final_answer],
    "final": [final.output == "a" * 200_000, final.is_final_answer],
}
requests.patch(
    f"{url}/v1/sessions/{executor.kernel_id}",
    json={"limits": {"timeout_s": 2}, "budget": {"iterations": 5}},
    headers={"Authorization": f"Bearer {token}"},
).raise_for_status()
saw["timeout"] = failure("import time; time.sleep(600)")
saw["ended"] = failure("1")
print(json.dumps(saw))
