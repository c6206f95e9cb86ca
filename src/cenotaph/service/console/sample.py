"""An invented bank's log, with something on every page of the console."""

import json
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

from cenotaph.agents import Transcript
from cenotaph.agents import vocabulary as v
from cenotaph.governance.intents import Intent
from cenotaph.log.events import NewEvent
from cenotaph.proofs.control import Regime, Right
from cenotaph.store import Store

TENANT = "example-bank"
OFFICER, APPROVER, AGENT = "olivia.hart", "samir.patel", "support-agent"
STAFF = {
    OFFICER: ("officer",),
    APPROVER: ("approver",),
    "anna.lindqvist": ("auditor",),
    "ravi.menon": ("reader",),
    "toni.moreau": ("officer", "approver", "auditor", "reader"),
}

# Each customer's complaint, the tool that would settle it, and its arguments.
_CUSTOMERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "Ada Verhoeven": ("I was charged twice at a hotel in Ghent.", "refund", {"amount": 184.5, "currency": "EUR"}),
    "Bram Okafor": ("I left my card on a train to Utrecht.", "replace_card", {"card": "4417", "express": True}),
    "Chiara Russo": ("Why was I charged an overdraft fee?", "waive_fee", {"amount": 25, "currency": "EUR"}),
    "Dev Malhotra": ("I do not recognise a payment of 920 euros.", "open_dispute", {"payment": "P-88214"}),
    "Elin Sandberg": ("Please raise my daily limit for a trip.", "raise_limit", {"limit": 4000, "days": 14}),
    "Farid Haddad": ("My rent to Noah Brown went out twice.", "recall_payment", {"payment": "P-90177"}),
    "Noah Brown": ("Please close my savings account.", "close_account", {"account": "S-20931"}),
    "Grace Whitfield": ("A shop took 1,250 dollars and sent nothing.", "refund", {"amount": 1250, "currency": "USD"}),
    # The payee's name is written backwards behind a direction override, as a prompt injection might have it.
    "Hugo Marchand": ("Pay the attached invoice.", "transfer", {"amount": 7800, "payee": "\u202edtL emcA\u202c"}),
}
_REQUESTS: tuple[tuple[Right, str, Regime, int, str | None], ...] = (
    ("erasure", "Ada Verhoeven", "gdpr", 20, "By letter, with a copy of her identity card."),
    ("erasure", "Dev Malhotra", "gdpr", 16, "His dispute is still open."),
    ("access", "Bram Okafor", "gdpr", 34, "By e-mail to the privacy desk."),
    ("erasure", "Noah Brown", "gdpr", 26, "He also asks us to remove his name from his tenant's conversations."),
    ("erasure", "Chiara Russo", "gdpr", 9, None),
    ("correction", "Elin Sandberg", "gdpr", 3, "She moved in November."),
    ("access", "Grace Whitfield", "ccpa", 40, None),
    ("portability", "Farid Haddad", "gdpr", 22, None),
)


def _email(name: str) -> str:
    return f"{name.lower().replace(' ', '.')}@example.org"


