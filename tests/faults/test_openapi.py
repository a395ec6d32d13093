"""Schemathesis makes requests from the OpenAPI document, valid and not: no 500 and no hang."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.harness import SOAK
from tests.runs import calls

CHECKS = [status_code_conformance, content_type_conformance, response_schema_conformance]


@pytest.mark.timeout(240 * SOAK)
def test_every_answer_is_one_that_the_document_describes(server):
    # The quota keeps valid requests from starting sandboxes without end.
    client = server.new_key(sessions=3, requests_per_minute=10**6)
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    session = client.session(budget={"iterations": 10_000})
    execution = session.run("open('file', 'w').write('text')")
    real = {
        "/v1/sessions": session.id,
        "/v1/executions": execution["id"],
        "/v1/runs": calls.run(client, "1")["id"],
    }
    operations = [found.ok() for found in schema.get_all_operations()]
    seen = set()
    for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
        takes_input = operation.body or operation.query or operation.path_parameters
        modes = [*GenerationMode] if takes_input else [GenerationMode.POSITIVE]

        @settings(
            max_examples=10 * SOAK,
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]))
        def call(case):
            owned = real.get(case.path.partition("/{id}")[0])
            if owned and "id" in case.path_parameters:
                case.path_parameters["id"] = owned
            headers = {"Authorization": f"Bearer {client.token}"}
            reply = case.call(server.url, headers=headers, timeout=120, allow_redirects=False)
            assert reply.status_code != 500, case.as_curl_command()
            case.validate_response(reply, checks=CHECKS)
            seen.add(reply.status_code)

        call()
    assert {200, 201, 400, 404} <= seen
    client.made += [session["id"] for session in client.get("/v1/sessions").json()["sessions"]]
    client.purge_made()
