"""A chat endpoint on loopback that says what a test tells it to."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL_KEY = "the-key-of-the-model"
SECRET = "named by the operator"


def said(content, tokens=100, finish_reason="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": tokens and {"total_tokens": tokens}}


def fenced(code, language="python", **options):
    return said(f"Here it is.\n```{language}\n{code}\n```", **options)


def called(code):
    function = {"name": "execute_code", "arguments": json.dumps({"code": code})}
    return said(None, tool_calls=[{"id": "1", "type": "function", "function": function}])


def refused(status, message="no"):
    return status, {"error": {"message": message}}


class ScriptedModel(ThreadingHTTPServer):
    """A step is a status and a body, or an event to wait for before the next step.

    It may also be a function, which makes the status and the body from the request.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.steps, self.requests, self.gates = [], [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.reset()
        self.shutdown()
        self.server_close()

    def will(self, *steps):
        self.steps += steps

    def gate(self):
        self.gates.append(threading.Event())
        return self.gates[-1]

    def reset(self):
        for gate in self.gates:
            gate.set()
        self.steps, self.requests, self.gates = [], [], []

    def told(self, call):
        """The last message of that request."""
        return self.requests[call]["messages"][-1]["content"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        steps, request = self.server.steps, self.rfile.read(int(self.headers["Content-Length"]))
        gate = steps.pop(0) if steps and isinstance(steps[0], threading.Event) else None
        step = steps.pop(0) if steps else refused(404, "the script has ended")
        status, body = step(json.loads(request)) if callable(step) else step
        self.server.requests.append({**json.loads(request), "key": self.headers["Authorization"]})
        if gate:
            gate.wait(200)
        raw = json.dumps(body).encode()
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(raw)))
            self.end_headers()
            self.wfile.write(raw)

    def log_message(self, *_):
        pass


def start(client, **fields):
    reply = client.post("/v1/refine", json={"task": "Do it.", "wait_s": 0, **fields})
    assert reply.status_code in (200, 202), reply.text
    client.made.append(reply.json()["session_id"])
    return reply.json()


def finish(client, state):
    while state["status"] == "running":
        reply = client.get(f"/v1/refine/{state['id']}", params={"wait_s": 30})
        state = reply.json()
        assert reply.status_code == (202 if state["status"] == "running" else 200), reply.text
    return state


def refine(client, **fields):
    return finish(client, start(client, **fields))


def ending(state):
    return state["status"], state["stop_reason"], len(state["attempts"])
