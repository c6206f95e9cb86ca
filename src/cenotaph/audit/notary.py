"""Signing checkpoints, and lodging them with the key store, witnesses and a timestamp authority."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from cenotaph.audit import tree
from cenotaph.audit.verify import latest_checkpoint
from cenotaph.audit.walk import Walk, Walked
from cenotaph.errors import AccessDeniedError, UnavailableError, VerificationError
from cenotaph.log.log import Log
from cenotaph.proofs.notes import Checkpoint, Note, VerifierKey, checkpoint_text
from cenotaph.storage import tables

logger = logging.getLogger("cenotaph")


class Witness(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str
    key: str


class Notary:
    def __init__(
        self,
        log: Log,
        witnesses: Sequence[Witness] = (),
        timestamp_url: str | None = None,
        guard: Callable[[], None] | None = None,
    ) -> None:
        """`guard` raises if the key store has gone back in time, when its anchor is not the last that was signed."""
        self._log, self._records, self._guard = log, log.records, guard
        self._witnesses = [(witness.url, VerifierKey.parse(witness.key)) for witness in witnesses]
        self._timestamp_url = timestamp_url

    def checkpoint(self, *, abandoning: bool = False) -> Checkpoint:
        """Return a checkpoint of the whole log, which extends the one before.

        `abandoning` is for `reconcile`, which has put the break with that one on the record.

        Raises:
            VerificationError: The log does not extend the last checkpoint, or a new record is forged.
        """
        log = self._log
        if self._guard and not abandoning:
            self._guard()
        while True:
            anchor = log.keys.anchor(log.tenant)
            last = Checkpoint.parse(anchor.note) if anchor and not abandoning else None
            revision = anchor.revision if anchor else 0
            state = log.state()
            walk = tree.resume(state, last) if last else Walk(state.first_link, trust=state.trust)
            self._extend(walk)
            if last and last.size == walk.size:
                return self._publish(last, revision)
            checkpoint = self._sign(walk)
            # A signature that loses this race is dropped unseen, and the next attempt starts from the winner's.
            if log.keys.swap_anchor(log.tenant, str(checkpoint), revision):
                return self._publish(checkpoint, revision + 1)

    def _extend(self, walk: Walk) -> None:
        records, walked = self._records, Walked()
        for rows in records.pages(walk.size, records.size() + 1, payloads=False):
            walk.feed(rows, walked)
            walked.bodies.clear()
        if walked.nodes:
            with records.locked() as connection:
                records.remove(connection, tables.nodes, "node", map(tree.number, walked.nodes))
                records.add(connection, tables.nodes, tree.rows(walked.nodes))

    def _sign(self, walk: Walk) -> Checkpoint:
        trust, size = walk.trust, walk.size
        text = checkpoint_text(trust.origin(size), size, walk.frontier.root())
        signer = trust.signers(size).checkpoint
        signature = self._log.keys.sign(self._log.tenant, "checkpoint", signer.id, text.encode())
        return Checkpoint.parse(str(Note(text).signed(trust.verifier_key(size), signature)))

    def _publish(self, checkpoint: Checkpoint, revision: int) -> Checkpoint:
        """Safe to repeat: it asks only for the cosignatures and the timestamp that are still lacking."""
        records, log, size = self._records, self._log, checkpoint.size
        stored = records.among(tables.checkpoints, "size", [size], "note", "timestamp")
        cosigned = self._cosign(checkpoint)
        if cosigned != checkpoint:
            log.keys.swap_anchor(log.tenant, str(cosigned), revision)
        row = (str(cosigned), (stored[0][1] if stored else None) or self._timestamp(checkpoint))
        if stored != [row]:
            with records.locked() as connection:
                records.remove(connection, tables.checkpoints, "size", [size])
                records.add(connection, tables.checkpoints, [{"size": size, "note": row[0], "timestamp": row[1]}])
        return cosigned

    def _cosign(self, checkpoint: Checkpoint) -> Checkpoint:
        for url, key in self._witnesses:
            if any(line.is_by(key) for line in checkpoint.note.signatures):
                continue
            from cenotaph.audit.witness import cosign

            known = latest_checkpoint(self._records)
            size = known.size if known and known.origin == checkpoint.origin and known.size < checkpoint.size else 0
            prove = partial(tree.consistency, self._records, new=checkpoint.size)
            try:
                checkpoint = cosign(url, key, checkpoint, prove, size)
            except (UnavailableError, AccessDeniedError) as error:
                logger.warning("the checkpoint lacks the cosignature of %s: %s", key.name, error)
            except VerificationError:
                # Another writer may have shown the witness a later checkpoint of this same log.
                anchor = self._log.keys.anchor(self._log.tenant)
                if anchor is None or Checkpoint.parse(anchor.note).size == checkpoint.size:
                    raise
        return checkpoint

    def _timestamp(self, checkpoint: Checkpoint) -> bytes | None:
        if not self._timestamp_url:
            return None
        from cenotaph.audit.timestamp import request_timestamp

        try:
            return request_timestamp(self._timestamp_url, checkpoint.note.text.encode())
        except UnavailableError as error:
            logger.warning("the checkpoint lacks its timestamp: %s", error)
            return None
