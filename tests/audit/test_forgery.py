"""Nobody acts on, or signs past, a record that the authority key did not sign."""

from contextlib import suppress

import pytest

from cenotaph import Auditor, CenotaphError, VerificationError
from cenotaph.proofs.control import Removal
from tests.audit.logs import ADA, BOB, PURGED, Intruder, say


@pytest.mark.parametrize("marks", ["absent", "forged"])
def test_a_forged_tombstone_destroys_no_key_and_gets_no_checkpoint(site, store, marks):
    event = say(store, ADA)
    say(store, BOB)
    before = store.checkpoint()
    store.backup(log=site.folder / "before.db")
    intruder = Intruder(site)
    key = intruder.at(event).key
    removal = Removal("forget", 1, keys=(key,))
    forged = intruder.append(intruder.control(removal))
    if marks == "forged":
        intruder.mark(forged, removal)

    with pytest.raises(VerificationError, match="did not sign") as caught:
        store.verify()
    assert caught.value.position == forged

    intruder.set(event, "parts", PURGED)

    with pytest.raises(VerificationError, match=f"no signed removal.*{forged} is not validly signed") as caught:
        store.verify()
    assert caught.value.position == event
    for action in store.checkpoint, store.finish_erasures, store.reconcile, lambda: list(store.read("chat-a")):
        with pytest.raises(VerificationError):
            action()
    with suppress(CenotaphError):
        say(store, BOB)
    store.close()
    assert site.sql("SELECT max(size) FROM checkpoints") == [(before.size,)]

    site.cli("restore", "--log", site.folder / "before.db", "--yes")
    assert site.json("reconcile")[0]["abandoned"] is None
    assert [event.data for event in site.open().read("chat-a")] == [{"text": "I live in Ghent, no. 0"}]


def drop_unique_ids(site):
    site.drop_guards()
    site.sql("DROP INDEX events_by_id")


def test_a_removal_does_not_cover_another_record_with_the_same_id(site, store):
    say(store, BOB, stream=f"about {ADA}")
    say(store, ADA, stream=f"about {ADA}")
    intruder = Intruder(site)
    event, name = intruder.at(say(store, BOB)), intruder.records("type = '$name'")[0]
    drop_unique_ids(site)
    namesake = intruder.append(event._replace(id=name.id, version=2))
    store.forget(ADA, reason="asked")
    for position in name.position, namesake:
        intruder.set(position, "parts", PURGED)

    with pytest.raises(VerificationError, match="cites this record's id") as caught:
        store.verify()
    assert caught.value.position == namesake


def test_a_replayed_event_fails_deep(site, store):
    say(store, ADA)
    drop_unique_ids(site)
    intruder = Intruder(site)
    replayed = intruder.append(intruder.last()._replace(version=2))

    with pytest.raises(VerificationError, match="same id") as caught:
        store.verify(deep=True)
    assert caught.value.position == replayed


def test_a_record_of_a_later_kind_is_passed_over_only_if_it_allows_that(local_site):
    store, intruder = local_site.create(), Intruder(local_site)
    say(store, ADA)

    size = intruder.append(intruder.control(Removal("any", 0), stream=0, flags=0, type="$future"))
    with Auditor.open(local_site.db) as auditor:
        assert auditor.verify().records == size

    intruder.append(intruder.control(Removal("any", 0), stream=0, type="$future"))
    assert "upgrade" in local_site.cli("verify", code=2).stderr
