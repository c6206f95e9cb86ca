"""Backing a home's log and keys up, and putting them back, in an order that an interruption cannot spoil."""

from contextlib import ExitStack, closing
from pathlib import Path

from cenotaph.errors import InputError
from cenotaph.home import Home
from cenotaph.keys.base import KeyStore
from cenotaph.privacy import backups
from cenotaph.storage.database import Database


def back_up(home: Home, database: Database, store: KeyStore, log: str | Path | None, keys: str | Path | None) -> None:
    log_file, keys_file = (Path(file) if file else None for file in (log, keys))
    backups.check_targets(home.path, log_file, keys_file)
    # The log goes first, so that the keys' backup has every key that the log's needs.
    with ExitStack() as undo:
        if log_file:
            backups.back_up_log(database, home.store, log_file)
            undo.callback(log_file.unlink)
        if keys_file:
            store.backup(keys_file)
        undo.pop_all()


def restore(folder: str | Path, log: str | Path | None, keys: str | Path | None) -> None:
    if not (log or keys):
        raise InputError("name a backup of the log, of the keys, or one of each")
    home = Home.open(folder)
    with ExitStack() as stack:
        key_store = stack.enter_context(closing(home.key_store()))
        backup = stack.enter_context(closing(backups.open_log_backup(Path(log), home.store))) if log else None
        with backups.restoring(home.ledger, key_store) as begun:
            if keys:
                key_store.restore(Path(keys))
                begun()
            if backup:
                home.provide_database()
                backups.restore_log(stack.enter_context(closing(home.database())), home.store, backup)
