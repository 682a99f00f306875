"""Spellings that are the same word: under Whisper's normaliser, in training, and in boost lists."""

import itertools
import json
from pathlib import Path

import pytest

from rescore.config import Config
from rescore.lattice.lattice import FINAL
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import NO_LABEL, best_paths
from rescore.lm.interface import END
from rescore.lm.normalizer import Normalizer
from rescore.pipeline.pipeline import load_mixture
from rescore.text.comparison import English
from tests.toys import jsonl, scores_of, slf

ENGLISH = "--normalizer", "english"


@pytest.fixture(scope="module")
def english():
    return load_mixture(Config(models=(Path(__file__).parents[1] / "models/modern.bin",)))


def test_the_english_normaliser_is_whispers():
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    theirs = EnglishTextNormalizer({"colour": "color"})
    for text in (
        "Um, Dr. Lee won't pay twenty-one dollars [coughs] and five cents",
        "the cause is kinda sorta the colour, I dunno (really)",
        "it's been one hundred and first, 3,000.5 per cent",
    ):
        assert English().words(text.split()) == theirs(text).split()


def test_whole_sentences_are_normalised_in_every_count(rescore, write, toy):
    flags = "--ref", write("ref", "the 21 cats { can't / won't } (ever) sit (u1)"), *ENGLISH
    texts = "the twenty cats will not sit", "the twenty one cats will not sit"
    slots = [[(word, 0)] for word in texts[1].split()]
    slots[3].append(("cat", 90))
    for name, content in (
        ("in", jsonl({"u1": zip(texts, (0, -90), strict=True)})),
        ("u1.slf", slf(*slots)),
    ):
        command = write(name, content), "--lm", toy / "lm.bin", *flags
        result = rescore.json("run", *command, "--report", "r.html")
        assert (result["errors"], result["oracle"]["errors"], result["words"]) == (1, 0, 6)
        assert "Whisper" in rescore.json("tune", *command, "-o", "c.toml")["normalization"]
    assert rescore.json("wer", "ref", write("hyp", f"u1 {texts[1]}"), *ENGLISH)["errors"] == 0
    assert "not both" in rescore.fails("wer", "ref", "hyp", *ENGLISH, "--verbatim")


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("$5 million", "five million dollars"),
        ("£1 Billion.", "one billion pounds"),
        ("€3.25 million", "three point two five million euros"),
        ("$5m", "five million dollars"),
        ("$40 thousand, or $2 bn", "forty thousand dollars or two billion dollars"),
    ],
)
def test_a_currency_is_spoken_after_its_multiplier(english, written, spoken):
    """In a sentence, and in a list whose other hypotheses share the amount."""
    normalizer, amount = Normalizer(english), written.split()[0]

    def words(labels):
        return " ".join(normalizer.table.spellings[x].lower() for x in labels if x != NO_LABEL)

    assert words(itertools.chain(*normalizer.spell(written.split()))) == spoken
    texts = [written.split(), [amount], [amount, "bill"], [amount, "or", "$6", "million"]]
    lattice, labels = normalizer.label(from_nbest(list(map(Hypothesis, texts))))
    assert {tuple(lattice.spell(path)): words(labels[path]) for path in best_paths(lattice)} == {
        tuple(text): words(itertools.chain(*normalizer.spell(text), [END])) for text in texts
    }
    assert ((lattice.word == FINAL) == (lattice.target == lattice.nodes - 1)).all()


TYPED, TYPESET = "it's a well-made café", "it’s a well\u2011made cafe\u0301"


def test_typeset_text_trains_the_model_of_typed_text(rescore, write):
    for name, text in (("typed", f"{TYPED}\n{TYPED}"), ("mixed", f"{TYPESET}\n{TYPED}")):
        rescore("train", "ngram", write(name, text), "--order", 2, "-o", f"{name}.arpa")
    assert Path("mixed.arpa").read_text() == Path("typed.arpa").read_text()
    assert rescore.json("ppl", "mixed", "--lm", "typed.arpa") == rescore.json(
        "ppl", "typed", "--lm", "typed.arpa"
    )
    # A model from elsewhere may hold the typeset forms.
    write("other.arpa", Path("typed.arpa").read_text().replace("'", "’").replace("é", "e\u0301"))
    lists = {"u1": [(TYPED, 0)]}
    assert scores_of(rescore, lists, "--lm", "other.arpa") == scores_of(
        rescore, lists, "--lm", "typed.arpa"
    )


def test_a_listed_weight_counts_and_unmatched_phrases_are_named(rescore, write, toy):
    lists = write("in", jsonl({"u1": [("the [noise] Cat’s dog", 0), ("a cow", -1)]}))

    def run(names, *flags):
        return rescore(
            "run", lists, "--lm", toy / "lm.bin", "--boost", write("names", names), *flags
        )

    assert run("a cow:500, the cat's").stdout == "u1 a cow\n"
    assert run("a cow, the cat's:500").stdout == "u1 the [noise] Cat’s dog\n"
    summary = json.loads(run("the cat's, the cow, yak", "--json").stdout)
    assert (summary["listed_phrases"], summary["unmatched_phrases"]) == (3, ["the cow", "yak"])
    said = run("yak").stderr
    assert "the boost did nothing" in said
    assert "1 of 1 phrases never matched: 'yak'" in said
