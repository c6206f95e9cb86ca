"""docs/format.md, the independent verifier and Cenotaph agree."""

import json
import re
import subprocess
import sys
from base64 import b64decode, b64encode
from datetime import date

import pytest

from cenotaph import Rule, check_evidence
from cenotaph.log import names, payload, sealing
from cenotaph.privacy import traces
from cenotaph.proofs import control
from tests.anchors import Reply, Server
from tests.audit.logs import ADA, BOB, EVE, PURGED, Intruder, configure, say
from tests.audit.restores import by_command
from tests.governance.asking import ask, redeem
from tests.proofs import independent
from tests.proofs.independent import PAGE, RefusedError


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


HEX = re.sub("#.*", "", "".join(blocks("hex")))
EXAMPLE = {name: bytes.fromhex(value) for name, value in re.findall(r"^(\w+) =(.*(?:\n .*)*)", HEX, re.MULTILINE)}
LEAVES = [EXAMPLE[f"leaf{position}"] for position in range(1, 7)]
[NOTE], [KEY] = blocks("note"), map(str.strip, blocks("vkey"))


def test_the_independent_verifier_loads_nothing_of_cenotaph():
    code = "import runpy, sys; sys.modules['cenotaph'] = None; runpy.run_path(sys.argv[1])"

    assert subprocess.run([sys.executable, "-c", code, independent.__file__]).returncode == 0


def test_the_page_lists_every_kind_of_control_record_with_its_members():
    assert {name: kind.stream for name, kind in control.KINDS.items()} == independent.STREAMS
    for name, kind in control.KINDS.items():
        [row] = re.findall(rf"^\| `\{name}` \| [01] \|.*", PAGE, re.MULTILINE)
        assert [member for member in kind.__struct_fields__ if f"`{member}`" not in row] == []


def test_the_worked_example_follows_from_the_page():
    it = EXAMPLE
    records = independent.check_log(LEAVES, [NOTE], KEY)
    event = records[5]

    assert it["first_link"] == independent.first_link(it["store"], "default") == records[0].previous
    assert (event.hash, event.digests) == (it["hash6"], [independent.h(it["part"])])
    assert it["tag"] == independent.tag(it["naming_key"], "subject", "ada")
    assert it["marker"] == independent.marker(it["tag"])
    assert b64decode(records[3].body["lookup"]) == independent.lookup(it["salt"], it["tag"])
    assert it["cipher_key"] == independent.cipher_key(it["first_link"], [it["secret"]], it["part"][:5])
    opened = independent.open_part(it["first_link"], event, 0, it["part"], {event.erasable[0]: it["secret"]})
    assert opened == b'[{"text":"Hi"}]'
    assert [records[3].body] == list(map(json.loads, blocks("json")))


def test_this_release_still_reads_the_worked_example(tmp_path):
    it, event = EXAMPLE, independent.parse(EXAMPLE["leaf6"])
    lines = [{"record": b64encode(leaf).decode()} for leaf in LEAVES]
    lines = [{"format": "cenotaph-bundle/1", "records": 6}, *lines, {"checkpoint": NOTE}]
    (tmp_path / "bundle").write_text("\n".join(map(json.dumps, lines)))
    link, header = it["first_link"], it["part"][:5]
    seal = sealing.Seal.of(
        sealing.cipher_for(link, [it["secret"]], header), header, link, "Said", 1, 0, (*event.erasable,)
    )

    assert check_evidence(tmp_path / "bundle", KEY).covered == 6
    assert payload.assemble([seal.open(event.id, it["part"])]) == ({"text": "Hi"}, None)
    assert names.marker(names.tag(names.Keyed(it["naming_key"]), "subject", "ada")) == it["marker"]
    parts = [text.encode() for text in re.findall(r"^part \d +(\[.*?\])(?:  |$)", PAGE, re.MULTILINE)]
    assert payload.assemble(parts) == ({"payer": "Marta", "sum": 5}, None)


