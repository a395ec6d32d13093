"""Keeps layers as folders of the host, for as long as a sandbox has them and a while longer."""

import asyncio
import contextlib
from pathlib import Path

from kernelgate.sandbox.jail import Jail
from kernelgate.sandbox.sandbox import Layer
from kernelgate.sessions.checkpoints.cache import CacheKey, CheckpointCache
from kernelgate.settings import CheckpointSettings
from kernelgate.store import layers
from kernelgate.store.blobs import Blobs, require_room
from kernelgate.store.pages import PAGE
from kernelgate.tasks import Tasks


class LayerCache(CheckpointCache):
    """Unpacks each layer once for all of the forks, standbys and restarts that have it."""

    def __init__(
        self, settings: CheckpointSettings, jail: Jail, tasks: Tasks, blobs: Blobs
    ) -> None:
        super().__init__(settings, jail, tasks)
        self._blobs = blobs

    async def lease(
        self, layer: Layer, key_id: str, session_id: str
    ) -> tuple[Path, contextlib.AsyncExitStack]:
        """Returns the layer's folder, and what the caller must close to give it back.

        Raises `OSError` or `UnreadableBlob` if the folder cannot be made.
        """

        def unpack(directory: Path) -> None:
            require_room(directory.parent, size)
            layers.unpack(self._blobs, layers.get(self._blobs, layer.name), directory)

        size, lease = layer.size + PAGE * layer.entries, contextlib.AsyncExitStack()
        lent = self.files(
            CacheKey(key_id, layer.name), session_id, size, lambda to: asyncio.to_thread(unpack, to)
        )
        return await lease.enter_async_context(lent), lease
