"""Shell commands in a session: in a cell's turn, and in the background."""

import nbformat

from tests.harness import UNFINISHED, eventually, printed, receive_until, refusal


def send(session, command, **fields):
    reply = session.post("commands", command=command, **fields)
    assert reply.status_code in (200, 202), reply.text
    return reply.json()


def read(session, command, **params):
    reply = session.client.get(f"{session.path}/commands/{command['id']}", params=params)
    assert reply.status_code in (200, 202), reply.text
    return reply.json()


def finish(session, command):
    while command["status"] in UNFINISHED:
        command = read(session, command, wait_s=30)
    return command


def run(session, command, **fields):
    return finish(session, send(session, command, **fields))


def start(session, command, **fields):
    """Returns once it has printed something."""
    sent = send(session, command, **fields)
    return eventually(lambda: (now := read(session, sent))["stdout"] and now)


def stop(session, command):
    return session.client.delete(f"{session.path}/commands/{command['id']}").json()


def sleepers(session):
    found = run(
        session, "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n' | grep -x '9[0-9]9'"
    )
    return sorted(found["stdout"].split())


def files(session):
    return [file["path"] for file in session.get("/files")["files"]]


def test_an_idempotency_key_serves_one_kind_of_work(session):
    kinds = {
        "cell": lambda key: session.submit("1", idempotency_key=key, wait_s=30),
        "command": lambda key: session.post("commands", command="true", idempotency_key=key),
        "try": lambda key: session.post("try", candidates=["1"], idempotency_key=key),
    }
    for first, send_first in kinds.items():
        assert send_first(first).is_success
        for other in kinds.keys() - {first}:
            assert first in refusal(kinds[other](first), 409, "conflict")["message"]


def test_a_command_has_its_own_output_exit_code_and_surroundings(session):
    with session.stream() as stream:
        failed = run(session, "echo out; echo err >&2; mkdir d; echo 1 >d/f; exit 3")
        assert printed(receive_until(stream, "execution_done")) == "out\n"
    assert (failed["status"], failed["exit_code"], failed["version"]) == ("error", 3, 1)
    assert (failed["stdout"], failed["stderr"]) == ("out\n", "err\n")
    assert failed["feedback"].startswith("exit code 3")
    assert session.client.get(failed["artifacts"][0]["url"]).text == "1\n"

    given = {"cwd": "d", "env": {"A": "é b"}, "stdin": "x" * (1 << 20), "idempotency_key": "k"}
    seen = run(session, 'pwd; echo "$A"; wc -c; printf "\\377"; echo >>f', **given)
    assert (seen["status"], seen["exit_code"]) == ("ok", 0)
    assert seen["stdout"] == "/mnt/data/d\né b\n1048576\n\ufffd"
    assert run(session, "echo again", idempotency_key="k")["id"] == seen["id"]
    assert run(session, "cat; ls /proc/self/fd")["stdout"] == "0\n1\n2\n3\n"
    assert run(session, "kill -SEGV $$")["exit_code"] == 139
    nowhere = run(session, "true", cwd="absent")
    assert (nowhere["exit_code"], "/mnt/data/absent" in nowhere["stderr"]) == (126, True)

    flood = run(session, "seq 300000")
    assert flood["truncated"] and flood["stdout"].endswith("\n300000\n")
    assert len(flood["feedback"]) <= 4000
    assert flood["iterations_left"] == failed["iterations_left"] - 5

    for bad in ({"command": "a\0"}, {"env": {"A=": ""}}, {"stdin": "x" * (1 << 20) + "x"}):
        refusal(session.post("commands", **{"command": "true", **bad}), 422, "invalid_field")
    refusal(session.post("commands", command="#" * 70_000), 413, "too_large")
    refusal(session.client.get(f"{session.path}/commands/absent"), 404, "not_found")


def test_a_stop_reaches_a_commands_whole_tree_and_nothing_else(session):
    session.value("x = 1")
    assert run(session, "nohup sleep 909 & echo left")["stdout"] == "left\n"
    beside = start(session, "setsid sleep 919 & (sleep 929 &); echo up; sleep 939", background=True)
    deaf = start(session, "trap '' INT TERM; setsid sleep 949 & echo up; sleep 959", wait_s=0)
    session.do("interrupt")
    deaf = finish(session, deaf)
    assert (deaf["status"], deaf["exit_code"], deaf["kernel_state"]) == ("interrupted", 137, "kept")
    late = run(session, "sleep 989", timeout_s=0.2)
    assert (late["status"], late["error"]["message"][:12]) == ("timeout", "The command ")
    assert session.run("import time; time.sleep(60)", timeout_s=0.2)["status"] == "timeout"

    running = start(session, "echo up; sleep 969", wait_s=0)
    queued = send(session, "touch never", wait_s=0)
    listed = [(each["id"], each["status"]) for each in session.get("/commands")["commands"]]
    assert listed == [
        (beside["id"], "running"),
        (running["id"], "running"),
        (queued["id"], "queued"),
    ]
    assert run(session, "echo meanwhile", background=True)["stdout"] == "meanwhile\n"
    stop(session, queued)
    assert read(session, running)["status"] == "running"
    assert (stop(session, running)["status"], files(session)) == ("interrupted", [])
    assert finish(session, queued)["error"]["name"] == "NotRun"
    assert sleepers(session) == ["909", "919", "929", "939"]

    stopped = stop(session, beside)
    assert (stopped["status"], stopped["exit_code"], stopped["stdout"]) == (
        "interrupted",
        143,
        "up\n",
    )
    assert run(session, "sleep 979", background=True, timeout_s=0.1)["status"] == "timeout"
    assert sleepers(session) == ["909"]
    assert session.value("x") == "1"


