"""`store.governance.tokens`: who may use the service. The log holds a token's digest, and never the token."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple, cast
from uuid import UUID

from msgspec.structs import replace

from cenotaph import files
from cenotaph.errors import (
    ApprovalPendingError,
    AuthenticationError,
    ConflictError,
    InputError,
    NotFoundError,
    SubjectErasedError,
    UnavailableError,
)
from cenotaph.governance import actors, context
from cenotaph.governance.declarations import LONGEST_APPROVAL_SECONDS, OWN, SERVICE
from cenotaph.governance.gate import Gate
from cenotaph.governance.intents import Case, Request
from cenotaph.governance.journal import Drafting, Entry, Journal
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.protocol import Protocol
from cenotaph.governance.questions import Actor, Answer, Question
from cenotaph.log import names
from cenotaph.log.batch import Batch
from cenotaph.log.events import DEFAULT_PURPOSE, Erased, Unreadable, moment
from cenotaph.proofs.control import Access, Credential, Withdrawal
from cenotaph.proofs.fold import Topic

Kind = Literal["person", "agent"]
Status = Literal["active", "expired", "revoked", "erased"]

ROLES = ("writer", "reader", "officer", "approver", "auditor", "admin")
PREFIX = "cnt_"
DEFAULT_DAYS, MAX_DAYS = 90, 730
UNKNOWN = "the token is unknown, expired or revoked"

_DAY = 86_400 * 10**6
_LOGIN = LONGEST_APPROVAL_SECONDS * 10**6
"""What a provider said has to outlast any wait for approval, after which the intent is decided again."""


@dataclass(frozen=True, slots=True)
class Issued:
    secret: str = field(repr=False)
    """The token. It cannot be shown again."""
    id: str
    status: Literal["active", "awaiting_approval"]
    intent: UUID


@dataclass(frozen=True, slots=True)
class Token:
    id: str
    holder: str | Unreadable
    kind: Kind
    roles: tuple[str, ...]
    created: datetime
    expires: datetime
    status: Status


class Holder(NamedTuple):
    """Someone who has shown a credential. `actor` has the roles of that credential alone."""

    actor: Actor
    credential: Credential
    policies: PolicySet

    def answer(self, permission: str) -> Answer:
        now = context.situation(DEFAULT_PURPOSE, time.time_ns() // 1000)
        return self.policies.answer(Question(f"{SERVICE}.{permission}", self.actor, now=now))


def digest_of(token: str) -> bytes:
    return sha256(names.to_bytes(token)).digest()


def tenant_of(token: str) -> str:
    return token.removeprefix(PREFIX).rpartition("_")[0]


def usual_kind(roles: Sequence[str]) -> Kind:
    """Whoever writes, and at most reads besides, is taken for a program."""
    return "agent" if "writer" in roles and set(roles) <= {"writer", "reader"} else "person"


def _id(digest: bytes) -> str:
    return digest[:8].hex()


class Tokens:
    def __init__(self, gate: Gate, folder: Path, checkpoint: Callable[[], object]) -> None:
        """`folder` is in the ledger, which no restore takes back. It has an empty file for each unrevoked token."""
        self._gate, self._folder, self._checkpoint = gate, folder, checkpoint
        self._issue = {name: gate.offer(OWN + name, self._add) for name in ("issue", "delegate")}
        self._withdraw = gate.offer(f"{OWN}withdraw", self._remove)
        withdraw = gate.operations[f"{OWN}withdraw"]
        gate.operations[f"{OWN}withdraw"] = lambda intent: (withdraw(intent), checkpoint())

    def issue(
        self,
        name: str,
        roles: Sequence[str],
        *,
        actor: str | None,
        kind: Kind | None = None,
        days: int = DEFAULT_DAYS,
        delegated: bool = False,
    ) -> Issued:
        """Make a token for `name`. One that awaits approval works from the moment that it is granted.

        With `delegated`, as through the service, `actor` is held to be able to act as `name` while the token lasts.
        """
        if isinstance(roles, str) or not roles:
            raise InputError("give a token a list of roles, with at least one")
        if kind not in (None, "person", "agent") or type(days) is not int or not 1 <= days <= MAX_DAYS:
            raise InputError(f"a token is for a person or an agent, and lasts from 1 to {MAX_DAYS} days")
        name, codes = names.subject(name, "holder"), sorted({names.code(role, "role") for role in roles})
        journal, now = self._gate.journal()
        policies, entry = context.active_policies(journal), journal.view.entry("subject", name)
        policies.require_service()
        known = actors.actor(journal, entry.position if entry else 0, name, now)
        kind = kind or (usual_kind(codes) if known.kind == "unknown" else known.kind)
        _require_kind(known, kind)
        _require_roles(policies, codes)
        secret = f"{PREFIX}{self._gate.log.tenant}_{secrets.token_hex(32)}"
        digest, action = digest_of(secret), "delegate" if delegated else "issue"
        arguments = {"kind": kind, "roles": codes, "days": days, "digest": digest.hex()}
        try:
            done = self._issue[action](Request.own(action, arguments, actor, [name]))
        except ApprovalPendingError as pending:
            return Issued(secret, _id(digest), "awaiting_approval", cast(UUID, pending.intent))
        return Issued(secret, _id(digest), "active", done.id)

    def _add(self, protocol: Protocol, case: Case) -> None:
        journal, given, [subject] = protocol.journal, case.given("arguments"), case.body.subjects
        _require_kind(actors.actor(journal, subject, "", protocol.time), given["kind"])
        delegated = case.body.action == f"{OWN}delegate"
        sponsors = actors.behind(journal, [case.actor], case.record.time) - {0, subject} if delegated else set()
        digest, expires = bytes.fromhex(given["digest"]), protocol.time + given["days"] * _DAY
        body = Credential(subject, given["kind"], tuple(given["roles"]), expires, digest, tuple(sorted(sponsors)))
        journal.add(body, actor=case.actor, cause=case.record)
        self._note(digest, Path.touch)

    def revoke(self, token: str, *, actor: str | None) -> None:
        """End the token with this id, in every process at once. If this is interrupted, call it again."""
        found = (each for each in _tokens(self._gate.journal()[0]) if _id(each[0].body.digest) == token.strip())
        entry, revoked = next(found, (None, False))
        if entry is None:
            raise NotFoundError("there is no token with that id")
        if not revoked:
            self._withdraw(Request.own("withdraw", {"token": entry.record.position}, actor))
        # A database that goes back behind a checkpoint is noticed, and serves nothing until it is reconciled.
        self._checkpoint()

    def _remove(self, protocol: Protocol, case: Case) -> None:
        token = protocol.journal.get(case.given("arguments")["token"], Credential).body
        protocol.journal.add(Withdrawal(token.subject, token.digest), actor=case.actor, cause=case.record)
        self._note(token.digest, lambda file: file.unlink(missing_ok=True))

    def _note(self, digest: bytes, change: Callable[[Path], None]) -> None:
        try:
            self._folder.mkdir(exist_ok=True)
            change(self._folder / digest.hex())
            files.sync(self._folder)
        except OSError as error:
            raise UnavailableError(f"the ledger at {self._folder} cannot be used: {error.strerror}") from None

    def reconcile(self, batch: Batch) -> None:
        """After a restore, revoke each token that the ledger does not vouch for."""
        for (_, token), revoked in _tokens(Drafting(batch)):
            if not (revoked or (self._folder / token.digest.hex()).exists()):
                batch.chain.control(Withdrawal(token.subject, token.digest))

    def list(self) -> Sequence[Token]:
        """Every token that was issued, oldest first."""
        journal, now = self._gate.journal()
        found, issued = [], [*_tokens(journal)]
        called = _names(journal, {entry.body.subject for entry, _ in issued})
        for (record, token), revoked in issued:
            name = called[token.subject]
            status: Status = "expired" if now >= token.expires else "active" if isinstance(name, str) else "erased"
            period = moment(record.time), moment(token.expires)
            found.append(
                Token(_id(token.digest), name, token.actor_kind, token.roles, *period, "revoked" if revoked else status)
            )
        return found[::-1]

    def holder(self, digest: bytes, subject: int = 0) -> Holder:
        """Who has the token with this digest, or with none, the subject as their identity provider last had them.

        All that can change the answer is signed, so within one view it costs one statement.
        """
        memo, key = self._gate.log.view().memo, (Holder, digest or subject)
        if key not in memo:
            journal, now = self._gate.journal()
            entry = journal.latest(Topic.TOKEN.of(digest)) if digest else actors.papers(journal, subject).login
            if entry is None or not isinstance(credential := entry.body, Credential):
                raise AuthenticationError(UNKNOWN)
            if not isinstance(name := _names(journal, [credential.subject])[credential.subject], str):
                raise AuthenticationError(UNKNOWN)
            known = actors.actor(journal, credential.subject, name, now)
            actor = Actor(name, known.kind, known.trust, credential.roles)
            memo[key] = Holder(actor, credential, context.active_policies(journal))
        found: Holder = memo[key]
        if time.time_ns() // 1000 >= found.credential.expires:
            raise AuthenticationError(UNKNOWN)
        return found

    def admit(self, name: str, kind: Kind, roles: tuple[str, ...]) -> Holder:
        """Someone whom the identity provider vouches for. What it says goes on the record daily, and as it changes."""

        def current(login: Credential, now: int) -> bool:
            return (login.actor_kind, login.roles) == (kind, roles) and login.expires > now + _LOGIN

        def record(protocol: Protocol) -> int:
            subject = protocol.journal.actor(name)
            login = actors.papers(protocol.journal, subject).login
            if not (login and current(login.body, protocol.time)):
                protocol.journal.add(Credential(subject, kind, roles, protocol.time + _LOGIN + _DAY), actor=subject)
            return subject

        entry = self._gate.log.view().entry("subject", name)
        with suppress(AuthenticationError):
            if entry and current((found := self.holder(b"", entry.position)).credential, time.time_ns() // 1000):
                return found
        try:
            found = self.holder(b"", self._gate.run(record))
        except SubjectErasedError:
            raise AuthenticationError("the token's holder was forgotten: an officer has to readmit them") from None
        # Another of their tokens may have said something else a moment later.
        return found._replace(
            actor=replace(found.actor, roles=roles, kind="agent" if kind == "agent" else found.actor.kind)
        )

    def record_read(self, name: str, what: str, positions: Iterable[int]) -> None:
        body = Access(names.code(what, "kind of read"), tuple(sorted(set(positions))))
        self._gate.run(lambda protocol: protocol.journal.add(body, actor=protocol.journal.actor(name)))


def _tokens(journal: Journal) -> Iterator[tuple[Entry[Credential], bool]]:
    """Newest first, each with whether it was revoked."""
    revoked = set()
    for entry in journal.backwards(Topic.TOKEN.of()):
        if isinstance(entry.body, Withdrawal):
            revoked.add(entry.body.digest)
        else:
            yield entry, entry.body.digest in revoked


def _names(journal: Journal, subjects: Collection[int]) -> dict[int, str | Unreadable]:
    """A hold can keep the name of someone who was forgotten. It does not keep their credentials."""
    called = journal.view.names_of(subjects)
    gone = journal.view.forgotten(name for name in called.values() if isinstance(name, str))
    return {subject: Erased() if name in gone else name for subject, name in called.items()}


def _require_kind(known: Actor, kind: str) -> None:
    if known.kind not in ("unknown", kind):
        raise ConflictError(
            f"that name is known as {'an agent' if known.kind == 'agent' else 'a person'}: "
            "choose another, or revoke their tokens and change their registration"
        )


def _require_roles(policies: PolicySet, roles: Sequence[str]) -> None:
    """A misspelt role would otherwise show only when the token is first refused."""
    if unknown := [role for role in roles if f'"{role}"' not in policies.text]:
        raise InputError(f"no policy names the role {unknown[0]}. The shipped roles are {', '.join(ROLES)}")
