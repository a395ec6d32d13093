import pytest

from tests.gateway.jupyter.wire import Channels
from tests.kernelspecs.test_stops import expect_sleeps, interrupt, upload_scripts


@pytest.fixture
def bash(client):
    return client.session(language="sh", budget={"iterations": 200})


def said(session, code, **fields):
    done = session.run(code, **fields)
    assert done["status"] == "ok", done["feedback"]
    return done["stdout"]


def test_output_through_a_process_substitution_is_the_cells(bash):
    assert said(bash, "exec > >(tr a-z A-Z)\necho loud") == "LOUD\n"


def test_state_lasts_through_failures_exits_sleep_and_undo(bash):
    code = """
        mkdir sub; cd sub; n=1; declare -A ages=([a]=2); export SEEN=yes
        next() { read -r -u 5 line; echo $line; }; alias hi='echo hello'
        printf '%s\\n' a b c > letters; exec 5<letters; sleep 901 & job=$!"""
    show = "echo $n ${ages[a]} $(printenv SEEN) ${PWD##*/}; hi; kill -0 $job"
    saved = bash.run(code, checkpoint=True)
    for code in ("exit 0", "exit 1", "false", "if then", "set -u; echo $nope", "echo ${nope:?}"):
        bash.run(code)
        assert said(bash, show) == "1 2 yes sub\nhello\n", code
    bash.do("rollback", version=saved["version"])
    assert said(bash, "next") == "a\n"
    undone = bash.run("n=2; rm letters; next; cd /; false", atomic=True)
    assert (undone["status"], undone["stdout"]) == ("error", "b\n")
    bash.do("hibernate")
    for each in (bash.fork(), bash):
        assert said(each, f"{show}; next; ls") == "1 2 yes sub\nhello\nb\nletters\n"
    assert said(bash, "n=3", checkpoint=True) == ""
    killed = bash.run("kill -9 $$")
    assert (killed["status"], killed["kernel_state"]) == ("crashed", "restored")
    assert said(bash, "echo $n") == "3\n"


def test_errors_have_a_name_a_line_and_an_exit_code(bash):
    said(bash, "old() {\n  false\n}")
    for code, name, line, exit_code in [
        ("true\nnope", "ExitError", 2, 127),
        ("true\nexit 3\ntrue", "ExitError", 2, 3),
        ("false\ntrue && false", "ExitError", 2, 1),
        ("\n\nold", "ExitError", 3, 1),
        ("true\nif true; then\nfi\ntrue", "SyntaxError", 3, 2),
        ("true\necho 'open", "SyntaxError", 2, 2),
        ("true\necho \0", "SyntaxError", 2, 2),
        ("true\necho ${nope:?}\ntrue", "ExitError", 2, 1),
        ("set -e\nf() {\n  ls nope\n  true\n}\nf\ntrue", "ExitError", 3, 2),
    ]:
        done = bash.run(code)
        found = (done["error"]["name"], done["error"]["line"], done["exit_code"])
        assert found == (name, line, exit_code), done["feedback"]
        assert "__kg_" not in done["feedback"] + done["error"]["traceback"]


def test_a_stop_keeps_variables_and_the_jobs_of_earlier_cells(bash):
    upload_scripts(bash)
    said(bash, "kept=5; sleep 901 &")
    for code in [
        "sleep 801; kept=6",
        "while :; do :; done",
        "f() { while :; do sleep 801; done; }; f; kept=6",
        "sleep 801 & wait",
        "x=$(sleep 801 | cat); kept=6",
        "mkfifo fifo; read -r x <>fifo; kept=6",
        "trap '' INT TERM; sleep 801; kept=6",
    ]:
        interrupt(bash, f"echo in; {code}")
        assert said(bash, "echo $kept") == "5\n", code
    late = bash.run("true\nsleep 801", timeout_s=1)
    assert (late["status"], late["kernel_state"]) == ("timeout", "kept")
    expect_sleeps(bash, "bash", [901])


def test_a_reply_lists_the_variables_that_the_cell_changed(bash):
    said(bash, "same=1 gone=1")
    done = bash.run("text=abc; list=(1 2); declare -i n=1; f() { :; }; unset gone; false")
    assert sorted(tuple(each.values()) for each in done["variables"]) == [
        ("f", "function", None),
        ("list", "array", "2"),
        ("n", "integer", None),
        ("text", "string", "3"),
    ]
    assert done["deleted_variables"] == ["gone"]
    with Channels(bash.client, bash.id) as channels:
        found = channels.ask("kernelgate_variables_request").reply["variables"]
    listed = {each["name"]: each["value"] for each in found}
    assert listed == {"same": "1", "text": "abc", "list": "1 2", "n": "1", "f": None}


def test_it_works_at_the_floor_and_a_flood_takes_no_memory(client):
    bash = client.session(language="bash", limits={"memory_mb": 32, "processes": 4, "disk_mb": 1})
    flood = bash.run("kept=5; yes é | head -c 60000000 | cat; echo end", timeout_s=200)
    assert (flood["status"], flood["truncated"]) == ("ok", True)
    assert flood["stdout"].endswith("é\nend\n")
    assert bash.run("head -c 2000000 /dev/zero > /tmp/full")["status"] == "error"
    assert said(bash, "rm /tmp/full; echo $kept") == "5\n"
