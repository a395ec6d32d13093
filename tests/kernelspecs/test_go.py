"""What is particular to Go sessions. test_go_corpus.py compares cells with a compiled program."""

import pytest

from tests.gateway.jupyter.wire import Channels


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


def test_output_reaches_its_own_cell_with_no_byte_count(go):
    said = go.run(
        'import ("bufio"; "fmt"; "log"; "os")\nlater := bufio.NewWriter(os.Stdout)\nlog.Print("seen")\nfmt.Println("go")'
    )
    assert (said["stdout"], said["stderr"][-5:], said["result"]) == ("go\n", "seen\n", None)
    said = go.run(
        '%cd /usr\n$pwd | tr a-z A-Z\nDisplay(display.Markdown("*a*"))\nlater.WriteString("kept"); later.Flush()'
    )
    assert (said["stdout"], said["displays"], said["result"]) == ("/USR\nkept", ["*a*"], None)
    assert go.run(program("fmt.Print(os.Getwd())", "fmt os"))["stdout"] == "/usr<nil>"


def test_a_cell_mixes_declarations_statements_and_a_result(go):
    unused = "for i, v := range []int{1} { if w := v; true { var u int } }\nswitch t := any(n).(type) { case int: }"
    for code, result in [
        ("// only a comment", None),
        ('import ("io"; . "strings"); io.ReadAll(NewReader(""))', "[] <nil>"),
        ('ToUpper("é") +\n  `\n{`', "É\n{"),
        (f"n := 0\nfunc() {{\n  n++\n}}()\nn\n{unused}\n(n + 1)", "2"),
        ("func main() { n *= m }\nfunc init() { m++ }\nvar m = 8", None),
        ("package main\nmax, io := 1, 2\nfunc total() int { return n + max + io }\ntotal()", "12"),
    ]:
        assert go.value(code) == result, code


def test_errors_have_a_name_and_a_line_and_one_of_compiling_changes_nothing(go):
    go.value('import "log"\nkept := 5\nfunc old(n int) int { return 1 / n }')
    for code, expected in [
        ('kept := "other"\nfresh := 1\nfunc old() {}\nnope', ("CompileError", 4)),
        ("fresh", ("CompileError", 1)),
        ("\n\na := (1 +", ("CompileError", 3)),
        ("\n}\nfunc f() {", ("CompileError", 2)),
        ('import (\n"fmt"\n"example.com/nope"\n)', ("CompileError", 3)),
        ('import _ "embed"\n//go:embed a.txt\nvar text string', ("CompileError", 2)),
        ("\n1 << 70", ("CompileError", 2)),
        ("xs := []int{1}\nfor i := 0; i < 2; i++ {\n  println(xs[i])\n}", ("Panic", 3)),
        ("a := 1\n\nvar kept = []int{old(0)}", ("Panic", 3)),
    ]:
        assert failure(go.run(code)) == expected, code
    deep = go.run("func main() {\n  println()\n  old(0)\n}")
    assert failure(deep) == ("Panic", 3)
    assert "then at line 3 of an earlier cell, in old" in deep["feedback"]
    exited = go.run('kept++\ndefer func() { kept = 0 }()\nlog.Fatal("bye")')
    assert (failure(exited), exited["kernel_state"]) == (("ExitError", 3), "kept")
    assert go.value("kept + a") == "7"


def test_what_ends_a_go_program_from_outside_its_main_goroutine_is_undone(go):
    go.value('import "time"; kept := 5; time.Sleep(700 * time.Millisecond)')
    for code, said in [
        ("<-make(chan int)", "deadlock!"),
        ('go panic("lost"); select {}', "panic: lost"),
    ]:
        ended = go.run(f"kept++; {code}")
        assert (ended["status"], ended["kernel_state"]) == ("crashed", "restored")
        assert said in ended["stderr"]
    assert go.value("kept") == "5"


def test_earlier_code_sees_what_is_declared_again(go):
    shape = "type Box struct{ w int }\nfunc (b Box) String() string { return fmt.Sprint(%s) }\n"
    go.value(
        f"""import "fmt"
        const (unit = 1; twice = 2 * unit)
        rate := 10
        func scale(n int) int {{ return n * rate * twice }}
        {shape % "scale(b.w)"}
        boxed, later := any(Box{{1}}), func() int {{ return scale(1) + rate }}
        before := &rate"""
    )
    for code, expected in [
        ("rate := rate * 2", "40 60 10"),
        ("const unit = 2", "80 100 10"),
        ("func scale(n int) int { return -n }", "-1 19 10"),
        (shape % "'w', b.w", "119 1 19 10"),
    ]:
        assert (
            go.value(f"{code}\nfmt.Sprintln(boxed.(Box), later(), *before)") == f"{expected}\n"
        ), code
    go.value("func user() int { return scale(2) }")
    refused = go.run("func scale(s string) string { return s }\nuser()")
    assert failure(refused) == ("CompileError", 2)
    assert "user, from an earlier cell, does not compile" in refused["error"]["message"]


