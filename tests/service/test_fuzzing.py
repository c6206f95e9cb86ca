"""Requests generated from the OpenAPI document, right and wrong, meet no server error."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.strategies import one_of
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

from cenotaph import NewEvent
from cenotaph.governance.credentials import ROLES
from tests.governance.asking import mail
from tests.inputs import SOAK

WAITING = ("/events/live", "/events/changes", "/wait")
"""These hold an answer back on purpose."""


@pytest.mark.timeout(3600 if SOAK else 240)
def test_no_request_meets_a_server_error(service, tenant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A generated recipient must never be called.
    monkeypatch.setattr("cenotaph.governance.notices.deliver", lambda *_: None)
    tenant.store.append("0", [NewEvent("Said", {"text": "0"}, subject="0")])
    mail(tenant.store.governance)
    headers, statuses = {"Authorization": f"Bearer {tenant.token(*ROLES)}"}, []
    document = service.http().get("/openapi.json").json()
    schema = schemathesis.openapi.from_dict(document)
    schema.validate()

    for operation in (each.ok() for each in schema.get_all_operations()):
        if operation.path.endswith(WAITING):
            continue

        @settings(
            max_examples=100 if SOAK else 3,
            derandomize=not SOAK,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(one_of(*map(operation.as_strategy, GenerationMode)))
        def attempt(case):
            if "{tenant}" in case.path:
                case.path_parameters["tenant"] = tenant.name
            answer = case.call(service.url, headers=headers)
            statuses.append(answer.status_code)
            case.validate_response(answer, checks=[not_a_server_error])

        attempt()

    assert {200, 404, 422} <= set(statuses)
    assert 401 not in statuses
    assert tenant.store.verify(deep=True)
