"""Seeded mixtures of requests and failures. Set the variable SCHEDULES to play more of them."""

import os

import pytest

from tests.sessions.ordering import laws
from tests.sessions.ordering.evidence import Evidence
from tests.sessions.ordering.schedule import Schedule


@pytest.mark.parametrize("seed", range(int(os.environ.get("SCHEDULES", 250))))
async def test_the_laws_hold_whatever_happens_when(scripted, seed):
    schedule = Schedule(scripted, seed)
    await schedule.play()
    laws.check(await Evidence(schedule).gather())