def test_a_variable_keeps_its_type_when_the_name_gets_another_layout(go):
    go.value(
        'import "fmt"\ntype P struct{ x int }\nfunc (p P) String() string { return "old" }\np := P{1}'
    )
    ran = go.run(
        'type P struct{ s string }\nq := p\nfmt.Printf("%T %v %d %T %v %v", p, q, p.x, P{}, P{"s"}, any(p) == any(P{}))'
    )
    assert ran["stdout"] == "main.P old 1 main.P {s} false"
    assert [text.rpartition(" ")[2] for text in ran["warnings"]] == ["p.", "P.String."]
    assert "P (as declared earlier)" in go.run("p = P{}")["error"]["message"]


def test_a_method_is_refused_while_a_value_would_go_without_it(go):
    declared, method = "type T struct{ n int }\n", 'func (T) String() string { return "new" }\n'
    go.value(
        f'import "fmt"\n{declared}plain, unrelated := T{{1}}, any(2)\nheld := map[int][]any{{1: {{&plain}}}}'
    )
    refused = go.run(f'{method}fmt.Print("ran")')
    assert (failure(refused), refused["stdout"]) == (("CompileError", None), "")
    assert "but `held` would" in refused["error"]["message"]
    go.value("held = nil; show := func() { fmt.Print(T{}) }")
    assert "but `show` would" in go.run(method)["error"]["message"]
    go.value("show = nil; go func() { fmt.Print(<-make(chan T)) }()")
    assert "but a running goroutine would" in go.run(method)["error"]["message"]
    assert go.value(f"{declared}{method}fmt.Sprint(T{{}}, plain)") == "new {1}"


def test_a_variable_of_an_unexported_type_is_named_as_not_kept(go):
    go.value("order := 1")
    ran = go.run(
        'import "encoding/binary"\norder, n := binary.BigEndian, 2\norder.Uint16([]byte{1, 0})'
    )
    assert ran["result"] == "256"
    assert "`order` has the type binary.bigEndian" in ran["warnings"][0]
    assert failure(go.run("order")) == ("CompileError", 1)
    assert go.value("var order binary.ByteOrder = binary.BigEndian\nn") == "2"


def test_a_variable_that_is_declared_again_frees_its_memory(go):
    go.value('import "runtime"; a, b := make([]byte, 50<<20), make([]byte, 50<<20)')
    code = 'a, b := []byte{}, ""\nvar stats runtime.MemStats\nruntime.GC(); runtime.ReadMemStats(&stats)\nstats.HeapAlloc >> 20'
    assert int(go.value(code)) < 40


def test_a_check_does_not_pass_by_printing_true(client, go):
    go.value('import "fmt"')
    with Channels(client, go.id) as channels:
        for code in ("fmt.Println(true)", '"true"'):
            assert not channels.run(code, check=True).reply["check"]["passed"], code


def test_a_reply_lists_the_variables_that_the_cell_set(go):
    go.value("old, same := 1, 2")
    code = "type P struct{ X int }\nvar p P\nxs := []int{1, 2}\nfor i := range xs { old += i }"
    assert go.run(code)["variables"] == [
        {"name": "p", "type": "P", "shape": None},
        {"name": "xs", "type": "[]int", "shape": "2"},
        {"name": "old", "type": "int", "shape": None},
    ]
    assert len(go.run("\n".join(f"v{n} := 0" for n in range(30)))["variables"]) == 20


def test_cells_and_whole_programs_are_compiled_even_at_the_floor(client):
    go = client.session(language="go", limits={"memory_mb": 32, "processes": 4, "disk_mb": 1})
    go.value("kept := 5")
    modern = program('for i := range 2 { fmt.Println(slices.Max([]int{i, 7}), "é") }', "fmt slices")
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
    assert go.value('import "net/http"; http.StatusText(195 + kept)') == "OK"


def test_an_editor_gets_completions_types_and_variables(client, go):
    go.value(
        'import "strings"\ntype P struct{ name string }\nfunc (*P) Next() {}\ntotal, p, xs := 42, P{}, []int{1}'
    )
    with Channels(client, go.id) as channels:
        for code, start, matches in [
            ('"😀"; tot', 5, ["total"]),
            ("strings.ToL", 8, ["ToLower", "ToLowerSpecial"]),
            ("p.", 2, ["Next", "name"]),
            ("nope.", 5, []),
            ("1..", 3, []),
            ("kg", 0, []),
        ]:
            reply = channels.ask("complete_request", {"code": code, "cursor_pos": len(code)}).reply
            assert (reply["cursor_start"], reply["matches"]) == (start, matches), code
        inspected = channels.ask("inspect_request", {"code": "total", "cursor_pos": 2}).reply
        assert inspected["data"] == {"text/plain": "total int"}
        for code, status in [("func f() {", "incomplete"), ('"{" // (', "complete")]:
            assert channels.ask("is_complete_request", {"code": code}).reply["status"] == status
        listed = channels.ask("kernelgate_variables_request").reply["variables"]
        assert {each["name"]: each["value"] for each in listed} == {
            "total": "42",
            "p": None,
            "xs": "[1]",
        }
    for code in (
        '"\x00',
        "{" * 5000,
        "func",
        "type (",
        "import 1",
        "package",
        "var",
        "func () f() {}",
        "func f()",
    ):
        assert failure(go.run(code))[0] == "CompileError", code
    assert go.value("total") == "42"
