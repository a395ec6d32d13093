"""The manual's shell examples. They need files or keys, so each has a test of its own."""

import re

import pytest

from kernelgate import settings
from tests.docs.pages import block_with, blocks
from tests.docs.shell import printed_by_bash
from tests.harness import Client

SOLUTION = """
#include <cstdio>
#if __has_include("lib/graph.h")
#include "lib/graph.h"
#else
#define FACTOR 1
#endif
int main(int, char **words) {
  int n;
  if (scanf("%d", &n) == 1) printf("%d %s\\n", n * FACTOR, words[1] ? words[1] : "");
}
"""


def test_a_program_is_run_and_judged(server, tmp_path):
    files = {"solve.cpp": SOLUTION, "lib/graph.h": "#define FACTOR 2\n"}
    for name, text in (files | {"tests/a.in": "4\n", "tests/a.out": "8\n"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    block = block_with("docs/guides/judging.md", "kernelgate run")
    lines = printed_by_bash(server, tmp_path, block).splitlines()
    assert (lines[0], lines[-1]) == ("5 --an-argument", "1 of 1 passed")


@pytest.mark.parametrize("page", ["docs/guides/sharing.md", "docs/guides/judging.md"])
def test_a_key_that_is_made_as_shown_opens_the_server(server, tmp_path, page):
    key = printed_by_bash(server, tmp_path, block_with(page, "keys create")).strip()
    with Client(server.url, key) as client:
        assert client.get("/v1/sessions").json()["sessions"] == []


def test_librechats_key_pair_fits_the_setting(server, tmp_path):
    page = "docs/guides/librechat.md"
    public = printed_by_bash(server, tmp_path, block_with(page, "genpkey")).partition("\n")[2]
    (tmp_path / "settings.toml").write_text(
        re.sub(r"-----BEGIN PUBLIC KEY-----\n…", public, blocks(page, "toml")[0])
    )
    [signer] = settings.load(tmp_path / "settings.toml").librechat.signers
    assert (signer.key, signer.public_key) == ("librechat", public)
