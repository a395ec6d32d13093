"""Drives a session's state machine with events in random orders, beside a model of its kernel."""

import collections
import copy
import random

import pytest

from kernelgate.sessions.state import Phase, SessionState

MOST_STEPS = 6


class Model:
    """A kernel is the list of its changes, and a checkpoint is a copy of that list."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.state = SessionState()
        self.kernel = None
        self.unseen = set()
        """Changes that gave the host no sign."""
        self.stored = []
        self.storing = collections.deque()
        self.count = 0

    def change(self, kind):
        self.count += 1
        self.kernel.append((kind, self.count))

    def store_one(self):
        """Gives whether it worked."""
        mark, snapshot = self.storing.popleft()
        if works := self.rng.random() < 0.7:
            self.stored = snapshot
            self.state.on_stored(mark)
        return works

    def store_all(self):
        return [self.store_one() for _ in range(len(self.storing))]

    def release(self):
        self.store_all()
        self.state.on_release()
        self.kernel = None

    def complete(self):
        """Ends whatever is under way, well or badly."""
        state, works = self.state, self.rng.random() < 0.7
        if state.phase is Phase.SAVING:
            self.storing.append((state.on_frozen(), list(self.kernel)))
        elif state.phase in (Phase.STARTING, Phase.SWITCHING) and works:
            self.store_all()
            replayed = state.phase is Phase.SWITCHING and self.rng.random() < 0.5
            if state.phase is Phase.SWITCHING:
                self.stored = self.stored[: self.rng.randint(0, len(self.stored))]
            self.kernel = list(self.stored)
            if replayed:
                self.change("version")
            return state.on_kernel(restored=bool(self.stored), ran_code=replayed)
        state.on_done(self.rng.random())

    def step(self):
        state, rng = self.state, self.rng
        roll = rng.random()
        if roll < 0.15 and self.storing:
            self.store_one()
        elif roll < 0.3 and self.kernel and state.phase is not Phase.DEAD:
            self.change("thread")
            if rng.random() < 0.5:
                state.on_change()
            else:
                self.unseen.add(self.kernel[-1])
        elif state.phase is Phase.DEAD:
            self.release()
        elif state.phase is Phase.ASLEEP:
            rng.choice([state.starting, state.starting, state.switching])()
        elif state.idle:
            command = rng.choices(["execute", "save", "replay", "die"], [6, 4, 1, 1])[0]
            if command == "execute":
                state.on_execute(effect := rng.choice(["none", "hidden", "version"]))
                if effect != "none":
                    self.change(effect)
            else:
                save = lambda: state.saving(last=False)  # noqa: E731
                {"save": save, "replay": state.switching, "die": state.on_death}[command]()
        else:
            self.complete()

    def leave(self, request):
        """Does what the machine asks. Gives what the kernel had, and whether a loss was named."""
        state, had, named = self.state, self.kernel, False
        for _ in range(MOST_STEPS):
            self.store_all()
            if request == "end" and (state.idle or state.phase is Phase.ASLEEP):
                state.on_end()
            if state.phase in (Phase.ASLEEP, Phase.ENDED):
                return had, named
            if not (state.idle or state.phase is Phase.DEAD):
                self.complete()
                had = self.kernel
                continue
            named |= state.phase is Phase.DEAD
            if state.needs_save("present"):
                state.saving(last=True)
                assert not state.reachable
                self.complete()
                named = not self.store_one()
            self.release()
        raise AssertionError(f"{request} did not leave {state.phase}")


@pytest.fixture(scope="module")
def moments():
    found = []
    for seed in range(60):
        model = Model(seed)
        for _ in range(60):
            model.step()
            found.append(copy.copy(model))
            for name in ("state", "kernel", "storing"):
                setattr(found[-1], name, copy.copy(getattr(model, name)))
    assert {model.state.phase for model in found} == set(Phase) - {Phase.ENDED}
    return found


def unstored(model):
    return [change for change in model.kernel or () if change not in model.stored]


def test_a_clean_session_equals_its_checkpoint_in_all_that_could_be_seen(moments):
    for model in moments:
        if model.state.phase is Phase.CLEAN:
            assert set(unstored(model)) <= model.unseen and set(model.stored) <= set(model.kernel)


def test_each_unstored_change_leaves_a_trace_for_a_server_that_was_killed(moments):
    for model in moments:
        kinds = {kind for kind, _ in set(unstored(model)) - model.unseen}
        if model.state.idle:
            assert model.state.needs_save("version") == ("version" in kinds)
        assert model.state.has_unversioned_changes or kinds <= {"version"}


@pytest.mark.parametrize(("request_", "phase"), [("end", Phase.ENDED), ("shutdown", Phase.ASLEEP)])
def test_every_state_is_left_within_a_bound_and_any_loss_is_named(moments, request_, phase):
    for model in copy.deepcopy(moments[::3]):
        had, named = model.leave(request_)
        assert (model.state.phase, model.kernel) == (phase, None)
        assert named or had is None or model.stored == had


def test_a_branch_skips_its_checkpoint_only_if_the_stored_kernel_left_nothing_running():
    state = SessionState()
    state.starting()
    state.on_kernel(restored=False)
    assert not state.needs_save("branch")
    for quiet in (True, False):
        state.on_execute("version")
        state.on_done()
        if quiet:
            state.on_quiet()
        assert state.needs_save("branch")
        state.saving(last=False)
        state.on_stored(state.on_frozen())
        state.on_done()
        assert state.needs_save("branch") is not quiet
