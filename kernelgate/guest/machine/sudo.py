"""The program `sudo`. gVisor has no set-uid programs, so it asks the relay to start the command.

It hands over its descriptors, passes signals on, and ends as the command did. The request is one
packet with the descriptors of a file that holds the options, of the current directory, and of the
command's input and outputs. After that this program sends signal numbers, and the relay answers
`STOPPED`, `ENDED` or `REFUSED`. This module imports little, because every `sudo` loads it.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import getopt
import marshal
import os
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

ADDRESS = "\0kernelgate/sudo"
STOPPED, ENDED, REFUSED = range(3)
"""The kinds of answer. `ENDED` comes with an exit code, and `REFUSED` with the reason."""

_USAGE = """\
usage: sudo [-bEHnS] [-D directory] [-g group] [-u user] [VAR=value] [-i | -s] [command [arg ...]]
       sudo -h | -K | -k | -l | -V | -v
"""
_SHORT = "ABbD:Eg:HhiKklNnPp:SsU:u:Vv"
_LONG = {
    "askpass": "A",
    "background": "b",
    "chdir=": "D",
    "group=": "g",
    "help": "h",
    "list": "l",
    "login": "i",
    "non-interactive": "n",
    "preserve-env": "E",
    "preserve-groups": "P",
    "prompt=": "p",
    "remove-timestamp": "K",
    "reset-timestamp": "k",
    "set-home": "H",
    "shell": "s",
    "stdin": "S",
    "user=": "u",
    "validate": "v",
    "version": "V",
}
_KEEP = "--preserve-env="
_KEPT = ("COLORTERM", "DISPLAY", "LANG", "LANGUAGE", "PAGER", "PYTHONUNBUFFERED", "TERM", "TZ")
_SHELLS = ("bash", "dash", "fish", "sh", "su", "zsh")
_FORWARDED = {
    getattr(_signal, f"SIG{name}")
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "TSTP", "WINCH")
}
_ONLY_SENT_TO_SESSIONS = (_signal.SIGHUP, _signal.SIGWINCH)


def main() -> None:
    flags, names, words = _parse(sys.argv[1:])
    assigned = {}
    while words and words[0].partition("=")[0].isidentifier() and "=" in words[0]:
        name, _, assigned[name] = words.pop(0).partition("=")
    if "V" in flags or "h" in flags:
        return print("Sudo version 1.9 (kernelgate)" if "V" in flags else _USAGE.rstrip())
    if "l" in flags:
        return print(" ".join(words) or "(ALL : ALL) NOPASSWD: ALL")
    if not (words or flags.keys() & {"i", "s"}):
        sys.exit(0 if flags.keys() & {"v", "k", "K"} else _USAGE.rstrip())
    if "b" in flags and os.fork():
        return None
    os.umask(umask := os.umask(0))
    kept = (n for n in os.environ if n in (*_KEPT, *names) or n.startswith("LC_") or "E" in flags)
    options = {
        "user": flags.get("u", str(os.getuid()) if "g" in flags else "root").removeprefix("#"),
        "group": flags.get("g", "").removeprefix("#"),
        "words": words,
        "login": "i" in flags,
        "shell": os.environ.get("SHELL", "") if "s" in flags else None,
        "directory": flags.get("D"),
        "env": {n: os.environ[n] for n in kept if n != "HOME" or not flags.keys() & {"H", "i"}},
        "assigned": assigned,
        "umask": umask | 0o022,
    }
    try:
        _exit_as(_run(options))
    except (OSError, RuntimeError) as error:
        sys.exit(f"sudo: {error}")


def _parse(arguments: list[str]) -> tuple[dict[str, str], list[str], list[str]]:
    """Returns the options by their letter, the variables to preserve, and the remaining words."""
    # getopt has no option whose value is optional, so that spelling gets a name of its own.
    respelt = [word.replace(_KEEP, "--keep=", word.startswith(_KEEP)) for word in arguments]
    try:
        options, rest = getopt.getopt(respelt, _SHORT, [*_LONG, "keep="])
    except getopt.GetoptError as error:
        sys.exit(f"sudo: {error}\n{_USAGE.rstrip()}")
    letters = {f"--{name.rstrip('=')}": letter for name, letter in _LONG.items()}
    names = [name for flag, value in options if flag == "--keep" for name in value.split(",")]
    flags = {letters.get(flag, flag[1:]): value for flag, value in options}
    return flags, names, arguments[len(arguments) - len(rest) :]


def _run(options: "dict[str, Any]") -> int:
    """Has the relay run the command, and returns its exit code, which a signal makes negative."""
    for number in range(3):
        # A standard descriptor that is closed could not be handed over.
        if not os.path.lexists(f"/proc/self/fd/{number}"):
            os.open(os.devnull, os.O_RDWR)
    terminal, stdio = None, [0, 1, 2]
    if _needs_own_terminal(options["words"]):
        from kernelgate.guest.machine.sudo_terminal import InnerTerminal

        terminal = InnerTerminal()
        stdio = [terminal.theirs if os.isatty(each) else each for each in stdio]
    request = os.memfd_create("sudo")
    os.write(request, marshal.dumps({**options, "terminal": terminal is not None}, 2))
    descriptors = [request, os.open(".", os.O_PATH), *stdio]
    if os.path.islink("/dev/tty") and os.path.exists("/dev/tty"):
        descriptors.append(int(os.path.basename(os.readlink("/dev/tty"))))
    wanted = {each for each in _FORWARDED if _signal.getsignal(each) != _signal.SIG_IGN}
    _signal.pthread_sigmask(_signal.SIG_BLOCK, wanted)
    relay = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    relay.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
    relay.connect(ADDRESS)
    _thread.start_new_thread(_forward_signals, (relay, wanted, terminal))
    rights = struct.pack(f"{len(descriptors)}i", *descriptors)
    relay.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    while True:
        if terminal:
            terminal.copy_until_readable(relay.fileno())
        kind, value = marshal.loads(relay.recv(4096) or marshal.dumps((REFUSED, "it is too busy")))
        if kind == REFUSED:
            raise OSError(value)
        if kind == ENDED:
            return int(value)
        os.kill(os.getpid(), _signal.SIGSTOP)
        relay.send(bytes([_signal.SIGCONT]))


def _needs_own_terminal(words: list[str]) -> bool:
    """Returns whether the command needs a controlling terminal of its own.

    An interactive shell does. So does any command where `/dev/tty` is the real device, and not a
    link to a descriptor that the command inherits.
    """
    is_shell = not words or (os.path.basename(words[0]) in _SHELLS and "-c" not in words)
    try:
        wanted = is_shell or not os.path.islink("/dev/tty")
        return wanted and os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _forward_signals(relay: _socket.socket, wanted: set[int], terminal: "Any") -> None:
    """Passes signals on, except the relay's interrupts and stops, which reach the command too."""
    while True:
        received = _signal.sigwaitinfo(wanted)
        if received.si_signo == _signal.SIGWINCH and terminal:
            terminal.resize()
        if received.si_pid != 1 or received.si_signo in _ONLY_SENT_TO_SESSIONS:
            # Ctrl-Z does nothing to a group whose parent is in another session.
            number = _signal.SIGSTOP if received.si_signo == _signal.SIGTSTP else received.si_signo
            relay.send(bytes([number]))


def _exit_as(code: int) -> "NoReturn":
    if code < 0:
        if code != -_signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        _signal.raise_signal(-code)
    os._exit(code if code >= 0 else 128 - code)
