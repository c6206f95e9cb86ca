"""A store and the model, taken through the same steps and compared after each."""

import io
import json
import sys
import time

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)
from pydantic import BaseModel

from cenotaph import (
    ConflictError,
    EventModel,
    Fold,
    NewEvent,
    NotFoundError,
    NotPersonal,
    Personal,
    Rule,
    Store,
    SubjectErasedError,
    SubjectId,
    Tombstone,
    Unreadable,
    agents,
)
from cenotaph.log.reader import LEASE_SECONDS
from cenotaph.privacy import mentions, people
from cenotaph.privacy.masking import Masker
from tests.faults.model import Entry, Hold, Life, Model, Part
from tests.privacy.desk import DAY, WHY, unzipped

NAMES, STREAMS, WORDS = ("marta", "tomas", "noemie"), ("room-one", "room-two"), ("Velde", "Brugge")
TYPES = ("Said", "Met")
names, streams, words = map(st.sampled_from, (NAMES, STREAMS, WORDS))
purposes = st.sampled_from(["chat", "billing"])
picks = st.integers(0, 20)
RULES = [
    [],
    [Rule(keep_days=2)],
    [Rule(minimum_days=2)],
    [Rule(purpose="chat", keep_days=1), Rule(purpose="billing", minimum_days=2, keep_days=3)],
    [Rule(type="Said", keep_days=1), Rule(type="Met", minimum_days=3)],
]


class Guest(BaseModel):
    name: SubjectId[str]
    text: Personal[str]
    role: NotPersonal[str]


class Met(EventModel):
    guests: list[Guest]


def shown(event):
    """What each of an event's texts reads as, or the name of what stands for all of them."""

    def said(value):
        return type(value).__name__ if isinstance(value, Unreadable) else value

    data = event.data
    if isinstance(data, Unreadable):
        return [said(data)]
    return [said(each["text"]) for each in data.get("guests", [data])]


class Transcript(Fold[list]):
    name, types, snapshot_every = "transcript", TYPES, 1

    def initial(self):
        return []

    def apply(self, state, event):
        return [*state, [event.position, shown(event)]]


