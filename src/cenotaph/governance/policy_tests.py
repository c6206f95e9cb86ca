"""A policy set's own test cases, from its `tests.toml`."""

from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from cenotaph.errors import InputError
from cenotaph.governance.declarations import UNDECLARED, Declarations
from cenotaph.governance.policy_files import folder_of, load_policies, read_toml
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
    policies, tried = load_policies(where), []
    for case in read_toml(folder_of(where) / "tests.toml", _Cases).case:
        _require_declared(case, policies.declarations)
        answer = policies.answer(case)
        # A case that is denied by accident proves nothing about the policy that it was written for.
        sound = answer.cause in ("policy", "not_permitted") and case.policies in (None, frozenset(answer.policies))
        tried.append(Tried(case.name, sound and answer.verdict == case.expect, case.expect, answer))
    return tried


def _require_declared(case: _Case, declarations: Declarations) -> None:
    """Policies never see a misspelt name, so the case could hold for another reason than its author's."""
    name, action = declarations.action(case.action)
    if name == UNDECLARED and case.policies is None:
        raise InputError(
            f"the case {case.name!r} has the undeclared action {case.action!r}: mend it, or list its `policies`"
        )
    pairs = (case.args, action.args), (case.signals, declarations.signals), (case.resource.facts, declarations.facts)
    if unknown := [each for given, declared in pairs for each in given if each not in declared]:
        raise InputError(f"the case {case.name!r} gives {unknown[0]!r}, which schema.toml does not declare there")
