import nbformat


def test_every_cell_is_a_version_and_a_snippet_has_a_history(session):
    session.run("def area(r):\n    return 3 * r", snippet="area")
    session.run("1 / 0")
    last = session.run("def area(r):\n    return 3 * r * r", snippet="area")
    seen = [(v["version"], v["parent"], v["snippet"], v["status"]) for v in session.versions()]
    assert seen == [(1, None, "area", "ok"), (2, 1, None, "error"), (3, 2, "area", "ok")]
    assert session.get("/versions/3")["execution"] == last
    assert [v["version"] for v in session.get("/versions", snippet="area")["versions"]] == [1, 3]

    diff = session.get("/diff", to=3)
    assert diff == session.get("/diff", **{"from": 1, "to": 3})
    assert diff["from"] == 1 and "-    return 3 * r\n+    return 3 * r * r\n" in diff["diff"]

    page = session.get("/versions", limit=2)
    assert [v["version"] for v in session.get("/versions", after=page["next"])["versions"]] == [3]
    assert session.client.get(f"{session.path}/versions/4").status_code == 404


def test_the_notebook_is_valid_and_holds_the_outputs(client, session):
    assert session.get("/notebook")["cells"] == []
    session.run("print('a', flush=True); print('b'); 6 * 7")
    session.run("import matplotlib.pyplot as plt; plt.plot([1]); plt.show()")
    session.run(
        "display('old', display_id=True).update('new'); display({'text/html': 3}, raw=True)"
    )
    session.run("1 / 0")
    notebook = nbformat.reads(client.get(f"{session.path}/notebook").text, 4)
    nbformat.validate(notebook)
    assert notebook.metadata.kernelspec.name == "python3"
    first, plot, updated, failed = (cell.outputs for cell in notebook.cells)
    assert (first[0].text, first[1].data["text/plain"]) == ("a\nb\n", "42")
    assert "image/png" in plot[0].data
    assert [output.data["text/plain"] for output in updated] == ["'new'"]
    assert failed[0].ename == "ZeroDivisionError"
