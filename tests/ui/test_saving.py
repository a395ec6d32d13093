"""A reload, a dropped connection and a second tab."""

from playwright.sync_api import expect

from tests.harness import eventually, free_port
from tests.ui import notebooks
from tests.ui.notebooks import code

UNTIL_TOLD = """import os, time
print('before', flush=True)
while not os.path.exists('go'): time.sleep(0.05)
print('after')"""


def tell(session):
    assert session.client.put(f"{session.path}/files/go", content="").status_code == 201


def test_a_reload_and_a_dropped_connection_lose_no_text_and_no_output(profile, notebook, session):
    output = notebook.start(UNTIL_TOLD).locator(".outputs")
    expect(output).to_have_text("before")
    notebook.write(1, "just typed")
    notebook.page.reload()
    expect(notebook.connected().cells.nth(1)).to_contain_text("just typed")
    expect(output).to_have_text("before")

    profile.context.set_offline(True)
    expect(notebook.status).to_contain_text("Reconnecting")
    tell(session)
    eventually(session.versions)
    queued = notebook.start("print('offline')")
    expect(notebook.alert).to_contain_text("Not saved yet")
    profile.context.set_offline(False)
    expect(notebook.finished(queued).locator(".outputs")).to_have_text("offline")
    expect(output).to_have_text("before after")
    notebook.saved()
    assert notebooks.sources(session) == [UNTIL_TOLD, "print('offline')", ""]
    assert len(session.versions()) == 2


def test_two_tabs_share_edits_and_output_and_a_conflict_keeps_both_texts(profile, session):
    one = profile.open(notebooks.store(session, code("a"), code("b")))
    two = profile.open(session)
    one.run("6 * 7")
    two.has("a", "6 * 7", "")
    expect(two.cells.nth(1).locator(".outputs")).to_have_text("42")

    profile.context.set_offline(True)
    one.write(0, "mine")
    two.write(0, "yours")
    two.write(2, "more")
    profile.context.set_offline(False)
    for tab in (one, two):
        expect(tab.cells).to_have_count(4)
        tab.saved()
    assert sorted(notebooks.sources(session)) == ["6 * 7", "mine", "more", "yours"]


def test_text_that_never_reached_the_server_survives_closing_the_tab(profile, notebook, session):
    notebook.saved()
    profile.context.set_offline(True)
    notebook.write(0, "draft")
    expect(notebook.alert).to_contain_text("kept in this browser")
    notebook.page.close()
    profile.context.set_offline(False)
    profile.open(session).saved()
    assert notebooks.sources(session) == ["draft"]


def test_a_cell_that_ends_while_no_tab_is_open_keeps_its_output(profile, notebook, session):
    expect(notebook.start(UNTIL_TOLD).locator(".outputs")).to_have_text("before")
    notebook.saved()
    notebook.page.close()
    tell(session)
    eventually(session.versions)
    again = profile.open(session)
    expect(again.cells.first.locator(".outputs")).to_have_text("before after")
    expect(again.cells).to_have_count(2)


def test_the_page_goes_on_after_the_server_restarts(profile, own_server):
    server = own_server()
    server.words = ("serve", f"--port={free_port()}")
    profile.url = server.restart().url
    notebook = profile.open(server.client.session())
    notebook.run("kept = 41")
    server.stop()
    expect(notebook.status).to_contain_text("Reconnecting")
    cell = notebook.start("kept + 1")
    server.start()
    expect(cell.locator(".outputs")).to_have_text("42")
    notebook.saved()
