"""A program that works as a Node.js script works as a cell."""

import pytest

from tests.harness import eventually

MAIN = """
async function main() {
  await new Promise((resolve) => setTimeout(resolve, 300))
  console.log('done')
}
"""
# Each prints "done" and nothing else. They run in one session, so each must leave it fit for the next.
SCRIPTS = [
    MAIN + "if (require.main === module) { main() }",
    MAIN + "require.main === module && main().catch(console.error)\nmodule.exports = { main }",
    MAIN + "if (import.meta.url === `file://${process.argv[1]}`) main()",
    MAIN + "main().then(() => process.exit(0)); setInterval(() => {}, 50)",
    "setTimeout(() => setTimeout(() => console.log('done'), 50), 50)",
    "let n = 0; const t = setInterval(() => ++n > 2 && (clearInterval(t), console.log('done')), 20)",
    "require('fs').readFile('/etc/passwd', () => console.log('done'))",
    "require('crypto').pbkdf2('a', 'b', 1e5, 8, 'sha256', () => console.log('done'))",
    "require('child_process').exec('sleep 0.2; echo done', (_, out) => console.log(out.trim()))",
    "require('readline').createInterface({input: process.stdin}).on('close', () => console.log('done'))",
    "process.stdin.on('data', () => {}).on('end', () => console.log('done'))",
    "try { console.log('done'); process.exit() } catch { console.log('caught') }\nconsole.log('on')",
    "process.on('exit', () => console.log('done')); setInterval(() => process.exit(0), 20)",
    "#!/usr/bin/env node\n'use strict'\nconsole.log('done')\nif (true) return\nconsole.log('on')",
    """const { Worker, isMainThread, parentPort } = require('worker_threads')
    if (isMainThread) new Worker(__filename).on('message', console.log)
    else parentPort.postMessage('done')""",
    """const URL = 'http://127.0.0.1:8123/'
    const server = require('http').createServer((_, reply) => reply.end('done')).listen(8123)
    fetch(URL).then((reply) => reply.text()).then(console.log)""",
    """class Promise { then() {} }; function Map() {}; const Set = 1, { Symbol = 2 } = {}
    const same = JSON.stringify({ Set, Symbol, names: Promise.name + Map.name })
    if (same === '{"Set":1,"Symbol":2,"names":"PromiseMap"}') console.log(await 'done')""",
]


@pytest.fixture(params=["javascript", "typescript"])
def node(client, request):
    return client.session(language=request.param)


def test_all_that_a_script_prints_is_its_own_cells(node):
    wrong = []
    for script in SCRIPTS:
        done = node.run(script)
        found = (done["status"], done["stdout"], done["stderr"], done["warnings"])
        if found != ("ok", "done\n", "", []):
            wrong += [script, done["feedback"]]
    assert not wrong, "\n".join(wrong)
    assert {"Promise", "Set"} <= {each["name"] for each in done["variables"]}
    assert node.value("[Set, URL, typeof globalThis.Set]") == (
        "[ 1, 'http://127.0.0.1:8123/', 'function' ]"
    )
    assert node.run("URL()")["error"]["message"] == "URL is not a function"


def test_a_script_that_fails_fails_its_cell_and_work_that_goes_on_is_named(node):
    node.value("var kept = 5")
    for code, name, line, exit_code in [
        ("async function f() {\n await 0; nope }\nif (require.main === module) f()", "ReferenceError", 2, None),
        ("g()\nasync function g() { await 0; throw 1 }", "Error", 1, None),
        ("setTimeout(() => {\n process.exit(3) })", "ExitError", 2, 3),
        ("process.exitCode = 4", "ExitError", None, 4),
    ]:  # fmt: skip
        done = node.run(code)
        found = (done["error"]["name"], done["error"]["line"], done["exit_code"])
        assert (*found, done["kernel_state"]) == (name, line, exit_code, "kept"), done["feedback"]

    assert "pending: a timer" in node.run("setTimeout(() => {}, 1e6)")["feedback"]
    # Neither a time limit nor an interrupt fails a cell that is only waiting for such work.
    child = "const child = require('child_process').spawn('sleep', ['999'])"
    waiting = node.run(f"{child}; kept", timeout_s=3)
    assert (waiting["status"], waiting["result"]) == ("ok", "5")
    assert "pending: a child process" in waiting["feedback"]
    assert node.run("setTimeout(() => { for (;;); }, 20)", timeout_s=1)["status"] == "timeout"
    later = node.run("child.on('exit', () => process.exit(1)).signalCode")
    assert (later["result"], later["warnings"]) == ("null", [])

    node.do("commands", command=f"kill {node.value('child.pid')}")
    eventually(lambda: node.run("child.signalCode")["result"] == "'SIGTERM'")
    assert node.value("kept") == "5"


def test_a_module_is_loaded_anew_once_a_file_has_changed(node):
    files = {"a.cjs": "module.exports = require('./b.json')", "d.mjs": "export default N"}
    node.client.put(f"{node.path}/files/c.mjs", content="export { default } from './d.mjs'")
    for number in ("1", "22"):
        for name, text in (files | {"b.json": '{"n": N}'}).items():
            content = text.replace("N", number)
            node.client.put(f"{node.path}/files/{name}", content=content).raise_for_status()
        code = "import c from './c.mjs'; var a = require('./a.cjs'); [a.n, c]"
        assert node.value(code) == f"[ {number}, {number} ]"
        assert node.value("a === require('./a.cjs')") == "true"


def test_an_earlier_cells_work_neither_ends_a_cell_early_nor_fails_it(node):
    node.value("require('net').createServer().listen(0); var tick = setInterval(() => {}, 1e6)")
    hashes = "require('crypto').pbkdf2('a', 'b', 3e5, 8, 'sha256', () => console.log('done'))"
    assert node.run(hashes)["stdout"] == "done\n"
    replaces = "setTimeout(() => console.log('done'), 100); clearInterval(tick)"
    assert node.run(replaces)["stdout"] == "done\n"
    node.value("const bell = new EventTarget(); bell.addEventListener('ring', () => earlier)")
    later = node.run("process.nextTick(bell.dispatchEvent.bind(bell), new Event('ring'))")
    assert (later["status"], later["stderr"][:23]) == ("ok", "Uncaught ReferenceError")
