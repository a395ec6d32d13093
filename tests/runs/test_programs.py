"""Compiling, failing and reading input."""

import pytest

from tests.runs.calls import output, run


@pytest.mark.parametrize(
    ("language", "code", "said"),
    [
        ("golang", "package main\nfunc main() {\n\tmissing()\n}", "main.go:3:2: undefined"),
        ("C++", "int main() {\n  missing();\n}", "main.cpp:2:3: error"),
        pytest.param(
            "cpp",
            "void missing(); int main() { missing(); }",
            "undefined reference",
        ),
    ],
)
def test_a_program_that_does_not_compile_gives_the_compilers_message(either, language, code, said):
    done = run(either, code, language)
    assert (done["status"], done["exit_code"], done["duration_ms"]) == ("compile_error", None, 0)
    assert said in done["compile_output"]
    assert done["stdout"] == done["stderr"] == ""


def test_the_compiler_is_not_charged_to_the_run(either):
    """It needs far more memory than this run may have."""
    code = """#include <bits/stdc++.h>
#warning kept
int main() { std::map<int, std::string> names{{1, "one"}}; std::cout << names[1]; }"""
    done = run(either, code, "cpp", limits={"memory_mb": 16, "processes": 1})
    assert (done["status"], done["stdout"], done["stderr"]) == ("ok", "one", "")
    assert "#warning kept" in done["compile_output"]
    assert done["peak_memory_mb"] < 8
    assert 0 < done["cpu_ms"] < done["compile_ms"]


def test_the_precompiled_headers_are_used(either):
    code = """
import subprocess
for header in ("bits/stdc++.h", "iostream"):
    command = "g++ @/opt/cpp/flags -I/opt/cpp/include -H -fsyntax-only -x c++ -".split()
    subprocess.run(command, input=f"#include <{header}>\\n" * 2, text=True, check=True)
"""
    done = run(either, code)
    assert done["status"] == "ok"
    assert "! /opt/cpp/include/bits/stdc++.h.gch" in done["stderr"]
    assert "! /opt/cpp/include/iostream.gch" in done["stderr"]


def test_all_of_gos_standard_library_is_there(either):
    code = """package main
import ("crypto/sha256"; "encoding/json"; "fmt"; "net/http"; "slices")
func main() {
    text, _ := json.Marshal(slices.Max([]int{http.StatusOK, sha256.Size}))
    fmt.Print(string(text))
}"""
    assert output(either, code, "go") == "200"


def test_javascript_takes_imports_await_and_require_together(either):
    code = 'import os from "os"; console.log(await os.hostname(), require("path").sep)'
    assert output(either, code, "node") == "sandbox /\n"


def test_python_has_the_scientific_stack_and_a_clean_traceback(either):
    done = run(either, "import matplotlib.pyplot as plt\nplt.title('中'); plt.savefig('a'); 1 / 0")
    assert (done["status"], done["exit_code"]) == ("error", 1)
    assert done["stderr"].startswith("Traceback") and done["stderr"].count("File ") == 1
    assert 'main.py", line 2' in done["stderr"]


def test_a_fatal_signal_is_the_programs_error_and_loses_no_output(either):
    code = '#include <cstdio>\nint main() { printf("before"); *(volatile int*)0 = 1; }'
    done = run(either, code, "cpp")
    assert (done["status"], done["exit_code"], done["stdout"]) == ("error", 139, "before")
    assert "Segmentation fault" in done["message"]


def test_many_short_lines_all_arrive(either):
    assert output(either, "for n in range(9000): print(n)").split() == [*map(str, range(9000))]


def test_a_program_that_never_reads_its_input_ends(either):
    assert output(either, "print('done')", stdin="x" * (1 << 20)) == "done\n"


def test_a_program_that_waits_for_more_input_gets_the_end_of_file(either):
    done = run(either, "print(input()); input()", stdin="one\n")
    assert (done["status"], done["stdout"]) == ("error", "one\n")
    assert "EOFError" in done["stderr"]


def test_a_megabyte_of_input_arrives_whole(either):
    code = "import sys; text = sys.stdin.read(); print(len(text), text[-3:])"
    assert output(either, code, stdin="€" * 349_000 + "end") == "349003 end\n"


def test_bytes_that_are_not_text_are_replaced_and_characters_stay_whole(either):
    code = r"""
import os, time
os.write(1, b"ab\xffcd\xe2\x82"); time.sleep(0.1); os.write(1, b"\xac\x00\xe2")
"""
    assert output(either, code) == "ab\ufffdcd€\0\ufffd"


def test_a_run_ends_with_its_program_whatever_that_left_running(either):
    code = "import subprocess; subprocess.Popen(['sleep', '1000']); print('done')"
    assert output(either, code) == "done\n"


def test_signalling_the_first_process_does_not_end_a_run(either):
    code = "import os, time; os.system('kill 1'); time.sleep(0.1); print('still here')"
    assert output(either, code) == "still here\n"
