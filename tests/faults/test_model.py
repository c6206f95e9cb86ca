"""The compliance desk's features, in any order, against a simple model."""

import itertools
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import (
    run_state_machine_as_test,
)

from tests.faults.machine import NAMES, RULES, STREAMS, WORDS, Desk
from tests.faults.scale import times
from tests.inputs import SOAK
from tests.stores import Site

STORY = [
    ("append", "room-one", ["marta"], "chat", "Velde"),
    ("append_typed", "room-one", ["marta", "tomas"], "billing", "Velde"),
    ("append", "room-two", ["tomas", "noemie"], "chat", "Brugge"),
    ("run_an_agent", "marta", "chat", "Brugge"),
    ("fork", 0),
    ("back_up", True),
    ("correct", 1, "Brugge", False),
    ("hold", {"subject": "marta", "purpose": "billing"}),
    ("forget", "marta", None, "Velde"),
    ("readmit", 0),
    ("release", 0),
    ("readmit", 0),
    ("append", "room-two", ["marta"], "billing", "Velde"),
    ("link_or_unlink", ["marta", "tomas"]),
    ("restrict_or_lift", "noemie"),
    ("link_or_unlink", ["noemie", "tomas"]),
    ("set_rules", RULES[3]),
    ("forget", "tomas", None, None),
    ("expire", 3),
]


@pytest.mark.parametrize("site", times(["sqlite"], ["sqlite", "postgres"]), indirect=True)
def test_the_promises_hold_through_a_story_in_which_the_features_meet(site, later):
    """A few random steps seldom get this far."""
    site.create().close()
    desk = Desk(site, "default", later, tally := Counter())
    try:
        for step, *arguments in STORY:
            if not (site.url and step == "back_up"):
                getattr(desk, step)(*arguments)
            desk.the_promises_hold()
    finally:
        desk.teardown()

    assert (tally["forget partial"], tally["forks"], tally["readmissions"]) == (2, 1, 1)
    assert not desk.model.standing()


@pytest.mark.timeout(times(120, 3600))
def test_the_promises_hold_after_any_sequence_of_operations(site, later):
    numbers, tally = itertools.count(), Counter()
    site.create()

    def begin():
        """A restore takes all tenants back, so on SQLite each run has a store of its own."""
        tenant = f"run{next(numbers)}"
        if site.url:
            return Desk(site, tenant, later, tally)
        with closing(Site(site.home / "runs" / tenant)) as own:
            own.create(tenant=tenant)
        return Desk(own, tenant, later, tally)

    run_state_machine_as_test(
        begin,
        settings=settings(
            max_examples=times(1, 25) if site.url else times(3, 100),
            stateful_step_count=times(8, 40),
            derandomize=not SOAK,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
    print(dict(tally))
    raw = site.raw_bytes()  # P2
    assert not [
        text
        for text in (*NAMES, *STREAMS, *WORDS, "token", "olga")
        if text.encode() in raw or text.encode().hex().encode() in raw
    ]
