from tests.harness import Session, eventually, kernelgate

MARK = "a-word-that-only-this-session-knows"


def files_holding(directory, text):
    return [p for p in directory.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


def test_a_backup_of_a_running_server_restores_keys_history_files_and_variables(
    own_server, tmp_path
):
    server = own_server()
    key = server.new_key(sessions=5)
    session = key.session()
    key.put(f"{session.path}/files/upload", content="kept")
    first = session.run("x = 21", checkpoint=True)
    running = session.start("import time; x = 0; print('.', flush=True); time.sleep(600)")
    assert "Copied 1 sessions" in server.admin("backup", tmp_path / "backup")
    session.do("interrupt")

    again = kernelgate("restore", tmp_path / "backup", "--data-dir", server.data)
    assert again.returncode == 1 and "another server" in again.stderr
    server.stop()
    again = kernelgate("restore", tmp_path / "backup", "--data-dir", server.data)
    assert again.returncode == 1 and "already in use" in again.stderr

    server.data = tmp_path / "restored"
    server.admin("restore", tmp_path / "backup")
    key.base_url = server.start().url
    session = Session(key, session.id)
    assert session.get("/versions/1")["execution"] == first
    assert key.finish(running)["status"] == "lost"
    assert session.value("x * 2, open('upload').read()") == "(42, 'kept')"
    assert server.audit(key)[0]["policy"] == {"sessions": 5}


def test_retention_purges_an_ended_session_and_leaves_no_trace_of_it(own_server):
    server = own_server(retention__sessions_s=1, pool__templates=False)
    client = server.client
    session = client.session()
    session.run(f"print({MARK!r}); open('file', 'w').write({MARK!r})", checkpoint=True)
    assert len(files_holding(server.data, MARK)) >= 2
    client.delete(session.path)
    eventually(lambda: client.get(session.path).status_code == 404)
    eventually(lambda: not list(server.data.glob("blobs/*/*")))
    eventually(lambda: not files_holding(server.data, MARK))
