"""Random sequences of requests and faults agree with a simple model.

The state of each version is a list. A variable holds it, and so do a file that is appended to and
one that is mapped. Hidden executions add to a second variable.
"""

import random
import signal
import threading
from dataclasses import dataclass, field

from tests.gateway.jupyter.wire import Channels
from tests.harness import Session
from tests.sessions.faults import damaged_files, failing_writes, write_lock

ADD = """
import mmap
items = [*globals().get('items', []), {step}]
with open('log', 'a') as log: log.write('{step},')
if 'mapped' not in dir():
    with open('mapped', 'ab+') as file: file.truncate(100); mapped = mmap.mmap(file.fileno(), 0)
mapped[{step}] = 1
print(items, list(eval(open('log').read())), globals().get('hidden', 0))
"""
ACTIONS = {
    "execute": 12,
    "hidden": 2,
    "rollback": 3,
    "fork": 2,
    "hibernate": 1,
    "damage": 1,
    "lock": 1,
    "fail": 1,
    "kill": 1,
}


@dataclass
class Model:
    head: int = 0
    states: dict = field(default_factory=lambda: {0: []})
    parents: dict = field(default_factory=dict)
    hidden: int | None = 0
    """None if it depends on when the version's checkpoint was taken."""

    def line(self, version):
        return [version, *self.line(self.parents[version])] if version else []


class Sequence:
    def __init__(self, server, seed):
        self.server, self.rng = server, random.Random(seed)
        self.models = {server.client.session(budget={"iterations": 1000}).id: Model()}

    def take(self, action, step):
        self.step = step
        session_id = self.rng.choice(list(self.models))
        getattr(self, action)(Session(self.server.client, session_id), self.models[session_id])
        self.check_files(Session(self.server.client, session_id), self.models[session_id])

    def check_files(self, session, model):
        if state := model.states[model.head]:
            read = {n: session.client.get(f"{session.path}/files/{n}") for n in ("log", "mapped")}
            assert read["log"].text == "".join(f"{step}," for step in state)
            assert [i for i, byte in enumerate(read["mapped"].content) if byte] == state

    def execute(self, session, model):
        ran = session.run(ADD.format(step=self.step), checkpoint=self.rng.random() < 0.3)
        state = [*model.states[model.head], self.step]
        lists, _, hidden = ran["stdout"].rpartition(" ")
        assert (lists, ran["kernel_state"]) == (f"{state} {state}", "kept"), ran["feedback"]
        assert model.hidden in (None, int(hidden))
        assert ran["version"] == max(model.states) + 1
        model.parents[ran["version"]], model.states[ran["version"]] = model.head or None, state
        model.head, model.hidden = ran["version"], int(hidden)

    def hidden(self, session, model):
        with Channels(session.client, session.id) as channels:
            assert channels.run(f"hidden = {self.step}", silent=True).reply["status"] == "ok"
        model.hidden = self.step

    def rollback(self, session, model):
        self.go_back(session, model, self.rng.choice(list(model.states)))

    def go_back(self, session, model, target):
        reply = session.do("rollback", version=target, replay=True)
        assert reply["version"] == target
        if saved := reply["autosaved"]:
            model.parents[saved], model.states[saved] = model.head or None, model.states[model.head]
        model.head, model.hidden = target, None

    def fork(self, session, model):
        target = self.rng.choice([None, *model.states])
        line = model.line(model.head if target is None else target)
        self.models[session.fork(version=target, replay=True).id] = Model(
            head=line[0] if line else 0,
            states={version: model.states[version] for version in (0, *line)},
            parents={version: model.parents[version] for version in line},
            hidden=model.hidden if target is None else None,
        )

    def hibernate(self, session, _):
        assert session.do("hibernate")["state"] == "hibernated"

    def damage(self, session, model):
        """The session wakes and sleeps while its files cannot be read."""
        self.hibernate(session, model)
        with damaged_files(self.server):
            self.hidden(session, model)
            self.hibernate(session, model)

    def lock(self, session, model):
        with write_lock(self.server):
            cell = threading.Thread(target=self.execute, args=(session, model))
            cell.start()
            cell.join(0.3)
        cell.join()
        assert model.states[model.head][-1] == self.step

    def fail(self, session, model):
        self.hidden(session, model)
        with failing_writes(self.server, "checkpoints"):
            assert session.post("hibernate").status_code == 409

    def kill(self, session, model):
        """The session that was not saved says what it lost, and going back mends that."""
        for other in self.models:
            Session(session.client, other).do("checkpoint")
        self.execute(session, model)
        session = Session(self.server.restart(signal.SIGKILL).client, session.id)
        self.check_files(session, model)
        probe = session.fork().run("globals().get('items', [])")
        change = probe["state_change"] or {"restored_from": model.head, "missing_versions": []}
        kept = change["restored_from"] or 0
        assert probe["result"] == str(model.states[kept])
        cells = {each["version"] for each in session.versions() if each["kind"] == "cell"}
        missing = {version for version in model.line(model.head) if version > kept}
        assert missing & cells <= {*change["missing_versions"]} <= missing
        self.go_back(session, model, model.head)


def test_a_random_sequence_agrees_with_a_simple_model(own_server):
    sequence = Sequence(own_server(pool__templates=True), seed=1)
    actions = [action for action, weight in ACTIONS.items() for _ in range(weight)]
    sequence.rng.shuffle(actions)
    for step, action in enumerate(["execute", *actions], 1):
        sequence.take(action, step)
    for session_id, model in sequence.models.items():
        session = Session(sequence.server.client, session_id)
        assert {v["version"]: v["parent"] for v in session.versions()} == model.parents
        sequence.step += 1
        sequence.execute(session, model)
    assert "Traceback" not in sequence.server.log, sequence.server.log
