"""A forget that is cut short is finished by whoever runs next, under one tombstone."""

import signal
from contextlib import closing
from subprocess import PIPE

import pytest

from cenotaph import Erased, KeyServiceUnavailableError, NewEvent, NotFoundError, SubjectErasedError
from tests.keys.doubles import Proxy, refuse
from tests.stores import Site

STEPS = {
    "tombstone": "cenotaph.log.writer:Writer.commit",
    "ledger": "cenotaph.privacy.ledger:Ledger.record",
    "keys": "cenotaph.privacy.removing:Remover._destroy",
    "purge": "cenotaph.storage.records:Records.purge",
    "read-back": "cenotaph.privacy.removing:Remover._purge",
    "completion": "cenotaph.privacy.removing:Remover.finish_all",
    "checkpoint": "cenotaph.audit.notary:Notary.checkpoint",
}
DONE = ("completion", "checkpoint")

# A child for each line of input, forked so that the imports are paid for once.
DYING = """
import os, pkgutil, signal

def die_after(step, subject):
    store = Store.open(home)
    owner, _, name = step.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    original = getattr(owner, name)

    def fatal(*arguments, **options):
        result = original(*arguments, **options)
        if len(store.erasures()) > earlier:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    earlier = len(store.erasures())
    setattr(owner, name, fatal)
    store.forget(subject, reason="asked")

Store.open(home).close()
for line in sys.stdin:
    if not os.fork():
        die_after(*line.split())
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def said(subject):
    return [NewEvent("Said", "hello", subject=subject)]


def test_a_writer_that_exits_without_closing_finishes_an_open_erasure(local_site, monkeypatch):
    with monkeypatch.context() as patch, local_site.create() as store:
        store.append("chat", said("marta"))
        patch.setattr("cenotaph.privacy.removing.Remover.finish_all", lambda *_: [])
        store.forget("marta", reason="asked")
    assert local_site.open().verify().pending_erasures == 1

    with local_site.spawn('Store.open(home).append("other", [NewEvent("Said", 1, subject=None)])') as writer:
        assert writer.wait() == 0

    assert local_site.open().verify().pending_erasures == 0


def test_a_process_that_dies_after_any_step_leaves_her_unreadable_and_a_rerun_finishes(site, store):
    store.append_many({f"chat-{n}": said(subject) for n, subject in enumerate([*STEPS, "tomas"])})

    with site.spawn(DYING, stdin=PIPE, stdout=PIPE) as forker:
        for n, (subject, step) in enumerate(STEPS.items()):
            print(step, subject, file=forker.stdin, flush=True)
            assert int(forker.stdout.readline()) == -signal.SIGKILL, subject

            erasure = store.erasures()[n]
            assert [event.data for event in store.read(f"chat-{n}")] == [Erased(erasure.position, erasure.time)]
            with pytest.raises(SubjectErasedError):
                store.append("late", said(subject))
            assert store.verify().pending_erasures == (subject not in DONE)
            if subject not in DONE:
                with pytest.raises(NotFoundError):
                    store.certificate(erasure.position)

            rerun = site.open().forget(subject, reason="asked")

            assert rerun.status == ("already_erased" if subject in DONE else "completed")
            assert [each.status for each in store.erasures()] == ["completed"] * (n + 1)
            assert store.certificate(erasure.position)

    assert [event.data for event in store.read_all(subject="tomas")] == ["hello"]
    assert store.verify(deep=True).complete


class Outage(Proxy):
    """Answers 503 to the next `refusals` requests to destroy a key."""

    refusals = 0

    def answer(self, request, body):
        if self.refusals and "/destroy/" in request.path:
            self.refusals -= 1
            return refuse(503)(None)
        return super().answer(request, body)


@pytest.fixture
def outage(vault, monkeypatch):
    with Outage(vault.address) as proxy:
        environ = vault.environ("writer", "eraser", "admin") | {"VAULT_ADDR": proxy.address, "VAULT_MAX_RETRIES": "1"}
        for name, value in environ.items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture
def behind_outage(tmp_path, postgres, vault, outage):
    with closing(Site(tmp_path, postgres, vault)) as site:
        store = site.create()
        store.append("chat", said("marta"))
        yield store


def test_one_503_from_vault_does_not_stop_a_forget(behind_outage, outage):
    outage.refusals = 1

    assert behind_outage.forget("marta", reason="asked").status == "completed"
    assert outage.refusals == 0


@pytest.mark.parametrize("finishing", ["forget", "readmit"])
def test_a_longer_outage_leaves_the_erasure_open_until_the_next_run(behind_outage, outage, finishing):
    store, outage.refusals = behind_outage, 1000

    with pytest.raises(KeyServiceUnavailableError, match="again to finish"):
        store.forget("marta", reason="asked")
    [erasure] = store.erasures()
    assert erasure.status == "pending"
    assert all(event.erased for event in store.read("chat"))
    with pytest.raises(NotFoundError):
        store.certificate(erasure.position)

    outage.refusals = 0
    getattr(store, finishing)("marta", reason="asked")

    assert [(each.position, each.status) for each in store.erasures()] == [(erasure.position, "completed")]
    assert store.verify(deep=True).complete
