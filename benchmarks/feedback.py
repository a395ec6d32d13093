"""Feedback size against raw output, and whether the cause is kept: python -m benchmarks.feedback"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.failing_programs import PROGRAMS, Program
from tests.harness import Server, Session


class Measure(NamedTuple):
    status: str
    raw_chars: int
    feedback: str
    missing: list[str]


def measure(session: Session, program: Program) -> Measure:
    if program.before:
        session.value(program.before)
    execution = session.run(program.code, timeout_s=program.timeout_s)
    feedback = execution["feedback"]
    missing = [cause for cause in program.causes if cause not in feedback]
    raw_chars = sum(map(len, raw_output(session, execution["id"])))
    return Measure(execution["status"], raw_chars, feedback, missing)


def raw_output(session: Session, execution_id: str) -> Iterator[str]:
    """What a plain Jupyter client would pass on: streams, results and the traceback."""
    after = 0
    while after is not None:
        path = f"/v1/executions/{execution_id}/events"
        page = session.client.get(path, params={"after": after}).json()
        after = page["next"]
        for event in page["events"]:
            content = event["content"]
            yield content.get("text", "")
            yield content.get("data", {}).get("text/plain", "")
            yield "\n".join(content.get("traceback", []))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="print each feedback too")
    parser.add_argument("languages", nargs="*", default=list(PROGRAMS))
    arguments, measures = parser.parse_args(), []
    print(f"{'':36}{'raw':>9}{'feedback':>10}  cause")
    with tempfile.TemporaryDirectory() as directory:
        server = Server(directory)
        try:
            server.start()
            for language in arguments.languages:
                for program in PROGRAMS[language]:
                    measures.append(m := measure(server.client.session(language=language), program))
                    server.client.purge_made()
                    name, kept = f"{language}: {program.name}", m.missing or "kept"
                    print(f"{name:36}{m.raw_chars:9,}{len(m.feedback):10,}  {kept}", flush=True)
                    if arguments.show:
                        print(m.feedback, end="\n\n")
        finally:
            server.stop()
    for name, summary in (("median", statistics.median), ("largest", max), ("total", sum)):
        raw, shaped = summary(m.raw_chars for m in measures), (len(m.feedback) for m in measures)
        print(f"{name:36}{raw:9,.0f}{summary(shaped):10,.0f}")
    lost = sum(bool(m.missing) for m in measures)
    print(f"The cause is kept in {len(measures) - lost} of {len(measures)}.")
    return 1 if lost else 0


if __name__ == "__main__":
    sys.exit(main())
