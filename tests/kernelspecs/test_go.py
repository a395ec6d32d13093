import json

import pytest


@pytest.fixture
def go(client):
    return client.session(language="golang")


def failure(execution):
    assert execution["status"] == "error", execution["feedback"]
    return execution["error"]["name"], execution["error"]["line"]


def program(body, imports="fmt"):
    """The body starts on line 4."""
    names = "; ".join(f'"{name}"' for name in imports.split())
    return f"package main\nimport ({names})\nfunc main() {{\n{body}\n}}\n"


@pytest.mark.thorough
def test_output_reaches_its_own_cell_with_no_byte_count(go):
    go.value('import "fmt"')
    said = go.run('fmt.Println("go")')
    assert (said["stdout"], said["stderr"], said["result"]) == ("go\n", "", None)
    assert go.run('import "log"; log.Print("seen")')["stderr"].endswith("seen\n")
    go.value('import ("bufio"; "os"); later := bufio.NewWriter(os.Stdout)')
    assert go.run('later.WriteString("kept"); later.Flush()')["stdout"] == "kept"
    assert go.run("%cd /usr\n$pwd | tr a-z A-Z")["stdout"] == "/USR\n"
    assert go.run('Display(display.Markdown("*a*"))')["displays"] == ["*a*"]


@pytest.mark.thorough
def test_marking_lines_changes_no_meaning(go):
    for code, result in [
        ("", None),
        ('import ("io"; "os"); f, _ := os.Open("/dev/null"); io.ReadAll(f)', "[] <nil>"),
        ("// only a comment", None),
        ("var total = twice(4)\nfunc twice(n int) int { return 2 * n }\ntotal", "8"),
        ('import "strings"\nstrings.\n  ToUpper("é") +\n  `\n{`', "É\n{"),
        ("n := 0\nfunc() {\n  n++\n}()\nn", "1"),
        ('if m := map[string]int{"a": 2}; m["a"] == 1 {\n n = 1\n} else {\n n = 2\n}\nn', "2"),
        ("outer:\nfor _, v := range []int{\n 1,\n 2,\n} {\n n += v\n continue outer\n}\nn", "5"),
        ("switch n {\ncase 5:\n n++\n fallthrough\ndefault:\n n++\n}\nn", "7"),
        ("type R struct{ W int }\nfunc (r R) Wide() int { return r.W }\nR{\n 3,\n}.Wide()", "3"),
        ("func main() { n = 9 }", None),
        ("package main\nfunc nine() int { return n }\nnine()", "9"),
    ]:
        assert go.value(code) == result, code


@pytest.mark.thorough
def test_errors_have_a_name_and_a_line(go):
    go.value("func old(n int) int { return 1 / n }")
    for code, expected in [
        ("a := 1\nb := nope", ("CompileError", 2)),
        ("\n\na := (1 +", ("CompileError", 3)),
        ('import (\n"fmt"\n"example.com/nope"\n)', ("CompileError", 3)),
        ('\npanic("no")', ("Panic", 2)),
        ("xs := []int{1}\nfor i := 0; i < 2; i++ {\n  println(xs[i])\n}", ("Panic", 3)),
        ("a := 1\n\nvar b = old(0)", ("Panic", 3)),
        ("func main() {\n  println()\n  old(0)\n}", ("Panic", 3)),
    ]:
        assert failure(go.run(code)) == expected, code


def test_a_cell_that_does_not_compile_changes_no_variable(go):
    go.value("kept := 5")
    assert failure(go.run('kept := "other"\nfresh := 1\nnope')) == ("CompileError", 3)
    assert go.value("kept") == "5"
    assert failure(go.run("fresh")) == ("CompileError", 1)


def test_a_reply_lists_the_variables_that_the_cell_set(go):
    go.value("old, same := 1, 2")
    code = "type P struct{ X int }\nvar p P\nxs := []int{1, 2}\nfor i := range xs { old += i }"
    assert go.run(code)["variables"] == [
        {"name": "p", "type": "P", "shape": None},
        {"name": "xs", "type": "[]int", "shape": "2"},
        {"name": "old", "type": "int", "shape": None},
    ]
    assert len(go.run("\n".join(f"v{n} := 0" for n in range(30)))["variables"]) == 20


