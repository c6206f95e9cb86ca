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
from tests.service.running import running

EXAMPLES = settings(
    max_examples=100 if SOAK else 2,
    derandomize=not SOAK,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def operations(service):
    """All but the live streams, which never end."""
    document = service.http().get("/openapi.json").json()
    schemathesis.openapi.from_dict(document).validate()
    # Requests without a token have a test of their own, and would get no further than the door.
    for operation in (each for path in document["paths"].values() for each in path.values()):
        del operation["security"]
    found = (each.ok() for each in schemathesis.openapi.from_dict(document).get_all_operations())
    return [each for each in found if not each.path.endswith("/live")]


@pytest.mark.timeout(3600 if SOAK else 240)
@pytest.mark.parametrize("site", ["sqlite", "postgres"] if SOAK else ["sqlite"], indirect=True)
def test_no_request_meets_a_server_error(site, store, monkeypatch):
    monkeypatch.chdir(site.folder)
    # A generated recipient must never be called.
    monkeypatch.setattr("cenotaph.governance.notices.deliver", lambda *_: None)
    store.append("0", [NewEvent("Said", {"text": "0"}, subject="0")])
    mail(store.governance)
    token, statuses = store.governance.tokens.issue("fuzzer", ROLES, actor=None).secret, set()

    def attempt(case):
        if "{tenant}" in case.path:
            case.path_parameters["tenant"] = "default"
        for patience in ("wait", "timeout") if isinstance(case.body, dict) else ():
            if isinstance(case.body.get(patience), int | float):
                case.body[patience] = 0
        answer = case.call(service.url, headers={"Authorization": f"Bearer {token}"})
        statuses.add(answer.status_code)
        case.validate_response(answer, checks=[not_a_server_error])

    with running(site.home) as service:
        for operation in operations(service):
            EXAMPLES(given(one_of(*map(operation.as_strategy, GenerationMode)))(lambda case: attempt(case)))()

    assert {200, 404, 422} <= statuses
    assert 401 not in statuses
    assert store.verify(deep=True).records > 20
