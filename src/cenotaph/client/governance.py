"""`client.governance`. The actor of every intent, approval and hold is the token's holder."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any
from uuid import UUID

from msgspec import Meta, Struct

from cenotaph.client import log
from cenotaph.client.connection import Connection
from cenotaph.client.events import Code, Strict, Subject
from cenotaph.client.operations import Operation, Part, remote
from cenotaph.client.wire import Time
from cenotaph.errors import InputError
from cenotaph.governance.credentials import Tokens
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.front import Governance
from cenotaph.governance.gating import Gating, Ref, checked
from cenotaph.governance.intents import Call, Intent, Request
from cenotaph.governance.tasks import Identity, Task
from cenotaph.log.events import DEFAULT_PURPOSE

Contract = Annotated[str, Meta(pattern=r"^[\x00-\x7f]*$", description="A JWT.")]

_ANYONE_CONCERNED = "propose approve privacy audit read"


class NewIntent(Strict):
    """What the caller would like to do. If a resource changed after the position `seen`, the intent is stale.

    No tombstone may follow `derived_at`, as in an append.
    """

    action: Code
    subject: Subject
    resources: list[str] = []  # noqa: RUF012 - msgspec copies it
    arguments: dict[str, Any] = {}  # noqa: RUF012
    purpose: Code = DEFAULT_PURPOSE
    seen: int | None = None
    reason: str | None = None
    derived_at: int | None = None


class NewIntents(Strict):
    intents: list[NewIntent]


class Wait(Strict):
    timeout: log.Seconds = 0


class Redeem(Strict):
    """A contract, and exactly the call that it was issued for."""

    contract: Contract
    action: Code
    resources: list[str] = []  # noqa: RUF012
    arguments: dict[str, Any] = {}  # noqa: RUF012


class Started(Struct):
    """The contract is used up. Do the work, and then report its outcome."""

    intent: UUID
    expires: Time


class Outcome(Strict):
    """`error` names the kind of failure, and is null for a success. `result` is sealed as the intent is.

    Anyone but the intent's actor must give its `contract`, which may have expired by now.
    """

    error: Code | None = None
    result: Any = None
    contract: Contract | None = None


PROPOSE = Operation(
    "governance.propose",
    "POST /intents",
    "propose",
    "Record an intent and decide it. A denial is an answer, and not an error: look at `status`.",
    NewIntent,
    Proposal,
)
PROPOSE_ALL = Operation(
    "governance.propose_all",
    "POST /intents/batch",
    "propose",
    "Propose several intents in one transaction. Each is decided on what the ones before it did.",
    NewIntents,
    list[Proposal],
)
BEGIN = Operation(
    "governance.begin",
    "POST /intents/begin",
    "propose",
    "Propose and redeem in one transaction. If it is denied or awaits approval, the error names the intent.",
    NewIntent,
    Started,
)
WAIT = Operation(
    "governance.wait",
    "POST /intents/{intent}/wait",
    "propose approve privacy",
    "Wait until an intent is decided, or for `timeout` seconds. An approved intent becomes `allowed` here.",
    Wait,
    Proposal,
    safe=True,
    shows="intents",
)
REDEEM = Operation(
    "governance.redeem",
    "POST /contracts/redeem",
    "propose",
    "Use a contract up, if the policy still allows the call. Whoever holds it may, once.",
    Redeem,
    Started,
)
REDEEM_OWN = Operation(
    "governance.redeem_own",
    "POST /intents/{intent}/redeem",
    "propose",
    "Redeem an allowed intent of your own, without fetching its contract.",
    None,
    Started,
)
FINISH = Operation(
    "governance.finish", "POST /intents/{intent}/outcome", "propose", "Record how the work ended.", Outcome, safe=True
)


class RemoteTokens(Part):
    path = "governance.tokens"

    issue = remote(
        Tokens.issue,
        "POST /tokens",
        "administer",
        "Make a token. Its `secret` is shown only this once. If it awaits approval, it works once that is granted.",
        fixed={"delegated": True},
    )
    list = remote(
        Tokens.list, "GET /tokens", "administer", "List every token that was issued, oldest first.", shows="tokens"
    )
    revoke = remote(
        Tokens.revoke, "POST /tokens/revoke", "administer", "End the token with this id, on every replica.", safe=True
    )


class RemoteGovernance(Part, Gating):
    path = "governance"

    explain = remote(
        Governance.explain,
        "GET /intents/{intent}",
        _ANYONE_CONCERNED,
        "Show where an intent stands, and its story. Its own actor, approvers and officers see all of it. "
        "For auditors and readers, names, arguments, reasons and results are withheld.",
        shows="intents",
    )
    approvals = remote(
        Governance.approvals,
        "GET /approvals",
        _ANYONE_CONCERNED,
        "List the intents that await approval, oldest first. A writer gets its own, and an auditor gets outlines.",
        shows="intents",
    )
    grant = remote(
        Governance.grant,
        "POST /intents/{intent}/grant",
        "approve",
        "Approve an intent. One of Cenotaph's own operations is carried out as soon as it has its quorum.",
        slow=True,
        shows="intents",
    )
    deny = remote(
        Governance.deny, "POST /intents/{intent}/deny", "approve", "Refuse an intent, which ends it.", shows="intents"
    )
    revoke = remote(
        Governance.revoke,
        "POST /intents/{intent}/revoke",
        "propose approve privacy",
        "End an unused contract, or an intent that is waiting. A writer may end its own, and an officer the desk's. "
        "Only an approver may end any other, or an overdue task.",
        shows="intents",
    )
    contract = remote(
        Governance.contract,
        "POST /intents/{intent}/contract",
        "propose",
        "Get the signed contract of an allowed intent of your own.",
        member="contract",
        safe=True,
    )
    holds = remote(Governance.holds, "GET /holds", "privacy", "List the holds in force.", shows="holds")
    place_hold = remote(
        Governance.place_hold,
        "POST /holds",
        "privacy",
        "Place a hold. It is on a subject, a stream, a resource or a purpose, or on one purpose of one subject.",
        member="hold",
    )
    release_hold = remote(
        Governance.release_hold,
        "POST /holds/{hold}/release",
        "privacy",
        "Release a hold. The erasures that it kept are then finished.",
        slow=True,
    )
    declare = remote(
        Governance.declare,
        "POST /resources",
        "declare",
        "Record all that is now true of a resource, in place of what was.",
        member="version",
    )
    register = remote(
        Governance.register,
        "POST /actors",
        "administer",
        "Say whether an actor is a person or an agent, and its trust.",
    )

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.tokens = RemoteTokens(connection)

    def position(self) -> int:
        """The end of the log. Take it before looking at the world, and give it as the intent's `seen`."""
        head: log.Head = self._connection.call(log.HEAD)
        return head.position

    def _new(self, request: Request) -> NewIntent:
        self._connection.require_own(request.actor)
        (action, resources, arguments), subject = request.call, list(request.subjects) or None
        return NewIntent(
            action,
            subject,
            list(resources),
            arguments,
            request.purpose,
            request.seen,
            request.reason,
            request.derived_at,
        )

    def propose(self, intent: Intent) -> Proposal:
        done: Proposal = self._connection.call(PROPOSE, self._new(checked(intent)))
        return done

    def propose_all(self, intents: Iterable[Intent]) -> list[Proposal]:
        return list(self._connection.call(PROPOSE_ALL, NewIntents([self._new(checked(each)) for each in intents])))

    def wait(self, intent: Ref, timeout: float | None = None) -> Proposal:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            seconds = max(0.0, min(deadline - time.monotonic(), self._connection.longest_wait))
            proposal: Proposal = self._connection.call(WAIT, Wait(seconds), intent=intent)
            if proposal.status != "awaiting_approval" or time.monotonic() >= deadline:
                return proposal

    def redeem(
        self,
        token: str,
        action: str,
        *,
        resources: Sequence[str] = (),
        arguments: Mapping[str, Any] | None = None,
        identity: Identity | None = None,
    ) -> Task:
        call = Call.of(action, resources, arguments or {})
        started = self._connection.call(REDEEM, Redeem(token, call.action, list(call.resources), call.arguments))
        return self._task(started, token, identity)

    def _begin(self, request: Request, identity: Identity | None) -> Task:
        return self._task(self._connection.call(BEGIN, self._new(request)), None, identity)

    def _redeem(self, position: int, identity: Identity | None) -> Task:
        return self._task(self._connection.call(REDEEM_OWN, intent=position), None, identity)

    def _task(self, started: Started, contract: str | None, identity: Identity | None) -> Task:
        def record(error: str | None, result: Any) -> None:
            try:
                self._connection.call(FINISH, Outcome(error, result, contract), intent=started.intent)
            except InputError:
                # As in a store, a result that cannot be kept does not cost the outcome.
                self._connection.call(FINISH, Outcome(error, None, contract), intent=started.intent)

        return Task(started.intent, started.expires, record, identity)
