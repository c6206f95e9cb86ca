"""What reads before an erasure reads after it, with the same values in the fields that are left."""

from datetime import date

import pytest
from pydantic import BaseModel, field_serializer, field_validator

from cenotaph import Erased, EventModel, NewEvent, NotPersonal, Personal, Registry, Step, SubjectId


@pytest.fixture
def erased(local_site):
    def write_forget_and_read(model, *entries):
        local_site.create().append("s", [NewEvent.of(model, subject="clerk")])
        store = local_site.open(registry=Registry(*entries or [type(model)]))
        assert not next(store.read("s")).erased
        store.forget("marta", reason="asked")
        return next(store.read("s")).data

    return write_forget_and_read


def test_fields_keep_their_validators_and_their_models_config(erased):
    class Booked(EventModel, ser_json_bytes="base64", val_json_bytes="base64"):
        who: SubjectId[str]
        day: NotPersonal[date]
        seal: NotPersonal[bytes]
        seats: NotPersonal[int]

        @field_serializer("day")
        def _write(self, day):
            return day.toordinal()

        @field_validator("day", mode="before")
        @classmethod
        def _read(cls, day):
            return date.fromordinal(day)

        @field_validator("seats")
        @classmethod
        def _needs_a_sibling(cls, seats, info):
            assert info.data["who"]
            return seats

    booked = Booked(who="marta", day=740_000, seal="/wA=", seats=2)
    data = erased(booked)

    assert (type(data.who), data.day, data.seal, data.seats) == (Erased, booked.day, b"\xff\x00", 2)


class Party(BaseModel):
    name: SubjectId[str]
    role: NotPersonal[str]


class Paid(EventModel):
    party: Party
    copies: list[SubjectId[str]]


def test_a_newer_model_may_ignore_a_field_or_have_no_place_for_a_gap(erased):
    class Named(BaseModel):
        name: SubjectId[str]

    class Newer(EventModel, name="Paid", version=2):
        party: Named
        copies: Personal[set[str]]

    data = erased(Paid(party=Party(name="marta", role="payer"), copies=["marta", "bo"]), Newer, Step("Paid", 1))

    assert [type(each) for each in (data.party, data.party.name, data.copies)] == [Named, Erased, Erased]


def test_a_union_keeps_its_model(erased):
    class Firm(Party):
        vat: NotPersonal[str] = "none"

    class Signed(EventModel):
        by: Party | Firm

    assert type(erased(Signed(by=Firm(name="marta", role="payer"))).by) is Firm
