import itertools
import json
import os
import subprocess
import sys

import pytest

from cenotaph import NewEvent

HEADER = "from typing import Annotated\nfrom pydantic import BaseModel\nfrom cenotaph import *\n"
V1 = """
class Party(BaseModel):
    name: SubjectId[str]
    role: NotPersonal[str]

class Paid(EventModel):
    amount: NotPersonal[int]
    card: Annotated[Personal[str], About(purpose="billing")]
    parties: list[Party]

registry = Registry(Paid)
"""
V2 = V1.replace("(EventModel)", "(EventModel, version=2)").replace("amount", "cents")
_numbers = itertools.count()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Write a module of the user's into the current folder, and return the reference to its registry."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(source):
        name = f"shop_events_{next(_numbers)}"
        (tmp_path / f"{name}.py").write_text(HEADER + source)
        sys.path_importer_cache.clear()
        return f"{name}:registry"

    return write


def test_export_holds_the_json_schema_and_the_data_map(local_site, module):
    paid = json.loads(local_site.cli("schema", "export", "--registry", module(V1)).stdout)["types"]["Paid"]

    assert paid["schema"]["properties"]["card"]["type"] == "string"
    assert [tuple(field.values()) for field in paid["fields"]] == [
        ("amount", False, None, None),
        ("card", True, None, "billing"),
        ("parties.*.name", True, "parties.*.name", None),
        ("parties.*.role", False, None, None),
    ]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (V1, None),
        (V1.replace("Party", "Person").replace("(EventModel):", '(EventModel):\n    "A payment."'), None),
        (V2.replace("Registry(Paid)", 'Registry(Paid, Step("Paid", 1, rename={"amount": "cents"}))'), None),
        (V1.replace("[int]", "[float]"), "Paid changed and is still version 1"),
        (V1.replace("role: NotPersonal[str]", "title: NotPersonal[str]"), "Paid changed and is still version 1"),
        (V1.replace("billing", "marketing"), "Paid seals its fields differently"),
        (V2, "no step leads on from Paid version 1"),
        (V1.replace("Paid", "Settled"), "Paid is gone from the registry"),
    ],
)
def test_check_fails_on_a_change_without_a_version_and_needs_no_store(local_site, module, source, problem):
    local_site.cli("schema", "export", "--registry", module(V1), "--out", "schemas.json")

    [report] = local_site.json("schema", "check", "--registry", module(source), code=1 if problem else 0)

    assert [each[: len(problem)] for each in report["problems"]] == ([problem] if problem else [])


def test_list_and_check_compare_the_settings_registry_with_what_is_stored(site, module):
    data = {"amount": 1, "card": "4111", "parties": []}
    site.create().append(
        "s",
        [NewEvent("Paid", data, subject="m", schema_version=v) for v in (1, 1, 3)] + [NewEvent("Note", 1, subject="m")],
    )
    reference = module(V2.replace("Registry(Paid)", 'Registry(Paid, Step("Paid", 1, rename={"amount": "cents"}))'))
    settings = site.home / "cenotaph.toml"
    settings.write_text(f'registry = "{reference}"\npython_path = [".."]\n' + settings.read_text())

    assert [tuple(row.values()) for row in site.json("schema", "list")] == [
        ("Note", 1, 1, "not registered"),
        ("Paid", 1, 2, "upcast"),
        ("Paid", 2, 0, "current"),
        ("Paid", 3, 1, "no path"),
    ]
    assert "the log holds Paid version 3, which has no path" in site.cli("schema", "check", code=1).stdout
    assert "not a Paid" in site.cli("append", "s", "Paid", "--subject", "m", input=json.dumps(data), code=2).stderr


def test_check_says_when_the_export_lacks_todays_version(local_site, module):
    local_site.cli("schema", "export", "--registry", module(V1), "--out", "schemas.json")
    newer = module(V2.replace("Registry(Paid)", 'Registry(Paid, Step("Paid", 1))'))

    assert "does not have today's Paid" in local_site.cli("schema", "check", "--registry", newer).stderr


def test_the_data_map_leaves_out_no_field(local_site, module):
    source = V1.replace("parties: list[Party]", "party: Party | str\n    earlier: 'Paid | None'")
    paid = json.loads(local_site.cli("schema", "export", "--registry", module(source)).stdout)["types"]["Paid"]

    assert [field["path"] for field in paid["fields"]][2:] == ["party.name", "party.role", "party", "earlier"]


def test_an_export_is_the_same_in_every_process(module):
    reference = module(V1.replace("amount: NotPersonal[int]", "tags: frozenset[str] = frozenset('abcdefgh')"))
    command = [sys.executable, "-m", "cenotaph", "schema", "export", "--registry", reference]

    assert len({subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}) == 1


def test_a_registry_that_cannot_be_loaded_is_named(local_site, module):
    result = local_site.cli("schema", "export", "--registry", "nowhere:registry", code=2)
    assert "nowhere:registry cannot be loaded: ModuleNotFoundError" in result.stderr
