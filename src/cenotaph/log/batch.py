"""One transaction in the making: it introduces the subjects, keys and names that its records need."""

import os
from collections.abc import Collection, Iterable
from itertools import filterfalse, repeat
from typing import Any, NamedTuple

from cenotaph.errors import CorruptError, SubjectErasedError
from cenotaph.log import names, sealing
from cenotaph.log.chain import Chain, Text
from cenotaph.log.drafts import ACTING, GOVERNANCE, PROVISIONAL
from cenotaph.log.log import Log
from cenotaph.log.state import Key
from cenotaph.log.view import Entry, Name, View
from cenotaph.proofs import control
from cenotaph.proofs.control import KeyAdded, Named
from cenotaph.proofs.keyid import Scope
from cenotaph.proofs.record import commitment
from cenotaph.storage.records import Head

Holder = tuple[str, str]
"""A subject and a purpose."""


class Holding(NamedTuple):
    subject: int
    key: bytes


class Batch:
    """Only what is already committed goes into the view, so a batch can be thrown away at any point."""

    def __init__(self, log: Log, view: View, head: Head, versions: dict[int, int], spare: list[bytes]) -> None:
        self.view = view
        self.chain = Chain(log.records, head, self._sign)
        self.header = sealing.header_for(head.position + 1)
        self.versions: dict[int, int] = {}
        """The new versions of the streams that this batch adds to."""
        self.new_keys: dict[Holder, Holding] = {}
        self.memo: dict[Any, Any] = {}
        """For the view's memo, once this is committed."""
        self._log, self._known_versions, self._spare = log, versions, spare
        self._found_versions: dict[int, int] = {}
        self._tags: dict[Name, bytes] = {}
        self._forgotten: dict[str, bool] = {}
        self._new_entries: dict[Name, Entry] = {}
        self._readmitted: set[str] = set()

    def _sign(self, message: bytes) -> bytes:
        signer = self.view.state.trust.signers(self.chain.position).authority
        return self._log.keys.sign(self._log.tenant, "authority", signer.id, message)

    def committed(self) -> None:
        """Spare the next write the look-up of what this one introduced."""
        if not self._readmitted:
            self.view.memo |= self.memo
        self.view.listed |= self._new_entries

    def version(self, stream: int) -> int:
        for versions in (self.versions, self._known_versions, self._found_versions):
            if stream in versions:
                return versions[stream]
        return self.view.records.version(stream)

    def text(self, kind: str, keys: tuple[bytes, ...], text: bytes) -> Text:
        return keys, self.view.seal(kind, control.VERSION, 0, keys, self.header), text

    def tenant_key(self) -> bytes:
        memo = self.view.memo
        if Scope.TENANT not in memo:
            keys = [key.id for key in self.view.state.keys_of([0])[0] if not key.lost]
            if not keys:
                raise CorruptError("the log has no key for its tenant")
            memo[Scope.TENANT] = keys[-1]
        return bytes(memo[Scope.TENANT])

    def actor(self, name: str | None) -> int:
        return self.enrol([(name, ACTING)])[name, ACTING].subject if name else 0

    def enrol(self, holders: Iterable[Holder], *, readmitting: str | None = None) -> dict[Holder, Holding]:
        """Return each holder's key, adding the keys and subjects that are new.

        Raises:
            SubjectErasedError: One of the subjects was forgotten.
        """
        if readmitting:
            self._readmitted.add(readmitting)
        found: dict[Holder, Any] = {it: self.new_keys.get(it) or self.view.memo.get(it) for it in holders}
        if wanted := [*filterfalse(found.get, found)]:
            subjects = [name for name, _ in wanted]
            self.look_up(zip(repeat("subject"), subjects), subjects)
            listed = [name for name in subjects if ("subject", name) in self.view.listed]
            owned = self.view.subject_keys(listed) if listed else {}
            for name, purpose in wanted:
                # While a hold keeps part of someone who is forgotten, officers can still act on it.
                if self._forgotten[name] and not (
                    name in self._readmitted or (purpose == GOVERNANCE and owned.get(name))
                ):
                    raise SubjectErasedError(
                        "the write names a subject or actor who was forgotten: drop it, or readmit them first"
                    )
            found |= self._holdings(wanted, owned) if owned else ()
            new = [*filterfalse(found.get, wanted)]
            for holder, key in zip(new, self._take_keys(len(new)), strict=True):
                found[holder] = self.new_keys[holder] = self.memo[holder] = self._add_key(holder, key)
        return found

    def _holdings(self, wanted: list[Holder], owned: dict[str, list[Key]]) -> dict[Holder, Holding]:
        """For those of the holders that have a key to write under."""
        live = {
            (name, key.purpose): key
            for name, keys in owned.items()
            for key in keys
            if not key.lost and (key.purpose == GOVERNANCE or not key.frozen)
        }
        used = {holder: live[holder] for holder in wanted if holder in live}
        self.view.confirm_owners([(name, key) for (name, _), key in used.items()])
        found = {holder: Holding(key.subject, key.id) for holder, key in used.items()}
        # The memo spares later writes the look for a marker, and a readmission may yet be refused.
        self.view.memo |= {holder: holding for holder, holding in found.items() if holder[0] not in self._readmitted}
        return found

    def _take_keys(self, count: int) -> list[bytes]:
        """Keys made for an attempt that lost the race are used by the next attempt, in the same order."""
        first = len(self.new_keys)
        if (short := first + count - len(self._spare)) > 0:
            self._spare += self.view.secrets.create(Scope.SUBJECT, short)
        return self._spare[first : first + count]

    def _add_key(self, holder: Holder, key: bytes) -> Holding:
        name, purpose = holder
        entry = self.entry(("subject", name))
        subject = entry.position if entry else self.chain.position + 1
        lookup = None if entry else self._list("subject", name)
        body = KeyAdded(key, subject, purpose, lookup, name.startswith(PROVISIONAL))
        record = self.chain.control(body, text=self.text(body.kind, (key,), names.to_bytes(name)))
        if entry is None:
            self._new_entries["subject", name] = Entry(subject, record.id)
        return Holding(subject, key)

    def _list(self, kind: names.Kind, name: str) -> bytes:
        """Enter the next record in the directory under `name`, and return the commitment to that entry."""
        tag, salt = self._tags.get((kind, name)) or self.view.tag(kind, name), os.urandom(16)
        self.chain.writes.names.append((tag, self.chain.position + 1, salt))
        return commitment(salt, tag)

    def look_up(self, wanted: Iterable[Name], subjects: Iterable[str] = ()) -> None:
        """Ask the directory at once for names, and for subjects' markers. The batch asks for nothing twice."""
        view = self.view
        tags = {name: view.tag(*name) for name in wanted if name not in view.listed and name not in self._tags}
        unasked = dict.fromkeys(filterfalse(self._forgotten.__contains__, subjects), False)
        if tags or unasked:
            forgotten, versions = view.look_up(tags, unasked)
            self._forgotten |= unasked | dict.fromkeys(forgotten, True)
            self._found_versions |= versions
            self._tags |= tags

    def known(self, kind: names.Kind, wanted: Collection[str]) -> dict[str, Entry]:
        self.look_up(zip(repeat(kind), wanted))
        return {name: entry for name in wanted if (entry := self.entry((kind, name)))}

    def entry(self, name: Name) -> Entry | None:
        """Of a name that has been looked up."""
        return self._new_entries.get(name) or self.view.listed.get(name)

    def introduce(self, kind: names.Kind, name: str, keys: tuple[bytes, ...]) -> Entry:
        body = Named(kind, self._list(kind, name))
        record = self.chain.control(body, text=self.text(body.kind, keys, names.to_bytes(name)))
        entry = self._new_entries[kind, name] = Entry(record.position, record.id)
        if kind == "stream":
            self.versions[entry.position] = 0
        return entry
