"""Backups of the local key store: its files in a ZIP archive. The caller holds the folder's lock."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path

from cenotaph import files
from cenotaph.errors import CorruptError, InputError
from cenotaph.keys.local_format import ANCHOR_FILES, MASTER_FILE, SLOTS_FILE, Master, decode_anchor

_ANCHOR_NAME = re.compile(r"anchor-[0-9a-f]{64}\.json")


def pack(folder: Path, file: Path) -> None:
    if file.resolve().is_relative_to(folder.resolve()):
        raise InputError("a backup in the key folder would keep destroyed keys there; put it elsewhere")
    sources = [folder / MASTER_FILE, folder / SLOTS_FILE, *folder.glob(ANCHOR_FILES)]
    try:
        with files.replacing(file) as draft, zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
            for source in sources:
                archive.write(source, source.name)
    except OSError as error:
        if error.filename in map(str, sources):
            raise
        raise InputError(f"cannot write the backup {file}: {error.strerror}") from error


def open_checked(file: Path) -> zipfile.ZipFile:
    """Return the archive, having read all of it and found a whole key backup."""
    try:
        with zipfile.ZipFile(file) as archive:
            Master.decode(archive.read(MASTER_FILE))
            archive.getinfo(SLOTS_FILE)
            for name in set(archive.namelist()) - {MASTER_FILE, SLOTS_FILE}:
                if not _ANCHOR_NAME.fullmatch(name):
                    raise zipfile.BadZipFile
                decode_anchor(archive.read(name))
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        return zipfile.ZipFile(file)
    except OSError as error:
        raise InputError(f"cannot read the backup {file}: {error.strerror}") from error
    # zipfile reports encrypted members and unknown compression as RuntimeError.
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, CorruptError):
        raise InputError(f"{file} is not a whole backup of local keys; nothing was changed") from None


def unpack(archive: zipfile.ZipFile, folder: Path) -> None:
    # The master key goes first and returns last, so an interrupted restore reads as missing, never as a mix.
    (folder / MASTER_FILE).unlink(missing_ok=True)
    files.sync(folder)
    remove_drafts(folder)
    for anchor in list(folder.glob(ANCHOR_FILES)):
        anchor.unlink()
    for name in sorted(archive.namelist(), key=lambda name: name == MASTER_FILE):
        with (
            files.replacing(folder / name) as draft,
            archive.open(name) as source,
            draft.open("wb") as target,
        ):
            shutil.copyfileobj(source, target)


def remove_drafts(folder: Path) -> None:
    """Remove the copies of the slots and the master key that a killed restore or rotation left behind."""
    for draft in [*folder.glob(f".{SLOTS_FILE}.*"), *folder.glob(f".{MASTER_FILE}.*")]:
        draft.unlink()
        files.sync(folder)