def test_a_cell_warns_that_fmt_misses_its_methods_and_a_program_has_them(go):
    temp = 'type Temp int\nfunc (t Temp) String() string { return "warm" }\n'
    for code, printed, warns in [
        (f'import "fmt"\n{temp}fmt.Println(Temp(21))', "21\n", True),
        ("today := Temp(21)", "", False),
        ("fmt.Println(today)", "21\n", True),
        ("fmt.Println(1)", "1\n", False),
        ('type E struct{}\nfunc (E) Error() string { return "e" }\nvar e error = E{}', "", True),
        ("fmt.Println(e)", "{}\n", True),
        (program("fmt.Println(Temp(21))") + temp, "warm\n", False),
    ]:  # fmt: skip
        done = go.run(code)
        assert (done["stdout"], bool(done["warnings"])) == (printed, warns), done["feedback"]
        assert ("write a whole program" in done["feedback"]) == warns


def test_whole_programs_are_compiled_even_at_the_floor(client):
    go = client.session(language="go", limits={"memory_mb": 32, "processes": 4, "disk_mb": 1})
    go.value("kept := 5")
    modern = program('for i := range 2 { fmt.Println(slices.Max([]int{i, 7}), "é") }', "fmt slices")
    for _ in range(2):
        assert go.run(modern)["stdout"] == "7 é\n7 é\n"
    assert go.value(program("os.Exit(0)", "os")) is None
    exited = go.run(program('fmt.Print("bye"); os.Exit(3)', "fmt os"))
    assert failure(exited) == ("ExitError", None)
    assert (exited["stdout"], exited["error"]["message"]) == ("bye", "exit status 3")
    for body, expected in [
        ("fmt.Println()\nunused := 1", ("CompileError", 5)),
        ("var m map[int]int\nfmt.Println()\nm[1] = 2", ("Panic", 6)),
        ("fmt.Println()\n<-make(chan int)", ("FatalError", 5)),
    ]:
        assert failure(go.run(program(body))) == expected, body
    assert go.value("kept") == "5"


def test_every_request_is_answered_and_none_crashes_the_kernel(run_inside):
    asked = [
        ("shell", "execute_request", {"code": "total := 6 * 7; total"}, "ok"),
        ("control", "kernel_info_request", {}, "ok"),
        ("shell", "complete_request", {"code": '"😀"; tot', "cursor_pos": 8}, "ok"),
        ("shell", "inspect_request", {"code": "total", "cursor_pos": 2}, "ok"),
        ("shell", "execute_request", {"code": "\npanic(1)"}, "error"),
        ("shell", "complete_request", {"code": "_k", "cursor_pos": 99}, "ok"),
        ("shell", "execute_request", {"code": '"\ud800\x00', "silent": "no"}, "error"),
        ("shell", "execute_request", {"code": "{" * 5000, "silent": True}, "error"),
        ("shell", "execute_request", [], "error"),
        ("shell", "complete_request", {}, "error"),
        ("shell", "is_complete_request", {"code": "func f() {"}, "incomplete"),
        ("shell", "is_complete_request", {"code": '"{" // ('}, "complete"),
        ("shell", "history_request", {}, "ok"),
        ("shell", "comm_info_request", {}, "ok"),
        ("shell", "comm_open", {}, None),
        ("shell", "unheard_of_request", {}, "error"),
        ("shell", "kernelgate_refresh_request", {}, "error"),
        ("control", "interrupt_request", {}, "error"),
        ("control", "shutdown_request", {}, "ok"),
        ("shell", "execute_request", {"code": "total"}, "ok"),
    ]
    requests = json.dumps([each[:3] for each in asked])
    heard = run_inside("go_requests.py", {"requests.json": requests})
    replies = {n: content for n, channel, _, content in heard if channel == asked[n][0]}
    assert [replies.get(n, {}).get("status") for n in range(len(asked))] == [a[3] for a in asked]
    assert list(replies).index(1) < list(replies).index(0), "control waited for the cell"
    assert (replies[2]["matches"], replies[2]["cursor_start"]) == (["total"], 5)
    assert replies[3]["data"] == {"text/plain": "total int"}
    assert replies[5]["matches"] == []
    published = {kind: content for _, channel, kind, content in heard if channel == "iopub"}
    assert published["execute_result"]["data"] == {"text/plain": "42"}
    assert published["execute_result"]["execution_count"] == 3
    assert [c["line"] for n, _, _, c in heard if n == 4 and "ename" in c] == [2, 2]
