"""Small inputs for imports."""

import io
import json


def lines(*records):
    return io.BytesIO("".join(json.dumps(record) + "\n" for record in records).encode())


def conversation(user="ada", turns=2, **fields):
    messages = [{"role": ["user", "assistant"][n % 2], "content": f"turn {n}"} for n in range(turns)]
    return {"user_id": user, "messages": messages, **fields}


def event(data=1, subject="ada", **fields):
    return {"type": "Counted", "subject": subject, "data": data, **fields}
