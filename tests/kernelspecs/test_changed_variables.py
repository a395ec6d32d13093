"""What an `execute_reply` says of the variables, however its cell ends."""

import pytest

from tests.gateway.jupyter.wire import Channels

CODE = {
    "python": {
        "make": "globals().update({f'v{n}': n for n in range(30)})",
        "change": "new{0} = 1; brief = 1; del brief, v{0}\n",
        "fail": "1 / 0",
        "waits": [
            "print(flush=True)\nwhile True: pass",
            "import asyncio; print(flush=True); await asyncio.sleep(99)",
        ],
        "clear": "%reset -f",
    },
    "javascript": {
        "make": "for (let n = 0; n < 30; n++) globalThis['v' + n] = n",
        "change": "var new{0} = 1; brief = 1; delete brief; delete v{0};\n",
        "fail": "null.x",
        "waits": ["console.log(); for (;;);", "console.log(); await new Promise(() => {})"],
        "clear": "for (let n = 0; n < 30; n++) delete globalThis['v' + n]",
    },
}


def changes(answer):
    reply = answer.reply
    names = [variable["name"] for variable in reply["variables"]]
    return reply["status"], names, reply["deleted_variables"]


@pytest.mark.parametrize("language", CODE)
def test_a_reply_names_changed_and_deleted_variables(client, language):
    code, session = CODE[language], client.session(language=language)
    change = code["change"].format
    with Channels(client, session.id) as channels:
        channels.run(code["make"])
        assert changes(channels.run(change(0))) == ("ok", ["new0"], ["v0"])
        assert changes(channels.run(change(1) + code["fail"])) == ("error", ["new1"], ["v1"])
        for n, wait in enumerate(code["waits"], 2):
            sent = channels.start(change(n) + wait)
            session.do("interrupt")
            assert changes(channels.answer(sent)) == ("error", [f"new{n}"], [f"v{n}"])
        assert changes(channels.run("1 +* 2")) == ("error", [], [])
        assert changes(channels.run(code["clear"])) == ("ok", [], [f"v{n}" for n in range(4, 24)])


def test_a_go_reply_names_changed_variables_and_none_as_deleted(client):
    with Channels(client, client.session(language="go").id) as channels:
        assert changes(channels.run("a := 1")) == ("ok", ["a"], [])
        assert changes(channels.run("b := 1\npanic(1)\nc := 1")) == ("error", ["b"], [])
        assert changes(channels.run("nope")) == ("error", [], [])
