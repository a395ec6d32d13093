"""Each program in `corpus/` gives as a cell what it gives as a script.

A line that begins with `###` names the next program. A language's cells share one session.
"""

import json
import re
from pathlib import Path

import pytest

ANY_ORDER = "(in any order)"
AS_A_SCRIPT = {
    "python": "python3 main",
    "bash": "bash main",
    "javascript": "cp main main.js; node --no-warnings main.js",
    "typescript": "esbuild --loader=ts --format=cjs --target=node20 <main >main.js; node main.js",
}
RUN_SCRIPTS = """
import json, os, pathlib, subprocess, sys, tempfile
del os.environ["PYTHONUNBUFFERED"], os.environ["NODE_OPTIONS"]
command, programs = json.load(sys.stdin)
for program in programs:
    main = pathlib.Path(tempfile.mkdtemp(), "main")
    main.write_text(program)
    ran = subprocess.run(command, shell=True, cwd=main.parent, stdin=subprocess.DEVNULL, capture_output=True)
    print(json.dumps([ran.stdout.decode(), ran.returncode]))
"""


def programs(language):
    text = Path(__file__).with_name("corpus").joinpath(f"{language}.txt").read_text()
    parts = re.split(r"^### (.*)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def scripts(session, language):
    """Gives each program's name and text, and its output and exit code as a script."""
    named = programs(language)
    session.client.put(f"{session.path}/files/run_scripts.py", content=RUN_SCRIPTS)
    order = json.dumps([AS_A_SCRIPT[language], [*named.values()]])
    sent = session.post("commands", command="python3 run_scripts.py", stdin=order, timeout_s=300)
    ran = session.client.finish(sent.raise_for_status().json())
    results = map(json.loads, ran["stdout"].splitlines())
    return [(*each, *result) for each, result in zip(named.items(), results, strict=True)]


def differences(session, ran, cell_of, *, exit_codes):
    found = []
    for name, program, stdout, code in ran:
        cell = session.run(cell_of(program))
        lines = sorted if ANY_ORDER in name else list
        same = lines(cell["stdout"].splitlines(True)) == lines(stdout.splitlines(True))
        same &= cell["status"] == ("error" if code else "ok")
        if not same or (exit_codes and cell["exit_code"] != code):
            found.append(f"{name}\nscript: {stdout!r}, exit code {code}\ncell: {cell['feedback']}")
        if exit_codes and re.search("^(set|IFS)", cell_of(program), re.MULTILINE):
            session.run(cell_of("set +euo pipefail; unset IFS"))
    return "\n\n".join(found)


def new_session(client, language):
    return client.session(language=language, undo="off", budget={"iterations": 500})


@pytest.mark.parametrize("language", ["python", "javascript", "typescript"])
def test_a_cell_gives_what_a_script_gives(client, language):
    session = new_session(client, language)
    found = differences(session, scripts(session, language), str, exit_codes=False)
    assert not found, found


def test_a_bash_cell_and_a_bash_magic_give_what_a_script_gives(client):
    bash, python = new_session(client, "bash"), new_session(client, "python")
    ran = scripts(bash, "bash")
    for session, cell_of in [(bash, str), (python, "%%bash\n{}".format)]:
        found = differences(session, ran, cell_of, exit_codes=True)
        assert not found, found
