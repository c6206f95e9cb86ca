from typing import Annotated

import pytest
from pydantic import AfterValidator

from cenotaph import (
    Erased,
    EventModel,
    InputError,
    NewEvent,
    NotPersonal,
    Personal,
    Registry,
    SchemaError,
    Step,
    load_steps,
)
from tests.stores import sqlite_only


class SignupV1(EventModel, name="Signup"):
    email: Personal[str]
    middle_name: Personal[str | None]
    name: Personal[str]
    plan: NotPersonal[str]


class Signup(EventModel, version=3):
    email: Personal[str]
    middle_name: Personal[str | None]
    first: Personal[str]
    last: Personal[str]
    tier: NotPersonal[str]
    locale: NotPersonal[str]
    language: NotPersonal[str]
    referrer: NotPersonal[str | None] = None


STEPS = [
    Step(
        "Signup",
        1,
        rename={"plan": "tier"},
        compute={"email": lambda email: email.lower()},
        default={"region": "en-GB"},
    ),
    Step(
        "Signup",
        2,
        rename={"region": "locale"},
        compute={("first", "last"): lambda name: name.split(" ", 1), "language": lambda locale: locale[:2]},
        drop=["name"],
    ),
]
TODAY = Registry(Signup, *STEPS)
OLD = SignupV1(email="Marta@Example.org", middle_name=None, name="Marta Velde", plan="free")


def test_steps_chain_say_what_they_made_up_and_change_no_stored_byte(site):
    site.create().append("s", [NewEvent.of(OLD, subject="marta")])
    stored = site.sql("SELECT * FROM events ORDER BY position")
    store = site.open(registry=TODAY)

    [event] = store.read("s")

    assert event.data == Signup(
        email="marta@example.org",
        middle_name=None,
        first="Marta",
        last="Velde",
        tier="free",
        locale="en-GB",
        language="en",
    )
    assert (event.schema_version, event.filled) == (3, ("language", "locale", "referrer"))
    assert [(raw.schema_version, raw.data) for raw in store.read("s", raw=True)] == [(1, OLD.model_dump())]
    assert site.sql("SELECT * FROM events ORDER BY position") == stored


@sqlite_only
def test_an_unguarded_upcaster_passes_erased_fields_through(site):
    store = site.create()
    store.append("s", [NewEvent.of(OLD, subject=who) for who in ("marta", "tomas")])
    store.append("s", [NewEvent("Signup", OLD.model_dump(), subject="marta")])
    store.forget("marta", reason="asked")

    erased, intact, plain = site.open(registry=TODAY).read("s")

    assert {type(getattr(erased.data, field)) for field in ("email", "middle_name", "first", "last")} == {Erased}
    assert erased.data.middle_name not in (None, "")
    assert (erased.data.tier, erased.data.language) == ("free", "en")
    assert (intact.data.email, intact.data.middle_name) == ("marta@example.org", None)
    assert (type(plain.data), plain.schema_version) == (Erased, 3)


SPLIT = Registry(
    Step("Order", 1, to="OrderPlaced", keep=["number"]),
    Step("Order", 1, to="LineAdded", each="lines", rename={"lines": "line"}, default={"line.count": 1}),
)
ORDER = NewEvent(
    "Order", {"number": 7, "lines": [{"sku": "a", "count": 2}, {"sku": "b"}]}, subject="marta", schema_version=1
)


def test_one_event_splits_into_several_and_filters_use_todays_types(site):
    store = site.create(registry=SPLIT)
    store.append("s", [ORDER, NewEvent("Other", 1, subject=None)])

    events = list(store.read("s", limit=1))

    assert [(event.type, event.index, event.data, event.filled) for event in events] == [
        ("OrderPlaced", 0, {"number": 7}, ()),
        ("LineAdded", 1, {"number": 7, "line": {"sku": "a", "count": 2}}, ()),
        ("LineAdded", 2, {"number": 7, "line": {"sku": "b", "count": 1}}, ("line.count",)),
    ]
    assert (len({event.position for event in events}), len({event.id for event in events})) == (1, 3)
    assert [event.index for event in store.read_all(type="LineAdded", backwards=True)] == [2, 1]
    assert list(store.read_all(type="Order")) == []
    store.forget("marta", reason="asked")
    assert [(event.type, event.erased) for event in store.read("s", limit=1)] == [
        ("OrderPlaced", True),
        ("LineAdded", True),
    ]


def test_paths_reach_into_lists_and_renames_can_swap(local_site):
    step = Step(
        "T", 1, rename={"a": "b", "b": "a", "people.*.n": "name"}, compute={"people.*.size": lambda name: len(name)}
    )
    store = local_site.create(registry=Registry(step))
    store.append(
        "s", [NewEvent("T", {"a": 1, "b": 2, "people": [{"n": "Ines"}, {"n": "Bo"}]}, subject=None, schema_version=1)]
    )

    [event] = store.read("s")
    assert event.data == {"a": 2, "b": 1, "people": [{"name": "Ines", "size": 4}, {"name": "Bo", "size": 2}]}


@sqlite_only
def test_an_older_reader_says_so_and_verify_needs_no_schemas(site):
    store = site.create(registry=TODAY)
    today = Signup(email="m@x", middle_name=None, first="M", last="V", tier="free", locale="nl", language="nl")
    position = store.append("s", [NewEvent.of(today, subject="marta")]).position

    with pytest.raises(SchemaError, match=f"position {position}: Signup version 3 is newer than this reader"):
        list(site.open(registry=Registry(SignupV1)).read("s"))
    with (site.home / "cenotaph.toml").open("r+") as settings:
        text = settings.read()
        settings.seek(0)
        settings.write(f'registry = "no.such:module"\n{text}')
    site.cli("verify", "--deep")


