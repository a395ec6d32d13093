from playwright.sync_api import expect


def test_the_keyboard_works_after_the_control_that_had_it_has_gone(notebook):
    page, cell = notebook.page, notebook.page.locator(".cell.active")
    waiting = notebook.start("input()")
    expect(waiting.get_by_label("Input")).to_be_focused()
    notebook.button("Interrupt").click()
    notebook.finished(waiting)
    expect(cell).to_be_focused()

    notebook.press("d", "d")
    expect(notebook.cells).to_have_count(1)
    notebook.button("Delete the cell").click()
    expect(notebook.button("Add a code cell at the end")).to_be_focused()
    notebook.press("z")
    expect(cell).to_be_focused()

    page.set_viewport_size({"width": 700, "height": 800})
    notebook.button("Sessions and files").click()
    notebook.sessions.get_by_role("link").first.focus()
    notebook.press("Escape")
    expect(cell).to_be_focused()

    notebook.choose("Erase the session")
    notebook.agree("Erase")
    expect(page.locator(".launcher button").first).to_be_focused()
