"""A second verifier of format 1, which follows docs/format.md and shares no code with Cenotaph."""

import hmac
import json
import re
import struct
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

PAGE = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
STREAMS = {kind: int(stream) for kind, stream in re.findall(r"^\| `(\$\w+)` \| ([01]) \|", PAGE, re.MULTILINE)}
FIXED = struct.Struct(">QQQq16s16sBII")
NONE = bytes(16)


class RefusedError(Exception):
    pass


def require(condition, rule):
    if not condition:
        raise RefusedError(rule)


def h(*pieces):
    return sha256(b"".join(pieces)).digest()


def check_signature(public, signature, message):
    try:
        Ed25519PublicKey.from_public_bytes(public).verify(signature, message)
    except InvalidSignature:
        raise RefusedError("signature") from None


def frames(raw):
    found = []
    while raw:
        end = 4 + int.from_bytes(raw[:4])
        require(end <= len(raw), "frame")
        found.append(raw[4:end])
        raw = raw[end:]
    return found


def first_link(store, tenant):
    return h(b"cenotaph/1 log\0", store, tenant.encode())


def tag(naming_key, kind, name):
    return hmac.digest(naming_key, f"cenotaph/1 name\0{kind}\0{name}".encode(), "sha256")


def lookup(salt, tag):
    return h(b"cenotaph/1 lookup\0", salt, tag)


def marker(tag):
    return h(b"cenotaph/1 forgotten\0", tag)


def parse(leaf):
    it = SimpleNamespace(leaf=leaf, previous=leaf[:32], hash=h(b"\0", leaf), keys=[], body={})
    it.position, it.stream, it.version, it.time, it.id, _, a, b, c = FIXED.unpack_from(leaf, 32)
    rest = leaf[32 + FIXED.size :]
    require(len(rest) == a + b + c, "sizes")
    it.type, layout, detail = rest[:a].decode("ascii"), rest[a : a + b], rest[a + b :]
    it.flags, it.schema, it.actor, count, source = struct.unpack_from(">BIQHB", layout)
    at = 16 + source
    for _ in range(count):
        end = at + 2 + 16 * int.from_bytes(layout[at : at + 2])
        it.keys.append([layout[key : key + 16] for key in range(at + 2, end, 16)])
        at = end
    require(at == len(layout) and count <= 1024 and all(it.keys), "layout")
    it.erasable = list(dict.fromkeys(key for keys in it.keys for key in keys if key[0] == 1))
    it.causation, it.digests = detail[:16], [detail[16 + 32 * n : 48 + 32 * n] for n in range(count)]
    require(it.type.startswith("$") == (it.stream < 2), "type")
    if it.stream > 1:
        require(count and len(detail) == 16 + 32 * count, "detail")
    elif it.type in STREAMS or it.flags & 1:
        require(STREAMS.get(it.type) == it.stream and it.schema == 1, f"{it.type} is not as the page has it")
        it.body = json.loads(detail[16 + 32 * count : -64 if it.stream else None])
    return it


def listed(record, member):
    return [b64decode(each) for each in record.body.get(member, [])]


def cipher_key(link, secrets, header):
    return HKDF(SHA256(), 32, link, b"cenotaph/1 part\0" + header).derive(b"".join(secrets))


def open_part(link, record, index, part, secrets):
    header, keys, kind = part[:5], record.keys[index], record.type.encode()
    sizes = struct.pack(">HIBH", index, record.schema, len(kind), len(keys))
    associated = b"".join([link, header, sizes, kind, *keys, record.id])
    return AESGCM(cipher_key(link, [secrets[key] for key in keys], header)).decrypt(part[5:17], part[17:], associated)


def split(count):
    return 1 << (count - 1).bit_length() - 1


def root(hashes):
    at = split(len(hashes)) if len(hashes) > 1 else 0
    return h(b"\1", root(hashes[:at]), root(hashes[at:])) if at else hashes[0]


def root_from_path(digest, index, size, path):
    require(0 <= index < size and bool(path) == (size > 1), "path")
    if size == 1:
        return digest
    at = split(size)
    if index < at:
        return h(b"\1", root_from_path(digest, index, at, path[:-1]), path[-1])
    return h(b"\1", path[-1], root_from_path(digest, index - at, size - at, path[:-1]))


