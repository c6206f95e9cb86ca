"""What an erasure certificate states, for machines and for people."""

import base64
import html
import json
from datetime import timedelta

import pytest

from cenotaph import KeyServiceUnavailableError, NotFoundError, VerificationError, check_evidence
from tests.audit.logs import ADA, BOB, configure, controls, say

pytestmark = pytest.mark.sampled


def test_it_states_what_was_erased_how_when_and_by_whom(site, tmp_path):
    site.create().close()
    configure(site, "backup_retention_days = 35")
    store = site.open()
    say(store, BOB, stream=f"about {ADA}")
    say(store, ADA, 2, stream=f"about {ADA}")
    say(store, ADA, purpose="billing")
    file = tmp_path / "certificate.json"

    [erasure] = site.json("forget", ADA, "--reason", "asked", "--by", "officer", "--yes", "--certificate", file)

    it = check_evidence(file, store.verifier_key()).statement
    [tombstone] = controls(store, "$removal")
    assert (it.erasure, str(it.request), it.cause) == (tombstone.position, erasure["intent"], "forget")
    assert (it.log, it.tenant) == (store.verify().log, "default")
    assert (it.events, it.keys_destroyed, it.keys_not_found) == (3, erasure["keys"], 0)
    assert (it.parts_purged_only, it.kept_by_holds) == (1, 0)
    assert it.records_read_back > it.events
    assert it.requested_at <= it.erased_at == tombstone.time <= it.completed_at
    assert it.backups_until == it.completed_at + timedelta(days=35)
    assert {"exports", "recipients", "backups"} <= set(it.out_of_reach)
    assert it.requested_by not in (None, *it.subjects)
    assert "3 events was completed" in site.cli("audit", "check", file, "--key", store.verifier_key()).stdout


def test_the_stored_form_names_nobody(store):
    say(store, ADA, stream="holiday-plans")
    erasure = store.forget(ADA, reason="asked by telephone", actor="officer-jones").position

    certificate = store.certificate(erasure)

    leaves = [*certificate.trust, *(each.leaf for each in certificate.records)]
    whole = certificate.to_json().encode() + b"".join(map(base64.b64decode, leaves))
    for secret in ADA, "holiday-plans", "telephone", "officer-jones", "Ghent":
        assert secret.encode() not in whole


def test_there_is_none_until_the_erasure_is_complete(site, store, monkeypatch):
    event = say(store, ADA)

    def down(*_):
        raise KeyServiceUnavailableError("down")

    with monkeypatch.context() as patch:
        patch.setattr(type(store.wiring().log.keys), "destroy", down)
        with pytest.raises(KeyServiceUnavailableError):
            store.forget(ADA, reason="asked")
    [pending] = store.erasures()

    for position in pending.position, event, 9000:
        with pytest.raises(NotFoundError):
            store.certificate(position)
    store.finish_erasures()
    assert json.loads(site.cli("certificate", pending.position).stdout)["statement"]["events"] == 1


def test_no_statement_holds_but_the_one_that_was_signed(local_site, tmp_path):
    store, file = local_site.create(), tmp_path / "certificate.json"
    say(store, ADA)
    say(store, BOB, 2)
    texts = [store.certificate(store.forget(each, reason="asked").position).to_json() for each in (ADA, BOB)]
    mine, other = map(json.loads, texts)
    others = {"tenant": "south", "keys_not_found": 1, "kept_by_holds": 1, "approved_by": [3], "out_of_reach": []}
    changes = {name: value for name, value in other["statement"].items() if value != mine["statement"][name]} | others
    forgeries = [mine | {"statement": mine["statement"] | {name: value}} for name, value in changes.items()]
    forgeries += [mine | {"records": []}, mine | {"trust": []}, mine | {"note": "and from all backups"}]
    later = json.loads(store.certificate(mine["statement"]["erasure"]).to_json())
    forgeries += [later | {"records": [*later["records"][:-1], other["records"][-1]]}]

    for text in *map(json.dumps, forgeries), texts[0].replace('"events":', '"events": 900, "events":'):
        file.write_text(text)
        with pytest.raises(VerificationError):
            check_evidence(file, store.verifier_key())


def test_the_page_names_who_asked_and_the_subject_only_on_request(site, store, tmp_path):
    say(store, ADA, 2)
    erasure = store.forget(ADA, reason="asked by telephone", actor="Officer Jones").position
    file = tmp_path / "certificate.html"

    site.cli("certificate", erasure, "--out", file)

    page = file.read_text()
    for expected in "Officer Jones", "2 events", "has not stated when backups expire", "Exports", "Recipients":
        assert expected in page
    assert str(store.checkpoint()) in html.unescape(page)
    for absent in ADA, "telephone", "gdpr", "anonymis", "everywhere":
        assert absent not in page.lower()

    site.cli("certificate", erasure, "--out", file, "--for", "Ada Lovelace")
    assert "Ada Lovelace" in file.read_text()
    assert not site.holds("Lovelace")

    store.forget("Officer Jones", reason="left")
    assert "Jones" not in store.certificate_page(erasure)
    assert "(name erased)" in store.certificate_page(erasure)


def test_names_on_the_page_are_text_and_never_markup(local_site, tmp_path):
    store, file = local_site.create(), tmp_path / "certificate.html"
    say(store, ADA)
    erasure = store.forget(ADA, reason="asked", actor="<script>alert(1)</script>").position

    local_site.cli("certificate", erasure, "--out", file, "--for", '"><img src=x> {{ 7 * 7 }} \udc80')

    page = file.read_text()
    assert "<script" not in page
    assert "<img" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "&lt;img src=x&gt; {{ 7 * 7 }}" in page
