"""Files come back, and are handed out, as a real disk would have them."""

import ast
import contextlib
import os
import sqlite3
import zlib
from pathlib import Path

import httpx
import pytest

from tests.gateway.model.clients import Chat
from tests.harness import Session, eventually, refusal
from tests.sessions import disks
from tests.sessions.test_file_safety import content, made
from tests.sessions.test_files import listed, url

DISKS = Path(disks.__file__).read_text()


def look(session):
    session.value(f"{DISKS}\nimport zlib; seen = zlib.compress(repr(look(b'/mnt/data')).encode())")
    printed = session.run("print(seen.hex())")["stdout"]
    return ast.literal_eval(zlib.decompress(bytes.fromhex(printed)).decode())


def shell(session, command):
    ran = session.do("commands", command=command, wait_s=60)
    assert (ran["exit_code"], ran["warnings"]) == (0, []), ran
    return ran["stdout"]


@pytest.fixture
def session(client):
    return client.session(undo="off", budget={"iterations": 200})


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_random_changes_come_back_as_on_a_real_directory(client, session, tmp_path, usual_umask):
    model, seeds = os.fsencode(tmp_path), iter(range(200, 300))

    def change(where, count, then=""):
        disks.change(model, seed := next(seeds), count)
        ran = where.run(f"{DISKS}\nchange(b'/mnt/data', {seed}, {count})\n{then}")
        assert ran["warnings"] == [] and ran["status"] == ("crashed" if then else "ok"), ran
        seen = look(where)
        assert seen[0] == disks.look(model)[0]
        return seen

    early = change(session, 60)
    early_version = session.do("checkpoint")["version"]
    session.do("restart")
    assert look(session) == early
    session.value(f"{DISKS}\nchange(b'/mnt/data', -1, 30)")
    assert look(session.fork(version=early_version)) == early
    session.do("rollback", version=early_version)
    assert look(session) == early

    other = client.session(share_files_with=session.id, undo="off")
    assert look(other) == early
    for writer, reader in ((session, other), (other, session)) * 2:
        change(writer, 15)
        assert look(reader)[0] == disks.look(model)[0]
    late = change(session, 15, then="os._exit(1)")
    assert look(session.fork()) == late


def test_names_that_are_long_or_not_utf8_are_kept_listed_and_reached(client, session):
    deep = "/".join(["d" * 250] * 16) + "/f"
    names = {rb"\xd6\xd0/\xce\xc4.txt": b"\xd6\xd0/\xce\xc4.txt", rb"\x5cxff": rb"\xff"}
    names = {shown.decode(): raw for shown, raw in names.items()}
    names |= {deep: deep.encode(), r"\xb9" * 200: b"\xb9" * 200}
    ran = session.run(
        f"import os\nfor name in {[*names.values()]}:\n"
        "    os.makedirs(os.path.dirname(name) or '.', exist_ok=True); open(name, 'wb').write(name)"
    )
    assert sorted(made(ran)) == sorted(listed(session)) == sorted(names)
    session.do("restart")
    for shown, raw in names.items():
        assert content(session, shown) == raw
        assert client.put(url(session, shown), content="new").json()["path"] == shown
    assert session.value(f"{{open(name).read() for name in {[*names.values()]}}}") == "{'new'}"
    assert client.delete(url(session, r"\xd6\xd0")).status_code == 204
    assert session.value(r"import os; os.path.exists(b'\xd6\xd0')") == "False"
    refusal(client.put(url(session, r"\xb9" * 256), content=""), 422, "invalid_field")


@pytest.mark.parametrize("asleep", [False, True])
def test_an_upload_writes_through_links_and_keeps_modes(client, session, asleep):
    shell(
        session,
        "mkdir real shut; echo old | tee run.sh real/target shut/secret; ln run.sh hard\n"
        "chmod 755 run.sh; chmod 0 shut/secret shut; mkfifo pipe; touch -d 2001-01-01 real\n"
        "ln -s real/target link; ln -s /home/user/real folder; ln -s real/later dangling\n"
        "ln -s loop loop; ln -s /tmp/elsewhere outside",
    )
    if asleep:
        session.do("hibernate")
    for name in ("run.sh", "link", "folder/new", "dangling", "shut/secret"):
        assert client.put(url(session, name), content=f"{name}\n").json()["path"] == name
    for name in ("loop", "outside", "pipe", "folder", "run.sh/below"):
        refusal(client.put(url(session, name), content=""), 409, "conflict")
    assert content(session, "hard") == b"run.sh\n"
    assert content(session, "folder/target") == content(session, "link") == b"link\n"
    assert listed(session)["dangling"] == listed(session)["real/later"] == 9
    assert client.delete(url(session, "folder/new")).status_code == 204
    assert client.delete(url(session, "dangling")).status_code == 204

    check = "stat -c '%n %a %h %F' run.sh link shut; cat hard real/*; find real -prune -mtime -1"
    expected = (
        "run.sh 755 2 regular file\nlink 777 1 symbolic link\nshut 0 2 directory\n"
        "run.sh\ndangling\nlink\nreal\n"
    )
    assert shell(session, check) == expected
    session.do("restart")
    assert shell(session, check) == expected
    assert content(session, "shut/secret") == b"shut/secret\n"
    assert client.delete(url(session, "shut")).status_code == 204
    assert shell(session, "find . -name shut | wc -l") == "0\n"


def test_a_list_of_changes_that_is_longer_than_a_frame_arrives_whole(session):
    ran = session.run("import os\nfor n in range(2200): os.symlink(b'\\xff' * 4000, str(n))\n")
    assert ran["status"] == "ok" and "too many long paths" in ran["warnings"][0]
    session.run("os.remove('0')")
    assert session.client.delete(url(session, "1")).status_code == 204


