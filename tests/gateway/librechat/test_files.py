import hashlib
import os
from datetime import UTC, datetime, timedelta

import pytest

from kernelgate.errors import Refusal
from kernelgate.gateway.multipart import Form
from tests.gateway.librechat.calls import User, ids
from tests.harness import eventually, refusal


def test_an_upload_is_stored_once_however_many_calls_use_it_and_goes_when_deleted(chat_server):
    content = os.urandom(3 << 20)
    with chat_server.new_key(storage_mb=5) as key, User(chat_server, key.token) as user:
        large, empty = user.upload({"large.bin": content, "empty": b""})
        for _ in range(2):
            assert user.run("cat * | wc -c", files=[large, empty])["stdout"] == f"{3 << 20}\n"
        assert user.download(large).content == content
        storage_id = large["storage_session_id"]
        described = user.get(f"/sessions/{storage_id}/objects/{large['id']}").json()
        assert datetime.now(UTC) - datetime.fromisoformat(described["lastModified"]) < timedelta(1)
        assert (described["etag"], described["size"]) == (hashlib.md5(content).hexdigest(), 3 << 20)

        *calls, upload = (each["id"] for each in key.get("/v1/sessions").json()["sessions"])
        assert user.delete(f"/files/{ids(large)}").status_code == 204
        refusal(user.download(large), 404, "not_found")
        assert [each["id"] for each in user.get(f"/files/{storage_id}").json()] == [empty["id"]]
        user.delete(f"/files/{ids(empty)}")
        refusal(key.get(f"/v1/sessions/{upload}"), 404, "not_found")
        assert key.get(f"/v1/sessions/{calls[0]}/files/large.bin").content == content


def test_files_expire_and_leave_nothing(own_server):
    server = own_server(librechat__retention_s=2)
    with User(server, server.client.token) as user:
        eventually(lambda: user.post_form({"a": b"some bytes"}).is_success)
        eventually(lambda: not server.client.get("/v1/sessions").json()["sessions"])
        eventually(lambda: not server.blobs())


def test_what_is_no_form_with_a_file_is_refused(user):
    assert "multipart" in refusal(user.post("/upload", json={}), 400, "bad_request")["message"]
    assert refusal(user.post_form({"../up": b""}), 422, "invalid_field")["field"] == "path"


def part(name, content=b"", filename=None, padding=""):
    named = f'; filename="{filename}"' if filename else ""
    headers = f'X-Padding: a{padding}\r\nContent-Disposition: form-data; name="{name}"{named}'
    return f"--b\r\n{headers}\r\n\r\n".encode() + content + b"\r\n"


async def read(body, size):
    async def chunks():
        for start in range(0, len(body), size):
            yield body[start : start + size]

    form, found = Form("multipart/form-data; boundary=b", chunks(), max_parts=10), []
    while each := await form.next_part():
        content = b"".join([data async for data in form.content()]) if each.filename else None
        found.append((each.name, each.filename, content))
    return found


@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_a_form_reads_alike_however_it_is_cut(size):
    tricky = b"\r\n--\r\n-b\r\n--bx"
    body = part("kind", b"user") + part("file", tricky, "a/é;.csv") + part("file", b"", "b")
    expected = [("kind", None, None), ("file", "a/é;.csv", tricky), ("file", "b", b"")]
    assert await read(body + b"--b--\r\n", size) == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (part("file", b"half", "a"), "ends before"),
        (b"no boundary here", "malformed|ends before"),
        (part("a", padding="a" * 17_000), "headers are over|malformed"),
        (part("a") * 11, "parts"),
    ],
    ids=["cut off", "no form", "long header", "many parts"],
)
async def test_a_bad_form_is_refused_with_its_cause(body, cause):
    with pytest.raises(Refusal, match=cause):
        await read(body, 1000)
