"""`client.privacy`: the officer's desk."""

from pathlib import Path
from typing import BinaryIO

from cenotaph.client.connection import Connection
from cenotaph.client.events import Strict
from cenotaph.client.operations import Operation, Part, remote, request
from cenotaph.governance.evidence import Proposal
from cenotaph.privacy.desk import Desk
from cenotaph.privacy.editing import Editor
from cenotaph.privacy.exporting import Export
from cenotaph.privacy.forgetting import Eraser
from cenotaph.privacy.recipients import Recipients
from cenotaph.privacy.requests import Register
from cenotaph.privacy.retention import Retention
from cenotaph.privacy.subjects import Subjects

OFFICER = "privacy"


class RemoteRequests(Part):
    path = "privacy.requests"

    list = remote(
        Register.list,
        "GET /requests",
        OFFICER,
        "List people's requests. What is overdue comes first, then what is open by its due date, then what is closed.",
        shows="requests",
    )
    get = remote(Register.get, "GET /requests/{number}", OFFICER, "Show one request.", shows="requests")
    open = remote(
        Register.open, "POST /requests", OFFICER, "Record a request, and work out when it is due. Anyone may be named."
    )
    extend = remote(
        Register.extend,
        "POST /requests/{number}/extend",
        OFFICER,
        "Take the one extension that the regime allows.",
        shows="requests",
    )
    complete = remote(
        Register.complete,
        "POST /requests/{number}/complete",
        OFFICER,
        "Record that a request was answered. One for erasure completes by itself.",
        shows="requests",
    )
    refuse = remote(
        Register.refuse,
        "POST /requests/{number}/refuse",
        OFFICER,
        "Record that a request was refused. `grounds` is a short code that is kept in clear, and `reason` is sealed.",
        shows="requests",
    )


class RemoteSubjects(Part):
    path = "privacy.subjects"

    show = remote(
        Subjects.show,
        "POST /subjects/show",
        OFFICER,
        "Show what is held about a person, by purpose and type. The look-up is on the record.",
    )
    link = remote(Subjects.link, "POST /subjects/link", OFFICER, "Say that two identifiers are one person's.")
    unlink = remote(Subjects.unlink, "POST /subjects/unlink", OFFICER, "Take back a link that was made in error.")
    restrict = remote(
        Subjects.restrict, "POST /subjects/restrict", OFFICER, "Keep a person's events, and stop their use."
    )
    unrestrict = remote(Subjects.unrestrict, "POST /subjects/unrestrict", OFFICER, "Lift a restriction.")


class RemoteRetention(Part):
    path = "privacy.retention"

    rules = remote(Retention.rules, "GET /retention", OFFICER, "Show the retention rules in force.")
    set = remote(
        Retention.set, "POST /retention", OFFICER, "Put rules in place of all earlier ones. Nothing expires yet."
    )
    plan = remote(Retention.plan, "GET /retention/plan", OFFICER, "Show what is past its time.", slow=True)
    apply = remote(Retention.apply, "POST /retention/apply", OFFICER, "Purge what is past its time.", slow=True)


class RemoteRecipients(Part):
    """Only the store's operator adds recipients, since the service sends requests to their URLs."""

    path = "privacy.recipients"

    list = remote(Recipients.list, "GET /recipients", OFFICER, "List those who are told of erasures.")
    outstanding = remote(
        Recipients.outstanding, "GET /recipients/outstanding", OFFICER, "List the notices that are not acknowledged."
    )
    notify = remote(
        Recipients.notify,
        "POST /recipients/notify",
        OFFICER,
        "Send again the notices that were not acknowledged.",
        fixed={"erasure": 0, "send": True},
        slow=True,
    )
    acknowledge = remote(
        Recipients.acknowledge,
        "POST /erasures/{erasure}/acknowledge",
        OFFICER,
        "Record that a recipient confirmed an erasure by other means.",
    )


class ExportSubject(Strict):
    """`include_shared` also gives what is about them and someone else at once."""

    subject: str
    reason: str | None = None
    include_shared: bool = False


EXPORT = Operation(
    "privacy.export",
    "POST /subjects/export",
    OFFICER,
    "Export a person's data as JSON, CSV and a page, in one ZIP. What is other people's is left out.",
    ExportSubject,
    Export,
    slow=True,
    file="application/zip",
)
EFFECTS = Operation(
    "privacy.effects",
    "GET /intents/{intent}/effects",
    "approve privacy propose",
    "Say what one of Cenotaph's own operations would do if it were approved.",
    None,
    list[str],
    member="effects",
    slow=True,
)


class RemoteDesk(Part):
    path = "privacy"

    forget_all = remote(
        Eraser.forget_all,
        "POST /erasures/batch",
        OFFICER,
        "Forget several people. There is one outcome for each, in order.",
        slow=True,
    )
    find = remote(
        Editor.find,
        "POST /mentions/find",
        OFFICER,
        "Search all content for whole words. The search is on the record, and the text is not.",
        slow=True,
    )
    redact = remote(
        Editor.redact,
        "POST /mentions/redact",
        OFFICER,
        "Mask a text in everyone's events, for good. With `drop`, the parts that hold it are removed.",
        slow=True,
    )
    correct = remote(
        Editor.correct,
        "POST /events/{position}/correct",
        OFFICER,
        "Correct fields of an event. `changes` maps paths, such as `address.city`, to the right values. "
        "With `purge` the wrong ones are removed.",
        slow=True,
    )
    report = remote(
        Desk.report,
        "GET /report",
        OFFICER,
        "Report on a period: requests, holds, erasures, and who read or exported personal data.",
        slow=True,
        shows="report",
    )

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.requests, self.subjects = RemoteRequests(connection), RemoteSubjects(connection)
        self.retention, self.recipients = RemoteRetention(connection), RemoteRecipients(connection)

    def export(
        self,
        subject: str,
        file: str | Path | BinaryIO,
        *,
        actor: str | None = None,
        reason: str | None = None,
        include_shared: bool = False,
    ) -> Export:
        self._connection.require_own(actor)
        asked = request(ExportSubject, {"subject": subject, "reason": reason, "include_shared": include_shared})
        done: Export = self._connection.download(EXPORT, asked, file)
        return done

    def effects(self, proposal: Proposal) -> list[str]:
        return list(self._connection.call(EFFECTS, intent=proposal.id))