class Desk(RuleBasedStateMachine):
    """Two stores take turns, as two processes would, each with its own caches."""

    def __init__(self, site, tenant, later, tally):
        super().__init__()
        self.site, self.tenant, self.later, self.tally = site, tenant, later, tally
        self.backup, self.copies, self.runs, self.begun = None, {}, {}, None
        self.store, self.other = (Store.open(site.home, tenant=tenant) for _ in range(2))
        self.store.add_tenant()
        self.model, self.checkpoint, self.written = Model(), self.store.checkpoint(), []

    def teardown(self):
        self.store.close()
        self.other.close()
        if self.backup and sys.exception() is None:
            self.no_restore_undoes_a_removal()

    def no_restore_undoes_a_removal(self):
        Store.restore(self.site.home, **self.backup)
        with Store.open(self.site.home, tenant=self.tenant) as self.other:
            self.tally["erasures applied again"] += self.other.reconcile().erasures
            assert self.found(self.written) <= self.model.words()
            assert self.other.verify(deep=True).complete

    def found(self, texts):
        """Those of the texts that some record holds, whether it is an event or not, restricted or not."""
        log = self.other.wiring().log
        hits = mentions.search(log, Masker(texts), None, log.records.size(), None) if texts else ()
        excerpts = json.dumps([hit.excerpts for hit in hits])
        return {text for text in texts if text in excerpts}

    def text(self, word):
        self.written.append(f"token{len(self.written)}x")
        return f"{self.written[-1]} {word}"

    def known(self, name):
        """Whether a forgotten person is still waiting for a hold, the model leaves to the store, within bounds."""
        life = self.model.lives.get(name)
        return life and people.find(self.store.wiring().log.view(), name) and life

    def add(self, stream, event, parts):
        about = {name for _, owners, _ in parts for name in owners}
        if any(life.forgotten for name, life in self.model.lives.items() if name in about):
            with pytest.raises(SubjectErasedError):
                self.store.append(stream, [event])
            return
        version = sum(entry.stream == stream for entry in self.model.entries)
        position = self.store.append(stream, [event], expected_version=version).position
        parts = [
            Part(path, tuple(map(self.model.life, owners)), event.purpose if owners else None, text)
            for path, owners, text in parts
        ]
        self.model.entries.append(Entry(position, stream, event.type, self.model.today, parts))

    @initialize(
        first=st.lists(
            st.tuples(streams, st.lists(names, min_size=1, max_size=2, unique=True), purposes, words),
            min_size=3,
            max_size=5,
        )
    )
    def begin(self, first):
        for each in first:
            self.append(*each)

    @rule(stream=streams, about=st.lists(names, max_size=2, unique=True), purpose=purposes, word=words)
    def append(self, stream, about, purpose, word):
        text = self.text(word)
        self.add(
            stream, NewEvent("Said", {"text": text}, subject=about or None, purpose=purpose), [("text", about, text)]
        )

    @rule(stream=streams, about=st.lists(names, min_size=2, max_size=3, unique=True), purpose=purposes, word=words)
    def append_typed(self, stream, about, purpose, word):
        guests = [Guest(name=name, text=self.text(word), role="guest") for name in about]
        parts = [(f"guests.{at}.text", [guest.name], guest.text) for at, guest in enumerate(guests)]
        self.add(stream, NewEvent.of(Met(guests=guests), subject=None, purpose=purpose), parts)

    @rule(about=st.lists(names, min_size=1, max_size=2, unique=True), purpose=purposes, word=words)
    def append_to_a_stream_named_after_them(self, about, purpose, word):
        life = self.model.lives.get(about[0])
        self.append(f"with {about[0]} {life.number if life else 0}", about, purpose, word)

    @rule(name=names, purpose=purposes, word=words)
    def run_an_agent(self, name, purpose, word):
        life = self.model.life(name)
        if not (life.forgotten or life.is_restricted()):
            part = Part("", (life,), purpose, self.text(word))
            with agents.Run(self.store, f"run-{len(self.runs)}", subject=name, purpose=purpose) as run:
                entry = Entry(run.say(part.text), run.name, "agent.Message", self.model.today, [part])
            self.model.entries.append(entry)
            self.runs[run.name] = entry

    @precondition(lambda self: self.runs)
    @rule(pick=picks)
    def fork(self, pick):
        """Of a run, or of a fork."""
        name = choose(list(self.runs), pick)
        entry = self.runs[name]
        if entry.parts[0].reads() == entry.parts[0].text:
            self.runs[agents.fork(self.store, name, at=entry.position)] = entry
            self.tally["forks"] += 1
        else:
            with pytest.raises((agents.UnreadableError, NotFoundError)):
                agents.fork(self.store, name, at=entry.position)

    @rule(name=names, purpose=purposes, word=st.none() | words)
    def forget_a_purpose(self, name, purpose, word):
        self.forget(name, purpose, word)

    @rule(name=names, purpose=st.none(), word=st.none() | words)
    def forget(self, name, purpose, word):
        life = self.known(name)
        status = self.store.forget(
            name,
            purposes=[purpose] if purpose else (),
            mentions=[word] if word else (),
            reason=f"{name} asked",
            actor="olga",
        ).status
        self.tally[f"forget {status}"] += 1
        if word and status not in ("already_erased", "unknown_subject"):
            self.model.redact(word)
        if not life:
            assert status == ("already_erased" if name in self.model.lives else "unknown_subject")
        elif self.model.forget(name, purpose):
            assert status in ("partial", "held")
        elif not (self.model.holds or purpose or word):
            assert status == "completed"

    @precondition(lambda self: any(life.forgotten for life in self.model.lives.values()))
    @rule(pick=picks)
    def readmit(self, pick):
        life = choose([life for life in self.model.lives.values() if life.forgotten], pick)
        if self.known(life.name):
            with pytest.raises(ConflictError):
                self.store.readmit(life.name, **WHY)
        else:
            self.store.readmit(life.name, **WHY)
            self.model.lives[life.name] = Life(life.name, life.number + 1)
            self.tally["readmissions"] += 1

    @rule(
        on=st.one_of(
            st.fixed_dictionaries({"subject": names}, optional={"purpose": purposes}),
            st.fixed_dictionaries({"stream": streams}),
            st.fixed_dictionaries({"purpose": purposes}),
        )
    )
    def hold(self, on):
        try:
            position = self.store.governance.place_hold(**on, **WHY)
        except NotFoundError:
            hold = Hold(self.model.lives.get(on.get("subject")), on.get("purpose"), on.get("stream"))
            assert (on.get("subject") and not hold.life) or not any(
                hold.covers(*each) for each in self.model.standing()
            )
        else:
            self.model.holds[position] = Hold(
                self.model.lives.get(on.get("subject")), on.get("purpose"), on.get("stream")
            )

    @precondition(lambda self: self.model.holds)
    @rule(pick=picks)
    def release(self, pick):
        position = choose(list(self.model.holds), pick)
        self.store.governance.release_hold(position, **WHY)
        del self.model.holds[position]
        self.model.settle()
        self.nobody_lingers()

    def nobody_lingers(self):
        if not (self.model.holds or any(part.doomed for _, part in self.model.standing())):
            assert not [name for name, life in self.model.lives.items() if life.forgotten and self.known(name)]

    @rule(pair=st.lists(names, min_size=2, max_size=2, unique=True))
    def link_or_unlink(self, pair):
        one, other = map(self.known, pair)
        if not (one and other) or (other in one.person() and other not in one.neighbours):
            return
        subjects = self.store.privacy.subjects
        change = subjects.unlink if other in one.neighbours else subjects.link
        if one.forgotten or other.forgotten:
            with pytest.raises(ConflictError):
                change(*pair, **WHY)
        else:
            change(*pair, **WHY)
            one.neighbours ^= {other}
            other.neighbours ^= {one}

    @rule(name=names)
    def restrict_or_lift(self, name):
        if life := self.known(name):
            subjects, restricted = self.store.privacy.subjects, life.is_restricted()
            (subjects.unrestrict if restricted else subjects.restrict)(name, **WHY)
            for each in life.person():
                each.restricted = not restricted

    @rule(word=words)
    def redact(self, word):
        self.store.privacy.redact(word, **WHY)
        self.model.redact(word)

    def correctable(self):
        return [(entry, part) for entry, part in self.model.standing() if entry.type in TYPES and not part.doomed]

    @precondition(correctable)
    @rule(pick=picks, word=words, purge=st.booleans())
    def correct(self, pick, word, purge):
        entry, part = choose(self.correctable(), pick)
        text = self.text(word)
        self.store.privacy.correct(entry.position, {part.path: text}, purge=purge, **WHY)
        self.model.correct(entry, part, text, purge)

    @rule(rules=st.sampled_from(RULES))
    def set_rules(self, rules):
        self.store.privacy.retention.set(rules, **WHY)
        self.model.rules = rules

    @rule(days=st.integers(0, 3))
    def expire(self, days):
        self.later(days * DAY)
        self.model.today += days
        self.store.privacy.retention.apply(actor="olga")
        self.model.expire()
        self.nobody_lingers()

    @rule(name=names)
    def export(self, name):
        if life := self.known(name):
            self.store.privacy.export(name, file := io.BytesIO(), actor="olga")
            given = unzipped(file)[1]["data.json"]
            theirs = [part for _, part in self.model.standing() if part.owners and life.person() >= {*part.owners}]
            held = {text.split()[0] for part in theirs for text in (part.text, *part.earlier)}
            assert {part.text.split()[0] for part in theirs} <= {word for word in self.written if word in given} <= held

    @precondition(lambda self: not (self.site.url or self.backup))
    @rule(keys=st.booleans())
    def back_up(self, keys):
        self.backup = {what: self.site.folder / what / "copy" for what in ("log", "keys")[: 1 + keys]}
        for file in self.backup.values():
            file.parent.mkdir()
        self.store.backup(**self.backup)

    @rule(afresh=st.booleans())
    def reopen(self, afresh):
        self.store, self.other = self.other, self.store
        if afresh:
            self.store.close()
            self.begun = None
            self.store = Store.open(self.site.home, tenant=self.tenant)

    @invariant()
    def the_promises_hold(self):
        self.every_read_gives_what_the_model_says()
        self.a_fork_shows_a_model_what_its_parent_does()
        self.what_was_removed_is_in_no_record()
        self.the_evidence_holds()

    def every_read_gives_what_the_model_says(self):
        """P1, P3 and P6. The fold leaves a snapshot, which the next step must not get stale data from."""
        expected = [
            [entry.position, [part.reads() for part in entry.parts]]
            for entry in self.model.entries
            if entry.type in TYPES
        ]

        def spread(found, among=expected):
            return [
                [at, texts * (len(right) // len(texts))] for (at, texts), (_, right) in zip(found, among, strict=True)
            ]

        # A read that began before the last step gives the rest as it is after it.
        if self.begun:
            events, count, lease = self.begun
            time.sleep(max(0, lease - time.monotonic()))
            assert spread(([event.position, shown(event)] for event in events), expected[1:count]) == expected[1:count]
        next(events := self.other.read_all(type=TYPES), None)
        self.begun = events, len(expected), time.monotonic() + LEASE_SECONDS

        assert spread([event.position, shown(event)] for event in self.other.read_all(type=TYPES)) == expected
        assert spread(self.store.projections.get(Transcript()).state()) == expected
        assert spread(self.consumed().items()) == expected
        for stream in STREAMS:
            positions = [entry.position for entry in self.model.entries if entry.stream == stream]
            assert [(event.version, event.position) for event in self.store.read(stream)] == [*enumerate(positions, 1)]

    def a_fork_shows_a_model_what_its_parent_does(self):
        for name, entry in self.runs.items():
            [part] = entry.parts
            try:
                given = str(agents.context(self.other, name).request())
            except agents.UnreadableError:
                given = ""
            assert part.text in given if part.reads() == part.text else part.text.split()[0] not in given

    def consumed(self):
        """What a subscriber holds that copies events, and copies afresh those that a tombstone names."""
        with self.other.subscribe("copier", type=TYPES, follow=False) as events:
            for event in events:
                changed = event.data.events() if isinstance(event.data, Tombstone) else [event]
                self.copies |= {each.position: shown(each) for each in changed if each.type in TYPES}
        return self.copies

    def what_was_removed_is_in_no_record(self):
        """P3, for control records too. What is kept can be found, even while it is restricted."""
        gone = [name for name, life in self.model.lives.items() if life.forgotten and not self.known(name)]
        standing = {part.text.split()[0] for _, part in self.model.standing()}
        assert standing <= self.found([*self.written, *gone]) <= self.model.words()
        self.tally["steps"] += 1

    def the_evidence_holds(self):
        """P4, P5 and P7."""
        assert self.other.verify(self.checkpoint, deep=True).complete
        self.checkpoint = self.store.checkpoint()
        assert {hold.position for hold in self.other.governance.holds()} == set(self.model.holds)
        assert self.other.status().pending_erasures == 0
        for _, part in self.model.standing():
            assert all(self.known(life.name) is life for life in part.owners)


def choose(among, pick):
    return among[pick % len(among)]
