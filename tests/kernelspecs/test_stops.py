"""A time-out or an interrupt reaches only the processes that its own cell started."""

from tests.gateway.jupyter.wire import Channels, start
from tests.harness import Session, eventually

# Once the file `go` exists, it starts one child and one orphan. Each sleep's length names it.
STARTS_LATER = """
import os, subprocess, time
while not os.path.exists("go"): time.sleep(0.1)
subprocess.Popen(["sleep", "902"])
subprocess.run(["python3", "-c", "import subprocess; subprocess.Popen(['sleep', '903'])"])
open("started", "w").close()
time.sleep(999)
"""
SLEEPS = (
    r"cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' ' | grep -oE 'sleep [0-9]{3} ' | sort -u"
)
LIST_SLEEPS = {
    "python": "import os; os.system('sh sleeps.sh')",
    "javascript": "require('child_process').execSync('sh sleeps.sh', {stdio: 'inherit'})",
    "go": "$sh sleeps.sh",
    "bash": "sh sleeps.sh",
}


def upload_scripts(session):
    for name, text in (("later.py", STARTS_LATER), ("sleeps.sh", SLEEPS)):
        session.client.put(f"{session.path}/files/{name}", content=text).raise_for_status()


def expect_sleeps(session, language, expected):
    def running():
        return [int(word) for word in session.run(LIST_SLEEPS[language])["stdout"].split()[1::2]]

    eventually(lambda: set(running()) <= set(expected))
    assert running() == expected


def interrupt(session, code, state="kept"):
    running = session.start(code)
    session.do("interrupt")
    stopped = session.client.finish(running)
    assert (stopped["status"], stopped["kernel_state"]) == ("interrupted", state), code


def test_a_python_stop_spares_the_processes_of_earlier_cells(session):
    upload_scripts(session)
    session.value("""
import multiprocessing, os, subprocess, threading, time
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.1)
pool = multiprocessing.Pool(1, maxtasksperchild=1)
p = subprocess.Popen(["sleep", "901"])
later = subprocess.Popen(["python3", "later.py"])
thread = threading.Thread(target=lambda: (wait_for("go"), subprocess.Popen(["sleep", "904"])))
thread.start()""")
    late = session.run("time.sleep(99)", timeout_s=1)
    assert (late["status"], late["kernel_state"]) == ("timeout", "kept")
    assert session.value("p.poll() is None") == "True"
    session.do("hibernate")
    code = """
open("go", "w").close(); wait_for("started"); thread.join()
pool.apply(int)
worker = pool.apply_async(os.system, [": > working; until [ -e end ]; do sleep 0.1; done"])
# A worker forked in the middle of a Popen would inherit the pipe that Popen waits on.
wait_for("working")
subprocess.Popen(["sleep", "801"])
subprocess.Popen(["sleep", "802"], process_group=0, env={})
subprocess.run(["python3", "-c", "import subprocess; subprocess.Popen(['sleep', '803'])"])
subprocess.Popen(["sleep", "905"], start_new_session=True)
print("waiting", flush=True)
p.wait()"""
    interrupt(session, code)
    expect_sleeps(session, "python", [901, 902, 903, 904, 905])
    code = 'open("end", "w").close(); worker.get(60), p.poll(), later.poll()'
    assert session.value(code) == "(0, None, None)"


def test_a_python_stop_reaches_what_the_cell_waits_for(session):
    upload_scripts(session)
    session.value("""
import multiprocessing, os, subprocess
with open("child.py", "w") as file:
    file.write("import os; print(flush=True); os.execvp('sleep', ['sleep', '801'])")""")
    for code in [
        "subprocess.run('python3 child.py; true', shell=True)",
        "os.system('python3 child.py')",
        "os.system('timeout 999 python3 child.py')",
        "!python3 child.py",
        "pool = multiprocessing.Pool(1); pool.apply(os.system, ['python3 child.py'])",
    ]:
        # `os.system` and `!` swallow the interrupt, and a cell that then succeeds counts as ok.
        interrupt(session, f"{code}\nraise RuntimeError")
        expect_sleeps(session, "python", [])


def test_a_hidden_cell_owns_its_processes_like_any_other(client):
    session = Session(client, start(client))
    with Channels(client, session.id) as channels:
        channels.run("from subprocess import Popen; p = Popen(['sleep', '901'])", silent=True)
        code = "own = Popen(['sleep', '801']); print(flush=True); own.wait()"
        sent = channels.start(code, store_history=False)
        client.post(f"/api/kernels/{session.id}/interrupt").raise_for_status()
        assert channels.answer(sent).reply["status"] == "error"
        assert channels.run("own.wait(60), p.poll()").value == "(-2, None)"


def test_a_javascript_stop_spares_the_processes_of_earlier_cells(client):
    node = client.session(language="node")
    upload_scripts(node)
    node.value("""
        const { execSync, spawn } = require('child_process'), fs = require('fs')
        const p = spawn('sleep', ['901']); spawn('python3', ['later.py']); 0""")
    node.do("hibernate")
    code = """
        fs.writeFileSync('go', '')
        spawn('sleep', ['801'])
        execSync('until [ -e started ]; do sleep 0.1; done; echo; sleep 802', {stdio: 'inherit'})"""
    interrupt(node, code)
    expect_sleeps(node, "javascript", [901, 902, 903])
    code = """
        spawn('sleep', ['803']); spawn('sleep', ['904'], {detached: true}); console.log()
        await require('events').once(p, 'exit')"""
    interrupt(node, code)
    expect_sleeps(node, "javascript", [901, 902, 903, 904])


def test_a_go_stop_brings_back_the_processes_of_earlier_cells(client):
    go = client.session(language="go")
    upload_scripts(go)
    go.value('import ("fmt"; "os/exec"); p := exec.Command("sleep", "901"); p.Start()')
    interrupt(go, 'exec.Command("sleep", "801").Start(); fmt.Println(); p.Wait()', "restored")
    expect_sleeps(go, "go", [901])


def test_the_traceback_of_a_python_interrupt_holds_only_the_users_frames(session):
    call = "subprocess.run('kill -INT $PPID; exec sleep 999', shell=True)"
    session.value(f"import subprocess\ndef wait():\n    {call}")
    stopped = session.run("wait()")
    assert stopped["error"]["name"] == "KeyboardInterrupt"
    assert "line 3 of an earlier cell, in wait" in stopped["feedback"]
    assert "subprocess.py" not in stopped["error"]["traceback"]
    whole = session.run("import sys, traceback; traceback.print_tb(sys.last_traceback)")
    assert "subprocess.py" in whole["stderr"]
