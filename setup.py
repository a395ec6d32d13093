"""Maps the data folders into the package and builds the notebook; pyproject.toml has the rest."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

DATA_FOLDERS = ("jail_profiles", "kernelspecs", "migrations", "plugin", "web_ui")
NOT_SHIPPED = {"__pycache__", "dist", "node_modules", "tests"}


def files_in(folder: str) -> list[str]:
    """List files one by one, because a glob would miss `plugin/.well-known/`."""
    found: list[str] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in NOT_SHIPPED]
        found += [str(Path(parent, name).relative_to(folder)) for name in names]
    return found


class BuildWithNotebook(build_py):  # type: ignore[misc]
    """Whatever is not built here, `kernelgate setup` builds."""

    def run(self) -> None:
        # An earlier build's files would count among the sources.
        packaged = Path(self.build_lib, "kernelgate/data/web_ui").resolve()
        shutil.rmtree(packaged, ignore_errors=True)
        super().run()
        bundle = runpy.run_path("kernelgate/gateway/ui/bundle.py")
        if self.editable_mode or not bundle["host_has_node"]():
            return

        def run_in(folder: Path) -> None:
            subprocess.run(["sh", "-c", bundle["BUILD"]], cwd=folder, check=True)

        try:
            bundle["build"](packaged, packaged / "dist" / bundle["digest"](packaged), run_in)
        except subprocess.CalledProcessError:
            print("npm failed, so the notebook is left to `kernelgate setup`", file=sys.stderr)


DATA_PACKAGES = {f"kernelgate.data.{folder}": folder for folder in DATA_FOLDERS}

setup(
    packages=[*find_packages(include=["kernelgate*"]), *DATA_PACKAGES],
    package_dir=DATA_PACKAGES,
    package_data={
        "kernelgate": ["py.typed"],
        **{package: files_in(folder) for package, folder in DATA_PACKAGES.items()},
    },
    include_package_data=False,
    cmdclass={"build_py": BuildWithNotebook},
)