def test_a_step_that_fails_names_the_position_and_not_the_data(local_site):
    local_site.create().append("s", [NewEvent("T", {"age": "Marta"}, subject="marta")])
    store = local_site.open(registry=Registry(Step("T", 1, compute={"age": lambda age: int(age)})))

    with pytest.raises(SchemaError, match=r"position \d+: the step from T version 1 raised ValueError$"):
        list(store.read("s"))
    with pytest.raises(InputError, match="raised ValueError"):
        store.append("s", [NewEvent("T", {"age": "Marta"}, subject="marta", schema_version=1)])


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([Signup], "no step leads on from Signup version 1"),
        ([Signup, STEPS[0]], "no step leads on from Signup version 2"),
        ([Signup, STEPS[1]], "no step leads on from Signup version 1"),
        ([Step("T", 1), Step("T", 3)], "no step leads on from T version 2"),
        ([SignupV1, STEPS[0]], "goes past today's Signup"),
        ([SignupV1, Step("Signup", 1, to="Joined")], "leads away from today's Signup"),
        ([Signup, SignupV1], "two models are named Signup"),
        ([Step("T", 1), Step("T", 1)], "two steps lead from T version 1"),
        ([Step("A", 1, to="B"), Step("B", 1, to="A")], "circle"),
    ],
)
def test_a_broken_chain_is_refused_at_registration(entries, cause):
    with pytest.raises(SchemaError, match=cause):
        Registry(*entries)


@sqlite_only
def test_steps_can_be_declared_in_a_file_that_the_settings_name(site):
    site.create().append("s", [NewEvent("Joined", {"mail": "m@x", "fax": "1"}, subject="marta")])
    steps = '[[step]]\ntype = "Joined"\nversion = 1\nto = "Signup"\nrename = { mail = "email" }\ndrop = ["fax"]\n'
    steps += 'default = { since = 2020-01-01 }\ndefault_null = ["phone"]\n'
    (site.home / "steps.toml").write_text(steps, encoding="utf-8-sig", newline="\r\n")
    settings = site.home / "cenotaph.toml"
    settings.write_text('upcasters = "steps.toml"\n' + settings.read_text())

    [line] = site.json("read", "--type", "Signup")

    assert line["data"] == {"email": "m@x", "since": "2020-01-01", "phone": None}
    assert line["filled"] == ["phone", "since"]
    assert site.json("read", "--raw")[0]["type"] == "Joined"


@pytest.mark.parametrize(
    ("line", "cause"), [("renam = {}", "unknown field `renam`"), ('to = "A B"', "step 1: the type")]
)
def test_a_misspelt_step_file_names_the_mistake(tmp_path, line, cause):
    (tmp_path / "steps.toml").write_text(f'[[step]]\ntype = "T"\nversion = 1\n{line}\n')
    with pytest.raises(InputError, match=cause):
        load_steps(tmp_path / "steps.toml")


def test_an_old_model_that_could_never_be_read_is_not_written(local_site):
    store = local_site.create(registry=TODAY)
    with pytest.raises(InputError, match="the step from Signup version 2 raised"):
        store.append("s", [NewEvent.of(OLD.model_copy(update={"name": "Marta"}), subject="marta")])
    assert store.version("s") == 0


def test_a_validator_that_fails_names_the_position_and_not_the_data(local_site):
    class Priced(EventModel):
        currency: Annotated[str, AfterValidator(lambda name: {"euro": "euro"}[name])]

    local_site.create().append("s", [NewEvent("Priced", {"currency": "Marta"}, subject="marta")])
    with pytest.raises(SchemaError, match=r"position \d+: a validator of Priced raised KeyError$"):
        list(local_site.open(registry=Registry(Priced)).read("s"))


def test_an_event_with_no_items_splits_into_none_and_uses_up_no_limit(local_site):
    store = local_site.create(registry=Registry(Step("T", 1, each="lines")))
    shapes = [{}, {"lines": None}, {"lines": []}, {"lines": [1]}, {"lines": [2]}]
    store.append("s", [NewEvent("T", data, subject=None, schema_version=1) for data in shapes])

    assert [event.data for event in store.read("s", limit=1)] == [{"lines": 1}]


def test_what_was_filled_in_follows_renames_and_splits_of_a_long_list(local_site):
    steps = [
        Step("T", 1, default={"lines.*.n": 1, "lines.*.old": 1}),
        Step("T", 2, rename={"lines.*.n": "count", "lines": "line"}, drop=["line.*.old"]),
        Step("T", 3, compute={"line.*.twice": lambda count: 2 * count}),
        Step("T", 4, each="line"),
    ]
    local_site.create().append("s", [NewEvent("T", {"lines": [{"n": 5}, {}] * 10_000}, subject=None)])

    filled = [event.filled for event in local_site.open(registry=Registry(*steps)).read("s")]
    assert filled == [(), ("line.count", "line.twice")] * 10_000


def test_a_rename_to_a_path_is_refused():
    with pytest.raises(SchemaError, match="not a path"):
        Step("T", 1, rename={"address.town": "address.city"})
