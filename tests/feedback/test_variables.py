"""The Python kernel's account of the names that a cell made or changed."""


def changed(session, code):
    return {v["name"]: (v["type"], v["shape"]) for v in session.run(code)["variables"]}


def test_new_names_come_with_type_and_shape(session):
    code = """
import numpy as np, pandas as pd
n, text, rows, _private = 1, "abc", [1, 2], 3
grid, table = np.zeros((2, 3)), pd.DataFrame({"a": [1, 2, 3]})
column = table.a
"""
    assert changed(session, code) == {
        "n": ("int", None),
        "text": ("str", "3"),
        "rows": ("list", "2"),
        "grid": ("ndarray", "(2, 3)"),
        "table": ("DataFrame", "(3, 1)"),
        "column": ("Series", "(3,)"),
    }
    assert changed(session, "table.describe()") == {}
    assert [*changed(session, "table.fillna(0, inplace=True)")] == ["table"]


def test_only_what_changed_is_named(session):
    session.value("a, b, c, d, same = [1], {'k': 1}, 0.5, [0], [2]")
    session.value("def bump():\n    global c\n    c += 1\n    c += 1")
    assert [*changed(session, "a.append(2); b['k'] = 2; bump(); len(same)")] == ["a", "b", "c"]
    assert [*changed(session, "d[0] = 1\n1 / 0\nsame[0] = 1")] == ["d"]
    assert changed(session, "if False: same[0] = 1") == {}


def test_no_code_of_the_users_runs(session):
    code = """
calls = []
def spy(*_): calls.append(1); raise SystemExit
class Meta(type):
    __name__ = property(spy); __hash__ = __eq__ = __instancecheck__ = spy
class Sly(list, metaclass=Meta):
    __len__ = __getattribute__ = __eq__ = __hash__ = __repr__ = spy
sly = Sly([1, 2])
"""
    assert changed(session, code)["sly"] == ("Sly", "2")
    assert session.value("len(calls)") == "0"


def test_no_object_is_kept_alive(session):
    session.value("import weakref\nclass Big: pass\nbig = Big(); ref = weakref.ref(big)")
    assert session.value("del big; ref() is None") == "True"


def test_the_list_is_bounded_and_odd_names_do_no_harm(session):
    found = changed(
        session,
        "globals().update({f'v{n}': n for n in range(5000)} | {7: 1, 'x' * 500: [1], '': 2})",
    )
    assert len(found) == 20 and found["x" * 100] == ("list", "1")
