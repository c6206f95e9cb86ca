import base64
import hashlib
import json
import multiprocessing
import os
import shutil
import stat
import zipfile
from concurrent.futures import ProcessPoolExecutor

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cenotaph.errors import (
    AccessDeniedError,
    ConflictError,
    CorruptError,
    FormatError,
    InputError,
    KeyMissingError,
)
from cenotaph.keys.base import Absent, Anchor
from cenotaph.keys.local import LocalKeys
from cenotaph.proofs.keyid import Scope


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "home" / "keys"


@pytest.fixture
def keys(folder):
    return LocalKeys.initialise(folder)


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "keys.zip"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def holds_any_of(folder, content):
    pieces = [content[start : start + 8] for start in range(len(content) - 7)]
    return any(piece in found for found in contents(folder).values() for piece in pieces)


def flipped(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


def test_the_folder_and_its_files_are_private(keys, folder, backup):
    keys.swap_anchor("north", "note", 0)
    keys.backup(backup)
    LocalKeys(folder.with_name("restored")).restore(backup)

    for each in folder, folder.with_name("restored"):
        assert stat.S_IMODE(each.stat().st_mode) == 0o700
        assert {stat.S_IMODE(path.stat().st_mode) for path in [*each.iterdir(), backup]} == {0o600}


def test_the_files_are_as_documented(folder):
    keys = LocalKeys.initialise(folder, "cafe\u0301")
    keys.create("north", Scope.TENANT, 1)
    [(key, secret)] = keys.create("north", Scope.SUBJECT, 1).items()
    keys.swap_anchor("north", "note", 0)
    tenant = hashlib.sha256(b"north")

    master = json.loads((folder / "master.json").read_bytes())
    salt, wrapped = base64.b64decode(master["scrypt"].pop("salt")), base64.b64decode(master.pop("key"))
    assert len(base64.b64decode(master.pop("id"))) == 16
    assert master == {"format": 1, "generation": 0, "scrypt": {"log_n": 17, "r": 8, "p": 1}, "previous": None}
    stretched = hashlib.scrypt("caf\u00e9".encode(), salt=salt, n=2**17, r=8, p=1, dklen=32, maxmem=2**28)
    master_key = AESGCM(stretched).decrypt(wrapped[:12], wrapped[12:], b"cenotaph master key 1")
    slot = (folder / "slots").read_bytes()[128:]
    assert key[:5] == b"\x01\x00\x00\x00\x01"
    assert slot[:68] == b"\x01" + bytes(19) + key + tenant.digest()
    assert AESGCM(master_key).decrypt(slot[68:80], slot[80:], slot[:68]) == secret
    anchor = folder / f"anchor-{tenant.hexdigest()}.json"
    assert json.loads(anchor.read_bytes()) == {"note": "note", "revision": 1}


def test_a_destroyed_key_leaves_no_byte_even_after_restores(keys, folder, backup):
    [(key, secret)] = keys.create("north", Scope.SUBJECT, 1).items()
    wrapped = (folder / "slots").read_bytes()[68:]
    keys.backup(backup)
    keys.restore(backup)
    shutil.copy(folder / "slots", folder / ".slots.left-by-a-killed-restore")
    inode = (folder / "slots").stat().st_ino
    assert holds_any_of(folder.parent, wrapped)

    keys.destroy("north", [key])

    assert not holds_any_of(folder.parent, wrapped)
    assert not holds_any_of(folder.parent, secret)
    assert (folder / "slots").stat().st_ino == inode


def test_a_batch_is_flushed_once(keys, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", flushed.append)

    made = keys.create("north", Scope.SUBJECT, 50)
    assert len(flushed) == 1
    keys.destroy("north", made)
    assert len(flushed) == 2


def test_keys_made_ahead_need_no_flush_and_are_not_given_out_once_a_restore_has_taken_them(keys, backup, monkeypatch):
    keys.backup(backup)
    made = keys.create("north", Scope.SUBJECT, 160) | keys.create("north", Scope.SUBJECT, 1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", None)
        made |= keys.create("north", Scope.SUBJECT, 3)
    assert len(made) == 164
    assert keys.fetch("north", made) == made

    keys.restore(backup)
    later = keys.create("north", Scope.SUBJECT, 2)

    assert len(later) == 2
    assert keys.fetch("north", later) == later


@pytest.mark.parametrize("destroyed", [False, True])
def test_damage_to_any_byte_of_a_slot_is_corruption(keys, folder, destroyed):
    made = keys.create("north", Scope.SUBJECT, 1)
    if destroyed:
        keys.destroy("north", made)
    slot = (folder / "slots").read_bytes()

    for damaged in [*(flipped(slot, offset) for offset in range(128)), bytes(128), slot[:100]]:
        (folder / "slots").write_bytes(damaged)
        with pytest.raises(CorruptError, match="slot 0"):
            keys.fetch("north", made)


def test_a_damaged_key_is_destroyed_only_if_its_label_is_whole(keys, folder):
    first, second = keys.create("north", Scope.SUBJECT, 2)
    (folder / "slots").write_bytes(flipped(flipped((folder / "slots").read_bytes(), 100), 128 + 30))

    assert keys.destroy("north", [first]) == set()
    assert keys.fetch("north", [first]) == {first: Absent.DESTROYED}
    with pytest.raises(CorruptError, match="slot 1"):
        keys.destroy("north", [second])


def test_a_torn_last_slot_is_written_over(keys, folder):
    made = keys.create("north", Scope.SUBJECT, 2)
    with (folder / "slots").open("ab") as file:
        file.write(b"\x01" * 50)

    made |= keys.create("north", Scope.SUBJECT, 1)

    assert keys.fetch("north", made) == made
    assert (folder / "slots").stat().st_size == 3 * 128


def test_the_passphrase_is_asked_for_once_and_only_for_secrets(folder, backup):
    made = LocalKeys.initialise(folder, "open sesame").create("north", Scope.SUBJECT, 1)
    asked = []
    keys = LocalKeys(folder, lambda: asked.append(1) or "open sesame")

    keys.swap_anchor("north", "note", 0)
    keys.backup(backup)
    keys.restore(backup)
    assert keys.anchor("north") == Anchor("note", 1)
    assert not asked

    assert keys.fetch("north", made) == keys.fetch("north", made) == made
    assert len(asked) == 1


def test_a_wrong_or_missing_passphrase_is_refused(folder):
    LocalKeys.initialise(folder, "open sesame")

    for given in "open barley", "", None:
        with pytest.raises(AccessDeniedError, match="CENOTAPH_PASSPHRASE") as refusal:
            LocalKeys(folder, lambda given=given: given).create("north", Scope.SUBJECT, 1)
        assert "barley" not in str(refusal.value)
    with pytest.raises(InputError, match="empty"):
        LocalKeys.initialise(folder.with_name("other"), "")


def test_reading_opens_nothing_for_writing(keys, folder):
    made = keys.create("north", Scope.SUBJECT, 1)
    keys.swap_anchor("north", "note", 0)
    for path in [*folder.iterdir(), folder]:
        path.chmod(0o500)
        os.utime(path, (0, 0))

    reader = LocalKeys(folder)
    assert reader.anchor("north") == Anchor("note", 1)
    assert reader.fetch("north", made) == made
    # Modes do not bind root, so look for traces too.
    assert {path.stat().st_mtime for path in [*folder.iterdir(), folder]} == {0}
    folder.chmod(0o700)


def test_a_missing_folder_is_never_an_empty_one(keys, folder):
    made = keys.create("north", Scope.SUBJECT, 1)
    shutil.rmtree(folder)

    for call in (
        lambda: keys.fetch("north", made),
        lambda: keys.destroy("north", made),
        lambda: keys.create("north", Scope.SUBJECT, 1),
        lambda: keys.anchor("north"),
    ):
        with pytest.raises(KeyMissingError, match="restore"):
            call()
    assert not folder.exists()


def test_an_interrupted_restore_gives_no_key_even_to_an_open_store(keys, folder):
    made = keys.create("t", Scope.SUBJECT, 1)
    assert keys.fetch("t", made) == made

    (folder / "master.json").unlink()

    with pytest.raises(KeyMissingError):
        keys.fetch("t", made)


def test_initialising_never_replaces_keys(keys, folder):
    keys.create("north", Scope.SUBJECT, 1)
    (folder / "master.json").unlink()
    before = contents(folder)

    with pytest.raises(ConflictError):
        LocalKeys.initialise(folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("content", "error"), [('{"format": 2, "new": 1}', FormatError), ('{"format": 1', CorruptError)]
)
def test_a_newer_or_damaged_master_file_is_refused(keys, folder, content, error):
    (folder / "master.json").write_text(content)

    with pytest.raises(error):
        keys.anchor("north")
    with pytest.raises(error):
        keys.create("north", Scope.SUBJECT, 1)


@pytest.mark.parametrize("lost", [False, True])
def test_a_restore_brings_back_old_keys_and_loses_newer_ones(keys, folder, backup, lost):
    old = keys.create("north", Scope.SUBJECT, 1)
    keys.swap_anchor("north", "old", 0)
    keys.backup(backup)
    keys.destroy("north", old)
    newer = keys.create("north", Scope.SUBJECT, 2)
    keys.swap_anchor("north", "newer", 1)
    keys.swap_anchor("south", "newer", 0)
    if lost:
        shutil.rmtree(folder)

    LocalKeys(folder).restore(backup)
    in_the_same_slot = keys.create("north", Scope.SUBJECT, 1)

    assert keys.fetch("north", newer) == dict.fromkeys(newer, Absent.MISSING)
    assert keys.destroy("north", newer) == set(newer)
    assert keys.fetch("north", old | in_the_same_slot) == old | in_the_same_slot
    assert (keys.anchor("north"), keys.anchor("south")) == (Anchor("old", 1), None)


def test_an_open_store_follows_a_restore_to_another_master_key(keys, folder, backup):
    keys.create("north", Scope.SUBJECT, 1)
    other = LocalKeys.initialise(folder.with_name("other"))
    made = other.create("north", Scope.SUBJECT, 1)
    other.backup(backup)
    (folder / "master.json").unlink()

    LocalKeys(folder).restore(backup)

    assert keys.fetch("north", made) == made


@pytest.mark.parametrize("flaw", ["text", "truncated", "flipped", "other archive", "extra member", "absent"])
def test_a_file_that_is_no_backup_changes_nothing(keys, folder, backup, flaw):
    [key] = keys.create("north", Scope.SUBJECT, 1)
    keys.backup(backup)
    whole = backup.read_bytes()
    if flaw == "absent":
        backup.unlink()
    elif flaw in ("other archive", "extra member"):
        with zipfile.ZipFile(backup, "w" if flaw == "other archive" else "a") as archive:
            archive.writestr("notes.txt", "hello")
    else:
        damaged = {"text": b"hello", "truncated": whole[:-30], "flipped": flipped(whole, whole.index(key))}
        backup.write_bytes(damaged[flaw])
    before = contents(folder)

    for target in folder, folder.with_name("new"):
        with pytest.raises(InputError, match="backup"):
            LocalKeys(target).restore(backup)
    assert contents(folder) == before
    assert not folder.with_name("new").exists()


def test_a_backup_needs_a_place_outside_the_key_folder(keys, folder, tmp_path):
    with pytest.raises(InputError, match="elsewhere"):
        keys.backup(folder / "copy.zip")
    with pytest.raises(InputError, match="cannot write"):
        keys.backup(tmp_path / "nowhere" / "copy.zip")


def test_processes_never_share_a_slot(keys, folder):
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        batches = list(pool.map(create_and_destroy_one, [folder] * 150))
    expected = {key: secret for batch in batches for key, secret in batch.items()}

    assert len(expected) == 300
    assert keys.fetch("north", expected) == expected


def create_and_destroy_one(folder):
    keys = LocalKeys(folder)
    made = keys.create("north", Scope.SUBJECT, 2)
    keys.destroy("north", [min(made)])
    return made | {min(made): Absent.DESTROYED}
