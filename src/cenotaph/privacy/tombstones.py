"""What every removal has in common: it is governed, it takes derived data with it, and it reports the same way."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from uuid import UUID

from msgspec.structs import replace

from cenotaph.audit.notary import Notary
from cenotaph.errors import NotFoundError, UnavailableError
from cenotaph.governance.deciding import Inputs
from cenotaph.governance.gate import Gate
from cenotaph.governance.intents import Case, Request
from cenotaph.governance.protocol import Protocol
from cenotaph.log import names
from cenotaph.log.drafts import DERIVED
from cenotaph.log.events import moment
from cenotaph.log.state import State
from cenotaph.privacy.erasure import Erasure, Status
from cenotaph.privacy.ledger import NOT_ERASURES, Ledger
from cenotaph.privacy.removing import Remover
from cenotaph.proofs.control import Removal
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record
from cenotaph.storage.records import END

KEPT = "A hold or a minimum retention period keeps some of it."

_PAGE = 64

Find = Callable[[Protocol], Case]
"""Gives the intent to act under: a new one, or one that has been approved."""

Work = Callable[[Protocol, Case], Record | Erasure]
"""Writes a tombstone and returns it, or says why there is nothing to write."""


def proposing(request: Request) -> Find:
    return lambda protocol: protocol.propose(request, Inputs())


def approved(intent: int) -> Find:
    return lambda protocol: Case.at(protocol.journal, intent)


def purpose_codes(purposes: Sequence[str]) -> list[str]:
    return sorted({names.code(each, "purpose") for each in ([purposes] if isinstance(purposes, str) else purposes)})


def visible(purposes: list[str]) -> tuple[str, ...]:
    return tuple(sorted({purpose for purpose in purposes if not purpose.startswith("$")}))


def entomb(protocol: Protocol, case: Case | None, removal: Removal) -> Record:
    """There is no case only for the rest of an erasure whose intent a restore took away."""
    batch = protocol.journal.batch
    derived = [key.id for key in batch.view.subject_keys([DERIVED[0]]).get(DERIVED[0], [])]
    whole = replace(removal, keys=(*removal.keys, *derived), approvers=case.approvers() if case else ())
    return batch.chain.control(whole, actor=case.actor if case else 0, causation=case.record.id if case else None)


class Tombstones:
    def __init__(self, gate: Gate, remover: Remover, notary: Notary, ledger: Ledger) -> None:
        self.gate, self.log, self.ledger = gate, gate.log, ledger
        self._remover, self._notary = remover, notary

    def govern(self, cause: str, find: Find, work: Work) -> Erasure:
        """The tombstone is written in the transaction that redeems its contract, and then carried out."""

        def attempt(protocol: Protocol) -> tuple[Case, Record | Erasure | None]:
            case = find(protocol)
            return case, protocol.perform(case, Inputs(), lambda allowed: work(protocol, allowed))

        case, outcome = self.gate.run(attempt)
        if isinstance(outcome, Record):
            return self.carry_out(outcome)
        if outcome is None:
            proposal = self.gate.describe(case.position)
            status: Status = "awaiting_approval" if proposal.status == "awaiting_approval" else "denied"
            return Erasure(status, cause=cause, intent=case.id, why=proposal.why)
        return Erasure(outcome.status, outcome.events, outcome.kept, cause=cause, intent=case.id, why=outcome.why)

    def carry_out(self, tombstone: Record) -> Erasure:
        try:
            self.finish()
        except UnavailableError as error:
            raise type(error)(
                f"{error}. The tombstone is recorded, so nobody can read what it covers: ask again to finish"
            ) from None
        return self.describe(self.log.state(), tombstone)

    def finish(self) -> list[int]:
        """Finish the open removals, and cover them with a checkpoint."""
        finished = self._remover.finish_all()
        self.ledger.witness(self._notary.checkpoint())
        return finished

    def all(self) -> list[Erasure]:
        return list(self._listed(0, END))

    def latest(self, before: int | None, limit: int) -> list[Erasure]:
        """One page, newest first. `before` is the position of the last on the page before."""
        return list(islice(self._listed(0, before or END, backwards=True), limit))

    def get(self, position: int) -> Erasure:
        for found in self._listed(position - 1, position + 1) if 0 < position < END else ():
            return found
        raise NotFoundError(f"there is no erasure at position {position}")

    def _listed(self, after: int, before: int, *, backwards: bool = False) -> Iterator[Erasure]:
        state, more = self.log.state(), True
        while more:
            rows, more = state.records.page(after, before, _PAGE, backwards=backwards, type=Removal.kind)
            for found in self._described(state, [*map(Record._make, rows)]):
                if found.cause not in NOT_ERASURES or found.status == "pending":
                    yield found
            if rows:
                after, before = (after, rows[-1][0]) if backwards else (rows[-1][0], before)

    def describe(self, state: State, tombstone: Record) -> Erasure:
        return self._described(state, [tombstone])[0]

    def _described(self, state: State, tombstones: list[Record]) -> list[Erasure]:
        state.take_in(tombstones)
        completed = state.about([Topic.COMPLETED.of(each.position) for each in tombstones])
        state.keys({key for each in tombstones for key in state.body(each, Removal).keys})
        return [self._erasure(state, it, done=Topic.COMPLETED.of(it.position) in completed) for it in tombstones]

    def _erasure(self, state: State, tombstone: Record, *, done: bool) -> Erasure:
        removal = state.body(tombstone, Removal)
        short = bool(removal.kept or removal.frozen)
        return Erasure(
            "pending" if not done else "completed" if not short else "partial" if removal.events else "held",
            removal.events,
            removal.kept,
            len(removal.keys),
            purposes=visible([key.purpose for key in state.keys(removal.keys).values()]),
            cause=removal.cause,
            position=tombstone.position,
            intent=UUID(bytes=tombstone.causation) if tombstone.causation else None,
            time=moment(tombstone.time),
            waiting_for=() if done else self._remover.projections.behind(tombstone.position),
            why=KEPT if short else None,
        )
