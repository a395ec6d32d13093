import base64
import hashlib
import json
import random
import string
import uuid

import pytest

from kernelgate.feedback.redact import MARK, Redactor
from kernelgate.feedback.text import plain, shorten
from kernelgate.schemas.executions import Execution

NAMED = 'correct "horse" battery/staple é9'
redactor = Redactor([NAMED, "", "  "])


def noise(size, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(size).choices(alphabet, k=size))


# Put together here, so that no scanner takes this file for a leak.
KEYS = [
    "kg_" + noise(43),
    "sk-" + noise(48),
    "sk-proj-" + noise(156),
    "sk-ant-api03-" + noise(95),
    "sk_live_" + noise(24),
    "ghp_" + noise(36),
    "github_pat_" + noise(82),
    "glpat-" + noise(20),
    "AKIA" + noise(16, string.ascii_uppercase),
    "AIza" + noise(35),
    "xoxb-" + noise(40),
    "hf_" + noise(34),
    f"eyJ{noise(30)}.eyJ{noise(60)}.{noise(43)}",
]
BODY = base64.encodebytes(random.Random(1).randbytes(407)).decode()
PRIVATE_KEY = "-----BEGIN {0}-----\n{1}-----END {0}-----".format("RSA PRIVATE KEY", BODY)


def leaks(secret, text):
    return [secret[at : at + 8] for at in range(len(secret) - 7) if secret[at : at + 8] in text]


@pytest.mark.parametrize("secret", [*KEYS, NAMED, PRIVATE_KEY], ids=lambda secret: secret[:9])
class TestEachSecret:
    @pytest.mark.parametrize(
        "around", ["{}", "KEY={}\n", "a\\n{}'", "?k%3D{}&", "x\x1b[31m{}\x1b[0m"]
    )
    def test_goes_and_its_surroundings_stay(self, secret, around):
        assert redactor.text(around.format(secret)) == around.format(MARK)

    def test_goes_from_a_string_literal(self, secret):
        assert redactor.text(json.dumps([secret])) == f'["{MARK}"]'
        assert redactor.text(repr(secret)) == f"'{MARK}'"

    def test_goes_with_an_escape_code_anywhere_inside(self, secret):
        for at in range(1, len(secret)):
            coloured = f"a {secret[:at]}\x1b[1;31m{secret[at:]} b"
            assert plain(redactor.text(coloured)) == f"a {MARK} b", at

    def test_leaves_nothing_beside_a_cut(self, secret):
        text = f"a {secret} {'. ' * 500}{secret} b"
        for limit in range(30, 2 * len(secret) + 50):
            shown = redactor.text(shorten(text, limit))
            assert not leaks(BODY if secret is PRIVATE_KEY else secret, shown), shown


@pytest.mark.parametrize(
    "around",
    [
        "postgresql://app:{}@db/app",
        "Authorization: Bearer {}",
        "{{'Authorization': 'Basic {}'}}",
        "aws_secret_access_key = {}",
    ],
)
def test_a_labelled_secret_goes_and_its_label_stays(around):
    assert redactor.text(around.format(noise(40))) == around.format(MARK)


def test_part_of_a_named_value_goes_at_an_end_or_an_ellipsis():
    assert redactor.text(f"so far {NAMED[:12]}") == f"so far {MARK}"
    assert redactor.text(f"{NAMED[-12:]} and on") == f"{MARK} and on"
    assert redactor.text(f"0  {NAMED[:12]}...{NAMED[-9:]}  1") == f"0  {MARK}...{MARK}  1"


def test_ordinary_output_is_untouched():
    chance = random.Random(2)
    lines = [
        "sk-estimator-id-1 sk-toggleable__label-arrow kg_per_square_metre_of_floor_area_2024",
        "http://localhost:8888/a@b git@example.com:a/b.git postgres://{user}:{password}@db",
        "Bearer authentication_is_described_below \x1b[32mcorrect\x1b[0m\r\n",
        "-----BEGIN PUBLIC KEY-----\n" + BODY,
    ]
    for _ in range(300):
        data = chance.randbytes(90)
        lines += [hashlib.sha256(data).hexdigest(), base64.b64encode(data).decode()]
        lines += [f"{word}-{uuid.UUID(bytes=data[:16])}".upper() for word in ("task", "disk")]
        lines.append(f"task-{data.hex()}")
    text = "\n".join(lines)
    assert redactor.text(text) == text


@pytest.mark.parametrize(
    "unit",
    [
        "sk-",
        "eyJ-",
        "://a:",
        "\x1b]",
        "\x1b[1",
        "... ",
        "correct ",
        " ",
        "\n[… 1 characters cut …]\n",
    ]
    + [f"-----{word} PRIVATE KEY-----" for word in ("BEGIN", "END")],
)
def test_a_megabyte_of_near_misses_does_not_hang(unit):
    assert redactor.text(unit * (1_000_000 // len(unit)) + "\n= end").endswith("end")


def test_every_field_of_an_execution_is_redacted_and_the_original_is_left_alone():
    key = KEYS[1]
    original = Execution(
        id="e",
        session_id="s",
        version=1,
        status="error",
        stdout=f"{key} " * 500,
        stderr=key,
        result=key,
        displays=[key],
        error={"name": key, "message": key, "line": 1, "source": key, "traceback": key},
        artifacts=[{"name": key, "mime_type": "text/plain", "size": 1, "url": "/a"}],
        variables=[{"name": key, "type": key, "shape": key}],
        state_change={"cause": key, "restored_from": None, "missing_versions": []},
        warnings=[key],
        feedback=key,
    )
    redacted = redactor.execution(original, 1000)
    assert not leaks(key, redacted.model_dump_json())
    assert redacted.feedback.startswith("error") and len(redacted.feedback) <= 1000
    assert original.error.message == key


def test_a_short_named_value_breaks_no_id_or_status():
    variables = [{"name": "o" * 100, "type": "int"}]
    original = Execution(id="o", session_id="o", version=1, status="ok", variables=variables)
    redacted = Redactor(["o"]).execution(original, 4000)
    assert (redacted.id, redacted.status) == ("o", "ok")
    assert redacted.variables[0].name.startswith(MARK)
