import re
from pathlib import Path

import pytest

from kernelgate.accounts.abuse import find_signature
from kernelgate.settings.sharing import AbuseSettings
from tests.harness import eventually, refusal

MINERS = [
    "os.system('./xmrig -o pool.example:3333 -u wallet')",
    "connect('stratum+tcp://pool.example:3333')",
]


def matches(code):
    return find_signature(AbuseSettings(), code) is not None


@pytest.mark.parametrize("code", MINERS)
def test_the_default_signatures_know_a_miner(code):
    assert matches(code)


def test_the_default_signatures_pass_ordinary_code():
    library = sorted(Path(re.__file__).parents[1].glob("*.py"))
    talk = "df.groupby('stratum')  # logs that mention xmrig\nalerts = df[df.process == 'xmrig']"
    assert len(library) > 100
    assert [path for path in library if matches(path.read_text())] == []
    assert not matches(talk)


def test_a_signature_that_backtracks_without_end_is_skipped_and_the_next_is_tried(caplog):
    settings = AbuseSettings(signatures={"slow": r"^(a|a)+\1$", "plain": "!"})
    assert find_signature(settings, "a" * 100 + "!") == "plain"
    assert "'slow' was skipped" in caplog.text


def test_screened_code_runs_through_no_door_and_is_audited(server, new_key):
    key, body = new_key(), {"code": MINERS[1]}
    for path in ("/v1/execute", "/v1/runs", "/plugin/execute"):
        assert refusal(key.post(path, json=body), 422, "screened")["signature"] == "mining-pool"
    assert key.get("/v1/sessions").json()["sessions"] == []
    assert [e["action"] for e in server.audit(key)] == ["key", "screen", "screen", "screen"]


def test_repeated_kills_and_a_long_burn_are_flagged_and_suspend_the_key(own_server):
    server = own_server(abuse__kills=2, abuse__burn_s=3, abuse__suspend_s=3600)
    killed, burner = server.new_key(), server.new_key()
    session = killed.session()
    assert session.run("import time; time.sleep(60)", timeout_s=0.2)["status"] == "timeout"
    session.submit("time.sleep(60)", timeout_s=0.2)
    burner.session(limits={"cpus": 0.2}).submit("while True: pass")
    for key, reason in ((killed, "limit_kills"), (burner, "cpu_burn")):
        eventually(lambda key=key: key.get("/v1/sessions").status_code == 403, 90)
        assert next(e["outcome"] for e in server.audit(key) if e["action"] == "flag") == reason
    assert server.client.execute("6 * 7")["result"] == "42"
