"""Policy sets, and Cedar's answer under one. Whatever goes wrong in here denies."""

import json
import tomllib
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cedarpy
import msgspec

from cenotaph import files
from cenotaph.errors import InputError
from cenotaph.governance.declarations import APPEND, OWN, Declarations, conform, text
from cenotaph.log import names

SHIPPED = ("embedded", "four-eyes")
LONGEST_APPROVAL_SECONDS = 30 * 86_400

Verdict = Literal["allow", "deny", "escalate"]


class Actor(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    kind: Literal["person", "agent", "unknown"] = "unknown"
    trust: int = 0
    roles: tuple[str, ...] = ()


class Resource(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    kind: str = ""
    facts: dict[str, Any] = {}
    dependants: int = 0
    held: bool = False
    contracted: bool = False
    own: bool = False
    changed_ago: int | None = None
    owner_changed_ago: int | None = None


class Situation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    purpose: str = ""
    held: bool = False
    blast_radius: int = 0
    recent: int = 0
    unix_time: int = 0
    hour: int = 0
    weekday: int = 1


class Question(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that a policy can see. `policies/base.cedarschema` says what each part means."""

    action: str
    actor: Actor = Actor()
    resource: Resource = Resource()
    now: Situation = Situation()
    args: dict[str, Any] = {}
    signals: dict[str, Any] = {}


class Answer(NamedTuple):
    verdict: Verdict
    cause: str
    policies: tuple[str, ...] = ()
    """The ids of the deciding policies, or the name of the value that did not fit its declaration."""
    quorum: int = 0


class _Source(msgspec.Struct):
    base: str
    declarations: Declarations
    policies: str


class PolicySet:
    """Parsed and validated once. `source` is all that it is made from, and is what the log records."""

    def __init__(self, source: str) -> None:
        parts = msgspec.json.decode(source, type=_Source)
        self.source, self.digest = source, sha256(source.encode()).digest()
        self.declarations, self.text = parts.declarations, parts.policies
        self.contract_seconds = self.declarations.contract_seconds or 300
        self.approval_seconds = self.declarations.approval_seconds or 3 * 86_400
        if not (0 < self.contract_seconds <= 86_400 and 0 < self.approval_seconds <= LONGEST_APPROVAL_SECONDS):
            raise InputError("a contract lasts at most a day, and an approval at most 30")
        self.schema = parts.base + "\n" + self.declarations.cedar()
        try:
            self._schema = cedarpy.Schema.from_str(self.schema)
            parsed = json.loads(cedarpy.policies_to_json_str(parts.policies))
        except ValueError as error:
            raise InputError(f"the policies cannot be parsed: {error}") from None
        checked = cedarpy.validate_policies(parts.policies, self._schema)
        for problem in checked.errors[:1]:
            name = checked.id_annotations_by_policy_id.get(problem.policy_id, problem.policy_id)
            raise InputError(f"the policy {name} does not fit the schema: {problem.error}")
        if parsed["templates"]:
            raise InputError("policy templates are not supported")
        self._annotations: dict[str, dict[str, str]] = {}
        plain: dict[str, Any] = {}
        escalating: dict[str, Any] = {}
        for policy in parsed["staticPolicies"].values():
            name = self._admit(policy)
            (escalating if "escalate" in self._annotations[name] else plain)[name] = policy
        self._plain, self._escalating = (
            cedarpy.PolicySet.from_str(cedarpy.policies_from_json_str(json.dumps(parsed | {"staticPolicies": each})))
            for each in (plain, escalating)
        )
        self.boundaries = f'"id": "{APPEND}"' in json.dumps(parsed)
        """Whether any policy speaks of appends. If none does, they are not put to it."""
        scopes = [json.dumps(each["action"]) for each in plain.values() if each["effect"] == "permit"]
        self.can_be_replaced = any(
            word in scope for scope in scopes for word in ('"All"', '"cenotaph"', f'"{OWN}activate"')
        )

    def _admit(self, policy: dict[str, Any]) -> str:
        notes = policy.get("annotations", {})
        if not names.is_code(name := notes.get("id")) or name in self._annotations:
            raise InputError('every policy needs an @id("...") of its own: a letter, then letters, digits or _ . : / -')
        quorum = notes.get("escalate", "1") or ""
        if (
            ("escalate" in notes and policy["effect"] != "forbid")
            or not quorum.isdecimal()
            or not 0 < int(quorum) < 100
        ):
            raise InputError(f'in the policy {name}, @escalate("N") goes on a forbid, with the number of approvals')
        self._annotations[name] = notes
        return name

    def __len__(self) -> int:
        return len(self._annotations)

    def reason(self, policy: str) -> str:
        return self._annotations.get(policy, {}).get("reason") or f"The policy {policy} applies."

    def is_read(self, action: str) -> bool:
        return "read" in self.declarations.action(action)[1].groups

    def answer(self, question: Question) -> Answer:
        try:
            request, entities = self._request(question)
        except ValueError as error:
            return Answer("deny", "bad_value", (str(error),))
        first = self._ask(request, entities, self._plain)
        if first.verdict == "deny" and first.cause == "policy" and not first.policies:
            return Answer("deny", "not_permitted")
        second = first if first.verdict == "deny" else self._ask(request, entities, self._escalating)
        if first.verdict == "deny" or second.cause != "policy":
            return second
        if not second.policies:
            return first
        quorum = max(int(self._annotations[name]["escalate"]) for name in second.policies)
        return Answer("escalate", "policy", second.policies, quorum)

    def _ask(self, request: dict[str, Any], entities: cedarpy.Entities, policies: cedarpy.PolicySet) -> Answer:
        result = cedarpy.is_authorized(request, policies, entities, self._schema)
        # Cedar skips a policy that it cannot evaluate, so a broken `forbid` would allow.
        if result.diagnostics.errors or result.decision is cedarpy.Decision.NoDecision:
            return Answer("deny", "policy_error")
        deciding = tuple(sorted(result.diagnostics.id_annotations_by_reason.values()))
        return Answer("allow" if result.allowed else "deny", "policy", deciding)

    def _request(self, question: Question) -> tuple[dict[str, Any], cedarpy.Entities]:
        declarations = self.declarations
        action, declared = declarations.action(question.action)
        context = {
            "now": msgspec.structs.asdict(question.now) | {"action": question.action},
            "args": conform(question.args, declared.args),
        }
        if not action.startswith(OWN):
            context["signals"] = conform(question.signals, declarations.signals)
        actor, resource = msgspec.structs.asdict(question.actor), msgspec.structs.asdict(question.resource)
        resource["facts"] = conform(resource["facts"], declarations.facts, optional=True)
        entities = [
            {
                "uid": {"type": kind, "id": text(attributes.pop("name"))},
                "attrs": {name: value for name, value in attributes.items() if value is not None},
                "parents": [],
            }
            for kind, attributes in (("Actor", actor), ("Resource", resource))
        ]
        try:
            parsed = cedarpy.Entities.from_json_str(json.dumps(entities), self._schema)
        except ValueError:
            raise ValueError("facts") from None
        request = {"principal": entities[0]["uid"], "resource": entities[1]["uid"], "context": context}
        return request | {"action": {"type": "Action", "id": action}}, parsed


parse = lru_cache(maxsize=32)(PolicySet)


def folder_of(where: str | Path) -> Path:
    return files.shipped("policies") / str(where) if where in SHIPPED else Path(where)


def load_policies(where: str | Path) -> PolicySet:
    """Read a folder of `*.cedar` files and a `schema.toml`, or one of the shipped sets by its name."""
    declarations, policies = _read(folder_of(where))
    base = (files.shipped("policies") / "base.cedarschema").read_text()
    return parse(msgspec.json.encode(_Source(base, declarations, policies), order="sorted").decode())


def _read(folder: Path) -> tuple[Declarations, str]:
    file = folder / "schema.toml"
    try:
        own = msgspec.convert(tomllib.loads(file.read_text("utf-8-sig")), Declarations)
        texts = []
        for file in sorted(folder.glob("[!.]*.cedar")):
            texts.append(file.read_text("utf-8-sig"))
            cedarpy.PolicySet.from_str(texts[-1])
    except OSError as error:
        raise InputError(
            f"{file} cannot be read: {error.strerror}. The shipped sets are {', '.join(SHIPPED)}"
        ) from None
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{file} cannot be used: {error}") from None
    if own.extends is None:
        return own, "\n".join(texts)
    if own.extends not in SHIPPED:
        raise InputError(f"a set extends one of {', '.join(SHIPPED)}")
    base, inherited = _read(folder_of(own.extends))
    return own.over(base), "\n".join([inherited, *texts])
