"""What the log says about an intent's subjects and resources. It reads a fixed handful of records for each."""

from typing import Any, NamedTuple

from cenotaph.errors import CorruptError
from cenotaph.governance import policy
from cenotaph.governance.intents import Case
from cenotaph.governance.journal import Entry, Journal
from cenotaph.governance.questions import Resource, Situation
from cenotaph.log.events import Unreadable, moment
from cenotaph.proofs.control import Activation, Contract, Dependants, Facts, Hold, Holds, Release
from cenotaph.proofs.fold import Topic

_SECOND = 1_000_000
_TALLY_PERIOD = 300 * _SECOND
_WIDEST_BLAST = 1000


class Standing(NamedTuple):
    """One resource, at one position and time."""

    resource: Resource
    version: int
    """The position of its last change."""
    rival: Case | None
    """Another intent that has a live contract on it, or is still running."""
    unreadable: Unreadable | None
    """Why its facts cannot be read."""


def active_policies(journal: Journal) -> policy.PolicySet:
    entry: Entry[Activation] | None = journal.latest(Topic.POLICIES.of())
    if entry is None:
        raise CorruptError("the log has no policy set")
    memo = journal.view.memo
    if (Activation, entry.body.digest) not in memo:
        source = journal.content(entry.record)
        if not isinstance(source, str) or (found := policy.parse(source)).digest != entry.body.digest:
            raise CorruptError("the policy set is not the one that was activated", entry.record.position)
        memo[Activation, entry.body.digest] = found
    active: policy.PolicySet = memo[Activation, entry.body.digest]
    return active


def situation(purpose: str, time: int, held: bool = False, blast_radius: int = 0, recent: int = 0) -> Situation:
    when = moment(time)
    return Situation(purpose, held, blast_radius, recent, time // _SECOND, when.hour, when.isoweekday())


def holds(journal: Journal, topic: bytes) -> list[Entry[Hold]]:
    return journal.get_all(hold_positions(journal, topic)[0], Hold)


def hold_positions(journal: Journal, topic: bytes) -> tuple[list[int], int]:
    """Those in force, oldest first, and how many records it took to find them."""
    placed: set[int] = set()
    released: set[int] = set()
    read = 0
    for record, body in journal.backwards(topic):
        if isinstance(body, Holds):
            placed.update(body.holds)
            break
        if isinstance(body, Release):
            released.add(body.hold)
        else:
            placed.add(record.position)
        read += 1
    return sorted(placed - released), read


def held(journal: Journal, target: int) -> int:
    """How many holds are on a subject or a resource."""
    entry: Entry[Hold | Release] | None = journal.latest(Topic.HOLD_ON.of(target), target)
    return entry.body.in_force if entry else 0


def links(journal: Journal, resource: int) -> tuple[set[int], int]:
    """A resource's dependants, and how many records it took to find them."""
    latest: dict[int, bool] = {}
    read = 0
    for _, body in journal.backwards(Topic.DEPENDANTS_OF.of(resource), resource):
        if isinstance(body, Dependants):
            latest = dict.fromkeys(body.dependants, True) | latest
            break
        latest.setdefault(body.resource, resource in body.linked)
        read += 1
    return {each for each, linked in latest.items() if linked}, read


def dependants(journal: Journal, resource: int) -> set[int]:
    return links(journal, resource)[0]


def blast_radius(journal: Journal, direct: dict[int, set[int]]) -> int:
    """`direct` has each of the intent's resources, with its dependants."""
    reached, waiting = set(direct), [each for found in direct.values() for each in found]
    while waiting and len(reached) < _WIDEST_BLAST:
        if (resource := waiting.pop()) not in reached:
            reached.add(resource)
            waiting += sorted(dependants(journal, resource))
    return len(reached)


def tally(journal: Journal, actor: int, action: str, time: int) -> tuple[int, int]:
    """The resources under an actor's contracts for an action: in this five-minute period, and the one before.

    Each contract carries the count on, so only the latest is read.
    """
    entry: Entry[Contract] | None = journal.latest(Topic.TALLY.of(actor, action), actor)
    if entry is None:
        return 0, 0
    age = time // _TALLY_PERIOD - entry.record.time // _TALLY_PERIOD
    return entry.body.tally if age == 0 else (0, entry.body.tally[0] if age == 1 else 0)


def standing(
    journal: Journal, number: int, name: str, actor: int, intent: int, time: int, count: int, *, with_facts: bool
) -> Standing:
    """`count` is the number of its dependants."""

    def ago(entry: Entry[Any] | None) -> int | None:
        return (time - entry.record.time) // _SECOND if entry else None

    change = journal.latest(Topic.CHANGE_OF.of(number), number)
    facts: Entry[Facts] | None = journal.latest(Topic.FACTS_OF.of(number), number) if change else None
    values = journal.content(facts.record) if facts and with_facts else {}
    owner = facts.body.owner if facts else 0
    # Contracts on one resource never overlap, so only the latest can be live.
    contract: Entry[Contract] | None = journal.latest(Topic.CONTRACT_ON.of(number), number)
    rival = None
    if contract and contract.body.intent != intent:
        other = Case.at(journal, contract.body.intent)
        rival = other if other.status(time) in ("allowed", "running") else None
    resource = Resource(
        name,
        facts.body.resource_kind if facts else "",
        facts is not None,
        values if isinstance(values, dict) else {},
        count,
        bool(held(journal, number)),
        rival is not None,
        bool(owner) and owner == actor,
        ago(change),
        ago(journal.latest(Topic.CHANGE_BY.of(number, owner), number)) if owner else None,
    )
    unreadable = values if isinstance(values, Unreadable) else None
    return Standing(resource, change.record.position if change else 0, rival, unreadable)
