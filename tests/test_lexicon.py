"""The words that a search knows, against the same found with strings."""

import random
import unicodedata

import numpy as np
import pytest

from rescore.decode.lexicon import Lexicon, lexicon_of
from rescore.decode.ngram import NgramScorer, WordModel, models_with_words
from rescore.decode.scorer import Spellings
from rescore.lm.interface import Forest, WordTable
from rescore.lm.loading import listed_words, load_model
from rescore.lm.mixture import Mixing, Mixture


def write_arpa(write, name, logs):
    lines = "".join(f"{logp}\t{word}\t0\n" for word, logp in logs.items())
    marks = "-6\t<unk>\t0\n-99\t<s>\t0\n-1\t</s>\t0\n"
    header = f"\\data\\\nngram 1={len(logs) + 3}\nngram 2=1\n\n\\1-grams:\n"
    return write(name, f"{header}{marks}{lines}\n\\2-grams:\n-1\t<s> </s>\n\n\\end\\\n")


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_lines_are_spelled_as_words_are(form):
    words = unicodedata.normalize(form, "café Straße  中文 o'er").split(" ")
    ours, theirs = Spellings.of_lines("\n".join(words).encode()), Spellings.of_words(words)
    assert (ours.first.tolist(), ours.text.tobytes()) == (
        theirs.first.tolist(),
        theirs.text.tobytes(),
    )
    assert list(Lexicon.of_spellings(ours)) == ["café", "Straße", "", "中文", "o'er"]


@pytest.mark.parametrize("name", ["lm.bin", "lm.rnn"])
def test_a_models_lexicon_has_its_words(toy, name):
    model = load_model(toy / name)
    assert list(lexicon_of(model)) == listed_words(model, toy / name)


def test_a_prefix_looks_ahead_to_its_likeliest_word_in_any_model_and_case(write):
    rng = random.Random(0)
    words = sorted({"".join(rng.choices("abé", k=rng.randint(1, 30))) for _ in range(200)})
    names = [
        write_arpa(write, name, {case(x): -rng.uniform(2, 5) for x in rng.sample(words, 120)})
        for name, case in (("upper.arpa", str.upper), ("lower.arpa", str.lower))
    ]
    mixture, table = (
        Mixture(list(map(load_model, names)), Mixing((0.3, 0.7))),
        WordTable(any_case=True),
    )
    labels = np.array(table.add(words))
    scores = mixture.score(mixture.start(), Forest(np.full(len(words), ~0), labels, table))
    mixed = mixture.mix(scores.logp, scores.known)
    known = {x: y for x, y, z in zip(words, mixed, scores.known.any(1), strict=True) if z}

    prefixes = sorted({word[:end] for word in known for end in range(1, len(word) + 1)})
    model = WordModel.of(*models_with_words(mixture, names))
    scorer = NgramScorer(model, Spellings.of_words(prefixes))
    gains, _ = scorer.advance(scorer.start(), np.arange(len(prefixes))[None])
    best = [max(logp for word, logp in known.items() if word.startswith(x)) for x in prefixes]
    assert gains[0] == pytest.approx(best, abs=1e-4)
