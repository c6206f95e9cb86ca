"""What the log says about an intent's subjects and resources. It reads a fixed handful of records for each."""

from functools import lru_cache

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


def fetch_ahead(journal: Journal, subjects: list[int], resources: list[int]) -> None:
    """Get most of what decisions on these will read, in five statements where each would take a dozen."""
    marks = journal.marks
    subjects, resources = ([n for n in {*each} - marks.fetched if n < marks.since] for each in (subjects, resources))
    if not (subjects or resources):
        return
    topics = [kind.of(n) for n in subjects for kind in (Topic.LINKS_OF, Topic.HOLD_ON)]
    kinds = Topic.HOLD_ON, Topic.FACTS_OF, Topic.DEPENDANTS_OF, Topic.CONTRACT_ON, Topic.CHANGE_OF
    journal.load(marks.fetch_last(topics + [kind.of(n) for n in resources for kind in kinds]))
    facts = filter(None, (journal.latest(Topic.FACTS_OF.of(n), n) for n in resources))
    owners = marks.fetch_last([Topic.CHANGE_BY.of(body.resource, body.owner) for _, body in facts if body.owner])
    contracts = filter(None, (journal.latest(Topic.CONTRACT_ON.of(n), n) for n in resources))
    rivals = [body.intent for _, body in contracts if body.intent < marks.since]
    journal.load(owners + rivals + marks.fetch_all([*map(Topic.STEP_OF.of, rivals)]))
    marks.fetched.update(subjects, resources)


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
    return Situation(purpose, held, blast_radius, recent, *_clock(time // _SECOND))


@lru_cache(maxsize=1)
def _clock(seconds: int) -> tuple[int, int, int]:
    when = moment(seconds * _SECOND)
    return seconds, when.hour, when.isoweekday()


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
    found = journal.derived(links, Topic.DEPENDANTS_OF.of(resource), resource)
    return found[0] if found else set()


def blast_radius(journal: Journal, resources: tuple[int, ...], direct: list[int]) -> int:
    """`direct` has those that depend on the resources directly."""
    reached, level = set(resources), set(direct)
    while level := level - reached:
        reached |= level
        if len(reached) >= _WIDEST_BLAST:
            return _WIDEST_BLAST
        if earlier := [Topic.DEPENDANTS_OF.of(n) for n in level if n < journal.marks.since]:
            journal.marks.fetch_last(earlier)
        level = {each for n in level for each in dependants(journal, n)}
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


def version(journal: Journal, resource: int) -> int:
    """The position of its last change."""
    change = journal.latest(Topic.CHANGE_OF.of(resource), resource)
    return change.record.position if change else 0


def rival(journal: Journal, resource: int, intent: int, time: int) -> Case | None:
    """Another intent that has a live contract on the resource, or is still running."""
    # Contracts on one resource never overlap, so only the latest can be live.
    contract: Entry[Contract] | None = journal.latest(Topic.CONTRACT_ON.of(resource), resource)
    if contract is None or contract.body.intent == intent:
        return None
    other = Case.at(journal, contract.body.intent)
    return other if other.status(time) in ("allowed", "running") else None


def resource(
    journal: Journal, number: int, name: str, actor: int, time: int, reads: set[str], count: int, *, contracted: bool
) -> Resource | Unreadable:
    """`count` is the number of its dependants. What only a policy would use is looked up if one `reads` it."""
    facts: Entry[Facts] | None = journal.latest(Topic.FACTS_OF.of(number), number)
    values = journal.content(facts.record) if facts and "facts" in reads else {}
    if isinstance(values, Unreadable):
        return values
    owner = facts.body.owner if facts else 0
    return Resource(
        name,
        facts.body.resource_kind if facts else "",
        facts is not None,
        values if isinstance(values, dict) else {},
        count,
        bool(held(journal, number)),
        contracted,
        bool(owner) and owner == actor,
        _ago(journal, Topic.CHANGE_OF.of(number), number, time) if "changed_ago" in reads else None,
        _ago(journal, Topic.CHANGE_BY.of(number, owner), number, time)
        if owner and "owner_changed_ago" in reads
        else None,
    )


def _ago(journal: Journal, topic: bytes, born: int, time: int) -> int | None:
    change = journal.latest(topic, born)
    return (time - change.record.time) // _SECOND if change else None
