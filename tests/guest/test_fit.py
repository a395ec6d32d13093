from kernelgate.guest import frames
from kernelgate.guest.fit import fit
from kernelgate.guest.message import RawMessage


def fitted(msg_type, content, buffers=()):
    message = RawMessage.make("iopub", msg_type, content, {})
    message.parts += buffers
    pieces = list(fit(message))
    assert all(frames.encode("message", piece.parts) for piece, _ in pieces)
    return pieces


def test_a_long_stream_is_split_and_loses_nothing():
    text = "é€x" * 200_000
    pieces = fitted("stream", {"name": "stdout", "text": text})
    assert len(pieces) > 1 and not any(cut for _, cut in pieces)
    assert "".join(piece.content["text"] for piece, _ in pieces) == text


def test_a_huge_display_keeps_its_text_and_says_so():
    [(piece, cut)] = fitted("display_data", {"data": {"image/png": "A" * 10**7, "text/plain": "f"}})
    assert cut and list(piece.content["data"]) == ["text/plain"]
    assert "too large" in piece.content["data"]["text/plain"]


def test_a_comm_message_goes_whole_or_not_at_all():
    [(piece, cut)] = fitted("comm_msg", {}, [b"\xff" * 10**7])
    assert not cut and piece.parts[4] == b"\xff" * 10**7
    [(piece, cut)] = fitted("comm_msg", {}, [bytes(frames.MAX_FRAME)])
    assert cut and piece.type == "stream"
