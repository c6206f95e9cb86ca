"""Files, and the caller's own identity."""

import io
import tempfile
from pathlib import Path

from cenotaph.client import connection, desk, front
from cenotaph.service.access import Caller
from cenotaph.service.api.routing import Download, serves


@serves(connection.WHO)
def who(caller: Caller) -> connection.Identity:
    return connection.Identity(caller.tenant, caller.actor, list(caller.roles), caller.limits.body_bytes)


@serves(desk.EXPORT)
def export(caller: Caller, asked: desk.ExportSubject) -> Download:
    """It is made in memory, so that the service's disk never has it in clear."""
    out, options = io.BytesIO(), {"reason": asked.reason, "actor": caller.actor}
    return Download(
        out, caller.store.privacy.export(asked.subject, out, include_shared=asked.include_shared, **options)
    )


@serves(front.BUNDLE)
def bundle(caller: Caller) -> Download:
    """A bundle can be large, and holds nothing personal. The file has no name by the time that it is sent."""
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = caller.store.export_audit(file := Path(folder, "bundle"))
        return Download(file.open("rb"), checkpoint)
