import random

import pytest

from kernelgate.errors import CheckpointError
from kernelgate.store import pages
from kernelgate.store.blobs import DirectoryBlobs

PAGE = pages.PAGE


@pytest.fixture
def blobs(tmp_path):
    return DirectoryBlobs(tmp_path / "blobs")


@pytest.fixture
def store(tmp_path_factory, blobs):
    def store(files, base=None):
        directory = tmp_path_factory.mktemp("image")
        for name, data in files.items():
            (directory / name).write_bytes(data)
        return pages.pack(blobs, directory, base)

    return store


@pytest.fixture
def load(tmp_path_factory, blobs):
    def load(layout):
        directory = tmp_path_factory.mktemp("restored") / "image"
        pages.unpack(blobs, layout, directory)
        return {path.name: path.read_bytes() for path in directory.iterdir()}

    return load


def test_a_chain_of_edits_comes_back_byte_for_byte(store, load):
    rng, layout = random.Random(1), None
    memory = [rng.randbytes(PAGE) for _ in range(1500)]
    for _ in range(12):
        for _ in range(60):
            page = rng.choice([rng.randbytes(PAGE), bytes(PAGE), rng.choice(memory)])
            at = rng.randrange(len(memory))
            memory[at : at + rng.randrange(3)] = [page]
        files = {
            "pages": b"".join(memory),
            "state": rng.randbytes(rng.randrange(9000)),
            "none": b"",
        }
        layout, _ = store(files, layout)
        assert load(layout) == files


def test_only_changed_pages_are_written_even_if_the_rest_moved(store):
    old = random.Random(2).randbytes(500 * PAGE)
    base, _ = store({"pages": old})
    _, new = store({"pages": b"n" * PAGE + old + bytes(50 * PAGE)}, base)
    assert [pack.pages for pack in new] == [1]


def test_a_pack_that_is_mostly_dead_is_not_kept_alive(store):
    old = random.Random(3).randbytes(500 * PAGE)
    base, _ = store({"pages": old})
    layout, _ = store({"pages": old[: 10 * PAGE]}, base)
    assert not set(layout.packs) & set(base.packs)


def test_damage_is_detected_and_is_not_inherited(store, load, tmp_path):
    files = {"pages": random.Random(4).randbytes(50 * PAGE)}
    base, _ = store(files)
    [path] = tmp_path.glob("blobs/*/*")
    damaged = bytearray(path.read_bytes())
    damaged[-500] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(CheckpointError, match="damaged"):
        load(base)
    assert load(store(files, base)[0]) == files


def test_a_pack_that_was_checked_lately_is_shared_unread_and_later_checked_again(blobs, tmp_path):
    image = tmp_path / "image"
    image.mkdir()
    (image / "pages").write_bytes(random.Random(5).randbytes(50 * PAGE))
    now = [0]
    checked = pages.CheckedPacks(lambda: now[0])
    base, [only] = pages.pack(blobs, image, None, checked)
    [path] = tmp_path.glob("blobs/*/*")
    path.write_bytes(b"damage")
    assert pages.pack(blobs, image, base, checked)[0].packs == [only]
    now[0] = 61
    assert only not in pages.pack(blobs, image, base, checked)[0].packs
