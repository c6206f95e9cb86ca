"""Those to whom data was passed, and telling them of erasures (GDPR Art. 19).

A notice has to say who was erased. The identifiers are sealed under a key of the notice's own, which goes once
every recipient has acknowledged it, or after 30 days.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from urllib.parse import urlsplit

from cenotaph.errors import InputError, NotFoundError
from cenotaph.governance import notices
from cenotaph.governance.declarations import OWN
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.intents import Case
from cenotaph.governance.journal import Drafting, Entry, Journal
from cenotaph.governance.protocol import Protocol
from cenotaph.log import names
from cenotaph.log.drafts import GOVERNANCE
from cenotaph.log.events import moment
from cenotaph.privacy import people
from cenotaph.privacy.keeping import DAY, loosely
from cenotaph.privacy.tombstones import Tombstones, purpose_codes
from cenotaph.proofs import control
from cenotaph.proofs.control import Notice, Receipt, Removal
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record

logger = logging.getLogger("cenotaph")

_LIFETIME = 30 * DAY


@dataclass(frozen=True, slots=True)
class Recipient:
    name: str
    purposes: tuple[str, ...]
    """Of the data that they get; none for all."""
    url: str | None


@dataclass(frozen=True, slots=True)
class Notification:
    erasure: int
    recipient: str
    acknowledged: datetime | None


def registered(journal: Journal) -> dict[str, Recipient]:
    latest = {entry.body.name: entry for entry in journal.all(Topic.RECIPIENTS.of())}
    return {
        name: Recipient(name, entry.body.purposes, journal.content(entry.record))
        for name, entry in sorted(latest.items())
        if entry.body.active
    }


def concerned(journal: Journal, purposes: Sequence[str]) -> list[Recipient]:
    """One who was registered for `Billing` is told of `billing`, since nobody would notice if they were not."""
    everyone, erased = registered(journal).values() if purposes else (), set(map(loosely, purposes))
    return [each for each in everyone if not (each.purposes and erased.isdisjoint(map(loosely, each.purposes)))]


def give_notice(journal: Drafting, tombstone: Record, identifiers: Sequence[str], purposes: Sequence[str]) -> None:
    keys, _ = journal.seal_for((f" notice {tombstone.position}",), GOVERNANCE)
    content = {"identifiers": sorted(identifiers), "purposes": list(purposes)}
    journal.add(Notice(tombstone.position), cause=tombstone, keys=keys, content=content)


def notifications(journal: Journal, erasure: int) -> list[Notification]:
    told = journal.get(erasure, Removal).body.recipients
    receipts: list[Entry[Receipt]] = journal.all(Topic.RECEIPT_OF.of(erasure)) if told else []
    times = {receipt.body.recipient: moment(receipt.record.time) for receipt in reversed(receipts)}
    return [Notification(erasure, name, times.get(name)) for name in told]


class Recipients:
    def __init__(self, tombstones: Tombstones) -> None:
        self._tombstones, self._gate, self._log = tombstones, tombstones.gate, tombstones.log
        self._register = self._gate.offer(f"{OWN}recipient", _register)
        self._acknowledge = self._gate.offer(f"{OWN}acknowledge", _acknowledge)

    def list(self) -> list[Recipient]:
        return [*registered(self._gate.journal()[0]).values()]

    def add(self, name: str, *, actor: str | None, url: str | None = None, purposes: Sequence[str] = ()) -> Proposal:
        """Register a recipient, or change one. Without a `url`, you tell them yourself and `acknowledge` it."""
        if url is not None:
            url = names.text(url, "URL")
            try:
                parts = urlsplit(url)
                reachable = parts.hostname and parts.port != 0
            except ValueError:
                raise InputError("the URL is not valid") from None
            if parts.scheme != "https" and (
                parts.scheme != "http" or parts.hostname not in ("localhost", "127.0.0.1", "::1")
            ):
                raise InputError("a notice names the person, so its URL must be https://")
            if not reachable:
                raise InputError("the URL is not valid")
        codes, name = purpose_codes(purposes), names.code(name, "recipient's name")
        return self._register(people.asking("recipient", actor, name=name, url=url, purposes=codes, active=True))

    def remove(self, name: str, *, actor: str | None) -> Proposal:
        if name not in registered(self._gate.journal()[0]):
            raise NotFoundError("there is no such recipient")
        return self._register(people.asking("recipient", actor, name=name, url=None, purposes=[], active=False))

    def acknowledge(self, erasure: int, name: str, *, actor: str | None) -> None:
        """Record that a recipient confirmed an erasure by other means."""
        if not any((each.erasure, each.recipient) == (erasure, name) for each in self.outstanding()):
            raise NotFoundError("that recipient owes no acknowledgement of that erasure")
        self._acknowledge(people.asking("acknowledge", actor, erasure=erasure, name=name))
        self.notify(erasure, send=False)

    def outstanding(self) -> Sequence[Notification]:
        journal, _ = self._gate.journal()
        if journal.latest(Topic.RECIPIENTS.of()) is None:
            return []
        erasures = (record.position for record, _ in journal.view.state.each(Removal, 0, journal.at + 1))
        return [each for erasure in erasures for each in notifications(journal, erasure) if not each.acknowledged]

    def notify(self, erasure: int = 0, *, send: bool = True) -> None:
        """Send the notices that are not acknowledged: those of one erasure, or of all."""
        for record in self._log.records.scan(erasure, type=Notice.kind):
            journal, now = self._gate.journal()
            notice, content = journal.get(record.position, Notice).body, journal.content(record)
            if erasure not in (0, notice.removal) or not isinstance(content, dict):
                continue
            urls = {name: each.url for name, each in registered(journal).items()}
            owed = [each.recipient for each in notifications(journal, notice.removal) if not each.acknowledged]
            left = [
                name
                for name in owed
                if (url := urls.get(name)) and not (send and self._send(notice, name, url, content))
            ]
            if not left or now > record.time + _LIFETIME:
                self._gate.run(partial(_discard, record))
                self._tombstones.finish()

    def _send(self, notice: Notice, name: str, url: str, content: dict[str, object]) -> bool:
        from cenotaph.governance import tokens

        claims = {"jti": str(notice.removal), "exp": int(time.time()) + 3600, "sub": name} | content
        failure = notices.deliver(self._log, url, f"the recipient {name}", tokens.ERASURE, claims)
        if failure is None:
            self._gate.run(lambda protocol: protocol.journal.add(Receipt(notice.removal, name)))
            return True
        logger.warning("erasure %d is not acknowledged: %s. Run `cenotaph recipients notify`", notice.removal, failure)
        return False


def _register(protocol: Protocol, case: Case) -> None:
    given = case.given("arguments")
    body = control.Recipient(given["name"], given["active"], tuple(given["purposes"]))
    keys = case.keys if given["url"] else ()
    protocol.journal.add(body, actor=case.actor, cause=case.record, keys=keys, content=given["url"])


def _acknowledge(protocol: Protocol, case: Case) -> None:
    given = case.given("arguments")
    protocol.journal.add(Receipt(given["erasure"], given["name"]), actor=case.actor, cause=case.record)


def _discard(notice: Record, protocol: Protocol) -> None:
    [key] = protocol.journal.view.state.keys(notice.shape.keys()).values()
    if not key.erased:
        protocol.journal.add(Removal("notice", 0, keys=(key.id,), lookups=(key.record.id,)), cause=notice)
