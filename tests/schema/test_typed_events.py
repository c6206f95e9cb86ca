import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

from cenotaph import (
    About,
    Erased,
    EventModel,
    InputError,
    NewEvent,
    NotPersonal,
    Personal,
    Registry,
    SchemaError,
    SubjectErasedError,
    SubjectId,
)
from tests.servers import CHECKOUT
from tests.stores import sqlite_only


class Party(BaseModel):
    name: SubjectId[str]
    iban: Annotated[Personal[str], About(purpose="billing")]
    role: NotPersonal[Literal["payer", "payee"]]


class Paid(EventModel, name="shop.Paid"):
    amount: NotPersonal[Decimal]
    at: NotPersonal[datetime]
    note: Personal[str] = Field(max_length=40)
    parties: list[Party]

    @field_validator("note")
    @classmethod
    def _trimmed(cls, note):
        return note.strip()


class Mailed(EventModel):
    to: str
    body: Annotated[Personal[str], About("to")]
    copies: list[SubjectId[str]]
    anything: Any = None


REGISTRY = Registry(Paid, Mailed)
PAID = Paid(
    amount=Decimal("12.50"),
    at=datetime(2027, 1, 2, tzinfo=UTC),
    note="for the bicycle",
    parties=[Party(name="Marta", iban="BE71-0961", role="payer"), Party(name="Tomas", iban="NL91-4170", role="payee")],
)


@pytest.fixture
def store(site):
    return site.create(registry=REGISTRY)


def test_a_model_reads_back_equal_under_its_stable_name(site, store):
    store.append("s", [NewEvent.of(PAID, subject="clerk", metadata={"till": 4})])

    [event] = store.read("s", type=Paid)
    assert (event.data, event.type, event.metadata, event.filled) == (PAID, "shop.Paid", {"till": 4}, ())
    assert set(event.subjects) == {"clerk", "Marta", "Tomas"}
    assert set(event.purposes) == {"default", "billing"}
    assert not any(site.holds(text) for text in ("Marta", "bicycle", "BE71", "payer", __name__))


def test_forgetting_one_party_leaves_the_other_both_roles_and_the_order(site, store):
    store.append("s", [NewEvent.of(PAID, subject="clerk")])

    assert store.forget("Marta", reason="asked").events == 1

    [event] = store.read("s")
    marta, tomas = event.data.parties
    assert isinstance(marta.name, Erased)
    assert isinstance(marta.iban, Erased)
    assert (marta.role, tomas) == ("payer", PAID.parties[1])
    assert (event.data.amount, event.data.at, event.data.note) == (PAID.amount, PAID.at, PAID.note)
    assert event.erased
    assert [each.position for each in store.read_all(subject="Tomas")] == [event.position]
    [line] = site.json("read")
    assert line["data"]["parties"][0] == {"name": None, "iban": None, "role": "payer"}
    assert line["unreadable"] == ["data/parties/0/name", "data/parties/0/iban"]
    assert store.verify(deep=True).purged_parts


@sqlite_only
def test_erased_fields_get_past_constraints_and_validators(store):
    store.append("s", [NewEvent.of(PAID, subject="clerk", metadata={"till": 4})])
    store.forget("clerk", reason="asked")

    [event] = store.read("s")
    assert isinstance(event.data.note, Erased)
    assert isinstance(event.metadata, Erased)
    assert event.data.parties == PAID.parties


@sqlite_only
def test_both_people_in_an_event_can_be_forgotten_in_turn(store):
    store.append("s", [NewEvent.of(PAID, subject=None)])
    for name in ("Tomas", "Marta"):
        assert store.forget(name, reason="asked").status == "completed"

    [event] = store.read("s")
    assert [(type(party.name), party.role) for party in event.data.parties] == [(Erased, "payer"), (Erased, "payee")]
    assert store.verify(deep=True).erasures == 2


@sqlite_only
def test_a_field_that_identifies_someone_goes_with_them(store):
    mail = Mailed(to="Marta@example.org", body="hello", copies=["tomas", "ines"])
    store.append("s", [NewEvent.of(mail, subject="sender")])
    store.forget("marta@example.org", reason="asked")
    store.forget("ines", reason="asked")

    [event] = store.read("s")
    assert [type(each) for each in (event.data.to, event.data.body, *event.data.copies)] == [
        Erased,
        Erased,
        str,
        Erased,
    ]
    with pytest.raises(SubjectErasedError):
        store.append("s", [NewEvent.of(mail, subject="sender")])


