"""Every path on a disk has one text in the API."""

import itertools

from kernelgate.guest.names import escape, unescape


def test_only_bytes_that_are_not_utf8_and_what_looks_like_their_escapes_change():
    assert escape("数据/a\\b\\x2d.txt") == "数据/a\\b\\x2d.txt"
    assert escape(b"\xd6\xd0.txt".decode(errors="surrogateescape")) == r"\xd6\xd0.txt"
    assert escape(r"\xd6") == r"\x5cxd6"


def test_every_path_comes_back_from_its_text():
    parts = [b"\\", b"x", b"5c", b"c3", b"\xc3", b"\xa9"]
    for chosen in itertools.product(parts, repeat=5):
        path = b"".join(chosen).decode(errors="surrogateescape")
        assert unescape(escape(path).encode().decode()) == path
