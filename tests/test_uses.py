"""`sample`, `ppl --per`, `classify` and `neighbours`."""

import json
import math
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixing, Mixture
from rescore.research.sampling import Chooser
from tests.toys import SUBJECTS, VERBS, WORDS, sentence_logp, toy_text

STORED = Path(__file__).resolve().parent / "stored"
TEXT = STORED / "text.txt"
NGRAM, NETWORK, REVERSED = (STORED / x for x in ("ngram-1.bin", "network-1.rnn", "network-2.rnn"))


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def with_models(*paths):
    return [part for path in paths for part in ("--lm", path)]


def assert_drawn_from(counts, probabilities):
    draws, total = counts.total(), sum(probabilities.values())
    assert counts.keys() <= {key for key, share in probabilities.items() if share}
    for key, share in probabilities.items():
        expected = draws * share / total
        assert abs(counts[key] - expected) < 4 * math.sqrt(expected) + 1.5, key


@pytest.mark.parametrize(
    ("temperature", "top_k"), [(1, None), (0.6, None), (2, None), (0.7, 3), (0, None), (1e-320, 9)]
)
def test_a_lazy_choice_has_the_plain_distribution(temperature, top_k):
    shares = np.array([0.1, 0.15, 0.02, 0.3, 0.08, 0.2])  # the rest is for unknown words
    rests = np.log(1 - shares.cumsum()[1::2])
    blocks = list(zip(np.log(shares).reshape(3, 2), rests, strict=True))
    chooser = Chooser(np.random.default_rng(0), temperature, top_k)
    counts = Counter(chooser.choose_lazily(blocks) for _ in range(3000))
    kept = np.argsort(-shares)[: top_k if temperature > 0.1 else 1].tolist()
    assert_drawn_from(counts, {at: shares[at] ** (1 / max(temperature, 0.1)) for at in kept})


def test_a_mixture_is_sampled_as_it_scores(rescore, write, monkeypatch):
    monkeypatch.setattr("rescore.research.sampling._BLOCK_ENDS", (3, 6))
    rescore("train", "ngram", write("own", "the fox ran\nthe fox\nthe cat\n"), "-o", "own.arpa")
    paths = NGRAM, Path("own.arpa"), STORED / "interpolated-1.counts"
    flags = "--weights", "2,5,3", "--prompt", "the", "--max-words", 1, "-n", 500, "--seed", 0
    lines = rescore("sample", *with_models(*paths), *flags).stdout.splitlines()
    mixture = Mixture([load_model(path) for path in paths], Mixing((0.2, 0.5, 0.3)))
    expected = {"the": math.exp(sentence_logp(mixture, ["the"]))}
    for word in {*TEXT.read_text().split(), "fox", "ran"}:
        scores = rescore(
            "ppl",
            "-",
            *with_models(*paths),
            *flags[:2],
            "--per",
            "word",
            "--verbatim",
            stdin=f"the {word}",
        )
        expected[f"the {word}"] = math.exp(sum(x["logp"] for x in records(scores.stdout)[:2]))
    assert_drawn_from(Counter(lines), expected)


@pytest.mark.parametrize(
    "model", [NGRAM, NETWORK, STORED / "ngram-2.bin", STORED / "classes-1.counts"]
)
def test_a_seed_repeats_and_the_likeliest_needs_none(rescore, model):
    def sample(*flags):
        return rescore("sample", "--lm", model, "-n", 3, "--max-words", 5, *flags).stdout

    assert sample("--seed", 1) == sample("--seed", 1) != sample("--seed", 2)
    assert all(1 <= len(line.split()) <= 5 for line in sample("--seed", 3).splitlines())
    assert sample("--top-k", 1) == sample("--temperature", 0)
    assert len(set(sample("--top-k", 1).splitlines())) == 1


