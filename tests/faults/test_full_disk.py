"""The disk fills at any moment, on a small file system in a mount namespace of the test's own."""

import subprocess
import sys

import pytest

from tests.faults.scale import times
from tests.servers import CHECKOUT

FILLING = """
import os, random, sys
from pathlib import Path
from cenotaph import Store, UnavailableError
from tests.faults import workload

disk, dice, step = Path(sys.argv[1]), random.Random(4), 0
with Store.create(disk / "home") as store:
    for _ in range(int(sys.argv[2])):
        # Without its write-ahead log's spare room, the database fails at any kind of step.
        store.wiring().log.records.database.scrub()
        with open(disk / "ballast", "wb") as ballast:
            room = os.statvfs(disk)
            os.posix_fallocate(ballast.fileno(), 0, (room.f_bavail - dice.randrange(100)) * room.f_frsize)
        try:
            while True:
                workload.take(store, step)
                step += 1
        except UnavailableError as error:
            print(workload.kind(step), type(error).__name__, error)
        workload.check(store, step)
        (disk / "ballast").unlink()
        workload.check(store, step)
    workload.finish(store, step)
"""


@pytest.mark.timeout(times(120, 3600))
def test_a_full_disk_is_reported_and_loses_nothing_and_the_same_store_goes_on(tmp_path):
    mounted = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=64m none "$0" && exec "$@"',
        tmp_path,
    ]
    if sys.platform != "linux" or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this account may not mount a file system")
    rounds = times(8, 200)

    done = subprocess.run(
        [*mounted, sys.executable, "-c", FILLING, tmp_path, str(rounds)], cwd=CHECKOUT, text=True, capture_output=True
    )

    assert done.returncode == 0, done.stderr
    failures = done.stdout.splitlines()
    assert len(failures) == rounds
    assert all("full" in line or "No space" in line for line in failures), failures
