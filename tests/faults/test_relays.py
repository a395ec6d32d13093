"""A relay that sends garbage, oversized frames or nothing harms only its own session."""

import shutil

from kernelgate import resources
from kernelgate.guest import frames

# An adapter runs in the relay, so this one makes the relay itself misbehave on a cell's word.
ADAPTER = """
import os, time
from kernelgate.guest.adapter import Adapter

class KernelAdapter(Adapter):
    def from_host(self, message):
        code = message.content.get("code", "")
        if code.startswith("#"):
            os.write(1, bytes.fromhex(code[1:]))
            time.sleep(200)
        self.to_kernel(message)
"""
SENT = {
    "garbage": (b"\x00\x00\x00\x09\x00\x01hello, you", "crashed"),
    "oversized": (b"\x7f\xff\xff\xff\x00\x01", "crashed"),
    "out of turn": (frames.encode("start"), "crashed"),
    "no message": (frames.encode("message", [b"[]"], channel=7), "crashed"),
    "half a frame": (frames.encode("data", [bytes(99)])[:50], "timeout"),
    "nothing": (b"", "timeout"),
}


def test_a_broken_relay_costs_its_own_kernel_and_nothing_else(own_server, tmp_path):
    shutil.copytree(resources.folder("kernelspecs") / "python", tmp_path / "python")
    (tmp_path / "python/adapter.py").write_text(ADAPTER)
    server = own_server(kernelspecs=tmp_path, interrupt_grace_s=0.5, pool__templates=False)
    neighbour, session = server.client.session(), server.client.session()
    neighbour.value("kept = 1")
    session.value("saved = 2", checkpoint=True)
    for name, (data, status) in SENT.items():
        ran = session.run(f"#{data.hex()}", timeout_s=60 if status == "crashed" else 0.5)
        assert (ran["status"], ran["kernel_state"]) == (status, "restored"), name
        assert neighbour.run("kept")["kernel_state"] == "kept"
    assert (session.value("saved"), neighbour.value("kept")) == ("2", "1")
    assert "Traceback" not in server.log