def test_characters_spell_words_alone_and_in_a_mixture(rescore, write):
    text = write("text", toy_text(random.Random(0), 300))
    rescore("train", "ngram", text, "--unit", "char", "--order", 6, "-o", "char.bin")
    rescore("train", "ngram", write("loud", "THE FOX\n" * 50), "-o", "loud.bin")
    flags = "--prompt", "The", "--max-words", 1, "-n", 200, "--seed", 0
    alone = Counter(rescore("sample", "--lm", "char.bin", *flags).stdout.split())
    assert {word for word, _ in alone.most_common(4)} == {"The", *SUBJECTS}
    both = *with_models("char.bin", "loud.bin"), "--weights", "3,1"
    assert 25 < rescore("sample", *both, *flags).stdout.count("FOX") < 75
    assert "cannot be ranked" in rescore.fails("sample", *both, "--top-k", 5)


def test_a_word_in_two_letter_cases_is_one_candidate(rescore, write):
    rescore("train", "ngram", write("loud", TEXT.read_text().upper()), "-o", "loud.bin")
    assert rescore("sample", *with_models(NGRAM, "loud.bin"), "-n", 20).stdout.islower()


def test_a_pretrained_models_likeliest_word_is_that_of_transformers(rescore, tiny_transformer):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_transformer)
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_transformer)
    with torch.no_grad():
        logits = network(torch.tensor([[0, *tokenizer.encode(" the cat")]])).logits[0, -1]
    ranked = (tokenizer.decode([token]) for token in logits.argsort(descending=True))
    best = next(x for x in ranked if x == "." or (x[0] == " " and x[1:].isalnum()))
    command = "sample", "--lm", f"hf:{tiny_transformer}", "--prompt", "THE CAT"
    assert best != "."
    assert rescore(*command, "--top-k", 1, "--max-words", 1).stdout.startswith(f"THE CAT{best}")
    mixed = rescore(*command, "--lm", NGRAM, "--weights", "9,1", "--seed", 0, "--max-words", 30)
    assert all(word.isalnum() for word in mixed.stdout.split())


def test_what_cannot_be_sampled_is_refused(rescore):
    assert "right to left" in rescore.fails("sample", "--lm", REVERSED)
    assert "--linear" in rescore.fails("sample", *with_models(NGRAM, NETWORK), "--log-linear")
    result = rescore("sample", *with_models(NGRAM, REVERSED), "--prompt", "the zebra")
    assert "leaving out right-to-left" in result.stderr
    assert "no model knows 'zebra'" in result.stderr


@pytest.mark.parametrize(
    "flags",
    [with_models(NGRAM), with_models(REVERSED), [*with_models(NGRAM, NETWORK), "--dynamic"]],
)
def test_words_add_up_to_sentences_documents_and_the_whole(rescore, write, flags):
    text = write("text", "\n\nthe cat sat\nthe dog zebra\n\n\nthe bird stood on a wall\n")
    command, found = ("ppl", text, *flags, "--verbatim"), {}
    for per in ("word", "sentence", "document"):
        whole = rescore.json(*command, "--per", per, "-o", per)
        assert whole == rescore.json(*command)
        found[per] = records(Path(per).read_text())
    assert [(x["document"], x["sentence"]) for x in found["sentence"]] == [(1, 1), (1, 2), (2, 1)]
    assert [x["word"] for x in found["word"] if x["oov"]] == ["zebra"]
    for each in found["sentence"] + found["document"]:
        place = {key: each[key] for key in ("document", "sentence") if key in each}
        words = [x for x in found["word"] if place.items() <= x.items()]
        assert each["logp"] == pytest.approx(sum(x["logp"] for x in words), abs=1e-4)
        assert each["tokens"] == len(words)
        assert "text" not in each or [x["word"] for x in words] == [*each["text"].split(), "</s>"]
    total = sum(x["logp"] for x in found["document"])
    assert math.exp(-total / whole["tokens"]) == pytest.approx(whole["perplexity"], rel=1e-5)


