"""Forgetting a person, and redacting a text: say what, see the preview, confirm."""

from collections.abc import Callable

from fastapi import Response

from cenotaph.errors import ConflictError, DeniedError, InputError, NotFoundError
from cenotaph.privacy import people
from cenotaph.privacy.erasure import Erasure
from cenotaph.privacy.mentions import Mention
from cenotaph.service.console.pages import Number, Officer, Page, routes, slow
from cenotaph.service.console.subjects import identifier_of

router = routes("/{tenant}")


def _texts(page: Page) -> list[str]:
    return [line.strip() for line in page.field("mentions").splitlines() if line.strip()]


def _find(page: Page) -> list[Mention]:
    return page.caller.store.privacy.find(_texts(page), reason=page.field("reason"), actor=page.caller.actor)


def _confirmed(page: Page, remove: Callable[[], Erasure]) -> Response:
    if "understood" not in page.form:
        raise InputError("confirm that you understand that it cannot be undone")
    outcome = remove()
    if outcome.position:
        return page.go("erasures", outcome.position)
    if outcome.status == "awaiting_approval":
        return page.go("erasures/operations", outcome.intent)
    if outcome.status == "denied":
        raise DeniedError(str(outcome.why))
    if outcome.status == "held":
        raise ConflictError("a hold or a minimum retention period keeps all that is left, so nothing was erased")
    raise NotFoundError("there is nothing left to erase")


def _person(page: Page, name: str) -> people.Person:
    return people.require(page.caller.store.wiring().log.view(), name)


def _forget(page: Page, name: str, *, dry_run: bool) -> Erasure:
    """A preview lists the mentions, so it need not have them counted too."""
    purpose = page.field("purpose")
    return page.caller.store.forget(
        name,
        reason=page.field("reason"),
        actor=page.caller.actor,
        purposes=[purpose] if purpose else [],
        mentions=() if dry_run else _texts(page),
        dry_run=dry_run,
    )


def _elsewhere(page: Page, person: people.Person) -> list[Mention]:
    """The mentions, apart from those in what is erased anyway."""
    found, view = _find(page), page.caller.store.wiring().log.view()
    going = {key.id for key in person.keys(view) if page.field("purpose") in ("", key.purpose)}
    records = view.records.at([each.position for each in found])
    owners = {at: set(record.shape.erasable_keys()) for at, record in records.items()}
    return [each for each in found if not (owners[each.position] and owners[each.position] <= going)]


# A preview posts back to its first step, to change what was filled in.
@router.api_route("/subjects/{number}/forget", methods=["GET", "POST"])
def forget_form(page: Officer, number: Number) -> Response:
    name = identifier_of(page.caller.store, number)
    plan = page.caller.store.forget(name, reason="Preview", dry_run=True)
    page.read("subjects", [number])
    return page.show("forget", number=number, name=name, purposes=plan.purposes)


@router.post("/subjects/{number}/forget/preview")
@slow
def forget_preview(page: Officer, number: Number) -> Response:
    def work() -> Response:
        name, texts = identifier_of(page.caller.store, number), _texts(page)
        plan, person = _forget(page, name, dry_run=True), _person(page, name)
        if plan.status != "planned":
            raise NotFoundError("there is nothing left to erase")
        found = _elsewhere(page, person) if texts else []
        page.read("subjects", person.numbers)
        who = {"number": number, "identifiers": sorted(person.entries), "previewed": person.numbers}
        return page.show("forget_preview", plan=plan, texts=texts, found=found, **who)

    return page.attempt(work, lambda: forget_form(page, number))


@router.post("/subjects/{number}/forget/confirm")
@slow
def forget(page: Officer, number: Number) -> Response:
    def remove() -> Erasure:
        name = identifier_of(page.caller.store, number)
        if page.field("previewed") != str(_person(page, name).numbers):
            raise ConflictError("the person's identifiers have changed since the preview: look at it again")
        return _forget(page, name, dry_run=False)

    return page.act(lambda: _confirmed(page, remove), lambda: forget_form(page, number))


@router.api_route("/erasures/redact", methods=["GET", "POST"])
def redact_form(page: Officer) -> Response:
    return page.show("redact")


@router.post("/erasures/redact/preview")
@slow
def redact_preview(page: Officer) -> Response:
    def work() -> Response:
        return page.show("redact_preview", texts=_texts(page), found=_find(page))

    return page.attempt(work, lambda: redact_form(page))


@router.post("/erasures/redact/confirm")
@slow
def redact(page: Officer) -> Response:
    def remove() -> Erasure:
        return page.caller.store.privacy.redact(_texts(page), reason=page.field("reason"), actor=page.caller.actor)

    return page.act(lambda: _confirmed(page, remove), lambda: redact_form(page))
