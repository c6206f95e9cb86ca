"""Items of the Responses API as events that hold chat messages, which `context` and `trace` read, and back.

The data is the chat message. The metadata is the rest of the item, so each text is stored once.
"""

from typing import Any

from cenotaph.log.events import Event

ITEM = "openai.Item"
"""What has no chat form, such as reasoning or a hosted tool's call."""

_ROLES = ("system", "developer", "user", "assistant")
TYPES = (ITEM, "ToolMessage", *(f"{role.capitalize()}Message" for role in _ROLES))


def split(item: dict[str, Any]) -> tuple[str, Any, Any]:
    """An event's type, data and metadata."""
    match item:
        case {"type": "function_call", "call_id": call, "name": name, "arguments": arguments, **rest}:
            asked = {"id": call, "type": "function", "function": {"name": name, "arguments": arguments}}
            return "AssistantMessage", {"role": "assistant", "content": None, "tool_calls": [asked]}, {"item": rest}
        case {"type": "function_call_output", "call_id": call, "output": output, **rest}:
            content, parts = _split_content(output)
            return "ToolMessage", {"role": "tool", "tool_call_id": call, "content": content}, {"item": rest} | parts
        case {"role": role, "content": given, **rest} if role in _ROLES:
            content, parts = _split_content(given)
            return f"{role.capitalize()}Message", {"role": role, "content": content}, {"item": rest} | parts
    return ITEM, item, None


def join(event: Event) -> Any:
    kind, data, metadata = event.type, event.data, event.metadata
    if kind == ITEM:
        return data
    if data.get("tool_calls"):
        [asked] = data["tool_calls"]
        return {"type": "function_call", "call_id": asked["id"], **asked["function"], **metadata["item"]}
    content = _join_content(data["content"], metadata.get("parts"))
    if kind == "ToolMessage":
        return {"type": "function_call_output", "call_id": data["tool_call_id"], "output": content, **metadata["item"]}
    return {"role": data["role"], "content": content, **metadata["item"]}


def _split_content(content: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(content, list):
        return content, {}
    chat, parts = [], []
    rest: Any
    for part in content:
        match part:
            case {"text": text, **rest}:
                chat.append({"type": "text", "text": text})
            case {"type": "input_image", "image_url": str(url), **rest}:
                chat.append({"type": "image_url", "image_url": {"url": url}})
            case _:
                rest = None
                chat.append(part)
        parts.append(rest)
    return chat, {"parts": parts}


def _join_content(content: Any, parts: list[Any] | None) -> Any:
    if parts is None:
        return content
    return [_join_part(part, rest) for part, rest in zip(content, parts, strict=True)]


def _join_part(part: Any, rest: dict[str, Any] | None) -> Any:
    if rest is None:
        return part
    if "text" in part:
        return {**rest, "text": part["text"]}
    return {"type": "input_image", "image_url": part["image_url"]["url"], **rest}
