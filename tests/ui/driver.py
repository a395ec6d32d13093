"""A notebook page, as a person works it."""

import shutil

from playwright.sync_api import expect

CHROMIUM_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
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


class Notebook:
    def __init__(self, page):
        self.page = page
        self.cells = page.locator(".cell")
        self.variables = page.get_by_role("region", name="Variables")
        self.history = page.get_by_role("region", name="History")
        self.status = page.locator(".status")

    @property
    def session_id(self):
        return self.page.url.partition("#")[2]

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

    def write(self, index, text):
        """Replaces a cell's text, and leaves the cursor at its end."""
        self.cells.nth(index).locator(".source").click(position={"x": 20, "y": 12})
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

    def has(self, *sources):
        expect(self.page.locator(".cell > .input")).to_have_text(list(sources))

    def saved(self):
        expect(self.page.locator(".saved")).to_have_text("Saved")

    def drop(self, name, text):
        make = "([name, text]) => { const t = new DataTransfer(); t.items.add(new File([text], name)); return t }"
        transfer = self.page.evaluate_handle(make, [name, text])
        self.page.dispatch_event("main", "drop", {"dataTransfer": transfer})
