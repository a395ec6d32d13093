import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.librechat.calls import User
from tests.harness import Session

C = '#include <stdio.h>\nint main(int n, char **v) { fputs(v[1], fopen("out", "w")); puts("ran"); }'
PROGRAMS = {
    "js": "require('fs').writeFileSync('out', process.argv[2]); console.log('ran')",
    "ts": "import fs from 'fs'; const a: string = process.argv[2]; fs.writeFileSync('out', a); console.log('ran')",
    "go": 'package main\nimport ("fmt"; "os")\nfunc main() { os.WriteFile("out", []byte(os.Args[1]), 0o644); fmt.Println("ran") }',
    "c": C,
    "cpp": C,
    "java": 'import java.nio.file.*;\npublic class Job { public static void main(String[] a) throws Exception { Files.writeString(Path.of("out"), a[0]); System.out.println("ran"); } }',
}


@pytest.mark.parametrize("lang", PROGRAMS)
def test_a_whole_program_gets_its_arguments_and_leaves_only_its_own_files(user, lang):
    argument = "it's $(a) `b`\n*"
    result = user.run(PROGRAMS[lang], lang, args=[argument])
    assert (result["stdout"], result["stderr"], result["code"]) == ("ran\n", "", 0)
    [made] = result["files"]
    assert (made["name"], user.download(made).text) == ("out", argument)
    assert all(re.fullmatch(r"[\w-]{21}", id) for id in (made["id"], result["session_id"]))


def test_a_call_has_the_files_that_it_names_and_cannot_change_their_stored_copies(user):
    files = user.upload({"main.py": b"def twice(n): return 2 * n", "données/n": b"21"})
    files += user.upload({"skill/a.md": b"fixed"}, "/upload/batch", read_only="true")
    code = (
        "import os, main\nn = main.twice(int(open('données/n').read()))\n"
        "open('données/n', 'w').write(str(n)); open('skill/a.md', 'w').write('no'); os.remove('main.py')"
    )
    lost = {"id": "x" * 21, "storage_session_id": "y" * 21, "name": "lost.csv"}
    result = user.run(code, "py", files=[*files, lost, {**files[0], "name": "../up"}])
    [made] = result["files"]
    assert (made["name"], user.download(made).text) == ("données/n", "42")
    assert result["deleted_files"] == ["main.py"]
    assert "'lost.csv' was not attached" in result["stderr"] and "'../up' was" in result["stderr"]
    assert user.download(files[1]).text == "21"
    assert user.run("ls; cat n", files=[{**made, "name": "n"}])["stdout"] == "n\n42"


def test_a_runtime_keeps_files_and_its_calls_are_versions_that_roll_back(chat_server, user):
    hint = {"runtime_session_hint": "one"}
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda n: user.run(f"echo {n} >{n}", **hint), "ab")
    assert first["runtime_session_id"] == second["runtime_session_id"]
    changed = user.run("echo changed >a; rm b", files=first["files"] + second["files"], **hint)
    assert (changed["runtime_status"], changed["deleted_files"]) == ("reused", ["b"])
    assert user.download(first["files"][0]).text == "a\n"

    session = Session(chat_server.owner, changed["runtime_session_id"])
    assert "echo changed >a; rm b" in session.versions()[2]["code"]
    session.do("rollback", version=2, replay=True)
    assert user.run("cat a b", files=changed["files"], **hint)["stdout"] == "a\nb\n"

    chat_server.owner.delete(session.path)
    renewed = user.run("cat *", files=changed["files"], **hint)
    assert (renewed["runtime_status"], renewed["stdout"]) == ("new", "changed\n")
    assert "was reset" in renewed["stderr"]


