"""Finds out what a kernel's relay can do. This is the only place that tells relays apart."""

from typing import get_args

from pydantic import TypeAdapter, ValidationError

from kernelgate.errors import NeedsRestart
from kernelgate.guest.frames import Capability
from kernelgate.kernels.link import Link

_OF_4BD0408: frozenset[Capability] = frozenset(
    ("commands", "filesystem", "ports", "tools", "exact_scans")
)
_REPLY: TypeAdapter[frozenset[str] | None] = TypeAdapter(frozenset[str] | None)


class Capabilities:
    """The features that one relay supports.

    A relay that has just booted is this release's, and has them all. A checkpoint holds the relay
    that it was taken with, so they are read once whenever a kernel is restored.
    """

    def __init__(self) -> None:
        self._names: frozenset[str] = frozenset(get_args(Capability))

    def __contains__(self, capability: Capability) -> bool:
        return capability in self._names

    def require(self, capability: Capability) -> None:
        if capability not in self:
            feature = "the filesystem API" if capability == "filesystem" else capability
            raise NeedsRestart(
                f"restart the session to use {feature}: its kernel is from an older release. "
                "Its files will stay"
            )

    async def read(self, link: Link, resume_reply: bytes) -> None:
        """Takes the capabilities from a restored relay's reply to `resume`, which lists them.

        The relays of releases 333e072 and 4bd0408 reply with null. The first has none of the
        capabilities, and the second is recognised by its answer to `has_ports`.
        """
        try:
            names = _REPLY.validate_json(resume_reply)
        except ValidationError as error:
            raise link.reject("the sandbox sent a false list of its capabilities") from error
        if names is None:
            names = _OF_4BD0408 if await link.request("has_ports") == b"true" else frozenset()
        self._names = names
