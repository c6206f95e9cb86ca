"""What the log says about actors: their standing, their credentials, and which of them may be one person."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from cenotaph.governance.journal import Entry, Journal
from cenotaph.governance.questions import Actor, folded
from cenotaph.proofs.control import Credential, Registration, Withdrawal
from cenotaph.proofs.fold import Topic
from cenotaph.storage.records import END

_DAY = 86_400 * 10**6


class Papers(NamedTuple):
    registration: Registration | None
    tokens: list[tuple[Credential, int]]
    """Each with the time at which it ends: its expiry, or its revocation."""
    login: Entry[Credential] | None
    """What their identity provider last said."""

    def live(self, time: int) -> list[Credential]:
        found = [token for token, end in self.tokens if time < end]
        return [*found, self.login.body] if self.login and time < self.login.body.expires else found


_NONE = Papers(None, [], None)


def papers(journal: Journal, number: int) -> Papers:
    return (journal.derived(_papers, Topic.ACTOR.of(number), number) if number else None) or _NONE


def _papers(journal: Journal, number: int) -> Papers:
    registration, tokens, login = None, [], None
    revoked: dict[bytes, int] = {}
    for entry in journal.backwards(Topic.ACTOR.of(number), number):
        match body := entry.body:
            case Registration():
                registration = registration or body
            case Withdrawal():
                revoked[body.digest] = entry.record.time
            case Credential(digest=b""):
                login = login or entry
            case Credential():
                tokens.append((body, min(body.expires, revoked.get(body.digest, END))))
    return Papers(registration, tokens, login)


def actor(journal: Journal, number: int, name: str, time: int) -> Actor:
    found: Actor | None = journal.memo.get(key := (Actor, number, name, time))
    if found is None:
        found = journal.memo[key] = _actor(papers(journal, number), name, time)
    return found


def _actor(held: Papers, name: str, time: int) -> Actor:
    """They have the roles of their registration and of their live credentials, and are an agent if any says so."""
    sources: list[Registration | Credential] = [*filter(None, [held.registration]), *held.live(time)]
    if not sources:
        return Actor(name)
    return Actor(
        name,
        "agent" if any(each.actor_kind == "agent" for each in sources) else "person",
        held.registration.trust if held.registration else 0,
        tuple(sorted({role for each in sources for role in each.roles})),
    )


def aliases(journal: Journal, subjects: Iterable[int]) -> set[int]:
    """These subjects, and all that are linked to them as of the journal's position."""
    found = set(subjects)
    waiting = list(found)
    while waiting:
        subject = waiting.pop()
        if linked := journal.derived(_linked, Topic.LINKS_OF.of(subject), subject):
            waiting += linked - found
            found |= linked
    return found


def _linked(journal: Journal, subject: int) -> set[int]:
    links = {link.subjects: link.active for _, link in journal.all(Topic.LINKS_OF.of(subject), subject)}
    return {other for pair, active in links.items() if active for other in pair}


def behind(journal: Journal, numbers: Collection[int], since: int) -> set[int]:
    """These actors, and whoever could have acted as one of them at any time from `since` on.

    A request that was let in just before its token ended is recorded after that, so the day before counts too.
    """
    tokens = (token for number in numbers for token, end in papers(journal, number).tokens if end > since - _DAY)
    return {*numbers, *(sponsor for token in tokens for sponsor in token.sponsors)}


def overlap(journal: Journal, ours: Iterable[int], theirs: Iterable[int]) -> bool:
    """Whether anyone is among both. `Olga` and `olga` are two subjects, and are not believed to be two people."""

    def marks(numbers: Iterable[int]) -> set[int | str]:
        people = aliases(journal, numbers)
        return {*people, *(folded(name) for name in map(journal.name, people) if isinstance(name, str))}

    return not marks(ours).isdisjoint(marks(theirs))
