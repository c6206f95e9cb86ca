import json
import zipfile

from pydantic import BaseModel

from cenotaph import EventModel, NewEvent, NotPersonal, Personal, SubjectId

DAY = 86_400
WHY = {"reason": "asked", "actor": "olga"}


class Party(BaseModel):
    name: SubjectId[str]
    iban: Personal[str]
    role: NotPersonal[str]


class Paid(EventModel):
    note: Personal[str]
    parties: list[Party]


PAID = Paid(
    note="rent",
    parties=[Party(name="marta", iban="BE71", role="payer"), Party(name="tomas", iban="NL91", role="payee")],
)


def say(store, subject, text="hello", stream="chat", kind="Said", **options):
    return store.append(stream, [NewEvent(kind, {"text": text}, subject=subject, **options)]).position


def texts(store, **filters):
    """Each event's text, or the name of what stands in its place."""
    return [
        event.data["text"] if isinstance(event.data, dict) else type(event.data).__name__
        for event in store.read_all(**filters)
    ]


def unzipped(file):
    with zipfile.ZipFile(file) as archive:
        found = {name: archive.read(name).decode() for name in archive.namelist()}
    return json.loads(found["data.json"]), found
