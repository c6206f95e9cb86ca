"""How policies and listings find holds."""

import pytest

from cenotaph import NewEvent
from cenotaph.governance import context, deciding
from cenotaph.proofs.fold import Topic
from tests.governance.asking import ask, verdict

WHY = {"reason": "Claim", "actor": "olga"}


@pytest.fixture
def store(local_site):
    store = local_site.create()
    store.append("chat", [NewEvent("Said", {}, subject=name) for name in ("ada", "c-17", "c-18")])
    return store


def test_policies_see_a_hold_on_an_alias_for_as_long_as_it_is_linked(store):
    governance, subjects = store.governance, store.privacy.subjects
    governance.place_hold("ada", **WHY)
    subjects.link("c-17", "c-18", **WHY)
    assert ask(governance, "update", subject="c-18").status == "allowed"
    subjects.link("ada", "c-17", **WHY)
    assert verdict(ask(governance, "update", subject="c-18")) == ("denied", "hold")
    subjects.unlink("ada", "c-17", **WHY)

    assert ask(governance, "update", subject="c-18").status == "allowed"
    assert governance.replay().differences == []


def test_a_decision_that_did_not_look_at_aliases_replays_as_it_was_made(store, monkeypatch):
    store.governance.place_hold("ada", **WHY)
    store.privacy.subjects.link("ada", "c-17", **WHY)
    decide = deciding.decide

    def as_before(*given):
        ruling = decide(*given[:-1], deciding.Inputs(ignore_aliases=True))
        del ruling.seen["aliases"]
        return ruling

    with monkeypatch.context() as patch:
        patch.setattr(deciding, "decide", as_before)
        assert ask(store.governance, "update", subject="c-17").status == "allowed"

    assert store.governance.replay().differences == []


def test_released_holds_are_not_read_for_ever(store):
    governance = store.governance
    kept = [governance.place_hold("ada", **WHY)]
    for _ in range(45):
        governance.release_hold(governance.place_hold("c-17", **WHY), **WHY)
    kept.append(governance.place_hold("c-18", **WHY))

    positions, read = context.hold_positions(store.wiring().offices.gate.journal()[0], Topic.HOLD_ON.of())
    assert (positions, read < 40) == (kept, True)
    assert [each.name for each in governance.holds()] == ["ada", "c-18"]
    assert [each.position for each in governance.holds(kept[0], 1)] == kept[1:]
    assert store.forget("ada", **WHY).status == "held"
