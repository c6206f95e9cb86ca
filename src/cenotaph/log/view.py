"""Keys, ciphers and names as they stand at one generation of the log.

A view is dropped whole when a signed record arrives, so nothing cached in it outlives a tombstone.
"""

import time
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from hashlib import sha256
from itertools import chain, filterfalse
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cenotaph.errors import CorruptError, FormatError, KeyMissingError, StaleSourceError, SubjectErasedError
from cenotaph.keys.base import Absent
from cenotaph.keys.cache import LIFETIME_SECONDS, Secrets
from cenotaph.log import names, sealing
from cenotaph.log.events import Erased, Lost, Unreadable
from cenotaph.log.sealing import HEADER_SIZE, Seal
from cenotaph.log.state import Key, State
from cenotaph.proofs.control import Removal
from cenotaph.proofs.fold import lookup_of
from cenotaph.proofs.record import FRAME_SIZE, Layout, Record, commitment, split_parts

_CAPACITY = 100_000
_MISSING = "the key store has no key {}, and no record of destroying it: check the mount, or run `reconcile`"


Name = tuple[names.Kind, str]


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A name's place in the directory: the record that introduced it."""

    position: int
    id: bytes


def _purged(record: Record) -> list[int]:
    """The indexes of the parts that are gone. Damage is for whoever opens the record to report."""
    if (count := len(record.shape.parts)) == 1:
        return [] if len(record.parts) > FRAME_SIZE else [0]
    try:
        return [index for index, part in enumerate(split_parts(record.parts, count)) if not part]
    except ValueError:
        return []


