"""The check that a change leaves somebody able to change the policies again."""

from collections.abc import Iterator

from cenotaph.errors import InputError
from cenotaph.governance import actors, context
from cenotaph.governance.declarations import ACTIVATE, APPROVE
from cenotaph.governance.journal import Journal
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.questions import Actor, Question
from cenotaph.log.drafts import GOVERNANCE
from cenotaph.proofs.fold import Topic

_STRANGER = Actor()
"""Anyone who is neither registered nor named in a policy. There are as many of them as a quorum needs."""


def require_successor(journal: Journal, policies: PolicySet, time: int) -> None:
    now = context.situation(GOVERNANCE, time)

    def may_approve(actor: Actor) -> bool:
        return policies.answer(Question(APPROVE, actor, now=now, args={"action": ACTIVATE})).verdict == "allow"

    for actor in _candidates(journal, policies, time):
        answer = policies.answer(Question(ACTIVATE, actor, now=now))
        if answer.verdict == "allow":
            return
        if answer.verdict == "escalate" and (
            may_approve(_STRANGER)
            or len({each for each in _candidates(journal, policies, time) if each != actor and may_approve(each)})
            >= answer.quorum
        ):
            return
    raise InputError(
        f"the policy set could then never be replaced: nobody could get {ACTIVATE} allowed and approved. "
        "Register the actors that it needs first"
    )


def _candidates(journal: Journal, policies: PolicySet, time: int) -> Iterator[Actor]:
    yield _STRANGER
    for name in policies.actors:
        entry = journal.view.entry("subject", name)
        yield actors.actor(journal, entry.position if entry else 0, name, time)
    for _, registration in journal.backwards(Topic.ACTOR.of()):
        if isinstance(called := journal.name(registration.subject), str):
            yield actors.actor(journal, registration.subject, called, time)
