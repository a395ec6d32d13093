"""The page on a shared server: key policies, a base path, and what `serve` prints."""

import asyncio
import re
import socket
from types import SimpleNamespace

from playwright.sync_api import expect

from kernelgate.cli.announce import announce
from kernelgate.settings import Settings
from tests.harness import Server, eventually, free_port
from tests.ui.notebooks import sources


def test_a_gateway_that_does_not_know_the_admin_key_says_where_one_is(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        asyncio.run(announce(SimpleNamespace(settings=Settings()), [listening], ""))
    printed = capsys.readouterr().out
    assert re.search(Server.announcement, printed)[2] == "not known to this gateway"
    assert "token=" not in printed and "kernelgate keys create" in printed


def test_a_quota_is_named_and_a_fork_stays_under_the_keys_ceilings(profile, server):
    key = server.new_key(sessions=1, budget__iterations=2, budget__cpu_s=500, limits__timeout_s=100)
    session = key.session(budget={"iterations": 1})
    notebook = profile.open(session)
    notebook.choose("New Python notebook", menu="New notebook")
    expect(notebook.notices).to_contain_text("the key already has 1 open sessions. End one.")
    notebook.run("kept = 41")
    notebook.button("Continue in a fork").click()
    notebook.named("kept = 41 (fork at 1)")
    key.made.append(notebook.session_id)
    expect(notebook.output("kept + 1")).to_have_text("42")
    key.purge_made()


def test_over_its_rate_the_page_says_so_and_then_catches_up(profile, server):
    key = server.new_key()
    session = key.session()
    notebook = profile.open(session)
    asking = notebook.start("print(input('name? ') * 2)")
    expect(asking.get_by_label("name?")).to_be_visible()

    def while_over_the_rate(act):
        server.admin("keys", "policy", key.name, "--set", "requests_per_minute=1")
        eventually(lambda: key.get("/v1/sessions").status_code == 429)
        result = act()
        expect(notebook.alert).to_contain_text("the key is over its 1 requests a minute")
        server.admin("keys", "policy", key.name, "--set", "requests_per_minute=none")
        return result

    while_over_the_rate(lambda: asking.get_by_label("name?").press_sequentially("ab\n"))
    expect(notebook.finished(asking)).to_contain_text("abab")
    cell = while_over_the_rate(lambda: notebook.start("6 * 7"))
    expect(notebook.finished(cell).locator(".outputs")).to_have_text("42")
    notebook.saved()
    assert sources(session)[1] == "6 * 7"
    eventually(lambda: len(session.versions()) == 2)
    key.purge_made()


def test_full_storage_suspension_and_revocation_are_each_shown(profile, server):
    key = server.new_key(storage_mb=1)
    notebook = profile.open(key.session())
    notebook.drop("big.txt", "x" * (2 << 20))
    expect(notebook.notices).to_contain_text("Could not upload big.txt: the key's 1 MB of storage")

    server.admin("keys", "suspend", key.name)
    expect(notebook.alert).to_contain_text("This key is suspended")
    server.admin("keys", "resume", key.name)
    expect(notebook.connected().alert).to_be_hidden()

    notebook.run("print('x' * 1_100_000)")
    notebook.start("1")
    expect(notebook.notices).to_contain_text("The cell did not run: the key's 1 MB of storage")
    server.admin("keys", "revoke", key.name)
    expect(notebook.button("Sign in")).to_be_visible()


def test_the_page_works_under_a_base_path_and_by_the_printed_url(profile, tmp_path_factory):
    port = free_port()
    base = f"http://localhost:{port}/team/kernelgate"
    server = Server(tmp_path_factory.mktemp("based"), public_url=base)
    server.words = ("serve", f"--port={port}")
    try:
        session, asked = server.start().client.session(), []
        profile.context.on("request", lambda request: asked.append(request.url))
        profile.url = base
        notebook = profile.open(session)
        notebook.page.on("websocket", lambda opened: asked.append(f"http{opened.url[2:]}"))
        notebook.page.reload()
        notebook.connected().drop("a.txt", "text")
        assert notebook.download(notebook.files.get_by_role("link"))[1] == b"text"
        output = notebook.output("from IPython.display import *; display(HTML('hi'), Math('x^2'))")
        expect(output.frame_locator("iframe").locator("body")).to_have_text("hi")
        expect(output.locator(".katex")).to_be_visible()
        assert [url for url in asked if not url.startswith(f"{base}/")] == []
        assert [cookie["path"] for cookie in profile.context.cookies()] == ["/team/kernelgate/"]
        expect(notebook.button("Ask")).to_be_hidden()

        profile.url = server.url
        expect(profile.open(session).files).to_contain_text("a.txt")
    finally:
        server.stop()
