import base64
import json
from urllib.parse import quote, quote_plus

import pytest

from kernelgate.feedback.secret_values import MARK, SecretValues
from kernelgate.kernels.secret_filter import SecretFilter, StreamFilter
from kernelgate.schemas.messages import Message

SECRET = "p@ss 'w\"ö/rd+9f8e7d6c5b4a"
SECRETS = SecretValues([SECRET, "error"])


def test_a_secret_is_found_wherever_the_stream_is_split():
    text = f"before {SECRET}{SECRET} between {json.dumps(SECRET)} p@"
    for size in range(1, len(text)):
        stream = StreamFilter()
        pieces = [stream.feed(SECRETS, text[at : at + size]) for at in range(0, len(text), size)]
        shown = "".join(pieces) + stream.flush(SECRETS)
        assert shown == f'before {MARK}{MARK} between "{MARK}" p@'


@pytest.mark.parametrize("spell", [json.dumps, repr, ascii, quote, quote_plus])
def test_a_secret_is_found_in_literals_and_addresses(spell):
    assert SECRETS.hide(spell(SECRET)).strip("'\"") == MARK


@pytest.mark.parametrize("before", ["", "u:", "user:", "use:"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_a_secret_is_found_within_base64(before, encode):
    head, tail = SECRETS.hide(encode(f"{before}{SECRET}\n".encode()).decode()).split(MARK)
    assert len(head) <= len(before) * 4 // 3 + 1 and len(tail) <= 4


def test_the_lines_of_a_long_secret_are_found_apart():
    lines = [f"line-{number}-of-a-private-key" for number in range(3)]
    shown = SecretValues(["\n".join(lines)]).hide("".join(f"> {line}\r\n" for line in lines))
    assert shown == f"> {MARK}\r\n" * 3


def test_a_secret_that_is_a_word_of_the_protocol_breaks_no_message():
    reply = Message.make("shell", "execute_reply", {"status": "error", "evalue": "an error"})
    (shown,) = SecretFilter().apply(SECRETS, reply)
    assert shown.content == {"status": "error", "evalue": f"an {MARK}"}


def test_a_display_between_two_pieces_of_a_secret_releases_neither():
    hiding = SecretFilter()
    messages = [
        Message.make("iopub", "stream", {"name": "stdout", "text": SECRET[:7]}),
        Message.make("iopub", "display_data", {"data": {}}),
        Message.make("iopub", "stream", {"name": "stdout", "text": SECRET[7:] + "\n"}),
    ]
    shown = [each for message in messages for each in hiding.apply(SECRETS, message)]
    assert [each.content.get("text") for each in shown] == [None, f"{MARK}\n"]
