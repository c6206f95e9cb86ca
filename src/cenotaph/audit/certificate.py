"""Erasure certificates. All that one states follows from signed records that a checkpoint covers."""

import json
from datetime import datetime
from typing import Any, Literal, Self
from uuid import UUID

import msgspec

from cenotaph.audit import tree
from cenotaph.errors import NotFoundError, VerificationError
from cenotaph.log.events import moment
from cenotaph.log.state import State
from cenotaph.proofs import merkle
from cenotaph.proofs.control import Completion, Intent, Receipt, Removal
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.notes import Checkpoint, encode_base64, parse_base64
from cenotaph.proofs.record import Record
from cenotaph.proofs.trust import Trust, body_of, open_leaf

FORMAT = "cenotaph-certificate/1"


class _Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Told(_Strict, frozen=True):
    name: str
    acknowledged_at: datetime | None


class Statement(_Strict, frozen=True):
    """People appear as their numbers in the log, and nothing leads from an erased number to a name."""

    log: str
    tenant: str
    erasure: int
    cause: str
    request: UUID | None
    subjects: tuple[int, ...]
    requested_by: int | None
    approved_by: tuple[int, ...]
    requested_at: datetime | None
    erased_at: datetime
    completed_at: datetime
    events: int
    keys_destroyed: int
    keys_not_found: int
    """Keys that the key store had lost. What they sealed was purged only."""
    parts_purged_only: int
    """Parts under keys that stay, so that backups can still open them."""
    kept_by_holds: int
    records_read_back: int
    backups_until: datetime | None
    purposes: tuple[str, ...]
    """Those that it was limited to."""
    exports: int
    """How many exports of the subject's data had been made."""
    recipients: tuple[Told, ...]
    read_models: tuple[str, ...]
    out_of_reach: tuple[Literal["exports", "recipients", "backups"], ...]


class Included(_Strict, frozen=True):
    leaf: str
    path: tuple[str, ...]


class Certificate(_Strict, frozen=True):
    format: str
    statement: Statement
    records: tuple[Included, ...]
    """The request if there was one, the tombstone, the completion, and recipients' acknowledgements."""
    trust: tuple[str, ...]
    checkpoint: str

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        try:
            certificate = msgspec.json.decode(raw, type=cls)
            json.loads(raw, object_pairs_hook=_refuse_repeats)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise VerificationError(f"the certificate is damaged: {error}") from None
        return certificate

    def check(self) -> tuple[Trust, Checkpoint]:
        """Return the log and checkpoint that vouch for the statement. The caller must still trust that log."""
        if self.format != FORMAT:
            raise VerificationError(f"the certificate is not a {FORMAT}")
        trust = Trust.from_leaves([parse_base64(leaf, "a record") for leaf in self.trust])
        checkpoint = Checkpoint.parse(self.checkpoint)
        trust.check_checkpoint(checkpoint)
        links = [open_leaf(parse_base64(each.leaf, "a record")) for each in self.records]
        for (_, record), each in zip(links, self.records, strict=True):
            path = [parse_base64(digest, "a hash") for digest in each.path]
            merkle.verify_inclusion(record.hash, record.position - 1, checkpoint.size, path, checkpoint.root)
        if self.statement != _statement(trust, links):
            raise VerificationError("the statement is not what the signed records say")
        return trust, checkpoint


def _refuse_repeats(members: list[tuple[str, Any]]) -> None:
    """A parser takes the last of two members with one name, and a person reads the first."""
    if len(dict(members)) < len(members):
        raise VerificationError("the certificate says something twice")


def issue(state: State, erasure: int, checkpoint: Checkpoint) -> Certificate:
    records = state.records
    topic = Topic.COMPLETED.of(erasure)
    completed = [marked.record for marked in state.about([topic])[topic]]
    if not completed or completed[0].position > checkpoint.size:
        raise NotFoundError(f"there is no completed erasure at position {erasure}")
    [removal] = state.load([erasure])
    causes = records.with_ids([removal.causation] if removal.causation else []).values()
    cited = [*(record for record in causes if record.type == Intent.kind), removal, completed[0]]
    topic = Topic.RECEIPT_OF.of(erasure)
    cited += [marked.record for marked in state.about([topic])[topic] if marked.record.position <= checkpoint.size]
    links = [(state.previous(record), record) for record in cited]
    included = [
        Included(
            encode_base64(record.leaf(previous)),
            tuple(map(encode_base64, tree.inclusion(records, record.position, checkpoint.size))),
        )
        for previous, record in links
    ]
    trust = tuple(map(encode_base64, state.trust.leaves))
    certificate = Certificate(FORMAT, _statement(state.trust, links), tuple(included), trust, str(checkpoint))
    certificate.check()
    return certificate


def _statement(trust: Trust, links: list[tuple[bytes, Record]]) -> Statement:
    acknowledged: dict[str, datetime] = {}
    receipts = [(link[1], trust.check(*link)) for link in links if link[1].type == Receipt.kind]
    links = links[: len(links) - len(receipts)]
    bodies: list[Any] = [trust.check(*link) for link in links[-2:]]
    if len(links) > 3 or [type(body) for body in bodies] != [Removal, Completion]:
        raise VerificationError("the certificate lacks its tombstone or its completion")
    removal, completion = bodies
    *requests, tombstone, completed = (record for _, record in links)
    request = requests[0] if requests else None
    if completion.removal != tombstone.position:
        raise VerificationError("the completion is that of another erasure")
    if request and (request.id != tombstone.causation or not isinstance(body_of(request), Intent)):
        raise VerificationError("the request is that of another erasure")
    for record, receipt in receipts:
        if not isinstance(receipt, Receipt) or receipt.removal != tombstone.position:
            raise VerificationError("an acknowledgement is that of another erasure")
        acknowledged.setdefault(receipt.recipient, moment(record.time))
    return Statement(
        log=trust.name,
        tenant=trust.genesis.tenant,
        erasure=tombstone.position,
        cause=removal.cause,
        request=UUID(bytes=request.id) if request else None,
        subjects=removal.subjects or removal.about,
        requested_by=tombstone.shape.actor or None,
        approved_by=removal.approvers,
        requested_at=moment(request.time) if request else None,
        erased_at=moment(tombstone.time),
        completed_at=moment(completed.time),
        events=removal.events,
        keys_destroyed=len(removal.keys) - len(completion.absent),
        keys_not_found=len(completion.absent),
        parts_purged_only=len(removal.parts),
        kept_by_holds=removal.kept,
        records_read_back=completion.checked,
        backups_until=None if completion.backups_until is None else moment(completion.backups_until),
        purposes=removal.purposes,
        exports=removal.exports,
        recipients=tuple(Told(name, acknowledged.get(name)) for name in removal.recipients),
        read_models=completion.read_models,
        out_of_reach=("exports", "recipients", "backups"),
    )
