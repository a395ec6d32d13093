"""Jupyter Kernel Gateway, from PyPI and with no sandbox, as the yardstick."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import httpx
from websockets.sync.client import ClientConnection, connect

from kernelgate import resources

_VERSION = "jupyter-kernel-gateway==3.0.1"
_SAME_AS_OURS = ("ipykernel", "ipython", "matplotlib", "numpy", "pandas", "pyarrow")


def install() -> Path:
    """In an environment of its own, with the library versions of the runtime image if they fit."""
    environment = Path.home() / ".cache/kernelgate/kernel-gateway"
    if not (environment / "bin/jupyter-kernelgateway").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        pins = (resources.folder("kernelspecs") / "python/image/requirements.txt").read_text()
        capped = [p.replace("==", "<=") for p in pins.split() if p.split("==")[0] in _SAME_AS_OURS]
        subprocess.run([environment / "bin/pip", "install", "-q", _VERSION, *capped], check=True)
    return environment


def send_cell(channels: ClientConnection, code: str) -> str:
    """Gives the request's id."""
    request_id = uuid.uuid4().hex
    header = {"msg_id": request_id, "msg_type": "execute_request", "session": "s", "version": "5.3"}
    content = {"code": code, "silent": False}
    parts = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
    channels.send(json.dumps({**parts, "channel": "shell"}))
    return request_id


def run_cell(channels: ClientConnection, code: str) -> str | None:
    """Waits for the cell's `idle`, and gives its result as text."""
    request_id, result = send_cell(channels, code), None
    while True:
        message = json.loads(channels.recv(120))
        if message["parent_header"].get("msg_id") == request_id:
            assert message["msg_type"] != "error", message["content"]
            if message["msg_type"] == "execute_result":
                result = str(message["content"]["data"]["text/plain"])
            elif message["content"].get("execution_state") == "idle":
                return result


class KernelGateway:
    def __init__(self, port: int, token: str) -> None:
        self._port = port
        self._headers = {"Authorization": f"token {token}"}
        self._http = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=self._headers)

    @classmethod
    @contextlib.contextmanager
    def running(cls) -> Iterator["KernelGateway"]:
        environment, token = install(), uuid.uuid4().hex
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [f"{environment}/bin/jupyter-kernelgateway", "--ip=127.0.0.1", f"--port={port}"]
        with tempfile.TemporaryDirectory() as home:
            env = {"HOME": home, "PATH": f"{environment}/bin:/usr/bin", "KG_AUTH_TOKEN": token}
            process = subprocess.Popen(command, env=env, cwd=home, stderr=subprocess.DEVNULL)
            try:
                gateway = cls(port, token)
                gateway._await_start()
                yield gateway
            finally:
                process.terminate()
                process.wait(30)

    @contextlib.contextmanager
    def kernel_path(self) -> Iterator[str]:
        path = f"/api/kernels/{self._http.post('/api/kernels', timeout=60).json()['id']}"
        yield path
        self._http.delete(path, timeout=60)

    def channels(self, path: str) -> ClientConnection:
        url = f"ws://127.0.0.1:{self._port}{path}/channels"
        return connect(url, additional_headers=self._headers, open_timeout=60)

    def restart(self, path: str) -> None:
        self._http.post(f"{path}/restart", timeout=60).raise_for_status()

    @contextlib.contextmanager
    def kernel(self) -> Iterator[ClientConnection]:
        with self.kernel_path() as path, self.channels(path) as channels:
            yield channels

    def first_result(self, code: str) -> float:
        """Seconds from asking for a kernel to its first cell's result, which must be 42."""
        began = time.perf_counter()
        with self.kernel() as channels:
            send_cell(channels, code)
            while (message := json.loads(channels.recv(60)))["msg_type"] != "execute_result":
                pass
            taken = time.perf_counter() - began
        assert message["content"]["data"]["text/plain"] == "42", message
        return taken

    def _await_start(self) -> None:
        for _ in range(600):
            with contextlib.suppress(httpx.TransportError):
                self._http.get("/api").raise_for_status()
                return
            time.sleep(0.1)
        raise TimeoutError("Kernel Gateway did not start")
