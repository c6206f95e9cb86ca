"""The everyday commands: what they print, what they ask, and how they exit."""

import json
import re
import sys
from datetime import datetime
from subprocess import PIPE, run

import click
import pytest

from cenotaph import EventModel, NewEvent, NotPersonal, Personal, Store
from cenotaph.cli import main, output
from tests.importers.samples import conversation, lines

pytestmark = pytest.mark.sampled


FORGET = ("forget", "ada", "--reason", "asked")


@pytest.fixture
def filled(local_site):
    with local_site.create() as store:
        store.append("chat-1", [NewEvent("Said", {"text": "I live in Ghent"}, subject="ada")] * 2)
        store.append("chat-2", [NewEvent("Paid", 12, subject="bram", correlation_id="order")])
    return local_site


def test_each_command_answers_scripts_in_json(site):
    [made] = site.json("init", *(("--db", site.url, "--keys", "vault") if site.url else ()))
    append = ("append", "chat", "Said", "--subject", "ada", "--id", "once", "--actor", "bot", "--expected-version", 0)
    [appended], [retried] = (site.json(*append, input=f'{{"n": {2**70}}}') for _ in range(2))
    [read], [stream] = site.json("read"), site.json("streams")
    [planned], [erasure] = site.json(*FORGET, "--dry-run"), site.json(*FORGET, "--yes")
    [erased], [status], [report] = site.json("read", "chat"), site.json("status"), site.json("verify")

    assert made["verifier_key"] == str(site.open().verifier_key())
    assert (appended["added"], retried) == (1, appended | {"added": 0})
    expected = {name: appended[name] for name in ("position", "version", "id")} | {"type": "Said", "actor": "bot"}
    assert read.items() >= (expected | {"stream": "chat", "data": {"n": 2**70}, "erased": False}).items()
    assert erased.items() >= (expected | {"time": read["time"], "data": None, "erased": True}).items()
    assert (stream["name"], stream["version"]) == ("chat", 1)
    assert (planned["status"], erasure["status"], erasure["events"]) == ("planned", "completed", 1)
    assert status.items() >= {"events": 1, "streams": 1, "subjects": 0, "erasures": 1, "keys": site.keys}.items()
    assert (report["ok"], report["complete"]) == (True, True)
    assert site.json("readmit", "ada", "--reason", "back") == [{"status": "readmitted"}]


def test_people_get_aligned_tables_in_which_erased_is_plain_to_see(filled):
    filled.cli(*FORGET, "--yes")

    heading, first, _, last = filled.cli("read").stdout.splitlines()

    assert heading.split()[0] == "Position"
    assert (first[heading.index("Data") :], last[heading.index("Data") :]) == ("[erased]", "12")
    assert "chat-2" in filled.cli("streams").stdout
    assert re.search(r"^Events +3$", filled.cli("status").stdout, re.MULTILINE)


def test_a_field_that_is_erased_is_told_from_one_that_is_null(local_site):
    class Paid(EventModel):
        note: Personal[str]
        tip: NotPersonal[int | None]

    store = local_site.create()
    store.append("order", [NewEvent.of(Paid(note="a bicycle", tip=None), subject="ada")])
    store.forget("ada", reason="asked")

    assert local_site.cli("read").stdout.endswith(' [erased: note] {"note":null,"tip":null}\n')


def test_status_counts_neither_a_restriction_as_an_erasure_nor_an_id_as_a_stream(filled):
    filled.cli("subject", "restrict", "bram", "--reason", "asked", "--actor", "olga")

    assert filled.json("status")[0].items() >= {"erasures": 0, "streams": 2, "subjects": 2, "events": 3}.items()


def test_an_auditor_may_give_the_key_as_the_file_that_windows_saved(filled):
    key, note = filled.folder / "log.vkey", filled.folder / "march.note"
    key.write_text(filled.cli("checkpoint", "--key").stdout, "utf-16", newline="\r\n")
    filled.cli(*FORGET, "--yes")
    note.write_text(filled.cli("checkpoint").stdout)
    verify = ("verify", "--db", filled.db, "--checkpoint", note, "--key", key)

    assert "Nothing else is missing" in filled.cli(*verify).stdout
    assert "Nothing else is missing" not in filled.cli(*verify, "--since").stdout


def test_what_awaits_approval_is_no_error_and_says_how_to_approve(local_site):
    local_site.cli("init", "--policies", "four-eyes")

    shown = local_site.cli("recipients", "add", "crm", code=3).stderr

    assert "Error" not in shown
    local_site.cli(*shown.partition("with: cenotaph ")[2].split(), "--by", "sam", "--yes")
    assert [each["name"] for each in local_site.json("recipients", "list")] == ["crm"]