def test_a_sentence_left_without_words_keeps_its_line(rescore):
    command = "ppl", "-", "--lm", STORED / "interpolated-1.counts", "--per", "sentence"
    found = records(rescore(*command, stdin="[noise]\nTHE CAT SAT.\n\n...\n").stdout)
    assert [(x["text"], x["tokens"]) for x in found] == [("", 0), ("the cat sat", 4), ("", 0)]
    expected = sentence_logp(Mixture([load_model(command[3])]), ["the", "cat", "sat"])
    assert found[1]["logp"] == pytest.approx(expected, abs=1e-5)


def test_workers_and_shards_write_what_one_process_does(rescore, write):
    text = write("text", toy_text(random.Random(0), 7000))
    command = "ppl", text, "--lm", NGRAM, "--verbatim", "--per", "document"
    alone = rescore(*command, "--jobs", 1).stdout
    assert rescore(*command, "--jobs", 2).stdout == alone
    assert rescore(*command, "--shard", "2/9").stdout.splitlines() == alone.splitlines()[1::9]


def test_scores_appear_whole_or_not_at_all(rescore, write):
    text, old = write("text", "the cat\n" * 3000 + "the </s> cat\n"), write("old", "old")
    assert "text:3001" in rescore.fails(
        "ppl", text, "--lm", NGRAM, "--verbatim", "--per", "word", "-o", old
    )
    assert old.read_text() == "old"
    assert "needs --per" in rescore.fails("ppl", text, "-o", old)
    assert "with -o" in rescore.fails("ppl", text, "--per", "word", "--json")


@pytest.fixture
def pets(rescore, write):
    """Cats have a large vocabulary, and dogs a small one in capitals."""
    others = "".join(f"the cat saw thing{n}\n" for n in range(300))
    texts = {x: "".join(f"the {x} {verb}\n" for verb in VERBS) * 30 for x in ("cat", "dog")}
    for name, text in (("cat", texts["cat"] + others), ("dog", texts["dog"].upper())):
        rescore("train", "ngram", write(name, text), "--order", 2, "-o", f"{name}.bin")
    return "--class", "cats=cat.bin", "--class", "dogs=dog.bin"


def test_documents_sentences_and_files_get_their_class(rescore, write, pets):
    text = write(
        "text", "The cat sat.\r\nthe cat slept\r\nthe dog\r\n\r\n[noise]\n\nTHE DOG SAT\n\n!\n"
    )

    def classes(per):
        found = rescore("classify", text, *pets, "--per", per, "--prior=cats=1", "--prior=dogs=3")
        return [(x["class"], x["tokens"]) for x in records(found.stdout)]

    assert classes("document") == [("cats", 11), ("dogs", 0), ("dogs", 4), ("dogs", 0)]
    assert [name for name, _ in classes("sentence")] == ["cats"] * 2 + ["dogs"] * 4
    assert [tokens for _, tokens in classes("file")] == [15]


def test_posteriors_follow_bayes_rule_across_batches(rescore, write, monkeypatch):
    monkeypatch.setattr("rescore.lm.chains.BATCH_TOKENS", 23)
    for name in ("ngram-1.bin", "network-1.rnn", "config-1.toml"):
        shutil.copy(STORED / name, write(name, ""))
    flags = (
        "--class a=config-1.toml --class b=ngram-1.bin --prior b=0.2 --prior a=0.8 --smoothing 0"
    )
    found = records(rescore("classify", TEXT, *flags.split(), "--verbatim").stdout)
    a, b = (
        records(rescore("ppl", TEXT, *model, "--per", "document", "--verbatim").stdout)
        for model in (("--config", "config-1.toml"), ("--lm", "ngram-1.bin"))
    )
    for ours, *theirs in zip(found, a, b, strict=True):
        logp = np.array([each["logp"] for each in theirs])
        joint = np.exp(logp) * [0.8, 0.2]
        assert list(ours["logp"].values()) == pytest.approx(logp, abs=1e-3)
        assert ours["posterior"] == pytest.approx(joint.max() / joint.sum(), abs=1e-4)


