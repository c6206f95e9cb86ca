import base64
import itertools
import json
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cenotaph import files
from cenotaph.errors import AccessDeniedError, CorruptError, InputError, KeyServiceUnavailableError
from cenotaph.keys.base import Absent
from cenotaph.keys.local import LocalKeys
from cenotaph.keys.local_format import _Stretch
from cenotaph.proofs.keyid import Scope
from tests.inputs import SOAK

KILLED = 9


@pytest.fixture(autouse=True)
def _stretch_each_passphrase_once(monkeypatch):
    monkeypatch.setattr(_Stretch, "cipher", cache(_Stretch.cipher))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "keys"


@pytest.fixture
def keys(folder):
    return LocalKeys.initialise(folder)


@pytest.fixture
def held(keys):
    """More keys than a rotation writes at once, the first and the last destroyed."""
    made = keys.create("north", Scope.SUBJECT, 600)
    gone = [min(made), max(made)]
    keys.destroy("north", gone)
    return made | dict.fromkeys(gone, Absent.DESTROYED)


def master(folder):
    return json.loads((folder / "master.json").read_bytes())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def traces(folder):
    """The master key as it is stored, and a piece of every ciphertext."""
    slots = (folder / "slots").read_bytes()
    return [master(folder)["key"].encode(), *(slots[at : at + 16] for at in range(80, len(slots), 128))]


def holds_any(folder, pieces):
    return any(piece in content for content in contents(folder).values() for piece in pieces)


def full_disk(*_):
    raise OSError(28, "No space left on device")


