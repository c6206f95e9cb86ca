"""Forgetting a person: say what, see the preview, confirm."""

from fastapi import Response

from cenotaph.errors import ConflictError, DeniedError, InputError, NotFoundError
from cenotaph.privacy import people
from cenotaph.privacy.mentions import Mention
from cenotaph.privacy.tombstones import Erasure
from cenotaph.service.console.pages import PAGE_SIZE, Number, Officer, Page, routes
from cenotaph.service.console.subjects import identifier_of

router = routes("/{tenant}/subjects/{number}/forget")


def _mentions(page: Page) -> list[str]:
    return [line.strip() for line in page.field("mentions").splitlines() if line.strip()]


def _forget(page: Page, name: str, *, dry_run: bool) -> Erasure:
    purpose = page.field("purpose")
    outcome = page.caller.store.forget(
        name,
        reason=page.field("reason"),
        actor=page.caller.actor,
        purposes=[purpose] if purpose else [],
        mentions=() if dry_run else _mentions(page),
        dry_run=dry_run,
    )
    if outcome.status in ("unknown_subject", "already_erased"):
        raise NotFoundError("nothing is held under that identifier and purpose any more")
    return outcome


def _person(page: Page, name: str) -> people.Person:
    return people.require(page.caller.store.wiring().log.view(), name)


def _elsewhere(page: Page, person: people.Person, texts: list[str]) -> list[Mention]:
    """Where the texts occur, apart from what is erased anyway."""
    store, purpose = page.caller.store, page.field("purpose")
    found = store.privacy.find(texts, reason=page.field("reason"), actor=page.caller.actor)
    view = store.wiring().log.view()
    going = {key.id for key in person.keys(view) if purpose in ("", key.purpose)}
    records = view.records.at([each.position for each in found])
    owners = {at: set(record.shape.erasable_keys()) for at, record in records.items()}
    return [each for each in found if not (owners[each.position] and owners[each.position] <= going)]


@router.api_route("", methods=["GET", "POST"])
def form(page: Officer, number: Number) -> Response:
    """The preview posts back here, to change what was filled in."""
    store = page.caller.store
    name = identifier_of(store, number)
    plan = store.forget(name, reason="Preview", dry_run=True)
    page.read("subjects", [number])
    return page.show("forget", number=number, name=name, purposes=plan.purposes)


@router.post("/preview")
def preview(page: Officer, number: Number) -> Response:
    def work() -> Response:
        store, texts = page.caller.store, _mentions(page)
        name = identifier_of(store, number)
        plan, person = _forget(page, name, dry_run=True), _person(page, name)
        found = _elsewhere(page, person, texts) if texts else []
        page.read("subjects", person.numbers)
        who = {"number": number, "identifiers": sorted(person.entries), "previewed": person.numbers}
        return page.show("forget_preview", plan=plan, texts=texts, mentions=found, shown=PAGE_SIZE, **who)

    return page.attempt(work, lambda: form(page, number))


@router.post("/confirm")
def confirm(page: Officer, number: Number) -> Response:
    def work() -> Response:
        name = identifier_of(page.caller.store, number)
        if "understood" not in page.form:
            raise InputError("confirm that you understand that it cannot be undone")
        if page.field("previewed") != str(_person(page, name).numbers):
            raise ConflictError("the person's identifiers have changed since the preview: look at it again")
        outcome = _forget(page, name, dry_run=False)
        if outcome.position:
            return page.go("erasures", outcome.position)
        if outcome.status == "awaiting_approval":
            return page.go("erasures/operations", outcome.intent)
        if outcome.status == "held":
            raise ConflictError("a hold or a minimum retention period keeps all that is left, so nothing was erased")
        raise DeniedError(str(outcome.why))

    return page.act(work, lambda: form(page, number))
