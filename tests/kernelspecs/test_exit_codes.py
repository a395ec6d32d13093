"""How a Python cell's shell commands ended is in its reply, and leads its feedback."""


def test_the_exit_code_of_shell_commands_is_in_the_reply_and_leads_the_feedback(session):
    for code, status, exit_code in [
        ("!exit 3", "ok", 3),
        ("!true", "ok", 0),
        ("1", "ok", None),
        ("!exit 2\n!true", "ok", 2),
        ("!python3 -c 'import os; os.kill(os.getpid(), 9)'", "ok", 137),
        ("def f(n):\n    !exit {n}\nf(7)", "ok", 7),
        ("def f(n):\n    got = !echo $n; exit 4\n    assert got == ['8']\nf(8)", "ok", 4),
        ("!exit 5\n1 / 0", "error", 5),
        ("%%bash\nexit 6", "error", 6),
        ("%%sh --no-raise-error\nexit 9", "ok", 9),
        ("%%sh\ntrue", "ok", 0),
        ("%pip no-such-command", "error", 1),
    ]:
        done = session.run(code)
        assert (done["status"], done["exit_code"]) == (status, exit_code), done["feedback"]
        lead = f"exit code {exit_code}: " if exit_code else status
        assert done["feedback"].startswith(lead), code
        assert session.client.get(f"/v1/executions/{done['id']}").json()["exit_code"] == exit_code
