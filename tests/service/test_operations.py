"""Every operation has one handler, and can travel to a worker as JSON."""

import pytest
from pydantic import TypeAdapter

from kernelgate.cluster.calls import RemoteCall
from kernelgate.schemas import operations
from kernelgate.schemas.commands import ProcessControl
from kernelgate.schemas.filesystem import FileCall
from kernelgate.schemas.messages import Message
from kernelgate.service import base, local

ALL_BYTES = bytes(range(256))
PUBLIC = [
    kind
    for kind in operations.Operation.by_tag.values()
    if kind.__module__ == operations.__name__ and kind is not operations.SessionOperation
]


def test_each_operation_has_exactly_one_handler():
    assert sorted([*base._ANYWHERE, *local._ON_WORKER], key=str) == sorted(PUBLIC, key=str)


@pytest.mark.parametrize("kind", local._ON_WORKER)
def test_an_operation_for_a_worker_and_its_result_have_json_forms(kind):
    assert TypeAdapter(kind).json_schema()["type"] == "object"
    assert TypeAdapter(kind.result_type).json_schema()


@pytest.mark.parametrize(
    "operation",
    [
        operations.ControlProcess("s", "p", ProcessControl(input=ALL_BYTES)),
        operations.AccessLiveFiles("s", FileCall(action="write", path="/f", data=ALL_BYTES)),
        operations.SendMessage("s", Message(channel="stdin", header={}, buffers=[ALL_BYTES])),
    ],
)
def test_any_bytes_in_an_operation_reach_the_worker(operation):
    sent = RemoteCall.of(None, operation, None).operation
    assert TypeAdapter(type(operation)).validate_json(sent) == operation
