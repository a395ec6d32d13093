"""Keeps a fleet busy with cells and runs, and checks afterwards what became of them."""

import contextlib
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.harness import UNFINISHED, Client, eventually
from tests.runs import calls

ROOMY = {"budget": {"iterations": 1000}, "limits": {"timeout_s": 120}}
EVENTS_AFTER_AN_END = """
    SELECT late.execution_id, late.message FROM events done JOIN events late USING (execution_id)
    WHERE late.seq > done.seq AND position('"execution_done"' IN done.message) > 0
"""


class Load:
    """Each sender repeats a call under one idempotency key until a gateway answers it.

    Every cell tells the fleet's witness a word of its own, which counts its real executions.
    """

    def __init__(self, fleet, copies=1):
        """There are `copies` senders for each of two sessions, and as many for runs."""
        self.fleet, self.stopping = fleet, threading.Event()
        self.sessions = [fleet.gateways[1].client.session(**ROOMY) for _ in range(2)]
        cells = [("/v1/execute", "/v1/executions", {"session_id": s.id}) for s in self.sessions]
        runs = ("/v1/runs", "/v1/runs", {"language": "python", "limits": calls.PATIENT})
        self.jobs = [*cells, runs] * copies
        self.senders = len(self.jobs)
        self.answered = [[] for _ in self.jobs]
        """For each sender, its requests with their final answers."""

    @contextlib.contextmanager
    def running(self):
        with ThreadPoolExecutor(self.senders) as pool:
            self.sending = [
                pool.submit(self.send, *job, answered)
                for job, answered in zip(self.jobs, self.answered, strict=True)
            ]
            try:
                self.goes_on()
                yield self
                self.goes_on()
            finally:
                self.stopping.set()
        for sender in self.sending:
            sender.result()

    def goes_on(self):
        """Returns once every sender has had another answer."""

        def reached():
            assert not [sender.result() for sender in self.sending if sender.done()]
            return all(len(its) >= goal for its, goal in zip(self.answered, goals, strict=True))

        goals = [len(its) + 1 for its in self.answered]
        eventually(reached, 120)

    def send(self, route, readback, fields, answered):
        with Client("", self.fleet.gateways[1].client.token) as client:
            while not self.stopping.is_set():
                word = uuid.uuid4().hex
                code = f"__import__('time').sleep(0.2); print('{word}')"
                # A run has no network, so it cannot reach the witness.
                if "session_id" in fields:
                    code = f"{self.fleet.telling(word)}; {code}"
                body = {"code": code, "idempotency_key": word, "wait_s": 2, **fields}
                now = self.persist(client, "POST", route, json=body)
                while now["status"] in UNFINISHED:
                    now = self.persist(client, "GET", f"{readback}/{now['id']}?wait_s=2")
                answered.append((route, body, now))

    def persist(self, client, method, path, **options):
        def attempt():
            for gateway in self.fleet.gateways:
                with contextlib.suppress(httpx.TransportError):
                    reply = client.request(method, gateway.url + path, timeout=4, **options)
                    if reply.status_code != 503:
                        return calls.accepted(reply)

        return eventually(attempt, 120)

    def check(self, most_lost):
        """Sends every request again, which must give the same answer and run nothing."""
        answered = [each for its in self.answered for each in its]
        client, changed = self.fleet.gateways[1].client, []
        for route, body, first in answered:
            again = calls.accepted(client.post(route, json=body))
            if any(again.get(name) != first.get(name) for name in ("id", "status", "version")):
                changed.append((first, again))
        heard = Counter(self.fleet.heard())
        assert [word for word, times in heard.items() if times > 1] == []
        assert changed == []
        assert self.fleet.query(EVENTS_AFTER_AN_END) == []

        statuses = Counter(now["status"] for *_, now in answered)
        assert set(statuses) <= {"ok", "lost"} and statuses["lost"] <= most_lost, statuses
        for _, body, now in answered:
            proof = heard if "session_id" in now else now["stdout"]
            assert now["status"] == "lost" or body["idempotency_key"] in proof
        for session in self.sessions:
            told = [now for *_, now in answered if now.get("session_id") == session.id]
            stored = [(v["version"], v["execution_id"], v["status"]) for v in session.versions()]
            assert stored == sorted((now["version"], now["id"], now["status"]) for now in told)
