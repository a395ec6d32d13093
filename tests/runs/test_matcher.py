"""Comparing output with what was expected."""

import random

import pytest

from kernelgate.runs.matcher import OutputMatcher


def matches(expected, *pieces):
    verdict = OutputMatcher(expected)
    for piece in pieces:
        verdict.add(piece)
    return verdict.matches


@pytest.mark.parametrize(
    ("expected", "printed", "same"),
    [
        (b"1 2\n3\n", b"1 2 \t\r\n3", True),
        (b"1\r\n2\r\n\r\n", b"1\n2\n", True),
        (b"", b" \n\n", True),
        (b"1 2", b"1  2", False),
        (b"1", b" 1", False),
        (b"1", b"\n1", False),
        (b"1\n2", b"1\n\n2", False),
        (b"1\n2", b"1", False),
        (b"", b"1", False),
    ],
)
def test_only_trailing_white_space_is_ignored(expected, printed, same):
    assert matches(expected, printed) is same


def test_the_verdict_does_not_depend_on_where_output_is_cut():
    def plain(text):
        return b"\n".join(line.rstrip() for line in text.split(b"\n")).rstrip()

    draw = random.Random(0)
    for _ in range(5000):
        expected, printed = (bytes(draw.choices(b"a  \r\n\n", k=draw.randrange(9))) for _ in "ab")
        one, two = sorted(draw.choices(range(9), k=2))
        pieces = printed[:one], printed[one:two], printed[two:]
        assert matches(expected, *pieces) is (plain(expected) == plain(printed))
