"""What the log says about an intent's actor and resources. It reads a fixed handful of records for each."""

from typing import Any, NamedTuple

from cenotaph.errors import CorruptError
from cenotaph.governance import policy
from cenotaph.governance.intents import Case
from cenotaph.governance.journal import Entry, Journal
from cenotaph.log.events import Unreadable
from cenotaph.proofs.control import Activation, Contract, Facts, Hold, Release
from cenotaph.proofs.fold import Topic

_SECOND = 1_000_000
_TALLY_PERIOD = 300 * _SECOND
_WIDEST_BLAST = 10_000


class Standing(NamedTuple):
    """One resource, at one position and time."""

    resource: policy.Resource
    version: int
    """The position of its last change."""
    rival: Case | None
    """Another intent that has a live contract on it."""
    erased: bool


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


def actor(journal: Journal, number: int, name: str) -> policy.Actor:
    entry = journal.latest(Topic.ACTOR.of(number)) if number else None
    return (
        policy.Actor(name, entry.body.actor_kind, entry.body.trust, entry.body.roles) if entry else policy.Actor(name)
    )


def holds(journal: Journal, topic: bytes) -> list[Entry[Hold]]:
    entries = journal.all(topic)
    released = {entry.body.hold for entry in entries if isinstance(entry.body, Release)}
    return [entry for entry in entries if isinstance(entry.body, Hold) and entry.record.position not in released]


def held(journal: Journal, target: int) -> bool:
    return bool(holds(journal, Topic.HOLD_ON.of(target)))


def dependants(journal: Journal, resource: int) -> set[int]:
    found: set[int] = set()
    entry: Entry[Facts]
    for entry in journal.all(Topic.DEPENDANTS_OF.of(resource)):
        (found.add if resource in entry.body.linked else found.discard)(entry.body.resource)
    return found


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
    entry: Entry[Contract] | None = journal.latest(Topic.TALLY.of(actor, action))
    if entry is None:
        return 0, 0
    age = time // _TALLY_PERIOD - entry.record.time // _TALLY_PERIOD
    return entry.body.tally if age == 0 else (0, entry.body.tally[0] if age == 1 else 0)


def standing(journal: Journal, number: int, name: str, actor: int, intent: int, time: int, count: int) -> Standing:
    """`count` is the number of its dependants."""

    def ago(entry: Entry[Any] | None) -> int | None:
        return (time - entry.record.time) // _SECOND if entry else None

    change = journal.latest(Topic.CHANGE_OF.of(number))
    facts: Entry[Facts] | None = journal.latest(Topic.FACTS_OF.of(number)) if change else None
    values = journal.content(facts.record) if facts else {}
    owner = facts.body.owner if facts else 0
    # Contracts on one resource never overlap, so only the latest can be live.
    contract: Entry[Contract] | None = journal.latest(Topic.CONTRACT_ON.of(number))
    rival = None
    if contract and contract.body.intent != intent and time < contract.body.expires:
        other = Case.at(journal, contract.body.intent)
        rival = other if other.status(time) in ("allowed", "running") else None
    resource = policy.Resource(
        name,
        facts.body.resource_kind if facts else "",
        values if isinstance(values, dict) else {},
        count,
        held(journal, number),
        rival is not None,
        bool(owner) and owner == actor,
        ago(change),
        ago(journal.latest(Topic.CHANGE_BY.of(number, owner))) if owner else None,
    )
    return Standing(resource, change.record.position if change else 0, rival, isinstance(values, Unreadable))
