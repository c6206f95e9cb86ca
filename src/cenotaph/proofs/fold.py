"""The fold from records to state.

State is a set of marks, each saying "the record at this position concerns this topic". A mark is stored
in its record's transaction and never changes, so opening a store replays nothing, and the verifier checks
the table by folding again. What a mark means is always read from the record that it points to.
"""

from collections.abc import Collection, Iterator

from cenotaph.proofs import control
from cenotaph.proofs.control import Body, Completion, KeyAdded, Named, Removal, Restore
from cenotaph.proofs.keyid import KEY_ID_SIZE, is_erasable
from cenotaph.proofs.record import Layout


class _Prefix(bytes):
    def of(self, target: bytes | int = b"", *more: bytes | int | str) -> bytes:
        topic = self + (target.to_bytes(8) if isinstance(target, int) else target)
        for each in more:
            topic += each.to_bytes(8) if isinstance(each, int) else each.encode() if isinstance(each, str) else each
        return topic


class Topic:
    """Not an Enum, whose members take several times as long to reach."""

    KEY_ADDED = _Prefix(b"k")
    KEY_OF_SUBJECT = _Prefix(b"s")
    KEY_USED = _Prefix(b"u")
    KEY_REMOVED = _Prefix(b"x")
    KEY_LOST = _Prefix(b"l")
    PART_REMOVED = _Prefix(b"p")
    LOOKUP_REMOVED = _Prefix(b"n")
    COMPLETED = _Prefix(b"c")
    POLICIES = _Prefix(b"y")
    ACTOR = _Prefix(b"a")
    TOKEN = _Prefix(b"K")
    HOLD_ON = _Prefix(b"h")
    FACTS_OF = _Prefix(b"f")
    DEPENDANTS_OF = _Prefix(b"d")
    CHANGE_OF = _Prefix(b"v")
    CHANGE_BY = _Prefix(b"o")
    STEP_OF = _Prefix(b"i")
    ESCALATED_CALL = _Prefix(b"e")
    CONTRACT_ON = _Prefix(b"g")
    TALLY = _Prefix(b"t")
    KEY_FROZEN = _Prefix(b"F")
    KEY_REVISED = _Prefix(b"w")
    REPLACED = _Prefix(b"P")
    LINKS_OF = _Prefix(b"j")
    KEY_ATTRIBUTED = _Prefix(b"T")
    ATTRIBUTED_TO = _Prefix(b"U")
    RESTRICTION_OF = _Prefix(b"b")
    RETENTION = _Prefix(b"m")
    ANSWER_TO = _Prefix(b"q")
    RECIPIENTS = _Prefix(b"R")
    RECEIPT_OF = _Prefix(b"A")
    INTENT_ON = _Prefix(b"r")
    RESTORED = _Prefix(b"z")


def topics(layout: Layout, body: Body | None = None) -> Collection[bytes]:
    """The marks that a record leaves, each once.

    Raises:
        ValueError: The body contradicts itself.
    """
    # The first erasable key has a column of its own, which keeps plain events to a single row.
    alone = len(layout.parts) == 1 == len(layout.parts[0])
    found = [] if alone else [*map(Topic.KEY_USED.of, layout.erasable_keys()[1:])]
    if body is not None:
        found += _said(layout.actor, body)
    # Many are kept, and the garbage collector passes over a dict of bytes, as it does not over a set.
    return dict.fromkeys(found)


def _said(actor: int, body: Body) -> Iterator[bytes]:
    """The most frequent kinds come first."""
    if isinstance(body, control.Step):
        yield Topic.STEP_OF.of(body.intent)
    match body:
        case Named():
            pass
        case KeyAdded():
            if len(body.key) != KEY_ID_SIZE or body.subject < 0 or is_erasable(body.key) != (body.subject > 0):
                raise ValueError("the key's scope does not fit its owner")
            yield Topic.KEY_ADDED + body.key
            yield Topic.KEY_OF_SUBJECT.of(body.subject)
        case control.Intent():
            yield from map(Topic.INTENT_ON.of, body.resources)
        case control.Decision():
            if body.verdict == "escalate":
                yield from (Topic.ESCALATED_CALL.of(), Topic.ESCALATED_CALL.of(actor, body.call))
        case control.Contract():
            yield Topic.TALLY.of(actor, body.action)
            yield from map(Topic.CONTRACT_ON.of, body.resources)
        case control.Redemption() | control.Outcome():
            yield from _changes(actor, body.resources)
        case control.Facts():
            yield Topic.FACTS_OF.of(body.resource)
            yield from _changes(actor, (body.resource,))
            yield from map(Topic.DEPENDANTS_OF.of, (*body.linked, *body.unlinked))
        case control.Dependants():
            yield Topic.DEPENDANTS_OF.of(body.resource)
        case control.Link():
            yield from map(Topic.LINKS_OF.of, body.subjects)
        case control.Attribution():
            for key, subject in body.keys:
                yield from (Topic.KEY_ATTRIBUTED.of(key), Topic.ATTRIBUTED_TO.of(subject))
        case control.Restriction():
            yield from map(Topic.RESTRICTION_OF.of, body.subjects)
        case control.Retention():
            yield Topic.RETENTION.of()
        case control.Petition():
            yield Topic.ANSWER_TO.of()
        case control.Answer():
            yield Topic.ANSWER_TO.of(body.request)
        case control.Recipient():
            yield Topic.RECIPIENTS.of()
        case control.Receipt():
            yield Topic.RECEIPT_OF.of(body.removal)
        case control.Activation():
            yield Topic.POLICIES.of()
        case control.Registration():
            yield from (Topic.ACTOR.of(), Topic.ACTOR.of(body.subject))
        case control.Credential() | control.Withdrawal():
            yield Topic.ACTOR.of(body.subject)
            yield from (Topic.TOKEN.of(), Topic.TOKEN.of(body.digest)) if body.digest else ()
        case control.Holds():
            yield Topic.HOLD_ON.of()
        case control.Hold() | control.Release():
            yield from (Topic.HOLD_ON.of(), Topic.HOLD_ON.of(body.target))
        case Removal():
            if not all(map(is_erasable, body.keys)):
                raise ValueError("a removal lists a key of the tenant")
            yield from map(Topic.KEY_REMOVED.of, body.keys)
            yield from (Topic.PART_REMOVED.of(record) for record, _ in body.parts)
            yield from map(Topic.LOOKUP_REMOVED.of, body.lookups)
            yield from (Topic.KEY_FROZEN.of(*each) for key in body.frozen for each in ((), (key,)))
            yield from map(Topic.KEY_REVISED.of, body.revised)
            yield from (Topic.REPLACED.of(record) for record, _, _ in body.replaced)
        case Completion():
            yield Topic.COMPLETED.of(body.removal)
        case Restore():
            yield from (Topic.RESTORED.of(), *map(Topic.KEY_LOST.of, body.lost))


def _changes(actor: int, resources: tuple[int, ...]) -> Iterator[bytes]:
    for resource in resources:
        yield from (Topic.CHANGE_OF.of(resource), Topic.CHANGE_BY.of(resource, actor))


def lookup_of(body: Body | None) -> bytes | None:
    """The commitment to the directory entry that a record introduces."""
    return body.lookup if isinstance(body, (KeyAdded, Named)) else None
