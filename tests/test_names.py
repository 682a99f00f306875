"""A list of names only corrects names: near misses, letter case, and what the summary says."""

import random
import re

import pytest

from rescore import Emissions, Rescorer, run
from rescore.lattice.lattice import FINAL
from rescore.lattice.nbest import Hypothesis, from_nbest, totals
from rescore.lattice.phrases import never_offered, recased
from rescore.pipeline.correction.near_misses import NearMisses
from rescore.text.names import Names
from tests.toys import LETTERS, spoken

LISTED = [
    *("Nora Feldman", "Michael Brandt", "Daniel Ortiz", "Lisinopril 10 mg", "Vitamin D"),
    *("Henry VIII", "Hydralazine", "Saxagliptin", "Workday", "OpenAI", "Schreiber", "O'Brien"),
    *("Petrenkov", "Hypokalemic", "Concerta XR", "filmmakers", "therapist", "Okonkwo"),
]


def offers(*texts, phrases=LISTED, confidences=()):
    """Each hypothesis with each of its near misses, the weightiest first."""
    hypotheses = [tuple(text.split()) for text in texts]
    found = NearMisses(Names(phrases), lambda _: 0.0).find(hypotheses, confidences)
    weighed = [
        (-x.weight, " ".join([*tokens[: x.start], *x.written, *tokens[x.end :]]))
        for tokens, misses in zip(hypotheses, found, strict=True)
        for x, *_ in misses
    ]
    return [text for _, text in sorted(weighed)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Nora Feldmun's talk", "Nora Feldman's talk"),
        ("a (Nora Feldmun-led) firm", "a (Nora Feldman-led) firm"),
        ("Ask Nora [laughs] Feldmun.", "Ask Nora [laughs] Feldman."),
        ("Ask Michelle Feldmun.", "Ask Michelle Feldman."),
        ("ASK NORA FELDMUN", "ASK NORA FELDMAN"),
        ("Take lisinoprill 20 mg", "Take Lisinopril 20 mg"),
        ("I saw Okonquos house", "I saw Okonkwo's house"),
        ("I saw Obryen, too", "I saw O'Brien, too"),
        ("I work at Open AI.", "I work at OpenAI."),
        ("two film makers", "two filmmakers"),
    ],
)
def test_a_misspelling_is_mended_and_all_around_it_stays(text, expected):
    assert offers(text)[0] == expected


@pytest.mark.parametrize(
    "text",
    [
        *("Michelle Brandt is here", "Danielle Ortiz is here", "Ask Petrenkova about it"),
        *("We gave hydroxyzine", "We gave sitagliptin", "She is hyperkalemic", "a long work day"),
        *("Wir schreiben das Buch", "He is the rapist", "The Okonkwos came"),
    ],
)
def test_real_words_and_other_names_stay(text):
    assert not offers(text)


@pytest.mark.parametrize(
    "text",
    [
        "Lisinopril 20 mg",
        "Lisinopril ten mg",
        "Lisinopril 10 mcg",
        "Vitamin B",
        "Henry VII",
        "Concerta SR",
    ],
)
def test_numbers_and_codes_stay_at_any_confidence(text):
    assert not offers(text, confidences=[0.0] * 3)


def test_a_real_word_gives_way_only_where_the_recogniser_doubted_it():
    text = "Michelle Brandt spoke"
    assert offers(text, confidences=[0.2, 1, 1]) == ["Michael Brandt spoke"]
    assert not offers(text, confidences=[1, 1, 0.2])
    assert offers(text, "Michel Brandt spoke") == ["Michael Brandt spoke"]
    assert not offers(text, "Michelle Brandt spokes")


def test_confidences_reach_the_near_misses(toy):
    rescorer = Rescorer.load(lm=toy / "lm.bin", boost=["Michael Brandt"])
    for confidence, expected in (0.05, "Michael Brandt"), (0.95, "Michelle Brandt"):
        words = [
            {"word": "Michelle", "start": 0, "end": 1, "confidence": confidence},
            {"word": "Brandt", "start": 1, "end": 2, "confidence": 0.99},
        ]
        assert rescorer.rescore([{"text": "Michelle Brandt", "words": words}])[0].text == expected


def test_no_near_miss_changes_a_number_a_code_a_negation_or_a_tag():
    chance, mended = random.Random(0), 0
    kept = [
        "5",
        "50",
        "3.11",
        "1,500",
        "B12",
        "six",
        "sixty",
        "mg",
        "mcg",
        "iv",
        "c",
        "not",
        "[um]",
    ]
    names = ["Okonkwo", "Feldman", "Lisinopril", "Kubernetes", "Tibrogargan"]

    def phrase():
        words = [chance.choice(names), *chance.sample(kept, chance.randrange(3))]
        return chance.sample(words, len(words))

    def misspelt(word):
        at = chance.randrange(1, len(word)) if word in names else None
        return word if at is None else word[:at] + chance.choice("aeuk") + word[at + 1 :]

    def kept_in(text):
        return [x for x in text.split() if x in kept], re.findall(r"\d+", text)

    for _ in range(300):
        text = " ".join(["the", *map(misspelt, phrase() + phrase()), "is", "here"])
        confidences = [chance.random() for _ in text.split()]
        phrases = [" ".join(phrase()) for _ in range(6)]
        for offer in offers(text, phrases=phrases, confidences=confidences):
            assert kept_in(offer) == kept_in(text), (offer, text)
            mended += 1
    assert mended > 200


