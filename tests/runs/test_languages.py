"""Each language as people write it: further sources, entry points and deep recursion."""

import pytest

from tests.runs.calls import output, run

DIVE = """
#include <stdio.h>
#include <stdlib.h>
#include <pthread.h>
long dive(long depth) {
    volatile char frame[100];
    frame[0] = 1;
    long below = depth ? dive(depth - 1) : -1;
    return below + frame[0];
}
void *in_thread(void *depth) { return (void *)dive((long)depth); }
int main(int argc, char **argv) {
    printf("%ld ", dive(atol(argv[1])));
    pthread_t threads[20];
    void *reached;
    for (int n = 0; n < 20; n++) pthread_create(&threads[n], 0, in_thread, (void *)(n ? 1L : 300000L));
    for (int n = 20; n--;) pthread_join(threads[n], &reached);
    printf("%ld", (long)reached);
}
"""

JAVA = """// public class Decoy {
package com.example.app;

import java.util.*;
import lib.Greeter;

class Helper { static final String TEXT = "public class Other { void main("; }

@SuppressWarnings({"unused"})
public final class Solution {
    static int dive(int depth) { return depth == 0 ? 0 : 1 + dive(depth - 1); }

    public static void main(String... args) {
        System.out.println(Greeter.greet(new Scanner(System.in).nextLine()) + dive(300_000));
        System.out.println(new long[Integer.parseInt(args[0]) << 17].length >> 17);
    }
}
"""
GREETER = (
    'package lib; public class Greeter { public static String greet(String s) { return "¡" + s; } }'
)


def beside(**contents):
    return [{"path": path, "content": content} for path, content in contents.items()]


@pytest.mark.parametrize("language", ["cpp", "c"])
def test_the_stack_may_use_the_memory_limit_and_so_may_a_threads(either, language):
    printed = output(either, DIVE, language, args=["1500000"], limits={"memory_mb": 1024})
    assert printed == "1500000 300000"


def test_a_lower_stack_limit_holds(either):
    done = run(either, DIVE, "c", args=["300000"], limits={"stack_mb": 8})
    assert (done["exit_code"], done["limits"]["stack_mb"]) == (139, 8)


def test_java_takes_any_class_name_package_and_further_source(either):
    cases = [{"args": ["180"], "expected_stdout": "¡zoë300000\n180"}, {"args": ["300"]}]
    files = beside(**{"lib/Greeter.java": GREETER})
    done = run(either, JAVA, "java", stdin="zoë", files=files, cases=cases)
    assert [(c["status"], c["passed"]) for c in done["cases"]] == [
        ("ok", True),
        ("out_of_memory", None),
    ], done


@pytest.mark.parametrize(
    ("code", "files"),
    [
        (
            "class A {} class B { public static void main(String[] a) { System.out.print(42); } }",
            {},
        ),
        ("void main() { System.out.print(42); }", {}),
        (
            "public class Solution { static int answer = 42; }",
            {
                "Main.java": "public class Main { public static void main(String[] a) "
                "{ System.out.print(Solution.answer); } }"
            },
        ),
    ],
    ids=["not public", "unnamed", "harness"],
)
def test_java_finds_main_wherever_it_is(client, code, files):
    assert output(client, code, "java", files=beside(**files), limits={"processes": 1}) == "42"


def test_java_names_the_line_of_an_error(client):
    done = run(client, "public class Sum {\n  int x = missing;\n}", "java")
    assert done["status"] == "compile_error" and done["compile_output"].startswith("Sum.java:2: ")
    assert "no class has a method" in run(client, "class Sum {}", "java")["compile_output"]


def test_typescript_imports_files_recurses_deeply_and_names_the_line_of_an_error(either):
    code = """import { Depth } from "./lib/depth";
const dive = (depth: number): number => (depth ? 1 + dive(depth - 1) : 0);
if (require.main === module) console.log(dive(Depth.Deep), require("path").sep);
throw new Error("the end");
"""
    files = beside(**{"lib/depth.ts": "export enum Depth { Deep = 300_000 }"})
    done = run(either, code, "ts", files=files)
    assert (done["status"], done["stdout"]) == ("error", "300000 /\n"), done
    assert "/mnt/data/main.ts:4" in done["stderr"]


@pytest.mark.parametrize(
    ("language", "code", "files"),
    [
        ("ts", 'const n: number = await 42; require("fs").writeSync(1, `${n}`)', {}),
        (
            "js",
            "const f = (n) => f(n + 1) + 1; try { f(0) } catch { require('./a') }",
            {"a.js": "process.stdout.write('42')"},
        ),
        (
            "go",
            "package main\nfunc main() { answer() }",
            {"a.go": 'package main\nimport "fmt"\nfunc answer() { fmt.Print(42) }'},
        ),
        (
            "cpp",
            '#include <iostream>\n#include "in.cpp"\nint b();\n'
            "int main() { try { throw a() * b(); } catch (int n) { std::cout << n; } }",
            {"in.cpp": "int a() { return 6; }", "-b.cc": "int b() { return 7; }"},
        ),
        ("bash", "./tool", {"tool": "#!/bin/sh\nprintf 42"}),
        (
            "python",
            "import sys; sys.setrecursionlimit(10**6); import a; print(a.f(300_000) // 7142, end='')",
            {"a.py": "def f(n): return n and 1 + f(n - 1)"},
        ),
    ],
    ids=["ts", "js", "go", "cpp", "bash", "python"],
)
def test_a_program_uses_the_files_beside_it(either, language, code, files):
    done = run(either, code, language, files=beside(**files), cases=[{"expected_stdout": "42"}] * 2)
    assert done["passed"], done
