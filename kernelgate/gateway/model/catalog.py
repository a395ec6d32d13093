"""All that a model is told: the tools and the instructions."""

from kernelgate import resources
from kernelgate.gateway.model import cells, files

TOOLS = {tool.name: tool for tool in (*cells.tools, *files.tools)}


def instructions() -> str:
    return (resources.folder("plugin") / "instructions.md").read_text("utf-8").strip()
