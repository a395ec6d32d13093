"""A release stores some of everything and stops. This checkout then starts on the same stores."""

import copy
import functools
import hashlib
import json

import pytest
import schemathesis
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from websockets.exceptions import ConnectionClosed

from kernelgate.store import tables
from tests.cluster.fleet import Cluster
from tests.gateway.librechat.calls import User
from tests.harness import (
    KERNELGATE,
    Client,
    Server,
    Session,
    free_port,
    kernelgate,
    receive_until,
    refusal,
)
from tests.release import FIRST, SECOND, Release
from tests.runs import calls
from tests.upgrade import documents, second_release
from tests.upgrade.stored import CODE, UPLOAD, fetch, fill

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def release_named(tmp_path_factory):
    return functools.cache(functools.partial(Release, tmp_path_factory.mktemp("releases")))


@pytest.fixture(
    scope="module",
    params=[(name, store) for name in (FIRST, SECOND) for store in ("sqlite", "postgresql")],
    ids="-".join,
)
def stored(request, release_named, tmp_path_factory):
    name, store = request.param
    release, kind = release_named(name), Server if store == "sqlite" else Cluster
    # With Python prepared at the start, its checkpoints share pages with the release's template.
    # The release builds only that one if notebooks have the usual disk.
    prepared = {"pool__languages": ["python"], "interactive_limits__disk_mb": 256}
    server = kind(tmp_path_factory.mktemp("upgraded"), release.command, **prepared)
    # Links and OAuth tokens name the server's address.
    server.words = ("serve", f"--port={free_port()}")
    processes = [server.worker, server] if kind is Cluster else [server]
    try:
        server.start()
        # The first release has a session wait for its template, and the second does not.
        if name != FIRST:
            server.await_templates()
        stored = fill(server, release, CODE if kind is Server else ["python"])
        if name != FIRST:
            stored.more = second_release.fill(server)
        for process in processes:
            # A cluster's own `stop` would also take its database away.
            assert Server.stop(process) == 0, server.log
            process.command = KERNELGATE
        stored.server = server.start(pool__languages=[], pool__templates=False)
        stored.client = stored.fork.client
        if name == SECOND:
            stored.client.event_hooks = {"response": [checker(stored.documents)]}
        # Read now, before any test has changed a session.
        paths = [*stored.answers, *stored.descriptions]
        stored.answers_now = {path: stored.client.get(path).json() for path in paths}
        yield stored
    finally:
        code = server.stop()
    assert code == 0 and "Traceback" not in server.log, server.log


def checker(released):
    """Holds every reply that these tests get to the last release's OpenAPI documents."""
    schemas = [schemathesis.openapi.from_dict(document) for document in released.values()]

    def check(reply):
        reply.read()
        for schema in schemas:
            request = reply.request
            if operation := schema.find_operation_by_path(request.method, request.url.path):
                operation.validate_response(reply)

    return check


