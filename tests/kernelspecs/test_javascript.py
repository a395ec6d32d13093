import json
from pathlib import Path

import jupyter_kernel_test
import pytest
from jupyter_kernel_test.msgspec_v5 import validate_message

from tests.harness import receive_until


@pytest.fixture
def node(client):
    return client.session(language="node")


def test_it_passes_jupyter_kernel_test(run_inside):
    files = {
        "jupyter_kernel_test/__init__.py": Path(jupyter_kernel_test.__file__),
        "jupyter_kernel_test/msgspec_v5.py": Path(__file__).with_name("inside") / "recorder.py",
    }
    report = run_inside("node_conformance.py", files)
    assert report["failed"] == []
    # It has no pager, and the server keeps the history.
    assert report["unused"] == ["test_history", "test_pager"]
    assert len(report["calls"]) > report["ran"] >= 12
    for call in report["calls"]:
        validate_message(*call)


def test_cells_await_redeclare_require_and_import(node):
    node.value("""
        require('fs').writeFileSync('a.mjs', 'export default 1; export const b = 2')
        require('fs').writeFileSync('c.js', 'module.exports = 3')""")
    for code, result in [
        ("const rate = 2", None),
        ("const rate = await Promise.resolve(3); rate * 2", "6"),
        ("class rate { x = 1 }\nnew rate", "rate { x: 1 }"),
        ("{a: 1}", "{ a: 1 }"),
        ("", None),
        ("import a, {b as c} from './a.mjs';[a, c]", "[ 1, 2 ]"),
        ("require('./c')", "3"),
        ("(await import('node:path')).sep", "'/'"),
        ("const crypto = require('crypto'); typeof crypto.createHash", "'function'"),
        ("async function main() { await 0; return 5 }\nmain()", "5"),
        ("const r = Proxy.revocable({}, {}); r.revoke(); r.proxy", "<Revoked Proxy>"),
        ("function process() {}; const Buffer = 1, setTimeout = 2; console.log('x'); 1", "1"),
    ]:
        assert node.value(code) == result, code


def test_errors_have_a_name_and_a_line(node):
    node.value("function old() { throw new RangeError('x') }")
    for code, name, line in [
        ("1\nnull.x", "TypeError", 2),
        ("\n\nold()", "RangeError", 3),
        ("function f() {\nnope\n}\nf()", "ReferenceError", 2),
        ("import a from 'fs'\n1 +* 2", "SyntaxError", 2),
        ("import {\nsep} from 'path'\nimport z from 'nope'", "Error", 3),
        ("\nawait require('fs').promises.readFile('nope')", "Error", 2),
        ("\nthrow 5", "Error", 2),
        ("const c = 1\nc = 2", "TypeError", 2),
        ("function g() { g() }\ng()", "RangeError", 1),
    ]:
        error = node.run(code)["error"]
        assert (error["name"], error["line"]) == (name, line), code
        assert "/kernel/" not in error["traceback"]


def test_an_interrupt_keeps_variables_wherever_the_cell_is_stuck(node):
    node.value("var kept = 5")
    for code in [
        "await new Promise(() => {})",
        "while (true) {}",
        "while (true) await 0",
        "await new Promise(() => setTimeout(() => { for (;;); }))",
        "await new Promise(() => setImmediate(() => { for (;;); }))",
        "/(a+)+$/.test('a'.repeat(60) + 'b')",
        "require('child_process').execSync('echo; sleep 99; sleep 99', {stdio: 'inherit'})",
    ]:
        running = node.start(code if "execSync" in code else f"console.log('in'); {code}")
        node.do("interrupt")
        stopped = node.client.finish(running)
        assert (stopped["status"], stopped["kernel_state"]) == ("interrupted", "kept"), code
        assert node.value("await new Promise(setImmediate); kept") == "5"


def test_a_stray_error_fails_its_cell_and_the_kernel_lives(node):
    for code in [
        "Promise.reject(new Error('boom')); 1",
        "await new Promise(() => setTimeout(() => { throw 'boom' }))",
    ]:
        done = node.run(code)
        assert (done["error"]["message"], done["kernel_state"]) == ("boom", "kept"), code


def test_output_displays_and_prompts_come_in_order(node):
    code = "console.log(1); console.error(2); display.html('<b>3</b>'); prompt('city? ') + '!'"
    with node.stream() as socket:
        socket.send(json.dumps({"type": "execute", "code": code}))
        events = receive_until(socket, "input_request")
        socket.send(json.dumps({"type": "input_reply", "value": "Oslo"}))
        events += receive_until(socket, "execution_done")
    shown = [e["content"] for e in events if e["type"] in ("stream", "display_data")]
    assert [each.get("name", "display") for each in shown] == ["stdout", "stderr", "display"]
    assert events[-1]["content"]["result"] == "'Oslo!'"


def test_a_reply_lists_changed_variables_without_running_user_code(node):
    def changed(code):
        return [tuple(each.values()) for each in node.run(code)["variables"]]

    node.value("let hits = 0, same = 1, list = [1]")
    traps = "const g = {get constructor() { hits++ }}, p = new Proxy({}, {get() { hits++ }})"
    assert changed(traps) == [("g", "Object", None), ("p", "Proxy", None)]
    assert changed("list.push(hits)") == [("list", "Array", "2")]
    assert changed("same = 'ab'; throw 1; const never = 1") == [("same", "string", "2")]
    assert (changed("same"), node.value("hits")) == ([], "0")
    assert len(changed("for (let n = 0; n < 30; n++) globalThis['v'.repeat(99 + n)] = n")) == 20
