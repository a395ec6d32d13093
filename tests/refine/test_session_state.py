from datetime import datetime

import pytest

from kernelgate.feedback.redact import Redactor
from kernelgate.refine.session_state import SessionSummary, _ListedVariable
from kernelgate.schemas.files import File, FilePage
from tests.refine.scripted import SECRET, ending, fenced, refine, refused

COLUMNS = [f"measure_{n}" for n in range(30)]


def test_the_model_is_told_the_variables_files_and_cells_that_led_to_the_state(
    client, model, session
):
    first = session.run(
        "import pandas\nsales = pandas.DataFrame(columns=[f'measure_{n}' for n in range(30)])\n"
        f"config = {{'name': {SECRET!r}}}; word = 'hunter' + '2'; open('sales.csv', 'w').close()",
        checkpoint=True,
    )
    session.run("abandoned = 1")
    session.do("rollback", version=first["version"])
    left = session.get()["budget"]["iterations_left"]
    too_long = "the request exceeds the available context size, try increasing it"
    model.will(refused(400, too_long), fenced("assert len(sales.columns) == 30"))
    assert ending(refine(client, session_id=session.id)) == ("ok", "passed", 1)

    told = model.told(0)
    assert f"sales  # DataFrame (0, 30), columns {', '.join(map(repr, COLUMNS))}" in told
    assert "config = {'name': '[redacted]'}" in told and "word  # str (7)" in told
    assert "sales.csv (0 bytes)" in told and "import pandas" in told and told.endswith("Do it.")
    assert not [word for word in (SECRET, "hunter2", "abandoned") if word in told]
    assert model.told(1) == "Do it."
    assert session.get()["budget"]["iterations_left"] == left - 1


@pytest.mark.parametrize("limit", [1, 100, 300, 4000])
def test_a_large_state_is_cut_to_its_bound_and_shows_no_part_of_a_key(limit):
    cut = _ListedVariable(name="keys", type="list", value="['ghp_a1B2c3D4e5a1B2…")
    many = [_ListedVariable(name=f"v{n}", type="int", value="1") for n in range(500)]
    file = File(path="f" * 200, size=1, mime_type="text/plain", modified_at=datetime.now())
    state = SessionSummary([cut, *many], FilePage(files=[file] * 50, next="f"), [])
    text = state.text(Redactor([]), limit)
    assert len(text) <= limit and "a1B2" not in text
    assert text.count("(and more)") == (2 if limit >= 300 else 0)