def test_an_upload_keeps_what_a_running_cell_has_just_set(client, session):
    running = session.start(
        "import os, time; open('a', 'w').close(); os.chmod('a', 0o700); os.symlink('a', 'link')\n"
        "print(flush=True)\nwhile not os.path.getsize('a'): time.sleep(0.02)"
    )
    client.put(url(session, "link"), content="new")
    client.finish(running)
    session.do("restart")
    assert shell(session, "stat -c %a a; readlink link; cat a") == "700\na\nnew"


def test_a_hard_linked_file_can_be_changed_back_after_an_upload(client, session):
    shell(session, "printf old > a; ln a b; ln a c")
    for name in "abc":
        client.put(url(session, name), content="new")
        shell(session, "printf old > a")
        assert {content(session, each) for each in "abc"} == {b"old"}


def test_holes_and_hard_links_take_no_room(client):
    session = client.session(limits={"disk_mb": 8}, undo="off")
    shell(
        session,
        "head -c 5M /dev/urandom > data; ln data second; truncate -s 1G sparse\n"
        "echo middle | dd of=sparse bs=1M seek=20 conv=notrunc; truncate -s 20M small",
    )
    shell(session, "ln data third; echo end >> sparse; echo >> small")
    check = "md5sum data second third small; tail -c +20971521 sparse | head -c 7; tail -c 4 sparse"
    before = shell(session, check)
    session.do("restart")
    assert shell(session, f"{check}; stat -c %h data") == before + "3\n"
    assert content(session, "small") == bytes(20 << 20) + b"\n"
    assert listed(session)["sparse"] == (1 << 30) + 4
    assert client.put(url(session, "more"), content=os.urandom(2 << 20)).status_code == 201
    assert content(session.fork(), "third") == content(session, "data")


def test_a_download_of_an_open_database_has_its_committed_rows(client, session, tmp_path):
    def rows(data):
        (copy := tmp_path / f"{len(os.listdir(tmp_path))}.db").write_bytes(data)
        with contextlib.closing(sqlite3.connect(copy)) as db:
            assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
            return db.execute("select count(*) from t").fetchone()[0]

    def step(code, count):
        ran = session.run(code)
        assert ran["warnings"] == [] and rows(content(session, "a.db")) == count, code
        (link,) = (each["url"] for each in ran["artifacts"] if each["name"] == "a.db")
        assert rows(httpx.get(link, trust_env=False).content) == count, code
        assert listed(session)["a.db"] == len(content(session, "a.db"))

    insert = "db.executemany('insert into t values (randomblob(3000))', [()] * 100)"
    step(
        "import sqlite3; db = sqlite3.connect('a.db'); db.execute('pragma journal_mode=wal')\n"
        f"db.execute('create table t (x)'); {insert}; db.commit()",
        100,
    )
    # A reader of the older state keeps a checkpoint from moving these rows.
    reading = "reader = sqlite3.connect('a.db').execute('select * from t')"
    step(f"{reading}; {insert}; db.commit()", 200)
    step(
        f"reader.connection.close(); db.execute('pragma wal_checkpoint'); {insert}; db.commit()",
        300,
    )
    step("db.execute('delete from t where rowid > 50'); db.commit(); db.execute('vacuum')", 50)
    session.run(f"db.execute('pragma cache_size=1'); {insert}")
    assert rows(content(session, "a.db")) == 50

    fork = session.fork()
    client.delete(session.path, params={"purge": True})
    fork.do("restart")
    assert rows(content(fork, "a.db")) == 50
    count = "import sqlite3; sqlite3.connect('a.db').execute('select count(*) from t').fetchone()"
    assert fork.value(count) == "(50,)"
    client.put(url(fork, "a.db"), content="replaced")
    assert content(fork, "a.db") == b"replaced"


def test_the_files_of_a_cell_that_crashes_are_kept_and_those_of_a_killed_one_are_named(client):
    session = client.session(limits={"memory_mb": 256})
    ran = session.run("import ctypes; open('result', 'w').write('r'); ctypes.string_at(0)")
    assert (ran["status"], [each["name"] for each in ran["artifacts"]]) == ("crashed", ["result"])
    assert session.value("open('result').read()") == "'r'"
    ran = session.run("open('result', 'w').write('lost'); hog = b'x' * (2 << 30)")
    assert ran["status"] == "out_of_memory" and "The sandbox was killed" in ran["feedback"]
    assert content(session, "result") == b"r"


def test_the_files_of_a_kernel_that_exits_between_cells_are_kept(client, session):
    session.run(
        "import os, threading, time\ndef work():\n"
        "    while not os.path.exists('go'): time.sleep(0.02)\n"
        "    open('late', 'w').write('late'); os._exit(1)\n"
        "threading.Thread(target=work).start()"
    )
    client.put(url(session, "go"), content="")
    eventually(lambda: "late" in listed(session))
    assert session.value("open('late').read()") == "'late'"


def test_a_models_tools_write_through_links_and_reach_any_name(client):
    chat = Chat(client)
    code = r"import os; open('a', 'w').write('one'); os.link('a', b'\xff'); os.symlink('a', 'link')"
    session = Session(client, chat.run(code)["session_id"])
    wrote = chat.finished(chat.ask("POST", "file", path=r"\xff", content="two"))
    assert [each["name"] for each in wrote["artifacts"]] == [r"\xff", "a"]
    assert chat.ask("GET", "file", path="link")["text"] == "two"
    assert session.value("os.stat('a').st_nlink") == "2"
