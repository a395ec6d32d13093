import re

from e2b import NotFoundException, SandboxException
from e2b_code_interpreter import Sandbox
from prelude import check, eventually, raises, same, state_of, v1


def printed(sandbox, code, **options):
    cell = sandbox.run_code(code, **options)
    same(cell.error, None)
    return "".join(cell.logs.stdout).strip()


def sessions_of(sandbox):
    first = v1.get(f"/sessions/{sandbox.sandbox_id}").json()
    return [first["id"], *first["shares_files_with"]]


def four_languages_share_one_directory(sandbox):
    sandbox.run_code("x = 1; open('log', 'w').write('py')")
    append = "require('fs').appendFileSync('/home/user/log', ' ' + process.env.A + process.env.B)"
    printed(sandbox, f"let x = 2; {append}", language="js", envs={"B": "js"})
    printed(sandbox, f"let x: number = 3; {append}", language="typescript", envs={"B": "ts"})
    printed(sandbox, 'x=4; echo -n " $A$B" >>log', language="bash", envs={"B": "sh"})
    same(sandbox.files.read("log"), "py -js -ts -sh")
    same(printed(sandbox, "echo $x$B", language="bash"), "4")
    same(printed(sandbox, "console.log(x, process.env.B)", language="javascript"), "2 undefined")
    languages = [context.language for context in sandbox.list_code_contexts()]
    same(languages, ["python", "javascript", "typescript", "bash"])
    assert sandbox.run_code("false", language="bash").error
    with raises(SandboxException, "is not one of"):
        sandbox.run_code("1", language="r")


def a_context_has_its_own_variables_and_directory(sandbox):
    first, *others = sandbox.list_code_contexts()
    for context in others:
        sandbox.remove_code_context(context)
    same(sessions_of(sandbox), [sandbox.sandbox_id])
    with raises(NotFoundException, "no context"):
        sandbox.run_code("1", context=others[0])
    with raises(SandboxException, "can only be restarted"):
        sandbox.remove_code_context(first)
    with raises(SandboxException, "cwd"):
        sandbox.create_code_context(language="bash", cwd="absent")

    sandbox.files.write("it's here/file", "inside")
    context = sandbox.create_code_context(language="js", cwd="/home/user/it's here")
    printed(sandbox, "var y = 1", context=context)
    sandbox.restart_code_context(context)
    code = "console.log(typeof y, require('fs').readFileSync('file', 'utf8')); var y = 2"
    same(printed(sandbox, code, context=context), "undefined inside")


def a_command_outwaits_a_client_that_does_not_read(sandbox):
    eventually(lambda: sandbox.files.exists("/tmp/flooded"))
    done = flood.wait()
    dropped = re.findall(r"([\d,]+) bytes of output were dropped", done.stderr)
    assert dropped, done.stderr
    same(len(done.stdout) + sum(int(each.replace(",", "")) for each in dropped), 20 << 20)


def a_pause_takes_them_all(sandbox):
    context = sandbox.list_code_contexts()[1]
    cat = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    assert sandbox.pause() and not sandbox.pause() and not sandbox.is_running()
    with raises(Exception, "paused"):
        cat.wait()
    same([*map(state_of, sessions_of(sandbox))], ["hibernated"] * 2)
    same((sandbox.get_info().state, sandbox.get_metrics()), ("paused", []))

    again = Sandbox.connect(sandbox.sandbox_id)
    same((again.run_code("x").text, again.run_code("y", context=context).text), ("1", "2"))
    cat = again.commands.connect(cat.pid)
    cat.send_stdin("still here")
    cat.close_stdin()
    same(cat.wait().stdout, "still here")


def a_fork_takes_them_all(sandbox):
    context = sandbox.list_code_contexts()[1]
    [fork] = sandbox.fork()
    with fork:
        code = "require('fs').writeFileSync('file', 'forked'); ++y"
        same((fork.run_code(code, context=context).text, fork.run_code("x").text), ("3", "1"))
        same(fork.files.read("it's here/file"), "forked")
        ids = sessions_of(fork)
    same([*map(state_of, ids)], ["ended"] * 2)
    same(sandbox.files.read("it's here/file"), "inside")
    same(sandbox.run_code("y", context=context).text, "2")


with Sandbox.create(envs={"A": "-"}, timeout=1000) as sandbox:
    # It waits for its reader while the other steps run.
    flood = sandbox.commands.run(
        "yes | head -c 20M; touch /tmp/flooded", background=True, timeout=0
    )
    check(
        sandbox,
        four_languages_share_one_directory,
        a_context_has_its_own_variables_and_directory,
        a_command_outwaits_a_client_that_does_not_read,
        a_pause_takes_them_all,
        a_fork_takes_them_all,
    )
