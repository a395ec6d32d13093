"""A session's `env` and `secrets`: who sees them, when they apply, and where they never appear."""

import base64
import json
import signal
import uuid

from kernelgate.client import Client
from tests.gateway.model.clients import Chat, mcp_client
from tests.harness import Session, eventually, receive_until, refusal

MARK = "[redacted]"


def new_secret():
    """In no format that is redacted anyway."""
    return f"plum {uuid.uuid4().hex}"


def change(session, **fields):
    return session.client.patch(session.path, json=fields)


def test_cells_commands_and_terminals_have_the_present_variables(server, client):
    show = "import os; print(*(os.getenv(name, '-') for name in 'ABS'), sep=',')"
    first, second = new_secret(), new_secret()
    given = {"env": {"A": "é 1", "B": "b"}, "secrets": {"S": first}, "undo": "off"}
    with Client(server.url, client.token) as sdk, sdk.session(**given) as session:
        client.made.append(session.id)

        def seen(session):
            cell = session.run(show).stdout
            assert session.commands.run('echo "${A--},${B--},${S--}"').stdout == cell
            return cell.strip()

        assert (session.info().env, session.info().secrets) == (given["env"], ["S"])
        early = session.run("import os; x = 1; len(os.environ['S'])", checkpoint=True)
        assert (early.result, seen(session)) == ("37", f"é 1,b,{MARK}")
        with session.commands.terminal() as terminal:
            terminal.write('echo "$A,$S,${#S}"; exit\n')
            assert f"é 1,{MARK:*<37},37".encode() in b"".join(terminal)

        changed = session.change(env={"A": "2", "B": None}, secrets={"S": second + "!"})
        assert (changed.env, changed.secrets) == ({"A": "2"}, ["S"])
        beside = session.commands.start('echo "$A,${B--},${#S}"')
        assert session.commands.wait(beside.id).stdout == "2,-,38\n"
        assert seen(session) == f"2,-,{MARK}"

        session.rollback(early.version)
        assert session.run("x, len(os.environ['S'])").result == "(1, 38)"
        assert seen(session) == f"2,-,{MARK}"
        with session.fork(early.version) as fork:
            client.made.append(fork.id)
            assert seen(fork) == f"2,-,{MARK}"
            fork.change(env={"A": "fork"})
            assert seen(fork) == f"fork,-,{MARK}"
        tried = session.try_code([f"{show}; 1 / 0", show])
        assert [each.stdout for each in tried.attempts] == [f"2,-,{MARK}\n"] * 2

        session.run("os.environ['A'] = 'own'")
        session.hibernate()
        assert session.change(env={"B": "asleep"}).state == "hibernated"
        assert session.commands.wait(session.commands.start("echo $B").id).stdout == "asleep\n"
        assert session.run(show).stdout == f"own,asleep,{MARK}\n"
        session.change(secrets={"S": None})
        session.restart()
        assert seen(session) == "2,asleep,-"


def test_python_takes_the_variables_that_it_reads_only_as_it_starts(client):
    env = {"TZ": "AAA-3", "PYTHONPATH": "src", "TMPDIR": "/mnt/data/src", "HOME": "/tmp"}
    session = client.session(env=env)
    client.put(f"{session.path}/files/src/mine.py", content="answer = 42")
    show = "time.strftime('%z'), tempfile.gettempdir(), os.environ['HOME'] == '/tmp'"
    found = session.value(f"import mine, os, sys, tempfile, time; mine.answer, {show}")
    assert found == "(42, '+0300', '/mnt/data/src', True)"
    change(session, env=dict.fromkeys(env)).raise_for_status()
    assert (
        session.value(f"'/mnt/data/src' in sys.path, {show}") == "(False, '+0000', '/tmp', False)"
    )

    for field, bad in (
        ("env", {"1A": ""}),
        ("env", {"KERNELGATE_X": ""}),
        ("env", {"A": "a\0"}),
        ("env", {"A": "x" * 40_000}),
        ("env", {f"V{number}": "" for number in range(129)}),
        ("env", dict.fromkeys("ABCDE", "x" * 30000)),
        ("secrets", {"A": "abc"}),
        ("secrets", {"A": "x" * 9000}),
        ("secrets", {"a secret in the wrong place": "value"}),
        ("secrets", {"A": ["a secret in the wrong place"]}),
        ("secrets", "a secret in the wrong place"),
    ):
        error = refusal(change(session, **{field: bad}), 422, "invalid_field")
        assert error["field"].startswith(field) and "wrong place" not in str(error)
    assert (session.get()["env"], session.get()["secrets"]) == ({}, [])