def as_known(now, before):
    """`now`, without the fields that were added since `before`, and with no link's signature."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {name: as_known(now[name], before[name]) for name in now if name in before}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return [*map(as_known, now, before)]
    return now.partition("?owner=")[0] if isinstance(now, str) else now


def database(server):
    if url := server.settings.get("database_url"):
        url = url.replace("postgresql:", "postgresql+psycopg:")
    else:
        url = f"sqlite:///{server.data / 'kernelgate.db'}"
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect()


def test_the_migrations_lead_to_the_declared_schema(stored):
    with database(stored.server) as db:
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []


def test_history_output_listings_the_notebook_and_the_run_read_as_they_did(stored):
    for path, before in stored.answers.items():
        assert as_known(stored.answers_now[path], before) == as_known(before, before), path
    for path, before in stored.descriptions.items():
        asleep = before | {"state": "hibernated"}
        assert as_known(stored.answers_now[path], before) == asleep, path
    with stored.notebook.stream() as socket:
        assert receive_until(socket, "execution_done")[-1]["content"]["id"] == stored.plotted["id"]
    assert calls.output(stored.client, "print(7 * 7)") == "49\n"


def test_keys_keep_their_policy_their_audit_trail_and_their_revocation(stored):
    server = stored.server
    assert json.loads(server.admin("keys", "policy", "alice"))["limits"]["memory_mb"] == 400
    audit = server.admin("audit", "--key", "alice").splitlines()
    assert stored.audit and set(stored.audit) <= set(audit)
    refusal(Client(server.url, stored.revoked_key).get("/v1/sessions"), 401, "unauthorized")
    refusal(server.client.get(stored.fork.path), 404, "not_found")


def test_links_tokens_and_cookies_that_were_handed_out_stay_valid(stored):
    assert {url: fetch(url) for url in stored.links} == stored.links

    app = stored.app
    assert app.status(stored.tokens["access_token"]) == 200
    assert app.status(app.refresh(stored.tokens).json()["access_token"]) == 200
    assert app.status(app.tokens()["access_token"]) == 200

    path = f"{stored.notebook.path}/files/from-the-page"
    assert stored.browser.put(path, content=b"x").status_code == 403
    reply = stored.browser.put(path, content=b"x", headers={"X-XSRF-Token": stored.xsrf})
    assert reply.status_code == 201


def test_a_conversation_goes_on_and_an_idempotency_key_still_runs_nothing(stored):
    assert stored.notebook.run(**stored.keyed)["id"] == stored.plotted["id"]
    result = stored.chat.run("said + ' and after'")
    assert result["session_id"] == stored.notebook.id
    assert "'before and after'" in result["feedback"]


@pytest.mark.release(FIRST)
def test_the_languages_of_a_conversation_begin_to_share_their_files(stored):
    # Its languages each had files of their own, and both had an a.csv.
    read = "[open(name).read() for name in ('a.csv', 'a (javascript).csv', 'b.csv')]"
    assert stored.notebook.value(read) == "['1,2', '3', '3']"
    stored.notebook.value("__import__('os').remove('b.csv')")
    found = stored.sibling.run("require('fs').readdirSync('.').filter(n => /csv/.test(n)).join()")
    assert found["result"] == "'a (javascript).csv,a (python).csv,a.csv'"
    assert "now share their files" in found["warnings"][0]


def test_a_fork_wakes_with_its_own_state(stored):
    woken = stored.fork.run("print(kept, open('note.txt').read()); drawn")
    assert (woken["stdout"], woken["kernel_state"]) == ("101 one\n", "kept")
    assert woken["result"] == stored.sessions["python"].drawn


@pytest.mark.any_store
def test_an_old_kernel_passes_no_false_check_and_its_forks_are_reseeded(stored):
    client = stored.client
    session = stored.fork.fork()
    candidates = ["value = None", "value = 0", "value = True"]
    tried = client.finish(session.do("try", candidates=candidates, check="value", keep="none"))
    assert [attempt["passed"] for attempt in tried["attempts"]] == [False, False, True]
    session.value("import random")
    forks = [Session(client, each["id"]) for each in session.do("forks", count=2)["sessions"]]
    assert len({each.value("random.random()") for each in (session, *forks)}) == 3
    for each in (session, *forks):
        client.delete(each.path, params={"purge": True})


@pytest.mark.release(FIRST)
@pytest.mark.any_store
def test_each_feature_that_an_old_guest_lacks_says_to_restart_and_harms_nothing(stored):
    client, session = stored.client, stored.fork
    for reply in (
        client.patch(session.path, json={"env": {"A": "1"}}),
        client.patch(session.path, json={"secrets": {"A": "a secret"}}),
        stored.chat.send("POST", "file", session_id=session.id, path="a", content=""),
        client.get(session.do("ports", port=8000)["url"]),
    ):
        assert "restart" in refusal(reply, 409, "needs_restart")["message"].lower()
    with (
        client.socket(f"{session.path}/terminal") as socket,
        pytest.raises(ConnectionClosed) as end,
    ):
        socket.recv(60)
    assert (end.value.rcvd.code, end.value.rcvd.reason[:19]) == (1008, "restart the session")
    assert session.get("/commands") == {"commands": []}
    old = session.run("kept", checkpoint=True)
    assert old["result"] == "101"

    fork = session.fork()
    fork.do("restart")
    client.patch(fork.path, json={"env": {"A": "1"}}).raise_for_status()
    show = "__import__('os').getenv('A', 'unset')"
    assert fork.value(show) == "'1'"
    fork.do("rollback", version=old["version"])
    back = fork.run(f"kept, {show}")
    assert back["result"] == "(101, 'unset')" and "Restart the session" in back["warnings"][0]
    client.delete(fork.path)


@pytest.mark.parametrize("language", CODE)
def test_a_sleeping_session_wakes_whole_and_goes_on_working(stored, language):
    client, code, before = stored.client, CODE[language], stored.sessions[language]
    session = before.session

    def state(session):
        """The variable, and the note as the kernel and as the store have it."""
        read = session.run(code["read"].format("note.txt"))
        assert client.get(f"{session.path}/files/note.txt").text + "\n" == read["stdout"]
        return session.value("kept"), read["stdout"].strip()

    def files():
        return {file["path"] for file in session.get("/files")["files"]}

    assert client.get(f"{session.path}/files/in/große.bin").content == UPLOAD
    woken = session.run("drawn")
    assert (woken["result"], woken["kernel_state"]) == (before.drawn, "kept")
    assert (woken["warnings"], woken["artifacts"]) == ([], [])
    assert state(session) == ("2", "two")

    client.put(f"{session.path}/files/new.txt", content=b"uploaded").raise_for_status()
    assert session.run(code["read"].format("new.txt"))["stdout"] == "uploaded\n"
    session.value(code["remove"].format("new.txt"))
    (artifact,) = session.run(code["write"].format("note.txt", "six"))["artifacts"]
    assert fetch(artifact["url"]) == b"six"
    assert files() == {"in/große.bin", "note.txt"}
    late = session.run(code["set"].format(6), checkpoint=True)["version"]

    running = session.start(code["wait"])
    session.do("interrupt")
    assert client.finish(running)["status"] == "interrupted"
    assert state(session) == ("6", "six")

    session.do("rollback", version=before.early)
    assert state(session) == ("1", "one")
    fork = session.fork(version=late)
    assert state(fork) == ("6", "six")
    fork.do("hibernate")

    session.value(code["set"].format(7))
    assert session.do("hibernate")["state"] == "hibernated"
    assert state(session) == ("7", "one")
    assert session.value("drawn") == before.drawn

    # A restart moves it to today's guest, which gets the files that the release stored.
    if stored.release.name == FIRST:
        for background in (False, True):
            reply = session.post("commands", command="true", background=background)
            refusal(reply, 409, "needs_restart")
    session.do("restart")
    assert session.do("commands", command="true", wait_s=40)["exit_code"] == 0
    session.value(code["begin"])
    assert state(session) == ("0", "one")
    assert client.get(f"{session.path}/files/in/große.bin").content == UPLOAD
    session.do("hibernate")


@pytest.mark.release(SECOND)
def test_each_version_of_a_file_that_shares_chunks_with_another_is_whole(stored):
    session, url = stored.more.chunked, f"{stored.more.chunked.path}/files/table.bin"
    digest = "import hashlib; print(hashlib.sha256(open('table.bin', 'rb').read()).hexdigest())"
    for version, content in reversed(stored.more.contents.items()):
        session.do("rollback", version=version)
        assert session.client.get(url).content == content
        assert session.run(digest)["stdout"].strip() == hashlib.sha256(content).hexdigest()
    session.do("hibernate")


@pytest.mark.release(SECOND)
def test_variables_and_secrets_are_still_set_and_secrets_still_hidden(stored):
    session, (present, removed) = stored.more.busy, second_release.SECRETS
    assert session.get()["env"] == {"REGION": "north"}
    show = "print(os.environ['REGION'], os.environ['TOKEN'], os.environ['TOKEN'][::-1], removed)"
    assert session.run(show)["stdout"] == f"north [redacted] {present[::-1]} [redacted]\n"
    assert session.value("removed[::-1]") == repr(removed[::-1])

    session.client.patch(session.path, json={"secrets": {"TOKEN": "a-new-one"}}).raise_for_status()
    ran = session.do("commands", command="echo $TOKEN ${#TOKEN} $REGION", wait_s=40)
    assert ran["stdout"] == "[redacted] 9 north\n"


@pytest.mark.release(SECOND)
def test_sessions_still_share_their_files(stored):
    session, partner = stored.more.busy, stored.more.partner
    assert partner.value("open('shared.txt').read()") == "'from the first'"
    partner.value("open('shared.txt', 'w').write('from the second')")
    assert session.value("open('shared.txt').read()") == "'from the second'"
    partner.do("hibernate")


@pytest.mark.release(SECOND)
@pytest.mark.any_store
def test_an_old_relay_gets_copies_of_the_kinds_of_file_that_it_cannot_make(stored):
    old = stored.more.busy
    new = old.client.session(share_files_with=old.id)
    new.value(
        r"import os; os.mkdir('kinds', 0o700); open(b'kinds/\xff', 'w').write('x'); "
        r"os.link(b'kinds/\xff', 'kinds/hard'); os.truncate('kinds/hard', 200_000); "
        "os.mkfifo('kinds/pipe')"
    )
    ran = old.run(
        r"{open(n, 'rb').read() for n in (b'kinds/\xff', 'kinds/hard')} == {b'x' + bytes(199_999)}"
    )
    assert ran["result"] == "True" and "'kinds/pipe' could not be put" in ran["warnings"][0]
    kinds = "import stat; [stat.filemode(os.stat(n).st_mode) for n in ('kinds', 'kinds/pipe')]"
    assert (
        new.value(f"{kinds}, os.stat('kinds/hard').st_nlink") == "(['drwx------', 'prw-r--r--'], 2)"
    )
    assert old.client.delete(f"{new.path}/files/kinds").is_success
    old.client.delete(new.path, params={"purge": True})
    assert old.run("import os; assert not os.path.exists('kinds')")["warnings"] == []


@pytest.mark.release(SECOND)
def test_a_background_command_goes_on_and_a_repeated_command_runs_nothing(stored):
    more = stored.more
    for request, first in ((second_release.WAITER, more.waiter), (second_release.NOTE, more.note)):
        assert more.busy.post("commands", **request).json()["id"] == first["id"]
    assert more.busy.value("open('log').read()") == "'noted with 10\\n'"
    more.busy.value("open('go', 'w').close()")
    ended = more.busy.get(f"/commands/{more.waiter['id']}", wait_s=40)
    assert (ended["status"], ended["stdout"]) == ("ok", "before\nafter\n")


@pytest.mark.release(SECOND)
def test_the_env_of_a_stored_command_is_encrypted_and_still_replayed(stored):
    session, key = stored.more.replayed, second_release.COMMAND_KEY
    with database(stored.server) as db:
        assert key not in str(db.execute(tables.executions.select()).all())
    exported = json.dumps(session.get("/notebook"))
    assert "${API_KEY?}" in exported and key not in exported
    assert session.do("rollback", version=1, replay=True)["replayed"] == [1]
    assert session.value("open('log').read()") == "'noted with 10\\n'"
    session.do("hibernate")


@pytest.mark.release(SECOND)
def test_e2b_sandboxes_and_snapshots_wake_with_their_variables_files_and_commands(stored):
    server, more = stored.server, stored.more
    control, sandbox_id = second_release.e2b_control(server), more.sandbox["sandboxID"]
    described = control.get(f"/sandboxes/{sandbox_id}").json()
    assert (described["state"], described["metadata"]) == ("paused", {"owner": "alice"})
    control.post(f"/sandboxes/{sandbox_id}/connect", json={"timeout": 600}).raise_for_status()
    copy = control.post("/v2/sandboxes", json={"templateID": "kept"}).raise_for_status().json()
    # The first is reached with the token that the release gave out.
    for sandbox in (more.sandbox, copy):
        inside = second_release.e2b_inside(server, sandbox)
        assert second_release.e2b_printed(inside, "print(n, os.environ['MODE'])") == "10 test\n"
        assert inside.get("/files", params={"path": "a.txt"}).text == "written"
        (process,) = inside.post("/process.Process/List", json={}).json()["processes"]
        assert process["tag"] == "sleeper"
        control.delete(f"/sandboxes/{sandbox['sandboxID']}").raise_for_status()


@pytest.mark.release(SECOND)
def test_librechat_still_has_its_uploads_and_what_its_programs_made(stored):
    more = stored.more
    with User(stored.server, stored.server.client.token) as user:
        assert user.download(more.upload).content == UPLOAD
        assert user.download(more.made).content == b"made\n"
        ran = user.run("wc -c < in.bin; cat out.txt", files=[more.upload, more.made])
        assert ran["stdout"] == f"{len(UPLOAD)}\nmade\n"


@pytest.mark.any_store
@pytest.mark.release(SECOND)
def test_the_released_openapi_documents_still_describe_the_server(stored):
    for path, released in stored.documents.items():
        assert [*documents.breaks(released, stored.client.get(path).json())] == []

    released = stored.documents["/openapi.json"]
    broken = copy.deepcopy(released)
    schemas = broken["components"]["schemas"]
    schemas["Session"]["properties"]["state"]["enum"].append("new")
    del schemas["ForkRequest"]["properties"]["replay"]
    found = "\n".join(documents.breaks(released, broken))
    assert "reply 200.state: the enum" in found and "request.replay: it is gone" in found


def test_the_release_still_opens_its_data_after_a_restore_from_it(release_named, tmp_path):
    release, old, new = release_named(FIRST), tmp_path / "old", tmp_path / "new"
    release.run("-m", "kernelgate", "keys", "create", "alice", "--data-dir", old)
    restored = kernelgate("restore", old, "--data-dir", new)
    assert restored.returncode == 0, restored.stderr
    assert "alice" in kernelgate("keys", "list", "--data-dir", new).stdout
    assert "alice" in release.run("-m", "kernelgate", "keys", "list", "--data-dir", old)
