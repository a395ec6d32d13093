import contextlib
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.guest import frames

seeded = settings(derandomize=True, deadline=None, database=None)


@seeded
@given(st.lists(st.lists(st.binary(max_size=40), max_size=4), max_size=5), st.integers(1, 50))
def test_frames_arrive_whole_however_the_stream_is_split(sent, step):
    stream = b"".join(frames.encode("kind", parts, n=n) for n, parts in enumerate(sent))
    decoder = frames.Decoder()
    got = [f for at in range(0, len(stream), step) for f in decoder.feed(stream[at : at + step])]
    assert got == [frames.Frame("kind", {"n": n}, parts) for n, parts in enumerate(sent)]


@seeded
@given(st.integers(0, 40), st.integers(0, 255))
def test_a_damaged_frame_raises_nothing_but_a_frame_error(position, byte):
    stream = bytearray(frames.encode("message", [b"one", b"two"]))
    stream[position] = byte
    with contextlib.suppress(frames.FrameError):
        assert all(isinstance(frame.kind, str) for frame in frames.Decoder().feed(bytes(stream)))


def test_an_oversized_frame_is_refused_from_its_length_alone():
    with pytest.raises(frames.FrameError, match="is over"):
        frames.Decoder().feed(struct.pack(">IH", frames.MAX_FRAME + 1, 1))
    with pytest.raises(frames.FrameError, match="is over"):
        frames.encode("data", [bytes(frames.MAX_FRAME)])
