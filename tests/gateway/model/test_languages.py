def test_a_model_can_use_bash_and_typescript_on_the_same_files(chat):
    assert chat.run("n=6; echo $n > n.txt", language="bash")["status"] == "ok"
    failed = chat.run("echo $((n * 7))\nnope", language="sh")["feedback"]
    assert failed.startswith("exit code 127: ")
    assert "42" in failed and "at line 2: nope" in failed
    code = "type N = number\nconst n: N = +require('fs').readFileSync('n.txt')\nconsole.log(n * 7)\nnope"
    failed = chat.run(code, language="typescript")["feedback"]
    assert "42" in failed and "at line 4: nope" in failed
