"""Projections as an application would write them."""

from sqlalchemy import BigInteger, Column, MetaData, Table, Text

from cenotaph import Fold, NewEvent, ReadModel

tables = MetaData()
notes = Table(
    "notes", tables, Column("position", BigInteger, primary_key=True), Column("who", BigInteger), Column("text", Text)
)

applied = []


def note(text, subject):
    return NewEvent("Noted", {"text": text}, subject=subject)


class Texts(Fold):
    name = "texts"
    types = ("Noted",)
    snapshot_every = 2

    def initial(self):
        return []

    def apply(self, state, event):
        applied.append(event.position)
        return [*state, event.data["text"] if event.readable else event.data]


class Notes(ReadModel):
    name = "notes"
    types = ("Noted",)
    tables = tables

    def apply(self, db, event):
        if event.readable:
            db.execute(
                notes.insert().values(position=event.position, who=event.subject_numbers[0], text=event.data["text"])
            )

    def forget(self, db, tombstone):
        db.execute(notes.delete().where(notes.c.who.in_(tombstone.subject_numbers)))


class RebuiltNotes(ReadModel):
    name = "rebuilt"
    types = ("Noted",)
    tables = tables
    rebuild_to_forget = True
    apply = Notes.apply


def texts(db):
    return list(db.scalars(notes.select().with_only_columns(notes.c.text).order_by(notes.c.position)))


def rows(runner):
    with runner.connect() as db:
        return texts(db)


PROJECTIONS = [Texts(), Notes()]
