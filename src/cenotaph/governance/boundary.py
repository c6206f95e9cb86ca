"""Boundary contracts: which actor may append which types to which streams.

Every append comes through here, so the rest of governance is imported only once a policy speaks of appends.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from cenotaph.errors import CenotaphError, ConflictError
from cenotaph.log import names, reader
from cenotaph.log.batch import Batch
from cenotaph.log.drafts import GOVERNANCE, Append, Form
from cenotaph.proofs.control import Activation

if TYPE_CHECKING:
    from cenotaph.governance.gate import Gate


class CrossingError(CenotaphError):
    def __init__(self, stream: str, form: Form) -> None:
        super().__init__("the policy set does not permit this append")
        self.stream, self.form = stream, form


class Boundary:
    """Checked inside the append's own transaction. It costs nothing while no policy speaks of appends."""

    def __init__(self, gate: Callable[[], "Gate"]) -> None:
        self._gate = gate

    def check(self, batch: Batch, appends: Sequence[Append]) -> None:
        view = batch.view
        if Boundary not in view.memo:
            active = view.records.last(type=Activation.kind)
            view.memo[Boundary] = active is not None and view.state.body(active, Activation).boundaries
        if view.memo[Boundary]:
            for stream, form in {(append.stream, draft.form): 0 for append in appends for draft in append.drafts}:
                self._check(batch, stream, form)

    def _check(self, batch: Batch, stream: str, form: Form) -> None:
        view = batch.view
        if (number := names.stream_number(stream)) and batch.version(number):
            stream = reader.stream_names(view, [number])[number]
        if (memo := (Boundary, form.actor, form.type, stream)) in view.memo:
            return
        from cenotaph.governance import actors, context, deciding
        from cenotaph.governance.journal import Journal

        journal, entry = Journal(view, batch.chain.position), form.actor and view.entry("subject", form.actor)
        actor = actors.actor(journal, entry.position if entry else 0, form.actor or "", batch.chain.time)
        answer = deciding.boundary(context.active_policies(journal), actor, {"type": form.type, "stream": stream})
        if answer.verdict != "allow":
            raise CrossingError(stream, form)
        view.memo[memo] = True

    def refused(self, error: CenotaphError) -> NoReturn:
        """Raise why an append failed, once a crossing is on the record as a denied intent."""
        if not isinstance(error, CrossingError):
            raise error
        from cenotaph.governance.deciding import Inputs
        from cenotaph.governance.declarations import APPEND
        from cenotaph.governance.gate import refusal
        from cenotaph.governance.intents import Call, Request

        form, gate = error.form, self._gate()
        subjects = {name for owner in form.owners for name in owner.subjects}
        if form.actor and names.contains(error.stream, form.actor):
            subjects.add(form.actor)
        call = Call(APPEND, (), {"type": form.type, "stream": error.stream})
        request = Request(call, form.actor, tuple(sorted(subjects)), GOVERNANCE)
        proposal = gate.describe(gate.run(lambda protocol: protocol.propose(request, Inputs()).position))
        if proposal.status != "denied":
            raise ConflictError("the policy set changed during the append: try it again")
        raise refusal(proposal) from None
