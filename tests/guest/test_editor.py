"""Replacing one exact passage, or saying why not."""

import pytest

from kernelgate.guest.editor import EditRefused, replace_passage


def test_a_passage_is_replaced_and_all_other_bytes_stay():
    assert replace_passage(b"\xff\none\ntwo", b"one\n", b"") == (b"\xff\ntwo", 2)
    assert replace_passage(b"a\r\nb\r\n", b"a\nb", b"c\nd") == (b"c\r\nd\r\n", 1)


@pytest.mark.parametrize(
    ("text", "old", "why"),
    [
        (b"aaa", b"aa", "2 times, at lines 1, 1"),
        (b"a\n" * 50, b"a", "more than 10 times"),
        (b"if x:\n\ty", b"if x:\n    y", "other white space"),
        (b"\nif x:\n\ty", b"if x:\n\tz", "first line is at line 2"),
        (b"key = 1", b"key = [redacted]", "stands for a secret"),
        (b"", b"absent", "is not in the file"),
        (b"new", b"new", "are the same"),
    ],
)
def test_a_refusal_says_why(text, old, why):
    with pytest.raises(EditRefused, match=why):
        replace_passage(text, old, b"new")
