"""Operations in OpenAPI's terms."""

from collections.abc import Sequence
from typing import Any

import msgspec

from cenotaph.client.operations import JSON, RESULT_HEADER, TEXT, Operation
from cenotaph.service.api.routing import parameter_type

_TAGS = {
    "Log": "events streams head imports",
    "Intents and approvals": "intents approvals contracts resources actors",
    "Privacy desk": "erasures subjects requests holds mentions retention recipients report",
    "Evidence": "verification checkpoint verifier-key proofs bundle",
    "Tokens": "caller tokens",
}
_EXAMPLES = {
    "append": {
        "stream": "chat-1",
        "events": [{"type": "UserMessage", "subject": "ada@example.org", "data": {"text": "I live in Ghent"}}],
    },
    "read": {"stream": "chat-1"},
    "governance.propose": {"action": "send_email", "subject": "ada@example.org", "arguments": {"template": "welcome"}},
    "forget": {"subject": "ada@example.org", "reason": "Art. 17 request", "dry_run": True},
    "privacy.requests.open": {"right": "access", "subject": "ada@example.org"},
}


class Description:
    def __init__(self, operations: Sequence[Operation]) -> None:
        kinds = [kind for each in operations for kind in (each.takes, each.shape)]
        found, self.schemas = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
        self._of = dict(zip(kinds, found, strict=True))

    def operation(self, it: Operation) -> dict[str, Any]:
        summary, _, rest = it.about.partition(". ")
        needs = ", ".join(f"`{each}`" for each in it.needs.split())
        allowed = f"Permission{' (any one)' if ',' in needs else ''}: {needs}." if needs else "Any token will do."
        repeat = "" if it.safe else "Do not repeat it blindly: if its answer is lost, it may have been carried out."
        return {
            "operationId": it.name.replace(".", "_"),
            "summary": summary.removesuffix("."),
            "description": "\n\n".join(filter(None, (rest, f"{allowed} {repeat}".strip()))),
            "tags": [next(tag for tag, first in _TAGS.items() if it.path.split("/")[1] in first.split())],
            "responses": {"204" if it.gives is None else "200": {"description": "Done.", **self._response(it)}},
            **self._request(it),
        }

    def _request(self, it: Operation) -> dict[str, Any]:
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": msgspec.json.schema(parameter_type(name))}
            for name in it.parameters
        ]
        if it.takes is None:
            return {"parameters": parameters}
        whole = self.schemas[self._of[it.takes]["$ref"].rpartition("/")[2]]
        if it.method == "GET":
            for name, schema in whole["properties"].items():
                # A query has no way to spell null.
                [given, *_] = schema.get("anyOf", [schema])
                parameters.append({"name": name, "in": "query", "required": name in whole["required"], "schema": given})
            return {"parameters": parameters}
        content = {"schema": self._of[it.takes]} | ({"example": _EXAMPLES[it.name]} if it.name in _EXAMPLES else {})
        return {
            "parameters": parameters,
            "requestBody": {"required": bool(whole["required"]), "content": {JSON: content}},
        }

    def _response(self, it: Operation) -> dict[str, Any]:
        schema, text = self._of[it.shape], {"schema": {"type": "string"}}
        if it.file:
            headers = {} if it.gives is str else {RESULT_HEADER: {"description": "The result, as JSON.", **text}}
            content = text if it.gives is str else {"schema": {"type": "string", "format": "binary"}}
            return {"content": {it.file: content}, "headers": headers}
        if it.member:
            schema = {"type": "object", "properties": {it.member: schema}, "required": [it.member]}
        return {"content": {TEXT: text} if it.textual else {JSON: {"schema": schema}}} if it.gives else {}
