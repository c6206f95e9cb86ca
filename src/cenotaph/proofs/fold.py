"""The fold from records to state.

State is a set of marks, each saying "the record at this position concerns this topic". A mark is stored
in its record's transaction and never changes, so opening a store replays nothing, and the verifier checks
the table by folding again. What a mark means is always read from the record that it points to.
"""

from collections.abc import Iterator
from enum import Enum

from cenotaph.proofs import control
from cenotaph.proofs.control import Body, Completion, KeyAdded, Named, Removal, Restore
from cenotaph.proofs.keyid import KEY_ID_SIZE, is_erasable
from cenotaph.proofs.record import Layout


class Topic(bytes, Enum):
    KEY_ADDED = b"k"
    KEY_OF_SUBJECT = b"s"
    KEY_USED = b"u"
    KEY_REMOVED = b"x"
    KEY_LOST = b"l"
    PART_REMOVED = b"p"
    LOOKUP_REMOVED = b"n"
    COMPLETED = b"c"
    POLICIES = b"y"
    ACTOR = b"a"
    TOKEN = b"K"
    HOLD_ON = b"h"
    FACTS_OF = b"f"
    DEPENDANTS_OF = b"d"
    CHANGE_OF = b"v"
    CHANGE_BY = b"o"
    STEP_OF = b"i"
    ESCALATED_CALL = b"e"
    CONTRACT_ON = b"g"
    TALLY = b"t"
    KEY_FROZEN = b"F"
    KEY_REVISED = b"w"
    REPLACED = b"P"
    LINKS_OF = b"j"
    KEY_ATTRIBUTED = b"T"
    ATTRIBUTED_TO = b"U"
    RESTRICTION_OF = b"b"
    RETENTION = b"m"
    ANSWER_TO = b"q"
    RECIPIENTS = b"R"
    RECEIPT_OF = b"A"
    INTENT_ON = b"r"
    RESTORED = b"z"

    def of(self, *targets: bytes | int | str) -> bytes:
        topic: bytes = self._value_
        for each in targets:
            topic += each.to_bytes(8) if isinstance(each, int) else each.encode() if isinstance(each, str) else each
        return topic


def topics(layout: Layout, body: Body | None = None) -> set[bytes]:
    """The marks that a record leaves.

    Raises:
        ValueError: The body contradicts itself.
    """
    # The first erasable key has a column of its own, which keeps plain events to a single row.
    found = {Topic.KEY_USED.of(key) for key in layout.erasable_keys()[1:]}
    match body:
        case KeyAdded():
            if len(body.key) != KEY_ID_SIZE or body.subject < 0 or is_erasable(body.key) != (body.subject > 0):
                raise ValueError("the key's scope does not fit its owner")
            found |= {Topic.KEY_ADDED.of(body.key), Topic.KEY_OF_SUBJECT.of(body.subject)}
        case Removal():
            if not all(key and is_erasable(key) for key in body.keys):
                raise ValueError("a removal lists a key of the tenant")
            found |= {Topic.KEY_REMOVED.of(key) for key in body.keys}
            found |= {Topic.PART_REMOVED.of(record) for record, _ in body.parts}
            found |= {Topic.LOOKUP_REMOVED.of(record) for record in body.lookups}
            found |= {Topic.KEY_FROZEN.of(*each) for key in body.frozen for each in ((), (key,))}
            found |= {Topic.KEY_REVISED.of(key) for key in body.revised}
            found |= {Topic.REPLACED.of(record) for record, _, _ in body.replaced}
        case Completion():
            found.add(Topic.COMPLETED.of(body.removal))
        case Restore():
            found |= {Topic.RESTORED.of(), *(Topic.KEY_LOST.of(key) for key in body.lost)}
        case Body():
            found.update(_governed(layout.actor, body))
    return found


def _governed(actor: int, body: Body) -> Iterator[bytes]:
    if isinstance(body, control.Step):
        yield Topic.STEP_OF.of(body.intent)
    match body:
        case control.Intent():
            yield from map(Topic.INTENT_ON.of, body.resources)
        case control.Decision(verdict="escalate"):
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


def _changes(actor: int, resources: tuple[int, ...]) -> Iterator[bytes]:
    for resource in resources:
        yield from (Topic.CHANGE_OF.of(resource), Topic.CHANGE_BY.of(resource, actor))


def lookup_of(body: Body | None) -> bytes | None:
    """The commitment to the directory entry that a record introduces."""
    return body.lookup if isinstance(body, KeyAdded | Named) else None
