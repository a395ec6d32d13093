"""What is kept of a background command's output."""

from kernelgate.guest.background import KEPT_BYTES, KEPT_CHUNKS, OutputBuffer


def test_both_streams_are_read_in_order_from_any_offset():
    log = OutputBuffer()
    for name, data in (("stdout", b"ab"), ("stdout", b"c"), ("stderr", b"de"), ("stdout", b"f")):
        log.add(name, data)
    assert log.read(1) == [("stdout", b"bc"), ("stderr", b"de"), ("stdout", b"f")]
    assert (log.read(5), log.read(6)) == ([("stdout", b"f")], [])


def test_only_the_end_is_kept_and_its_offset_is_true():
    log = OutputBuffer()
    log.add("stderr", b"early")
    log.add("stdout", b"x" * KEPT_BYTES + b"end")
    assert (log.start, log.read(log.start)) == (8, [("stdout", b"x" * (KEPT_BYTES - 3) + b"end")])
    for number in range(KEPT_CHUNKS + 1):
        log.add(("stderr", "stdout")[number % 2], b"y")
    assert (log.end - log.start, len(log.read(log.start))) == (KEPT_CHUNKS, KEPT_CHUNKS)
