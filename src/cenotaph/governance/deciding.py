"""The decision: a function of the log up to a position, the time, and the providers' recorded answers."""

from typing import Any, Literal, NamedTuple

import msgspec

from cenotaph.governance import context
from cenotaph.governance.declarations import APPEND, OWN
from cenotaph.governance.intents import Call, Case
from cenotaph.governance.journal import Journal
from cenotaph.governance.policy import Actor, Answer, PolicySet, Question, Resource, Situation
from cenotaph.log.events import moment
from cenotaph.proofs import control
from cenotaph.proofs.control import Approval, Contract

Stage = Literal["proposal", "approval", "redemption"]

FORGET = f"{OWN}forget"

WORDS = {
    "not_permitted": "No policy permits it.",
    "policy_error": "A policy could not be evaluated, so nothing is allowed.",
    "bad_value": "The value of {} is missing, or not of the type that the policy set declares.",
    "provider_failed": "The context provider {} failed, so nothing is allowed.",
    "erased": "The intent, its actor or the facts about a resource were erased.",
    "held": "The subject, or someone who shares their data, is under a hold.",
    "stale": "A resource changed after the state that the actor saw.",
    "busy": "Another intent is being carried out on the resource.",
    "outranked": "An intent of higher standing has a contract on the resource.",
    "tie": "An intent of equal standing has a contract on the resource, so a person decides.",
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
    others: tuple[int, ...] = ()
    """Further subjects whose data the action would touch."""


class Matter(NamedTuple):
    """What is to be decided. Before its intent is recorded, there is no case."""

    intent: control.Intent
    actor: int
    call: Call | None
    case: Case | None = None

    @classmethod
    def of(cls, case: Case) -> "Matter":
        return cls(case.body, case.actor, case.call(), case)


class Ruling(NamedTuple):
    answer: Answer
    beaten: tuple[Case, ...] = ()
    """The intents whose contracts give way to this one."""
    actor: Actor = Actor()
    seen: dict[str, Any] | None = None
    """The context in figures, for people who read the decision later."""


def in_words(policies: PolicySet, cause: str, deciding: tuple[str, ...]) -> str:
    if cause == "policy":
        return " ".join(map(policies.reason, deciding))
    return WORDS.get(cause, cause).format(*deciding)


def _deny(cause: str, *about: str) -> Ruling:
    return Ruling(Answer("deny", cause, about))


def decide(journal: Journal, policies: PolicySet, matter: Matter, stage: Stage, time: int, inputs: Inputs) -> Ruling:
    intent, case, call = matter.intent, matter.case, matter.call
    if case and stage == "approval":
        if any(not step.body.granted for step in case.each(Approval)):
            return _deny("refused")
        if (escalation := case.escalation()) is None or time >= escalation.expires:
            return _deny("expired")
    name = journal.name(matter.actor) or ""
    if call is None or not isinstance(name, str):
        return _deny("erased")
    if inputs.failed:
        return _deny("provider_failed", inputs.failed)
    actor = context.actor(journal, matter.actor, name)
    if intent.action == APPEND:
        return Ruling(boundary(policies, actor, call.arguments))

    direct = {number: context.dependants(journal, number) for number in intent.resources}
    standings = [
        context.standing(journal, number, called, matter.actor, case.position if case else 0, time, len(direct[number]))
        for number, called in zip(intent.resources, call.resources, strict=True)
    ]
    now = _situation(journal, matter, time, inputs, context.blast_radius(journal, direct))
    resources = [standing.resource for standing in standings] or [Resource()]
    answer = _strictest(
        [
            policies.answer(Question(intent.action, actor, each, now, call.arguments, inputs.signals))
            for each in resources
        ]
    )
    rivals = {s.rival.position: s.rival for s in standings if s.rival and not policies.is_read(intent.action)}

    if any(standing.erased for standing in standings):
        answer = Answer("deny", "erased")
    # No policy can lift this one.
    elif intent.action == FORGET and now.held:
        answer = Answer("deny", "held")
    elif intent.seen is not None and any(standing.version > intent.seen for standing in standings):
        answer = Answer("deny", "stale")
    elif answer.verdict != "deny":
        answer = _strictest([answer, *(_arbitrate(actor, intent.seen, rival, time) for rival in rivals.values())])
    if answer.verdict == "escalate":
        if case and len(case.approvers()) >= answer.quorum:
            answer = Answer("allow", "approved", answer.policies)
        elif not matter.actor:
            answer = Answer("deny", "anonymous", answer.policies)
        elif stage == "redemption":
            answer = answer._replace(verdict="deny", quorum=0)
    seen = {
        "actor": {"kind": actor.kind, "trust": actor.trust},
        "held": now.held or any(each.held for each in resources),
        "blast_radius": now.blast_radius,
        "recent": now.recent,
        "dependants": sum(each.dependants for each in resources),
        "open_contracts": len(rivals),
    }
    return Ruling(answer, tuple(rivals.values()) if answer.verdict == "allow" else (), actor, seen)


def boundary(policies: PolicySet, actor: Actor, arguments: dict[str, Any]) -> Answer:
    """An append is judged on who, what and where alone, and cannot wait for an approval."""
    answer = policies.answer(Question(APPEND, actor, args=arguments))
    return answer._replace(verdict="deny", quorum=0) if answer.verdict == "escalate" else answer


def _situation(journal: Journal, matter: Matter, time: int, inputs: Inputs, blast_radius: int) -> Situation:
    intent, when = matter.intent, moment(time)
    if contract := matter.case and matter.case.last(Contract):
        recent = sum(contract.body.tally) - max(1, len(intent.resources))
    else:
        recent = sum(context.tally(journal, matter.actor, intent.action, time))
    held = any(context.held(journal, subject) for subject in (*intent.subjects, *inputs.others))
    return Situation(intent.purpose, held, blast_radius, recent, time // 1_000_000, when.hour, when.isoweekday())


def _strictest(answers: list[Answer]) -> Answer:
    """The harshest verdict, for the first cause that gave it, with all the policies behind that."""
    worst = max(answers, key=lambda answer: ("allow", "escalate", "deny").index(answer.verdict))
    alike = [answer for answer in answers if answer.verdict == worst.verdict]
    policies = sorted({name for answer in alike if answer.cause == worst.cause for name in answer.policies})
    return worst._replace(policies=tuple(policies), quorum=max(answer.quorum for answer in alike))


def _arbitrate(actor: Actor, seen: int | None, rival: Case, time: int) -> Answer:
    """People before agents, then the more trusted, then whoever saw the newer state."""
    contract = rival.last(Contract)
    if contract is None or rival.status(time) == "running":
        return Answer("deny", "busy")
    ours = (actor.kind == "person", actor.trust, seen or 0)
    theirs = (contract.body.person, contract.body.trust, rival.body.seen or 0)
    if ours == theirs:
        return Answer("escalate", "tie", quorum=1)
    return Answer("allow", "policy") if ours > theirs else Answer("deny", "outranked")
