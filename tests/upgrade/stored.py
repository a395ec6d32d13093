"""What a server of any release is given to store, and what it answered about it."""

import random
from types import SimpleNamespace

import httpx

from tests.gateway.model.clients import PLOT, Chat
from tests.gateway.model.test_oauth import App
from tests.harness import STORES, Client, environment
from tests.runs import calls
from tests.ui import notebooks

DOCUMENTS = ("/openapi.json", "/plugin/openapi.json")
UPLOAD = random.Random(0).randbytes(3 << 20)

# `set` takes a number. `write` takes a path and a text, and `read` a path.
CODE = {
    "python": {
        "begin": "import os, pathlib, time; kept = 0; drawn = os.urandom(8).hex()",
        "set": "kept = {}",
        "write": "pathlib.Path('{}').write_text('{}')",
        "read": "print(open('{}').read())",
        "remove": "os.remove('{}')",
        "wait": "print('waiting', flush=True); time.sleep(600)",
    },
    "javascript": {
        "begin": "import fs from 'fs'; var kept = 0, drawn = Math.random()",
        "set": "kept = {}",
        "write": "fs.writeFileSync('{}', '{}')",
        "read": "console.log(fs.readFileSync('{}', 'utf8'))",
        "remove": "fs.rmSync('{}')",
        "wait": "console.log('waiting'); for (;;);",
    },
    "go": {
        "begin": """
            import ("fmt"; "math/rand"; "os")
            kept := 0
            drawn := rand.Int63()
            func show(path string) { text, _ := os.ReadFile(path); fmt.Println(string(text)) }""",
        "set": "kept = {}",
        "write": 'os.WriteFile("{}", []byte("{}"), 0644)',
        "read": 'show("{}")',
        "remove": 'os.Remove("{}")',
        "wait": 'fmt.Println("waiting"); for {}',
    },
}


def fill(server, release, languages):
    """Stores some of everything that every release can, with a session in each language."""

    def admin(*words):
        stores = {name: value for name, value in server.settings.items() if name in STORES}
        words = ("-m", "kernelgate", *words, "--data-dir", server.data)
        return release.run(*words, env=environment(**stores)).strip()

    stored = SimpleNamespace(release=release)
    stored.key = admin("keys", "create", "alice", "--set=limits.memory_mb=400")
    stored.revoked_key = admin("keys", "create", "mallory")
    admin("keys", "revoke", "mallory")
    client = Client(server.url, stored.key)
    # The first release has no such field.
    client.usual_undo = None

    stored.sessions = {language: worked_in(client, language) for language in languages}
    python = stored.sessions["python"]
    stored.fork = python.session.fork(version=python.early)
    stored.fork.value("kept += 100")

    stored.chat = Chat(client)
    conversation_id = stored.chat.headers["Openai-Conversation-Id"]
    stored.notebook = client.session(conversation_id=conversation_id)
    stored.keyed = {"code": f"{PLOT}; open('a.csv', 'w').write('1,2')", "idempotency_key": "once"}
    stored.plotted = stored.notebook.run(**stored.keyed)
    stored.links = {each["url"]: fetch(each["url"]) for each in stored.plotted["artifacts"]}
    assert len(stored.links) == 2, stored.plotted
    stored.notebook.value("said = 'before'")
    notebooks.store(stored.notebook, *notebooks.sample()["cells"])
    stored.sibling = client.session(language="javascript", conversation_id=conversation_id)
    stored.sibling.value(
        "for (const name of ['a.csv', 'b.csv']) require('fs').writeFileSync(name, '3')"
    )
    stored.run = calls.run(client, "print(6 * 7)")

    stored.app = App(server)
    stored.app.key = stored.key
    assert stored.app.register().status_code == 201
    stored.tokens = stored.app.tokens()
    stored.browser = httpx.Client(base_url=server.url, trust_env=False, timeout=60)
    stored.xsrf = stored.browser.post("/ui/account", json={"key": stored.key}).json()["xsrf"]

    # The Python session is left for the shutdown to put to sleep.
    everyone = [stored.fork, stored.notebook, stored.sibling]
    everyone += [each.session for each in stored.sessions.values()]
    for session in everyone:
        if session is not python.session:
            session.do("hibernate")
    paths = [f"/v1/runs/{stored.run['id']}", f"{stored.notebook.path}/document"]
    for session in everyone:
        paths += [f"{session.path}/{tail}" for tail in ("versions", "files", "notebook")]
        for version in session.versions():
            path = f"/v1/executions/{version['execution_id']}"
            paths += [path, f"{path}/events"]
    python.session.do("checkpoint")
    stored.answers = {path: client.get(path).raise_for_status().json() for path in paths}
    stored.descriptions = {session.path: session.get() for session in everyone}
    # The Python session is awake, so it may yet use CPU time from the budget that its fork shares.
    for session in (python.session, stored.fork):
        del stored.descriptions[session.path]["budget"]["cpu_s_left"]
    stored.documents = {path: client.get(path).json() for path in DOCUMENTS}
    stored.audit = admin("audit", "--key", "alice").splitlines()
    return stored


def worked_in(client, language):
    """At the version `early`, `kept` is 1 and the note says one. At the end they are 2 and two."""
    code, session = CODE[language], client.session(language=language, budget={"iterations": 100})
    client.put(f"{session.path}/files/in/große.bin", content=UPLOAD).raise_for_status()
    session.value(code["begin"])
    drawn = session.value("drawn")
    session.value(code["write"].format("note.txt", "one"))
    early = session.run(code["set"].format(1), checkpoint=True)["version"]
    session.value(code["write"].format("note.txt", "two"))
    session.value(code["set"].format(2))
    return SimpleNamespace(session=session, early=early, drawn=drawn)


def fetch(url):
    """With no key."""
    return httpx.get(url, trust_env=False, timeout=60).raise_for_status().content
