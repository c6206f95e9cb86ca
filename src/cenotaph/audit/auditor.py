"""An auditor's access to a log: a read-only database account, and no key store."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from cenotaph import files
from cenotaph.audit import bundle, certificate, tree
from cenotaph.audit.certificate import Certificate
from cenotaph.audit.demands import Demands
from cenotaph.audit.verify import Check, Progress, Report, latest_checkpoint, verify
from cenotaph.errors import InputError, NotFoundError, VerificationError
from cenotaph.log.state import State
from cenotaph.proofs.notes import Checkpoint, VerifierKey
from cenotaph.proofs.record import join_parts, link
from cenotaph.proofs.tlog_proof import TlogProof
from cenotaph.storage import schema, tables
from cenotaph.storage.database import Database
from cenotaph.storage.records import Records


class Auditor:
    def __init__(self, database: Database, store: bytes, tenant: str) -> None:
        self._database, self._store, self._tenant = database, store, tenant

    @classmethod
    def open(cls, db: str | Path, *, tenant: str = "default") -> Self:
        """`db` is a PostgreSQL URL, or the path of a SQLite file or of a log backup."""
        database = schema.connect(str(db), read_only=True)
        try:
            return cls(database, schema.identify(database), tenant)
        except BaseException:
            database.close()
            raise

    def _state(self, *, expected: bool = False) -> State:
        number = schema.tenants(self._database).get(self._tenant)
        if number is None and expected:
            raise VerificationError("the database no longer has the tenant that a checkpoint was made for", 1)
        if number is None:
            raise NotFoundError(f"there is no tenant {self._tenant}")
        return State(Records(self._database, number), self._store, self._tenant)

    def verify(
        self,
        checkpoint: Checkpoint | str | None = None,
        key: VerifierKey | str | None = None,
        *,
        since: bool = False,
        witnesses: Sequence[VerifierKey | str] = (),
        timestamp_roots: bytes | None = None,
        progress: Progress | None = None,
    ) -> Report:
        """Check the log, and that it extends your own copy of a checkpoint. See `Store.verify`."""
        return self.examine(Demands.of(checkpoint, key, witnesses, timestamp_roots), None, since, (), progress)

    def examine(
        self,
        demands: Demands,
        anchor: Checkpoint | None,
        since: bool,
        further: Sequence[Check],
        progress: Progress | None,
    ) -> Report:
        outside = [each for each in (demands.checkpoint, anchor) if each]
        if not outside and (since or demands.witnesses or demands.timestamp_roots is not None):
            raise InputError("checking only what is new, cosignatures or a timestamp needs a checkpoint")
        state = self._state(expected=bool(outside))
        report = verify(
            state,
            outside,
            key=demands.key,
            since=outside[0] if since else None,
            further=further,
            progress=progress,
        )
        if not outside:
            return report
        stamps = state.records.among(tables.checkpoints, "size", [outside[0].size], "timestamp")
        witnesses, stamped = demands.endorsements(outside[0], stamps[0][0] if stamps else None)
        return replace(report, witnesses=witnesses, timestamp=stamped, deep=bool(further))

    def checkpoint(self) -> Checkpoint:
        """The latest checkpoint that the database holds."""
        return self._latest()[1]

    def verifier_key(self) -> VerifierKey:
        state, latest = self._latest()
        return state.trust.verifier_key(latest.size)

    def _latest(self) -> tuple[State, Checkpoint]:
        state = self._state()
        latest = latest_checkpoint(state.records)
        if latest is None:
            raise NotFoundError("the database holds no checkpoint yet")
        tree.resume(state, latest)
        return state, latest

    def prove(self, position: int) -> TlogProof:
        """A proof that the record at `position` is in the latest checkpoint. It holds the envelope only."""
        state, latest = self._latest()
        record = state.records.at([position]).get(position) if 0 < position <= latest.size else None
        if record is None:
            raise NotFoundError(f"the latest checkpoint covers positions 1 to {latest.size}, not {position}")
        leaf = record.leaf(state.previous(record))
        path = tree.inclusion(state.records, position, latest.size)
        proof = TlogProof(position - 1, path, latest, join_parts([*state.trust.leaves, leaf]))
        proof.verify_leaf(link(leaf))
        return proof

    def export(self, file: str | Path, *, progress: Progress | None = None) -> Checkpoint:
        """Write an audit bundle up to the latest checkpoint, and return that checkpoint."""
        state, latest = self._latest()
        with files.replacing(Path(file)) as draft, draft.open("wb") as out:
            bundle.write(state, latest.size, out, progress)
        return latest

    def certificate(self, erasure: int) -> Certificate:
        """The certificate of the completed erasure whose tombstone is at this position."""
        state, latest = self._latest()
        return certificate.issue(state, erasure, latest)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
