"""Reading a policy set from its folder, and refusing one that would not do what it says."""

import re
import tomllib
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TypeVar

import msgspec

from cenotaph import files
from cenotaph.errors import InputError
from cenotaph.governance import SHIPPED, rules
from cenotaph.governance.declarations import Declarations
from cenotaph.governance.policy import PolicySet, Source, parse

T = TypeVar("T")

_TOO_DEEP = "too long a chain of conditions: test a set, as in [1, 2].contains(x), or split it into several policies"
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|//.*|(&&|\|\||\bif\b|[+*;()\[\]{}])')
_ENDINGS = (".cedar", ".cedar.txt")
_MOST_OPERATORS, _MOST_BRACKETS = 300, 100


def folder_of(where: str | Path) -> Path:
    return files.shipped("policies") / str(where) if where in SHIPPED else Path(where)


def load_policies(where: str | Path) -> PolicySet:
    """Read a folder of `*.cedar` files and a `schema.toml`, or one of the shipped sets by its name."""
    declarations, policies = _read(folder_of(where))
    base = (files.shipped("policies") / "base.cedarschema").read_text("utf-8")
    found = parse(msgspec.json.encode(Source(base, declarations, policies), order="sorted").decode())
    # These checks are not the set's own, so that one which a log holds already can still be replaced.
    for name, policy in found.policies.items():
        _require_evaluable(name, policy)
    return found


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{file} cannot be used: save it as UTF-8") from None


def read_toml(file: Path, kind: type[T]) -> T:
    text = _text(file)
    try:
        return msgspec.convert(tomllib.loads(text), kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{file} cannot be used: {error}") from None


def _read(folder: Path) -> tuple[Declarations, str]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder, or one of the shipped sets: {', '.join(SHIPPED)}")
    own = read_toml(folder / "schema.toml", Declarations)
    # A file that was passed over would take its forbids with it.
    texts = [_cedar(file) for file in sorted(folder.glob("[!.]*")) if file.name.lower().endswith(_ENDINGS)]
    if own.extends is None:
        return own, "\n".join(texts)
    if own.extends not in SHIPPED:
        raise InputError(f"{folder} extends {own.extends!r}, and a set extends one of {', '.join(SHIPPED)}")
    base, inherited = _read(folder_of(own.extends))
    return own.over(base), "\n".join([inherited, *texts])


def _cedar(file: Path) -> str:
    import cedarpy

    text = _text(file)
    if not text.strip():
        raise InputError(f"{file} is empty: put its policies back, or delete it")
    # Cedar's errors give no place, so it gets one policy at a time.
    ends = [token.end() for token in _TOKEN.finditer(text) if token[1] == ";"]
    for start, end in pairwise([0, *ends, len(text)]):
        policy = text[start:end]
        steps = [(token in "([{") - (token in ")]}") for token in _TOKEN.findall(policy) if token]
        try:
            # Its parser recurses without a limit, and a stack overflow ends the process.
            if steps.count(0) > _MOST_OPERATORS or max(accumulate(steps), default=0) > _MOST_BRACKETS:
                raise ValueError(_TOO_DEEP)
            cedarpy.PolicySet.from_str(policy)
        except ValueError as error:
            line = text.count("\n", 0, end - len(policy.lstrip())) + 1
            raise InputError(f"{file} cannot be used, from line {line}: {error}") from None
    return text


def _require_evaluable(name: str, policy: rules.Policy) -> None:
    """Cedar's validator passes both of these."""
    try:
        rules.parsed({name: policy})
    except ValueError:
        raise InputError(f"the policy {name} has {_TOO_DEEP}") from None
    # Cedar is given no entities but the intent's own. Of any other, `has` and `in` would quietly be false.
    for node in rules.nodes(policy["conditions"]):
        match node:
            case (
                {".": {"left": {"Value": {"__entity": _}}}}
                | {"has": {"left": {"Value": {"__entity": _}}}}
                | {"in": {"left": {"Value": {"__entity": {"type": "Action"}}}}}
            ):
                raise InputError(
                    f"the policy {name} asks about an entity by its name, and sees only principal, action and resource"
                )
