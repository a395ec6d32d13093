"""IPython's own syntax works in a Python cell, and changes no other text."""

TEXT = 'def area(r):\n    """\n    >>> area(2)\n    ... 12\n    """\n \n\t\n\f\nIn [1]: x\n!ls\n%time\n'


def test_text_reaches_files_and_strings_unchanged(session):
    for code in [
        f"%%writefile out\n{TEXT}",
        f"\n\n%%writefile out\n{TEXT}",
        f"%%bash\ncat > out <<'END'\n{TEXT}END",
        f"%pwd\nwith open('out', 'w') as file: file.write('''{TEXT}''')",
        f"%%time\nwith open('out', 'w') as file: file.write('''{TEXT}''')",
    ]:
        session.value(code)
        assert session.client.get(f"{session.path}/files/out").text == TEXT, code
        session.value("!rm out")
    session.value("%%writefile out\n    indented\n    twice")
    assert session.value("open('out').read()") == repr("    indented\n    twice\n")


def test_pasted_code_and_magics_still_run(session):
    for code in (">>> x = 6\n>>> x * 7", "In [1]: 6 * 7", "    x = 6\n    x * 7", "\ufeff6 * 7"):
        assert session.value(code) == "42", code
    assert session.value("pwd") == "'/mnt/data'"
    for code in ("\n\n1 / 0", "\n!true\n1 / 0", "\n\n  1 / 0"):
        assert session.run(code)["error"]["line"] == 3, code


def test_a_bash_magic_takes_its_options_and_does_not_wait_for_jobs(session):
    session.value("word = 'a b'")
    for code, printed in [
        ('%%bash -s "$word" c\necho "$1|$2"', "a b|c\n"),
        ("%%script bash -u\ncat; echo $-", "huB\n"),
        ("%%sh\ncat\necho after", "after\n"),
        ("%%bash\nsleep 900 &\necho started", "started\n"),
        ("%%capture caught\n%%bash\necho hidden", ""),
        ("%%bash --out out --err err\ncat; echo a; echo b >&2", ""),
        ("%%bash --bg --out later --proc job\ncat; echo c", ""),
        ("print(caught.stdout, out, err, await later.read(), sep='')", "hidden\na\nb\nb'c\\n'\n"),
    ]:
        done = session.run(code)
        assert (done["status"], done["stdout"]) == ("ok", printed), done["feedback"]
