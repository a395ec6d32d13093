"""Looks a host up once, and connects to one of the very addresses that were checked."""

import asyncio
import contextlib
import socket
from collections.abc import Sequence
from ipaddress import ip_address

from kernelgate.egress.addresses import Address, Range, destination, is_listed, is_public
from kernelgate.egress.connection import EgressRefused
from kernelgate.fairness import FairThreads

_RESOLVE_S = 15
_CONNECT_S = 10
_ADDRESSES_TRIED = 4

# Look-ups have threads of their own, so that slow name servers cannot hold up the store.
_resolvers = FairThreads(16, "resolver")


async def resolve(host: str, listed: Sequence[Range]) -> list[Address]:
    """Returns the host's addresses that are public or `listed`. Raises if there is none."""
    try:
        async with asyncio.timeout(_RESOLVE_S):
            found = await asyncio.get_running_loop().run_in_executor(_resolvers, _look_up, host)
    except (OSError, UnicodeError):
        raise EgressRefused(502, f"the name {host} did not resolve") from None
    usable = [a for a in found if is_listed(a, listed) or (is_public(a) and not is_own(a))]
    if not usable:
        raise EgressRefused(403, f"{host} has no public address, and its range is not listed")
    return usable


async def connect(
    addresses: Sequence[Address], port: int
) -> tuple[Address, asyncio.StreamReader, asyncio.StreamWriter]:
    """Connects to the first of the addresses that accepts."""
    cause = ""
    for address in addresses[:_ADDRESSES_TRIED]:
        try:
            async with asyncio.timeout(_CONNECT_S):
                flags = socket.AI_NUMERICHOST
                return address, *await asyncio.open_connection(str(address), port, flags=flags)
        except OSError as error:
            cause = type(error).__name__
    raise EgressRefused(502, f"the host did not take the connection ({cause})")


def is_own(address: Address) -> bool:
    """Returns whether this is the server's own address, which would bypass its firewall."""
    address = destination(address)
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        # This sends nothing. It asks which of our addresses the route would leave from.
        probe.connect((str(address), 9))
        return ip_address(probe.getsockname()[0]) == address
    return False


def _look_up(host: str) -> list[Address]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))
