"""Installs on a server that was started without `--packages`."""

from tests.packages.mirror import wheel

ADVICE = "this server has no package mirror for {}. Its operator can start it with --packages"


def test_each_installer_fails_with_the_advice(session):
    for registry, command in {
        "pip": "pip install left-pad",
        "npm": "npm install left-pad",
        "go": "go install example.org/left/pad@latest",
        "apt": "sudo apt-get install left-pad",
    }.items():
        ran = session.client.finish(session.post("commands", command=command).json())
        assert ran["exit_code"] and ADVICE.format(registry) in ran["stderr"], ran["feedback"]
    refused = session.run("%pip install left-pad")["error"]
    assert refused["message"] == f"left-pad: {ADVICE.format('pip')}"
    assert "--packages" in session.post("packages", packages=["a"]).json()["error"]["message"]


def test_an_uploaded_wheel_installs(session):
    name, data = wheel("kg_leaf")
    session.client.put(f"{session.path}/files/{name}", content=data).raise_for_status()
    ran = session.do("commands", command=f"pip install --no-index {name}")
    assert ran["exit_code"] == 0, ran["feedback"]
    assert session.value("import kg_leaf; kg_leaf.version") == "'1.0'"
