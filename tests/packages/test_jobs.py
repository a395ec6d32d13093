"""Two everyday jobs from start to end, on a server that has no option but `--packages`."""

import hashlib
import io
import os
import zipfile
from urllib.parse import urlsplit

import httpx
import pytest

from tests.harness import eventually
from tests.packages import mirror as mirrors

ROWS = 300_000
CLEAN = """
import pandas as pd
orders = pd.read_csv("orders.csv")
orders["town"] = orders["town"].str.strip().str.title()
orders = orders.dropna(subset="amount").astype({"amount": int})
orders.to_csv("clean.csv", index=False)
orders.groupby("town")["amount"].sum().to_excel("totals.xlsx")
"""
PROJECT = {
    "requirements.txt": "kg-leaf==1.0\n",
    "package.json": """{
        "dependencies": {"kg-theme": "1"},
        "scripts": {"build": "node -p \\"require('kg-theme')\\" > static/site.css"}
    }""",
    "static/site.css": "",
    "app.py": """
import flask, kg_leaf
app = flask.Flask(__name__)
app.secret_key = "only for this test"

@app.get("/")
def index():
    flask.session["visits"] = flask.session.get("visits", 0) + 1
    sheet = flask.url_for("static", filename="site.css")
    return f"{sheet} {kg_leaf.version} {flask.session['visits']}"
""",
    "test_app.py": """
from app import app

def test_the_index_counts_visits():
    assert app.test_client().get("/").text.endswith(" 1")
""",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, kind_of_server):
    with mirrors.serving() as mirror:
        mirror.add_wheel("kg_leaf")
        mirror.add_module("kg-theme", "module.exports = 'p {}'", main="lib/entry.js")
        server = kind_of_server(tmp_path_factory.mktemp("jobs"))
        for process in (server, getattr(server, "worker", None)):
            if process:
                process.words = (*process.words, "--packages")
        with pytest.MonkeyPatch.context() as host:
            for name in ("PIP_EXTRA_INDEX_URL", "npm_config_registry"):
                host.delenv(name, raising=False)
            host.setenv("PIP_CONFIG_FILE", os.devnull)
            host.setenv("PIP_INDEX_URL", mirror.pip_url)
            host.setenv("NPM_CONFIG_REGISTRY", mirror.npm_url)
            server.start()
        yield server
        assert server.stop() == 0 and "Traceback" not in server.log, server.log


@pytest.fixture
def session(client):
    return client.session(undo=None)


def command(session, text):
    return session.client.finish(session.post("commands", command=text).json())


def csv(*, clean):
    """Yields 300 MB of orders, or what should be left of them."""
    yield b"id,town,amount,note\n"
    for first in range(0, ROWS, 1000):
        rows = []
        for number in range(first, first + 1000):
            town, amount = ("Bern", "Oslo")[number % 2], number % 7 or ""
            note = f"order {number:07} " * 71
            if amount or not clean:
                rows.append(f"{number},{town if clean else f' {town.lower()}'},{amount},{note}\n")
        yield "".join(rows).encode()


def digest(parts):
    found = hashlib.md5()
    for part in parts:
        found.update(part)
    return found.hexdigest()


def test_a_large_csv_is_cleaned_and_delivered_with_a_workbook(client, session):
    uploaded = client.put(f"{session.path}/files/orders.csv", content=csv(clean=False))
    assert uploaded.json()["size"] > 300_000_000
    ran = session.run(CLEAN)
    assert (ran["status"], ran["warnings"]) == ("ok", []), ran["feedback"]
    links = {artifact["name"]: artifact["url"] for artifact in ran["artifacts"]}
    with client.stream("GET", links["clean.csv"]) as cleaned:
        assert digest(cleaned.iter_bytes()) == digest(csv(clean=True))
    with zipfile.ZipFile(io.BytesIO(client.get(links["totals.xlsx"]).content)) as workbook:
        sheet = workbook.read("xl/worksheets/sheet1.xml").decode()
    assert f"<v>{sum(number % 7 for number in range(0, ROWS, 2))}</v>" in sheet


def test_a_web_project_is_installed_tested_broken_undone_and_previewed(server, client, session):
    for path, text in PROJECT.items():
        client.put(f"{session.path}/files/{path}", content=text).raise_for_status()
    working = command(
        session, "pip install -r requirements.txt && npm install && npm run build && pytest -q"
    )
    assert "1 passed" in working["stdout"], working["feedback"]

    broken = command(session, "pip uninstall -y kg-leaf; rm -r node_modules static; pytest -q")
    assert broken["exit_code"] != 0 and "kg_leaf" in broken["stdout"]
    session.do("rollback", version=working["version"])
    assert command(session, "npm run build && pytest -q")["exit_code"] == 0

    session.post("commands", command="flask run --port 5000", background=True).raise_for_status()
    host = urlsplit(session.do("ports", port=5000)["page_url"]).netloc
    with httpx.Client(base_url=server.url, headers={"Host": host}, trust_env=False) as browser:
        eventually(lambda: browser.get("/static/site.css").text == "p {}\n", 90)
        assert [browser.get("/").text for _ in range(2)] == [
            f"/static/site.css 1.0 {visits}" for visits in (1, 2)
        ]
