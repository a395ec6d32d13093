"""Records what `setup` changed on the host, so that `uninstall` removes nothing of the
operator's.
"""

import contextlib
import pwd
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from pydantic import BaseModel, ValidationError

from kernelgate.errors import HostError
from kernelgate.settings import Settings

RECORD = "setup.json"
LOCK = "setup.lock"
APPARMOR_PROFILE = Path("/etc/apparmor.d/kernelgate-nsjail")
DELEGATION = Path("/etc/systemd/system/user@.service.d/kernelgate-delegate.conf")
NO_LOGIN = "/usr/sbin/nologin"

_recording: ContextVar[tuple[Path, "Changes"] | None] = ContextVar("recording", default=None)


class Changes(BaseModel):
    """The users, files and packages that `setup` added."""

    home: bool = False
    """Whether `setup` created the home directory."""
    users: set[str] = set()
    files: set[Path] = set()
    packages: set[str] = set()
    packages_known: bool = True
    """False on a host that the first release set up, which kept no record."""
    config: Path | None = None
    """The settings file that `setup` was last given. It reads that again when it is given none."""


def read(settings: Settings) -> Changes | None:
    """Returns the record, or None if `setup` has never run in this home."""
    path = settings.home / RECORD
    try:
        return Changes.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return _inferred(settings) if (settings.home / LOCK).exists() else None
    except ValidationError as error:
        raise HostError(f"{path} is damaged. Delete it, and run this again") from error


@contextlib.contextmanager
def recording(home: Path, changes: Changes) -> Iterator[None]:
    """Makes `note` add to this record for the length of the block."""
    token = _recording.set((home, changes))
    try:
        write(home, changes)
        yield
    finally:
        _recording.reset(token)


def note(*, user: str | None = None, file: Path | None = None, package: str | None = None) -> None:
    """Records a change. Call it first, so that a killed `setup` leaves nothing unrecorded."""
    if found := _recording.get():
        home, changes = found
        changes.users.update(filter(None, [user]))
        changes.files.update(filter(None, [file]))
        changes.packages.update(filter(None, [package]))
        write(home, changes)


def write(home: Path, changes: Changes) -> None:
    staged = home / f".{RECORD}"
    staged.write_text(changes.model_dump_json())
    staged.replace(home / RECORD)


def service_user(name: str, home: Path) -> pwd.struct_passwd | None:
    """Returns that user if the account looks as `setup` makes it for this home, or else None."""
    with contextlib.suppress(KeyError):
        user = pwd.getpwnam(name)
        if user.pw_uid and (user.pw_dir, user.pw_shell) == (str(home / "data"), NO_LOGIN):
            return user
    return None


def _inferred(settings: Settings) -> Changes:
    """Reconstructs the record of a host that the first release set up.

    The files in /etc serve every home on a machine, so they count as the default home's.
    """
    usual = settings.home == Settings().home.resolve()
    return Changes(
        home=usual,
        users={settings.user} if service_user(settings.user, settings.home) else set(),
        files={path for path in (APPARMOR_PROFILE, DELEGATION) if usual and path.exists()},
        packages_known=False,
    )
