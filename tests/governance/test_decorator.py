import asyncio
import threading

import pytest

from cenotaph import ApprovalPendingError, DeniedError, InputError, current_task
from tests.governance.asking import ask


def test_the_decorator_gates_sync_and_async_functions(governance):
    calls = []
    gate = governance.gate("update", actor="bot", subject=None, resources=lambda arguments: [arguments["server"]])

    @gate
    def restart(server, force=False):
        calls.append(current_task().intent)
        if force:
            raise OSError("Marta's disk")
        return "up"

    @gate
    async def reload(server):
        calls.append(current_task().intent)
        return object()

    assert restart("web") == "up"
    with pytest.raises(OSError, match="disk"):
        restart("web", force=True)
    asyncio.run(reload("web"))
    governance.place_hold(resource="web", reason="freeze", actor="sam")
    for denied in (lambda: restart("web"), lambda: asyncio.run(reload("web"))):
        with pytest.raises(DeniedError, match="under a hold"):
            denied()

    done = [governance.explain(each) for each in calls]
    assert [(each.status, each.story[-1].summary) for each in done] == [
        ("succeeded", "Succeeded."),
        ("failed", "Failed with OSError."),
        ("succeeded", "Succeeded."),
    ]
    assert done[0].arguments == {"server": "web", "force": False}


def test_a_gated_call_that_was_approved_goes_ahead_once_after_a_restart(site, governance):
    sent = []

    def sender(governance):
        return governance.gate("send_email", actor="bot", subject=lambda arguments: arguments["to"])(
            lambda to, body: sent.append(body)
        )

    with pytest.raises(ApprovalPendingError) as pending:
        sender(governance)("marta", "hello")
    governance.grant(pending.value.intent, actor="sam", reason="fine")
    send = sender(site.open().governance)

    with pytest.raises(ApprovalPendingError):
        send("marta", "something else")
    send("marta", "hello")
    with pytest.raises(ApprovalPendingError):
        send("marta", "hello")
    assert sent == ["hello"]


def test_an_argument_called_cls_or_self_is_bound_unless_it_is_a_methods_own(governance):
    gate = governance.gate("book", actor="bot", subject=None)

    class Desk:
        @gate
        def book(self, cls):
            return cls

    with pytest.raises(ApprovalPendingError) as pending:
        Desk().book("economy")
    assert governance.grant(pending.value.intent, actor="sam", reason="ok").arguments == {"cls": "economy"}

    for upgrade in Desk().book, gate(lambda cls: cls):
        with pytest.raises(ApprovalPendingError):
            upgrade("first")
    assert Desk().book("economy") == "economy"


def test_policies_see_keyword_arguments_by_their_own_names(local_site, policies):
    cedar = """@id("gentle") forbid (principal, action == Action::"stop", resource)
               when { context.args has force && context.args.force };"""
    governance = local_site.create(policies=policies(cedar, '[actions.stop]\nargs = { force = "Bool?" }')).governance
    gate = governance.gate("stop", actor="bot", subject=None)

    assert gate(lambda **options: options)(force=False) == {"force": False}
    with pytest.raises(DeniedError, match="gentle"):
        gate(lambda **options: options)(force=True)
    with pytest.raises(InputError, match="name of another"):
        gate(lambda force, /, **options: None)(False, force=True)


def test_the_function_gets_what_was_decided_on_whatever_changes_meanwhile(governance):
    given, default = ["a"], ["b"]
    governance.providers["meanwhile"] = lambda _: (given.append("eve"), default.append("eve"))

    @governance.gate("update", actor="bot", subject=None)
    def send(to, cc=default):
        return to, cc

    assert send(given) == (["a"], ["b"])
    with pytest.raises(InputError, match="must be JSON values"):
        send([threading.Lock()])


def test_work_cannot_be_put_off_until_after_the_contract(governance):
    done = []

    async def work():
        done.append(True)

    for deferring in lambda: work(), lambda: (done.append(each) for each in "ab"):
        with pytest.raises(InputError, match="after its contract"):
            governance.gate("update", actor="bot", subject=None)(deferring)()
    assert done == []


@pytest.mark.parametrize("when", ["deciding", "working"])
def test_a_cancelled_call_is_recorded_as_failed_and_frees_its_resource(store, governance, when):
    reached, go_on, ran = threading.Event(), threading.Event(), []
    if when == "deciding":
        governance.providers["slow"] = lambda _: reached.set() or go_on.wait(60)

    @governance.gate("update", actor="bot", subject=None, resources=["web"])
    async def restart():
        ran.append(True)
        reached.set()
        await asyncio.Event().wait()

    async def cancel():
        call = asyncio.ensure_future(restart())
        await asyncio.to_thread(reached.wait, 60)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        go_on.set()

    asyncio.run(cancel())

    [intent] = store.read_all(type="$intent", control=True)
    assert governance.explain(intent.id).story[-1].summary == "Failed with CancelledError."
    assert (bool(ran), ask(governance, "update", "web").status) == (when == "working", "allowed")


def test_a_call_waits_for_its_approval_in_sync_and_async_code(governance):
    gate = governance.gate("send_email", actor="bot", subject=None, wait=60)

    async def send(body):
        return body

    def approve():
        for _ in range(2):
            while not (waiting := governance.approvals()):
                threading.Event().wait(0.01)
            governance.grant(waiting[0].id, actor="sam", reason="ok")

    threading.Thread(target=approve, daemon=True).start()

    assert (gate(lambda body: body)("a"), asyncio.run(gate(send)("b"))) == ("a", "b")
