"""Backups. A log backup is a SQLite file whichever database it came from, and holds no key."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from cenotaph import files
from cenotaph.audit.verify import verify
from cenotaph.errors import AccessDeniedError, CenotaphError, CorruptError, FormatError, InputError, NotFoundError
from cenotaph.keys.base import KeyStore
from cenotaph.log.state import State
from cenotaph.privacy.currency import anchored
from cenotaph.privacy.ledger import Ledger
from cenotaph.storage import schema
from cenotaph.storage.copying import replace_contents
from cenotaph.storage.database import Database
from cenotaph.storage.records import Records
from cenotaph.storage.sqlite import SQLite


def check_targets(home: Path, log: Path | None, keys: Path | None) -> None:
    targets = [path.resolve() for path in (log, keys) if path]
    if not targets:
        raise InputError("name a file for the log, for the keys, or one for each")
    for path in targets:
        if path.is_relative_to(home.resolve()):
            raise InputError("a backup must not be inside the home folder, where an erasure has to reach every file")
        if path.exists():
            raise InputError(f"{path} exists already, and a backup never overwrites")
        if not path.parent.is_dir():
            raise InputError(f"there is no folder {path.parent}")
    if len({path.parent for path in targets}) < len(targets):
        raise InputError("keep the log and the keys in different folders: together they undo every later erasure")


def back_up_log(database: Database, store: bytes, file: Path) -> None:
    with files.replacing(file) as draft, closing(SQLite(draft, standalone=True)) as copy:
        schema.create(copy, store)
        replace_contents(copy, database)


def open_log_backup(file: Path, store: bytes) -> Database:
    """Open a backup once it is seen to be this store's, and sound. Only then may it replace anything."""
    backup = schema.connect(str(file), read_only=True)
    try:
        if schema.identify(backup) != store:
            raise InputError(f"{file} is a backup of another store")
        for tenant, number in schema.tenants(backup).items():
            verify(State(Records(backup, number), store, tenant))
    except BaseException:
        backup.close()
        raise
    return backup


@contextmanager
def restoring(ledger_root: Path, keys: KeyStore) -> Iterator[Callable[[], object]]:
    """Make every tenant refuse to serve until it is reconciled, even if the restore dies half-way.

    A backup that is refused outright leaves things as they were, unless the yielded function was called
    to say that something has been replaced.
    """
    with ExitStack() as undo:
        for tenant, ledger in Ledger.all_in(ledger_root).items():
            # The key store may be the very thing that was lost.
            with suppress(CenotaphError):
                if anchor := anchored(keys, tenant):
                    ledger.witness(anchor)
            undo.callback(ledger.change, partial(replace, restored=ledger.standing().restored))
            ledger.change(partial(replace, restored=True))
        try:
            yield undo.pop_all
        except (InputError, NotFoundError, AccessDeniedError, FormatError):
            raise
        except BaseException:
            undo.pop_all()
            raise
        undo.pop_all()


def _holds_another(database: Database, store: bytes) -> bool:
    try:
        return schema.identify(database) != store
    except (NotFoundError, CorruptError):
        # Its tables were emptied, which is a reason to restore.
        return False


def restore_log(database: Database, store: bytes, backup: Database) -> None:
    if not schema.exists(database):
        schema.create(database, store)
    elif _holds_another(database, store):
        raise InputError("the database holds another store")
    replace_contents(database, backup)
    database.scrub()
