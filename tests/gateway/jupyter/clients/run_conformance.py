"""Runs `jupyter_kernel_test` on a kernel behind a server, and prints the outcome as JSON.

Its tests are unchanged. Only the client that they use speaks a websocket in place of ZMQ.
"""

import json
import queue
import sys
import unittest

import jupyter_kernel_test
import websocket
from jupyter_client import BlockingKernelClient
from jupyter_client.jsonutil import json_default


class Channel:
    def __init__(self, name):
        self.name = name
        self.arrived = queue.SimpleQueue()

    def send(self, message):
        """Reads the whole answer, since the suite allows only 0.1 s between two of its parts."""
        socket.send(json.dumps({**message, "channel": self.name}, default=json_default))
        awaited = {"shell", "idle"}
        while awaited:
            heard = json.loads(socket.recv())
            # The suite's schema knows no `channel`, which ZMQ does not carry.
            name = heard.pop("channel")
            channels[name].arrived.put(heard)
            if heard["parent_header"].get("msg_id") == message["msg_id"]:
                awaited -= {name, heard["content"].get("execution_state")}

    def get_msg(self, timeout=None):
        return self.arrived.get_nowait()


socket = websocket.create_connection(sys.argv[1], timeout=120)
channels = {name: Channel(name) for name in ("shell", "iopub")}


class Client(BlockingKernelClient):
    shell_channel, iopub_channel = channels["shell"], channels["iopub"]

    def get_shell_msg(self, timeout=None):
        return self.shell_channel.get_msg()


class Suite(jupyter_kernel_test.KernelTests):
    @classmethod
    def setUpClass(cls):
        cls.kc = Client()

    @classmethod
    def tearDownClass(cls):
        socket.close()


for name, sample in json.loads(sys.argv[2]).items():
    assert hasattr(Suite, name), name
    setattr(Suite, name, sample)
result = unittest.TestResult()
unittest.defaultTestLoader.loadTestsFromTestCase(Suite).run(result)
outcome = {
    "ran": result.testsRun,
    "failed": [trace for _, trace in result.errors + result.failures],
    "untried": sorted(test.id().removeprefix("__main__.Suite.") for test, _ in result.skipped),
}
print(json.dumps(outcome))
