import hashlib
import json
import sqlite3
import time
import uuid

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kernelgate.store import audit, tables
from kernelgate.store.store import Store
from tests.harness import Client, eventually


def test_the_audit_record_says_who_ran_what_and_outlasts_a_purge(server, new_key):
    key = new_key()
    user = {"Openai-Ephemeral-User-Id": "ada"}
    ran = key.post("/plugin/execute", json={"code": "1 / 0"}, headers=user).json()
    run = key.post("/v1/runs", json={"code": "pass", "wait_s": 40}).json()
    key.get(f"/v1/runs/{run['id']}", params={"wait_s": 40})
    server.admin("sessions", "end", "--purge", ran["session_id"])
    assert key.get(f"/v1/sessions/{ran['session_id']}").status_code == 404

    entries = server.audit(key)
    assert [(entry["action"], entry["outcome"]) for entry in entries] == [
        ("key", "created"),
        ("session", "created"),
        ("cell", "error"),
        ("run", "queued"),
        ("run", "ok"),
        ("session", "ended"),
        ("session", "purged"),
    ]
    cell = entries[2]
    assert (cell["key"], cell["user"], cell["session"]) == (key.name, "ada", ran["session_id"])
    assert cell["code_sha256"] == hashlib.sha256(b"1 / 0").hexdigest()


def test_the_database_refuses_to_change_the_audit_record(tmp_path):
    store = Store.embedded(tmp_path)
    store.db.write_now(audit.add, None, "cell", "ok")
    old = {"at": time.time() - 400 * 86400, "action": "old", "outcome": "", "details": {}}
    store.db.write_now(lambda db: db.execute(tables.audit.insert(), old))
    with sqlite3.connect(tmp_path / "kernelgate.db") as db:
        for statement in ("UPDATE audit SET outcome = 'error'", "DELETE FROM audit"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                db.execute(statement)
    store.db.write_now(audit.expire, time.time() - 365 * 86400)
    assert [entry.action for entry in store.db.read_now(audit.page, 0, None, 0)] == ["cell"]
    store.close()


def test_logs_are_json_with_the_requests_id_and_no_key(server, new_key):
    key, request_id = new_key(), uuid.uuid4().hex
    path = f"/v1/sessions/{key.token}?token={key.token}"
    assert key.get(path, headers={"X-Request-Id": request_id}).headers["X-Request-Id"] == request_id
    eventually(lambda: request_id in server.log)
    [line] = [json.loads(line) for line in server.log.splitlines() if request_id in line]
    assert (line["status"], line["level"], line["request_id"]) == (404, "info", request_id)
    assert key.token not in server.log


def test_metrics_are_the_operators_and_count_what_happened(own_server):
    server = own_server(metrics_token="for-the-scraper")
    session = server.client.session()
    session.run("import time; time.sleep(60)", timeout_s=0.2, checkpoint=True)
    session.start("print('.', flush=True); time.sleep(60)")
    session.submit("1")
    assert server.new_key().get("/metrics").status_code == 403
    assert Client(server.url, "wrong").get("/metrics").status_code == 401
    assert server.client.get("/metrics").status_code == 200

    families = text_string_to_metric_families(
        Client(server.url, "for-the-scraper").get("/metrics").text
    )
    seen = {
        (s.name.removeprefix("kernelgate_"), *s.labels.values()): s.value
        for f in families
        for s in f.samples
    }
    assert seen["kills_total", "timeout"] == seen[("queue_depth",)] == seen[("sandboxes",)] == 1
    assert seen["checkpoint_seconds_count", "stored"] == 1 and seen[("checkpoint_bytes_total",)] > 0
    assert seen["request_seconds_count", "POST", "/v1/sessions", "201"] == 1
    assert seen[("queue_seconds_count",)] == 2 and seen["pool_warm", "python"] == 0

    assert f"{session.id}\tadmin\tpython\tbusy" in server.admin("sessions", "list")
    server.admin("sessions", "end", session.id)
    assert (session.get()["end_reason"], session.submit("1").status_code) == ("operator", 410)
