"""Cedar's answer for one action, from the policies whose scope takes it in. Whatever goes wrong in here denies."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec

from cenotaph.governance.declarations import DECLARE, OWN, SERVICE, Declarations, conform
from cenotaph.governance.questions import Actor, Answer, Question, Resource, Situation, folded

if TYPE_CHECKING:
    import cedarpy

Policy = dict[str, Any]
"""In Cedar's JSON form."""

_REMEMBERED_ANSWERS = 10_000
_encode = msgspec.json.Encoder().encode


def nodes(tree: Any) -> Iterator[dict[str, Any]]:
    """Every object in some policies' JSON."""
    waiting = [tree]
    for each in waiting:
        if isinstance(each, dict):
            yield each
            waiting += each.values()
        elif isinstance(each, list):
            waiting += each


def named(tree: Any, kind: str) -> set[str]:
    """The ids of the entities of one type that policies spell out."""
    return {node["id"] for node in nodes(tree) if node.get("type") == kind and isinstance(node.get("id"), str)}


def words(policies: list[Policy]) -> set[str]:
    """A policy can read an attribute only by its name, so these include all that it reads."""
    return set(re.findall(r'"(\w+)"', json.dumps([policy["conditions"] for policy in policies])))


class Rules:
    """Cedar is given only what these policies can read. Most questions are then alike, and are answered once.

    The policies were validated against the schema, and `conform` holds the values to it.
    """

    def __init__(self, policies: dict[str, Policy], declarations: Declarations, action: str) -> None:
        self._declarations, (name, self._declared) = declarations, declarations.action(action)
        groups = declarations.groups(name)
        # A policy for "any action" was written for intents. It must not hand every role to every token.
        open_to_all = not name.startswith((SERVICE, DECLARE))
        own = {
            key: policy
            for key, policy in policies.items()
            if (open_to_all and policy["action"]["op"] == "All")
            or not {name, *groups}.isdisjoint(named(policy["action"], "Action"))
        }
        self._action, self._tool = _uid("Action", name), not name.startswith(OWN)
        self.claims = self._tool and "read" not in groups
        """Whether the action needs its resources to itself."""
        self._hierarchy = [
            {
                "uid": _uid("Action", each),
                "attrs": {},
                "parents": [_uid("Action", up) for up in declarations.groups(each)],
            }
            for each in (name, *groups)
        ]
        self.reads = words(list(own.values()))
        self._actors, self._resources = named(own, "Actor"), named(own, "Resource")
        self._fields = {
            part: [field for field in kind.__struct_fields__ if field in self.reads - {"name", "facts"}]
            for part, kind in (("actor", Actor), ("resource", Resource), ("now", Situation))
        }
        self._figures = attrgetter(
            "action", *(f"{part}.{each}" for part in self._fields for each in self._fields[part])
        )
        self._quorums = {
            key: int(policy["annotations"]["escalate"])
            for key, policy in own.items()
            if "escalate" in policy["annotations"]
        }
        self._plain = {key: policy for key, policy in own.items() if key not in self._quorums}
        self._escalating = {key: own[key] for key in self._quorums}
        self._answers: dict[bytes, Answer] = {}

    @cached_property
    def _sets(self) -> "tuple[cedarpy.PolicySet, cedarpy.PolicySet]":
        return parsed(self._plain), parsed(self._escalating)

    def answer(self, question: Question) -> Answer:
        try:
            given = self._given(question)
        except ValueError as error:
            return Answer("deny", "bad_value", (str(error),))
        # A policy can only compare an id with one that it spells out, so all others are alike to it.
        actor = question.actor.name if question.actor.name in self._actors else ""
        resource = name if self._resources and (name := folded(question.resource.name)) in self._resources else ""
        # A digest, so that no argument or fact stays in memory after its subject is gone.
        key = sha256(_encode((actor, resource, self._figures(question), given))).digest()
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) >= _REMEMBERED_ANSWERS:
                self._answers = {}
            answer = self._answers[key] = self._evaluate(question, actor, resource, given)
        return answer

    def _given(self, question: Question) -> dict[str, Any]:
        """The arguments, signals and facts that are read. Raises: ValueError: One does not fit its declaration."""
        args = conform(question.args, self._declared.args, exact=True)
        signals = conform(question.signals, self._declarations.signals) if self._tool else {}
        given = {"args": args} if "args" in self.reads else {}
        if self._tool and "signals" in self.reads:
            given["signals"] = signals
        if "facts" in self.reads:
            given["facts"] = conform(question.resource.facts, self._declarations.facts, optional=True)
        return given

    def _read(self, question: Question, part: str) -> dict[str, Any]:
        values = getattr(question, part)
        return {name: value for name in self._fields[part] if (value := getattr(values, name)) is not None}

    def _evaluate(self, question: Question, actor_id: str, resource_id: str, context: dict[str, Any]) -> Answer:
        import cedarpy

        facts = {"facts": context.pop("facts")} if "facts" in context else {}
        if "now" in self.reads:
            context["now"] = self._read(question, "now") | (
                {"action": question.action} if "action" in self.reads else {}
            )
        actor = {"uid": _uid("Actor", actor_id), "attrs": self._read(question, "actor"), "parents": []}
        resource = {
            "uid": _uid("Resource", resource_id),
            "attrs": self._read(question, "resource") | facts,
            "parents": [],
        }
        request: dict[str, Any] = {"principal": actor["uid"], "action": self._action, "resource": resource["uid"]}
        request["context"] = _encode(context).decode()
        try:
            plain, escalating = self._sets
            entities = cedarpy.Entities.from_json_str(_encode([actor, resource, *self._hierarchy]).decode())
        except ValueError:
            return Answer("deny", "policy_error")
        first = _ask(request, plain, entities)
        if first == Answer("deny", "policy"):
            return Answer("deny", "not_permitted")
        if first.verdict == "deny" or not self._quorums:
            return first
        second = _ask(request, escalating, entities)
        if second.cause != "policy":
            return second
        if not second.policies:
            return first
        return Answer("escalate", "policy", second.policies, max(self._quorums[name] for name in second.policies))


def _uid(kind: str, name: str) -> dict[str, str]:
    return {"type": kind, "id": name}


def parsed(policies: dict[str, Policy]) -> "cedarpy.PolicySet":
    """Raises: ValueError: One is nested deeper than Cedar reads JSON."""
    import cedarpy

    whole = {"templates": {}, "staticPolicies": policies, "templateLinks": []}
    return cedarpy.PolicySet.from_str(cedarpy.policies_from_json_str(json.dumps(whole)))


def _ask(request: dict[str, Any], policies: "cedarpy.PolicySet", entities: "cedarpy.Entities") -> Answer:
    import cedarpy

    result = cedarpy.is_authorized(request, policies, entities)
    # Cedar skips a policy that it cannot evaluate, so a broken `forbid` would allow.
    if result.diagnostics.errors or result.decision is cedarpy.Decision.NoDecision:
        return Answer("deny", "policy_error")
    deciding = tuple(sorted(result.diagnostics.id_annotations_by_reason.values()))
    return Answer("allow" if result.allowed else "deny", "policy", deciding)
