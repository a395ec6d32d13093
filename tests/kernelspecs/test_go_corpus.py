"""Runs go_corpus.txt as the cells of one session and as one compiled program, and compares them."""

import re
from pathlib import Path

SEPARATOR = "-- next cell --\n"
# It ends on its first line, or else on a line that has only a closing bracket.
DECLARATION = re.compile(
    r"^(?:import|const|type|var|func) (?:.*[({]\n(?:\t.*\n)*[)}]\n|.*\n)", re.MULTILINE
)


def as_program(cells):
    declarations = "".join(found for cell in cells for found in DECLARATION.findall(cell))
    body = f"fmt.Print({SEPARATOR!r})\n".replace("'", '"').join(
        DECLARATION.sub("", c) for c in cells
    )
    return f"package main\n{declarations}func main() {{\n{body}}}\n"


def test_cells_print_what_the_compiled_program_prints(client):
    parts = re.split(
        r"^// %% (.*)\n", Path(__file__).with_name("go_corpus.txt").read_text(), flags=re.M
    )
    titles, cells = parts[1::2], parts[2::2]
    go = client.session(language="go")
    compiled = go.run(as_program(cells), timeout_s=120)
    assert compiled["status"] == "ok", compiled["feedback"]
    for title, cell, expected in zip(
        titles, cells, compiled["stdout"].split(SEPARATOR), strict=True
    ):
        ran = go.run(cell, timeout_s=120)
        assert (ran["status"], ran["warnings"]) == ("ok", []), f"{title}: {ran['feedback']}"
        assert ran["stdout"] == expected != "", title
