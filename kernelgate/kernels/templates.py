"""Makes a template, and prepares its clones.

A template is the checkpoint of a kernel that has loaded its libraries and run nothing else.
"""

import asyncio
from pathlib import Path

from kernelgate.errors import SandboxError
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.template_store import Template
from kernelgate.schemas.messages import Message
from kernelgate.store.blobs import require_room

_WARM_UP_DEADLINE_S = 180


async def warm_up_and_save(kernel: Kernel, directory: Path) -> bool:
    """Warms a new kernel up, saves it and stops it. Returns whether it had written any files."""
    try:
        async with kernel.starting():
            await _warm_up(kernel)
        require_room(directory.parent, 2 * kernel.memory_bytes())
        async with kernel.relay_paused():
            await kernel.checkpoint(directory)
        changes = await kernel.files.scan(_discard_bytes)
    finally:
        await kernel.stop()
    return bool(changes.changed or changes.skipped)


async def rehearse(clone: Kernel, template: Template) -> None:
    """Runs a throwaway cell and a scan in a clone, so that its first real cell is quick.

    A restored sandbox maps each page of memory only when the page is first used.
    """
    traits = clone.language.traits.kernel
    for code, silent in ((traits.rehearsal_cell, False), (traits.rehearsal, True)):
        if code:
            reply = await clone.ask(Message.execute_request(code, silent=silent))
            if traits.rehearsal_cell and reply.content.get("status") != "ok":
                raise SandboxError(f"its rehearsal failed: {reply.content.get('evalue')}")
    # A scan reports each file only once, and the session must get that report.
    if not template.has_files:
        await clone.files.scan(_discard_bytes)


async def _warm_up(kernel: Kernel) -> None:
    if name := kernel.language.traits.kernel.warm_up:
        code = await asyncio.to_thread((kernel.language.folder / name).read_text, "utf-8-sig")
        reply = await kernel.ask(Message.execute_request(code, silent=True), _WARM_UP_DEADLINE_S)
        if reply.content.get("status") != "ok":
            raise SandboxError(f"{name} failed: {reply.content.get('evalue')}")


async def _discard_bytes(_: bytes) -> None:
    pass
