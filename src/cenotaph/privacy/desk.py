"""`store.privacy`: the compliance officer's desk. Every operation is governed, and on the record."""

from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import BinaryIO

from cenotaph.governance.evidence import Proposal
from cenotaph.log.feed import Feed
from cenotaph.privacy.editing import Editor
from cenotaph.privacy.effects import effects
from cenotaph.privacy.exporting import Export, export
from cenotaph.privacy.forgetting import Eraser
from cenotaph.privacy.reporting import DeskReport, report
from cenotaph.privacy.requests import Register
from cenotaph.privacy.retention import Retention
from cenotaph.privacy.subjects import Subjects
from cenotaph.privacy.tombstones import Tombstones


class Desk:
    def __init__(self, tombstones: Tombstones, eraser: Eraser, feed: Callable[[], Feed]) -> None:
        self._gate, self._eraser = tombstones.gate, eraser
        self.requests = Register(self._gate)
        self.subjects = Subjects(tombstones)
        self.recipients = eraser.recipients
        self.retention = Retention(tombstones, eraser.finish)
        editor = Editor(tombstones, feed)
        self.find, self.redact, self.correct = editor.find, editor.redact, editor.correct
        self.forget_all = eraser.forget_all

    def export(
        self,
        subject: str,
        file: str | Path | BinaryIO,
        *,
        actor: str | None,
        reason: str | None = None,
        include_shared: bool = False,
    ) -> Export:
        """Write a ZIP of all that is held about a person, restricted or not, without what is other people's."""
        return export(self._gate, subject, Path(file) if isinstance(file, str) else file, reason, actor, include_shared)

    def report(self, since: date, until: date | None = None) -> DeskReport:
        return report(self._gate, self.requests, since, until)

    def effects(self, proposal: Proposal, *, search: bool = True) -> list[str]:
        """What one of Cenotaph's own operations would do if it were approved, in lines for the approver to read.

        Counting the mentions that a forget would redact reads the whole log, which is left out without `search`.
        """
        return effects(self._gate, self._eraser, proposal, search)
