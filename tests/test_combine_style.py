"""`rescore combine` writes in the first input's style: its digits, case and punctuation."""

import random
from pathlib import Path

import pytest

import rescore

LM = Path(__file__).parent / "stored/ngram-1.arpa"
FORMS = {
    "$25": "twenty five dollars",
    "1984": "nineteen eighty four",
    "1907": "one thousand nine hundred and seven",
    "$3.2 million": "three point two million dollars",
    "105": "a hundred and five",
    "21st": "twenty first",
    "3:30": "three thirty",
    "5%": "five per cent",
    "7": "seven",
    "Mr.": "mister",
    "U.S.": "u s",
    "round-trip": "round trip",
    "boys'": "boys",
    "C++": "c plus plus",
}
WORDS = ["cap", "den", "fix", "hut", "jar", "kin", "lob", "mud"]


def combined(*inputs, **keywords):
    return rescore.combine(inputs, lm=LM, **keywords).transcripts


def sentences(seed, count=20):
    """Each as it is written, and as it is spoken."""
    chance, written, spoken = random.Random(seed), {}, {}
    for key in (f"r{n // 5}-{n}" for n in range(count)):
        parts = [chance.choice(x) for _ in range(4) for x in (WORDS, [*FORMS, "Ann"])]
        marks = chance.choices(["{}", "{}", "{},", '"{}"', "({})", "{} ?", "{}!"], k=len(parts))
        written[key] = " ".join(map(str.format, marks, parts))
        spoken[key] = " ".join(FORMS.get(part, part.lower()) for part in parts)
    return written, spoken


@pytest.mark.parametrize("seed", range(2))
def test_inputs_that_agree_on_the_speech_give_the_first_unchanged(seed):
    written, spoken = sentences(seed)
    shouted = {key: text.upper() for key, text in spoken.items()}
    assert combined(written, spoken) == written
    assert combined(written, spoken, shouted) == written
    assert combined(spoken, written, written) == spoken


CASES = [
    ("I saw the cap. Then I left.", "i saw the cat then i left", "I saw the cat. Then I left."),
    ('He said, "Go hum!"', "he said go home", 'He said, "Go home!"'),
    ("A dog met Jon, and eye ran.", "THE DOG MET JOHN AND I RAN", "The dog met John, and I ran."),
    ("We left it there. So did he.", "we left it so did he", "We left it. So did he."),
    ("Oh, we left at once.", "we left at once", "We left at once."),
    ("We left at.", "we left at once", "We left at once."),
    ("We left at. So did he.", "We left at once. So did he.", "We left at once. So did he."),
    ("We left. So did he.", "We left, and so did he.", "We left. And so did he."),
    ("we saw the cap then left", "We saw the cat, then left.", "we saw the cat then left"),
    ("It is $25.", "it is twenty six dollars", "It is twenty six dollars."),
    ("It is twenty five dollars.", "it is $26", "It is $26."),
    ("It was $25 all tolled.", "it was twenty five dollars all told", "It was $25 all told."),
    ("Ask Mr. Smyth now.", "ask mister smith now", "Ask Mr. Smith now."),
    (
        "Fue en 1985, creo.",
        "fue en mil novecientos ochenta creo",
        "Fue en mil novecientos ochenta, creo.",
    ),
]


def test_words_that_win_take_the_place_of_those_that_lose():
    agreed = {f"same-{n}": " ".join(WORDS) for n in range(30)}
    first, others = ({f"u-{n}": x[side] for n, x in enumerate(CASES)} | agreed for side in (0, 1))
    found = combined(first, others, others)
    expected = [x[2] for x in CASES]
    assert [found[f"u-{n}"] for n in range(len(CASES))] == expected


def test_a_number_is_always_one_that_some_input_has():
    chance = random.Random(0)
    inputs = [{f"u-{n}": f"pay ${chance.randint(100, 999)} now" for n in range(40)} for _ in "abc"]
    for key, text in combined(*inputs).items():
        assert text in [each[key] for each in inputs]


def test_the_tokens_of_a_written_form_share_its_time(rescore, write):
    words = ["pay", "three", "point", "two", "million", "dollars"]
    timed = write("b.ctm", "\n".join(f"u 1 {at} 1 {word}" for at, word in enumerate(words)))
    first = write("a.txt", "u Pay $3.2 million.")
    lines = rescore("combine", first, timed, "--lm", LM, "--to", "ctm").stdout.splitlines()
    found = [(float(x[2]), float(x[3]), x[4]) for x in map(str.split, lines)]
    assert found == [(0, 1, "Pay"), (1, 2.5, "$3.2"), (3.5, 2.5, "million.")]
