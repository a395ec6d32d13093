import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.kernels.wire import strict_object

anything = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(st.characters()), inner),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, database=None)
@given(anything)
def test_whatever_python_can_dump_comes_back_as_strict_json(value):
    mended = strict_object(json.dumps({"value": value}).encode())
    assert json.loads(json.dumps(mended, allow_nan=False, ensure_ascii=False).encode()) == mended


@pytest.mark.parametrize(
    ("raw", "mended"),
    [
        (b'{"a": [NaN, -Infinity, 1e999, 1.5]}', {"a": [None, None, None, 1.5]}),
        (b'{"a": "x\\ud800y\\ud83d\\ude00"}', {"a": "x\ufffdy\U0001f600"}),
        (b'{"a": "x\xffy"}', {"a": "x\ufffdy"}),
        (b'{"a": %d}' % 2**80, {"a": 2**80}),
        (b'{"a": ' + b"9" * 5000 + b"}", {"a": "9" * 5000}),
        (b"[" * 100_000, {}),
        (b"null", {}),
    ],
    ids=range(7),
)
def test_what_strict_json_cannot_hold_is_replaced(raw, mended):
    assert strict_object(raw) == mended
