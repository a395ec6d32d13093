import pytest

from kernelgate import settings
from kernelgate.errors import HostError
from kernelgate.sandbox import images, recipes
from kernelgate.sandbox.install.host import ensure_home


@pytest.fixture
def store(tmp_path):
    ensure_home(tmp_path / "home")
    return images.Images(tmp_path / "home")


def add(store, text, recipe=None, bake=None):
    root = store.directory / f".build-{text}" / "rootfs"
    (root / "etc").mkdir(parents=True, exist_ok=True)
    (root / "file").write_text(text)
    if bake:
        (root / images.BAKED).write_text(bake.model_dump_json())
    return store.add(root.parent, recipe or frozenset([text]))


def test_an_image_is_named_by_its_contents(store):
    assert add(store, "a") == add(store, "a") == store.built_from({"a"}) != add(store, "b")


def test_a_server_uses_the_image_of_its_own_recipe_or_says_to_run_setup(store):
    loaded = settings.load(home=store.directory.parent)
    with pytest.raises(HostError, match=r"no runtime image.*kernelgate setup"):
        images.chosen(loaded)
    store.make_current(add(store, "of another release"))
    with pytest.raises(HostError, match=r"another release.*kernelgate setup"):
        images.chosen(loaded)
    own = add(store, "own", recipes.base(loaded))
    assert images.chosen(loaded) == own


def test_an_image_must_follow_a_kernelspec_and_may_have_more_languages(store, tmp_path):
    script = tmp_path / "specs/ruby/image/install.sh"
    script.parent.mkdir(parents=True)
    script.write_text("true")
    (tmp_path / "specs/ruby/language.toml").touch()
    plain = settings.load(home=store.directory.parent)
    with_ruby = settings.load(home=plain.home, kernelspecs=tmp_path / "specs")
    store.make_current(image := add(store, "with ruby", recipes.base(with_ruby)))
    assert images.chosen(with_ruby) == images.chosen(plain) == image
    script.write_text("false")
    with pytest.raises(HostError, match="other kernelspecs"):
        images.chosen(with_ruby)


def test_a_server_never_goes_without_what_was_baked(store):
    plain = settings.load(home=store.directory.parent)
    baking = settings.load(home=plain.home, packages={"bake": {"pip": ["tqdm"]}})
    bake = baking.packages.bake
    store.make_current(add(store, "base", recipes.base(plain)))
    with pytest.raises(HostError, match=r"lacks what `packages.bake` names.*kernelgate setup"):
        images.chosen(baking)

    store.make_current(add(store, "baked by another release", bake=bake))
    with pytest.raises(HostError, match="another release"):
        images.chosen(plain)
    baked = add(store, "baked", recipes.wanted(baking, bake), bake)
    assert images.chosen(baking) == images.chosen(plain) == baked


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
