"""The whole story on real conversations, through the installed command."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from cenotaph import Erased
from cenotaph.home import Home
from cenotaph.log import reader
from cenotaph.log.log import Log
from cenotaph.log.selection import Query
from cenotaph.storage import schema
from cenotaph.storage.records import Records
from tests.inputs import real_input

MIA = "mia_li_3668"


def cenotaph(site, *arguments):
    command = [Path(sys.executable).with_name("cenotaph"), "--home", site.home, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def vault_paths(client, mount, path):
    for name in client.list(f"{mount}/{path}")["data"]["keys"]:
        yield from vault_paths(client, mount, path + name) if name.endswith("/") else [path + name]


def everything_stored(site):
    paths = [str(path.relative_to(site.home)) for path in site.home.rglob("*")]
    if site.vault:
        for mount in ("cenotaph-keys/metadata", "cenotaph-anchors/metadata", "cenotaph-transit/keys"):
            paths += vault_paths(site.vault.client, mount, "")
    return site.raw_bytes() + "\n".join(paths).encode()


def assert_stored_nowhere(site, texts):
    stored = everything_stored(site)
    assert [text for text in texts if text.encode() in stored or text.encode().hex().encode() in stored] == []


def copy_database(site):
    if not site.url:
        return shutil.copy(site.db, site.folder / "copy.db")
    name = site.url.rpartition("/")[2]
    site.sql(f"CREATE DATABASE {name}_copy TEMPLATE {name}")
    return f"{site.url}_copy"


def read_with_todays_keys(site, copy):
    """Below the `Store`, which would refuse a database that is behind its checkpoint."""
    home = Home.open(site.home)
    with closing(schema.connect(str(copy), read_only=True)) as database, closing(home.key_store()) as keys:
        log = Log(Records(database, schema.tenants(database)["default"]), keys, home.store, "default")
        return [event.data for event in reader.read(log, Query())]


def put_back(site, copy):
    if site.url:
        settings = site.home / "cenotaph.toml"
        settings.write_text(settings.read_text().replace(site.url, copy))
    else:
        for file in site.home.glob("log.db*"):
            file.unlink()
        shutil.copy(copy, site.db)


def test_one_customer_is_forgotten_from_real_conversations_and_the_chain_still_verifies(site):
    file = real_input("chat/tau_airline_gpt4o.jsonl")
    conversations = [json.loads(line) for line in file.read_bytes().splitlines()]
    messages = [(each["user_id"] == MIA, message) for each in conversations for message in each["messages"]]
    expected = [(hers, None if hers else message) for hers, message in messages]
    [address] = set(re.findall(r"mia[\w.]*@example\.\w+", str([message for hers, message in messages if hers])))

    cenotaph(site, "init", *(("--db", site.url, "--keys", "vault") if site.url else ()))
    imported = cenotaph(site, "import", file)
    assert "5,308 events from 200 records about 34 subjects" in imported.stdout
    assert "user_id" in imported.stderr
    assert_stored_nowhere(site, [MIA, address])
    copy = copy_database(site)

    cenotaph(site, "forget", MIA, "--reason", "Art. 17 request", "--yes")

    lines = cenotaph(site, "read", "--json").stdout
    assert [(event["erased"], event["data"]) for event in map(json.loads, lines.splitlines())] == expected
    assert MIA not in lines
    assert cenotaph(site, "verify").stdout.startswith("OK")
    assert_stored_nowhere(site, [MIA, address, "Art. 17"])
    [again] = site.json("import", file)
    assert (again["events"], again["skipped_forgotten"]) == (0, sum(each["user_id"] == MIA for each in conversations))

    assert read_with_todays_keys(site, copy) == [Erased() if hers else message for hers, message in messages]
    put_back(site, copy)
    assert "reconcile" in site.cli("read", code=1).stderr
    site.cli("reconcile")
    assert [(event["erased"], event["data"]) for event in site.json("read")] == expected
    assert site.json("verify", "--deep")[0]["ok"]