def test_a_command_is_a_version_that_is_undone_replayed_and_exported(client):
    session = client.session(undo="off")
    run(session, 'mkdir d; cat >"d/$NAME"', env={"NAME": "f"}, stdin="it's kept")
    run(session, "rm -rf d")
    assert files(session) == []
    back = session.do("rollback", version=1, replay=True)
    assert (back["replayed"], back["differed"], files(session)) == ([1], [], ["d/f"])
    undone = run(session, "rm -rf d; false", atomic=True)
    assert (undone["undone"], undone["exit_code"]) == (True, 1)
    assert session.value("open('d/f').read()") == '"it\'s kept"'
    assert [version["kind"] for version in session.versions()] == ["command"] * 3 + ["cell"]

    notebook = nbformat.reads(client.get(f"{session.path}/notebook").text, 4)
    nbformat.validate(notebook)
    run(session, "rm -rf d")
    assert "NAME: parameter not set" in session.run(notebook.cells[0].source)["stderr"]
    client.patch(session.path, json={"env": {"NAME": "f"}})
    assert session.run(notebook.cells[0].source)["status"] == "ok"
    assert client.get(f"{session.path}/files/d/f").text == "it's kept"


def test_a_background_command_keeps_its_output_and_goes_where_its_checkpoint_goes(session):
    script = (
        "echo one; touch made; until [ -e go ]; do sleep 0.1; done; echo two; touch last; exit 4"
    )
    first = start(session, script, background=True, idempotency_key="k")
    assert (first["version"], first["exit_code"], first["pid"] > 1) == (None, None, True)
    assert send(session, script, background=True, idempotency_key="k")["pid"] == first["pid"]
    eventually(lambda: files(session) == ["made"])
    assert session.do("hibernate")["state"] == "hibernated"
    assert read(session, first)["stdout"] == "one\n"

    fork = session.fork()
    session.client.put(f"{session.path}/files/go", content=b"")
    eventually(lambda: "last" in files(session))
    rest = read(session, first, offset=first["next_offset"], wait_s=30)
    assert (rest["status"], rest["exit_code"], rest["stdout"]) == ("error", 4, "two\n")
    assert (read(fork, first)["status"], read(fork, first)["stdout"]) == ("running", "one\n")

    flood = run(session, "seq 300000", background=True)
    assert flood["truncated"] and flood["stdout"].endswith("\n300000\n")
    assert flood["warnings"][0].startswith("940,319 bytes of earlier output were dropped")

    session.do("restart")
    again = send(session, script, background=True, idempotency_key="k")
    assert (again["id"], again["status"]) == (first["id"], "lost")
    assert session.get("/commands") == {"commands": []}


def test_a_background_command_spends_the_budget(client):
    session = client.session(budget={"cpu_s": 1})
    session.post("commands", command="while :; do :; done", background=True)
    assert eventually(lambda: session.get()["end_reason"], 90) == "cpu"


def test_go_takes_the_standard_library_from_the_image(session):
    test = 'package m\nimport ("net/http"; "testing")\nfunc TestIt(t *testing.T) { t.Log(http.StatusOK) }'
    run(session, "go mod init m; cat >m_test.go", stdin=test)
    built = run(
        session,
        "go test -vet=off -x . 2>/tmp/log; grep -o 'compile .* -p [^ ]*' /tmp/log",
        timeout_s=120,
    )
    first, *compiled = built["stdout"].splitlines()
    assert first.startswith("ok"), built["feedback"]
    assert sorted(line.split()[-1] for line in compiled) == ["m", "main"]
    assert int(run(session, "du -sk ~/.cache")["stdout"].split()[0]) < 2048


def test_only_so_many_commands_run_in_the_background(client):
    session = client.session(budget={"iterations": 40})
    started = [send(session, "sleep 600", background=True) for _ in range(32)]
    refusal(session.post("commands", command="true", background=True), 429, "too_many_requests")
    stop(session, started[0])
    assert run(session, "true", background=True)["status"] == "ok"


def test_going_back_to_before_a_command_keeps_what_the_background_had_written(client):
    session = client.session(language="javascript", undo="off")
    first = session.run("1", checkpoint=True)
    run(session, "echo by hand >work", background=True)
    removed = run(session, "cat work; rm -rf ./*")
    assert (removed["stdout"], files(session)) == ("by hand\n", [])
    assert files(session.fork(version=removed["version"], before=True)) == ["work"]
    assert session.do("rollback", version=removed["version"], replay=True)["differed"] == []
    session.do("rollback", version=removed["version"], before=True)
    assert run(session, "cat work")["stdout"] == "by hand\n"
    session.do("rollback", version=first["version"])
    assert files(session) == []

    run(session, "echo ```")
    notebook = nbformat.reads(client.get(f"{session.path}/notebook").text, 4)
    nbformat.validate(notebook)
    assert notebook.cells[-1].source == "````bash\necho ```\n````"