class Trust:
    """From signed records in order, the first of which is the genesis."""

    def __init__(self, records):
        self.genesis = genesis = records[0]
        require((genesis.type, genesis.position, genesis.body["format"]) == ("$genesis", 1, 1), "genesis")
        require(genesis.previous == first_link(b64decode(genesis.body["store"]), genesis.body["tenant"]), "first link")
        self.name, self.records = f"cenotaph/{genesis.hash.hex()}", [genesis]
        self.check_signed(genesis)
        for record in records[1:]:
            require(record.type != "$genesis" and record.position > self.records[-1].position, "order")
            self.check_signed(record)
            self.records.append(record)

    def last(self, kind, size):
        return next((r for r in reversed(self.records) if r.type == kind and r.position <= size), self.genesis)

    def check_signed(self, record):
        require(record.stream == 1, "signed stream")
        public = b64decode(self.last("$signers", record.position - 1).body["authority"]["public"])
        check_signature(public, record.leaf[-64:], b"cenotaph/1 control\0" + h(record.leaf[:-64]))

    def named(self, record, length):
        return self.name if record is self.genesis else f"{self.name}/{record.hash[:length].hex()}"

    def key(self, size):
        record = self.last("$signers", size)
        name, public = self.named(record, 16), b64decode(record.body["checkpoint"]["public"])
        return name, h(name.encode(), b"\n\1", public)[:4], public

    def require_key(self, verifier_key, size):
        keys = [self.key(record.position) for record in self.records if record.position <= size]
        spelt = [f"{name}+{key_id.hex()}+{b64encode(bytes([1]) + public).decode()}" for name, key_id, public in keys]
        require(verifier_key in spelt, "verifier key")

    def open_note(self, note):
        """Return the size and the root."""
        text, signatures = note.split("\n\n")
        origin, size, digest = text.split("\n")
        name, key_id, public = self.key(int(size))
        require(origin == self.named(self.last("$restore", int(size)), 8), "origin")
        blobs = [b64decode(line.split(" ")[2]) for line in signatures.splitlines() if line.startswith(f"— {name} ")]
        require(ours := [blob[4:] for blob in blobs if blob[:4] == key_id], "no signature")
        check_signature(public, ours[0], f"{text}\n".encode())
        return int(size), b64decode(digest)


def check_log(leaves, notes, verifier_key):
    """Steps 1, 2 and 6. Return the records."""
    records, versions, keys = [parse(leaf) for leaf in leaves], {1: 0}, set()
    require(records, "empty")
    previous, time = records[0].previous, 0
    for position, it in enumerate(records, 1):
        require((it.position, it.previous) == (position, previous) and it.time >= time, "chain")
        require(it.version == (versions.get(it.stream, -2) + 1 if it.stream else position), "version")
        previous, time, versions[it.stream] = it.hash, it.time, it.version
        if it.type == "$name" and it.body["of"] == "stream":
            versions[position] = 0
        if it.type == "$key":
            key = b64decode(it.body["key"])
            require(key not in keys and (key[0] == 1) == (it.body["subject"] > 0), "key")
            keys.add(key)
        require(keys.issuperset(key for each in it.keys for key in each), "key never added")
    require(len({it.id for it in records}) == len(records), "ids")
    trust = Trust([it for it in records if it.stream == 1])
    trust.require_key(verifier_key, len(records))
    for size, digest in map(trust.open_note, notes):
        require(size <= len(records) and digest == root([it.hash for it in records[:size]]), "checkpoint")
    return records


def marks(it):
    topics = [b"u" + key for key in it.erasable[1:]]
    if it.type == "$key":
        topics += [b"k" + b64decode(it.body["key"]), b"s" + it.body["subject"].to_bytes(8)]
    if it.type == "$removal":
        topics += [b"x" + key for key in listed(it, "keys")] + [b"n" + each for each in listed(it, "lookups")]
        topics += [b"p" + b64decode(record) for record, _ in it.body.get("parts", [])]
        topics += [b"F" + each for key in listed(it, "frozen") for each in (b"", key)]
        topics += [b"w" + key for key in listed(it, "revised")]
        topics += [b"P" + b64decode(record) for record, _, _ in it.body.get("replaced", [])]
    if it.type == "$attribution":
        topics += [each for key, who in it.body["keys"] for each in (b"T" + b64decode(key), b"U" + who.to_bytes(8))]
    if it.type == "$completion":
        topics += [b"c" + it.body["removal"].to_bytes(8)]
    if it.type == "$restore":
        topics += [b"z"] + [b"l" + key for key in listed(it, "lost")]
    return {(topic, it.position) for topic in topics + (governance_marks(it) if it.type in STREAMS else [])}


