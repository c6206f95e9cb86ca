"""What the docs say a log does, in plain lists: no keys, no records and no code of the product's."""

from dataclasses import dataclass, field

MASK = "[redacted]"


@dataclass(eq=False)
class Life:
    """An identifier, from its first use or readmission to its erasure."""

    name: str
    number: int = 0
    neighbours: set = field(default_factory=set)
    restricted: bool = False
    forgotten: bool = False

    def __repr__(self):
        return self.name

    def person(self):
        found, waiting = {self}, [self]
        while waiting:
            waiting += (more := waiting.pop().neighbours - found)
            found |= more
        return found

    def is_restricted(self):
        return any(each.restricted for each in self.person())


@dataclass(eq=False)
class Entry:
    position: int
    stream: str
    type: str
    day: int
    parts: list


@dataclass(eq=False)
class Part:
    path: str
    owners: tuple
    purpose: str | None
    """None for an event about nobody, whose purpose is not recorded."""
    text: str
    earlier: list = field(default_factory=list)
    """The values that a correction replaced and did not purge."""
    doomed: bool = False
    erased: bool = False

    def reads(self):
        if self.erased:
            return "Erased"
        return "Restricted" if self.doomed or any(each.is_restricted() for each in self.owners) else self.text


@dataclass(frozen=True)
class Hold:
    life: Life | None = None
    purpose: str | None = None
    stream: str | None = None

    def covers(self, entry, part):
        if self.stream:
            return entry.stream == self.stream
        return self.purpose in (None, part.purpose) and not (self.life and self.life.person().isdisjoint(part.owners))


class Model:
    def __init__(self):
        self.lives, self.entries, self.holds, self.rules, self.today = {}, [], {}, [], 0

    def life(self, name):
        return self.lives.setdefault(name, Life(name))

    def standing(self):
        return [(entry, part) for entry in self.entries for part in entry.parts if not part.erased]

    def words(self):
        """All that the log may still hold."""
        return {word for _, part in self.standing() for text in (part.text, *part.earlier) for word in text.split()}

    def _rules_for(self, entry, part):
        return [rule for rule in self.rules if rule.purpose in (None, part.purpose) and rule.type in (None, entry.type)]

    def keeps(self, entry, part):
        return any(hold.covers(entry, part) for hold in self.holds.values()) or any(
            self.today < entry.day + rule.minimum_days for rule in self._rules_for(entry, part)
        )

    def forget(self, name, purpose):
        """Return the parts that have to stay."""
        person = self.lives[name].person()
        theirs = [p for _, p in self.standing() if not person.isdisjoint(p.owners) and purpose in (None, p.purpose)]
        for part in theirs:
            part.doomed = True
        for life in () if purpose else person:
            life.forgotten = True
        self.settle(theirs)
        return [part for part in theirs if not part.erased]

    def settle(self, only=None):
        for entry, part in self.standing():
            part.erased = part.doomed and (only is None or part in only) and not self.keeps(entry, part)

    def redact(self, word):
        for entry, part in self.standing():
            if word in " ".join((part.text, *part.earlier)).split() and not self.keeps(entry, part):
                part.text, part.earlier = part.text.replace(word, MASK), []

    def correct(self, entry, part, text, purge):
        part.earlier = [] if purge and not self.keeps(entry, part) else [*part.earlier, part.text]
        part.text = text

    def expire(self):
        self.settle()
        for entry, part in self.standing():
            limits = [rule for rule in self._rules_for(entry, part) if rule.keep_days]
            rule = max(limits, key=lambda rule: (rule.purpose is not None, rule.type is not None), default=None)
            part.erased = bool(rule) and self.today >= entry.day + rule.keep_days and not self.keeps(entry, part)
