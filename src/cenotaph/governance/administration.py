"""What decisions rest on: facts about resources, actors' standing, holds and the policy set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from cenotaph.errors import InputError, NotFoundError
from cenotaph.governance import context, policy
from cenotaph.governance.declarations import OWN
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.gate import Gate
from cenotaph.governance.intents import Call, Case, Request, reason_text, resource_names
from cenotaph.governance.journal import Entry, Journal
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.protocol import Protocol
from cenotaph.log import drafts, names
from cenotaph.log.drafts import GOVERNANCE
from cenotaph.log.events import DEFAULT_PURPOSE, Unreadable, moment
from cenotaph.proofs.control import Facts, Hold, Registration, Release
from cenotaph.proofs.fold import Topic


@dataclass(frozen=True, slots=True)
class ActiveHold:
    position: int
    time: datetime
    on: Literal["subject", "resource"]
    name: str | Unreadable
    actor: str | Unreadable | None
    reason: str | Unreadable


class Administration:
    """All but `declare` are governed. They raise `DeniedError` or `ApprovalPendingError` if they do not go ahead."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._activate = gate.offer(f"{OWN}activate", _activate)
        self._register = gate.offer(f"{OWN}register", _register)
        self._hold = gate.offer(f"{OWN}hold", _hold)
        self._release = gate.offer(f"{OWN}release", _release)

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
        own, needed = resource_names([resource]), resource_names(depends_on)
        about, called = drafts.owner(subject, purpose), "" if kind is None else names.code(kind, "kind")
        if resource in needed:
            raise InputError("a resource cannot depend on itself")

        def record(protocol: Protocol) -> int:
            journal = protocol.journal
            by, owner_number = journal.actor(actor), journal.actor(owner)
            keys, _ = journal.seal_for(*about)
            [number], now = journal.resources(own, keys), set(journal.resources(needed, keys))
            last: Entry[Facts] | None = journal.latest(Topic.FACTS_OF.of(number))
            before = set(last.body.depends_on if last else ())
            body = Facts(
                number, called, owner_number, *(tuple(sorted(each)) for each in (now, now - before, before - now))
            )
            return journal.add(body, actor=by, keys=keys, content=dict(facts or {})).record.position

        return self._gate.run(record)

    def policies(self) -> PolicySet:
        """The active set."""
        return context.active_policies(self._gate.journal()[0])

    def activate(self, policies: PolicySet | str | Path, *, actor: str | None, reason: str | None = None) -> Proposal:
        """Put a policy set in force: a folder, the name of a shipped set, or one that is loaded."""
        found = policies if isinstance(policies, PolicySet) else policy.load_policies(policies)
        if not found.can_be_replaced:
            raise InputError(f"no policy of this set permits {OWN}activate, so it could never be replaced")
        arguments = {"digest": found.digest.hex(), "source": found.source}
        return self._activate(_request("activate", arguments, actor, (), reason))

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
        return self._register(_request("register", arguments, actor, (names.subject(name, "actor"),), None))

    def place_hold(
        self, subject: str | None = None, *, resource: str | None = None, reason: str, actor: str | None
    ) -> int:
        """Stop a subject from being forgotten, or a resource from being changed. Return the hold's position."""
        if (subject is None) == (resource is None):
            raise InputError("a hold is on one subject or on one resource")
        subjects = () if subject is None else (names.subject(subject),)
        view = self._gate.log.view()
        # A misspelt name would leave the real one unprotected, and look as if it were.
        if not (view.entry("subject", subjects[0]) if subjects else view.entry("resource", str(resource))):
            raise NotFoundError(f"there is no such {'subject' if subjects else 'resource'}")
        arguments = {} if subjects else {"resource": resource}
        done = self._hold(_request("hold", arguments, actor, subjects, reason_text(reason)))
        # The hold is the record between the redemption and the outcome.
        return done.story[-1].position - 1

    def release_hold(self, hold: int, *, reason: str, actor: str | None) -> Proposal:
        found = next((each for each in self.holds() if each.position == hold), None)
        if found is None:
            raise NotFoundError(f"there is no hold at position {hold}, or it was released")
        subjects = (found.name,) if found.on == "subject" and isinstance(found.name, str) else ()
        return self._release(_request("release", {"hold": hold}, actor, subjects, reason_text(reason)))

    def holds(self) -> list[ActiveHold]:
        journal, _ = self._gate.journal()
        return [_described(journal, entry) for entry in context.holds(journal, Topic.HOLD_ON.of())]


def _request(
    name: str, arguments: dict[str, Any], actor: str | None, subjects: tuple[str, ...], reason: str | None
) -> Request:
    return Request(
        Call.of(OWN + name, (), arguments), actor, subjects, GOVERNANCE, None, reason and reason_text(reason)
    )


def _described(journal: Journal, entry: Entry[Hold]) -> ActiveHold:
    record, hold = entry
    name = journal.view.labels([hold.target])[hold.target]
    return ActiveHold(
        record.position, moment(record.time), hold.on, name, journal.name(record.shape.actor), journal.content(record)
    )


def _activate(protocol: Protocol, case: Case) -> None:
    protocol.activate(policy.parse(case.content()["arguments"]["source"]), case)


def _register(protocol: Protocol, case: Case) -> None:
    given = case.content()["arguments"]
    body = Registration(case.body.subjects[0], given["kind"], given["trust"], tuple(given["roles"]))
    protocol.journal.add(body, actor=case.actor, cause=case.record)


def _hold(protocol: Protocol, case: Case) -> None:
    journal, content = protocol.journal, case.content()
    if case.body.subjects:
        body = Hold("subject", case.body.subjects[0])
    else:
        body = Hold("resource", journal.resources((content["arguments"]["resource"],), case.keys)[0])
    journal.add(body, actor=case.actor, cause=case.record, keys=case.keys, content=content["reason"])


def _release(protocol: Protocol, case: Case) -> None:
    hold = protocol.journal.get(case.content()["arguments"]["hold"], Hold)
    protocol.journal.add(Release(hold.record.position, hold.body.target), actor=case.actor, cause=case.record)