def test_a_file_is_read_exactly_or_in_a_way_that_stops_an_edit(chat_server, user):
    exact = "it's\r\n\x1b[1m[redacted] é"
    files = {"it's": exact.encode(), "secret": f"a {chat_server.secret}".encode()}
    files |= {"long": b"line\n" * 20_000, "latin": b"caf\xe9"}
    call = {"files": user.upload(files), "runtime_session_hint": "edits"}
    assert user.run("cat '/mnt/data/it'\\''s'", **call)["stdout"] == exact
    for name, shown in (("secret", "a [redacted]"), ("long", "line\n"), ("latin", "caf")):
        result = user.run(f"cat '{name}'", **call)
        assert result["stdout"] == "" and "must not be written back" in result["stderr"]
        assert shown in result["stderr"] and chat_server.secret not in result["stderr"]


def test_a_runtime_keeps_its_edits_to_attached_files_until_another_file_is_attached(user):
    def run(code, files):
        return user.run(code, files=files, runtime_session_hint="attached")

    originals = {".env": b"a", "data": b"a"}
    files = user.upload(originals)
    [edited] = run("printf b | tee -a .env data", files)["files"]
    assert run("cat .env data", files)["stdout"] == "abab"
    assert run("cat .env data", [user.upload(originals)[0], edited])["stdout"] == "abab"
    assert run("cat .env data", user.upload({".env": b"c", "data": b"d"}))["stdout"] == "cd"
    assert run("cat .env data; rm .env", [files[0], edited])["stdout"] == "aab"
    assert run("cat .env", files[:1])["stdout"] == "a"


def test_empty_folders_hidden_files_and_modes_go_from_call_to_call(user):
    files = user.upload({".config/a": b"1"})
    script = "mkdir -p out/empty gone .git; touch .git/HEAD; echo 2 >> .config/a; echo ls > .run"
    first = user.run(f"{script}; chmod +x .run", files=files)
    returned = {file["name"]: file for file in first["files"]}
    assert sorted(returned) == [".config/a", ".run", "gone/.dirkeep", "out/empty/.dirkeep"]
    assert first["stderr"] == "Not kept for the next call: '.git'.\n"
    assert user.download(returned["gone/.dirkeep"]).content == b""
    second = user.run("rmdir gone; ./.run; find out; cat .config/a", files=first["files"])
    assert (second["stdout"], second["stderr"]) == ("out\nout\nout/empty\n12\n", "")
    assert (second["files"], second["deleted_files"]) == ([], ["gone/.dirkeep"])


def test_a_model_is_told_of_every_bound_and_sees_no_secret(chat_server, user):
    hint = {"runtime_session_hint": "bounds"}
    result = user.run(f"echo {chat_server.secret}; seq 100000; touch {{1..90}}", **hint)
    assert result["status"] == "OL" and len(result["stdout"]) < 60_000
    assert chat_server.secret not in result["stdout"] and result["stdout"].endswith("100000\n")
    assert len(result["files"]) + result["artifact_truncation"]["skipped_count"] == 90

    long = f"print(len({'x' * 200_000!r}))"
    assert user.run(long, "py", **hint)["stdout"] == "200000\n"
    assert "over the limit" in user.run("#" * (2**20 + 1), **hint)["stderr"]
    assert "mining-pool" in user.run("echo stratum+tcp://pool.example:1", **hint)["stderr"]
    assert "Timeout" in user.run("sleep 20", timeout=1000, **hint)["stderr"]
    assert "error" in user.run("int main( {", "c", **hint)["stderr"]
    assert user.post("/exec", json={"lang": "py"}).status_code == 422


def test_the_keys_limits_hold_for_a_call_and_an_upload(chat_server):
    key = chat_server.new_key(limits__timeout_s=1, limits__disk_mb=1, storage_mb=2)
    with key, User(chat_server, key.token) as user:
        assert "time" in user.run("sleep 600")["stderr"].lower()
        large = bytes(2 << 20)
        assert user.post_form({"small": b"", "large": large}).status_code == 413
        batch = user.post_form({"large": large, "small": b"1"}, "/upload/batch").json()
        assert [file["status"] for file in batch["files"]] == ["error", "success"]
        assert (batch["message"], batch["failed"]) == ("partial_success", 1)
        assert [each["state"] for each in key.get("/v1/sessions").json()["sessions"]] == [
            "ended"
        ] * 2
