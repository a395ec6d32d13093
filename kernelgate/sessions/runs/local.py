"""Runs on one machine."""

from kernelgate.sessions.context import Context


class LocalRuns:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def open(self) -> None:
        pass

    async def drain(self) -> None:
        pass

    async def close(self) -> None:
        pass