def governance_marks(it):
    body, actor = it.body, it.actor.to_bytes(8)

    def each(letter, *members, suffix=b""):
        values = [body.get(member, []) for member in members]
        return [
            letter + n.to_bytes(8) + suffix for value in values for n in (value if isinstance(value, list) else [value])
        ]

    def changes(member):
        return each(b"v", member) + each(b"o", member, suffix=actor)

    def credential():
        return each(b"a", "subject") + ([b"K", b"K" + b64decode(body["digest"])] if "digest" in body else [])

    escalated = body.get("verdict") == "escalate"
    return (
        each(b"i", "intent")
        + {
            "$policy": lambda: [b"y"],
            "$actor": lambda: [b"a", *each(b"a", "subject")],
            "$credential": credential,
            "$withdrawal": credential,
            "$holds": lambda: [b"h"],
            "$hold": lambda: [b"h", *each(b"h", "target")],
            "$release": lambda: [b"h", *each(b"h", "target")],
            "$facts": lambda: each(b"f", "resource") + changes("resource") + each(b"d", "linked", "unlinked"),
            "$dependants": lambda: each(b"d", "resource"),
            "$intent": lambda: each(b"r", "resources"),
            "$decision": lambda: [b"e", b"e" + actor + b64decode(body["call"])] if escalated else [],
            "$contract": lambda: [b"t" + actor + body["action"].encode(), *each(b"g", "resources")],
            "$redemption": lambda: changes("resources"),
            "$outcome": lambda: changes("resources"),
            "$link": lambda: each(b"j", "subjects"),
            "$restriction": lambda: each(b"b", "subjects"),
            "$retention": lambda: [b"m"],
            "$request": lambda: [b"q"],
            "$answer": lambda: each(b"q", "request"),
            "$recipient": lambda: [b"R"],
            "$receipt": lambda: each(b"A", "removal"),
        }.get(it.type, list)()
    )


def check_database(sql, tenant, note, verifier_key):
    """`sql` runs a query and returns its rows. Return the records, each with its `parts`."""
    [(store,)] = sql("SELECT id FROM store WHERE format = 1")
    number = dict(sql("SELECT name, tenant FROM tenants"))[tenant]

    def rows(table, columns):
        return sql(f"SELECT {columns} FROM {table} WHERE tenant = {number} ORDER BY 1")

    stored = rows(
        "events", "position, stream, version, time, id, correlation, type, layout, detail, parts, hash, key_id"
    )
    leaves, previous = [], first_link(store, tenant)
    for *fixed, correlation, kind, layout, detail, _, digest, _ in stored:
        head = FIXED.pack(*fixed, correlation or NONE, len(kind), len(layout), len(detail))
        leaves.append(previous + head + kind.encode() + layout + detail)
        require(h(b"\0", leaves[-1]) == digest, "hash")
        previous = digest
    notes = dict(rows("checkpoints", "size, note"))
    records = check_log(leaves, [note, *notes.values()], verifier_key)
    removals = [it for it in records if it.type == "$removal"]
    completed = {it.body["removal"] for it in records if it.type == "$completion"}

    def check_removal(it, present, covering):
        later = {removal.position for removal in covering if removal.position > it.position}
        require(not later & completed if present else later, "removal")

    names = {position: entry for position, *entry in rows("names", "position, salt, tag")}
    for it, (*_, parts, _, key_id) in zip(records, stored, strict=True):
        it.parts = frames(parts)
        require(len(it.parts) == len(it.keys) and key_id == next(iter(it.erasable), None), "columns")
        for index, part in enumerate(it.parts):
            require(not part or h(part) == it.digests[index], "digest")
            cited, keys = [b64encode(it.id).decode(), index], set(it.keys[index])
            covering = [r for r in removals if cited in r.body.get("parts", []) or keys & set(listed(r, "keys"))]
            check_removal(it, part, covering)
        if "lookup" in it.body:
            entry = names.pop(it.position, None)
            require(not entry or lookup(*entry) == b64decode(it.body["lookup"]), "lookup")
            check_removal(it, entry, [r for r in removals if it.id in listed(r, "lookups")])
    require(not names, "names")
    require(set(rows("marks", "topic, position")) == {mark for it in records for mark in marks(it)}, "marks")
    nodes = dict(rows("nodes", "node, hash"))
    for level in range(6, len(records).bit_length()):
        for last in range(1 << level, max(notes, default=0) + 1, 1 << level):
            require(
                nodes.get(last * 64 + level) == root([it.hash for it in records[last - (1 << level) : last]]), "node"
            )
    return records


