"""The manual's examples run as written, and give what their comments say."""

import json
import re
import sys
import tomllib

import pytest

from kernelgate import settings
from kernelgate.settings.access import Access
from tests.docs.pages import MANUAL, blocks
from tests.docs.shell import printed_by, printed_by_bash

# The tests of other projects' clients run the examples that import those.
PROGRAMS = {
    page: "".join(blocks(page, "python"))
    for page in MANUAL
    if "from kernelgate.client" in "".join(blocks(page, "python"))
}
REQUESTS = {
    f"{page}-{number}": block
    for page in MANUAL
    for number, block in enumerate(blocks(page, "sh"), 1)
    if block.startswith("curl")
}


@pytest.mark.parametrize("page", PROGRAMS)
def test_a_pages_python_runs_in_order(server, tmp_path, page):
    command = (sys.executable, "-W", "error", "-c", PROGRAMS[page])
    lines = printed_by(server, tmp_path, *command).splitlines()
    promised = re.findall(r"^ *print\(.*  # (.*)$", PROGRAMS[page], re.M)
    assert lines and [line for line in lines if line in promised] == promised


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_gets_the_reply_in_its_comment(server, tmp_path, name):
    reply = json.loads(printed_by_bash(server, tmp_path, REQUESTS[name]))
    promised = json.loads("{" + re.search(r"^# (.*)$", REQUESTS[name], re.M)[1] + "}")
    assert {field: reply[field] for field in promised} == promised


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(page, "toml")])
def test_a_pages_settings_are_valid(tmp_path, page):
    for block in blocks(page, "toml"):
        if block.startswith("[network]"):
            shown = Access.model_validate(tomllib.loads(block)).network
            assert shown.model_copy(update={"hosts": []}) == Access().network
        elif "BEGIN PUBLIC KEY" not in block:
            (tmp_path / "settings.toml").write_text(block)
            settings.load(tmp_path / "settings.toml")
