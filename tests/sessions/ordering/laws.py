"""What must hold after any schedule, judged by what the scripted kernels really ran."""

import itertools
import math
from typing import NamedTuple

from kernelgate.errors import Refusal
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import RESTARTED, UNFINISHED
from kernelgate.schemas.tries import Try
from kernelgate.sessions import recovery
from kernelgate.sessions.work.tries import CHECK_STAYS
from kernelgate.store.versions import PENDING
from tests.sessions.ordering.evidence import first_version, never_ran

_ARRIVAL_S = 0.3
"""The longest that the simulated store can take over the queries with which a request begins."""


def check(evidence):
    no_code_runs_twice_unasked(evidence)
    code_that_is_said_not_to_have_run_has_not(evidence)
    a_session_at_rest_is_as_it_is_shown(evidence)
    assert [each for each in evidence.executions.values() if each.status in UNFINISHED] == []
    changes = {}
    for session_id, history in evidence.histories.items():
        every_execution_has_one_outcome(evidence, session_id)
        cells_run_in_order(evidence, session_id)
        a_restart_or_an_end_drops_the_queue(evidence, session_id)
        the_history_says_what_each_cell_found(evidence, history)
        a_silent_cell_is_kept_or_its_loss_is_named(evidence, session_id)
        changes[session_id] = [
            _origin(evidence, session_id, changes),
            *_asked_for(evidence, session_id),
        ]
        state_changes_only_as_asked_or_told(evidence, session_id, changes[session_id])
        if evidence.schedule.calm:
            nothing_is_lost_without_a_failure(evidence, session_id)


def no_code_runs_twice_unasked(evidence):
    going_back = [c for c in evidence.calls if isinstance(c.operation, op.Rollback | op.ForkMany)]
    replays = [call for call in going_back if call.operation.request.replay]
    for name, runs in evidence.runs.items():
        asked = [run for run in runs if any(c.sent_at < run.at < c.answered_at for c in replays)]
        assert len(runs) - len(asked) <= 1 or name == "check", name


def code_that_is_said_not_to_have_run_has_not(evidence):
    def denies(call):
        stored = evidence.executions.get(call.result.id) if call.succeeded else None
        return never_ran(stored) if stored else isinstance(call.error, Refusal)

    for name in (name for name, runs in evidence.runs.items() if runs and name != "check"):
        assert not all(denies(call) for call in evidence.calls if name in call.names), name


def every_execution_has_one_outcome(evidence, session_id):
    events = evidence.events(session_id)
    ends = [
        (id, m.content["status"]) for id, m in events if m.type in ("execution_done", "try_done")
    ]
    for call, stored in evidence.accepted(session_id):
        if call.result.status not in UNFINISHED:
            assert dict(stored).items() <= dict(call.result).items()
        if not isinstance(call.operation, op.QueueMessage):
            assert [status for id, status in ends if id == stored.id] == [stored.status]


def cells_run_in_order(evidence, session_id):
    for (_, first), (_, second) in itertools.combinations(evidence.first_runs(session_id), 2):
        assert first.sent_at < second.answered_at, (first.names, second.names)


def a_restart_or_an_end_drops_the_queue(evidence, session_id):
    stops = [c for c in evidence.calls_to(session_id, op.Restart | op.EndSession) if c.succeeded]
    for (run, cell), stop in itertools.product(evidence.first_runs(session_id), stops):
        assert cell.answered_at > stop.sent_at or run.at < stop.sent_at + _ARRIVAL_S, cell.names
    # Readers stop at the session's end. Only a cell that races with the end is refused after it.
    asked_at = min((c.sent_at for c in evidence.calls_to(session_id, op.EndSession)), default=0)
    events = evidence.events(session_id)
    later = {id for id, _ in itertools.dropwhile(lambda e: e[1].type != "session_ended", events)}
    for call, stored in evidence.accepted(session_id):
        assert stored.id not in later or (never_ran(stored) and call.answered_at > asked_at)


def the_history_says_what_each_cell_found(evidence, history):
    purged = len(evidence.histories) < len(evidence.schedule.sessions)
    checks_may_stay = purged or any(CHECK_STAYS in e.warnings for e in evidence.executions.values())
    for number, version in history.versions.items():
        assert version.no_checkpoint != PENDING
        for run in evidence.runs.get(history.name(number), ()):
            assert _versioned(run.found) == history.state(version.base), version.code
            assert checks_may_stay or "check" not in run.found


def a_session_at_rest_is_as_it_is_shown(evidence):
    for view, states in evidence.schedule.sightings:
        if history := evidence.histories.get(view.id):
            assert view.state != "busy"
            expected = [history.state(view.state_version)] if view.state == "idle" else []
            assert [*map(_versioned, states)] == expected


