"""The fold from records to state.

State is a set of marks, each saying "the record at this position concerns this topic". A mark is stored
in its record's transaction and never changes, so opening a store replays nothing, and the verifier checks
the table by folding again. What a mark means is always read from the record that it points to.
"""

from enum import Enum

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

    def of(self, target: bytes | int) -> bytes:
        return self + (target.to_bytes(8) if isinstance(target, int) else target)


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
        case Completion():
            found.add(Topic.COMPLETED.of(body.removal))
        case Restore():
            found |= {Topic.KEY_LOST.of(key) for key in body.lost}
    return found


def lookup_of(body: Body | None) -> bytes | None:
    """The commitment to the directory entry that a record introduces."""
    return body.lookup if isinstance(body, KeyAdded | Named) else None
