"""A program that follows the last release's manual works with this checkout's SDK and server."""

import re

import pytest

from kernelgate import client
from tests import release
from tests.docs import examples

MANUAL = release.manual(release.SECOND)
# tests/docs runs those that are still in the manual, word for word.
STILL_SHOWN = set(examples.of_this_checkout())
REWRITTEN = [example for example in examples.in_manual(MANUAL) if example not in STILL_SHOWN]


@pytest.mark.parametrize("example", REWRITTEN, ids=str)
def test_a_released_example_still_works_as_shown(server, tmp_path, example):
    example.run(server, tmp_path)


def test_the_sdk_still_has_every_call_that_was_documented():
    rows = re.findall(r"^\| (.+?) \| (.*`.*) \|$", MANUAL["docs/reference/sdk.md"], re.M)
    assert len(rows) == 6
    for subject, calls in rows:
        name = {"A client": "Client", "`session.commands`": "Commands"}.get(subject, "Session")
        for kind in (getattr(client, name), getattr(client, f"Async{name}")):
            assert [call for call in re.findall(r"`(\w+)`", calls) if not hasattr(kind, call)] == []