@pytest.fixture
def lived(site):
    """A store that has seen a shared event, a rotation, erasures, a readmission and a restore."""
    site.create().close()
    configure(site, "backup_retention_days = 35")
    store = site.open()
    say(store, BOB, 130, stream=f"about {ADA}", correlation_id="order-1", actor="agent", source="app", metadata=[1])
    say(store, [ADA, BOB], stream=f"about {ADA}")
    say(store, [BOB, EVE], stream="pair")
    say(store, None, stream="system")
    first_key = str(store.verifier_key())
    store.rotate_signers()
    governance = store.governance
    governance.register("agent", "agent", actor="officer")
    governance.declare("api", subject=None, owner="officer", depends_on=["db"])
    for needs in [["db"], []] * 20:
        governance.declare("job", subject=None, depends_on=needs, actor="officer")
    for _ in range(17):
        hold = governance.place_hold(BOB, reason="claim", actor="officer")
        governance.release_hold(hold, reason="settled", actor="officer")
    token = governance.tokens.issue("reader", ["reader"], actor="officer", delegated=True)
    governance.tokens.revoke(token.id, actor="officer")
    governance.tokens.admit("officer", "person", ("officer",))
    governance.tokens.record_read("officer", "events", [7])
    governance.revoke(ask(governance, "update", "db").id, actor="officer", reason="no")
    redeem(
        governance, governance.grant(ask(governance, "unheard-of", "api").id, actor="officer", reason="yes")
    ).finish()
    privacy, why = store.privacy, {"reason": "asked", "actor": "officer"}
    privacy.subjects.link(EVE, "c-17", **why)
    privacy.retention.set([Rule(purpose="billing", minimum_days=365)], **why)
    site.cli("requests", "complete", privacy.requests.open("access", EVE, actor="officer").number)
    site.cli("rotate-keys")
    span = traces.Piece("trace", "call", "unseen", None, b"[1]")
    traces.record(store.wiring().offices.tombstones, [span, span._replace(span="b", user="u")], None)
    say(store, "ines", stream="hers")
    privacy.subjects.restrict("ines", **why)
    privacy.subjects.unrestrict("ines", **why)
    privacy.correct(next(store.read("hers")).position, {"text": "right"}, purge=True, **why)
    governance.place_hold(stream="hers", review=date(2030, 1, 1), **why)
    store.forget("ines", **why)
    with Server(lambda *_: Reply(204, b"")) as crm:
        site.cli("recipients", "add", "crm", "--url", crm.url)
        store.forget(ADA, **why)
    site.cli("recipients", "remove", "crm")
    store.readmit(ADA, reason="came back")
    say(store, "zoe")
    put_back = by_command(site, "monday")
    store.forget("zoe", reason="asked")
    put_back()
    site.cli("reconcile")
    return site.open(), first_key


def test_the_independent_verifier_accepts_a_real_store_and_its_evidence(site, lived, tmp_path):
    store, first_key = lived
    note = str(store.export_audit(tmp_path / "bundle"))

    for key in first_key, str(store.verifier_key()):
        records = independent.check_database(site.sql, "default", note, key)
        assert len(records) == store.verify().records
        assert {record.type for record in records} >= set(control.KINDS)
        assert len(independent.check_bundle((tmp_path / "bundle").read_text(), key)) == len(records)
        for position in 1, 64, 129, len(records):
            assert independent.check_proof(str(store.prove(position)), key).hash == records[position - 1].hash
        certificates = [store.certificate(erasure.position).to_json() for erasure in store.erasures()]
        assert [independent.check_certificate(text, key)["cause"] for text in certificates] == [
            "correction",
            "forget",
            "forget",
            "restore",
        ]
    ledger = next(site.home.glob("ledger/*/default"))
    entries = {path.stem: independent.check_ledger_entry(path.read_text()) for path in ledger.glob("removals/*")}
    assert [name == tombstone.id.hex() for name, tombstone in entries.items()] == [True] * len(entries) != []


def test_the_independent_reader_opens_a_real_store_with_its_keys(site, lived):
    store, key = lived
    records = independent.check_database(site.sql, "default", str(store.checkpoint()), key)
    naming = b64decode(records[0].body["naming_key"])
    secrets = store.wiring().log.keys.fetch("default", {naming, *(k for r in records for ks in r.keys for k in ks)})

    def text(position):
        record = records[position - 1]
        return independent.open_part(records[0].previous, record, 0, record.parts[0], secrets).decode()

    readable = [event for event in store.read_all() if event.readable]
    assert len(readable) == 134
    for event in readable:
        assert json.loads(text(event.position)) == [event.data, *([event.metadata] if event.metadata else [])]
    directory = dict(site.sql("SELECT tag, position FROM names"))
    for kind, name in ("subject", BOB), ("stream", "pair"), ("id", "order-1"):
        assert text(directory[independent.tag(secrets[naming], kind, name)]) == name
    markers = {(independent.marker(independent.tag(secrets[naming], "subject", name)),) for name in ("ines", "zoe")}
    assert set(site.sql("SELECT marker FROM forgotten")) == markers
    assert {(bytes.fromhex(path.name),) for path in site.home.glob("ledger/*/default/markers/*")} == markers


@pytest.mark.parametrize(
    ("tamper", "rule"),
    [
        (lambda it: it.set(it.last().position, "type", "Approved"), "hash"),
        (lambda it: it.set(it.last().position, "parts", PURGED), "removal"),
        (lambda it: it.rewrite(it.last().position, [it.last()._replace(type="Approved")]), "checkpoint"),
        (lambda it: it.cut(it.last().position - 1), "checkpoint"),
        (lambda it: it.append(it.control(control.Removal("forget", 0))), "signature"),
        (lambda it: it.sql("UPDATE names SET salt = tag"), "lookup"),
        (lambda it: it.sql("DELETE FROM marks"), "marks"),
        (lambda it: it.sql("DELETE FROM nodes"), "node"),
    ],
)
def test_the_independent_verifier_refuses_a_tampered_store(local_site, tamper, rule):
    store = local_site.create()
    say(store, ADA, 70)
    note, key = str(store.checkpoint()), str(store.verifier_key())
    local_site.drop_guards()

    tamper(Intruder(local_site))

    with pytest.raises(RefusedError, match=rule):
        independent.check_database(local_site.sql, "default", note, key)
