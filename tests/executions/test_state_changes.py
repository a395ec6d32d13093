import pytest

from kernelgate.schemas.executions import StateChange


def test_a_state_change_says_whether_it_was_a_restart(session):
    session.run("x = 1")
    session.do("restart")
    assert session.run("1")["state_change"]["restarted"] is True
    assert session.run("import os; os._exit(1)")["state_change"]["restarted"] is False


@pytest.mark.parametrize(("cause", "restarted"), [("it was restarted", True), ("it died", False)])
def test_a_state_change_that_was_stored_with_only_its_cause_says_so_too(cause, restarted):
    stored = {"cause": cause, "restored_from": None, "missing_versions": []}
    assert StateChange.model_validate(stored).restarted is restarted
