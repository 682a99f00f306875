"""Models of subwords and characters."""

import itertools
import random

import numpy as np
import pytest

from rescore.lm.interface import Forest, WordTable
from rescore.lm.loading import load_model
from rescore.lm.pieces import WORD_END, fewest_pieces
from tests.toys import SMALL, jsonl, scores_of, slf


def every_split(text, pieces):
    if not text:
        return [[]]
    fitting = (piece for piece in pieces if text.startswith(piece))
    return [[piece, *rest] for piece in fitting for rest in every_split(text[len(piece) :], pieces)]


@pytest.mark.parametrize("seed", range(10))
def test_a_word_takes_the_fewest_pieces_and_the_longest_first(seed):
    generator = random.Random(seed)
    stems = {
        "a",
        "b",
        *("".join(generator.choices("ab", k=generator.randint(2, 4))) for _ in range(6)),
    }
    pieces = stems | {stem + WORD_END for stem in stems if len(stem) != 2}
    word = "".join(generator.choices("ab", k=10))
    expected = min(
        every_split(word + WORD_END, pieces),
        key=lambda split: (len(split), [-len(x) for x in split]),
    )
    assert fewest_pieces(word, pieces.__contains__) == expected


def test_no_word_can_spell_an_end_of_sentence():
    assert "</s>" not in fewest_pieces("a</s>b", lambda piece: piece == "</s>" or len(piece) < 3)


@pytest.mark.parametrize("name", ["lm.bin", "lm.arpa"])
def test_characters_share_out_all_the_probability(rescore, write, name):
    generator = random.Random(0)
    words = ["".join(generator.choices("ab", k=generator.randint(1, 3))) for _ in range(3000)]
    text = write("text", "\n".join(" ".join(words[at : at + 5]) for at in range(0, 3000, 5)))
    rescore("train", "ngram", text, "--unit", "char", "--order", 4, "-o", name)
    model, table = load_model(text.with_name(name)), WordTable()
    spellings = ["".join(x) for size in range(1, 10) for x in itertools.product("ab", repeat=size)]
    labels = np.array(table.add([*spellings, "</s>"]))
    scores = model.score(model.start(), Forest(np.full(len(labels), -1), labels, table))
    assert scores.known.all()
    assert 0.995 < np.exp(scores.logp).sum() <= 1


@pytest.mark.parametrize("unit", ["subword", "char"])
@pytest.mark.parametrize("kind", ["ngram", "rnn"])
def test_pieces_tell_a_new_word_from_nonsense(rescore, toy, train_toy, write, unit, kind):
    if kind == "rnn":
        model = train_toy(f"{unit}.rnn", "--unit", unit)
    else:
        rescore("train", "ngram", toy / "train.txt", "--unit", unit, "-o", model := "lm.bin")
    assert rescore.json("ppl", toy / "valid.txt", "--lm", model)["oov"] == 0
    rivals = [("PACLE12345", -1.0), ("PLACE12345", -1.1)]
    start = [[(word, 0), (word, -1)] for word in ("THE", "CAT", "SAT", "ON", "A")]
    lists = jsonl({"b": [(f"THE CAT SAT ON A {word}.", score) for word, score in rivals]})
    inputs = write("a.slf", slf(*start, rivals)), write("b.jsonl", lists), "--no-cautious"
    assert rescore("run", *inputs, "--lm", toy / "lm.bin").stdout.count("PLACE") == 0
    for flags in ((), ("--dynamic",)):
        mixed = rescore("run", *inputs, "--lm", toy / "lm.bin", "--lm", model, *flags)
        assert mixed.stdout.count("PLACE") == 2


@pytest.mark.parametrize("text", ["hello", "สวัสดี ครับ\n你好 世界", "<unk>", "a\u2581b \u2581"])
def test_subwords_can_be_learned_from_any_text(rescore, write, text):
    rescore("train", "ngram", write("text", text), "--unit", "subword", "-o", "lm.bin")
    assert rescore.json("ppl", "text", "--lm", "lm.bin")["oov"] == (text == "<unk>")


def test_a_word_with_a_strange_letter_is_unknown(rescore, toy, write):
    rescore("train", "ngram", toy / "train.txt", "--unit", "char", "-o", "lm.bin")
    assert rescore.json("ppl", write("text", "the cät sat"), "--lm", "lm.bin")["oov"] == 1


def test_stray_small_letters_do_not_become_the_spelling(rescore, toy, write):
    capitals, lists = (toy / "train.txt").read_text().upper(), {"a": [("THE CAT SAT", 0)]}
    scores = []
    for text in (capitals, capitals + "[breath] [click] [noise]\n"):
        rescore("train", "ngram", write("text", text), "--unit", "char", "-o", "lm.bin")
        scores.append(scores_of(rescore, lists, "--lm", "lm.bin")["a"]["THE CAT SAT"])
    assert scores[1] == pytest.approx(scores[0], abs=0.05)


def test_a_lone_model_keeps_the_punctuation_that_it_learned(rescore, write):
    text = write("text", "Yes, the cat sat.\nNo, the dog slept!\n" * 9)
    rescore("train", "ngram", text, "--unit", "char", "-o", "lm.bin")
    assert rescore.json("ppl", text, "--lm", "lm.bin")["normalization"] == "verbatim"


def test_text_without_spaces_trains_and_scores(rescore, write):
    generator, letters = random.Random(0), [chr(0x4E00 + n) for n in range(200)]
    text = write("text", "\n".join("".join(generator.choices(letters, k=400)) for _ in range(4)))
    flags = "--valid", text, "--unit", "char", "--epochs", 1, *SMALL
    progress = rescore("train", "rnn", text, *flags, "-o", "lm.rnn").stderr
    assert float(progress.split()[-1]) < 1.5 * len(letters)
    assert 1e100 < rescore.json("ppl", text, "--lm", "lm.rnn")["perplexity"] < np.inf
