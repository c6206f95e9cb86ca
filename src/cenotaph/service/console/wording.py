"""The library's values in the console's words."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

import msgspec
from markupsafe import Markup

from cenotaph.log.events import moment
from cenotaph.proofs.control import Access, Approval, Body, Decision, Intent, Outcome

_TONES = {
    "good": ("completed", "succeeded", "done", "allowed", "approved", "granted"),
    "info": ("open", "extended", "running", "started", "in_force", "on_hold"),
    "warn": ("partial", "held", "pending", "restricted", "waiting", "in_doubt", "escalated", "interrupted"),
    "bad": ("overdue", "denied", "failed", "error"),
}
_ACTIONS = {
    "activate": "Change the policies",
    "answer": "Answer a request",
    "correct": "Correct an event",
    "delegate": "Issue a token",
    "expire": "Apply retention",
    "export": "Export a person's data",
    "find": "Search all content",
    "forget": "Forget a person",
    "hold": "Place a hold",
    "issue": "Issue a token",
    "link": "Change linked identifiers",
    "readmit": "Readmit a person",
    "recipient": "Change a recipient",
    "redact": "Redact a text",
    "register": "Register an actor",
    "release": "Release a hold",
    "request": "Record a request",
    "restrict": "Restrict processing",
    "retention": "Change the retention rules",
    "show": "Look a person up",
    "unrestrict": "Lift a restriction",
}
_VERDICTS = {"allow": "allowed", "deny": "denied", "escalate": "escalated"}
_LONGEST_LIST = 250


def today() -> date:
    return datetime.now(UTC).date()


def days_left(due: date) -> int:
    return (due - today()).days


def day(value: date) -> Markup:
    return Markup('<time datetime="{0:%Y-%m-%d}">{0.day} {0:%b %Y}</time>').format(value)


def when(value: datetime, seconds: bool = False) -> Markup:
    clock = f"{value:%H:%M:%S}" if seconds else f"{value:%H:%M}"
    return Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}">{0.day} {0:%b %Y}, {1}</time>').format(value, clock)


def duration(value: timedelta) -> str:
    seconds = max(0, value.total_seconds())
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{1000 * seconds:.0f} ms"


def number(value: int) -> str:
    return f"{value:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def words(code: str) -> str:
    """From `snake_case` or `CamelCase`."""
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", code).capitalize()


def kind(title: str) -> str:
    """From an event's type, which its title starts with."""
    return words(title.split()[0].removeprefix("otel."))


def sentence(message: str) -> str:
    return message[:1].upper() + message[1:] + "." * (not message.endswith("."))


def tone(status: str) -> str:
    known = (name for name, statuses in _TONES.items() if status in statuses)
    return next(known, "warn" if status.startswith("awaiting") else "plain")


def action(name: str) -> str:
    """Cenotaph's own operations in words. An agent's action keeps its exact name, so none can pass for one of those."""
    return _ACTIONS.get(name.removeprefix("cenotaph."), name) if name.startswith("cenotaph.") else name


def cause(code: str) -> str:
    return "Erasure" if code == "forget" else words(code)


def headline(body: Body) -> str:
    """What an evidence chain is about, from its first record."""
    if isinstance(body, Intent):
        return action(body.action)
    return f"Read {body.what}" if isinstance(body, Access) else words(step(body))


def step(body: Body) -> str:
    """What a record of an evidence chain says, in one word."""
    match body:
        case Decision():
            return _VERDICTS[body.verdict]
        case Approval():
            return "granted" if body.granted else "refused"
        case Outcome():
            return "succeeded" if body.succeeded else "failed"
    return body.kind.removeprefix("$")


def terms(body: Body) -> Iterator[tuple[str, str]]:
    """The fields of a control record that say something, apart from what `step` gives and arbitration's own notes."""
    for name, value in msgspec.structs.asdict(body).items():
        if value and name not in ("intent", "verdict", "granted", "succeeded", "tally", "person"):
            yield name, f"{moment(value):%Y-%m-%d %H:%M:%S}" if name in ("expires", "backups_until") else _term(value)


def _term(value: object) -> str:
    if isinstance(value, tuple):
        return f"{len(value):,} items" if len(value) > _LONGEST_LIST else ", ".join(map(_term, value))
    return f"{value[:8].hex()}…" if isinstance(value, bytes) else str(value)
