"""kill -9 at any moment of an append, an import or a forget."""

import os
import random
import signal
import time
from collections import Counter
from subprocess import PIPE

import pytest

from tests.faults import workload
from tests.faults.scale import times
from tests.servers import CHECKOUT

# A worker for each line of input, forked so that the imports are paid for once. It says each step as it begins it.
WORKERS = """
import itertools, os
from tests.faults import workload

Store.open(home).close()
for line in sys.stdin:
    if not os.fork():
        store = Store.open(home)
        for step in itertools.count(int(line)):
            os.write(1, b"%d %d\\n" % (os.getpid(), step))
            workload.take(store, step)
    os.write(1, b"0 %d\\n" % os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.timeout(times(120, 3600))
def test_no_kill_loses_or_doubles_an_event_or_undoes_an_erasure(site, store):
    dice, done, hit = random.Random(1), 0, Counter()
    lengths = dict.fromkeys(workload.KINDS, 0.02)

    with site.spawn(WORKERS, stdin=PIPE, stdout=PIPE, cwd=CHECKOUT) as workers:
        for _ in range(times(4, 100)):
            print(done, file=workers.stdin, flush=True)
            target, begun, killed = done + dice.randrange(len(workload.KINDS)), None, False
            for worker, number in (map(int, line.split()) for line in workers.stdout):
                if not worker:
                    assert number == -signal.SIGKILL
                    break
                if begun and not killed:
                    lengths[workload.kind(done)] = time.monotonic() - begun
                done, begun = number, time.monotonic()
                if done == target:
                    time.sleep(dice.random() * lengths[workload.kind(done)])
                    os.kill(worker, signal.SIGKILL)
                    killed = True
            hit[workload.kind(done)] += 1
            workload.check(store, done)
            store.verify()

    workload.finish(store, done)
    print("kills during each kind of step:", dict(hit))
