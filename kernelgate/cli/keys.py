"""`kernelgate keys`: manages API keys and their policies, even while a server is running."""

import argparse
import time
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection

from kernelgate.accounts import memory
from kernelgate.accounts.access import TRUST_KEY_S
from kernelgate.accounts.quotas import policy_of
from kernelgate.cli import admin_key, host, stores
from kernelgate.errors import ConfigurationError
from kernelgate.sandbox import profile
from kernelgate.schemas.policies import Policy
from kernelgate.settings import Settings, describe, read_toml
from kernelgate.settings.sharing import overlaid
from kernelgate.store import audit, sessions, usage
from kernelgate.store import keys as stored
from kernelgate.store.keys import KeyRecord

_FOREVER = 2.0**40


def configure(parser: argparse.ArgumentParser) -> None:
    actions = ("create", "list", "revoke", "policy", "suspend", "resume", "admin")
    explained = "`policy` changes a policy, and shows it; `admin` shows the admin key"
    parser.add_argument("action", choices=actions, help=explained)
    parser.add_argument("name", nargs="?", default="", help="the key's name")
    parser.add_argument("--policy", type=Path, metavar="FILE", help="a policy, as TOML")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="one field of the policy, such as sessions=5 or limits.memory_mb=512; `none` lifts it",
    )


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    action, name = arguments.action, arguments.name
    if action == "admin":
        if name or arguments.set or arguments.policy:
            raise ConfigurationError("`keys admin` takes no name and no policy")
        settings = host.with_absolute_paths(settings)
        with stores.administer(settings) as store:
            print(admin_key.known(settings, store.db))
        return 0
    if action != "list" and not (name.isprintable() and name.strip() and len(name) <= 100):
        raise ConfigurationError("a key's name is 1 to 100 printable characters")
    if name == stored.ADMIN and action != "policy":
        raise ConfigurationError("the admin key is the server's own. KERNELGATE_TOKEN replaces it")
    policy = _asked_policy(settings, arguments)
    if policy and action not in ("create", "policy"):
        raise ConfigurationError("only `create` and `policy` take a policy")
    with stores.administer(settings, existing=action not in ("create", "list")) as store:
        if action == "list":
            print(store.db.read_now(_listing, settings), end="")
        elif action == "create":
            token = stored.new_token()
            store.db.write_now(_create, name, token, policy)
            print(token)
        else:
            key = store.db.write_now(_change, name, action, policy)
            # Servers cache keys for this long. The change holds on all of them once this returns.
            time.sleep(TRUST_KEY_S)
            if action == "policy":
                print(policy_of(key, settings).model_dump_json(indent=2, exclude_none=True))
    return 0


def _asked_policy(settings: Settings, arguments: argparse.Namespace) -> dict[str, Any]:
    policy = read_toml(arguments.policy) if arguments.policy else {}
    for assignment in arguments.set:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise ConfigurationError(f"--set {assignment}: write it as FIELD=VALUE")
        value: Any = None if text == "none" else text
        for name in reversed(path.split(".")):
            value = {name: value}
        policy = overlaid(policy, value)
    try:
        checked = Policy.model_validate(policy)
    except ValidationError as error:
        raise ConfigurationError(f"policy {describe(error)}") from error
    if checked.jail_profile and checked.jail_profile not in (known := profile.names(settings)):
        raise ConfigurationError(f"policy jail_profile: it must be one of {', '.join(known)}")
    return checked.model_dump(exclude_unset=True)


def _create(db: Connection, name: str, token: str, policy: dict[str, Any]) -> None:
    key = stored.create(db, name, token)
    stored.change(db, key.id, policy=policy)
    audit.add(db, key.id, "key", "created", policy=policy or None)


def _change(db: Connection, name: str, action: str, policy: dict[str, Any]) -> KeyRecord:
    key = stored.named(db, name)
    if action == "revoke":
        stored.change(db, key.id, revoked_at=key.revoked_at or time.time())
        sessions.end_all_of(db, key.id)
        audit.add(db, key.id, "key", "revoked")
    elif action in ("suspend", "resume"):
        stored.change(db, key.id, suspended_until=_FOREVER if action == "suspend" else None)
        audit.add(db, key.id, "key", "suspended" if action == "suspend" else "resumed")
    elif policy:
        stored.change(db, key.id, policy=overlaid(key.policy, policy))
        audit.add(db, key.id, "key", "changed", policy=policy)
    return stored.named(db, name)


def _listing(db: Connection, settings: Settings) -> str:
    lines, holdings = [], memory.reported(db, settings)
    for key in stored.listing(db):
        fields = (
            key.name,
            time.strftime("%Y-%m-%d", time.gmtime(key.created_at)),
            "revoked" if key.revoked_at else "suspended" if key.suspended else "active",
            f"{usage.open_sessions(db, key.id)} sessions",
            f"{usage.cpu_s_today(db, key.id):.0f} CPU s today",
            f"{usage.stored_bytes(db, key.id) / 2**20:.0f} MB",
            f"{audit.count(db, key.id, ('cpu_burn', 'limit_kills'), 0)} flags",
            key.id,
            f"{sum(held.mb for held in holdings if held.key_id == key.id)} MB in memory",
        )
        lines.append("\t".join(fields) + "\n")
    return "".join(lines)