def a_silent_cell_is_kept_or_its_loss_is_named(evidence, session_id):
    versions = evidence.histories[session_id].versions.values()
    rollbacks = evidence.calls_to(session_id, op.Rollback)
    tries = evidence.calls_to(session_id, op.TryCandidates)
    for (first, silent), (second, cell) in itertools.pairwise(evidence.first_runs(session_id)):
        if [isinstance(c.operation, op.QueueMessage) for c in (silent, cell)] != [True, False]:
            continue
        moves = [*tries, *(each for each in rollbacks if each.answered_at > first.at)]
        if silent.names[0] not in second.found and all(c.sent_at > second.at for c in moves):
            between = [v for v in versions if first.at < v.created_at.timestamp() < second.at]
            assert any(each.execution.state_change for each in between), silent.names


def nothing_is_lost_without_a_failure(evidence, session_id):
    undo_changed = any(
        isinstance(c.operation, op.ChangeSession) and c.operation.change.undo
        for c in evidence.calls
    )
    promised = evidence.schedule.undo == "every_cell" and not undo_changed
    history = evidence.histories[session_id]
    for _, execution in evidence.turns(session_id):
        assert execution.state_change is None or execution.state_change.cause == RESTARTED
        assert CHECK_STAYS not in execution.warnings
        if promised and execution.version and not never_ran(execution):
            assert history.versions[execution.version].restorable, execution.version


class Change(NamedTuple):
    """Something that gave a session one of these states, at some moment between two times."""

    earliest: float
    latest: float
    states: set
    certain: bool = True


def state_changes_only_as_asked_or_told(evidence, session_id, changes):
    """Each cell finds what the one before it left, or what a rollback or a fork was to give.

    Otherwise its reply says which version the state came from, and which are missing. Each cell's
    own change is added to `changes`.
    """
    history = evidence.histories[session_id]
    for call, execution in evidence.turns(session_id):
        version = history.versions[first_version(execution)]
        at, found = version.created_at.timestamp(), history.state(version.base)
        moved_on = execution.version and not execution.undone
        left = history.state(execution.version) if moved_on else found
        expected, told = _possible(changes, at, at), execution.state_change
        if isinstance(execution, Try) and call.operation.request.version is not None:
            assert found in history.reachable_by(call.operation.request)
            if not moved_on:
                continue
        elif told is None:
            assert found in expected, f"version {version.version} was told of no loss"
            if execution.status in ("crashed", "lost") and isinstance(call.operation, op.RunCell):
                assert never_ran(execution) or call.operation.request.atomic, version.version
        else:
            restored = history.state(told.restored_from)
            missing = {history.name(number) for number in told.missing_versions}
            if died := version.version in (told.restored_from, *told.missing_versions):
                left = restored
            assert (died or found == restored) and missing.isdisjoint(restored), version.version
            lines = {*expected, history.state(version.version)} if died else expected
            assert restored in {each[: len(restored)] for each in lines}, "it is another branch's"
            # A server that is killed forgets what it had yet to tell the running cell.
            if not (died and told.cause == recovery.STOPPED):
                assert any({*each} - {*restored} <= missing for each in expected), version.version
        changes.append(Change(at, at, {left}))


def _origin(evidence, session_id, changes):
    """Returns the change with which a session began. `changes` has those of earlier sessions."""
    for call in evidence.calls:
        made = (
            call.result.sessions
            if call.succeeded and isinstance(call.operation, op.ForkMany)
            else []
        )
        for fork in (each for each in made if each.id == session_id):
            source, request = evidence.histories.get(call.session_id), call.operation.request
            if source is None:
                # The source was purged, so only the fork's history says what it began with.
                own = evidence.histories[session_id]
                states = {own.state(number) for number in (0, *own.versions)}
            elif request.version is None:
                states = _possible(changes[call.session_id], call.sent_at, call.answered_at)
            else:
                states = source.reachable_by(request, fork.warnings)
            return Change(0, 0, states)
    return Change(0, 0, {()})


def _asked_for(evidence, session_id):
    """Yields the changes of restarts and rollbacks. One that had no clear answer may be either."""
    for call in evidence.calls_to(session_id, op.Restart):
        yield Change(call.sent_at, call.answered_at, {()}, call.succeeded)
    for call in evidence.calls_to(session_id, op.Rollback):
        if not isinstance(call.error, Refusal):
            warnings = call.result.warnings if call.succeeded else None
            states = evidence.histories[session_id].reachable_by(call.operation.request, warnings)
            yield Change(call.sent_at, call.answered_at, states, call.succeeded)


def _possible(changes, earliest, latest):
    """Returns the states that a session may have had at some moment between the two times."""
    done = [each.earliest for each in changes if each.certain and each.latest < earliest]
    last_began = max(done, default=-math.inf)
    current = [each for each in changes if each.earliest < latest and each.latest >= last_began]
    return set().union(*(each.states for each in current))


def _versioned(state):
    """Returns the state without the silent cells and checks, of which the history says nothing."""
    return tuple(name for name in state if name != "check" and not name.startswith("silent"))
