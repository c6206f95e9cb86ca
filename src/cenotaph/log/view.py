"""Keys, ciphers and names as they stand at one generation of the log.

A view is dropped whole when a signed record arrives, so nothing cached in it outlives a tombstone.
"""

import time
from collections.abc import Collection, Iterable
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cenotaph.errors import CorruptError, FormatError, KeyMissingError, SubjectErasedError
from cenotaph.keys.base import Absent
from cenotaph.keys.cache import LIFETIME_SECONDS, Secrets
from cenotaph.log import names, sealing
from cenotaph.log.events import Erased, Lost, Unreadable
from cenotaph.log.sealing import HEADER_SIZE, Seal
from cenotaph.log.state import Key, State
from cenotaph.proofs.control import Removal
from cenotaph.proofs.fold import lookup_of
from cenotaph.proofs.record import Record, commitment, split_parts
from cenotaph.storage import tables

_CAPACITY = 100_000
_MISSING = "the key store has no key {}, and no record of destroying it: check the mount, or run `reconcile`"


class Entry(NamedTuple):
    """A name's place in the directory: the record that introduced it."""

    position: int
    id: bytes


class View:
    def __init__(self, state: State, secrets: Secrets, generation: int) -> None:
        self.state, self.secrets, self.generation = state, secrets, generation
        self.records = state.records
        self.memo: dict[Any, Any] = {}
        """For what readers and writers work out from this view."""
        self._expiry = time.monotonic() + LIFETIME_SECONDS
        self._ciphers: dict[tuple[tuple[bytes, ...], bytes], AESGCM] = {}
        self._obstacles: dict[tuple[bytes, ...], Unreadable | None] = {}
        self._entries: dict[tuple[names.Kind, str], Entry] = {}
        self._labels: dict[int, str | Unreadable] = {}

    def spent(self) -> bool:
        return time.monotonic() > self._expiry or len(self.memo) + len(self._entries) + self.state.size() > _CAPACITY

    @cached_property
    def last_tombstone(self) -> int:
        return record.position if (record := self.records.last(type=Removal.kind)) else 0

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
        if wanted := {part for part in parts if part not in self._obstacles}:
            self._obstacles |= self._find_obstacles(wanted)
        return self._obstacles

    def _find_obstacles(self, parts: set[tuple[bytes, ...]]) -> dict[tuple[bytes, ...], Unreadable | None]:
        keys = self.state.keys({key for part in parts for key in part})
        found: dict[tuple[bytes, ...], Unreadable | None] = {
            part: next((keys[key].erased for key in part if keys[key].erased), None) for part in parts
        }
        open_ = [part for part in parts if found[part] is None]
        secrets = self.secrets.get({key for part in open_ for key in part})
        for part in open_:
            missing = [key for key in part if secrets[key] is Absent.MISSING]
            if any(secrets[key] is Absent.DESTROYED for key in part):
                found[part] = Erased()
            elif unexplained := [key for key in missing if not keys[key].lost]:
                raise KeyMissingError(_MISSING.format(unexplained[0].hex()))
            elif missing:
                found[part] = Lost()
        return found

    def seal(self, kind: str, schema_version: int, index: int, keys: tuple[bytes, ...], header: bytes) -> Seal:
        log, which = self.state.first_link, (Seal, kind, schema_version, index, keys, header)
        seal: Seal | None = self.memo.get(which)
        if seal is None:
            cipher = self._ciphers.get((keys, header))
            if cipher is None:
                cipher = self._ciphers[keys, header] = sealing.cipher_for(log, self.material(keys), header)
            seal = self.memo[which] = Seal(cipher, header, log, kind, schema_version, index, keys)
        return seal

    # Parts

    def open(self, record: Record) -> list[bytes | Unreadable]:
        """Each part's plaintext, or why there is none."""
        try:
            parts = split_parts(record.parts, len(record.shape.parts))
        except ValueError as error:
            raise CorruptError(str(error), record.position) from None
        obstacles = self.obstacles(record.shape.parts)
        return [
            obstacles[keys] or self._open_latest(record, index, part)
            for index, (keys, part) in enumerate(zip(record.shape.parts, parts, strict=True))
        ]

    def _open_latest(self, record: Record, index: int, part: bytes) -> bytes | Unreadable:
        for copy in self.state.replacements(record, index)[-1:]:
            return self.open(copy)[0]
        return self.open_part(record, index, part)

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
    def naming_key(self) -> bytes:
        return self.material([self.state.trust.genesis.naming_key])[0]

    def tag(self, kind: names.Kind, name: str) -> bytes:
        return names.tag(self.naming_key, kind, name)

    def entry(self, kind: names.Kind, name: str) -> Entry | None:
        return self._entries.get((kind, name)) or self.entries(kind, [name]).get(name)

    def entries(self, kind: names.Kind, wanted: Iterable[str]) -> dict[str, Entry]:
        """Those of the names that the directory holds."""
        known, tags = {}, {}
        for name in wanted:
            if entry := self._entries.get((kind, name)):
                known[name] = entry
            else:
                tags[self.tag(kind, name)] = name
        for tag, position, salt, record in self.records.pointing(tables.names, "tag", tags) if tags else ():
            if record is None or lookup_of(self.state.marked(record).body) != commitment(salt, tag):
                raise CorruptError("the names directory disagrees with the log", position)
            known[tags[tag]] = self._entries[kind, tags[tag]] = Entry(position, record.id)
        return known

    def remember(self, entries: dict[tuple[names.Kind, str], Entry]) -> None:
        """Entries that were committed at this view's generation."""
        self._entries |= entries

    def forgotten(self, subjects: Iterable[str]) -> set[str]:
        markers = {names.marker(self.tag("subject", name)): name for name in subjects}
        return {markers[marker] for (marker,) in self.records.among(tables.forgotten, "marker", markers, "marker")}

    def labels(self, positions: Collection[int]) -> dict[int, str | Unreadable]:
        """The text that each of these control records holds."""
        if wanted := [position for position in positions if position not in self._labels]:
            records = self.state.load(wanted)
            self.obstacles([keys for record in records for keys in record.shape.parts])
            for record in records:
                parts = self.open(record)
                if len(parts) != 1:
                    raise CorruptError("the record should hold a name", record.position)
                label = parts[0]
                self._labels[record.position] = names.from_bytes(label) if isinstance(label, bytes) else label
        return {position: self._labels[position] for position in positions}

    def subject_keys(self, subjects: Iterable[str]) -> dict[str, list[Key]]:
        """The keys, not erased, of those subjects that the directory holds."""
        entries = self.entries("subject", subjects)
        owned = self.state.keys_of([entry.position for entry in entries.values()])
        return {name: owned[entry.position] for name, entry in entries.items()}

    def name_of(self, subject: int) -> str | Unreadable:
        """Each of a subject's keys seals their name, so it lasts as long as any of them."""
        keys = [key for key in self.state.keys_of([subject])[subject] if not key.lost]
        position = keys[-1].record.position if keys else subject
        return self.labels([position])[position]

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
