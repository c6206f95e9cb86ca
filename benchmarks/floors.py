"""How fast the rows of `versus`, and `verify`, could be if Cenotaph's own code took no time."""

import statistics
import tempfile
import time
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

from benchmarks import versus
from benchmarks.contenders import Cenotaph, Peer
from benchmarks.scale import seconds
from cenotaph.audit.elsewhere import cores
from cenotaph.storage.database import Database

ROWS = [row for row in versus.ROWS if row[1] is not versus.threads]


def in_database(work):
    """The seconds that the work takes, and those of them that it spends in the database and its driver."""
    spent, using = [], Database.using

    def timed(*arguments):
        start = time.perf_counter()
        result = using(*arguments)
        spent.append(time.perf_counter() - start)
        return result

    with patch.object(Database, "using", timed):
        return seconds(lambda _: work()), sum(spent)


def compare(ours, theirs, work, runs):
    """Medians: the database's share of the time, and the ratio to the peer if there were nothing else."""
    shares, ratios = [], []
    for run in range(runs):
        whole, inside = in_database(lambda run=run: work(ours, run))
        shares.append(inside / whole)
        ratios.append(seconds(lambda _, run=run: work(theirs, run)) / inside)
    return statistics.median(shares), statistics.median(ratios)


def fetch_and_hash(records):
    """What every verifier has to do: fetch the rows, and hash a payload, a leaf and a node for each."""
    leaf, node = bytes(200), bytes(65)
    for rows in records.pages():
        for row in rows:
            sha256(row[9]).digest(), sha256(leaf).digest(), sha256(node).digest()


def report(databases, runs=7):
    verifying = {}
    print("| | Database | Time in the database | Ratio to the peer with no other time |\n|---|---|--:|--:|")
    for database, new_database in databases.items():
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = (kind(Path(folder), new_database()) for kind in (Cenotaph, Peer))
            for name, work in ROWS:
                for store in (ours, theirs) if name.endswith("first read") else ():
                    store.reopen()
                share, ratio = compare(ours, theirs, work, runs)
                print(f"| {name} | {database} | {share:.0%} | {ratio:.1f} |", flush=True)
            records = ours.store.wiring().log.records
            verifying[database] = records.size() / seconds(lambda _, records=records: fetch_and_hash(records), runs)
            ours.close()
            theirs.close()
    print(f"\n| Fetching and hashing, with no check | Records/s on one core | Times {cores()} cores |\n|---|--:|--:|")
    for database, rate in verifying.items():
        print(f"| {database} | {rate:,.0f} | {cores() * rate:,.0f} |")
