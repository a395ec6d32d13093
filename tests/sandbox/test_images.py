import pytest

from kernelgate import settings
from kernelgate.errors import HostError
from kernelgate.sandbox import images
from kernelgate.sandbox.install.host import ensure_home


@pytest.fixture
def store(tmp_path):
    ensure_home(tmp_path / "home")
    return images.Images(tmp_path / "home")


def add(store, text):
    root = store.directory / f".build-{text}" / "rootfs"
    root.mkdir(parents=True, exist_ok=True)
    (root / "file").write_text(text)
    return store.add(root.parent, recipe=text)


def test_an_image_is_named_by_its_contents(store):
    assert add(store, "a") == add(store, "a") == store.built_from("a") != add(store, "b")


def test_a_forgotten_recipe_is_built_again_while_its_image_stays(store):
    old = add(store, "a")
    store.forget_recipes()
    assert (store.built_from("a"), store.get(old.digest)) == (None, old)


def test_an_image_is_kept_for_as_long_as_something_refers_to_it(store, tmp_path):
    pinned, unused, current = (add(store, text) for text in "abc")
    store.make_current(current)
    (tmp_path / "data").mkdir()
    store.pin(tmp_path / "data", [pinned.digest])
    assert [path.name for path in store.prune()] == [unused.digest]
    (tmp_path / "data").rmdir()
    assert [path.name for path in store.prune()] == [pinned.digest]
    assert store.current() == current and not pinned.root.exists()


def test_an_operators_image_must_be_a_root_file_system_and_not_the_hosts(tmp_path):
    with pytest.raises(HostError, match="has no /srv"):
        images.chosen(settings.load(image=tmp_path))
    with pytest.raises(HostError, match="host's own root"):
        images.chosen(settings.load(image="/"))
