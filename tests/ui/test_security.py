import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus

from tests.cli.terminals import printed_code
from tests.harness import refusal
from tests.ui import notebooks
from tests.ui.notebooks import code, markdown, shown


@pytest.fixture
def browser(server):
    """Sends no key, and keeps cookies."""
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as browser:
        yield browser


@pytest.fixture
def other_site():
    """Another port of the same host, so that SameSite does not keep the cookie from it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.asked, site.url = [], f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        yield site
        site.shutdown()


def test_the_printed_url_signs_in_and_signing_out_ends_the_cookie(profile, server, browser):
    link = f"/?token={printed_code(server)}"
    assert server.client.token not in link
    notebook = profile.visit(link)
    expect(notebook.button("Python")).to_be_visible()
    assert notebook.page.evaluate("[location.search, document.cookie]") == ["", ""]
    [cookie] = profile.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert server.client.token not in str(profile.context.storage_state())

    with notebook.page.expect_event("load"):
        notebook.button("Sign out").click()
    notebook.page.get_by_label("Key").fill("not a key")
    notebook.press("Enter")
    expect(notebook.alert).to_contain_text("Could not sign in")
    stolen = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    assert browser.get("/v1/sessions", headers=stolen).status_code == 401
    notebook.page.get_by_label("Key").fill(server.client.token)
    notebook.press("Enter")
    expect(notebook.button("Python")).to_be_visible()


def test_the_cookie_needs_the_xsrf_token_and_the_pages_own_origin(browser, client, session):
    as_form = browser.post("/ui/account", content=f'{{"key": "{client.token}"}}')
    refusal(as_form, 403, "forbidden")
    xsrf = browser.post("/ui/account", json={"key": client.token}).json()["xsrf"]
    path = f"{session.path}/files/a"
    for headers in (
        {},
        {"X-XSRF-Token": xsrf[::-1]},
        {"X-XSRF-Token": xsrf, "Sec-Fetch-Site": "same-site"},
    ):
        refusal(browser.put(path, content="a", headers=headers), 403, "forbidden")
    refusal(browser.delete("/ui/account"), 403, "forbidden")
    assert browser.put(path, content="a", headers={"X-XSRF-Token": xsrf}).status_code == 201
    refusal(browser.get(path, headers={"Sec-Fetch-Site": "cross-site"}), 403, "forbidden")

    [(name, value)] = browser.cookies.items()
    cookie = {"Cookie": f"{name}={value}"}
    for origin in ("null", "http://127.0.0.1:1"):
        with pytest.raises(InvalidStatus, match="403"):
            session.stream(additional_headers=cookie, origin=origin).close()


def test_the_page_may_load_nothing_from_elsewhere_and_run_nothing_inline(browser):
    page = browser.get("/")
    policy = dict(
        part.split(" ", 1) for part in page.headers["Content-Security-Policy"].split("; ")
    )
    assert policy["script-src"] == policy["connect-src"] == "'self'"
    assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
    previews = "http://*.localhost:* https://*.localhost:*"
    assert policy.pop("frame-src") == f"'self' {previews}"
    assert not re.search(r"unsafe|http|\*", " ".join(policy.values()))
    for name in re.findall(r'(?:src|href)="([^"]+)"', page.text):
        assert name.startswith("ui/static/") and browser.get(name).status_code == 200


def test_output_cannot_run_script_in_the_page_or_reach_another_site(profile, session, other_site):
    attack = f"top.attacked = true; fetch('{other_site.url}/fetched')"
    html = (
        f'<b>harmless</b><script>{attack}</script><img src="x" onerror="{attack}">'
        f'<img src="{other_site.url}/image"><a href="javascript:{attack}">link</a>'
        f'<iframe src="{other_site.url}/frame"></iframe><svg onload="{attack}"></svg>'
        f"<style>body {{ background: url({other_site.url}/style) }}</style>"
        '<p style="position: fixed; inset: 0" class="banner">cover</p>'
    )
    svg = f'<svg width="9" height="9" onload="{attack}"><image href="{other_site.url}/svg"/></svg>'
    probe = f"""<script>
        const can = async (act) => {{ try {{ await act(); return "can" }} catch {{ return "cannot" }} }};
        Promise.all([
            can(() => (top.attacked = true)), can(() => document.cookie), can(() => localStorage.length),
            can(() => fetch("../../v1/sessions")), can(() => fetch("{other_site.url}/allowed", {{mode: "no-cors"}})),
        ]).then((found) => (document.body.textContent = [origin, ...found].join(" ")));
    </script>"""
    notebooks.store(
        session,
        markdown(f"{html}\n\n$\\href{{javascript:top.attacked=true}}{{maths}}$"),
        code("html", shown("text/html", html), shown("image/svg+xml", svg)),
        code("probe", shown("text/html", probe)),
        code(""),
    )
    notebook = profile.open(session)
    page, (text, rich, probing) = notebook.page, map(notebook.cells.nth, range(3))

    text.get_by_text("link", exact=True).click()
    expect(text.get_by_text("cover")).to_have_css("position", "static")
    expect(
        text.locator("script, iframe, style, [onerror], [onload], [href^=javascript]")
    ).to_have_count(0)
    expect(rich.frame_locator("iframe").get_by_text("harmless")).to_be_visible()
    expect(rich.locator("img")).to_have_js_property("naturalWidth", 9)
    probing.get_by_role("button", name="Run them in its frame").click()
    expect(probing.frame_locator("iframe").locator("body")).to_have_text("null" + " cannot" * 5)

    live = f"name = {html!r}; print(name); display({{'application/javascript': {attack!r}}}, raw=True); raise ValueError(name)"
    expect(notebook.output(live).locator("pre").first).to_have_text(html)
    expect(notebook.variable("name")).to_contain_text("<b>harmless</b>")
    assert page.evaluate("window.attacked") is None and other_site.asked == []
    # Chromium reports handlers and styles even in the inert document that the sanitiser parses.
    profile.faults = [fault for fault in profile.faults if "Security Policy" not in str(fault)]


def test_neither_a_stored_page_nor_another_site_can_use_the_cookie(
    profile, notebook, session, other_site
):
    body = "<script>localStorage.attacked = true</script>"
    session.client.put(f"{session.path}/files/page.html", content=body)
    with notebook.page.expect_download():
        notebook.page.evaluate("path => location.assign(path)", f"{session.path}/files/page.html")
    assert notebook.page.evaluate("localStorage.attacked") is None

    page = profile.context.new_page()
    page.goto(other_site.url)
    attack = """async (url) => {
        await fetch(`${url}/restart`, {method: "POST", mode: "no-cors", credentials: "include"});
        const socket = new WebSocket(`${url.replace("http", "ws")}/stream`);
        return new Promise((done) => (socket.onopen = socket.onerror = ({type}) => done(type)));
    }"""
    session.run("kept = 1")
    assert page.evaluate(attack, profile.url + session.path) == "error"
    assert session.value("kept") == "1"
