from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from cenotaph import ConflictError, Rule, Store, SubjectErasedError, check_evidence
from tests.privacy.desk import DAY, WHY, say, texts, unzipped


def test_a_part_shared_with_someone_on_hold_is_kept_and_restricted_until_the_release(site, store, tmp_path):
    say(store, "marta", "hers alone", stream="own")
    say(store, ["marta", "tomas"], "about both")
    say(store, "tomas", "his alone")
    [hold] = site.json("hold", "place", "tomas", "--reason", "claim 14", "--review", "2031-06-30")

    [partial] = site.json("forget", "marta", "--reason", "asked", "--yes", "--certificate", tmp_path / "c.json", code=3)

    assert (partial["status"], partial["events"], partial["kept"]) == ("partial", 1, 1)
    assert texts(store) == ["Erased", "Restricted", "his alone"]
    statement = check_evidence(tmp_path / "c.json", store.verifier_key()).statement
    assert (statement.kept_by_holds, statement.parts_purged_only > 0) == (1, True)
    assert store.privacy.subjects.show("marta", actor="olga").awaiting_erasure
    store.privacy.export("tomas", tmp_path / "tomas.zip", actor="olga", include_shared=True)
    assert [each["data"]["text"] for each in unzipped(tmp_path / "tomas.zip")[0]["events"]] == [
        "about both",
        "his alone",
    ]
    with pytest.raises(SubjectErasedError):
        say(store, "marta")
    with pytest.raises(ConflictError, match="not complete"):
        store.readmit("marta", **WHY)
    assert store.forget("marta", **WHY).status == "held"
    assert [each.review for each in store.governance.holds()] == [date(2031, 6, 30)]

    site.cli("hold", "release", hold["hold"], "--reason", "settled")

    assert texts(store) == ["Erased", "Erased", "his alone"]
    assert store.forget("marta", **WHY).status == "already_erased"
    assert store.verify(deep=True).pending_erasures == 0


@pytest.mark.parametrize(
    ("hold", "expected"),
    [
        ({"subject": "marta"}, ["Restricted"] * 3),
        ({"subject": "marta", "purpose": "billing"}, ["Erased", "Restricted", "Erased"]),
        ({"purpose": "billing"}, ["Erased", "Restricted", "Erased"]),
        ({"stream": "dispute"}, ["Erased", "Erased", "Restricted"]),
    ],
)
def test_a_hold_keeps_only_what_it_names(store, hold, expected):
    say(store, "marta")
    say(store, "marta", purpose="billing")
    say(store, "marta", stream="dispute")
    number = store.governance.place_hold(**hold, **WHY)

    plan, done = (store.forget("marta", **WHY, dry_run=dry) for dry in (True, False))

    assert (done.status, texts(store)) == ("partial" if "Erased" in expected else "held", expected)
    assert (
        (plan.events, plan.kept) == (done.events, done.kept) == (expected.count("Erased"), expected.count("Restricted"))
    )
    store.governance.release_hold(number, **WHY)
    assert (texts(store), store.forget("marta", **WHY).status) == (["Erased"] * 3, "already_erased")
    assert store.verify(deep=True).pending_erasures == 0


def test_the_erasure_finishes_only_when_the_last_hold_goes(store):
    say(store, "marta", purpose="billing")
    say(store, "marta", stream="dispute")
    first, second = (
        store.governance.place_hold(**hold, **WHY) for hold in ({"purpose": "billing"}, {"stream": "dispute"})
    )
    store.forget("marta", **WHY)

    store.governance.release_hold(first, **WHY)
    assert texts(store) == ["Erased", "Restricted"]
    store.governance.release_hold(second, **WHY)
    assert texts(store) == ["Erased", "Erased"]


def test_a_hold_on_one_identifier_covers_its_aliases(store):
    say(store, "marta")
    store.privacy.subjects.link("marta", "c-17", **WHY)
    store.governance.place_hold("c-17", **WHY)

    assert (store.forget("marta", **WHY).status, texts(store)) == ("held", ["Restricted"])


def test_a_partial_erasure_survives_a_restore(site, store, tmp_path):
    say(store, "marta")
    say(store, "marta", purpose="billing")
    store.governance.place_hold(purpose="billing", **WHY)
    say(store, "marta", "same key, other stream", stream="other")
    store.backup(log=tmp_path / "log.db")
    store.forget("marta", **WHY)
    site.close()

    Store.restore(site.home, log=tmp_path / "log.db")
    store = site.open()
    store.reconcile()

    assert texts(store) == ["Erased", "Restricted", "Erased"]
    with pytest.raises(SubjectErasedError):
        say(store, "marta")
    store.governance.release_hold(store.governance.holds()[0].position, **WHY)
    assert (texts(store), store.forget("marta", **WHY).status) == (["Erased"] * 3, "already_erased")


REMOVALS = {
    "forget": lambda store: store.forget("marta", **WHY),
    "redact": lambda store: store.privacy.redact("Noah", drop=True, **WHY),
    "expire": lambda store: store.privacy.retention.apply(actor="olga"),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_no_removal_passes_a_hold_that_commits_just_before_it(site, store, later, removal, tmp_path):
    say(store, "marta", "Noah")
    store.privacy.retention.set([Rule(keep_days=1)], **WHY)
    later(2 * DAY)
    counsel, gate = site.open(), store.wiring().offices.gate
    run = gate.run

    def overtaken(*arguments):
        """By now the removal has made its plan."""
        gate.run = run
        with ThreadPoolExecutor() as pool:
            pool.submit(counsel.governance.place_hold, "marta", **WHY).result()
        return run(*arguments)

    gate.run = overtaken
    assert REMOVALS[removal](store).events == 0

    store.privacy.export("marta", tmp_path / "kept.zip", actor="olga")
    assert [each["data"] for each in unzipped(tmp_path / "kept.zip")[0]["events"]] == [{"text": "Noah"}]
