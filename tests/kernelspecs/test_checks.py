"""What passes as a try's check, in each language.

A try takes two restores, so the rule's many cases go straight to the kernel, as a try sends them.
"""

import pytest

from tests.gateway.jupyter.wire import Channels

PYTHON = """
import doctest, os, re, subprocess, unittest, numpy as np, pandas as pd, pyarrow, pytest
from numpy.testing import assert_allclose
def test_all(): assert True
def check_digits(text): return re.fullmatch(r"\\d+", text)
def solve(): pass
async def test_later(): pass
class Case(unittest.TestCase):
    def test_fails(self): self.fail()
"""
NODE = """
const assert = require("assert"), { strictEqual } = assert, { spawnSync } = require("child_process")
function testAll() { [1].map((n) => { return n }) }
const checkOne = () => assert(true), checkKey = (key) => ({})[key], solve = () => {}
const suite = { async verifyAll() {} }
"""
CASES = {
    "python": (
        PYTHON,
        [
            *("True", "1 == 1;", "len('a')", "[0]", "'False'", "re.fullmatch('a', 'a')"),
            *("np.array([1]) == 1", "(pd.Series([1]) == 1).all()", "assert 1", "x = 0", "# none"),
            *("for n in (1, 2): assert n", "assert_allclose(1, 1)", "test_all()", "!true"),
            *("await test_later()", "Case().assertEqual(1, 1)", "pytest.ExitCode.OK"),
            *("pd.testing.assert_series_equal(pd.Series([1]), pd.Series([1]))", "os.system(':')"),
        ],
        {
            "false": ["False", "0", "0.0", "len('')", "[]", "''", "1 == 2;", "np.False_"],
            "None": ["re.fullmatch(r'\\d+', '')", "check_digits('')", "solve()", "print(False)"],
            "ambiguous": [
                *("pd.Series([False])", "pd.Series([True, True])", "np.ones(2) == 1", "pd.NA"),
                *("pd.DataFrame()", "pyarrow.array([False])", "[True, False]", "(1 == 2, 'why')"),
                *("test_all", "(n > 1 for n in [0])", "map(bool, [0])", "test_later()"),
            ],
            "failure": [
                *("pytest.ExitCode.TESTS_FAILED", "subprocess.run('false')"),
                *("unittest.main(exit=False)", "doctest.TestResults(1, 1)"),
            ],
            "status 256": ["os.system('false')"],
        },
    ),
    "javascript": (
        NODE,
        [
            *("true", "1", "[]", "'false'", "/a/.test('a')", "let x = 0", "assert(1)", "testAll()"),
            *("assert.equal(1, 1)", "strictEqual(1, 1)", "require('assert').ok(1)", "checkOne()"),
            *("await suite.verifyAll()", "[1].forEach((n) => assert(n))", "console.assert(true)"),
            *("if (false) throw 1", "Promise.resolve(true)", "spawnSync('true')"),
            "const { it } = require('node:test'); it('holds', () => {})",
        ],
        {
            "false": ["false", "0", "''", "NaN", "null", "/a/.exec('')", "Promise.resolve(0)"],
            "undefined": ["[].find(Boolean)", "checkKey('a')", "solve()", "console.log(false)"],
            "ambiguous": ["testAll", "[true, false]", "new Promise((give) => give(false))"],
            "failed": ["console.assert(false); true", "spawnSync('false')"],
        },
    ),
}
TRIED = {
    "python": ("n = {}", "n"),
    "typescript": ("const n: number = {}", "n as number"),
    "bash": ("n={}", "((n))"),
    "go": ("n := {}", "n == 1"),
}


@pytest.mark.parametrize("language", CASES)
def test_a_check_passes_only_if_it_is_true_or_plainly_an_assertion(client, language):
    session = client.session(language=language, undo="off", budget={"iterations": 500})
    prepare, passing, failing = CASES[language]
    session.value(prepare)
    with Channels(client, session.id) as channels:

        def verdict(code):
            return channels.run(code, check=True).reply["check"]

        assert [code for code in passing if not verdict(code)["passed"]] == []
        for word, codes in failing.items():
            for code in codes:
                found = verdict(code)
                assert not found["passed"] and word in found["reason"], (code, found)


@pytest.mark.parametrize("language", TRIED)
def test_a_try_keeps_the_first_candidate_whose_check_is_true(client, language):
    session, (candidate, check) = client.session(language=language), TRIED[language]
    candidates = [candidate.format(0), candidate.format(1)]
    tried = client.finish(session.do("try", candidates=candidates, check=check))
    assert ([each["passed"] for each in tried["attempts"]], tried["kept"]) == ([False, True], 1)
    if language != "bash":
        reason = tried["attempts"][0]["check"]["verdict"]["reason"]
        assert reason.startswith("The check's value") and reason in tried["feedback"]
