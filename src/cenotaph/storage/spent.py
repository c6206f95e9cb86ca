"""Ids that count once among all processes, each for a while: a form, a session that ended, a round of upkeep."""

import time

from sqlalchemy import ClauseElement, bindparam, text

from cenotaph.storage.records import Records
from cenotaph.storage.tables import spent


def _spend() -> ClauseElement:
    return text(
        "INSERT INTO spent (id, tenant, expires) VALUES (:id, :tenant, :expires) ON CONFLICT DO NOTHING RETURNING 1"
    )


def _sweep() -> ClauseElement:
    return spent.delete().where(spent.c.tenant == bindparam("tenant"), spent.c.expires < bindparam("now"))


class Spent:
    def __init__(self, records: Records) -> None:
        self._records = records

    def spend(self, what: bytes, seconds: float) -> bool:
        """True for the first to ask. The id is remembered for at least `seconds`."""
        records, expires = self._records, int(time.time() + seconds) + 1
        with records.aside() as connection:
            return bool(connection.run((_spend,), id=what, tenant=records.tenant, expires=expires))

    def has(self, what: bytes) -> bool:
        return bool(self._records.where(spent, "expires", id=what))

    def sweep(self) -> None:
        with self._records.aside() as connection:
            connection.run((_sweep,), tenant=self._records.tenant, now=int(time.time()))
