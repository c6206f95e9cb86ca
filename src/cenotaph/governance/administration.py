"""What decisions rest on: facts about resources, actors' standing, holds and the policy set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

from cenotaph.errors import InputError, NotFoundError
from cenotaph.governance import context, policy
from cenotaph.governance.deciding import Inputs
from cenotaph.governance.declarations import ACTIVATE, DECLARE, OWN
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.gate import Gate, refusal
from cenotaph.governance.intents import Call, Case, Request, reason_text, resource_names
from cenotaph.governance.journal import Entry, Journal
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.policy_files import load_policies
from cenotaph.governance.protocol import Protocol
from cenotaph.governance.questions import resource_name
from cenotaph.governance.succession import require_successor
from cenotaph.log import drafts, names
from cenotaph.log.events import DEFAULT_PURPOSE, Unreadable, moment
from cenotaph.log.view import View
from cenotaph.proofs.control import Dependants, Facts, Hold, Holds, KeyAdded, Registration, Release
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record

_SPARE_RECORDS = 32
"""How much history may lie behind what is in force, before a record sums it up."""


@dataclass(frozen=True, slots=True)
class ActiveHold:
    position: int
    time: datetime
    on: Literal["subject", "resource", "stream", "purpose"]
    name: str | Unreadable
    actor: str | Unreadable | None
    reason: str | Unreadable
    purpose: str | None = None
    """The one purpose that is held, if not all are."""
    review: date | None = None


class Administration:
    """These raise `DeniedError` or `ApprovalPendingError` if they do not go ahead."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._activate = gate.offer(ACTIVATE, _activate)
        self._register = gate.offer(f"{OWN}register", _register)
        self._hold = gate.offer(f"{OWN}hold", _hold)
        self._release = gate.offer(f"{OWN}release", _release)
        release = gate.operations[f"{OWN}release"]
        gate.operations[f"{OWN}release"] = lambda intent: (release(intent), gate.after_release())

    def declare(
        self,
        resource: str,
        *,
        subject: str | Sequence[str] | None,
        kind: str | None = None,
        owner: str | None = None,
        facts: Mapping[str, Any] | None = None,
        depends_on: Sequence[str] = (),
        actor: str | None = None,
        purpose: str = DEFAULT_PURPOSE,
    ) -> int:
        """Record all that is now true of a resource, in place of what was. Return its new version.

        When a resource is gone, declare it with no dependencies, so that it no longer protects them.
        """
        own, needed = resource_name(resource), {resource_name(name): 0 for name in resource_names(depends_on)}
        about, called = drafts.owner(subject, purpose), "" if kind is None else names.code(kind, "kind")
        if own in needed:
            raise InputError("a resource cannot depend on itself")
        if not isinstance(facts, Mapping | None):
            raise InputError("the facts must be a mapping of names to JSON values")

        def record(protocol: Protocol) -> int | Case:
            journal, request = protocol.journal, Request(Call(DECLARE, (own,), {}), actor, *about)
            if protocol.policies.governs_facts and not protocol.permits(request):
                return protocol.propose(request, Inputs())
            by, owner_number = journal.actor(actor), journal.actor(owner)
            keys, _ = journal.seal_for(*about)
            [number], now = journal.resources([own], keys), set(journal.resources(needed, keys))
            last: Entry[Facts] | None = journal.latest(Topic.FACTS_OF.of(number), number)
            before = set(last.body.depends_on if last else ())
            body = Facts(
                number, called, owner_number, *(tuple(sorted(each)) for each in (now, now - before, before - now))
            )
            version = journal.add(body, actor=by, keys=keys, content=dict(facts or {})).record.position
            for each in body.unlinked:
                live, read = context.links(journal, each)
                if read > len(live) + _SPARE_RECORDS:
                    journal.add(Dependants(each, tuple(sorted(live))))
            return version

        if isinstance(outcome := self._gate.run(record), Case):
            raise refusal(self._gate.describe(outcome.position))
        return outcome

    def policies(self) -> PolicySet:
        """The active set."""
        return context.active_policies(self._gate.journal()[0])

    def activate(self, policies: PolicySet | str | Path, *, actor: str | None, reason: str | None = None) -> Proposal:
        """Put a policy set in force: a folder, the name of a shipped set, or one that is loaded."""
        found = policies if isinstance(policies, PolicySet) else load_policies(policies)
        journal, now = self._gate.journal()
        require_successor(journal, found, now)
        arguments = {"digest": found.digest.hex(), "source": found.source}
        return self._activate(Request.own("activate", arguments, actor, (), reason or None))

    def register(
        self,
        name: str,
        kind: Literal["person", "agent"],
        *,
        actor: str | None,
        trust: int = 0,
        roles: Sequence[str] = (),
    ) -> Proposal:
        """Say what an actor is. People outrank agents, and among equals the higher `trust`, from 0 to 100, wins."""
        if kind not in ("person", "agent") or type(trust) is not int or not 0 <= trust <= 100 or isinstance(roles, str):
            raise InputError("an actor is a person or an agent, with a trust from 0 to 100 and a list of roles")
        arguments = {"kind": kind, "trust": trust, "roles": sorted(names.code(role, "role") for role in roles)}
        return self._register(Request.own("register", arguments, actor, (names.subject(name, "actor"),), None))

    def place_hold(
        self,
        subject: str | None = None,
        *,
        resource: str | None = None,
        stream: str | None = None,
        purpose: str | None = None,
        review: date | None = None,
        reason: str,
        actor: str | None,
    ) -> int:
        """Keep data from being removed, or a resource from being changed. Return the hold's position.

        A hold is on a subject, a stream, a resource or a purpose, or on one purpose of one subject.
        `review` is a reminder: no hold ends by itself.
        """
        given: dict[names.Kind, str | None] = {"subject": subject, "stream": stream, "resource": resource}
        named = [kind for kind, name in given.items() if name is not None]
        if len(named) + (purpose is not None and subject is None) != 1:
            raise InputError("a hold is on one subject, stream, resource or purpose, or on one purpose of a subject")
        if review is not None and type(review) is not date:
            raise InputError("the review must be a date")
        subjects = () if subject is None else (names.subject(subject),)
        resources = () if resource is None else (resource_name(resource),)
        streams = () if stream is None else (names.text(stream, "stream"),)
        view, target = self._gate.log.view(), 0
        # A misspelt name would leave the real one unprotected, and look as if it were.
        for kind in named:
            if (entry := view.entry(kind, (*subjects, *resources, *streams)[0])) is None:
                raise NotFoundError(f"there is no such {kind}")
            target = entry.position
        if purpose is not None:
            _require_purpose(view, names.code(purpose, "purpose"), target)
        terms = {"stream": target if stream else None, "purpose": purpose, "review": review and review.isoformat()}
        arguments = {name: value for name, value in terms.items() if value}
        done = self._hold(Request.own("hold", arguments, actor, subjects, reason_text(reason), resources))
        # The hold is the record between the redemption and the outcome.
        return done.story[-1].position - 1

    def release_hold(self, hold: int, *, reason: str, actor: str | None) -> Proposal:
        """End a hold, and finish the erasures that it kept."""
        found = next((each for each in self.holds(hold - 1, 1) if each.position == hold), None)
        if found is None:
            raise NotFoundError(f"there is no hold at position {hold}, or it was released")
        called = (found.name,) if isinstance(found.name, str) else ()
        subjects, resources = (called if found.on == on else () for on in ("subject", "resource"))
        done = self._release(Request.own("release", {"hold": hold}, actor, subjects, reason_text(reason), resources))
        self._gate.after_release()
        return done

    def holds(self, after: int = 0, limit: int | None = None) -> list[ActiveHold]:
        """The holds in force, oldest first. `after` is a position."""
        journal, _ = self._gate.journal()
        wanted = [at for at in context.hold_positions(journal, Topic.HOLD_ON.of())[0] if at > after][:limit]
        entries, view = journal.get_all(wanted, Hold), journal.view
        called = view.labels([hold.target for _, hold in entries if hold.target and hold.on != "subject"])
        called |= view.names_of([hold.target for _, hold in entries if hold.on == "subject"])
        view.prepare([record for record, _ in entries])
        return [_described(journal, *entry, called.get(entry.body.target, entry.body.purpose)) for entry in entries]