def test_a_class_that_has_read_less_still_gets_its_documents(rescore, write, monkeypatch):
    """Both draw on one long tail of words, and each says a fifth of them thrice as often."""
    generator, words = random.Random(0), [f"w{n}" for n in range(5000)]

    def lines(author, count):
        weights = [(1 + 2 * (n % 5 == author)) / (n + 1) for n in range(len(words))]
        said = generator.choices(words, weights, k=20 * count)
        return [" ".join(said[at : at + 20]) + "\n" for at in range(0, len(said), 20)]

    for author, count in enumerate((2000, 150)):
        text = write("text", "".join(lines(author, count)))
        rescore("train", "ngram", text, "--order", 2, "-o", f"{author}.bin")
    documents = ["".join(lines(author, 20)) for author in (0, 1) for _ in range(15)]
    text = write("text", "\n".join(documents))

    def correct():
        found = records(rescore("classify", text, "--class=0=0.bin", "--class=1=1.bin").stdout)
        return sum(int(each["class"]) == n // 15 for n, each in enumerate(found))

    assert correct() >= 27
    monkeypatch.setattr("rescore.research.classifying._LEAST_EVEN_SHARE", 0)
    assert correct() <= 22


def test_neither_vocabulary_wins_by_its_size(rescore, write, pets):
    """A small one has a large <unk>, and a large one knows more words by chance."""
    texts = "the cat sat\n" * 2 + "zebra " * 3, "the dog sat\n" * 2 + "the dog saw thing1"
    found = records(rescore("classify", write("text", "\n\n".join(texts)), *pets).stdout)
    assert [each["class"] for each in found] == ["cats", "dogs"]
    assert [each["oov"] for each in found] == [3, 0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--class a=x", "at least two"),
        ("--class a=x --class a=y", "twice"),
        ("--class a --class b=y", "NAME=MODEL"),
        ("--class a=x --class b=y --prior a=1", "no --prior for 'b'"),
        ("--class a=x --class b=y --prior c=1", "'c', and no --class"),
        ("--class a=x --class b=y --prior a=1 --prior b=nan", "a number above 0"),
        ("--class a=x --class b=y", "x: No such file"),
    ],
)
def test_bad_classes_are_refused(rescore, flags, message):
    assert message in rescore.fails("classify", TEXT, *flags.split())


def test_neighbours_are_the_closest_by_cosine(rescore):
    model = load_model(NETWORK)
    with torch.no_grad():
        ids = torch.tensor([model.vocabulary.ids[word] for word in WORDS])
        vectors = torch.nn.functional.normalize(model.network.output_embedding(ids))
    cosines = dict(zip(WORDS, (vectors @ vectors[WORDS.index("cat")]).tolist(), strict=True))
    closest = sorted(WORDS, key=cosines.get, reverse=True)[1:]
    found = rescore.json("neighbours", "CAT", "--lm", NETWORK, "-n", 99)["neighbours"]
    assert [x["word"] for x in found] == closest
    assert [x["cosine"] for x in found] == pytest.approx([cosines[x] for x in closest], abs=1e-5)
    assert rescore("neighbours", "cat", "--lm", NETWORK, "-n", 2).stdout.split()[::2] == closest[:2]


@pytest.mark.parametrize(
    ("word", "model", "message"),
    [
        ("zebra", NETWORK, "is not a word"),
        ("</s>", NETWORK, "no vector of its own"),
        ("cat", NGRAM, "no word vectors"),
        ("cat", REVERSED, "pieces of words"),
    ],
)
def test_a_word_without_a_vector_is_refused(rescore, word, model, message):
    assert message in rescore.fails("neighbours", word, "--lm", model)
