"""Commands and terminals through the SDK."""

import pytest

from kernelgate import errors
from kernelgate.client import Client


def read_until(terminal, text):
    seen = b""
    while text not in seen:
        seen += terminal.read(60)
    return seen


def test_commands_run_once_stream_and_go_on_in_the_background(cable, client):
    with Client(cable.url, client.token) as sdk, sdk.session() as session:
        commands = session.commands
        cable.lose_reply_to = b"once"
        done = commands.run("cat >>once; cat once; exit $CODE", stdin="1", env={"CODE": "3"})
        assert (done.status, done.exit_code, done.stdout, done.version) == ("error", 3, "1", 1)

        stream = commands.stream("echo one; until [ -e go ]; do sleep 0.05; done; echo two")
        assert next(event.text for event in stream if event.text) == "one\n"
        beside = commands.start("echo up; touch go; sleep 600")
        assert "".join(event.text for event in stream) == "two\n"
        assert stream.execution.exit_code == 0

        so_far = commands.get(beside.id)
        assert (so_far.status, so_far.stdout) == ("running", "up\n")
        assert commands.get(beside.id, offset=so_far.next_offset).stdout == ""
        assert [each.id for each in commands.running()] == [beside.id]
        assert commands.stop(beside.id).status == "interrupted"
        assert commands.wait(commands.start("pwd", cwd="/tmp").id).stdout == "/tmp\n"
        with pytest.raises(errors.InvalidField):
            commands.stop("..")

        with commands.terminal(cols=90) as terminal:
            terminal.write("stty size\n")
            read_until(terminal, b"24 90")
            terminal.resize(50, 10)
            terminal.write(b"stty size; exit 5\n")
            assert b"10 50" in b"".join(terminal)
            assert terminal.exit_code == 5
        with commands.terminal() as terminal:
            read_until(terminal, b"$ ")
            with pytest.raises(TimeoutError):
                terminal.read(0.01)
            session.end()
            with pytest.raises(errors.KernelgateError, match=r"the terminal is closed: .*ended"):
                list(terminal)
        with pytest.raises(errors.InvalidField):
            commands.terminal(cols=0)
