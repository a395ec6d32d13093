"""A reader of a background command, who comes back for more at any moment, sees no secret."""

import random

from kernelgate.feedback.secret_values import MARK, SecretValues
from kernelgate.kernels.process_masking import context_bytes, has_context, masked
from kernelgate.schemas.commands import Chunk, Process, ProcessOutput

SECRET = "pö€-9931-xyz"
SECRETS = SecretValues([SECRET])
MASK = MARK.ljust(len(SECRET.encode()), "*").encode()


def output(writes, start=0, status="running"):
    """What the relay gives from `start` on."""
    chunks, position = [], 0
    for stream, data in writes:
        if kept := data[max(start - position, 0) :]:
            chunks.append(Chunk(stream=stream, data=kept))
        position += len(data)
    return ProcessOutput(
        process=Process(id="", command="", status=status), offset=start, chunks=chunks
    )


def read_after_each(writes):
    """Gives all that a reader got of each stream."""
    got, offset = {"stdout": b"", "stderr": b""}, 0
    for count in range(1, len(writes) + 2):
        status = "running" if count <= len(writes) else "ok"
        found = output(writes[:count], max(offset - context_bytes(SECRETS), 0), status)
        if not has_context(SECRETS, found, offset):
            found = output(writes[:count], 0, status)
        shown = masked(SECRETS, found, offset)
        assert shown.offset == offset
        offset = shown.next_offset
        for chunk in shown.chunks:
            got[chunk.stream] += chunk.data
    return got


def test_however_both_streams_are_split_and_mixed_only_the_secret_changes():
    rng = random.Random(0)
    for _ in range(200):
        words = (SECRET, "pö ", "p\n", "€", "z ", " " * 200)
        left = {name: "".join(rng.choices(words, k=6)).encode() for name in ("stdout", "stderr")}
        wanted = {name: data.replace(SECRET.encode(), MASK) for name, data in left.items()}
        writes = []
        while names := [name for name, data in left.items() if data]:
            name, size = rng.choice(names), rng.choice((1, 2, 5, 150))
            writes.append((name, left[name][:size]))
            left[name] = left[name][size:]
        assert read_after_each(writes) == wanted


def test_a_flood_on_the_other_stream_is_not_held_up_and_reveals_nothing():
    raw, flood = SECRET.encode(), b"." * 10_000
    writes = [("stdout", raw[:9]), ("stderr", flood), ("stdout", raw[9:] + b"\n")]
    assert masked(SECRETS, output(writes[:2]), 0).next_offset == 9 + len(flood)
    assert read_after_each(writes) == {"stdout": b"*" * 9 + MASK[9:] + b"\n", "stderr": flood}


def test_the_end_of_a_secret_whose_beginning_was_dropped_is_masked():
    found = output([("stdout", SECRET.encode() + b" after\n")], start=len(SECRET.encode()) - 3)
    assert masked(SECRETS, found, 0).chunks[0].data == b"*** after\n"