def test_a_secret_is_in_no_reply_event_version_log_or_table(server):
    secret = new_secret()
    client = server.new_key()
    session = client.session(secrets={"TOKEN": secret})
    cells = [
        "import base64, os, sys, time; token = os.environ['TOKEN']; print(token); {'a': token}",
        "for letter in token: print(letter, end='', flush=True)",
        "os.system('echo $TOKEN >&2'); display({'text/html': token}, raw=True)",
        "print(base64.b64encode(f'user:{token}'.encode()), token.encode().hex())",
        "raise ValueError(token)",
    ]
    with session.stream() as stream:
        replies = [session.run(cell) for cell in cells]
        replies.append(session.do("commands", command="env | grep TOKEN", wait_s=60))
        events = [receive_until(stream, "execution_done") for _ in replies]
    assert all(MARK in reply["feedback"] for reply in replies), replies
    assert replies[1]["stdout"] == MARK
    replies.append(session.do("commands", command="echo $TOKEN", background=True, wait_s=60))
    replies += [session.get(tail) for tail in ("", "/versions", "/notebook")]
    replies += [session.get(f"/versions/{number}") for number in range(1, len(cells) + 2)]
    audit = server.audit(client)
    assert [each["secrets"] for each in audit if "secrets" in each] == [["TOKEN"]]

    everything = json.dumps([replies, events, audit]).encode() + server.log.encode()
    server.admin("backup", backup := server.data.parent / uuid.uuid4().hex)
    everything += (backup / "kernelgate.db").read_bytes()
    assert session.id.encode() in everything and b"for letter in token" in everything
    core = secret[5:].encode()
    assert not [form for form in (core, core.hex().encode()) if form in everything]
    assert base64.b64encode(f"user:{secret}".encode())[12:-4] not in everything
    client.purge_made()


def test_a_secret_that_is_printed_in_pieces_beside_the_cells_shows_none_of_them(client):
    secret = new_secret()
    session = client.session(secrets={"TOKEN": secret})
    script = 'printf "is %s" "${TOKEN:0:7}"; until [ -e go ]; do sleep 0.05; done'
    script += '; echo "${TOKEN:7}!"'
    started = session.post("commands", command=script, background=True).json()
    path = f"/commands/{started['id']}"
    first = eventually(lambda: (now := client.get(session.path + path).json())["stdout"] and now)
    assert first["stdout"] == "is "

    def shown_until(text):
        shown = b""
        while text not in shown:
            shown += terminal.recv(60)
        return shown

    with client.socket(f"{session.path}/terminal") as terminal:
        terminal.send(f"PS1=; {script}; echo done\n".encode())
        assert shown_until(b"\ris ").endswith(b"is ")
        session.value("open('go', 'w').close()")
        assert shown_until(b"done\r\n").startswith(f"{MARK:*<37}!".encode())
        # What a person types is echoed, although a secret begins that way.
        terminal.send(secret[:1].encode())
        shown_until(secret[:1].encode())
    rest = session.get(path, offset=first["next_offset"], wait_s=60)
    assert rest["stdout"] == f"{MARK:*<37}!\n"


async def test_a_model_sees_no_secret_by_any_tool_or_through_another_language(client):
    secret, late, chat = new_secret(), new_secret(), Chat(client)
    conversation = chat.headers["Openai-Conversation-Id"]
    session = client.session(conversation_id=conversation, secrets={"TOKEN": secret})
    before = session.run(f"print({late!r})")
    change(session, secrets={"LATE": late}).raise_for_status()
    write = (
        "import os; token = os.environ['TOKEN']; open('kept', 'w').write(token); open(token, 'w')"
    )
    wrote = chat.run(write)
    (offered,) = map(client.get, wrote["openaiFileResponse"])
    assert offered.content == b"" and secret[5:] not in str(offered.headers)
    beside = chat.ask("POST", "commands", command="cat kept; ls; sleep 600", background=True)
    eventually(
        lambda: client.get(f"{session.path}/commands/{beside['command_id']}").json()["stdout"]
    )
    change(session, secrets={"TOKEN": None}).raise_for_status()
    node = chat.run("require('fs').readFileSync('kept', 'utf8')", language="javascript")
    named = {"session_id": session.id}
    shown = [
        wrote,
        node,
        chat.ask("GET", "files"),
        chat.ask("GET", "file", path="kept"),
        chat.ask("GET", "history", **named),
        chat.ask("GET", f"executions/{before['id']}"),
        chat.output(before | {"execution_id": before["id"]}),
        chat.ask("GET", f"commands/{beside['command_id']}", **named),
        chat.send("GET", "file", path=f"absent {late}").json(),
    ]
    async with mcp_client(client) as mcp:
        shown.append((await mcp.call_tool("read_file", {"path": "kept", **named})).model_dump())
    for each in map(str, shown):
        assert MARK in each and secret[5:] not in each and late[5:] not in each, each

    assert client.get(f"{session.path}/files/kept").text == secret
    client.delete(session.path, params={"purge": True})
    assert chat.ask("GET", "file", path="kept", session_id=node["session_id"])["text"] == MARK


def test_secrets_outlive_the_server_and_a_change_of_key_and_a_lost_key_is_named(own_server):
    old, new, secret = "o" * 32, "n" * 32, new_secret()
    server = own_server(secrets_keys=[old])
    session = server.client.session(secrets={"TOKEN": secret}, undo="off")
    show = "import os; print(os.environ['TOKEN'], len(os.environ['TOKEN']))"
    session = Session(server.restart(signal.SIGKILL, secrets_keys=[new, old]).client, session.id)
    assert session.run(show)["stdout"] == f"{MARK} 37\n"

    session = Session(server.restart(secrets_keys=[new]).client, session.id)
    assert "is lost" in refusal(session.submit(show, wait_s=60), 409, "conflict")["message"]
    refusal(change(session, secrets={}), 409, "conflict")
    change(session, secrets={"TOKEN": secret + "!"}).raise_for_status()
    assert session.run(show)["stdout"] == f"{MARK} 38\n"
    assert secret[5:] not in server.log and "Traceback" not in server.log
