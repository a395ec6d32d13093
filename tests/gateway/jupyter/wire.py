"""A Jupyter client that shares no code with the server, not even the framing."""

import itertools
import json
import struct
import uuid

V1 = "v1.kernel.websocket.jupyter.org"
SECTIONS = ("header", "parent_header", "metadata", "content")


def start(client, **body):
    reply = client.post("/api/kernels", json=body)
    assert reply.status_code == 201, reply.text
    client.made.append(reply.json()["id"])
    return reply.json()["id"]


class Channels:
    def __init__(self, client, kernel_id, *, v1=False, name=None):
        query = f"?session_id={name}" if name else ""
        path = f"/api/kernels/{kernel_id}/channels{query}"
        self.socket = client.socket(path, subprotocols=[V1] if v1 else None, max_queue=None)
        self.socket.__enter__()
        self.v1 = v1
        self.session = name or "every client claims this one"
        self.seen = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, msg_type, content=None, channel="shell", buffers=()):
        header = {
            "msg_id": uuid.uuid4().hex,
            "msg_type": msg_type,
            "session": self.session,
            "username": "test",
            "date": "2026-01-02T03:04:05.678Z",
            "version": "5.3",
        }
        message = dict(zip(SECTIONS, (header, {}, {}, content or {}), strict=True))
        self.send_message({**message, "channel": channel}, buffers)
        return header["msg_id"]

    def send_message(self, message, buffers=()):
        if self.v1:
            sections = [json.dumps(message[name]).encode() for name in SECTIONS]
            parts = [message["channel"].encode(), *sections, *buffers]
            offsets = [*itertools.accumulate(map(len, parts), initial=8 * (len(parts) + 2))]
            table = struct.pack(f"<{len(offsets) + 1}Q", len(offsets), *offsets)
        elif buffers:
            parts = [json.dumps(message).encode(), *buffers]
            offsets = itertools.accumulate(map(len, parts[:-1]), initial=4 * (len(parts) + 1))
            table = struct.pack(f"!{len(parts) + 1}I", len(parts), *offsets)
        else:
            return self.socket.send(json.dumps(message))
        return self.socket.send(table + b"".join(parts))

    def receive(self):
        frame = self.socket.recv(120)
        if self.v1:
            offsets = struct.unpack_from(f"<{struct.unpack_from('<Q', frame)[0]}Q", frame, 8)
            channel, *parts = (frame[a:b] for a, b in itertools.pairwise(offsets))
            message = dict(zip(SECTIONS, map(json.loads, parts[:4]), strict=True))
            message |= {"channel": channel.decode(), "buffers": parts[4:]}
        elif isinstance(frame, bytes):
            offsets = struct.unpack_from(f"!{struct.unpack_from('!I', frame)[0]}I", frame, 4)
            text, *buffers = (frame[a:b] for a, b in itertools.pairwise([*offsets, None]))
            message = {**json.loads(text), "buffers": buffers}
        else:
            message = json.loads(frame)
        self.seen.append(message)
        return message

    def answer(self, request_id, until=None, reply=True):
        """What has come for a request by its `idle` and reply, or by a message of that type."""
        found = Answer(m for m in self.seen if m["parent_header"].get("msg_id") == request_id)
        while not (found.all(until) if until else found.complete(reply)):
            message = self.receive()
            if message["parent_header"].get("msg_id") == request_id:
                found.append(message)
        return found

    def ask(self, msg_type, content=None, **options):
        request_id = self.send(msg_type, content, **options)
        return self.answer(request_id, reply=msg_type.endswith("_request"))

    def submit(self, code, **flags):
        return self.send("execute_request", {"code": code, **flags})

    def run(self, code, **flags):
        return self.answer(self.submit(code, **flags))

    def start(self, code, **flags):
        """Returns once the cell has printed something."""
        request_id = self.submit(code, **flags)
        self.answer(request_id, until="stream")
        return request_id


class Answer(list):
    def all(self, msg_type):
        return [message for message in self if message["header"]["msg_type"] == msg_type]

    def one(self, msg_type):
        (message,) = self.all(msg_type)
        return message["content"]

    def complete(self, reply):
        idle = any(m["content"]["execution_state"] == "idle" for m in self.all("status"))
        return idle and (not reply or bool(self.replies))

    @property
    def replies(self):
        return [message for message in self if message["channel"] in ("shell", "control")]

    @property
    def reply(self):
        (message,) = self.replies
        return message["content"]

    @property
    def types(self):
        return [m["content"].get("execution_state", m["header"]["msg_type"]) for m in self]

    @property
    def value(self):
        assert self.reply["status"] == "ok", self.reply
        return self.one("execute_result")["data"]["text/plain"]

    def printed(self, name="stdout"):
        streams = (message["content"] for message in self.all("stream"))
        return "".join(content["text"] for content in streams if content["name"] == name)

    def failure(self):
        """The traceback, given that the client was told in all three ways."""
        assert self.types[0] == "busy"
        assert self.types[-3:] == ["error", "execute_reply", "idle"]
        return "\n".join(self.one("error")["traceback"])
