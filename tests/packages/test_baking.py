"""A real bake copies the whole image, which is too slow for here. These are its parts."""

import shutil

import pytest

from kernelgate import settings
from kernelgate.errors import ConfigurationError
from kernelgate.sandbox.install import baking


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


def test_an_option_is_no_package():
    with pytest.raises(ConfigurationError, match=r"packages\.bake\.pip"):
        settings.load(packages={"bake": {"pip": ["--index-url=x"]}})
