"""A policy set's own test cases, from its `tests.toml`."""

import tomllib
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from cenotaph.errors import InputError
from cenotaph.governance.policy import folder_of, load_policies
from cenotaph.governance.questions import Answer, Question, Verdict


class _Case(Question, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    expect: Verdict
    policies: frozenset[str] | None = None


class _Cases(msgspec.Struct, forbid_unknown_fields=True):
    case: Annotated[list[_Case], msgspec.Meta(min_length=1)]


class Tried(NamedTuple):
    name: str
    passed: bool
    expected: Verdict
    answer: Answer


def run(where: str | Path) -> list[Tried]:
    policies, file = load_policies(where), folder_of(where) / "tests.toml"
    try:
        cases = msgspec.convert(tomllib.loads(file.read_text("utf-8-sig")), _Cases).case
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{file} cannot be used: {error}") from None
    tried = []
    for case in cases:
        answer = policies.answer(case)
        # A case that is denied by accident proves nothing about the policy that it was written for.
        sound = answer.cause in ("policy", "not_permitted") and case.policies in (None, frozenset(answer.policies))
        tried.append(Tried(case.name, sound and answer.verdict == case.expect, case.expect, answer))
    return tried
