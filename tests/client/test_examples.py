"""Every Python block of the README and of the SDK's page runs as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import environment, thorough

ROOT = Path(__file__).parents[2]
EXAMPLES = {
    f"{page}-{number}": code
    for page in ("README.md", "docs/sdk.md")
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S), 1
    )
}


@pytest.mark.parametrize(
    "name",
    [
        thorough(name) if "fork" in code or "try_code" in code else name
        for name, code in EXAMPLES.items()
    ],
)
def test_an_example_runs(server, client, tmp_path, name):
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", EXAMPLES[name]],
        env=environment(url=server.url, token=client.token),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    if name == "docs/sdk.md-1":
        assert done.stdout.startswith("7\nb'{")
        assert len(EXAMPLES[name].splitlines()) <= 10
