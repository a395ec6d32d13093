"""The ask box, and other clients' conversations."""

from playwright.sync_api import expect

from tests.harness import Session
from tests.refine.scripted import fenced, refused

WAIT = "import time; print('working', flush=True); time.sleep(600)"


def ask(notebook, task):
    notebook.page.get_by_label("Task for the model").fill(task)
    notebook.button("Ask").click()
    return notebook.page.get_by_role("region", name="Ask the model")


def conversation(client, name):
    return Session(client, client.execute("found = 41", conversation_id=name)["session_id"])


def test_the_ask_box_shows_each_attempt_and_leaves_the_one_that_passed(notebook, model):
    second = model.gate()
    model.will(fenced("total = nothing"), second, fenced("total = 42"))
    notebook.button("Check").click()
    notebook.page.get_by_label("Code that checks the result").fill("total == 42")
    box = ask(notebook, "Add it up.")
    expect(box).to_contain_text("Attempt 1 failed")
    expect(box.locator("summary").first).to_contain_text("NameError")
    second.set()
    expect(box.get_by_role("status")).to_contain_text("Attempt 2 passed")
    expect(notebook.variable("total")).to_have_text("42")
    expect(notebook.cells.filter(has_text="total = 42")).to_have_count(1)
    expect(notebook.cells.filter(has_text="total = nothing")).to_have_count(0)


def test_a_person_watches_an_agents_cells_arrive_and_takes_over(profile, client):
    agent = conversation(client, "chat-7")
    notebook = profile.visit(f"/?token={client.token}")
    notebook.sessions.get_by_role("link", name="chat-7").click()
    notebook.connected().has("found = 41")
    running = agent.start(WAIT)
    expect(notebook.cells.nth(1).locator(".outputs")).to_have_text("working")

    notebook.button("Take over").click()
    assert client.finish(running)["status"] == "interrupted"
    notebook.named("chat-7 (fork at 2)")
    notebook.button("Add a code cell at the end").click()
    expect(notebook.output("found += 1; found")).to_have_text("42")
    assert agent.get()["version"] == 2 and agent.get()["budget"]["iterations_left"] == 198


def test_a_person_stops_an_agent(profile, client):
    agent = conversation(client, "chat-8")
    notebook = profile.open(agent)
    agent.start(WAIT)
    notebook.button("Stop it").click()
    notebook.agree("End session")
    expect(notebook.alert).to_contain_text("somebody ended it")
    expect(notebook.cells.nth(1)).to_contain_text("working")
    assert agent.submit("1").status_code == 410

    notebook.button("Continue in a fork").click()
    notebook.named("chat-8 (fork at 2)")
    assert Session(client, notebook.session_id).get()["conversation_id"] is None
    notebook.page.go_back()
    notebook.button("Let the agent go on").click()
    notebook.named("chat-8 (fork at 2)")
    assert client.execute("1", conversation_id="chat-8")["session_id"] == notebook.session_id


def test_an_agents_try_and_atomic_cell_show_what_was_kept(profile, client):
    agent = conversation(client, "chat-9")
    notebook = profile.open(agent)
    slow = "import time; print('slow', flush=True); time.sleep(1); found = 1; print('one')"
    body = {"candidates": [slow, "found = 2; print('two')"], "check": "print('checked'); True"}
    assert client.finish(client.post(f"{agent.path}/try", json=body).json())["kept"] == 0
    assert agent.run("found = 3; 1 / 0", atomic=True)["undone"]
    notebook.has("found = 41", *body["candidates"], "found = 3; 1 / 0")
    expect(notebook.cells.locator(".outputs")).to_contain_text(["slow\none", "two", "ZeroDivision"])
    expect(notebook.page.locator(".cell.undone")).to_contain_text(["found = 2", "found = 3"])
    expect(notebook.variable("found")).to_have_text("1")
    expect(notebook.history.get_by_text("try", exact=True)).to_have_count(2)
    expect(notebook.cells.nth(1)).to_have_accessible_name("code cell, version 2")
    expect(notebook.cells.get_by_text("checked")).to_have_count(0)


def test_the_model_mends_a_cell_outlasts_a_reload_and_can_be_stopped(notebook, model):
    model.will(fenced("print('mended')"), model.gate(), fenced("1"), refused(401))
    notebook.run("print(mended)")
    notebook.button("Ask the model to fix it").click()
    expect(notebook.cells.last.locator(".outputs")).to_have_text("mended")
    assert "print(mended)" in str(model.requests[0]["messages"])

    box = ask(notebook, "Take your time.")
    expect(box.get_by_role("status")).to_have_text("The model is working")
    notebook.until(lambda: len(model.requests) == 2)
    notebook.page.reload()
    notebook.button("Stop").click()
    expect(box.get_by_role("status")).to_contain_text("cancelled")
    expect(ask(notebook, "Fail.").get_by_role("status")).to_contain_text("401")
