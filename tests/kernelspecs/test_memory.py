"""A kernel keeps nothing large alive that the code has let go."""

import pytest

WATCH = """
import gc, weakref, numpy as np, pandas as pd
def large():
    global watched
    watched = weakref.ref(array := np.ones((1000, 1000)))
    return array
def fails(array): 1 / 0
"""
REPEATED = {
    "python": "import numpy as np; n, _, _ = 1, 2, 3; grid = np.ones((5000, 5000)); grid[:2, :2]",
    "javascript": "var grid; if (true) grid = new Float64Array(25e6).fill(1)",
}


def test_results_and_errors_do_not_hold_large_objects(session):
    session.value(WATCH)
    for code in [
        "large()",
        "large()[:2, :2]",
        "{'nested': [large()]}",
        "pd.DataFrame(large(), copy=False).iloc[:2, :2]",
        "np.array([None, large()], object)",
        "fails(large())",
    ]:
        session.run(code)
        assert session.value("watched() is None") == "True", code
    session.value("grows = []; grows")
    session.value("grows.append(large())")
    assert session.value("del grows; watched() is None") == "True"


def test_small_results_last_and_a_large_one_reaches_the_next_cell(session):
    session.value(WATCH)
    session.value("pd.DataFrame({'a': [6, 7], 'b': ['x', 'y']})")
    session.value("large()")
    assert session.value("_.shape") == "(1000, 1000)"
    session.value("pass")
    assert session.value("int(Out[2].a.prod()), 3 in Out, _") == "(42, False, (1000, 1000))"
    session.run("fails(1)")
    assert "ZeroDivisionError" in session.run("%tb")["feedback"]


@pytest.mark.parametrize("language", REPEATED)
def test_memory_stays_level_when_a_large_variable_is_replaced(client, language):
    session = client.session(language=language, undo="off", limits={"memory_mb": 700})
    for _ in range(6):
        session.value(REPEATED[language])
