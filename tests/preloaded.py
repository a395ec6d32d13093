"""Imports what the commands need, in the process that `forking.py` forks them from."""

import gc
import importlib
import sys

# The command blocks this slow import too.
sys.modules["rfc3987_syntax"] = None

from kernelgate.cli.main import COMMANDS  # noqa: E402

IMPORTED_ON_FIRST_USE = (
    "kernelgate.cluster.service",
    "kernelgate.gateway.model.mcp_server",
    "kernelgate.gateway.model.oauth.provider",
    "kernelgate.store.postgres",
    "kernelgate.store.s3",
    "openai.resources.chat",
    "zxcvbn",
)

for name in (*(f"kernelgate.cli.{command}" for command in COMMANDS), *IMPORTED_ON_FIRST_USE):
    importlib.import_module(name)
# Each fork's collector would otherwise walk, and so copy, all of these objects.
gc.freeze()
