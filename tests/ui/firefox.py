"""The system's Firefox, by WebDriver BiDi. Playwright drives only its own build."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess

from websockets.sync.client import connect

from tests.harness import eventually

SHIFT, ENTER, RIGHT = "\ue008", "\ue007", "\ue014"


class Firefox:
    def __init__(self, connection):
        self._connection = connection
        self._numbers = itertools.count()
        self.call("session.new", capabilities={})
        self.page = self.call("browsingContext.create", type="tab")["context"]
        size = {"width": 1280, "height": 900}
        self.call("browsingContext.setViewport", context=self.page, viewport=size)

    def call(self, method, **params):
        command = {"id": next(self._numbers), "method": method, "params": params}
        self._connection.send(json.dumps(command))
        reply = json.loads(self._connection.recv(120))
        assert reply["type"] == "success", reply
        return reply["result"]

    def visit(self, url):
        self.call("browsingContext.navigate", context=self.page, url=url, wait="complete")

    def value(self, expression, context=None):
        target = {"context": context or self.page}
        found = self.call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        return found["result"].get("value") if found["type"] == "success" else None

    def frame_with(self, expression):
        """Waits for a frame in which that is true."""

        def find():
            [page] = self.call("browsingContext.getTree", root=self.page)["contexts"]
            for frame in page["children"]:
                # A frame that is still loading loses what it is asked.
                with contextlib.suppress(AssertionError):
                    if self.value(expression, frame["context"]):
                        return frame["context"]

        return eventually(find)

    def press(self, *chords, context=None):
        actions = [
            {"type": kind, "value": key}
            for chord in chords
            for kind in ("keyDown", "keyUp")
            for key in chord
        ]
        keyboard = {"type": "key", "id": "keyboard", "actions": actions}
        self.call("input.performActions", context=context or self.page, actions=[keyboard])


@contextlib.contextmanager
def launch(folder):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "this test needs Firefox, which scripts/test installs"
    with socket.socket() as closed:
        # All that is not for loopback goes to a proxy that refuses it.
        closed.bind(("127.0.0.1", 0))
        preferences = {
            "network.proxy.type": 1,
            "network.proxy.allow_bypass": False,
            "network.proxy.failover_direct": False,
            "network.dns.disabled": True,
            "network.captive-portal-service.enabled": False,
            "network.connectivity-service.enabled": False,
        }
        for scheme in "http", "ssl":
            preferences[f"network.proxy.{scheme}"] = "127.0.0.1"
            preferences[f"network.proxy.{scheme}_port"] = closed.getsockname()[1]
        lines = (f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in preferences.items())
        (folder / "user.js").write_text("".join(lines))
        with open(folder / "firefox.log", "w") as log:
            process = subprocess.Popen(
                [
                    path,
                    "--headless",
                    "--no-remote",
                    "--profile",
                    folder,
                    "--remote-debugging-port=0",
                ],
                env={"HOME": str(folder), "PATH": os.environ["PATH"]},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            address = folder / "WebDriverBiDiServer.json"
            port = json.loads(eventually(lambda: address.exists() and address.read_text()))[
                "ws_port"
            ]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as connection:
                yield Firefox(connection)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
