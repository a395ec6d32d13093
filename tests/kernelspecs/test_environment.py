"""A session's `env` and `secrets` reach the code, and its child processes, in every language."""

import pytest

NODE = """
    console.log(process.env.ODD, process.env.GONE ?? '', process.env.TOKEN)
    require('child_process').execSync('printenv ODD', {stdio: 'inherit'})"""
SHOW = {
    "bash": 'echo "$ODD" "$GONE" "$TOKEN"; printenv ODD',
    "javascript": NODE,
    "typescript": NODE,
    "go": """
        import ("fmt"; "os"; "os/exec")
        fmt.Println(os.Getenv("ODD"), os.Getenv("GONE"), os.Getenv("TOKEN"))
        child := exec.Command("printenv", "ODD"); child.Stdout = os.Stdout; child.Run()""",
}
ODD = "a 'b' \"c\" `d` $(e) \\n \n\t\x01\u2028\ufeff é😀"


@pytest.mark.parametrize("language", ["bash", "javascript", "go", "typescript"])
def test_variables_are_set_changed_and_removed_whatever_the_kernel_woke_from(client, language):
    env, secrets = {"ODD": "first", "GONE": "here"}, {"TOKEN": "a-secret-value"}
    session = client.session(language=language, env=env, secrets=secrets)
    first = session.run(SHOW[language], checkpoint=True)
    assert (first["stdout"], first["warnings"]) == ("first here [redacted]\nfirst\n", [])
    assert {each["name"] for each in first["variables"]} <= {"child"}

    client.patch(session.path, json={"env": {"ODD": ODD, "GONE": None}}).raise_for_status()
    changed = f"{ODD}  [redacted]\n{ODD}\n"
    assert session.run(SHOW[language])["stdout"] == changed
    session.do("rollback", version=first["version"])
    assert session.run(SHOW[language])["stdout"] == changed
