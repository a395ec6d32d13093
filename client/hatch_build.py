"""Puts the SDK's part of the checkout into the wheel, and into the sdist."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SHIPPED = ("__init__.py", "py.typed", "errors.py", "client", "schemas")


class TakeFromCheckout(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        root = here if (here / "PKG-INFO").exists() else here.parent
        taken = {str(root / "kernelgate" / name): f"kernelgate/{name}" for name in SHIPPED}
        build_data["force_include"] |= taken
        licence = "extra_metadata" if self.target_name == "wheel" else "force_include"
        build_data[licence][str(root / "LICENSE")] = "LICENSE"
