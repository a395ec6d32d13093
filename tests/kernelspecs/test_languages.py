"""What Go and JavaScript sessions have in common with Python's, and an operator's own language."""

import json
import re

import pytest

from kernelgate import resources
from tests.harness import printed, receive_until

CODE = {
    "go": {
        "keep": "kept := 5",
        "change": "kept = 6",
        "spin": 'println("go"); for {}',
        "wait": 'import "fmt"; fmt.Println("waiting"); for {}',
        "exit": 'import "syscall"; syscall.Exit(3)',
        "hog": """
            var all [][]byte
            import "bytes"
            for i := 0; i < 100; i++ { all = append(all, bytes.Repeat([]byte{1}, 10<<20)) }""",
        "fork": """
            import "os/exec"
            var children []*exec.Cmd
            for len(children) < 100 {
                child := exec.Command("sleep", "60")
                if child.Start() != nil { break }
                children = append(children, child)
            }
            for _, child := range children { child.Process.Kill(); child.Wait() }
            len(children)""",
        "flood": """
            import ("os"; "strings")
            row := strings.Repeat("x", 9999) + "\\n"
            for i := 0; i < 25000; i++ { os.Stdout.WriteString(row) }
            os.Stdout.WriteString("end")""",
        "rows": 'import "fmt"\nfor n := 0; n < 20000; n++ { fmt.Println("row €😀", n) }',
        "wide": 'import ("fmt"; "strings"); fmt.Print("a" + strings.Repeat("😀", 200000))',
        "open": """
            import ("os"; "path")
            os.Mkdir("sub", 0755); os.Chdir("sub")
            os.WriteFile("letters", []byte("abcdef"), 0644)
            file, _ := os.Open("letters")
            func next() string {
                two := make([]byte, 2)
                file.Read(two)
                here, _ := os.Getwd()
                return path.Base(here) + ":" + string(two)
            }
            next()""",
        "leave": 'file.Close(); os.Remove("letters"); os.Chdir("/tmp")',
        "draw": 'import "math/rand"; rand.Int63()',
        "secrets": """
            import ("crypto/ed25519"; secure "crypto/rand"; "fmt"; "math/rand")
            bytes := make([]byte, 16)
            secure.Read(bytes)
            key, _, _ := ed25519.GenerateKey(secure.Reader)
            fmt.Printf("%d %x %x", rand.Int63(), bytes, key)""",
    },
    "javascript": {
        "keep": "var kept = 5",
        "change": "kept = 6",
        "spin": "console.error('go'); for (;;);",
        "wait": "console.log('waiting'); for (;;);",
        "exit": "process.kill(process.pid, 'SIGKILL')",
        "hog": "const all = []; for (let i = 0; i < 100; i++) all.push(Array(2e6).fill(0.5))",
        "fork": """
            const children = []
            while (children.length < 100) {
                const child = require('child_process').spawn('sleep', ['60']).on('error', () => {})
                if (!child.pid) break
                children.push(child)
            }
            await Promise.all(children.map((c) => new Promise((r) => c.on('exit', r).kill())))
            children.length""",
        "flood": """
            const row = 'x'.repeat(9999)
            for (let i = 0; i < 25000; i++) console.log(row)
            process.stdout.write('end')""",
        "rows": "for (let n = 0; n < 20000; n++) console.log('row €😀', n)",
        "wide": "process.stdout.write('a' + '😀'.repeat(200000))",
        "open": """
            import fs from 'fs'; import path from 'path'
            fs.mkdirSync('sub'); process.chdir('sub')
            fs.writeFileSync('letters', 'abcdef')
            const file = fs.openSync('letters')
            function next() {
                const two = Buffer.alloc(2)
                fs.readSync(file, two)
                return path.basename(process.cwd()) + ':' + two
            }
            next()""",
        "leave": "fs.closeSync(file); fs.rmSync('letters'); process.chdir('/tmp')",
        "draw": "Math.random()",
        "secrets": """
            import c from 'crypto'
            const aes = await crypto.subtle.generateKey(
                {name: 'AES-GCM', length: 128}, true, ['encrypt'])
            console.log(
                Math.random(), c.randomUUID(), c.randomBytes(16).toString('hex'),
                c.generateKeyPairSync('ed25519').publicKey.export({format: 'jwk'}).x,
                c.createECDH('prime256v1').generateKeys('hex'),
                (await crypto.subtle.exportKey('jwk', aes)).k)""",
    },
}
FLOOR = {"memory_mb": 32, "processes": 4, "disk_mb": 1}


