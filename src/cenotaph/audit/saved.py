"""Evidence as mail, editors and Windows leave it. None of what is undone here is signed."""

import io
import json
import re
from pathlib import Path
from typing import TextIO

# The em dash, then its UTF-8 read as code pages 437, 850 and 1252, its byte in 1252, and what people type for it.
_DASH = "—|ΓÇö|ÔÇö|â€”|\ufffd|--?"
_SIGNATURE = re.compile(rf"^(?:{_DASH})\s+(\S+)\s+(\S+)$", re.MULTILINE)


def open_text(file: str | Path) -> TextIO:
    """Open UTF-8, or the UTF-16 that PowerShell's `>` writes. Bad bytes are left for the parser to refuse."""
    source = Path(file).open("rb")  # noqa: SIM115 - the wrapper closes it
    return io.TextIOWrapper(source, json.detect_encoding(source.peek(4)), "replace")


def tidy(text: str) -> str:
    """Undo a BOM, CRLF, indents, quoting, trailing space, and wrapped or mangled signature lines."""
    lines = "\n".join(line.strip().lstrip("> ") for line in text.removeprefix("\ufeff").split("\n"))
    return _SIGNATURE.sub(r"— \1 \2", lines.strip()) + "\n"
