"""When two spellings are one identifier, and when a name spells an identifier out."""

import pytest

from cenotaph import NewEvent
from cenotaph.log import names


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (" Marta@Example.org\n", "marta@example.org", True),
        ("Zoe\u0308", "Zo\u00eb", True),
        ("Marta", "marta", False),
        ("u-17", "u-017", False),
    ],
)
def test_subjects_match_after_trimming_and_nfc_and_addresses_in_any_case(one, other, same):
    assert (names.subject(one) == names.subject(other)) is same


@pytest.mark.parametrize(
    ("name", "identifier", "spelled"),
    [
        ("chat-u-17", "u-17", True),
        ("chat-u-171", "u-17", False),
        ("user17", "17", True),
        ("dm_ada_bram", "ada", True),
        ("canada", "ada", False),
        ("Inbox/Marta@Example.org", "marta@example.org", True),
        ("call+3212345", "+3212345", True),
        ("axb", "a.b", False),
    ],
)
def test_a_name_contains_an_identifier_only_as_a_whole(name, identifier, spelled):
    assert names.contains(name, identifier) is spelled


def test_a_person_with_keys_from_several_commits_leaves_the_directory(store):
    for purpose in "chat", "billing":
        store.append("notes", [NewEvent("Said", 1, subject="marta", purpose=purpose)])

    assert [store.forget("marta", reason="asked").status for _ in range(2)] == ["completed", "already_erased"]
    assert store.wiring().log.view().entry("subject", "marta") is None
