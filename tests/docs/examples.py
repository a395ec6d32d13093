"""Finds the examples in a manual that need only a server, and checks them against this checkout.

Examples that use another project's client are run by the tests of that client.
"""

import json
import re
import shlex
import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field

from kernelgate import settings
from kernelgate.cli.main import parse
from kernelgate.settings.access import Access
from tests.docs.pages import MANUAL, blocks_in, text_of
from tests.docs.shell import printed_by, printed_by_bash

_COMMAND = r"(?:^|&& |\| )(?:sudo (?:-E )?)?(?:/\S+/)?kernelgate ([a-z].*?)(?= &&| >| +#|$)"


@dataclass(frozen=True)
class Example:
    """One example. Two are equal if they have the same text, on whichever page they are."""

    name: str = field(compare=False)
    check: Callable
    text: str

    def __str__(self):
        return self.name

    def run(self, server, folder):
        self.check(self.text, server, folder)


def of_this_checkout():
    return in_manual({page: text_of(page) for page in MANUAL})


def in_manual(pages):
    """Returns the distinct examples of these pages, which are texts by their paths."""
    return [*dict.fromkeys(each for page, text in pages.items() for each in _on_page(page, text))]


def _on_page(page, text):
    # A page's blocks of Python continue one another.
    if "from kernelgate.client" in (program := "".join(blocks_in(text, "python"))):
        yield Example(f"{page}-python", _prints_what_its_comments_say, program)
    for number, block in enumerate(blocks_in(text, "sh"), 1):
        if block.startswith("curl"):
            yield Example(f"{page}-curl-{number}", _gets_the_reply_in_its_comment, block)
    for number, block in enumerate(blocks_in(text, "toml"), 1):
        if "BEGIN PUBLIC KEY" not in block:
            yield Example(f"{page}-toml-{number}", _is_valid_as_settings, block)
    for block in (*blocks_in(text, "sh"), *re.findall(r"`(sudo kernelgate [^`]*)`", text)):
        for command in re.findall(_COMMAND, block, re.M):
            yield Example(f"kernelgate {command}", _has_its_options, command)


def _prints_what_its_comments_say(program, server, folder):
    lines = printed_by(server, folder, sys.executable, "-W", "error", "-c", program).splitlines()
    promised = re.findall(r"^ *print\(.*  # (.*)$", program, re.M)
    assert lines and [line for line in lines if line in promised] == promised, lines


def _gets_the_reply_in_its_comment(request, server, folder):
    reply = json.loads(printed_by_bash(server, folder, request))
    promised = json.loads("{" + re.search(r"^# (.*)$", request, re.M)[1] + "}")
    assert {name: reply[name] for name in promised} == promised, reply


def _is_valid_as_settings(block, _, folder):
    if block.startswith("[network]"):
        shown = Access.model_validate(tomllib.loads(block)).network
        assert shown.model_copy(update={"hosts": []}) == Access().network, shown
    else:
        (folder / "settings.toml").write_text(block)
        settings.load(folder / "settings.toml")


def _has_its_options(command, *_):
    """Only parses the command, since many would change the machine."""
    words = shlex.split(command)
    assert parse(words).main.__module__ == f"kernelgate.cli.{words[0]}"
