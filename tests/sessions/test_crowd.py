import contextlib

import pytest

from kernelgate.sessions.checkpoints.policy import Crowd


@contextlib.contextmanager
def running(cells):
    crowd = Crowd(cores=2)
    with contextlib.ExitStack() as stack:
        for _ in range(cells):
            stack.enter_context(crowd.joined())
        yield crowd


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
    with running(cells) as crowd:
        assert crowd.work_s(duration_s, cpu_s) == pytest.approx(work_s)


@pytest.mark.parametrize(("cells", "idle_s"), [(0, 0.2), (2, 0.2), (10, 1), (500, 2)])
def test_the_idle_time_stretches_with_the_crowd_up_to_a_bound(cells, idle_s):
    with running(cells) as crowd:
        assert crowd.idle_s(0.2) == pytest.approx(idle_s)
    assert crowd.idle_s(0.2) == 0.2
