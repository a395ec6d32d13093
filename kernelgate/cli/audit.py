"""`kernelgate audit`: prints the audit log as JSON lines."""

import argparse
import json
import signal
from datetime import UTC, datetime

from kernelgate.cli import stores
from kernelgate.settings import Settings
from kernelgate.store import audit, keys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--key", metavar="NAME", help="only this key's entries")
    parser.add_argument("--since", type=timestamp, default=0, metavar="TIME", help="ISO 8601; UTC")
    parser.add_argument("--after", type=int, default=0, metavar="N", help="the last entry seen")


def timestamp(text: str) -> float:
    parsed = datetime.fromisoformat(text)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with stores.administer(settings) as store:
        db, after = store.db, arguments.after
        key_id = db.read_now(keys.named, arguments.key).id if arguments.key else None
        while page := db.read_now(audit.page, after, key_id, arguments.since):
            for entry in page:
                fields = entry._asdict()
                fields["at"] = datetime.fromtimestamp(entry.at, UTC).isoformat("T", "milliseconds")
                details = fields.pop("details")
                print(json.dumps(fields | details))
            after = page[-1].number
    return 0