def test_a_placed_tenant_is_named_as_left_out_and_is_restored_where_it_was_backed_up(filled):
    away, file = filled.folder / "eu", filled.folder / "backup.db"
    Store.create(away, tenant="south").close()
    with (filled.home / "cenotaph.toml").open("a") as settings:
        settings.write(f"\n[placement]\nsouth = '{away}'\n")

    assert "--tenant south" in filled.cli("backup", "--log", filled.folder / "others.db").stderr
    assert filled.cli("--tenant", "south", "backup", "--log", file).stderr == ""
    advice = filled.cli("--tenant", "south", "restore", "--log", file, "--yes").stdout
    assert "south is reconciled" in filled.cli(*advice.split("`")[1].split()[1:]).stdout


def test_read_passes_its_filters_on(filled):
    def types(*options):
        return [event["type"] for event in filled.json("read", *options)]

    assert types("--subject", "bram") == types("--correlation-id", "order") == ["Paid"]
    assert types("--type", "Paid") == types("--backwards", "--limit", 1) == ["Paid"]
    assert types("chat-1", "--after", 1) == types("chat-1", "--before", 2) == ["Said"]
    assert types("--since", "2000-01-01", "--until", "9999-01-01T00:00+01:00") == ["Said", "Said", "Paid"]
    assert types("--until", "2000-01-01") == []
    assert types("--control")[0] == "$genesis"


def test_each_failure_has_its_exit_code_and_a_message_on_standard_error(filled):
    filled.cli("forget", "bram", "--reason", "asked", "--yes")
    append = ("append", "chat-1", "Said")

    for code, arguments, given in [
        (1, (*append, "--subject", "bram"), "1"),
        (1, (*append, "--subject", "ada", "--expected-version", 0), "1"),
        (2, append, "1"),
        (2, (*append, "--subject", "ada", "--no-subject"), "1"),
        *((2, (*append, "--no-subject"), bad) for bad in ("", "{oops", "NaN", b'"\xe9"', "[" * 100_000)),
        (2, ("import", filled.folder / "absent.jsonl"), None),
        (2, ("import", filled.folder), None),
        (2, ("import", "-"), "oops"),
        (2, ("read", "--since", "yesterday"), None),
        (2, ("read", "--after", 2**70), None),
        (2, ("read", "#x"), None),
        (2, ("forget", "ada"), None),
        (2, ("--tenant", "../north", "status"), None),
        (2, ("init",), None),
        (3, FORGET, "n\n"),
        (5, ("read", "chat-9"), None),
        (5, ("read", "--subject", "bram"), None),
        (5, ("forget", "adda", "--reason", "asked"), None),
        (5, ("readmit", "ada", "--reason", "back"), None),
        (5, ("--tenant", "north", "read"), None),
        (5, ("--home", filled.folder / "elsewhere", "status"), None),
    ]:
        result = filled.cli(*arguments, input=given, code=code)
        assert result.stderr.strip(), arguments
        assert result.stdout.strip() in ("", "n"), arguments
    assert filled.json("status")[0].items() >= {"events": 3, "erasures": 1}.items()


def test_an_error_that_is_not_ours_shows_no_traceback_and_no_payload(filled, monkeypatch, capsys):
    monkeypatch.setattr(Store, "status", lambda _: int("I live in Ghent"))

    with pytest.raises(SystemExit, match="1"):
        main(["--home", str(filled.home), "status"])

    [line] = capsys.readouterr().err.splitlines()
    assert "ValueError" in line
    assert "Ghent" not in line


def test_forget_shows_what_will_go_and_goes_ahead_only_on_a_yes(filled):
    for answer in ("n\n", "\n", ""):
        refused = filled.cli(*FORGET, input=answer, code=3)
        assert "2 events in 1 stream" in refused.stderr
    assert "--yes" in refused.stderr
    assert not any(event["erased"] for event in filled.json("read"))

    assert "completed" in filled.cli(*FORGET, input="y\n").stdout

    assert [event["erased"] for event in filled.json("read")] == [True, True, False]
    assert "already erased" in filled.cli(*FORGET).stdout


def test_import_reads_standard_input_and_says_what_it_took_and_skipped(filled):
    given = lines(conversation("ada"), conversation("chiara", turns=3)).read()

    first = filled.cli("import", "-", input=given)
    filled.cli(*FORGET, "--yes")
    second = filled.cli("import", "-", input=given)

    assert first.stdout == "Imported 5 events from 2 records about 2 subjects.\n"
    assert first.stderr == "Took the subject from user_id.\n"
    assert "Already present: 3 events" in second.stdout
    assert "Skipped 1 record" in second.stdout


def test_control_characters_reach_the_terminal_only_spelled_out(local_site):
    odd = "a\x1b]0;title\x07\x1b[2J\r\n\x9b\x7f\u202e\u2028a\u200b\u200d\U000e0041\ud83d"
    local_site.create().append(odd, [NewEvent("Said", {odd: odd}, subject=odd, actor=odd)])

    for arguments in (
        ["read"],
        ["read", "--json"],
        ["streams"],
        ["streams", "--json"],
        ["forget", odd, "--reason", "asked"],
    ):
        shown = local_site.cli(*arguments, code=3 if "forget" in arguments else 0).output
        assert "\\u001b" in shown
        assert shown.replace("\n", "").isprintable(), arguments
    assert json.loads(local_site.cli("read", "--json").stdout)["data"] == {odd: odd}


