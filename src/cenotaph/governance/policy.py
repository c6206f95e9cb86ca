"""Policy sets, as the log records them."""

import json
from functools import lru_cache
from hashlib import sha256

import msgspec

from cenotaph.errors import ForbiddenError, InputError
from cenotaph.governance.declarations import APPEND, DECLARE, SERVICE, Declarations
from cenotaph.governance.questions import Answer, Question, resource_name
from cenotaph.governance.rules import Policy, Rules, named, words
from cenotaph.log import names


class Source(msgspec.Struct):
    base: str
    declarations: Declarations
    policies: str


class PolicySet:
    """Parsed and validated once. `source` is all that it is made from, and is what the log records."""

    def __init__(self, source: str) -> None:
        import cedarpy  # Here and below, so that a store that only reads never loads it.

        parts = msgspec.json.decode(source, type=Source)
        self.source, self.digest = source, sha256(source.encode()).digest()
        self.declarations, self.text = parts.declarations, parts.policies
        self.contract_seconds = self.declarations.contract_seconds or 300
        self.approval_seconds = self.declarations.approval_seconds or 3 * 86_400
        self.schema = parts.base + "\n" + self.declarations.cedar()
        try:
            schema = cedarpy.Schema.from_str(self.schema)
            parsed = json.loads(cedarpy.policies_to_json_str(parts.policies))
        except ValueError as error:
            raise InputError(f"the policies cannot be parsed: {error}") from None
        checked = cedarpy.validate_policies(parts.policies, schema)
        for problem in checked.errors[:1]:
            name = checked.id_annotations_by_policy_id.get(problem.policy_id, problem.policy_id)
            raise InputError(f"the policy {name} does not fit the schema: {problem.error}")
        if parsed["templates"]:
            raise InputError("policy templates are not supported")
        self.policies: dict[str, Policy] = {}
        for policy in parsed["staticPolicies"].values():
            self._admit(policy)
        self._rules: dict[str, Rules] = {}
        self.actors, actions = sorted(named(parsed, "Actor")), named(parsed, "Action")
        """Those whom a policy names."""
        self.boundaries = APPEND in actions
        """Whether any policy speaks of appends. If none does, they are not put to it."""
        self.governs_facts = DECLARE in actions
        """The same, for declarations."""
        self.serves = any(action.startswith(SERVICE) for action in actions)
        """Whether any policy speaks of the service. If none does, it lets nobody in."""

    def _admit(self, policy: Policy) -> None:
        notes = policy.get("annotations", {})
        if not names.is_code(name := notes.get("id")) or name in self.policies:
            raise InputError('every policy needs an @id("...") of its own: a letter, then letters, digits or _ . : / -')
        quorum = notes.get("escalate", "1") or ""
        if (
            ("escalate" in notes and policy["effect"] != "forbid")
            or not quorum.isdecimal()
            or not 0 < int(quorum) < 100
        ):
            raise InputError(f'in the policy {name}, @escalate("N") goes on a forbid, with the number of approvals')
        for kind, spell in (("Actor", names.subject), ("Resource", resource_name)):
            if any(not each.strip() or spell(each) != each for each in named(policy, kind)):
                raise InputError(
                    f"the policy {name} has a name that nothing can match: write resources and e-mail addresses "
                    "in lower case, with no space around them"
                )
        if APPEND in named(policy, "Action") and "now" in words([policy]):
            raise InputError(f"the policy {name} reads context.now, and an append is judged without it")
        # Facts that were erased would otherwise keep a resource from ever being declared again.
        if DECLARE in named(policy["action"], "Action") and "facts" in words([policy]):
            raise InputError(f"the policy {name} reads resource.facts, and a declaration is judged without them")
        self.policies[name] = policy

    def reason(self, policy: str) -> str:
        notes = self.policies[policy]["annotations"] if policy in self.policies else {}
        return notes.get("reason") or f"The policy {policy} applies."

    def changes_from(self, old: "PolicySet") -> list[str]:
        """A unified diff of all that the two are made from."""
        from difflib import unified_diff

        def lines(each: PolicySet) -> list[str]:
            limits = f"contract_seconds = {each.contract_seconds}\napproval_seconds = {each.approval_seconds}"
            return f"{each.text}\n{limits}\n{each.schema}".splitlines()

        return list(unified_diff(lines(old), lines(self), "in force", "proposed", lineterm=""))

    def require_service(self) -> None:
        if not self.serves:
            raise ForbiddenError(
                "the tenant's policy set gives nobody a role in the service. Activate it again, to take up the "
                "shipped roles: `cenotaph policy activate embedded`, `four-eyes`, or a folder that extends one"
            )

    def rules(self, action: str) -> Rules:
        name = action if action in self._rules else self.declarations.action(action)[0]
        if name not in self._rules:
            self._rules[name] = Rules(self.policies, self.declarations, name)
        return self._rules[name]

    def answer(self, question: Question) -> Answer:
        return self.rules(question.action).answer(question)


parse = lru_cache(maxsize=32)(PolicySet)
