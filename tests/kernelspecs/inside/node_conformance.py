"""Runs in a Python session: jupyter_kernel_test, on a Node kernel that it starts beside it."""

import json
import os
import unittest

import jupyter_kernel_test
from jupyter_kernel_test.msgspec_v5 import calls

os.makedirs("/tmp/jupyter/kernels")
os.symlink("/srv/kernelspecs/javascript", "/tmp/jupyter/kernels/javascript")
os.environ["JUPYTER_PATH"] = "/tmp/jupyter"
jupyter_kernel_test.TIMEOUT = 90


class Node(jupyter_kernel_test.KernelTests):
    kernel_name = language_name = "javascript"
    file_extension = ".js"
    code_hello_world = "console.log('hello, world')"
    code_stderr = "console.error('x')"
    completion_samples = ({"text": "parseI", "matches": {"parseInt"}},)
    complete_code_samples = ("1", "await f()", "import a from 'b'")
    incomplete_code_samples = ("function f() {", "`a", "[1,\n")
    invalid_code_samples = ("1 +* 2",)
    code_generate_error = "throw new Error('x')"
    code_execute_result = ({"code": "6*7", "result": "42"},)
    code_display_data = ({"code": "display.html('<b>x</b>')", "mime": "text/html"},)
    code_inspect_sample = "parseInt"
    code_clear_output = "display.clear()"


result = unittest.TestResult()
unittest.defaultTestLoader.loadTestsFromTestCase(Node).run(result)
with open("report.json", "w") as file:
    report = {
        "failed": [trace for _, trace in result.errors + result.failures],
        "unused": sorted({test.id().split()[0].split(".")[-1] for test, _ in result.skipped}),
        "ran": result.testsRun,
        "calls": calls,
    }
    json.dump(report, file, default=str)
