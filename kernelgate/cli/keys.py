"""`kernelgate keys`, and the admin key. They work while a server is running."""

import argparse
import contextlib
import time

from kernelgate.cli import host
from kernelgate.errors import ConfigurationError
from kernelgate.settings import Settings
from kernelgate.store import keys as stored
from kernelgate.store.database import Database

_ADMIN_FILE = "admin.key"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("create", "list", "revoke"))
    parser.add_argument("name", nargs="?", default="", help="the key's name")


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    action, name = arguments.action, arguments.name
    if action != "list" and not (name.isprintable() and name.strip() and len(name) <= 100):
        raise ConfigurationError("a key's name is 1 to 100 printable characters")
    if name == stored.ADMIN:
        raise ConfigurationError("the admin key is the server's own. KERNELGATE_TOKEN replaces it")
    settings = host.anchored(settings)
    host.become_owner(settings)
    with contextlib.closing(Database(settings.data)) as db:
        db.migrate()
        if action == "create":
            token = stored.new_token()
            db.write_now(stored.create, name, token)
            print(token)
        elif action == "revoke":
            db.write_now(stored.revoke, name)
        else:
            for key in db.write_now(stored.listing):
                made = time.strftime("%Y-%m-%d", time.gmtime(key.created_at))
                print(key.name, made, "revoked" if key.revoked_at else "active", sep="\t")
    return 0


def admin_key(settings: Settings, db: Database) -> str:
    """The operator's, or else one that is made at the first start and kept in a private file."""
    path = settings.data / _ADMIN_FILE
    token = settings.token.get_secret_value().strip() if settings.token else ""
    if not token and path.exists():
        token = path.read_text().strip()
    if not token:
        token = stored.new_token()
        path.write_text(f"{token}\n")
    db.write_now(stored.set_admin, token)
    return token