NAMES = [
    "Will",
    "Mark",
    "US",
    "NASA",
    "Sarah",
    "Baker Street",
    "Baker",
    "iPhone",
    "pound key",
    "The Who",
]


@pytest.mark.parametrize(
    ("phrases", "text", "expected"),
    [
        (NAMES, "i will mark it for us, the who knows", None),
        (NAMES, "sarah's iphone-case from (nasa)", "Sarah's iPhone-case from (NASA)"),
        (NAMES, "the baker on baker [um] street", "the baker on Baker [um] Street"),
        (
            NAMES,
            "ask the baker. street fairs suit mr. baker",
            "ask the baker. street fairs suit mr. Baker",
        ),
        (NAMES, "SARAH HAS AN IPHONE", None),
        (NAMES, "Pound Key", None),
        (["SARAH", "NASA"], "Sarah is at nasa", None),
        (["sarah", "nasa"], "Sarah is at NASA", None),
        (["Luz", "Okonkwo"], "la luz de la casa de okonkwo", "la luz de la casa de Okonkwo"),
    ],
)
def test_names_take_the_lists_case(phrases, text, expected):
    assert " ".join(Names(phrases).recased(text.split())) == (expected or text)


def test_casing_changes_only_letter_case():
    chance, names, changed = random.Random(0), Names(NAMES), 0
    words = ["sarah's", "baker", "street,", "[um]", "will", "IPHONE", "nasa-led", "5", "the"]
    for _ in range(200):
        texts = [chance.choices(words, k=chance.randrange(6)) for _ in range(3)]
        before = from_nbest([Hypothesis(text, -at) for at, text in enumerate(texts)])
        after = recased(before, names)
        assert after.words[: FINAL + 1] == before.words[: FINAL + 1]
        assert [(x.lower(), y) for x, y in totals(after)] == [
            (x.lower(), y) for x, y in totals(before)
        ]
        assert totals(after)[0][0].split() == names.recased(texts[0])
        changed += totals(after) != totals(before)
    assert changed > 100


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("Shelley", "SHELLEY’S poem"),
        ("Jean-Luc", "jean [um] luc"),
        ("Artagnan", "d'Artagnan"),
        ("Apollo 11", "apollo eleven"),
        ("Вера", "это вера."),
        ("王伟", "我是王伟啊"),
        ("김철수", "김철수는 왔다"),
    ],
)
def test_a_phrase_matches_however_it_is_written(phrase, text):
    phrases = [phrase, "Don"]
    tokens = [*text.split(), "don't"]
    assert never_offered(phrases, [from_nbest([Hypothesis(tokens)])], "word") == ["Don"]
    assert Names(phrases).held_by(tokens) == [phrase]


def test_a_name_that_the_search_wrote_has_matched(toy, caplog):
    emissions = Emissions(spoken("the {c/k}at sat"), LETTERS)
    summary = run({"u": emissions}, lm=toy / "lm.bin", boost=["Kat", "Zed"], boost_weight=25)
    assert summary.transcripts["u"].lower() == "the kat sat"
    assert summary.unmatched_phrases == ["Zed"]
    assert "did nothing" not in caplog.text


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("take 50 mg of celebrax", "take 15 mg of celebrex", "take 50 mg of celebrax"),
        ("do not take celebrax", "do take celebrex", "do not take celebrax"),
        ("take vitamin a", "take vitamin d", "take vitamin a"),
        ("rozmawiałem z kowalskim", "rozmawiałem z kowalski", "rozmawiałem z kowalskim"),
        ("take 50 mg of celebrax", "take 50 mg of celebrex", "take 50 mg of celebrex"),
    ],
)
def test_a_bonus_carries_no_number_negation_code_or_ending_with_it(toy, first, second, expected):
    phrases = ["celebrex", "vitamin d", "kowalski"]
    rescorer = Rescorer.load(lm=toy / "lm.bin", boost=phrases, near_misses=False)
    assert rescorer.rescore([(first, -1.0), (second, -1.5)])[0].text == expected


def test_a_name_that_was_offered_as_a_near_miss_has_matched(toy):
    summary = run([["a picture of Carpathias"]], lm=toy / "lm.bin", boost=["Carpaccio", "Okonkwo"])
    assert summary.unmatched_phrases == ["Okonkwo"]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("Mr. Creswell signed", "Cresswell"),
        ("she had a nephrotomy", "nephrectomy"),
        ("she had a urethroscopy", "ureteroscopy"),
        ("there are hyperkalemic changes", "hyperkalemia"),
        ("Oluwasegun Adeyemi called", "Oluwaseun Adeyemi"),
        ("Mr. Przybylowski called", "Przybylski"),
        ("Idę do Szczepańskich", "Szczepański"),
    ],
)
def test_rare_words_and_names_stay_unless_doubted(toy, text, phrase):
    assert Rescorer.load(lm=toy / "lm.bin", boost=[phrase]).rescore([text])[0].text == text
