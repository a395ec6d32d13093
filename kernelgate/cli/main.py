"""Parses the command line. A command's module is imported only when it is the one to run."""

import argparse
import sys
from pathlib import Path

from kernelgate import __version__, settings
from kernelgate.errors import KernelgateError


def parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    stored = argparse.ArgumentParser(add_help=False, parents=[common])
    stored.add_argument("--data-dir", type=Path, metavar="D", help="where all records are kept")

    top = argparse.ArgumentParser(prog="kernelgate", description="Sandboxed Jupyter kernels.")
    top.add_argument("--version", action="version", version=f"kernelgate {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("setup", parents=[common], help="install the sandbox tools and image")
    commands.add_parser("doctor", parents=[stored], help="prove each isolation layer and limit")
    serve = commands.add_parser("serve", parents=[stored], help="start the server")
    serve.add_argument("--host", metavar="H", help="the address to listen on (127.0.0.1)")
    serve.add_argument("--port", type=int, metavar="N", help="the port (8888); 0 picks a free one")
    keys = commands.add_parser("keys", help="manage API keys")
    actions = keys.add_subparsers(dest="action", required=True, metavar="ACTION")
    actions.add_parser("create", parents=[stored], help="print a new key").add_argument("name")
    actions.add_parser("list", parents=[stored], help="list the keys' names")
    actions.add_parser("revoke", parents=[stored], help="stop a key").add_argument("name")
    return top


def run(arguments: argparse.Namespace) -> int:
    flags = {name: getattr(arguments, name, None) for name in ("host", "port", "data_dir")}
    chosen = settings.load(arguments.config, **flags)
    if arguments.command == "setup":
        from kernelgate.cli.setup import setup

        return setup(chosen)
    if arguments.command == "doctor":
        from kernelgate.cli.doctor import doctor

        return doctor(chosen)
    if arguments.command == "keys":
        from kernelgate.cli.keys import keys

        return keys(chosen, arguments.action, getattr(arguments, "name", ""))
    from kernelgate.cli.serve import serve

    return serve(chosen)


def main() -> None:
    try:
        sys.exit(run(parser().parse_args()))
    except KernelgateError as error:
        sys.exit(f"kernelgate: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
