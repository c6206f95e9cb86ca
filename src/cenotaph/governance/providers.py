"""Context from outside the log."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from cenotaph.governance.deciding import Inputs
from cenotaph.governance.intents import Intent, Request
from cenotaph.log import names, payload

Provider = Callable[[Intent], Any]
"""Policies see its answer as `context.signals.<the provider's name>`."""

_NOTHING = Inputs()


def consult(providers: Mapping[str, Provider], request: Request | None) -> Inputs:
    """Each provider gets a copy of the intent as it is recorded, which is the same at every stage."""
    if request is None or not providers:
        return _NOTHING
    signals = {}
    for name, provider in list(providers.items()):
        intent = Intent(
            request.call.action,
            actor=request.actor,
            subject=request.subjects or None,
            resources=request.call.resources,
            arguments=deepcopy(request.call.arguments),
            purpose=request.purpose,
            seen=request.seen,
            reason=request.reason,
        )
        names.code(name, "provider's name")
        try:
            signals[name] = payload.decode(payload.encode([provider(intent)]))[0]
        except Exception:  # noqa: BLE001 - whatever went wrong, the answer is no
            return Inputs(failed=name)
    return Inputs(signals)
