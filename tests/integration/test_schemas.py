"""Schemathesis on all three APIs: whatever the request, the answer is never a server error."""

import contextlib

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from schemathesis.generation import GenerationMode

from support.models import SOAK


@pytest.mark.soak
@pytest.mark.parametrize("api", ["air", "operator", "attacker"])
def test_no_request_causes_a_server_error(victim, attacker, api):
    client = {"air": victim.air, "operator": victim.ops, "attacker": attacker.api}[api]
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    statuses = set()
    for operation in (found.ok() for found in schema.get_all_operations()):
        either = operation.as_strategy() | operation.as_strategy(GenerationMode.NEGATIVE)

        @settings(max_examples=150 if SOAK else 8, phases=[Phase.generate])
        @given(either)
        def check(case):
            with contextlib.suppress(AttributeError):
                case.query.pop("wait_s", None)
            headers = {"authorization": client.headers.get("authorization", "none")}
            response = case.call(base_url=str(client.base_url), headers=headers, timeout=30)
            statuses.add(response.status_code)
            assert response.status_code < 500, response.text
            if response.status_code == 202:
                client.delete(response.headers["location"][0])

        check()
    assert {200, 422} <= statuses
    assert "Traceback" not in victim.child.log.read_text() + attacker.child.log.read_text()


def test_the_documented_examples_are_accepted(victim, attacker):
    tried = 0
    for client in (victim.air, victim.ops, attacker.api):
        document = client.get("/openapi.json").json()
        for path, methods in document["paths"].items():
            for method, operation in methods.items():
                body = operation.get("requestBody", {}).get("content", {}).get("application/json")
                if body:
                    named = document["components"]["schemas"].get(
                        body["schema"].get("$ref", "").split("/")[-1]
                    )
                    for example in named["examples"] if named else [body["example"]]:
                        response = client.request(
                            method, path.format(name="allocator"), json=example
                        )
                        assert response.is_success, response.text
                        if response.status_code == 202:
                            client.delete(response.headers["location"])
                        tried += 1
    assert tried >= 8
