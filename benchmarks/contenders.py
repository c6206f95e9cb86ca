"""Cenotaph and its peer behind one interface, each on a new database with the same durability."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlsplit

from eventsourcing.application import Application
from eventsourcing.cryptography import AESCipher

from cenotaph import NewEvent, Store


class _Contender:
    def reopen(self):
        self.close()
        self.open()


class Cenotaph(_Contender):
    """Each stream is about a person of its own, with a key of their own."""

    def __init__(self, folder, url):
        self.home = folder / "cenotaph"
        self.store = Store.create(self.home, db=url)

    def append(self, stream, version, payloads):
        subject = f"person-{stream}"
        events = [NewEvent("Said", payload, subject=subject) for payload in payloads]
        self.store.append(f"chat-{stream}", events, expected_version=version)

    def replay(self, stream):
        return [event.data for event in self.store.read(f"chat-{stream}")]

    def open(self):
        self.store = Store.open(self.home)

    def close(self):
        self.store.close()


@dataclass(frozen=True)
class Said:
    originator_id: uuid.UUID
    originator_version: int
    timestamp: datetime
    data: dict


class Peer(_Contender):
    """`eventsourcing` at its lowest level: one AES key, no chain, no aggregates."""

    def __init__(self, folder, url):
        self._settings = {
            "CIPHER_TOPIC": "eventsourcing.cryptography:AESCipher",
            "CIPHER_KEY": AESCipher.create_key(32),
            "PERSISTENCE_MODULE": "eventsourcing.sqlite",
            "SQLITE_DBNAME": str(folder / "peer.db"),
            "SQLITE_LOCK_TIMEOUT": "60",
        }
        if url:
            parts = urlsplit(url)
            self._settings |= {
                "PERSISTENCE_MODULE": "eventsourcing.postgres",
                "POSTGRES_DBNAME": parts.path[1:],
                "POSTGRES_HOST": parts.hostname,
                "POSTGRES_PORT": str(parts.port),
                "POSTGRES_USER": parts.username,
                "POSTGRES_PASSWORD": "unused",
                # Enough for 16 threads, and few enough at the start for 8 processes to share one server.
                "POSTGRES_POOL_SIZE": "8",
                "POSTGRES_MAX_OVERFLOW": "8",
            }
        self.open()

    def append(self, stream, version, payloads):
        name, now = uuid.UUID(int=stream), datetime.now(UTC)
        self._app.events.put([Said(name, version + n, now, payload) for n, payload in enumerate(payloads, 1)])

    def replay(self, stream):
        return [event.data for event in self._app.events.get(uuid.UUID(int=stream))]

    def open(self):
        self._app = Application(self._settings)
        self._settings["CREATE_TABLE"] = "no"

    def close(self):
        self._app.close()