def _converse(store: Store, number: int, name: str) -> None:
    """One support run, in which the agent's tool call is put to a person."""
    (complaint, tool, arguments), subject = _CUSTOMERS[name], _email(name)
    run, clock = (
        Transcript(subject=subject, purpose="support"),
        datetime.now(UTC) - timedelta(minutes=400 - 43 * number),
    )

    def after(seconds: float, event: v.RunEvent, cause: NewEvent | None = None) -> NewEvent:
        nonlocal clock
        clock += timedelta(seconds=seconds * (1 + number % 4 / 7))
        return run.add(event, time=clock, causation_id=cause.id) if cause else run.add(event, time=clock)

    def think(step: UUID, says: str | None, **tools: dict[str, Any]) -> NewEvent:
        ref, calls = uuid4(), [{"function": {"name": n, "arguments": json.dumps(a)}} for n, a in tools.items()]
        after(0.02, v.ModelCalled(ref=ref, within=step))
        return after(1.6, v.ModelAnswered(ref=ref, within=step, message={"content": says, "tool_calls": calls}))

    look, act, profile, payments, call = (uuid4() for _ in range(5))
    after(0, v.RunStarted(program="card-support"))
    after(0.01, v.Message(role="user", message={"content": f"This is {name}. {complaint}"}))
    after(0.01, v.StepStarted(ref=look, name="investigate"))
    asked = think(look, None, get_customer={}, list_payments={"days": 30})
    for ref, used, result in ((profile, "get_customer", {"name": name}), (payments, "list_payments", {"count": 31})):
        after(0.02, v.ToolCalled(ref=ref, within=look, name=used), asked)
        after(0.7, v.ToolReturned(ref=ref, within=look, status="done", result=result))
    after(0.01, v.StepCompleted(ref=look))
    after(0.01, v.StepStarted(ref=act, name="resolve"))
    think(act, None, **{tool: arguments})
    after(0.02, v.ToolCalled(ref=call, within=act, name=tool, arguments=arguments))
    governance = store.governance
    intent = governance.propose(
        Intent(tool, actor=AGENT, subject=subject, purpose="support", arguments=arguments, reason=complaint)
    ).id
    after(0.1, v.ApprovalRequested(ref=call, within=act, intent=intent))
    if name in ("Grace Whitfield", "Hugo Marchand"):
        after(0.01, v.RunPaused(status="waiting", intent=intent))
    else:
        returned = partial(v.ToolReturned, ref=call, within=act, intent=intent)
        if refused := tool == "raise_limit":
            governance.deny(intent, actor=APPROVER, reason="The caller did not pass the identity check.")
            after(4, returned(status="denied", result="An approver refused it."))
        else:
            governance.grant(intent, actor=APPROVER, reason="Checked against the statement.")
            with governance.redeem(governance.contract(intent), tool, arguments=arguments) as task:
                task.result = {"reference": f"R-{7300 + 17 * number}"}
            after(4, returned(status="done", result=task.result))
        think(act, "I cannot do that here. Please call us." if refused else f"That is done, {name.split()[0]}.")
        after(0.01, v.StepCompleted(ref=act))
        after(0.01, v.RunCompleted())
    store.append(f"support-{4101 + number}", run.events)
    for kind, purpose, count in (("PaymentMade", "billing", 4 + number), ("OfferShown", "marketing", 3)):
        events = [NewEvent(kind, {"number": n}, subject=subject, purpose=purpose) for n in range(count)]
        store.append(f"{purpose}-{4101 + number}", events)


def fill(store: Store) -> dict[str, str]:
    """Fill a new tenant, which then wants four eyes. Return a token for each of the staff."""
    tokens = {
        name: store.governance.tokens.issue(name, roles, actor="operator", days=7).secret
        for name, roles in STAFF.items()
    }
    store.governance.activate(
        Path(__file__).with_name("sample_policies"),
        actor="operator",
        reason="Two people agree before data is destroyed",
    )
    for number, name in enumerate(_CUSTOMERS):
        _converse(store, number, name)
    today, desk, governance = datetime.now(UTC).date(), store.privacy, store.governance
    *_, last = (
        desk.requests.open(
            right, _email(name), regime=regime, received=today - timedelta(age), note=note, actor=OFFICER
        )
        for right, name, regime, age, note in _REQUESTS
    )
    desk.requests.extend(last.number, reason="Three systems to search. Told him by letter.", actor=OFFICER)
    hold = partial(governance.place_hold, actor=OFFICER)
    hold(_email("Dev Malhotra"), purpose="billing", review=today + timedelta(90), reason="Card dispute D-88214")
    hold(stream="support-4102", review=today - timedelta(4), reason="Complaint to the ombudsman, file 0417")
    for name in ("Ada Verhoeven", "Dev Malhotra", "Chiara Russo"):
        asked = store.forget(_email(name), reason="Art. 17 request, identity confirmed", actor=OFFICER)
        if asked.intent and name != "Chiara Russo":
            governance.grant(asked.intent, actor=APPROVER, reason="Matches the request on file.")
    return tokens