def _described(journal: Journal, record: Record, hold: Hold, name: str | Unreadable | None) -> ActiveHold:
    by, reason = journal.name(record.shape.actor), journal.content(record)
    return ActiveHold(record.position, moment(record.time), hold.on, name or "", by, reason, hold.purpose, hold.review)


def _require_purpose(view: View, purpose: str, subject: int) -> None:
    if subject:
        used = (key.purpose for key in view.state.linked_keys(subject))
    else:
        used = (view.state.body(record, KeyAdded).purpose for record in view.records.scan(type=KeyAdded.kind))
    if purpose not in used:
        raise NotFoundError(f"nothing was recorded{' about them' * bool(subject)} for the purpose {purpose}")


def _activate(protocol: Protocol, case: Case) -> None:
    protocol.activate(policy.parse(case.given("arguments")["source"]), case)


def _register(protocol: Protocol, case: Case) -> None:
    journal, given = protocol.journal, case.given("arguments")
    body = Registration(case.body.subjects[0], given["kind"], given["trust"], tuple(given["roles"]))
    journal.add(body, actor=case.actor, cause=case.record)
    require_successor(journal, protocol.policies, protocol.time)


def _hold(protocol: Protocol, case: Case) -> None:
    journal, intent, terms = protocol.journal, case.body, case.given("arguments")
    [target] = intent.subjects or intent.resources or [terms.get("stream", 0)]
    body = Hold(
        "subject" if intent.subjects else "resource" if intent.resources else "stream" if target else "purpose",
        target,
        context.held(journal, target) + 1,
        terms.get("purpose"),
        date.fromisoformat(terms["review"]) if "review" in terms else None,
    )
    journal.add(body, actor=case.actor, cause=case.record, keys=case.keys, content=case.given("reason"))


def _release(protocol: Protocol, case: Case) -> None:
    journal = protocol.journal
    record, hold = journal.get(case.given("arguments")["hold"], Hold)
    in_force = context.hold_positions(journal, Topic.HOLD_ON.of(hold.target))[0]
    # Two people may each have asked for it.
    if record.position in in_force:
        journal.add(Release(record.position, hold.target, len(in_force) - 1), actor=case.actor, cause=case.record)
    live, read = context.hold_positions(journal, Topic.HOLD_ON.of())
    if read > 2 * len(live) + _SPARE_RECORDS:
        journal.add(Holds(tuple(live)))
