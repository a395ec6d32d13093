import httpx
import pytest
from openapi_spec_validator import validate


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("execute", {}, "code"),
        ("execute", {"code": 1}, "code"),
        ("execute", [], "body"),
        ("execute", {"code": "1", "language": "cobol"}, "language"),
        ("execute", {"code": "1", "conversationId": "a"}, "conversationId"),
        ("execute", {"code": "1", "conversation_id": "a\0"}, "conversation_id"),
        ("execute", {"code": "1", "timeout_s": 0}, "timeout_s"),
        ("execute", {"code": "1", "timeout_s": 10**6}, "timeout_s"),
        ("execute", {"code": "1", "wait_s": -1}, "wait_s"),
        ("sessions", {"language": "cobol"}, "language"),
        ("sessions", {"limits": {"memory_mb": 0}}, "limits.memory_mb"),
        ("sessions", {"limits": {"memory_mb": 10**30}}, "limits.memory_mb"),
        ("sessions", {"limits": {"cpus": True}}, "limits.cpus"),
        ("sessions", {"limits": {"processes": 10**6}}, "limits.processes"),
        ("sessions", {"limits": {"network": True}}, "limits.network"),
        ("sessions", {"budget": {"iterations": -1}}, "budget.iterations"),
    ],
)
def test_a_bad_field_is_named_and_makes_no_session(client, path, body, field):
    before = client.get("/v1/sessions").json()["sessions"]
    reply = client.post(f"/v1/{path}", json=body)
    assert reply.status_code == 422
    assert reply.json()["error"]["message"].startswith(f"{field}: ")
    assert len(client.get("/v1/sessions").json()["sessions"]) == len(before)


@pytest.mark.parametrize(
    "raw", [b"{", b"\xff", b'{"code": "\\ud800"}', b"[" * 100_000], ids=range(4)
)
def test_malformed_json_is_400(client, raw):
    reply = client.post("/v1/execute", content=raw)
    assert reply.status_code == 400 and "JSON" in reply.json()["error"]["message"]


def test_code_may_be_64_kb_and_no_more(client, session):
    assert session.run("#" * 65536)["status"] == "ok"
    for code in ("#" * 65537, "é" * 40_000, "#" * 9_000_000):
        reply = session.submit(code)
        assert (reply.status_code, reply.json()["error"]["code"]) == (413, "too_large")


def test_a_body_from_windows_or_from_curl_is_read(client, session):
    raw = (
        b'\xef\xbb\xbf{"code": "a = 1\\r\\na + 1",\r\n"session_id": "%s"}\r\n' % session.id.encode()
    )
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (
        client.finish(client.post("/v1/execute", content=raw, headers=form).json())["result"] == "2"
    )


def test_unknown_things_get_json_errors(client, session):
    for method, path, status in (
        ("GET", "/nothing", 404),
        ("GET", "/v1/sessions/nothing", 404),
        ("GET", "/v1/executions/nothing", 404),
        ("GET", "/v1/execute", 405),
        ("GET", f"{session.path}/versions/x", 422),
        ("GET", f"{session.path}/versions?limit=0", 422),
        ("GET", f"{session.path}/diff", 422),
    ):
        reply = client.request(method, path)
        assert (reply.status_code, set(reply.json()["error"]) >= {"code", "message"}) == (
            status,
            True,
        )


@pytest.mark.parametrize(
    ("method", "path", "status", "connection"),
    [
        ("PUT", "/v1/sessions/any/files/%ff", 400, "close"),
        ("PROPFIND", "/v1/sessions", 405, "close"),
        ("POST", "/e2b/sandboxes/%ff/pause", 400, "close"),
        ("POST", "/v1/execute", 400, None),
    ],
)
def test_an_answer_that_ends_its_connection_says_so(client, method, path, status, connection):
    reply = client.request(method, path, content="x")
    assert (reply.status_code, reply.headers.get("Connection")) == (status, connection)
    assert client.get("/v1/sessions").status_code == 200


def test_the_public_routes_need_no_key(server):
    with httpx.Client(base_url=server.url, trust_env=False) as anyone:
        assert anyone.get("/healthz").json()["status"] == "ok"
        assert "kernelgate" in anyone.get("/").text
        document = anyone.get("/openapi.json").json()
    validate(document)
    assert {"200", "202"} < set(document["paths"]["/v1/execute"]["post"]["responses"])
    # Pydantic puts the module into the names of two models that are named alike.
    assert [name for name in document["components"]["schemas"] if "__" in name] == []
