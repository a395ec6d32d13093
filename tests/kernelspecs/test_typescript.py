import pytest

from tests.kernelspecs.test_languages import CODE, FLOOR
from tests.kernelspecs.test_stops import interrupt

TYPES = "interface P {\n  x: number\n}\ntype Q = P[]\n"
"""Four lines that leave nothing behind."""


@pytest.fixture
def ts(client):
    return client.session(language="ts")


def test_cells_have_types_and_state_through_stops_sleep_and_undo(ts):
    for code, result in [
        (f"{TYPES}const ps: Q = [{{x: 1}}]", None),
        ("import path, {type ParsedPath, PlatformPath} from 'path'\nlet p: PlatformPath", None),
        ("path.sep + (ps[0]!.x as number)", "'/1'"),
        ("enum Color { Red, Blue }\nColor[1]", "'Blue'"),
        ("enum Color { Green }\nObject.keys(Color)", "[ '0', 'Green' ]"),
        ("class A<T> { constructor(private a: T) {} }\nnew A<number>(1)", "A { a: 1 }"),
        ("namespace N { export const n = 2 }\nN.n", "2"),
        ("const twice = (f: any) => () => 2 * f()\nclass B { @twice m() { return 4 } }\nnew B().m()", "8"),
        ("{a: 1 as const}", "{ a: 1 }"),
        ("export async function main(): Promise<string> { return `a\n${await (1)}` }\nmain()", r"'a\n1'"),
        ("import fs = require('fs'); declare const no: string; typeof fs.rm", "'function'"),
        ("const unchecked: number = 'text'; unchecked", "'text'"),
        ("type OnlyAType = 1", None),
    ]:  # fmt: skip
        done = ts.run(code)
        assert (done["status"], done["result"]) == ("ok", result), done["feedback"]
        assert not [each for each in done["variables"] if each["name"].startswith("__")]
    interrupt(ts, "console.log('in'); for (let n: number = 0; ; n++);")
    assert ts.run("ps.push({x: 2}); throw new Error()", atomic=True)["undone"]
    ts.do("hibernate")
    assert ts.value("ps satisfies Q") == "[ { x: 1 } ]"


def test_it_works_at_the_floor_and_a_flood_takes_no_memory(client):
    ts = client.session(language="ts", limits=FLOOR)
    assert ts.run("const kept: number = 5")["peak_memory_mb"] < 200
    flood = ts.run(CODE["javascript"]["flood"], timeout_s=200)
    assert (flood["status"], ts.value("kept")) == ("ok", "5")


def test_errors_are_at_the_line_that_the_user_wrote_in_cells_and_files(ts):
    library = f"{TYPES}export interface I {{}}\nexport function fail(p?: P) {{\n  return p!.x\n}}"
    for name, text in {"lib/a.ts": library, "b.ts": "export * from './lib/a.js'"}.items():
        ts.client.put(f"{ts.path}/files/{name}", content=text).raise_for_status()
    for code, name, line in [
        ("null.x", "TypeError", 1),
        ("enum E { a, b }\nconsole.log(\n  1,\n  nope,\n)", "ReferenceError", 4),
        ("namespace M {\n  export const a = 1\n  throw new RangeError()\n}", "RangeError", 3),
        ("const d = () => {}\nclass C {\n  m() {\n    nope\n  }\n  @d n() {}\n}\nnew C().m()", "ReferenceError", 4),
        ("`a\nb`\nawait Promise.reject(5)", "Error", 3),
        ("1\nlet a: = 1", "SyntaxError", 2),
        ("let a\nlet a", "SyntaxError", 2),
        ("\nimport {nope} from 'path'\nnope()", "SyntaxError", 2),
        ("import {fail, I} from './b'\nfail()", "TypeError", 2),
    ]:  # fmt: skip
        done = ts.run(TYPES + code)
        assert (done["error"]["name"], done["error"]["line"]) == (name, line + 4), done["feedback"]
        assert "/kernel/" not in done["error"]["traceback"]
    assert "line 7 of lib/a.ts" in done["feedback"]
