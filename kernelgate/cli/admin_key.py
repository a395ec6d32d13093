"""The admin key: the operator's KERNELGATE_TOKEN, or else a generated one in a private file."""

from urllib.parse import urlsplit

from sqlalchemy import Connection

from kernelgate.errors import ConfigurationError, HostError
from kernelgate.gateway.model.oauth import grants
from kernelgate.gateway.ui.tickets import CODES, COOKIES
from kernelgate.settings import Settings
from kernelgate.settings.access import is_loopback
from kernelgate.store import audit, keys, records
from kernelgate.store.database import Database

FILE = "admin.key"
_FEWEST_GUESSES = 1e19
"""How hard a key must be to guess, since wrong keys are not throttled.

At a million guesses a second, this many take 300,000 years.
"""
_ESTIMATED_CHARS = 72


def install(settings: Settings, db: Database) -> str | None:
    """Makes the admin key valid, and returns it. Returns None if only another gateway has it."""
    given, kept, path = _from_settings(settings), _from_file(settings), settings.data / FILE

    def choose(db: Connection) -> str | None:
        exists = any(key.name == keys.ADMIN for key in keys.listing(db))
        # The file may hold a key that has been replaced since.
        token = given or (kept if not exists or keys.is_admin(db, kept) else "")
        # A gateway that still has the old setting must not undo a cluster's change of key.
        if settings.clustered and exists and (not token or keys.was_replaced(db, token)):
            return None
        if token:
            refuse_if_guessable(settings, token, "KERNELGATE_TOKEN" if given else str(path))
        token = token or keys.new_token()
        if not keys.is_admin(db, token):
            keys.set_admin(db, token)
            if exists:
                _revoke_sign_ins(db)
        return token

    token = db.write_now(choose)
    if token != kept:
        path.unlink(missing_ok=True)
        if token and not given:
            path.write_text(f"{token}\n")
    return token


def known(settings: Settings, db: Database) -> str:
    """Returns the admin key, after checking in the store that it has not been replaced."""
    for token in (_from_settings(settings), _from_file(settings)):
        if db.read_now(keys.is_admin, token):
            return token
    raise ConfigurationError(
        f"{settings.data / FILE} does not hold the admin key. It is the server's KERNELGATE_TOKEN "
        "or, in a cluster, in the data directory of the gateway that started first"
    )


def refuse_if_guessable(settings: Settings, token: str, name: str) -> None:
    """Raises if the token is weak, unless only this machine can reach the server."""
    if _is_shared(settings):
        # Imported only here, since its word lists take 15 MB.
        from zxcvbn import zxcvbn

        if zxcvbn(token[-_ESTIMATED_CHARS:], ["kernelgate"])["guesses"] < _FEWEST_GUESSES:
            raise ConfigurationError(
                f"{name} could be guessed, and other machines can reach this server or its "
                "cluster. Use the output of `openssl rand -hex 32`"
            )


def _revoke_sign_ins(db: Connection) -> None:
    """Ends the browser sign-ins and OAuth grants of the replaced key. Its sessions stay."""
    key_id = keys.named(db, keys.ADMIN).id
    records.drop(db, key_id, (COOKIES.kind, CODES.kind, *grants.RECORD_KINDS))
    audit.add(db, key_id, "key", "replaced")


def _is_shared(settings: Settings) -> bool:
    public_host = urlsplit(settings.public_url or "").hostname
    names = filter(None, (settings.host, public_host, *settings.allowed_hosts))
    return settings.clustered or settings.behind_proxy or not all(map(is_loopback, names))


def _from_settings(settings: Settings) -> str:
    return settings.token.get_secret_value().strip() if settings.token else ""


def _from_file(settings: Settings) -> str:
    path = settings.data / FILE
    try:
        return path.read_text().strip() if path.exists() else ""
    except OSError as error:
        raise HostError(f"cannot read {path}: {error.strerror}. Try sudo") from error
