"""A user's program. It is run with the released SDK, and takes a server's URL and a key."""

import sys

import pytest

from kernelgate import errors
from kernelgate.client import Client

with Client(*sys.argv[1:]) as sdk:
    with sdk.session(limits={"timeout_s": 60}) as session:
        assert session.upload("in.txt", "21").size == 2
        first = session.run("x = int(open('in.txt').read())", checkpoint=True, snippet="start")
        (artifact,) = session.run("x *= 2; open('out.txt', 'w').write(str(x))").artifacts
        assert session.download(artifact) == session.download("out.txt") == b"42"
        session.delete("in.txt")
        assert [file.path for file in session.files()] == ["out.txt"]
        assert session.run("1 / 0").error.name == "ZeroDivisionError"

        stream = session.stream("print('began', flush=True); import time; time.sleep(600)")
        assert next(event.text for event in stream if event.text).startswith("began")
        session.interrupt()
        assert [*stream][-1].type == "execution_done"
        assert stream.execution.status == "interrupted"

        with session.fork(first.version) as fork:
            assert fork.run("x").result == "21"
        assert session.rollback(first.version).version == first.version
        assert session.hibernate().state == "hibernated"
        assert sdk.attach(session.id).run("x").result == "21"
        crashed = session.run("import os; os._exit(1)")
        assert (crashed.status, crashed.kernel_state) == ("crashed", "restored")
        session.restart()
        assert session.run("x").error.name == "NameError"
        assert [version.version for version in session.versions("start")] == [first.version]

    assert session.info().end_reason == "deleted"
    with pytest.raises(errors.SessionEnded):
        session.run("1")
    with pytest.raises(errors.InvalidField, match="language"):
        sdk.session("cobol")
    session.end(purge=True)
    with pytest.raises(errors.NotFound):
        session.info()
print("done")
