"""One transaction in the making: it introduces the subjects, keys and names that its records need."""

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from cenotaph.errors import CorruptError, SubjectErasedError
from cenotaph.log import names, sealing
from cenotaph.log.chain import Chain, Text
from cenotaph.log.drafts import ACTING, GOVERNANCE, PROVISIONAL
from cenotaph.log.log import Log
from cenotaph.log.view import Entry, View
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
        self._log, self._known_versions, self._spare = log, versions, spare
        self._new_entries: dict[tuple[names.Kind, str], Entry] = {}
        self._readmitted: set[str] = set()

    def _sign(self, message: bytes) -> bytes:
        signer = self.view.state.trust.signers(self.chain.position).authority
        return self._log.keys.sign(self._log.tenant, "authority", signer.id, message)

    def committed(self) -> None:
        """Spare the next write the look-up of what this one introduced."""
        if self.new_keys and not self._readmitted:
            self.view.memo |= self.new_keys
        if self._new_entries:
            self.view.remember(self._new_entries)

    def version(self, stream: int) -> int:
        version = self.versions.get(stream, self._known_versions.get(stream))
        return self.view.records.version(stream) if version is None else version

    def text(self, kind: str, keys: tuple[bytes, ...], text: str) -> Text:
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
        view = self.view
        if readmitting:
            self._readmitted.add(readmitting)
        found = {holder: self.new_keys.get(holder) or view.memo.get(holder) for holder in holders}
        if wanted := [holder for holder, holding in found.items() if holding is None]:
            subjects = {name for name, _ in wanted}
            owned = view.subject_keys(subjects)
            # While a hold keeps part of someone who is forgotten, officers can still act on it.
            writing = {name for name, purpose in wanted if purpose != GOVERNANCE or not owned.get(name)}
            if view.forgotten(writing - self._readmitted):
                raise SubjectErasedError(
                    "the write names a subject or actor who was forgotten: drop it, or readmit them first"
                )
            live = {
                (name, key.purpose): key
                for name, keys in owned.items()
                for key in keys
                if not key.lost and (key.purpose == GOVERNANCE or not key.frozen)
            }
            used = {holder: live[holder] for holder in wanted if holder in live}
            view.confirm_owners([(name, key) for (name, _), key in used.items()])
            for holder, key in used.items():
                found[holder] = Holding(key.subject, key.id)
                # The memo spares later writes the check above, and a readmission may yet be refused.
                if holder[0] not in self._readmitted:
                    view.memo[holder] = found[holder]
            new = [holder for holder in wanted if holder not in used]
            entries = view.entries("subject", owned)
            for holder, key_id in zip(new, self._take_keys(len(new)), strict=True):
                found[holder] = self.new_keys[holder] = self._add_key(holder, key_id, entries.get(holder[0]))
        return {holder: holding for holder, holding in found.items() if holding}

    def _take_keys(self, count: int) -> list[bytes]:
        """Keys made for an attempt that lost the race are used by the next attempt, in the same order."""
        first = len(self.new_keys)
        if (short := first + count - len(self._spare)) > 0:
            self._spare += self.view.secrets.create(Scope.SUBJECT, short)
        return self._spare[first : first + count]

    def _add_key(self, holder: Holder, key: bytes, entry: Entry | None) -> Holding:
        name, purpose = holder
        entry = entry or self._new_entries.get(("subject", name))
        subject = entry.position if entry else self.chain.position + 1
        lookup = None if entry else self._list("subject", name)
        body = KeyAdded(key, subject, purpose, lookup, name.startswith(PROVISIONAL))
        record = self.chain.control(body, text=self.text(body.kind, (key,), name))
        if entry is None:
            self._new_entries["subject", name] = Entry(subject, record.id)
        return Holding(subject, key)

    def _list(self, kind: names.Kind, name: str) -> bytes:
        """Enter the next record in the directory under `name`, and return the commitment to that entry."""
        tag, salt = self.view.tag(kind, name), os.urandom(16)
        self.chain.writes.names.append((tag, self.chain.position + 1, salt))
        return commitment(salt, tag)

    def known(self, kind: names.Kind, wanted: Collection[str]) -> dict[str, Entry]:
        found = self.view.entries(kind, wanted)
        if self._new_entries:
            found |= {name: new for name in wanted if (new := self._new_entries.get((kind, name)))}
        return found

    def introduce(self, kind: names.Kind, name: str, keys: tuple[bytes, ...]) -> Entry:
        body = Named(kind, self._list(kind, name))
        record = self.chain.control(body, text=self.text(body.kind, keys, name))
        entry = self._new_entries[kind, name] = Entry(record.position, record.id)
        if kind == "stream":
            self.versions[entry.position] = 0
        return entry
