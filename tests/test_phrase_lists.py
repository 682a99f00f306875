"""Lists of names, as people type them and as offices export them."""

import csv
import io
import random

import pytest

from rescore import InputError, Rescorer
from rescore.text.phrases import read_phrases

STAFF = {"Ann Lee": None, "Theo Marsh": None}


@pytest.mark.parametrize(
    "text",
    [
        "Name,Ext\nAnn Lee,214\nTheo Marsh,305",
        "\ufeffStaff list 2024,,\n,,\nName,Ext,Room\nAnn Lee,2,B-12\n\nTheo Marsh,3,Attic\n",
        "Staff, by floor\nName,Ext\nAnn Lee,214\nTheo Marsh,305",
        "sep=;\r\nMitarbeiter;Alter\r\nAnn Lee;34\r\nTheo Marsh;41\r\n",
        "\tFull name\tDepartment\n1\tAnn Lee\tSales\n\tTheo Marsh\tLegal",
        'Name,Notes\n"Lee, Ann","on leave,\nback soon"\n"Marsh, Theo",',
        "| Name | Age |\n|---|---|\n| Ann Lee | 7 |\n| Theo Marsh | 9 |",
        "Name,Weight\nAnn Lee,64\nTheo Marsh,82",
        "Name\nAnn Lee\nTheo Marsh",
        "Ann Lee,214\nTheo Marsh,305",
        "Ann Lee,n/a\nTheo Marsh,305\nTotal,1",
        "Ann Lee,1\nTheo Marsh,0",
        "Ann Lee\t34\nTheo Marsh",
        "E1001,Ann Lee,Room 4,F\nE1002,Theo Marsh,Room 9,M",
        "Ann Lee;ann@example.org;3 May 1990\nTheo Marsh;theo@example.org;1985-02-11",
        "Ann Lee (214)\nTheo Marsh (3051)",
        "Ann Lee: 214\nTheo Marsh: 12",
        "Ann Lee:214\nTheo Marsh:305",
        "Ann Lee - 214\nTheo Marsh ext. 305",
        "Ann Lee x214\nTheo Marsh (room 12)",
        "Ann Lee <ann@example.org>; Theo Marsh <theo@example.org>",
        "Ann Lee      214\nTheo Marsh  305",
        "Ann Lee +1 555 010 0199\nTheo Marsh 555-0100",
        "Ann Lee\n214\nTheo Marsh\n305",
    ],
)
def test_an_export_gives_its_names_and_nothing_else(write, text):
    assert read_phrases(write("names", text)) == STAFF


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ada, Grace Hopper; Alan,", {"Ada": None, "Grace Hopper": None, "Alan": None}),
        ("# names\n1. Ada\n2) Alan\n- Bob (2)", {"Ada": None, "Alan": None, "Bob": 2}),
        (
            "Open Office, Morse Code\nAda, Alan",
            dict.fromkeys(["Open Office", "Morse Code", "Ada", "Alan"]),
        ),
        ('["Ada", "Alan"]', {"Ada": None, "Alan": None}),
        ("Ada:10\nR2D2:2.5", {"Ada": 10, "R2D2": 2.5}),
        ("Ada:500\nAlan", {"Ada": 500, "Alan": None}),
        ("Ada\t9\nAlan, 2.5", {"Ada": 9, "Alan": 2.5}),
        ("phrase,weight\nAda,214\nAlan,", {"Ada": 214, "Alan": None}),
        ("Name;Boost\nAda;2,5\nAlan;40", {"Ada": 2.5, "Alan": 40}),
        ('"Paris, Texas"', {"Paris Texas": None, "Texas Paris": None}),
        ("First name,Surname,Age\nAnn,Lee,34", {"Ann Lee": None, "Ann": None, "Lee": None}),
        ("Apollo 11\n10,000 Maniacs", {"Apollo 11": None, "10,000 Maniacs": None}),
        (
            "Boeing 737, Airbus A320\nR2D2, C3PO",
            dict.fromkeys(["Boeing 737", "Airbus A320", "R2D2", "C3PO"]),
        ),
        ("X11\nВера\n王伟，李娜", dict.fromkeys(["X11", "Вера", "王伟", "李娜"])),
    ],
)
def test_typed_lists_and_their_weights(write, text, expected):
    assert read_phrases(write("names", text)) == expected


def test_numbers_that_might_be_weights_are_mentioned(write, caplog):
    read_phrases(write("names", "Ann,20\nTheo,15"))
    assert "phrase,weight" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("phrase,weight\nAda,high", ":2: a weight must be a number"),
        ("phrase,weight\nAda,2000", ":2: a weight is from 0"),
        ("Ada\n" + "word " * 5000, ":2: a phrase has at most"),
        ("214\n305", "no words"),
    ],
)
def test_bad_lists_are_refused(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_phrases(write("names", text))


def test_no_table_turns_details_into_weights_or_phrases(write):
    chance = random.Random(0)
    names = ["Ann Lee", "Theo", "Zoë O'Neil", "Jean-Luc Marsh", "Wes"]
    details = {
        "Ext": lambda: chance.randrange(11, 9999),
        "Age": lambda: chance.randrange(18, 70),
        "Staff ID": lambda: f"E{chance.randrange(999)}",
        "Room": lambda: f"{chance.choice('ABC')}-{chance.randrange(40)}",
        "E-mail": lambda: f"user{chance.randrange(99)}@example.org",
        "Joined": lambda: f"{chance.randrange(1, 28)} March 20{chance.randrange(10, 25)}",
    }
    for _ in range(200):
        headings = ["Name", *chance.sample(list(details), chance.randrange(1, 5))]
        chance.shuffle(headings)
        rows = [[details[x]() if x in details else name for x in headings] for name in names]
        above = chance.choice([[], [headings], [["Our staff"], [], headings]])
        csv.writer(text := io.StringIO(), delimiter=chance.choice(",;\t")).writerows(above + rows)
        assert read_phrases(write("names", text.getvalue())) == dict.fromkeys(names), (
            text.getvalue()
        )


def test_an_empty_list_in_python_is_no_list(toy):
    assert Rescorer.load(lm=toy / "lm.bin", boost=[]).rescore(["the cat"])[0].text == "the cat"


@pytest.mark.parametrize(
    "text",
    [
        "Acme phone list,,\n,,\nAnn Lee,Sales,214\nTheo Marsh,Legal,305",
        "Ann Lee;Sales;Active\nTheo Marsh;Sales;On leave",
        "Client,Matter,Stage\nAnn Lee,Lease dispute,Open\nTheo Marsh,Divorce,Closed",
        "Ann Lee (Sales)\nTheo Marsh - Legal",
        "BEGIN:VCARD\r\nFN:Ann Lee\r\nTEL:214\r\nEND:VCARD\r\nBEGIN:VCARD\r\nFN:Theo Marsh\r\n",
    ],
)
def test_titles_and_describing_columns_are_no_phrases(write, text):
    assert read_phrases(write("names", text)) == STAFF


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Okonkwo\nterm\nFeldman", ["Okonkwo", "term", "Feldman"]),
        ("Bo Chan\nAnn Lee,214\nTheo Marsh,305", ["Bo Chan", *STAFF]),
        ("Brand,Generic\nLipitor,atorvastatin", ["Lipitor", "atorvastatin"]),
        ("Lipitor (atorvastatin)", ["Lipitor", "atorvastatin"]),
    ],
)
def test_names_are_kept_wherever_they_stand(write, text, expected):
    assert list(read_phrases(write("names", text))) == expected
