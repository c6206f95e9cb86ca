"""The decision: a function of the log up to a position, the time, and the providers' recorded answers."""

from functools import lru_cache, partial
from typing import Any, Literal

import msgspec

from cenotaph.governance import actors, context
from cenotaph.governance.declarations import APPEND, DECLARE
from cenotaph.governance.intents import Call, Case
from cenotaph.governance.journal import Journal
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.questions import Actor, Answer, Question, Resource, Situation
from cenotaph.log.events import Erased, Unreadable
from cenotaph.proofs import control
from cenotaph.proofs.control import Approval, Contract, Redemption
from cenotaph.proofs.fold import Topic

Stage = Literal["proposal", "approval", "redemption"]

WORDS = {
    "not_permitted": "No policy permits it.",
    "policy_error": "A policy could not be evaluated, so nothing is allowed.",
    "bad_value": "The value of {} is missing, or not of the type that the policy set declares.",
    "provider_failed": "The context provider {} failed, so nothing is allowed.",
    "erased": "The intent, its actor or the facts about a resource were erased.",
    "lost": "The key to the intent, its actor or the facts about a resource was lost in a restore.",
    "restored": "The log was restored since, so it cannot show that this was not carried out or withdrawn.",
    "stale": "A resource changed after the state that the actor saw.",
    "busy": "Another intent is being carried out on the resource.",
    "outranked": "An intent of higher standing has a contract on the resource.",
    "tie": "An intent of equal standing has a contract on the resource, so a person decides.",
    "overdue": "A task on the resource outlived its contract and may still be running, so a person decides.",
    "anonymous": "It needs a second person's approval, and names no first person.",
    "refused": "An approver refused it.",
    "expired": "It was not approved and taken up in time.",
    "approved": "It was approved.",
}


