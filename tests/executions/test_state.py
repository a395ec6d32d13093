"""Drives an execution's state machine with inputs in random orders."""

import random

import pytest

from kernelgate.errors import Conflict, Unavailable
from kernelgate.executions.closing import closing_messages
from kernelgate.executions.state import (
    INTERRUPTED,
    NOT_RUN,
    Action,
    ExecutionPhase,
    ExecutionState,
    Stop,
)
from kernelgate.kernels.link import Death
from kernelgate.schemas.executions import Execution
from kernelgate.schemas.messages import Message

TIMEOUT_S, GRACE_S, TICK_S = 3, 2, 0.25
SHUTDOWN = Stop("interrupted", "Interrupted", "The server shut down.")


class Driver:
    """A runner with no I/O, whose kernel says anything, at any time."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        kind = rng.choice(["execute_request", "execute_request", "complete_request", "comm_msg"])
        self.request = Message.make("shell", kind, {})
        self.request.header["session"] = "a client"
        self.state = ExecutionState(self.request, TIMEOUT_S, GRACE_S)
        self.interruptible = rng.random() < 0.8
        self.now = 1.0
        self.committing = False
        self.actions = []
        self.stopped_before_sending = False
        self.phases = [self.state.phase]

    def perform(self, action):
        self.actions += [action] if action else []
        self.phases.append(self.state.phase)
        if action is Action.KILL:
            self.perform(self.state.on_death(Death("stopped", "killed"), self.now))

    def advance(self, store_works=True):
        """What the runner does next by itself."""
        state = self.state
        self.now += TICK_S
        if state.phase is ExecutionPhase.QUEUED:
            self.perform(state.on_turn())
        elif state.phase is ExecutionPhase.STARTING and not store_works:
            self.perform(state.on_failure(Unavailable("the store failed"), self.now))
        elif state.phase is ExecutionPhase.STARTING and not self.committing:
            self.committing = True
            self.perform(state.on_kernel(interruptible=self.interruptible))
        elif state.phase is ExecutionPhase.STARTING:
            self.perform(state.on_begun(self.now))
        elif state.phase is ExecutionPhase.STORING and store_works:
            self.perform(state.on_stored())
        else:
            self.perform(state.on_tick(self.now, cpu_spent=self.rng.random() < 0.02))

    def message(self):
        rng = self.rng
        channel, kind, content = rng.choice(
            [
                ("iopub", "status", {"execution_state": "busy"}),
                ("iopub", "status", {"execution_state": "idle"}),
                ("iopub", "stream", {}),
                ("stdin", "input_request", {}),
                ("shell", "execute_reply", {"status": rng.choice(["ok", "error"])}),
            ]
        )
        parent = self.request.header if rng.random() < 0.8 else {"msg_id": "another"}
        self.perform(self.state.on_message(Message.make(channel, kind, content, parent), self.now))

    def stop(self, why=None):
        self.stopped_before_sending |= not self.state.sent
        if why or self.rng.random() < 0.5:
            self.state.on_refusal(Conflict("restarted"))
        self.perform(self.state.on_stop(why or INTERRUPTED, self.now))

    def die(self):
        kind = self.rng.choice(["exited", "out_of_memory", "garbled", "vanished"])
        self.perform(self.state.on_death(Death(kind, kind), self.now))

    def wander(self):
        inputs = [self.advance, self.message, self.stop, self.die, lambda: self.advance(False)]
        for _ in range(self.rng.randrange(25)):
            self.rng.choices(inputs, [10, 8, 1, 0.5, 1])[0]()

    def finish_within(self, seconds):
        for _ in range(int(seconds / TICK_S) + 6):
            self.advance()
        assert self.state.phase is ExecutionPhase.DONE


@pytest.fixture(params=["left alone", "shut down"])
def finished(request):
    """Each ends within its bound, even though its kernel has stopped answering."""
    drivers = [Driver(seed) for seed in range(1500)]
    for driver in drivers:
        driver.wander()
        if request.param == "shut down":
            driver.stop(SHUTDOWN)
        driver.finish_within(GRACE_S + (TIMEOUT_S if request.param == "left alone" else 0))
    assert {phase for driver in drivers for phase in driver.phases} == set(ExecutionPhase)
    return drivers


def test_no_cell_is_sent_twice_or_after_a_stop_and_each_is_stored_once(finished):
    for driver in finished:
        assert driver.actions.count(Action.SEND) <= (not driver.stopped_before_sending)
        assert driver.actions.count(Action.STORE) == 1 and driver.actions[-1] is Action.STORE
        assert driver.actions[0] in (Action.SEND, Action.STORE)


def test_a_cell_is_reported_as_not_run_exactly_when_it_was_not_sent(finished):
    for driver in finished:
        sent, (status, error) = Action.SEND in driver.actions, driver.state.verdict()
        assert sent != (error is not None and error.name == NOT_RUN)
        assert not (sent and driver.state.refusal)
        assert status != "ok" or (sent and (driver.state.reply or driver.state.idle))


def test_phases_only_go_forward(finished):
    for driver in finished:
        order = [phase.value for phase in driver.phases]
        assert order == sorted(order)


def test_a_client_always_gets_one_reply_and_an_idle(finished):
    for driver in finished:
        state, (status, error) = driver.state, driver.state.verdict()
        view = Execution(id="e", session_id="s", version=None, status=status, error=error)
        closing = closing_messages(state, view)
        idle = [m for m in closing if m.content.get("execution_state") == "idle"]
        assert len(idle) + state.idle == 1
        if state.wants_reply:
            assert sum(m.channel == "shell" for m in closing) + (state.reply is not None) == 1


@pytest.mark.parametrize("why", [INTERRUPTED, SHUTDOWN])
def test_a_stop_during_the_commit_of_its_start_keeps_the_cell_from_the_kernel(why):
    state = ExecutionState(Message.execute_request("1"), TIMEOUT_S, GRACE_S)
    state.on_turn()
    state.on_kernel(interruptible=True)
    state.on_refusal(Conflict("restarted"))
    state.on_stop(why, 1)
    assert (state.on_begun(2), state.refusal) == (Action.STORE, None)
    assert state.verdict()[1].name == NOT_RUN
