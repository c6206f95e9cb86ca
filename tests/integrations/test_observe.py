import asyncio
from uuid import uuid4

from cenotaph import DatabaseUnavailableError, Intent, NewEvent
from cenotaph.agents import Transcript
from cenotaph.agents import vocabulary as v
from cenotaph.cli.observer import Observer

ADA, BEN = "ada@example.org", "ben@example.org"
HOSTILE = "[bold]x[/nothing][@click=app.quit]\x1b]0;title\x07\u202e\ud83d"


def start(store, name, person, step):
    run, ref = Transcript(subject=person), uuid4()
    run.add(v.RunStarted(program="support"))
    run.add(v.StepStarted(ref=ref, name=step))
    run.add(v.ToolCalled(ref=uuid4(), within=ref, name="lookup", arguments={"city": f"home of {person}"}))
    store.append(name, run.events)


def watch(store, script):
    async def main():
        app = Observer(store, 50)
        async with app.run_test(size=(170, 45)) as pilot:

            async def screen(*keys):
                await pilot.press(*keys)
                await app.poll()
                await pilot.pause()
                return "\n".join(strip.text for strip in app.screen._compositor.render_strips())

            await script(screen)

    asyncio.run(main())


def follow_and_forget(store, reader):
    async def script(screen):
        assert "Waiting approvals" in await screen()
        start(store, "first", BEN, "plan")
        assert "plan" in await screen()
        store.append("first", [NewEvent.of(v.StepStarted(ref=uuid4(), name="check"), subject=BEN)])
        assert "check" in await screen()

        start(store, "second", ADA, "research")
        store.governance.propose(Intent("send_email", actor="bot", subject=ADA, arguments={"body": "Ghent"}))
        shown = await screen()
        assert all(text in shown for text in ("second", "plan", "send_email", "0 of 1", "Ghent"))
        assert f"home of {ADA}" in await screen("up")
        assert "approvals grant" in await screen("tab", "tab")

        position = store.governance.position()
        await screen()
        assert store.governance.position() == position, "looking at a still log adds nothing to it"

        other = store.governance.propose(Intent("refund", actor="bot", subject=BEN))
        store.append("second", [NewEvent.of(v.RunFailed(), subject=ADA)])
        shown = await screen()
        assert all(text in shown for text in ("refund", "failed"))
        store.governance.deny(other.id, actor="olga", reason="No")
        assert "refund" not in await screen()

        store.forget(ADA, reason="asked")
        shown = await screen()
        assert "[erased]" in shown
        assert BEN in shown
        assert not any(text in shown for text in (ADA, "second", "research", "Ghent"))

    watch(reader, script)


def test_it_follows_the_log_and_an_erasure_clears_the_screen(local_site):
    follow_and_forget(local_site.create(), local_site.open(read_only=True))


def test_users_text_stays_text_and_an_outage_empties_the_screen(local_site, monkeypatch):
    store, text = local_site.create(), HOSTILE[:-1]
    start(store, text, ADA, text)
    store.governance.propose(Intent("send_email", actor=text, subject=ADA, reason=text, arguments={"to": HOSTILE}))

    def down():
        raise DatabaseUnavailableError("it is [/down]")

    async def script(screen):
        await screen()
        for keys in ((), ("tab",), ("tab",)):
            shown = await screen(*keys)
            assert shown.count("[bold]x[/nothing][@click=app") >= 5
            assert r"[@click=app.quit]\u001b]0;title\u0007\u202e" in shown
            assert not any(character in shown for character in "\x1b\x07\u202e\ud83d")

        with monkeypatch.context() as outage:
            outage.setattr(store.governance, "position", down)
            shown = await screen()
        assert "it is [/down]" in shown
        assert ADA not in shown
        assert ADA in await screen()

    watch(store, script)


def test_the_command_needs_a_terminal(local_site):
    assert "needs a terminal" in local_site.cli("observe", code=2).stderr