class Inputs(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a decision rests on that is not in the log before it."""

    signals: dict[str, Any] = {}
    failed: str | None = None
    """The name of a provider that raised."""
    ignore_aliases: bool = False
    """For replaying a decision whose context does not count them."""


class Matter(msgspec.Struct, frozen=True):
    """What is to be decided. Before its intent is recorded, there is no case."""

    intent: control.Intent
    actor: int
    call: Call | Unreadable
    case: Case | None = None

    @classmethod
    def of(cls, case: Case) -> "Matter":
        return cls(case.body, case.actor, case.call(), case)


class Ruling(msgspec.Struct, frozen=True):
    answer: Answer
    beaten: tuple[Case, ...] = ()
    """The intents whose contracts give way to this one."""
    actor: Actor = Actor()
    seen: dict[str, Any] | None = None
    """The context in figures, for people who read the decision later."""


@lru_cache(maxsize=256)
def in_words(policies: PolicySet, cause: str, deciding: tuple[str, ...]) -> str:
    reasons = [policies.reason(each) for each in deciding] if cause in ("policy", "tie", "overdue") else []
    return " ".join(reasons if cause == "policy" else [*reasons, WORDS.get(cause, cause).format(*deciding)])


def absence(gap: Unreadable) -> Literal["erased", "lost"]:
    return "erased" if isinstance(gap, Erased) else "lost"


def _deny(cause: str, *about: str) -> Ruling:
    return Ruling(Answer("deny", cause, about))


def decide(journal: Journal, policies: PolicySet, matter: Matter, stage: Stage, time: int, inputs: Inputs) -> Ruling:
    intent, case, call = matter.intent, matter.case, matter.call
    if case and stage != "proposal" and (cause := _ended(journal, case, stage, time)):
        return _deny(cause)
    name = journal.name(matter.actor) or ""
    if isinstance(call, Unreadable):
        return _deny(absence(call))
    if isinstance(name, Unreadable):
        return _deny(absence(name))
    if inputs.failed:
        return _deny("provider_failed", inputs.failed)
    actor = actors.actor(journal, matter.actor, name, time)
    if intent.action == APPEND:
        return Ruling(boundary(policies, actor, call.arguments))

    rules, position = policies.rules(intent.action), case.position if case else 0
    resources: list[Resource] = []
    rivals: dict[int, Case] = {}
    direct: list[int] = []
    held = False
    for number, called in zip(intent.resources, call.resources, strict=True):
        direct += (dependants := context.dependants(journal, number))
        rival = context.rival(journal, number, position, time) if rules.claims or "contracted" in rules.reads else None
        if rival and rules.claims:
            rivals[rival.position] = rival
        resource = context.resource(
            journal, number, called, matter.actor, time, rules.reads, len(dependants), contracted=rival is not None
        )
        if isinstance(resource, Unreadable):
            return _deny(absence(resource))
        resources.append(resource)
        held |= resource.held
    people = set(intent.subjects) if inputs.ignore_aliases else actors.aliases(journal, intent.subjects)
    now = _situation(journal, matter, people, time, context.blast_radius(journal, intent.resources, direct))

    if intent.seen is not None and any(context.version(journal, each) > intent.seen for each in intent.resources):
        answer = Answer("deny", "stale")
    else:
        answers = [
            rules.answer(Question(intent.action, actor, each, now, call.arguments, inputs.signals))
            for each in resources or [Resource()]
        ]
        for rival in rivals.values():
            answers.append(_arbitrate(actor, intent.seen, rival, stage, time))
        answer = _strictest(answers)
    if answer.verdict == "escalate":
        if case and _approved(case, answer):
            answer = Answer("allow", "approved", answer.policies)
        elif not matter.actor:
            answer = Answer("deny", "anonymous", answer.policies)
        elif stage == "redemption" or intent.action == DECLARE:
            answer = Answer("deny", answer.cause, answer.policies)
    seen = {
        "actor": {"kind": actor.kind, "trust": actor.trust},
        "held": now.held or held,
        "aliases": len(people) - len(intent.subjects),
        "blast_radius": now.blast_radius,
        "recent": now.recent,
        "dependants": len(direct),
        "open_contracts": len(rivals),
    }
    return Ruling(answer, tuple(rivals.values()) if answer.verdict == "allow" else (), actor, seen)


def _ended(journal: Journal, case: Case, stage: Stage, time: int) -> str | None:
    """Why an intent that got past its proposal goes no further, whatever the policies say."""
    if any(not step.body.granted for step in case.each(Approval)):
        return "refused"
    if stage == "approval" and ((escalation := case.escalation()) is None or time >= escalation.expires):
        return "expired"
    # The history that a restore dropped may have used the approval or the contract up.
    restore = journal.latest(Topic.RESTORED.of(), case.position)
    grants = (record.position for record, body in case.steps if isinstance(body, Approval | Contract))
    return "restored" if restore and any(at < restore.record.position for at in grants) else None


def _approved(case: Case, answer: Answer) -> bool:
    """Whether enough people agreed, and were told of all the grounds that there now are for asking them."""
    asked = case.escalation()
    return (
        asked is not None
        and len(case.approvers()) >= answer.quorum
        and set(answer.policies) <= set(asked.policies)
        and set(answer.rivals) <= set(asked.rivals)
        and answer.cause in ("policy", asked.cause)
    )


def boundary(policies: PolicySet, actor: Actor, arguments: dict[str, Any]) -> Answer:
    """An append is judged on who, what and where alone, and cannot wait for an approval."""
    answer = policies.answer(Question(APPEND, actor, args=arguments))
    return answer._replace(verdict="deny", quorum=0) if answer.verdict == "escalate" else answer


def _situation(journal: Journal, matter: Matter, people: set[int], time: int, blast_radius: int) -> Situation:
    intent = matter.intent
    size = max(1, len(intent.resources))
    if contract := matter.case and matter.case.last(Contract):
        recent = sum(contract.body.tally) - size
    else:
        recent = sum(context.tally(journal, matter.actor, intent.action, time))
    held = any(map(partial(context.held, journal), people))
    return context.situation(intent.purpose, time, held, max(size, blast_radius), recent)


def _strictest(answers: list[Answer]) -> Answer:
    """The harshest verdict. A denial has its first cause, and an escalation has all its grounds."""
    if len(answers) == 1:
        return answers[0]
    worst = max(answers, key=lambda answer: ("allow", "escalate", "deny").index(answer.verdict))
    alike = [a for a in answers if a.verdict == worst.verdict and (a.verdict != "deny" or a.cause == worst.cause)]
    causes = {answer.cause for answer in alike}
    return Answer(
        worst.verdict,
        next(cause for cause in ("overdue", "tie", worst.cause) if cause in causes),
        tuple(sorted({name for answer in alike for name in answer.policies})),
        max(answer.quorum for answer in alike),
        tuple(sorted(rival for answer in alike for rival in answer.rivals)),
    )


def _arbitrate(actor: Actor, seen: int | None, rival: Case, stage: Stage, time: int) -> Answer:
    """People before agents, then the more trusted, then whoever saw the newer state."""
    contract = rival.last(Contract)
    if rival.overdue(time):
        return Answer("escalate", "overdue", quorum=1, rivals=(rival.position,))
    if contract is None or stage == "redemption" or rival.last(Redemption):
        return Answer("deny", "busy")
    ours = (actor.kind == "person", actor.trust, seen or 0)
    theirs = (contract.body.person, contract.body.trust, rival.body.seen or 0)
    if ours == theirs:
        return Answer("escalate", "tie", quorum=1, rivals=(rival.position,))
    return Answer("allow", "policy") if ours > theirs else Answer("deny", "outranked")
