from pathlib import Path

import pytest


@pytest.fixture
def run_inside(session):
    """Runs a script of `inside/` in a sandbox, among these files. Gives its report.json."""

    def run(script, files):
        for name, data in {script: Path(__file__).with_name("inside") / script, **files}.items():
            content = data.read_bytes() if isinstance(data, Path) else data
            session.client.put(f"{session.path}/files/{name}", content=content).raise_for_status()
        code = f"import subprocess; subprocess.run(['python3', {script!r}], check=True)"
        session.value(code, timeout_s=200)
        return session.get("/files/report.json")

    return run