def test_an_event_with_no_personal_field_is_still_its_subjects(site):
    class Counted(EventModel):
        count: NotPersonal[int]

    store = site.create(registry=Registry(Counted))
    store.append("visits-marta", [NewEvent.of(Counted(count=3), subject="marta")])

    assert store.forget("marta", reason="asked").events == 1
    [event] = store.read_all()
    assert (event.data.count, event.stream[0]) == (3, "#")


@sqlite_only
def test_plain_data_of_a_registered_type_is_checked_and_divided(store):
    store.append("s", [NewEvent("shop.Paid", PAID.model_dump(mode="json"), subject="clerk")])
    with pytest.raises(InputError, match=r"not a shop\.Paid: amount: decimal_parsing") as refused:
        store.append("s", [NewEvent("shop.Paid", {**PAID.model_dump(), "amount": "Marta"}, subject="clerk")])

    assert "Marta" not in str(refused.value)
    assert store.forget("Tomas", reason="asked").events == store.version("s") == 1


def test_a_retried_typed_event_is_added_once(store):
    for added in (1, 0):
        assert store.append("s", [NewEvent.of(PAID, subject="clerk", id="payment-1")]).added == added


@pytest.mark.parametrize("value", [2**70, 9007199254740993, "\x00 😀", "half \ud83d", {"a": [1.0, None]}])
def test_awkward_values_come_back_exactly(local_site, value):
    store = local_site.create(registry=REGISTRY)
    body = value if isinstance(value, str) else "text"
    store.append("s", [NewEvent.of(Mailed(to="marta", body=body, copies=[], anything=value), subject="marta")])

    [event] = store.read("s")
    assert (event.data.body, event.data.anything) == (body, value)


class Lossy(EventModel):
    secret: SecretStr | None = None
    score: float = 0.0
    anything: Any = None


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Lossy(score=float("nan")), "NaN"),
        (Lossy(anything=[float("inf")]), "Infinity"),
        (Lossy(secret="hunter2"), "would not read back"),
        (Lossy(anything=datetime(2027, 1, 2, tzinfo=UTC)), "would not read back"),
    ],
)
def test_what_would_not_read_back_is_refused(local_site, model, cause):
    store = local_site.create()
    with pytest.raises(InputError, match=cause):
        store.append("s", [NewEvent.of(model, subject="marta")])
    assert store.version("s") == 0


def test_marks_that_cannot_be_honoured_are_refused_at_registration():
    class Keyed(EventModel):
        by_email: dict[str, Party]

    class Dangling(EventModel):
        body: Annotated[str, About("nobody")]

    class Exposed(EventModel):
        to: NotPersonal[str]
        body: Annotated[str, About("to")]

    class Open(EventModel, extra="allow"):
        pass

    for model, cause in [(Keyed, "model or a list"), (Dangling, "not a field"), (Exposed, "sealed"), (Open, "extra")]:
        with pytest.raises(SchemaError, match=cause):
            Registry(model)


def test_users_code_type_checks_and_an_unguarded_erased_field_does_not(tmp_path):
    (tmp_path / "user.py").write_text(
        """
from cenotaph import EventModel, Event, Fold, NewEvent, NotPersonal, Personal, Registry, Store, Unreadable

class Said(EventModel, version=1):
    text: Personal[str]
    turn: NotPersonal[int]

class Count(Fold[int]):
    name = "count"
    def initial(self) -> int: return 0
    def apply(self, state: int, event: Event) -> int: return state + 1

with Store.open(registry=Registry(Said)) as store:
    store.append("s", [NewEvent.of(Said(text="hi", turn=1), subject="ada")])
    total: int = store.projections.get(Count()).state()
    for event in store.read("s", type=Said):
        if isinstance(event.data, Said):
            print(event.data.turn + 1)
            if not isinstance(event.data.text, Unreadable):
                print(event.data.text.upper())
            print(event.data.text.lower())
"""
    )
    # The project's own check has left the libraries in this cache.
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", CHECKOUT / ".mypy_cache", "user.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout

    [error] = [line for line in report.splitlines() if ": error:" in line]
    assert '"Unreadable" of "str | Unreadable" has no attribute "lower"' in error