def test_the_joiners_and_spaces_of_ordinary_text_are_left_as_they_are():
    ordinary = "\u0645\u06cc\u200c\u0631\u0648\u0645 \u2764\ufe0f\u200d\U0001f525 12\xa0km"

    assert output.inert(f"{ordinary}\u200c\n") == f"{ordinary}\\u200c\\n"


def test_a_reader_that_stops_early_causes_no_error(local_site):
    local_site.create().append("a", [NewEvent("Said", "x" * 1000, subject="ada")] * 1000)
    code = "from cenotaph.cli import main; main(['--home', home, 'read', '--json'])"

    with local_site.spawn(code, stdout=PIPE, stderr=PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_text_that_the_terminal_cannot_encode_is_spelled_out(local_site, monkeypatch):
    local_site.create().append("a", [NewEvent("Said", "Umeå", subject="ada")])
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")

    with local_site.spawn("from cenotaph.cli import main; main(['--home', home, 'read'])", stdout=PIPE) as process:
        assert "Ume\\xe5" in process.stdout.read()


def commands(group, path=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield from commands(command, (*path, name)) if isinstance(command, click.Group) else [(*path, name)]


def test_every_help_page_has_an_example_of_its_command(local_site):
    for path in [(), *commands(main)]:
        _, _, examples = local_site.cli(*path, "--help").stdout.partition("Example")
        assert re.search(rf"cenotaph .*{' '.join(path)}", examples), path


def test_the_help_lists_each_command_once_and_in_full(local_site):
    shown = local_site.cli("--help").stdout

    assert sorted(re.findall(r"^  ([a-z][a-z-]+)  ", shown, re.MULTILINE)) == main.list_commands(None)
    assert re.search(r"^For auditors:\n  verify ", shown, re.MULTILINE)
    assert not re.search(r"[a-z]\.\.\.", shown)


def test_a_command_loads_only_the_libraries_that_it_uses(filled):
    code = """
import sys
from cenotaph.cli import main
for arguments, unused in (["--help"], {"msgspec", "sqlalchemy"}), (["--home", sys.argv[1], "read"], set()):
    main(arguments, standalone_mode=False)
    assert not sys.modules.keys() & {*unused, "jinja2", "cedarpy", "pydantic", "requests", "psycopg", "alembic"}
others = "governance.gate privacy.tombstones privacy.backups projections audit.auditor log.subscription status"
assert not {f"cenotaph.{name}" for name in others.split()} & sys.modules.keys()
"""
    assert run([sys.executable, "-c", code, filled.home], stdout=PIPE).returncode == 0


def test_the_demo_tells_the_whole_story_and_leaves_nothing_behind(local_site, monkeypatch):
    monkeypatch.chdir(local_site.folder)

    shown = local_site.cli("demo").stdout

    assert re.search(r"Ghent.*\$ cenotaph forget.*\[erased\].*OK: .*FAILED: position", shown, re.DOTALL)
    assert "Ghent" not in shown.partition("$ cenotaph forget")[2]
    assert list(local_site.folder.iterdir()) == []


def test_a_time_with_an_offset_is_shown_in_utc():
    assert output.when(datetime.fromisoformat("2027-01-02T19:09:30+05:30")) == "2027-01-02 13:39:30"


def test_commands_that_act_answer_in_json(local_site, tmp_path):
    site, why, rules = local_site, ("--reason", "asked"), tmp_path / "rules.toml"
    site.create().append("chat", [NewEvent("Said", "hello", subject="ada")])
    rules.write_text("[[rule]]\nkeep_days = 9\n")
    [placed] = site.json("hold", "place", "ada", *why)
    commands = {
        ("hold", "release", placed["hold"], *why): {"status": "released"},
        ("subject", "link", "ada", "customer-7", *why): {"status": "completed", "waiting_for": []},
        ("retention", "set", rules, *why): {"rules": 1},
        ("recipients", "add", "crm"): {"status": "registered"},
        ("recipients", "notify"): {"unacknowledged": []},
        ("recipients", "remove", "crm"): {"status": "removed"},
        ("prove", 1): {"position": 1},
        ("audit", "export", "--out", tmp_path / "bundle"): {"file": str(tmp_path / "bundle")},
        ("backup", "--log", tmp_path / "log"): {"log": str(tmp_path / "log")},
        ("rotate-keys",): {"status": "rotated"},
    }
    for command, expected in commands.items():
        [answer] = site.json(*command)
        assert answer.items() >= expected.items(), command
    assert site.json("checkpoint")[0]["checkpoint"] == site.cli("checkpoint").stdout

    site.cli("policy", "activate", "four-eyes", *why)
    [waiting] = site.json("subject", "link", "ada", "customer-8", *why, code=3)
    assert site.open().governance.explain(waiting["intent"]).status == waiting["status"] == "awaiting_approval"
