"""A researcher and a writer, with a gated `send_email`, on a scripted model.

    python examples/briefing.py demo

makes a store in the folder `demo`, and takes one run through a crash, an approval, a resume, a fork and an erasure.
`send_email` adds a line to `outbox.txt` there. `brief` is the agents' program, and `main` puts it through its paces.
"""

import json
import os
import sys
from pathlib import Path

from cenotaph import ApprovalPendingError, Store
from cenotaph.agents import Run, UnreadableError, context, diff, fork, history, resume, tool, trace

ADA = "ada@example.org"
REQUEST = {"to": ADA, "question": "I move to Ghent in May. Please mail me what I should know about cycling there."}


@tool(idempotent=True)
def search(query: str):
    """Search the city's pages."""
    return ["The centre is closed to through traffic.", "The station has a covered bicycle park."]


@tool(gate=True, no_resume=True)
def send_email(to: str, body: str):
    """Send an e-mail."""
    with Path("outbox.txt").open("a") as outbox:
        print(json.dumps({"to": to, "body": body}), file=outbox)
    return "sent"


def research(run):
    notes = run.act(model, agent="researcher", instructions="Find the facts.", tools=[search])
    run.remember(notes, key="notes")
    run.remember("Moves to Ghent in May", kind="semantic", key="home", importance=0.9)
    return notes


def write(run, to, style):
    instructions = f"Write a {style} e-mail from your notes, and send it to {to}"
    return run.act(model, agent="writer", instructions=instructions, tools=[send_email], memories=run.recall("notes"))


def brief(run, style="friendly"):
    run.say(run.input["question"])
    run.step("research", research)
    return run.step("write", write, run.input["to"], style)


def terse(run):
    """Tomorrow's version of the program."""
    return brief(run, style="terse")


def model(messages, tools):
    """Stands where `OpenAI().chat.completions.create` would."""
    instructions, last, wanted = messages[0]["content"], messages[-1], tools[0]["function"]["name"]
    if last["role"] == "tool" and wanted == "search":
        return " ".join(json.loads(last["content"]))
    if last["role"] == "tool":
        return "I have sent the e-mail." if last["content"] == "sent" else f"I sent nothing: {last['content']}"
    if wanted == "search":
        arguments = {"query": "cycling in Ghent"}
    else:
        notes = next(line for line in messages[1]["content"].splitlines() if line.startswith("notes: "))
        greeting = "Dear Ada, welcome! " if "friendly" in instructions else ""
        arguments = {"to": instructions.split()[-1], "body": greeting + notes.removeprefix("notes: ")}
    call = {"id": "call-1", "type": "function", "function": {"name": wanted, "arguments": json.dumps(arguments)}}
    return {"content": None, "tool_calls": [call]}


def start(store, program=brief):
    """The same call starts the run, and continues it after a crash or an approval."""
    with Run(store, "brief-1", subject=ADA, input=REQUEST, actor="briefing-bot") as run:
        run.result = program(run)
    return run.result


def crash(run):
    run.say(run.input["question"])
    run.step("research", research)
    os._exit(1)


def sent():
    return len(Path("outbox.txt").read_text().splitlines())


def main():
    Path("outbox.txt").touch()
    Store.create().close()

    print("1. A process dies after the research.", flush=True)
    if os.fork() == 0:
        start(Store.open(), crash)
    os.wait()

    with Store.open() as store:
        print("2. Run again, it replays the research, and the writer has to ask before it sends.")
        try:
            start(store)
        except ApprovalPendingError as pending:
            asked = store.governance.explain(pending.intent)
        print(f"   {asked.action} {asked.arguments}")

        print("3. Sam approves, and the run goes on.")
        store.governance.grant(asked.id, actor="sam", reason="She asked for it")
        print(f"   {start(store)} E-mails sent: {sent()}")

        print("4. Why did it do that?")
        email = next(each for each in history(store, "brief-1").activities.values() if each.name == "send_email")
        for link in trace(store, email.last.position):
            print(f"   {link.entry.position:3} {link.entry.title:18} {link.entry.text[:80]}".rstrip())

        print("5. Resumed from the writer with new code, it keeps the research and does not send again.")
        with Run(store, resume(store, "brief-1", from_step="write", name="brief-terse")) as run:
            run.result = terse(run)
        for each in diff(store, "brief-1", "brief-terse"):
            print(f"   {each.change:8} {(each.right or each.left).title:27} {', '.join(each.fields)}".rstrip())
        print(f"   E-mails sent: {sent()}")

        print("6. Forked just before the call, it is told the true outcome.")
        with Run(store, fork(store, "brief-1", at=email.start.position - 1, name="brief-fork")) as run:
            print(f"   {brief(run)} E-mails sent: {sent()}")

        print("7. Ada is forgotten, in the run and in its forks, and the log still verifies.")
        store.forget(ADA, reason="Art. 17 request")
        print(f"   {context(store, 'brief-fork').openai()[:2]}")
        try:
            resume(store, "brief-1", from_step="write")
        except UnreadableError as error:
            print(f"   No resume: {error}")
        store.verify()


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("Name a new folder for the store: python examples/briefing.py demo")
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    main()
