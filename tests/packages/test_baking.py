"""A real bake copies the whole image, which is too slow for here. These are its parts."""

import shutil

import pytest

from kernelgate import settings
from kernelgate.errors import ConfigurationError, HostError
from kernelgate.sandbox import images
from kernelgate.sandbox.install import baking
from kernelgate.sandbox.install.host import ensure_home


def test_only_untouched_files_are_shared_with_the_base(tmp_path):
    base, root = tmp_path / "base", tmp_path / "root"
    base.mkdir()
    for name in ("same", "rewritten", "removed"):
        (base / name).write_text("old")
    shutil.copytree(base, root)
    (root / "rewritten").write_text("newer")
    (root / "removed").rename(root / "added")
    baking.share_unchanged(base, root)
    assert {path.name for path in root.iterdir() if path.stat().st_nlink > 1} == {"same"}
    assert [(folder / "rewritten").read_text() for folder in (base, root)] == ["old", "newer"]


def test_a_server_refuses_an_image_that_lacks_what_is_to_be_baked(tmp_path):
    ensure_home(tmp_path)
    store, wanted = images.Images(tmp_path), {"bake": {"pip": ["tqdm"]}}
    loaded = settings.load(home=tmp_path, packages=wanted)
    record = store.directory / ".build/rootfs" / images.BAKED
    record.parent.mkdir(parents=True)
    record.write_text(loaded.packages.bake.model_dump_json())
    store.make_current(store.add(store.directory / ".build", "recipe"))
    assert images.chosen(loaded) == store.current()
    with pytest.raises(HostError, match="kernelgate setup"):
        images.chosen(settings.load(home=tmp_path, packages={"bake": {"pip": ["tqdm", "six"]}}))


def test_an_option_is_no_package():
    with pytest.raises(ConfigurationError, match=r"packages\.bake\.pip"):
        settings.load(packages={"bake": {"pip": ["--index-url=x"]}})
