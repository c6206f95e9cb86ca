"""The API as someone with curl, or with a generated client, meets it."""

import json
import re

import jsonschema_rs
import pytest

from cenotaph import Erased, NewEvent
from cenotaph.client.operations import OPERATIONS

PAID = {"payer": {"name": "Marta"}, "payees": ["Tomas"], "amount": 5}


@pytest.fixture
def http(tenant):
    made = tenant.http("writer", "reader", "officer", name="olga")
    made.base_url = made.base_url.join(tenant.api)
    return made


def paid(*parts, **envelope):
    listed = [{"subject": subject, "paths": paths} for subject, paths in parts]
    return {"stream": "s", "events": [{"type": "Paid", "subject": None, "data": PAID, "parts": listed} | envelope]}


def test_any_language_can_have_fields_erased_apart(http, tenant):
    http.post("events", json=paid(("marta", [["data", "payer"]]), ("tomas", [["data", "payees", 0]])))
    erasure = http.post("erasures", json={"subject": "marta", "reason": "Asked"}).json()

    response = http.get("events")
    [event] = response.json()["events"]
    assert (event["data"], event["erased"]) == (PAID | {"payer": None}, True)
    gone = {"state": "erased", "position": erasure["position"], "time": erasure["time"]}
    assert event["unreadable"] == [{"path": ["subjects", 0], **gone}, {"path": ["data", "payer"], **gone}]
    assert isinstance(next(tenant.store.read("s")).data["payer"], Erased)
    assert response.headers["cache-control"] == "no-store"


def test_bad_requests_name_their_cause_and_write_nothing(http, tenant):
    event = '{"stream": "s", "events": [{"type": "T", "subject": null, "data": 1}, {"type": "T", %s}]}'
    for body, cause in (
        (event % '"data": 1', "missing required field `subject`"),
        (event % '"subject": null, "data": NaN', "NaN"),
        (event % '"subject": null, "data": 1e999', "Infinity"),
        (event % f'"subject": null, "data": {"9" * 5000}', "limits"),
        (event % '"subject": [], "data": 1', "subjects"),
        (event % '"subject": null, "data": 1, "id": 7', r"events\[1\].id"),
        ('{"stream": "s", "events": [], "expectedVersion": 1}', "unknown field `expectedVersion`"),
        ('{"stream": "s", "events": [{"ada@example.org": 1}]}', r"unknown field - at `\$.events\[0\]`$"),
        (event % f'"subject": null, "data": {"[" * 150}{"]" * 150}', "nested deeper"),
        ("stream=s", "not (one )?JSON"),
        (b'{"stream": "\xff", "events": []}', "UTF-8"),
        (paid(("a", [["data", "payer", "name"]]), ("b", [["data", "payer"]])), "inside another"),
        (paid(("a", [["data", "amount"], ["data", "amount"]])), "two parts"),
        (paid(("a", [["data", "payees", -1]])), "no field"),
        (paid(("a", [["data", "amount", "x"]])), "no field"),
        (paid(("a", [["payer"]])), "starts with data"),
        (paid(("a", []), subject="a"), "must be null"),
    ):
        content = json.dumps(body) if isinstance(body, dict) else body
        # This is how curl labels a body unless it is told otherwise.
        response = http.post("events", content=content, headers={"Content-Type": "application/x-www-form-urlencoded"})
        assert response.status_code == 422, cause
        assert re.search(cause, response.json()["detail"]), response.text

    assert "unknown field `limit`" in http.get("requests?limit=1").text
    assert "none in the URL" in http.post("events/read?stream=s").text
    assert tenant.store.version("s") == 0


def test_next_leads_through_pages_that_are_bounded_in_size(http, tenant):
    tenant.store.append("big", [NewEvent("Said", str(n) * 2**21, subject="ada") for n in range(5)])

    pages, request = [], {"stream": "big"}
    while request:
        page = http.post("events/read", json=request).json()
        pages.append([event["data"][0] for event in page["events"]])
        request = page["next"]

    assert pages == [["0", "1"], ["2", "3"], ["4"]]


def test_the_description_is_whole_and_its_examples_work(service, http):
    document = service.http().get("/openapi.json").json()
    described = {it["operationId"]: it for methods in document["paths"].values() for it in methods.values()}
    references = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert references <= document["components"]["schemas"].keys()

    tried = []
    for each in sorted(OPERATIONS, key=lambda each: (each.name != "append", each.name)):
        it = described[each.name.replace(".", "_")]
        assert [parameter["name"] for parameter in it["parameters"] if parameter["in"] == "path"] == [
            "tenant",
            *each.parameters,
        ]
        if example := it.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example"):
            schema = it["responses"]["200"]["content"]["application/json"]["schema"] | document
            jsonschema_rs.validate(schema, http.post(each.path, json=example).raise_for_status().json())
            tried.append(each.name)

    assert len(tried) == 5


def test_a_change_to_the_library_s_signatures_does_not_reach_the_api_unnoticed():
    """Most requests are made from those signatures. A new member is public, and any caller may set it."""
    members = {
        each.name: " ".join(each.takes.__struct_fields__)
        for each in OPERATIONS
        if each.takes and each.takes.__module__ == "cenotaph.client.operations"
    }

    assert members == {
        "privacy.requests.open": "right subject regime received note",
        "privacy.requests.extend": "reason",
        "privacy.requests.complete": "note",
        "privacy.requests.refuse": "grounds reason",
        "privacy.subjects.show": "subject",
        "privacy.subjects.link": "subject alias reason",
        "privacy.subjects.unlink": "subject alias reason",
        "privacy.subjects.restrict": "subject reason",
        "privacy.subjects.unrestrict": "subject reason",
        "privacy.retention.set": "rules reason",
        "privacy.recipients.acknowledge": "name",
        "privacy.forget_all": "subjects reason purposes dry_run",
        "privacy.find": "text reason within",
        "privacy.redact": "text reason within drop dry_run",
        "privacy.correct": "changes reason purge",
        "privacy.report": "since until",
        "governance.tokens.issue": "name roles kind days",
        "governance.tokens.revoke": "token",
        "governance.approvals": "after limit",
        "governance.grant": "reason",
        "governance.deny": "reason",
        "governance.revoke": "reason",
        "governance.holds": "after limit",
        "governance.place_hold": "subject resource stream purpose review reason",
        "governance.release_hold": "reason",
        "governance.declare": "resource subject kind owner facts depends_on purpose",
        "governance.register": "name kind trust roles",
        "forget": "subject reason purposes mentions dry_run",
        "readmit": "subject reason",
        "certificate_page": "addressee",
        "verify": "checkpoint key since deep witnesses timestamp_roots",
    }