def interrupt(keys, passphrase, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", full_disk)
        with pytest.raises(KeyServiceUnavailableError):
            keys.rotate(passphrase)


def test_keys_stay_and_nothing_of_the_old_master_does(keys, folder, held):
    signer, _ = keys.create_signer("south", "authority")
    signature = keys.sign("south", "authority", signer, b"text")
    with (folder / "slots").open("ab") as file:
        file.write(bytes(128) + os.urandom(100))
    for name in "slots", "master.json":
        shutil.copy(folder / name, folder / f".{name}.left-by-a-killed-run")
    old, inode = [piece for piece in traces(folder) if any(piece)], (folder / "slots").stat().st_ino

    keys.rotate(None)

    for each in keys, LocalKeys(folder):
        assert each.fetch("north", held) == held
        assert each.sign("south", "authority", signer, b"text") == signature
    assert not holds_any(folder, old)
    assert master(folder)["previous"] is None
    assert (folder / "slots").stat().st_ino == inode


def test_a_passphrase_is_set_changed_and_removed(keys, folder, held):
    assert not keys.protected()
    for before, after in (None, "one"), ("one", "two"):
        keys.rotate(after)
        assert LocalKeys(folder).protected()
        assert keys.fetch("north", held) == LocalKeys(folder, lambda after=after: after).fetch("north", held) == held
        with pytest.raises(AccessDeniedError):
            LocalKeys(folder, lambda before=before: before).unlock()

    keys.rotate(None)

    assert not keys.protected()
    assert LocalKeys(folder).fetch("north", held) == held


@pytest.mark.parametrize(("new", "error"), [(None, AccessDeniedError), ("mine", AccessDeniedError), ("", InputError)])
def test_a_wrong_or_empty_passphrase_changes_nothing(folder, new, error):
    LocalKeys.initialise(folder, "right")
    before = contents(folder)

    with pytest.raises(error):
        LocalKeys(folder, lambda: "wrong").rotate(new)
    assert contents(folder) == before


def test_a_damaged_slot_stops_the_rotation_before_it_starts(keys, folder, held):
    with (folder / "slots").open("r+b") as file:
        file.seek(550 * 128 + 80)
        file.write(bytes(16))
    before = contents(folder)

    with pytest.raises(CorruptError, match="slot 550"):
        keys.rotate(None)
    assert contents(folder) == before


def rotate_and_die(folder, step):
    steps = itertools.count()

    def mortal(call):
        return lambda *arguments: os._exit(KILLED) if next(steps) == step else call(*arguments)

    for name in "pwrite", "fsync", "ftruncate", "replace", "unlink":
        setattr(os, name, mortal(getattr(os, name)))
    LocalKeys(folder).rotate(None)


@pytest.mark.parametrize("second_attempt", [False, True] if SOAK else [False])
def test_a_kill_at_any_step_loses_nothing_and_a_rerun_finishes(keys, folder, held, monkeypatch, second_attempt):
    if second_attempt:
        interrupt(keys, None, monkeypatch)
    mixed = False
    for step in itertools.count():
        copy = shutil.copytree(folder, folder.with_name(f"killed-{step}"))
        process = multiprocessing.get_context("spawn").Process(target=rotate_and_die, args=(copy, step))
        process.start()
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == KILLED
        mixed |= len(set((copy / "slots").read_bytes()[2::128])) == 2

        survivor = LocalKeys(copy)
        assert survivor.fetch("north", held) == held
        doomed = sorted(held)[-2]
        survivor.destroy("north", [doomed])
        expected = held | {doomed: Absent.DESTROYED} | survivor.create("north", Scope.SUBJECT, 1)
        old = traces(folder) + traces(copy)
        survivor.rotate(None)

        assert LocalKeys(copy).fetch("north", expected) == expected
        assert not holds_any(copy, old)
        assert sorted(contents(copy)) == ["master.json", "slots"]
        assert master(copy)["previous"] is None
    assert mixed


def test_the_slots_are_flushed_after_the_new_key_is_and_before_the_old_key_goes(keys, folder, held, monkeypatch):
    flushed = []

    def fsync(descriptor):
        for path in folder, folder / "slots":
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                generations = set((folder / "slots").read_bytes()[2::128])
                flushed.append((path.name, generations, master(folder)["previous"] is not None))

    monkeypatch.setattr(os, "fsync", fsync)
    keys.rotate(None)

    assert flushed == [("keys", {0}, True), ("slots", {1}, True), ("keys", {1}, False)]


def test_an_interrupted_change_of_passphrase_is_finished_by_the_same_call(folder, monkeypatch):
    keys = LocalKeys.initialise(folder, "old")
    made = keys.create("north", Scope.SUBJECT, 2)
    interrupt(keys, "new", monkeypatch)
    assert keys.fetch("north", made) == LocalKeys(folder, lambda: "new").fetch("north", made) == made

    LocalKeys(folder, lambda: "old").rotate("new")

    assert master(folder)["previous"] is None
    assert LocalKeys(folder, lambda: "new").fetch("north", made) == made


def test_the_previous_key_is_as_documented(keys, folder, held, monkeypatch):
    old = base64.b64decode(master(folder)["key"])
    interrupt(keys, None, monkeypatch)

    new, previous = (base64.b64decode(master(folder)[name]) for name in ("key", "previous"))
    assert AESGCM(new).decrypt(previous[:12], previous[12:], b"cenotaph previous master key 1") == old


def test_the_generation_byte_wraps_around(keys, folder, monkeypatch):
    (folder / "master.json").write_text(json.dumps(master(folder) | {"generation": 255}))
    made = keys.create("north", Scope.SUBJECT, 2)
    interrupt(keys, None, monkeypatch)
    made |= keys.create("north", Scope.SUBJECT, 1)

    assert list((folder / "slots").read_bytes()[2::128]) == [255, 255, 0]
    assert keys.fetch("north", made) == made


def test_an_open_store_asks_again_and_keeps_nobody_waiting(keys, folder, held):
    answers = iter([None, "new"])

    def ask():
        with files.locked(folder, wait=False):
            return next(answers)

    other = LocalKeys(folder, ask)
    other.unlock()
    keys.rotate("new")

    with pytest.raises(AccessDeniedError):
        other.create("north", Scope.SUBJECT, 1)
    assert other.fetch("north", held) == held


def churn(keys, rotating):
    keys = keys if isinstance(keys, LocalKeys) else LocalKeys(keys)
    expected = {}
    for _ in range(15):
        made = keys.create("north", Scope.SUBJECT, 2)
        if rotating:
            keys.rotate(None)
        keys.destroy("north", [min(made)])
        expected |= made | {min(made): Absent.DESTROYED}
        assert keys.fetch("north", expected) == expected
    return expected


def test_threads_and_processes_work_through_rotations(keys, folder):
    roles = [True, False, False]
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as processes, ThreadPoolExecutor(3) as threads:
        runs = [processes.map(churn, [folder] * 3, roles), threads.map(churn, [keys] * 3, roles)]
        expected = {key: secret for batch in itertools.chain(*runs) for key, secret in batch.items()}

    assert len(expected) == 180
    assert keys.fetch("north", expected) == expected
    assert master(folder)["generation"] == 30


@pytest.mark.parametrize("midway", [False, True])
def test_an_earlier_backup_restores_and_another_stores_does_not(keys, folder, held, tmp_path, monkeypatch, midway):
    if midway:
        interrupt(keys, None, monkeypatch)
    keys.backup(tmp_path / "ours.zip")
    LocalKeys.initialise(tmp_path / "other").backup(tmp_path / "theirs.zip")
    keys.rotate("new")

    with pytest.raises(InputError, match="another store"):
        keys.restore(tmp_path / "theirs.zip")
    keys.restore(tmp_path / "ours.zip")

    assert not keys.protected()
    assert keys.fetch("north", held) == held