class View:
    def __init__(self, state: State, secrets: Secrets, generation: int) -> None:
        self.state, self.secrets, self.generation = state, secrets, generation
        self.records = state.records
        self.memo: dict[Any, Any] = {}
        """For what readers and writers work out from this view."""
        self._expiry = time.monotonic() + LIFETIME_SECONDS
        self._ciphers: dict[tuple[tuple[bytes, ...], bytes], AESGCM] = {}
        self._obstacles: dict[tuple[bytes, ...], Unreadable | None] = {}
        self.listed: dict[Name, Entry] = {}
        """The directory's entries that have been looked up."""
        self.streams: dict[int, str] = {}
        """What the streams that have been read are called."""
        self._labels: dict[int, str | Unreadable] = {}

    def spent(self) -> bool:
        return time.monotonic() > self._expiry or len(self.memo) + len(self.listed) + self.state.size() > _CAPACITY

    @cached_property
    def last_tombstone(self) -> int:
        return record.position if (record := self.records.last(type=Removal.kind)) else 0

    def require_fresh(self, derived_at: int) -> None:
        """Refuse what was made from a read that a tombstone has followed."""
        if self.last_tombstone > derived_at:
            raise StaleSourceError(f"the sources were read before the tombstone at position {self.last_tombstone}")

    # Keys

    def material(self, ids: Collection[bytes]) -> list[bytes]:
        """The secrets of keys that the log holds to be live."""
        found = self.secrets.get(ids)
        secrets = []
        for key in ids:
            secret = found[key]
            if secret is Absent.DESTROYED:
                raise SubjectErasedError("the subject's key was destroyed")
            if secret is Absent.MISSING:
                raise KeyMissingError(_MISSING.format(key.hex()))
            secrets.append(secret)
        return secrets

    def obstacles(self, parts: Collection[tuple[bytes, ...]]) -> dict[tuple[bytes, ...], Unreadable | None]:
        """For each set of keys, why it cannot be used. The secrets of the rest are fetched together."""
        if wanted := set(parts).difference(self._obstacles):
            self._obstacles |= self._find_obstacles(wanted)
        return self._obstacles

    def _find_obstacles(self, parts: set[tuple[bytes, ...]]) -> dict[tuple[bytes, ...], Unreadable | None]:
        keys = self.state.keys({*chain(*parts)})
        found: dict[tuple[bytes, ...], Unreadable | None] = dict.fromkeys(parts)
        for part in parts:
            for key in reversed(part):
                found[part] = keys[key].erased or found[part]
        open_ = [*filterfalse(found.get, parts)]
        secrets = self.secrets.get({*chain(*open_)})
        for part in open_ if Absent in map(type, secrets.values()) else ():
            missing = [key for key in part if secrets[key] is Absent.MISSING]
            if any(secrets[key] is Absent.DESTROYED for key in part):
                found[part] = Erased()
            elif unexplained := [key for key in missing if not keys[key].lost]:
                raise KeyMissingError(_MISSING.format(unexplained[0].hex()))
            elif missing:
                found[part] = Lost()
        return found

    def seal(self, kind: str, schema_version: int, index: int, keys: tuple[bytes, ...], header: bytes) -> Seal:
        seal: Seal | None = self.memo.get(which := (kind, schema_version, index, keys, header))
        if seal is None:
            log, cipher = self.state.first_link, self._ciphers.get((keys, header))
            if cipher is None:
                cipher = self._ciphers[keys, header] = sealing.cipher_for(log, self.material(keys), header)
            seal = self.memo[which] = Seal.of(cipher, header, log, kind, schema_version, index, keys)
        return seal

    def seals(self, kind: str, layout: Layout, header: bytes) -> tuple[Seal | Unreadable, ...]:
        """For records whose first part has this header: each part's seal, or why its keys cannot be used.

        They do not serve for a record that `state.replaced` lists. There are none if the first part is gone and
        another is not, since the header is then that of no part.
        """
        obstacles = self.obstacles(layout.parts)
        found: list[Seal | Unreadable] = []
        for index, keys in enumerate(layout.parts):
            obstacle = obstacles[keys]
            if obstacles[layout.parts[0]] and not obstacle:
                return ()
            found.append(obstacle or self.seal(kind, layout.schema_version, index, keys, header))
        return tuple(found)

    def keyed(self, keys: tuple[bytes, ...], purpose: bytes) -> names.Keyed:
        """A keyed hash for one purpose, whose values say nothing once any of these keys is gone."""
        keyed: names.Keyed | None = self.memo.get(which := (names.Keyed, keys, purpose))
        if keyed is None:
            keyed = self.memo[which] = names.Keyed(sealing.derive(self.state.first_link, self.material(keys), purpose))
        return keyed

    # Parts

    def prepare(self, records: Collection[Record]) -> None:
        """Fetch at once the keys and tombstones that opening each of these would fetch alone."""
        obstacles = self.obstacles([keys for record in records for keys in record.shape.parts])
        purged = [
            (record, index)
            for record in records
            for index in _purged(record)
            if not obstacles[record.shape.parts[index]]
        ]
        if purged:
            self.state.find_removals(purged)

    def open(self, record: Record) -> list[bytes | Unreadable]:
        """Each part's plaintext, or why there is none."""
        try:
            needs = record.shape.parts
            parts = split_parts(record.parts, len(needs))
        except ValueError as error:
            raise CorruptError(str(error), record.position) from None
        obstacles = self.obstacles(needs)
        opened: list[bytes | Unreadable] = []
        for index, part in enumerate(parts):
            if obstacle := obstacles[needs[index]]:
                opened.append(obstacle)
            elif copies := self.state.replacements(record, index):
                opened.append(self.open(copies[-1])[0])
            else:
                opened.append(self.open_part(record, index, part))
        return opened

    def open_part(self, record: Record, index: int, part: bytes) -> bytes | Unreadable:
        if (not part or record.id in self.state.unpurged) and (erased := self.state.removal_of(record, index)):
            return erased
        if not part:
            raise CorruptError("a payload is missing, and no signed removal covers it", record.position)
        shape = record.shape
        try:
            seal = self.seal(record.type, shape.schema_version, index, shape.parts[index], part[:HEADER_SIZE])
            return seal.open(record.id, part)
        except (InvalidTag, ValueError):
            if part[0] > sealing.SUITE and sha256(part).digest() == record.digests[index]:
                raise FormatError(f"position {record.position} needs a newer release: upgrade Cenotaph") from None
            raise CorruptError("the payload does not belong to this record", record.position) from None

    # The directory

    @cached_property
    def _naming(self) -> names.Keyed:
        return names.Keyed(*self.material([self.state.trust.genesis.naming_key]))

    def tag(self, kind: names.Kind, name: str) -> bytes:
        return names.tag(self._naming, kind, name)

    def look_up(self, tags: dict[Name, bytes], subjects: Iterable[str] = ()) -> tuple[set[str], dict[int, int]]:
        """Add to `listed` the names that the directory holds.

        Return what holds only for now: which of the subjects are forgotten, and the versions of the streams found.
        """
        entries = dict(zip(tags.values(), tags, strict=True))
        markers = {names.marker(tags.get(("subject", it)) or self.tag("subject", it)): it for it in subjects}
        forgotten, versions = set(), {}
        for found, position, salt, version, record in self.records.directory(chain(entries, markers)):
            if position is None and found in markers:
                forgotten.add(markers[found])
            elif record and found in entries and lookup_of(self.state.marked(record).body) == commitment(salt, found):
                self.listed[entries[found]] = Entry(position, record.id)
                versions[position] = version or 0
            else:
                raise CorruptError("the names directory disagrees with the log", position)
        return forgotten, versions

    def entry(self, kind: names.Kind, name: str) -> Entry | None:
        if (which := (kind, name)) not in self.listed:
            self.look_up({which: self.tag(kind, name)})
        return self.listed.get(which)

    def entries(self, kind: names.Kind, wanted: Collection[str]) -> dict[str, Entry]:
        """Those of the names that the directory holds."""
        if tags := {(kind, name): self.tag(kind, name) for name in wanted if (kind, name) not in self.listed}:
            self.look_up(tags)
        return {name: entry for name in wanted if (entry := self.listed.get((kind, name)))}

    def forgotten(self, subjects: Iterable[str]) -> set[str]:
        return self.look_up({}, subjects)[0]

    def labels(self, positions: Collection[int]) -> dict[int, str | Unreadable]:
        """The text that each of these control records holds."""
        if wanted := set(positions).difference(self._labels):
            records = self.state.load(wanted)
            self.prepare(records)
            for record in records:
                parts = self.open(record)
                if len(parts) != 1:
                    raise CorruptError("the record should hold a name", record.position)
                label = parts[0]
                self._labels[record.position] = names.from_bytes(label) if isinstance(label, bytes) else label
        return {position: self._labels[position] for position in positions}

    def subject_keys(self, subjects: Iterable[str]) -> dict[str, list[Key]]:
        """The keys, not erased, of those subjects that the directory holds."""
        entries = self.entries("subject", [*subjects])
        owned = self.state.keys_of([entry.position for entry in entries.values()])
        return {name: owned[entry.position] for name, entry in entries.items()}

    def name_of(self, subject: int) -> str | Unreadable:
        return self.names_of([subject])[subject]

    def names_of(
        self, subjects: Collection[int], serves: Callable[[Key], bool] = lambda key: not key.lost
    ) -> dict[int, str | Unreadable]:
        """Each of a subject's keys seals their name, so it lasts as long as any of them that `serves`.

        With none left it is read from their first record, which leads to the tombstone.
        """
        holders = {
            subject: next((key.record.position for key in reversed(keys) if serves(key)), subject)
            for subject, keys in self.state.keys_of(subjects).items()
        }
        labels = self.labels(holders.values())
        return {subject: labels[position] for subject, position in holders.items()}

    def person_keys(self, identifier: str) -> list[Key]:
        entry = self.entry("subject", identifier)
        return self.state.linked_keys(entry.position) if entry else []

    def confirm_owners(self, claims: list[tuple[str, Key]]) -> None:
        """Anyone with the database can add a `$key` record, but only the key's own use can seal a name in it."""
        labels = self.labels([key.record.position for _, key in claims])
        for name, key in claims:
            label = labels[key.record.position]
            if key.record.shape.parts != ((key.id,),) or (isinstance(label, str) and label != name):
                raise CorruptError("the key belongs to another subject", key.record.position)
