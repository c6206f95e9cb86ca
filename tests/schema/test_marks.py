"""However an annotation is written, a mark in it is honoured or the model is refused."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Generic, NamedTuple, NewType, TypeVar

import pytest
from pydantic import BaseModel, Field, JsonValue, create_model
from typing_extensions import TypeAliasType, TypedDict

from cenotaph import About, EventModel, NewEvent, NotPersonal, Personal, Registry, SchemaError, SubjectId

T = TypeVar("T")


class Early(BaseModel):
    party: Party


class Party(BaseModel):
    name: SubjectId[str] = Field(alias="fullName")
    city: str


class Chain(BaseModel):
    name: SubjectId[str]
    city: str
    next: Chain | None = None


class Box(BaseModel, Generic[T]):
    held: T


@dataclass
class Record:
    name: SubjectId[str]


@dataclass
class Heir(Record):
    pass


@dataclass
class GenericRecord(Generic[T]):
    name: SubjectId[str]
    other: T


class Keys(TypedDict):
    name: SubjectId[str]


class Row(NamedTuple):
    name: SubjectId[str]


Several = TypeAliasType("Several", list[T], type_params=(T,))
Maybe = TypeAliasType("Maybe", "Party | None")
Json = TypeAliasType("Json", "list[Json] | str")
Nest = TypeAliasType("Nest", "list[Nest] | Party")
MARTA, GONE = {"name": "marta", "city": "Ghent"}, {"name": None, "city": None}


def holding(annotation):
    return create_model("Held", __base__=EventModel, value=(annotation, ...))


@pytest.mark.parametrize(
    ("annotation", "value", "left"),
    [
        (Early, {"party": MARTA}, {"party": GONE}),
        (Maybe, MARTA, GONE),
        (Several[Party], [MARTA], [GONE]),
        (NewType("Customer", Party), MARTA, GONE),
        (Box[Party], {"held": MARTA}, {"held": GONE}),
        (NotPersonal[tuple[Party | str, ...]], [MARTA, "nobody"], [GONE, "nobody"]),
        (SubjectId[str] | None, "marta", None),
        (
            Chain,
            {"name": "bo", "city": "Umeå", "next": MARTA},
            {"name": "bo", "city": "Umeå", "next": GONE | {"next": None}},
        ),
    ],
)
def test_a_mark_is_honoured(local_site, annotation, value, left):
    store = local_site.create(registry=Registry(holding(annotation)))
    store.append("s", [NewEvent("Held", {"value": value}, subject="clerk")])

    assert store.forget("marta", reason="asked").events == 1
    assert next(store.read("s")).to_dict()["data"] == {"value": left}


@pytest.mark.parametrize(
    "annotation",
    [
        Record,
        Heir,
        GenericRecord[int],
        Keys,
        Row,
        Nest,
        NotPersonal[int] | str,
        list[NotPersonal[int]] | list[str],
        Annotated[str, SubjectId],
        Annotated[str, About],
        "NotDefinedAnywhere",
    ],
)
def test_a_mark_that_would_be_lost_or_spread_is_refused(annotation):
    with pytest.raises(SchemaError):
        Registry(holding(annotation))


@pytest.mark.parametrize("annotation", [Json, JsonValue, Personal[Json]])
def test_an_alias_may_hold_itself(local_site, annotation):
    store = local_site.create(registry=Registry(holding(annotation)))
    store.append("s", [NewEvent("Held", {"value": ["a", ["b"]]}, subject="marta")])

    assert next(store.read("s")).data.value == ["a", ["b"]]


def test_two_abouts_on_one_field_both_count(local_site):
    class Mailed(EventModel):
        to: str
        body: Annotated[Annotated[str, About("to")], About(purpose="mail")]

    store = local_site.create(registry=Registry(Mailed))
    store.append("s", [NewEvent.of(Mailed(to="marta", body="hello"), subject="clerk")])

    assert store.forget("marta", reason="asked").purposes == ("default", "mail")


def test_an_event_may_have_a_generic_base():
    class _Envelope(EventModel, Generic[T]):
        body: T

    class Counted(_Envelope[int]):
        pass

    assert Registry(Counted).current == {"Counted": 1}
