"""What the models and a list may never do to emissions, and how large a list's bonus is."""

import random

import numpy as np
import pytest

from rescore import Emissions, Rescorer
from rescore.lattice.paths import best_words
from tests.toys import LETTERS, spoken, toy_text

LATIN = "abcdefghijklmnopqrstuvwxyz"
CYRILLIC = "абвгдежзийклмнопрстуфхцчшщ"


@pytest.fixture(scope="module")
def ngram(toy):
    return Rescorer.load(lm=toy / "lm.bin")


def best(rescorer, logits, tokens=LETTERS):
    return rescorer.rescore(Emissions(logits, tokens))[0].text


def with_doubt(logits, sureness):
    """Each frame's best token has that probability, and the others share the rest."""
    rest = np.log((1 - sureness) / (logits.shape[1] - 1))
    return np.where(logits == logits.max(1, keepdims=True), np.log(sureness), rest)


def sentences(seed, count):
    return [x for x in toy_text(random.Random(seed), count).splitlines() if x and "place" not in x]


def test_sure_frames_are_never_overruled(toy, ngram):
    rng = random.Random(0)
    rescorer = Rescorer.load(lm=toy / "lm.bin", lm_scale=5, boost=["cot", "dig"], boost_weight=99)
    for text in sentences(0, 15):
        at = rng.choice([at for at, letter in enumerate(text) if letter != " "])
        text = text[:at] + rng.choice(LATIN) + text[at + 1 :]
        assert best(rescorer, with_doubt(spoken(text), 0.999)) == text
    assert best(ngram, with_doubt(spoken("the cat sxt"), 0.9)) == "the cat sat"


def test_digits_are_left_as_they_were_recognised(ngram):
    rng, tokens = random.Random(0), [*LETTERS, *"0123456789"]
    for _ in range(10):
        text = f"the cat sat {rng.randrange(10 ** rng.randint(1, 16))} the dog sat"
        assert best(ngram, with_doubt(spoken(text, tokens), 0.9), tokens) == text


def test_joining_unknown_words_never_pays(toy):
    rng, rescorer = random.Random(0), Rescorer.load(lm=toy / "lm.bin", lm_scale=1, word_penalty=-2)
    for _ in range(10):
        unknown = ["".join(rng.sample("qxzjvk", rng.randint(1, 4))) for _ in range(3)]
        words = rng.sample(["the", "cat", *unknown], 5)
        assert best(rescorer, spoken("{|/<pad>}".join(words))).split() == words
    assert best(rescorer, spoken("the c{|/<pad>}at sat")) == "the cat sat"


@pytest.mark.parametrize("letters", [CYRILLIC, LATIN[13:] + LATIN[:13]])
def test_an_unknown_language_gets_greedy_decoding(ngram, letters):
    rng = np.random.default_rng(0)
    tokens = [x.translate(str.maketrans(LATIN, letters)) if len(x) == 1 else x for x in LETTERS]
    for text in sentences(1, 20):
        logits = spoken(" ".join(text.split()[: rng.integers(1, 9)])) / 3
        emissions = Emissions(logits + rng.normal(0, 1.5, logits.shape), tokens)
        results = ngram.rescore(emissions)
        assert results[0].text.split() == best_words(emissions.frames.greedy())
        assert len(results) > 1


def test_a_list_or_a_model_helps_in_its_own_language(toy, rescore, write):
    tokens = [*LETTERS, *CYRILLIC]
    logits = spoken("мама звала {и/е}лкина домой", tokens)
    listed = Rescorer.load(lm=toy / "lm.bin", boost=["елкина"])
    assert best(listed, logits, tokens) == "мама звала елкина домой"
    rescore("train", "ngram", write("ru.txt", "мама звала елкина\nдомой\n"), "-o", "ru.arpa")
    assert (
        best(Rescorer.load(lm=[toy / "lm.bin", "ru.arpa"]), logits, tokens).split()[2] == "елкина"
    )


def test_a_lone_misspelt_word_is_still_corrected(ngram):
    assert best(ngram, spoken("th{a/e}")) == "the"


def test_a_foreign_passage_in_a_long_recording_is_left_alone(ngram):
    english, foreign = "the c{o/a}t sat on the mat " * 4, "qzv {x/<pad>} jjk{|/<pad>}vq " * 4
    text = best(ngram, spoken(f"{english}{'.' * 40}{foreign}{'.' * 40}{english}"))
    assert (text.count("cat"), text.count("qzv x jjk vq")) == (8, 4)


def test_words_may_be_marked_at_their_ends(ngram):
    tokens = ["the", "c@@", "ot", "at", "sat", "<pad>"]
    assert best(ngram, spoken("{the}{c@@}{ot/at}{sat}", tokens), tokens) == "the cat sat"


def test_a_name_is_worth_as_much_in_subwords_as_in_letters(toy):
    listed = Rescorer.load(lm=toy / "lm.bin", boost=["zorbat"])
    plain = Rescorer.load(lm=toy / "lm.bin", boost=["zorbat"], boost_weight=0)
    for tokens, text in (
        (LETTERS, "the cat sat zorb{o/a}t"),
        (
            ["▁the", "▁cat", "▁sat", "▁zorb", "ot", "at", "<pad>"],
            "{▁the}{▁cat}{▁sat}{▁zorb}{ot/at}",
        ),
    ):
        logits = 5 * spoken(text, tokens)
        assert best(listed, logits, tokens).endswith("zorbat")
        assert best(plain, logits, tokens).endswith("zorbot")


def test_no_list_chooses_between_numbers_or_units(toy):
    rng = random.Random(0)
    for _ in range(5):
        said, listed = rng.sample(["5", "850", "1,000", "fifty", "fifteen", "B12", "2.5"], 2)
        boost = [f"Metformin {listed} mg"]
        hypotheses = [(f"metformin {x} {y}", 0) for x in (said, listed) for y in ("mg", "mcg")]
        scores = []
        for weight in (0, 6):
            rescorer = Rescorer.load(
                lm=toy / "lm.bin", lm_scale=1, boost=boost, boost_weight=weight
            )
            scores.append({x.index: x.score for x in rescorer.rescore(hypotheses)})
        gains = [scores[1][at] - scores[0][at] for at in range(4)]
        assert gains[0] > 1
        assert gains == pytest.approx([gains[0]] * 4)
