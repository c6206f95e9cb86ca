import pytest

from cenotaph.errors import InputError
from cenotaph.privacy.lists import Row, SubjectList, read_list

ADA, BOB = "ada@example.org", "bob@example.org"


@pytest.fixture
def read(tmp_path):
    def read_content(content, column=None):
        file = tmp_path / "people.csv"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_list(file, column)

    return read_content


def subjects(found):
    assert all((row.subject is None) != (row.problem is None) for row in found.rows)
    return {row.number: row.subject for row in found.rows}


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_sheet_is_read_with_any_separator_and_numbered_as_it_shows(read, separator, ending):
    sheet = [
        ["\ufeffErasure requests, May; final", "", "", ""],
        [],
        ["Name", " E-Mail ", "Notes", ""],
        ['"Lovelace, Ada"', f"{ADA}\u00a0", '"one;\ntwo|""three"""', ""],
        ["", "", "", ""],
        ["Bob", f' "{BOB}" ', "", ""],
    ]

    found = read(ending.join(separator.join(row) for row in sheet))

    assert found == SubjectList("E-Mail", [Row(4, ADA, None), Row(6, BOB, None)])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("sep=;\nname;subject\nA, B;ada\n", {2: "ada"}),
        ("subject\nada\n\nbob\nada", {2: "ada", 4: "bob", 5: "ada"}),
        ("subject;;\nada;;\n", {2: "ada"}),
        (",ID\n,ada\n,bob\n", {2: "ada", 3: "bob"}),
        ("subject\nAda Lovelace\nBob Kahn\n", {2: "Ada Lovelace", 3: "Bob Kahn"}),
        ("user id\nauth0|17\nauth0|18\n", {2: "auth0|17", 3: "auth0|18"}),
        ('user id\n007\n="008"\n12e345\n+32 470 12\n', {2: "007", 3: "008", 4: "12e345", 5: "+32 470 12"}),
        ("subject,channel\nada,email\nbob,phone\n", {2: "ada", 3: "bob"}),
        (f"Subjects\n\nname;email\nAda;{ADA}\n", {4: ADA}),
        (f"Email:,dpo@example.org\nname,email\nAda,{ADA}\n", {3: ADA}),
        (f"email\n{ADA}\n\ufeffEmail\n{BOB}\n", {2: ADA, 4: BOB}),
        (f"{ADA}\n{BOB}\n", {1: ADA, 2: BOB}),
        (f"{ADA};;\n{BOB};;\n", {1: ADA, 2: BOB}),
        ("user-9\nuser-10\n", {1: "user-9", 2: "user-10"}),
        (f"subject\nada\n{BOB}\nC-3\n", {2: "ada", 3: BOB, 4: "C-3"}),
        (f"{ADA}\n{BOB}\n\nNotes\nurgent\n", {1: ADA, 2: BOB, 4: None, 5: None}),
        ("Customer ID\nKlantnummer\n17\n18\n", {2: None, 3: "17", 4: "18"}),
        ("C-1001", {1: "C-1001"}),
        ("email\n", {}),
    ],
)
def test_lists_as_people_write_them(read, content, expected):
    assert subjects(read(content)) == expected


@pytest.mark.parametrize(
    "header", ["Subject", "data_subject_id", "userId", "Customer No.", "Customer #", "E-mail address (required)"]
)
def test_the_usual_spellings_of_a_header(read, header):
    assert read(f"id,{header},Email sent\n1,{ADA},yes\n") == SubjectList(header, [Row(2, ADA, None)])


@pytest.mark.parametrize("column", ["customer ID", " 2 "])
def test_a_column_is_chosen_by_header_or_number(read, column):
    found = read(f"May\nEmail,Customer id\n{ADA},C-1\n", column)

    assert found == SubjectList("Customer id", [Row(3, "C-1", None)])


