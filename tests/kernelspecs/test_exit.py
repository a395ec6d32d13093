"""Python code that asks to exit ends its cell, and the kernel lives on."""


def outcome(execution):
    assert execution["kernel_state"] == "kept", execution["feedback"]
    error = execution["error"]
    return (error["name"], error["message"], error["line"]) if error else execution["status"]


def test_every_python_exit_ends_the_cell_as_sys_exit_does(session):
    session.value("import asyncio, sys, threading\nasync def leave(): exit(4)")
    for number, (code, message) in enumerate(
        [
            ("sys.exit(0)", "0"),
            ("exit(0)", "0"),
            ("quit('why')", "why"),
            ("exit(keep_kernel=False)", ""),
            ("exit", ""),
            ("if y: quit", ""),
            ("get_ipython().ask_exit()", ""),
            ("get_ipython().kernel.do_shutdown(True)", ""),
            ("await asyncio.create_task(leave())", "4"),
        ]
    ):
        ended = session.run(f"y = {number}\n{code}\ny = None")
        assert outcome(ended)[:2] == ("SystemExit", message), code
        assert ended["stderr"] == "", code
        assert session.value("y") == str(number), code
    assert outcome(session.run("exit"))[0] == "SystemExit"
    session.value("asyncio.get_event_loop().call_soon(exit)")
    session.value("thread = threading.Thread(target=exit); thread.start(); thread.join()")
    assert outcome(session.run("y = 9; exit(0)", checkpoint=True)) == ("SystemExit", "0", 1)
    session.do("hibernate")
    assert session.value("quit = y\nquit") == "9"
