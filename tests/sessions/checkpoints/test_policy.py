import contextlib

import pytest

from kernelgate.sessions.checkpoints.policy import CheckpointPolicy
from kernelgate.sessions.state import SessionState
from kernelgate.settings import CheckpointSettings


@contextlib.contextmanager
def running(cells):
    policy = CheckpointPolicy(CheckpointSettings(), cores=2)
    with contextlib.ExitStack() as stack:
        for _ in range(cells):
            stack.enter_context(policy.cell_running())
        yield policy


def after(effect, work_s=0):
    state = SessionState()
    state.starting()
    state.on_kernel(restored=False)
    state.on_execute(effect)
    state.on_done(work_s)
    return state


@pytest.mark.parametrize(
    ("undo", "effect", "work_s", "delay_s"),
    [
        ("every_cell", "none", 0, None),
        ("every_cell", "hidden", 0, 3),
        ("every_cell", "version", 0, 0),
        ("when_idle", "version", 3, 0),
        ("off", "version", 9, None),
    ],
)
def test_the_delay_follows_what_was_done(undo, effect, work_s, delay_s):
    with running(0) as policy:
        assert policy.delay_s(after(effect, work_s), undo, each=undo == "every_cell") == delay_s


@pytest.mark.parametrize(
    ("cells", "duration_s", "cpu_s", "work_s"),
    [
        pytest.param(1, 3, 0.01, 3, id="asleep on a quiet server"),
        pytest.param(2, 1, 1.9, 1, id="on two threads"),
        pytest.param(50, 1, 0.01, 0.04, id="trivial in a crowd"),
        pytest.param(50, 4, 2, 2, id="computing in a crowd"),
        pytest.param(50, 60, 0.01, 55, id="long asleep in a crowd"),
    ],
)
def test_waiting_for_a_core_is_not_work(cells, duration_s, cpu_s, work_s):
    with running(cells) as policy:
        assert policy.work_s(duration_s, cpu_s) == pytest.approx(work_s)


@pytest.mark.parametrize(("cells", "idle_s"), [(0, 0.2), (2, 0.2), (10, 1), (500, 2)])
def test_the_idle_time_stretches_with_the_crowd_up_to_a_bound(cells, idle_s):
    with running(cells) as policy:
        assert policy.delay_s(after("version"), "when_idle", each=False) == pytest.approx(idle_s)
    assert policy.delay_s(after("version"), "when_idle", each=False) == 0.2
