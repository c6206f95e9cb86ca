"""Cedar's answer for one action, from the policies whose scope takes it in. Whatever goes wrong in here denies."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec

from cenotaph.governance.declarations import OWN, SERVICE, Declarations, conform, text
from cenotaph.governance.questions import Actor, Answer, Question, Resource, Situation, folded

if TYPE_CHECKING:
    import cedarpy

Policy = dict[str, Any]
"""In Cedar's JSON form."""

_REMEMBERED_ANSWERS = 10_000


def named(tree: Any, kind: str) -> Iterator[str]:
    """The ids of the entities of one type that policies spell out."""
    if isinstance(tree, dict) and tree.get("type") == kind and isinstance(tree.get("id"), str):
        yield tree["id"]
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from named(branch, kind)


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
        open_to_all = not name.startswith(SERVICE)
        own = {
            key: policy
            for key, policy in policies.items()
            if (open_to_all and policy["action"]["op"] == "All")
            or not {name, *groups}.isdisjoint(named(policy["action"], "Action"))
        }
        self._action, self._tool = _uid("Action", name), not name.startswith(OWN)
        self._hierarchy = [
            {
                "uid": _uid("Action", each),
                "attrs": {},
                "parents": [_uid("Action", up) for up in declarations.groups(each)],
            }
            for each in (name, *groups)
        ]
        self.reads = words(list(own.values()))
        self._ids = {kind: set(named(own, kind)) for kind in ("Actor", "Resource")}
        self._fields = {
            kind: [field for field in kind.__struct_fields__ if field in self.reads and field != "name"]
            for kind in (Actor, Resource, Situation)
        }
        self._quorums = {
            key: int(policy["annotations"]["escalate"])
            for key, policy in own.items()
            if "escalate" in policy["annotations"]
        }
        self._plain = _parsed({key: policy for key, policy in own.items() if key not in self._quorums})
        self._escalating = _parsed({key: own[key] for key in self._quorums})
        self._answers: dict[bytes, Answer] = {}

    def answer(self, question: Question) -> Answer:
        try:
            seen = self._seen(question)
        except ValueError as error:
            return Answer("deny", "bad_value", (str(error),))
        # A digest, so that no argument or fact stays in memory after its subject is gone.
        key = sha256(msgspec.json.encode(seen)).digest()
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) >= _REMEMBERED_ANSWERS:
                self._answers = {}
            answer = self._answers[key] = self._evaluate(*seen)
        return answer

    def _seen(self, question: Question) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """The principal, the resource and the context. Raises: ValueError: A value does not fit its declaration."""
        context = {"now": self._read(question.now), "args": conform(question.args, self._declared.args, exact=True)}
        if self._tool:
            context["signals"] = conform(question.signals, self._declarations.signals)
        if "action" in self.reads:
            context["now"]["action"] = question.action
        resource = self._entity("Resource", folded(question.resource.name), question.resource)
        if "facts" in self.reads:
            resource["attrs"]["facts"] = conform(question.resource.facts, self._declarations.facts, optional=True)
        actor = self._entity("Actor", question.actor.name, question.actor)
        return actor, resource, {name: value for name, value in context.items() if name in self.reads}

    def _read(self, values: Actor | Resource | Situation) -> dict[str, Any]:
        return {name: value for name in self._fields[type(values)] if (value := getattr(values, name)) is not None}

    def _entity(self, kind: str, name: str, values: Actor | Resource) -> dict[str, Any]:
        # A policy can only compare an id with one that it spells out, so all others are alike to it.
        uid = _uid(kind, text(name) if name in self._ids[kind] else "")
        return {"uid": uid, "attrs": self._read(values), "parents": []}

    def _evaluate(self, actor: dict[str, Any], resource: dict[str, Any], context: dict[str, Any]) -> Answer:
        import cedarpy

        request = {"principal": actor["uid"], "action": self._action, "resource": resource["uid"], "context": context}
        try:
            entities = cedarpy.Entities.from_json_str(msgspec.json.encode([actor, resource, *self._hierarchy]).decode())
        except ValueError:
            return Answer("deny", "policy_error")
        first = _ask(request, self._plain, entities)
        if first == Answer("deny", "policy"):
            return Answer("deny", "not_permitted")
        if first.verdict == "deny" or not self._quorums:
            return first
        second = _ask(request, self._escalating, entities)
        if second.cause != "policy":
            return second
        if not second.policies:
            return first
        return Answer("escalate", "policy", second.policies, max(self._quorums[name] for name in second.policies))


def _uid(kind: str, name: str) -> dict[str, str]:
    return {"type": kind, "id": name}


def _parsed(policies: dict[str, Policy]) -> "cedarpy.PolicySet":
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
