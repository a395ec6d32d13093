"""The page over HTTPS, behind nginx, under a base path."""

import contextlib

from playwright.sync_api import expect

from tests.harness import free_port
from tests.sharing.nginx import make_certificate, proxying
from tests.ui.driver import Notebook, Profile


def test_the_page_works_over_https_behind_a_proxy_with_a_base_path(profile, own_server, tmp_path):
    port, asked = free_port(), []
    base = f"https://127.0.0.1:{port}/kernelgate"
    server = own_server(public_url=base, behind_proxy=True)
    make_certificate(tmp_path)
    trusting = Profile(profile.context.browser, base, ignore_https_errors=True)
    with proxying(server, port, tmp_path), contextlib.closing(trusting):
        context = trusting.context
        context.on("request", lambda request: asked.append(request.url))
        notebook = Notebook(context.new_page())
        notebook.page.on("websocket", lambda opened: asked.append(f"http{opened.url[2:]}"))
        notebook.page.goto(base)
        notebook.page.get_by_label("Key").fill(server.client.token)
        notebook.button("Sign in").click()
        notebook.button("Python").click()
        notebook.connected().drop("a.txt", "text")
        assert notebook.download(notebook.files.get_by_role("link"))[1] == b"text"
        output = notebook.output("from IPython.display import *; display(HTML('hi'), Math('x^2'))")
        expect(output.frame_locator("iframe").locator("body")).to_have_text("hi")
        expect(output.locator(".katex")).to_be_visible()

        [cookie] = context.cookies()
        assert (cookie["path"], cookie["secure"], cookie["httpOnly"]) == (
            "/kernelgate/",
            True,
            True,
        )
        assert any(url.startswith(f"{base}/v1/sessions/") and "/stream" in url for url in asked)
        assert [url for url in asked if not url.startswith(base)] == []
        notebook.button("Sign out").click()
        expect(notebook.button("Sign in")).to_be_visible()
        assert context.cookies() == []
