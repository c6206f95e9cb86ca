"""Control records: clear bodies of numbers, ids and digests, which an auditor reads without any key."""

from datetime import date
from typing import Annotated, ClassVar, Literal

import msgspec

from cenotaph.errors import FormatError
from cenotaph.proofs.record import MUST_UNDERSTAND, PLAIN_CONTROL, SIGNED_CONTROL, Record

VERSION = 1

Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Body(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    kind: ClassVar[str]
    stream: ClassVar[int] = SIGNED_CONTROL


class Signer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: bytes
    public: bytes


class Signers(Body, frozen=True):
    """The keys that sign from here on."""

    kind: ClassVar[str] = "$signers"
    authority: Signer
    checkpoint: Signer


class Genesis(Signers, frozen=True):
    kind: ClassVar[str] = "$genesis"
    format: int
    store: bytes
    tenant: str
    naming_key: bytes


class KeyAdded(Body, frozen=True):
    """A key for one subject and purpose; subject 0 is the tenant. The part holds the subject's name.

    A subject's number is the position of their first key, and that record carries `lookup`.
    """

    kind: ClassVar[str] = "$key"
    stream: ClassVar[int] = PLAIN_CONTROL
    key: bytes
    subject: int
    purpose: str
    lookup: bytes | None = None
    provisional: bool = False
    """Whether the subject stands in for people who are not named yet."""


class Named(Body, frozen=True):
    """A stream, a resource or a string-valued id. The part holds the name, and a stream's number is this position."""

    kind: ClassVar[str] = "$name"
    stream: ClassVar[int] = PLAIN_CONTROL
    of: str
    lookup: bytes


class Removal(Body, frozen=True):
    """A tombstone. From this record on, nobody reads or writes what it lists."""

    kind: ClassVar[str] = "$removal"
    cause: str
    events: int
    subjects: tuple[int, ...] = ()
    keys: tuple[bytes, ...] = ()
    parts: tuple[tuple[bytes, int], ...] = ()
    """Record id and part index, for parts that go although their keys stay."""
    lookups: tuple[bytes, ...] = ()
    """The ids of the records whose directory entries go."""
    approvers: tuple[int, ...] = ()
    kept: int = 0
    """How many events a hold or a minimum period left in place."""
    frozen: tuple[bytes, ...] = ()
    """The keys that stay for their sake. What is under them is restricted."""
    about: tuple[Number, ...] = ()
    """Whom it concerns, where it does not take them whole."""
    purposes: tuple[str, ...] = ()
    replaced: tuple[tuple[bytes, Number, Number], ...] = ()
    """Record id, part index, and the position of the `$replacement` that reads give from here on."""
    revised: tuple[bytes, ...] = ()
    """The first key of each of those parts."""
    exports: Number = 0
    recipients: tuple[str, ...] = ()

    @property
    def marked(self) -> tuple[int, ...]:
        """The subjects whose identifiers are refused from here on."""
        return self.subjects or (self.about if self.frozen and not self.purposes else ())


class Completion(Body, frozen=True):
    """A removal was carried out and read back."""

    kind: ClassVar[str] = "$completion"
    removal: Number
    checked: int
    """How many records were read back and found without the removed parts."""
    absent: tuple[bytes, ...] = ()
    """Keys that the key store did not have, and so could not confirm as destroyed."""
    backups_until: int | None = None
    read_models: tuple[str, ...] = ()
    """The users' own tables that reported having applied the removal."""


class Readmission(Body, frozen=True):
    """A forgotten identifier was let in again, as a new subject."""

    kind: ClassVar[str] = "$readmit"
    subject: int


class Abandoned(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    origin: str
    size: int
    root: bytes


class Restore(Body, frozen=True):
    """The database or key store went back in time. Checkpoints from here on have a new origin."""

    kind: ClassVar[str] = "$restore"
    abandoned: Abandoned | None = None
    lost: tuple[bytes, ...] = ()
    """Keys that the log uses and the key store no longer has."""


class Activation(Body, frozen=True):
    """A policy set is in force from here on. The part holds it."""

    kind: ClassVar[str] = "$policy"
    digest: bytes
    boundaries: bool = False
    """Whether appends are put to it."""


class Registration(Body, frozen=True):
    kind: ClassVar[str] = "$actor"
    subject: Number
    actor_kind: Literal["person", "agent"]
    trust: Number = 0
    roles: tuple[str, ...] = ()


class Credential(Body, frozen=True):
    """The service lets a subject in with these roles.

    `digest` is the SHA-256 of an API token. Without one, this is what their identity provider last said of them.
    """

    kind: ClassVar[str] = "$credential"
    subject: Number
    actor_kind: Literal["person", "agent"]
    roles: tuple[str, ...]
    expires: Number
    digest: bytes = b""
    sponsors: tuple[Number, ...] = ()
    """Who else could use the token: whoever had the service issue it, and whoever could act as them."""


class Withdrawal(Body, frozen=True):
    """An API token is revoked."""

    kind: ClassVar[str] = "$withdrawal"
    subject: Number
    digest: bytes


class Access(Body, frozen=True):
    """The service showed personal data to the actor."""

    kind: ClassVar[str] = "$access"
    stream: ClassVar[int] = PLAIN_CONTROL
    what: str
    positions: tuple[Number, ...] = ()


class Hold(Body, frozen=True):
    """The part holds the reason."""

    kind: ClassVar[str] = "$hold"
    on: Literal["subject", "resource", "stream", "purpose"]
    target: Number
    """0 for a hold on a purpose."""
    in_force: Number
    """How many holds are on the target from here on."""
    purpose: str | None = None
    review: date | None = None


class Release(Body, frozen=True):
    kind: ClassVar[str] = "$release"
    hold: Number
    target: Number
    in_force: Number


class Holds(Body, frozen=True):
    """The positions of all the holds in force, so that the holds and releases before this record need not be read."""

    kind: ClassVar[str] = "$holds"
    holds: tuple[Number, ...] = ()


class Facts(Body, frozen=True):
    """All that is now known of a resource. The part holds the facts."""

    kind: ClassVar[str] = "$facts"
    stream: ClassVar[int] = PLAIN_CONTROL
    resource: Number
    resource_kind: str = ""
    owner: Number = 0
    depends_on: tuple[Number, ...] = ()
    linked: tuple[Number, ...] = ()
    unlinked: tuple[Number, ...] = ()
    """How `depends_on` differs from the resource's facts before."""


class Dependants(Body, frozen=True):
    """All that now depend on a resource, so that the links before this record need not be read."""

    kind: ClassVar[str] = "$dependants"
    stream: ClassVar[int] = PLAIN_CONTROL
    resource: Number
    dependants: tuple[Number, ...] = ()


class Intent(Body, frozen=True):
    """The part holds the resources' names, the arguments and the reason. `call` is their keyed digest."""

    kind: ClassVar[str] = "$intent"
    stream: ClassVar[int] = PLAIN_CONTROL
    action: str
    purpose: str
    call: bytes
    subjects: tuple[Number, ...] = ()
    resources: tuple[Number, ...] = ()
    seen: Number | None = None


class Step(Body, frozen=True):
    """A record that follows from the intent at this position."""

    stream: ClassVar[int] = PLAIN_CONTROL
    intent: Number


class Decision(Step, frozen=True):
    """It rests on the log before it, its own time, and the inputs that its part holds."""

    kind: ClassVar[str] = "$decision"
    stage: Literal["proposal", "approval", "redemption"]
    verdict: Literal["allow", "deny", "escalate"]
    cause: str
    policy_set: bytes
    policies: tuple[str, ...] = ()
    quorum: Number = 0
    expires: Number = 0
    call: bytes = b""
    """An escalation repeats its intent's digest, by which the same call finds it again."""
    rivals: tuple[Number, ...] = ()
    """The intents that an escalation asks approvers to overrule."""


class Approval(Step, frozen=True):
    """The part holds the reason."""

    kind: ClassVar[str] = "$approval"
    stream: ClassVar[int] = SIGNED_CONTROL
    granted: bool


class Contract(Step, frozen=True):
    """It has `resources` to itself until it ends. The rest is its standing, for arbitration."""

    kind: ClassVar[str] = "$contract"
    action: str
    expires: Number
    tally: tuple[Number, Number]
    resources: tuple[Number, ...] = ()
    person: bool = False
    trust: Number = 0


class Redemption(Step, frozen=True):
    kind: ClassVar[str] = "$redemption"
    resources: tuple[Number, ...] = ()


class Revocation(Step, frozen=True):
    """The part, if there is one, holds the reason."""

    kind: ClassVar[str] = "$revocation"
    superseded_by: Number = 0


class Outcome(Step, frozen=True):
    """The part, if there is one, holds the result. `error` is an exception's class."""

    kind: ClassVar[str] = "$outcome"
    succeeded: bool
    resources: tuple[Number, ...] = ()
    error: str | None = None


class Replacement(Body, frozen=True):
    """The part holds a new value for one of the event's at `target`. It counts once a removal lists it."""

    kind: ClassVar[str] = "$replacement"
    stream: ClassVar[int] = PLAIN_CONTROL
    target: Number
    part: Number


class Link(Body, frozen=True):
    """Two subjects are one person, or are not after all."""

    kind: ClassVar[str] = "$link"
    subjects: tuple[Number, Number]
    active: bool


class Attribution(Body, frozen=True):
    """What is under each of these provisional keys is about the subject beside it. It makes no two subjects one."""

    kind: ClassVar[str] = "$attribution"
    keys: tuple[tuple[bytes, Number], ...]


class Restriction(Body, frozen=True):
    kind: ClassVar[str] = "$restriction"
    subjects: tuple[Number, ...]
    active: bool


Days = Annotated[int, msgspec.Meta(ge=1, le=365_000)]


class Rule(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How long events are kept, at most and at least. Without a purpose or a type, it is for any."""

    purpose: str | None = None
    type: str | None = None
    keep_days: Days | None = None
    minimum_days: Annotated[int, msgspec.Meta(ge=0, le=365_000)] = 0


class Retention(Body, frozen=True):
    kind: ClassVar[str] = "$retention"
    rules: tuple[Rule, ...]


Right = Literal["erasure", "access", "portability", "correction", "restriction"]
Regime = Literal["gdpr", "ccpa"]


class Petition(Body, frozen=True):
    """A person asked for one of their rights. Subject 0 was already forgotten. The part, if any, holds a note."""

    kind: ClassVar[str] = "$request"
    right: Right
    regime: Regime
    received: date
    subject: Number = 0


class Answer(Body, frozen=True):
    """The part, if any, holds a note."""

    kind: ClassVar[str] = "$answer"
    request: Number
    status: Literal["extended", "completed", "refused"]
    grounds: str | None = None


class Recipient(Body, frozen=True):
    """The part, if any, holds the URL for notices."""

    kind: ClassVar[str] = "$recipient"
    name: str
    active: bool
    purposes: tuple[str, ...] = ()


class Notice(Body, frozen=True):
    """The part holds what recipients are to be told of a removal."""

    kind: ClassVar[str] = "$notice"
    removal: Number


class Receipt(Body, frozen=True):
    kind: ClassVar[str] = "$receipt"
    removal: Number
    recipient: str


class Rotation(Body, frozen=True):
    """What is about nobody is sealed under this key from here on."""

    kind: ClassVar[str] = "$rotation"
    key: bytes


KINDS: dict[str, type[Body]] = {
    body.kind: body
    for group in (
        (Genesis, Signers, KeyAdded, Named, Removal, Completion, Readmission, Restore),
        (Activation, Registration, Credential, Withdrawal, Access, Hold, Release, Holds, Facts, Dependants),
        (Intent, Decision, Approval, Contract, Redemption, Revocation, Outcome),
        (Replacement, Link, Restriction, Retention, Petition, Answer, Recipient, Notice, Receipt, Rotation),
        (Attribution,),
    )
    for body in group
}


def is_control(stream: int) -> bool:
    return stream <= SIGNED_CONTROL


def decode(record: Record) -> Body | None:
    """Return the body, or None for a kind that this release does not know and may pass over.

    Raises:
        ValueError: The record is malformed.
        FormatError: It comes from a newer release and must be understood.
    """
    kind = KINDS.get(record.type)
    shape = record.shape
    if kind is None or shape.schema_version != VERSION:
        if shape.flags & MUST_UNDERSTAND:
            raise FormatError(
                f"position {record.position} holds a control record from a newer release: upgrade Cenotaph"
            )
        return None
    if record.stream != kind.stream:
        raise ValueError(f"a {kind.kind} record belongs in stream {kind.stream}")
    try:
        return msgspec.json.decode(record.body, type=kind)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError(f"the body is not a {kind.kind} record's") from None