@pytest.fixture(params=CODE)
def language(request):
    return request.param


@pytest.fixture
def code(language):
    return CODE[language]


@pytest.fixture
def session(client, language):
    return client.session(language=language)


def test_a_time_out_and_an_interrupt_keep_output_and_variables(session, code, language):
    session.value(code["keep"])
    state = {"go": "restored", "javascript": "kept"}[language]
    late = session.run(code["spin"], timeout_s=5)
    assert (late["status"], late["stderr"], late["kernel_state"]) == ("timeout", "go\n", state)

    running = session.start(code["wait"])
    session.do("interrupt")
    stopped = session.client.finish(running)
    assert (stopped["status"], stopped["kernel_state"]) == ("interrupted", state)
    assert session.value("kept") == "5"


def test_a_session_goes_on_after_a_crash_and_after_a_memory_hog(client, language, code):
    session = client.session(language=language, limits={"memory_mb": 64})
    session.value(code["keep"], checkpoint=True)
    for name, status in (("exit", "crashed"), ("hog", "out_of_memory")):
        ended = session.run(code[name])
        assert (ended["status"], ended["kernel_state"]) == (status, "restored")
        assert session.value("kept") == "5"


def test_at_the_floor_forks_are_refused_and_a_flood_takes_no_memory(client, language, code):
    session = client.session(language=language, limits=FLOOR)
    session.value(code["keep"])
    assert FLOOR["processes"] <= int(session.value(code["fork"])) < 30
    flood = session.run(code["flood"], timeout_s=200)
    assert (flood["status"], flood["truncated"]) == ("ok", True)
    assert flood["stdout"].endswith("x\nend")
    assert session.value("kept") == "5"


def test_a_stream_has_every_line_and_whole_characters(session, code):
    rows = "".join(f"row €😀 {n}\n" for n in range(20000))
    with session.stream() as socket:
        for name, expected in (("wide", "a" + "😀" * 200000), ("rows", rows)):
            socket.send(json.dumps({"type": "execute", "code": code[name], "timeout_s": 200}))
            whole = printed(receive_until(socket, "execution_done")) == expected
            assert whole, name


def test_rollback_and_fork_bring_back_variables_imports_files_and_directory(session, code):
    session.value(code["keep"])
    session.value(code["draw"])
    saved = session.run(code["open"], checkpoint=True)
    assert "sub:ab" in saved["result"]
    drawn = session.value(code["draw"])
    session.value(f"{code['change']}; {code['leave']}")

    fork = session.fork(version=saved["version"])
    assert session.value("kept") == "6"
    session.do("rollback", version=saved["version"])
    for each in (fork, session):
        assert each.value("kept") == "5"
        assert "sub:cd" in each.value("next()")
        assert each.value(code["draw"]) == drawn


def test_no_two_sessions_share_random_numbers_or_keys(client, language, code):
    sessions = [client.session(language=language) for _ in range(3)]
    drawn = [session.run(code["secrets"])["stdout"].split() for session in sessions]
    assert len(drawn[0]) >= 3
    assert all(len(set(values)) == 3 for values in zip(*drawn, strict=True))


def test_the_language_that_the_manual_adds_works(own_server, tmp_path):
    page = (resources.PACKAGE.parent / "kernelspecs/README.md").read_text()
    files = re.findall(r"^`(calc/[\w.]+)`[^\n]*\n\n```\w+\n(.*?)```", page, re.M | re.S)
    assert len(files) == 3
    (tmp_path / "calc").mkdir()
    for name, text in files:
        (tmp_path / name).write_text(text)
    session = own_server(kernelspecs=tmp_path).client.session(language="calculator")
    assert session.get()["language"] == "calc"
    session.value("side = 2^3", checkpoint=True)
    assert session.run("import os; os._exit(1)")["kernel_state"] == "restored"
    assert session.value("side^2") == "64"
