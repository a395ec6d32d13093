"""Maps the top-level data folders into the package; pyproject.toml holds the rest."""

import os
from pathlib import Path

from setuptools import find_packages, setup

DATA_FOLDERS = ("jail_profiles", "kernelspecs", "migrations", "plugin", "web_ui")
NOT_SHIPPED = {"__pycache__", "node_modules"}


def files_in(folder: str) -> list[str]:
    """List files one by one, because a glob would miss `plugin/.well-known/`."""
    found: list[str] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in NOT_SHIPPED]
        found += [str(Path(parent, name).relative_to(folder)) for name in names]
    return found


DATA_PACKAGES = {f"kernelgate.data.{folder}": folder for folder in DATA_FOLDERS}

setup(
    packages=[*find_packages(include=["kernelgate*"]), *DATA_PACKAGES],
    package_dir=DATA_PACKAGES,
    package_data={
        "kernelgate": ["py.typed"],
        **{package: files_in(folder) for package, folder in DATA_PACKAGES.items()},
    },
    include_package_data=False,
)