def test_a_number_chooses_among_columns_with_unknown_headers_or_none(read):
    assert subjects(read(f"Ada,{ADA}\nBob,{BOB}\n", "2")) == {1: ADA, 2: BOB}
    assert subjects(read("u1,email\nu2,phone\n", "1")) == {1: "u1", 2: "u2"}
    assert subjects(read("Naam,Klant\nAda,17\nBob,18\n", "2")) == {1: None, 2: "17", 3: "18"}


@pytest.mark.parametrize(
    ("content", "column", "said"),
    [
        (f"May\nEmail,User ID\n{ADA},1\n", None, "several.*row 2 has 1 'Email', 2 'User ID'.*--column"),
        ("id,name\n1,Ada\n", None, "no header.*'id'.*'name'.*--column"),
        ("Naam;Klant\nAda;17\n", None, "'Naam'.*'Klant'.*--column"),
        (f"name,email\nAda,{ADA}\n", "mail", "no header has that name.*'email'"),
        (f"email,Email\n{ADA},{BOB}\n", "email", "several"),
        (f"name,email\nAda,{ADA}\n", "3", "column 3 is empty"),
        (f"email\n{ADA}\n", "0", "from 1"),
        (f"Ada,{ADA}\nBob,{BOB}\n", None, "--column with a number from 1 to 2"),
        (f"Subject,Requests\nWho,Email\nAda,{ADA}\n", None, "rows 1 and 2 both look like headers"),
        (f"email,name\n{ADA},Ada\n\nname,email\nBob,{BOB}\n", None, "rows 1 and 4"),
        ("Vergeten\nada\nbob\n", None, "put 'subject' above"),
        (f'email,note\n{ADA},"open\n{BOB},x\n', None, "row 2 opens a quote"),
        ('email\n"' + "x" * 200_000, None, "too long"),
        ("\n,,\n", None, "empty"),
        ("subject\nzoë\n".encode("cp1252"), None, "CSV UTF-8"),
        ("subject\nada\n".encode("utf-16"), None, "CSV UTF-8"),
        ("subject\nada\n".encode("utf-16-le"), None, "CSV UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unclear_file_is_refused_with_the_fix(read, content, column, said):
    with pytest.raises(InputError, match=said) as refusal:
        read(content, column)
    assert ADA not in str(refusal.value)


def test_a_missing_file_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        read_list(str(tmp_path / "absent.csv"))


@pytest.mark.parametrize("title", ["People to forget", "Klantnummer", "Sheet1", "Q3-2024", "2024", "2024-05-01"])
def test_a_title_over_a_bare_list_is_never_a_person(read, title):
    assert subjects(read(f"{title}\n100231\n100232\n")) == {1: None, 2: "100231", 3: "100232"}


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("", "no identifier"),
        ("1.23E+11", "rounded"),
        ("1,23457E+11", "rounded"),
        ("1234567890123450000", "zeros"),
        ("1234.0", "as a number"),
        ("1,234,567", "as a number"),
        ("3-Mar", "date"),
        ("01/02/2024", "date"),
        ("#REF!", "formula"),
        ("N/A", "placeholder"),
        ("```", "placeholder"),
        ("<b>C-3</b>", "HTML"),
        ("Total", "total"),
        ("Added in June", "title"),
        (f"{ADA} {BOB}", "several"),
        ("C-\u200b3", "invisible"),
        ("C-3;extra", "more cells"),
    ],
)
def test_a_doubtful_row_gets_a_problem_and_spoils_no_other(read, cell, said):
    found = read(f"customer id;name\nC-1;Ada\n{cell};Eve\nC-2;Bob\n")

    assert subjects(found) == {2: "C-1", 3: None, 4: "C-2"}
    assert said in found.rows[1].problem


def test_an_address_column_takes_only_addresses(read):
    assert subjects(read(f"email\n{ADA}\nEnd\nBob <{BOB}>\n")) == {2: ADA, 3: None, 4: None}


def test_people_sorted_above_the_header_are_not_lost_silently(read):
    assert subjects(read(f"{ADA}\nemail\n{BOB}\n")) == {1: None, 3: BOB}
