"""`kernelgate serve`."""

import argparse
import asyncio
import contextlib
import logging
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from tornado.netutil import bind_sockets

from kernelgate.cli import host
from kernelgate.cli.announce import announce
from kernelgate.cli.keys import admin_key
from kernelgate.errors import HostError
from kernelgate.gateway.server import serving
from kernelgate.kernels.languages import Languages
from kernelgate.sandbox import checks
from kernelgate.sandbox.jail import Jail
from kernelgate.sessions.local import LocalService
from kernelgate.settings import Settings
from kernelgate.store import datadir
from kernelgate.store.store import Store

_THREADS = 64


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", metavar="H", help="the address to listen on (127.0.0.1)")
    parser.add_argument("--port", type=int, metavar="N", help="the port (8888); 0 picks a free one")


def main(settings: Settings, _: argparse.Namespace) -> int:
    settings = host.anchored(settings)
    languages = Languages(settings)
    cgroup = host.acquire_cgroup(settings)
    host.become_server(settings)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kernelgate").setLevel(settings.log_level.upper())
    # A thread that hashes a checkpoint would otherwise keep the event loop waiting 5 ms a time.
    sys.setswitchinterval(0.001)
    with contextlib.ExitStack() as stack:
        stack.enter_context(datadir.exclusive(settings.data))
        folders = [language.folder for language in languages]
        jail = stack.enter_context(Jail.open(settings, cgroup, settings.data, folders))
        store = stack.enter_context(contextlib.closing(Store(settings.data)))
        asyncio.run(_run(settings, store, jail, languages))
    return 0


async def _run(settings: Settings, store: Store, jail: Jail, languages: Languages) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    if failed := [finding for finding in await checks.prove(jail) if not finding.holds]:
        lines = "".join(f"\n  {f.layer}: not true that {f.claim}. {f.advice}" for f in failed)
        raise HostError(f"not starting, because isolation does not hold:{lines}")
    token = admin_key(settings, store.db)
    async with LocalService.open(settings, store, jail, languages) as service:
        sockets = _bind(settings)
        async with serving(service, settings, sockets) as gateway:
            await announce(gateway, sockets, token)
            await stop.wait()
            print("Draining: running cells may finish, then sessions go to disk.", file=sys.stderr)
            await service.drain()


def _bind(settings: Settings) -> list[socket.socket]:
    try:
        return bind_sockets(settings.port, settings.host, backlog=1024)
    except OSError as error:
        where = f"{settings.host} port {settings.port}"
        raise HostError(f"cannot listen on {where}: {error.strerror}. Try --port") from error
