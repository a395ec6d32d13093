"""Runs in a Python session: gives requests.json, all at once, to a Go adapter and its kernel."""

import json
import subprocess
import sys
import time

sys.path.append("/srv")
from kernelgate.guest import adapter, sockets
from kernelgate.guest.message import RawMessage

# The session's own kernel has the usual ones.
sockets._DIRECTORY, sockets._PREFIX = "/tmp/.go", "/tmp/.go/socket"
kernel = subprocess.Popen(["gophernotes", sockets.write_connection_file()])
heard = []
go = adapter.load("/srv/kernelspecs/go", lambda message: line.send(message), heard.append)
line = sockets.Sockets(go.address, None)
while not line._by_channel["iopub"].poll(300):
    line.send(RawMessage.make("shell", "kernel_info_request", {}, {}))

with open("requests.json") as file:
    requests = json.load(file)
for number, (channel, kind, content) in enumerate(requests):
    parts = ({"msg_id": number, "msg_type": kind, "session": "test"}, {}, {}, content)
    go.from_host(RawMessage(channel, [json.dumps(part).encode() for part in parts]))
while sum(each.content.get("execution_state") == "idle" for each in heard) < len(requests):
    assert kernel.poll() is None
    time.sleep(0.005)
    for message in line.receive(line.descriptors):
        go.from_kernel(message)
kernel.kill()

with open("report.json", "w") as file:
    json.dump([[m.parent["msg_id"], m.channel, m.type, m.content] for m in heard], file)
