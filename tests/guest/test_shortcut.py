import contextlib

from kernelgate.guest import shortcut


def test_messages_arrive_whole_and_one_that_was_cut_short_is_dropped():
    near, far = shortcut.pair()
    reader, got = shortcut.Reader(near), []
    large = [b"{}", bytes(range(256)) * 1000]
    cut = [*shortcut.packets("iopub", large)][:-1]
    with near, far:
        for packet in (*cut, *shortcut.packets("iopub", large), *shortcut.packets("shell", [b""])):
            far.send(packet)
            got.append(reader.read())
        with contextlib.suppress(BlockingIOError):
            got.append(reader.read())
    assert [*filter(None, got)] == [("iopub", large), ("shell", [b""])]
