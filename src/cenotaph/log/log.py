"""One tenant's log: its rows, its keys, and the current view of them."""

import threading
from contextlib import suppress

from cenotaph.errors import RestoredError, VerificationError
from cenotaph.keys.base import KeyStore
from cenotaph.keys.cache import Secrets
from cenotaph.log.state import State
from cenotaph.log.view import View
from cenotaph.proofs import control
from cenotaph.proofs.record import SIGNED_CONTROL
from cenotaph.storage.records import Records

WENT_BACK = "the database went back in time while the store was open: run `reconcile`, then open it again"


class Log:
    def __init__(self, records: Records, keys: KeyStore, store: bytes, tenant: str) -> None:
        self.records, self.keys, self.store, self.tenant = records, keys, store, tenant
        self.secrets = Secrets(keys, tenant)
        self.refusal: VerificationError | None = None
        """Set when the log is found to be behind its checkpoint. Nothing is served after that."""
        self.name = State(records, store, tenant).trust.name
        self._lock = threading.Lock()
        self._signed_seen = records.version(SIGNED_CONTROL)
        self.last_view = self._new_view(records.generation())

    def state(self) -> State:
        """State with nothing cached."""
        return State(self.records, self.store, self.tenant, self.name)

    def view(self, generation: int | None = None) -> View:
        """A view at least as new as `generation`; by default, as the database."""
        if self.refusal:
            raise type(self.refusal)(self.refusal.cause, self.refusal.position)
        if generation is None:
            generation = self.records.generation()
        view = self.last_view
        if generation == view.generation and not view.spent():
            return view
        with self._lock:
            view, generation = self.last_view, self.records.generation()
            if generation < view.generation:
                raise RestoredError(WENT_BACK)
            if generation > view.generation or view.spent():
                self._catch_up()
                self.last_view = self._new_view(generation)
            return self.last_view

    def _new_view(self, generation: int) -> View:
        return View(self.state(), self.secrets, generation)

    def _catch_up(self) -> None:
        """Stop at what this release must understand and does not, and let go of removed keys."""
        for record in self.records.scan(self._signed_seen, stream=SIGNED_CONTROL):
            # Evicting a key does no harm, so a record's worth is left to whoever would act on it.
            with suppress(ValueError):
                if isinstance(body := control.decode(record), control.Removal):
                    self.secrets.evict(body.keys)
            self._signed_seen = record.version