def check_bundle(text, verifier_key):
    header, *lines = map(json.loads, text.splitlines())
    notes = [line["checkpoint"] for line in lines if "checkpoint" in line]
    records = check_log([b64decode(line["record"]) for line in lines if "record" in line], notes, verifier_key)
    require(header == {"format": "cenotaph-bundle/1", "records": len(records)}, "header")
    require(lines[-1].get("checkpoint", "\n").split("\n")[1] == str(len(records)), "last checkpoint")
    return records


def check_included(trust, note, verifier_key, record, path):
    size, digest = trust.open_note(note)
    trust.require_key(verifier_key, size)
    require(root_from_path(record.hash, record.position - 1, size, list(map(b64decode, path))) == digest, "inclusion")


def check_proof(text, verifier_key):
    head, note = text.split("\n\n", 1)
    header, extra, index, *path = head.split("\n")
    *trusted, record = map(parse, frames(b64decode(extra.removeprefix("extra "))))
    require((header, index) == ("c2sp.org/tlog-proof@v1", f"index {record.position - 1}"), "header")
    check_included(Trust(trusted), note, verifier_key, record, path)
    return record


def microseconds(text):
    return text and (datetime.fromisoformat(text) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(0, 0, 1)


def check_certificate(text, verifier_key):
    it = json.loads(text)
    trust = Trust([parse(b64decode(leaf)) for leaf in it["trust"]])
    records = [parse(b64decode(each["leaf"])) for each in it["records"]]
    receipts = [record for record in records if record.type == "$receipt"]
    *requests, removal, completion = records[: len(records) - len(receipts)]
    for record, each in zip(records, it["records"], strict=True):
        check_included(trust, it["checkpoint"], verifier_key, record, each["path"])
    for record, kind in (removal, "$removal"), (completion, "$completion"), *((each, "$receipt") for each in receipts):
        require(record.type == kind, "kind")
        trust.check_signed(record)
    require(it["format"] == "cenotaph-certificate/1" and completion.body["removal"] == removal.position, "completion")
    require([(r.type, r.id) for r in requests] in ([], [("$intent", removal.causation)]), "request")
    times = {
        "requested_at": requests[0].time if requests else None,
        "erased_at": removal.time,
        "completed_at": completion.time,
        "backups_until": completion.body.get("backups_until"),
    }
    stated, absent = dict(it["statement"]), len(listed(completion, "absent"))
    for name in [name for name in times if stated[name]]:
        stated[name] = microseconds(stated[name])
    require(all(each.body["removal"] == removal.position for each in receipts), "receipt")
    told = {each.body["recipient"]: each.time for each in reversed(receipts)}
    stated["recipients"] = [(each["name"], microseconds(each["acknowledged_at"])) for each in stated["recipients"]]
    expected = times | {
        "log": trust.name,
        "tenant": trust.genesis.body["tenant"],
        "erasure": removal.position,
        "requested_by": removal.actor or None,
        "cause": removal.body["cause"],
        "subjects": removal.body.get("subjects") or removal.body.get("about", []),
        "purposes": removal.body.get("purposes", []),
        "exports": removal.body.get("exports", 0),
        "recipients": [(name, told.get(name)) for name in removal.body.get("recipients", [])],
        "read_models": completion.body.get("read_models", []),
        "events": removal.body["events"],
        "approved_by": removal.body.get("approvers", []),
        "kept_by_holds": removal.body.get("kept", 0),
        "parts_purged_only": len(removal.body.get("parts", [])),
        "request": str(UUID(bytes=removal.causation)) if requests else None,
        "records_read_back": completion.body["checked"],
        "keys_not_found": absent,
        "keys_destroyed": len(listed(removal, "keys")) - absent,
        "out_of_reach": ["exports", "recipients", "backups"],
    }
    require(stated == expected, "statement")
    return it["statement"]


def check_ledger_entry(text):
    entry = json.loads(text)
    tombstone = parse(b64decode(entry["tombstone"]))
    Trust([parse(b64decode(leaf)) for leaf in entry["trust"]]).check_signed(tombstone)
    return tombstone
