"""Messages are recorded in OpenAI's form. This turns models' answers into it, and it into Anthropic's."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from cenotaph.agents.entries import shown, tool_calls
from cenotaph.errors import InputError

Chat = dict[str, Any]

THINKING = "thinking_blocks"
"""Where a message keeps the reasoning that Anthropic wants back, and that OpenAI would refuse."""

_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)


def answer(reply: Any) -> tuple[Chat, Any]:
    """The message and the usage in a model's reply: text, a message, or a whole response of either provider."""
    if hasattr(reply, "model_dump"):
        reply = reply.model_dump(mode="json", exclude_none=True)
    if isinstance(reply, str):
        return {"content": reply}, None
    usage = reply.get("usage") if isinstance(reply, dict) else None
    if isinstance(reply, dict) and reply.get("choices"):
        reply = reply["choices"][0].get("message")
    if not isinstance(reply, dict) or reply.keys().isdisjoint(("content", "tool_calls", "refusal")):
        raise InputError("a model must return text, a chat message, or a chat response of OpenAI or Anthropic")
    if not isinstance(blocks := reply.get("content"), list) or reply.get("tool_calls"):
        return {"content": None} | {key: each for key, each in reply.items() if key not in ("role", "usage")}, usage
    calls = [
        {"id": b["id"], "type": "function", "function": {"name": b["name"], "arguments": json.dumps(b["input"])}}
        for b in blocks
        if b.get("type") == "tool_use"
    ]
    rest = {"tool_calls": calls, THINKING: [b for b in blocks if b.get("type") in ("thinking", "redacted_thinking")]}
    text = "".join(b["text"] for b in blocks if b.get("type") == "text")
    return {"content": text or (None if calls else "")} | {key: each for key, each in rest.items() if each}, usage


def arguments_of(call: Chat) -> Any:
    """A tool call's arguments, or the model's own text where that is not JSON."""
    given = call["function"].get("arguments") or {}
    try:
        return json.loads(given, parse_constant=str) if isinstance(given, str) else given
    except ValueError:
        return given


def anthropic(messages: Sequence[Chat], failures: Collection[int]) -> Chat:
    """`system` and `messages`. `failures` are the places of the tool results that are errors."""
    system: list[str] = []
    turns: list[Chat] = []
    used: set[str] = set()
    unanswered: list[str] = []
    for place, message in enumerate(messages):
        role, blocks = message["role"], _blocks(message.get("content") or message.get("refusal"))
        if role in ("system", "developer"):
            system += (block["text"] for block in blocks if "text" in block)
            continue
        if role == "tool" and unanswered:
            failed = {"is_error": True} if place in failures else {}
            blocks = [{"type": "tool_result", "tool_use_id": unanswered.pop(0), "content": blocks, **failed}]
        blocks = [*message.get(THINKING, ()), *blocks]
        for call in tool_calls(message):
            # Anthropic refuses an id that a conversation has had before, which OpenAI's models do repeat.
            own = re.sub(r"[^\w-]", "_", shown(call.get("id")), flags=re.ASCII)
            while own in used:
                own += f"_{place}"
            used.add(own)
            unanswered.append(own)
            given = arguments_of(call)
            given = given if isinstance(given, dict) else {"arguments": given}
            blocks.append({"type": "tool_use", "id": own, "name": call["function"].get("name"), "input": given})
        role = role if role == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return ({"system": "\n\n".join(system)} if system else {}) | {"messages": turns}


def _blocks(content: Any) -> list[Chat]:
    parts = content if isinstance(content, list) else [content]
    return [block for part in parts if part is not None and (block := _block(part)).get("text") != ""]


def _block(part: Any) -> Chat:
    """A part that is not one of OpenAI's is taken to be Anthropic's own."""
    match part:
        case {"type": "input_text" | "output_text", "text": text} | {"type": "refusal", "refusal": text}:
            return {"type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return {"type": "image", "source": _source(url)}
        case {"type": "file", "file": {"file_data": str(url)}} if url.startswith("data:application/pdf;"):
            return {"type": "document", "source": _source(url)}
        case {"type": "file" | "input_file" | "input_image" | "input_audio" as kind}:
            raise InputError(f"a message has a part of OpenAI's type {kind}, which Anthropic's form cannot hold")
        case {"type": _}:
            return dict(part)
    return {"type": "text", "text": shown(part)}


def _source(url: str) -> Chat:
    if inline := _DATA_URL.fullmatch(url):
        return {"type": "base64", "media_type": inline[1], "data": inline[2]}
    return {"type": "url", "url": url}
