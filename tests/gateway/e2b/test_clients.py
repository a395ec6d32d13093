"""E2B's own SDKs, unmodified and pinned, run the programs in `programs/`."""

from pathlib import Path

import pytest

from tests import third_party

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture
def key(server):
    """Its policy is what the programs expect to be refused by."""
    key = server.new_key(
        requests_per_minute=10**6, limits__disk_mb=16, limits__cpus=2, budget__lifetime_s=7200
    )
    yield key
    key.made += [session["id"] for session in key.get("/v1/sessions").json()["sessions"]]
    key.purge_made()


@pytest.fixture
def variables(server, key):
    url = f"{server.url}/e2b"
    return {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": key.token}


@pytest.mark.parametrize(
    "name",
    ["cells", "files_and_commands", "contexts", "lifecycle", "repositories"],
)
async def test_the_python_sdk(name, variables):
    program = f"import runpy, sys; sys.path.append({str(PROGRAMS)!r}); runpy.run_module({name!r})"
    await third_party.run(program, **variables)


@pytest.mark.parametrize("package", ["@e2b/code-interpreter", "earlier-code-interpreter"])
async def test_the_javascript_sdk(package, variables):
    program = (PROGRAMS / "everything.mjs").read_text().replace("@e2b/code-interpreter", package)
    await third_party.run_node(program, **variables)


async def test_the_recipe_in_the_docs(variables):
    assert (
        await third_party.run(third_party.recipe("guides/e2b.md", "Undo"), **variables)
        == "[1, 2, 3]\n"
    )
