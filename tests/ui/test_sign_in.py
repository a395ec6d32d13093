"""Changing keys, signing out, and the expiry of a cookie and a link."""

import json
import re
import sqlite3
import time
from contextlib import closing

import httpx
import nbformat
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from kernelgate.gateway.ui.tickets import derive
from tests.cli.terminals import printed_code
from tests.harness import refusal
from tests.ui import notebooks
from tests.ui.notebooks import PIXEL, code, markdown, shown

PRIVATE = "private_name = 'private value'; open('private.txt', 'w').close(); print('private')"


@pytest.fixture(scope="module")
def other_key(server):
    with server.new_key() as key:
        yield key


def sign_in(notebook, key):
    notebook.page.get_by_label("Key").fill(key)
    notebook.press("Enter")


def assert_shows_nothing_private(notebook, session):
    page = notebook.page
    assert page.title() == "kernelgate" and "private" not in page.content()
    assert session.id not in page.url + page.evaluate("JSON.stringify(sessionStorage)")


def refuse_saves(profile):
    profile.context.route(
        "**/document",
        lambda route: route.abort() if route.request.method == "PATCH" else route.continue_(),
    )


def move_end(server, ticket, to):
    """Changes when a ticket expires, and gives when it would have."""
    name = derive("name", ticket)
    with closing(sqlite3.connect(server.data / "kernelgate.db", timeout=60)) as db, db:
        [(end,)] = db.execute("SELECT expires_at FROM records WHERE name = ?", [name])
        db.execute("UPDATE records SET expires_at = ? WHERE name = ?", [to, name])
    return end


def test_the_next_key_sees_nothing_of_one_that_was_revoked(profile, server, other_key):
    key = server.new_key()
    session = key.session()
    notebook = profile.open(session)
    notebook.run(PRIVATE)
    expect(notebook.variable("private_name")).to_be_visible()
    expect(notebook.page).to_have_title(re.compile("private"))
    server.admin("keys", "revoke", key.name)
    expect(notebook.button("Sign in")).to_be_visible()
    assert "private" not in notebook.page.title() + notebook.page.content()
    sign_in(notebook, other_key.token)
    expect(notebook.button("Python")).to_be_visible()
    assert_shows_nothing_private(notebook, session)


@pytest.mark.parametrize("told", [True, False])
def test_a_tab_lets_go_when_another_key_signs_in_beside_it(profile, session, other_key, told):
    notebook = profile.open(notebooks.store(session, code(PRIVATE)))
    notebook.has(PRIVATE)
    if told:
        second = profile.visit(f"/?token={other_key.token}")
    else:
        profile.context.request.post(f"{profile.url}/ui/account", data={"key": other_key.token})
        second = profile.visit("/")
    expect(notebook.button("Python")).to_be_visible()
    assert_shows_nothing_private(notebook, session)
    second.button("Sign out").click()
    for tab in (notebook, second):
        expect(tab.button("Sign in")).to_be_visible()


def test_a_draft_keeps_its_outputs_and_attachments_and_outlasts_signing_out(profile, session):
    picture = markdown("![dot](attachment:dot)", attachments={"dot": {"image/png": PIXEL}})
    notebook = profile.open(notebooks.store(session, picture, code("1", shown("text/plain", "1"))))
    notebook.saved()
    refuse_saves(profile)
    notebook.cells.nth(1).locator(".count").click()
    notebook.press("Shift+ArrowUp", "c", "v")
    expect(notebook.alert).to_contain_text("kept in this browser")
    notebook.page.close()

    notebook = profile.visit("/")
    notebook.button("Sign out").click()
    with notebook.page.expect_event("load"):
        notebook.agree("Keep them")
    expect(notebook.button("Sign in")).to_be_visible()
    profile.context.unroute("**/document")
    profile.open(session).saved()
    cells = [{**cell, "id": None} for cell in session.get("/document")["cells"]]
    assert cells[2:] == cells[:2] and cells[2]["attachments"] and cells[3]["outputs"]


def test_export_and_signing_out_need_no_server(profile, session):
    notebook = profile.open(notebooks.store(session, code("1", shown("text/plain", "1"))))
    notebook.saved()
    [cookie] = profile.context.cookies()
    profile.context.set_offline(True)
    notebook.write(0, "private")
    exported = json.loads(notebook.download(notebook.button("Export as .ipynb"))[1])
    nbformat.validate(exported)
    assert [(cell["source"], len(cell["outputs"])) for cell in exported["cells"]] == [
        ("private", 1)
    ]
    assert list(exported["metadata"]) == ["kernelspec"]

    notebook.button("Sign out").click()
    notebook.agree("Discard them")
    statuses = notebook.page.get_by_role("status")
    expect(statuses.filter(has_text="You are signed out here")).to_be_visible()
    assert_shows_nothing_private(notebook, session)
    assert "private" not in notebook.page.evaluate("JSON.stringify(localStorage)")
    notebook.page.close()
    profile.context.set_offline(False)
    expect(profile.visit("/").button("Sign in")).to_be_visible()
    old = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    assert profile.context.request.get(f"{profile.url}/v1/sessions", headers=old).status == 401


def test_an_expired_cookie_ends_its_sockets_and_costs_no_edit(profile, server, notebook, session):
    [cookie] = profile.context.cookies()
    assert round((cookie["expires"] - time.time()) / 86400) == 30
    headers = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    notebook.saved()
    refuse_saves(profile)
    notebook.write(0, "unsaved")
    with connect(
        f"ws{server.url[4:]}{session.path}/stream", additional_headers=headers, proxy=None
    ) as socket:
        end = move_end(server, cookie["value"], time.time() - 1)
        assert round((end - time.time()) / 86400) == 30
        with pytest.raises(ConnectionClosed, match="no longer signed in"):
            while socket.recv(timeout=60):
                pass
    refusal(
        httpx.get(server.url + session.path, headers=headers, trust_env=False), 401, "unauthorized"
    )
    expect(notebook.button("Sign in")).to_be_visible()
    profile.context.unroute("**/document")
    sign_in(notebook, session.client.token)
    notebook.connected().saved()
    assert notebooks.sources(session) == ["unsaved"]


def test_the_printed_link_works_for_an_hour(profile, server):
    issued_after, ticket = time.time(), printed_code(server)
    assert issued_after <= move_end(server, ticket, time.time() - 1) - 3600 <= time.time()
    notebook = profile.visit(f"/?token={ticket}")
    expect(notebook.alert).to_contain_text("That link has expired")
    assert profile.context.cookies() == []
