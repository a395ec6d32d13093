"""A notebook page, as a person works it."""

import shutil

from playwright.sync_api import expect

from tests.harness import eventually

CHROMIUM_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    # A click that follows a scroll could otherwise go to a frame that was there a moment ago.
    "--disable-site-isolation-trials",
    "--disable-sync",
    "--no-proxy-server",
)

# A bound on a hang, not a measurement.
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


def launch(playwright):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "these tests need Chromium, which scripts/test installs"
    return playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


class Profile:
    """A browser's cookies and storage, and what went wrong in any of its pages."""

    def __init__(self, browser, url, **options):
        self.url = url
        self.faults = []
        viewport = {"width": 1280, "height": 800}
        self.context = browser.new_context(viewport=viewport, locale="en-US", **options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.context.on("weberror", lambda fault: self.faults.append(fault.error))
        self.context.on("console", self._logged)

    def close(self):
        """Has the pages close, and leaves the empty context for the browser's own end.

        Chromium now and then never answers a request to dispose of a context, and Playwright waits
        for that answer without a limit.
        """
        for page in self.context.pages:
            page.close(run_before_unload=True)

    def _logged(self, message):
        """An output's frame may break its policy. The page itself never should."""
        if "Content Security Policy" in message.text and "/main-" in message.location["url"]:
            self.faults.append(message.text)

    def visit(self, path):
        page = self.context.new_page()
        page.goto(self.url + path)
        return Notebook(page)

    def open(self, session):
        return self.visit(f"/?token={session.client.token}#{session.id}").connected()


class Notebook:
    def __init__(self, page):
        self.page = page
        self.cells = page.locator(".cell")
        self.variables = page.get_by_role("region", name="Variables")
        self.history = page.get_by_role("region", name="History")
        self.files = page.get_by_role("region", name="Files")
        self.sessions = page.get_by_role("region", name="Sessions")
        self.status = page.locator(".status")
        self.notices = page.locator(".notices")
        self.alert = page.get_by_role("alert")

    @property
    def session_id(self):
        return self.page.evaluate("location.hash.slice(1)")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def choose(self, item, menu="More"):
        self.button(menu).click()
        self.page.get_by_role("menuitem", name=item, exact=True).click()

    def agree(self, choice):
        self.page.get_by_role("dialog").get_by_role("button", name=choice, exact=True).click()

    def connected(self):
        expect(self.status.get_by_role("status")).to_have_text("Connected")
        return self

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def tab_to(self, control):
        for _ in range(100):
            if control.evaluate("element => element === document.activeElement"):
                return
            self.press("Tab")
        raise AssertionError(f"Tab never reaches {control}")

    def typing_in(self, index):
        expect(self.cells.nth(index).get_by_role("textbox")).to_be_focused()

    def until(self, check):
        """Like `eventually`, but Playwright's events go on arriving."""
        return eventually(lambda: self.page.evaluate("true") and check())

    def write(self, index, text):
        """Replaces a cell's text, and leaves the cursor at its end."""
        self.cells.nth(index).scroll_into_view_if_needed()
        self.cells.nth(index).locator(".cm-content").click(position={"x": 20, "y": 12})
        self.press("Control+a")
        self.page.keyboard.insert_text(text)

    def start(self, code):
        """Runs the code in the last cell, which leaves a new one after it."""
        index = self.cells.count() - 1
        self.write(index, code)
        self.press("Shift+Enter")
        expect(self.cells).to_have_count(index + 2)
        return self.cells.nth(index)

    def run(self, code):
        return self.finished(self.start(code))

    def finished(self, cell):
        expect(cell.and_(self.page.locator(".ran"))).to_be_visible()
        return cell

    def output(self, code):
        return self.run(code).locator(".outputs")

    def variable(self, name):
        return self.variables.locator(f"div:has(> dt:text-is('{name}')) .value")

    def named(self, name):
        """Waits until that notebook is the one that is open."""
        expect(self.page.get_by_label("Notebook name")).to_have_value(name)
        return self.connected()

    def download(self, control):
        with self.page.expect_download() as started:
            control.click()
        return started.value.suggested_filename, started.value.path().read_bytes()

    def has(self, *sources):
        expect(self.page.locator(".cell > .input")).to_have_text(list(sources))

    def saved(self):
        expect(self.page.locator(".saved")).to_have_text("Saved")

    def drop(self, name, text):
        make = "([name, text]) => { const t = new DataTransfer(); t.items.add(new File([text], name)); return t }"
        transfer = self.page.evaluate_handle(make, [name, text])
        self.page.dispatch_event("main", "drop", {"dataTransfer": transfer})
