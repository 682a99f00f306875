"""Right-to-left and pretrained models."""

import itertools
import random
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixture
from tests.toys import WORDS, jsonl, lm_scores, scores_of, sentence_logp, slf, toy_text

LISTS = {
    "a-1": [("the cat sat on a mat", 0), ("the cat sat on a yak", -1), ("", -9)],
    "a-2": [("the dog stood", -1), ("the cat [noise] slept", 0), ("the cat", -2)],
    "b-1": [("the bird sat", 0)],
}
BEST = {key: max(pairs, key=lambda pair: pair[1])[0] for key, pairs in LISTS.items()}


def spoken(text):
    return text.replace("[noise]", "").split()


@pytest.fixture
def backward(train_toy):
    return train_toy("backward.rnn", "--reverse")


def test_a_reversed_model_reads_each_hypothesis_after_the_later_utterances(rescore, toy, backward):
    alone = Mixture([load_model(backward).inner])
    forward = scores_of(rescore, LISTS, "--lm", toy / "lm.bin")
    both = scores_of(rescore, LISTS, "--lm", toy / "lm.bin", "--lm", backward, "--weights", "3,1")
    for key, scores in both.items():
        later = [spoken(BEST["a-2"])[::-1]] * (key == "a-1")
        for text, score in scores.items():
            expected = (
                0.75 * forward[key][text] + sentence_logp(alone, spoken(text)[::-1], later) / 4
            )
            assert score == pytest.approx(expected, abs=1e-3)


def test_a_reversed_model_is_as_good_as_a_forward_one(rescore, toy, backward):
    ours, theirs = (
        rescore.json("ppl", toy / "valid.txt", "--lm", path) for path in (backward, toy / "lm.rnn")
    )
    assert ours["tokens"] == theirs["tokens"]
    assert ours["perplexity_without_oov"] == pytest.approx(
        theirs["perplexity_without_oov"], rel=0.15
    )
    beside = rescore.json("ppl", toy / "valid.txt", "--lm", toy / "lm.rnn", "--lm", backward)
    assert beside == theirs


def test_reversed_context_does_not_depend_on_the_batch(rescore, backward, monkeypatch):
    whole = scores_of(rescore, LISTS, "--lm", backward)
    monkeypatch.setattr("rescore.pipeline.nbest_stage.BATCH_TOKENS", 1)
    for key, scores in scores_of(rescore, LISTS, "--lm", backward).items():
        assert scores == pytest.approx(whole[key], abs=1e-4)


@pytest.mark.parametrize("flags", [(), ("--dynamic",)], ids=str)
def test_a_lattice_scores_as_its_list_does(rescore, toy, write, backward, tiny_transformer, flags):
    slots = [[("the", 0), ("a", -1)], [("cat", 0), ("dog", -0.5)], [("sat", 0), ("mat", -0.2)]]
    texts = [" ".join(word for word, _ in path) for path in itertools.product(*slots)]
    names = toy / "lm.bin", backward, f"hf:{tiny_transformer}"
    flags = *flags, "--beam", 100, *(part for name in names for part in ("--lm", name))
    lattice = rescore("run", write("a.slf", slf(*slots)), *flags, "--to", "jsonl").stdout
    as_list = scores_of(rescore, {"a": [(text, 0) for text in texts]}, *flags)
    assert lm_scores(lattice)["a"] == pytest.approx(as_list["a"], abs=1e-3)


def plain_logp(network, tokenizer, before, text):
    """As `transformers` scores one text, without a tree or a cache."""
    known, tokens = (
        [tokenizer.bos_token_id, *tokenizer.encode(each, add_special_tokens=False)]
        for each in (before, before + text)
    )
    with torch.no_grad():
        logp = torch.log_softmax(network(torch.tensor([tokens[:-1]])).logits[0], 1)
    return logp[range(len(tokens) - 1), tokens[1:]][len(known) - 1 :].sum().item()


def opened(name):
    kinds = transformers.AutoModelForCausalLM, transformers.AutoTokenizer
    return [kind.from_pretrained(name) for kind in kinds]


@pytest.mark.parametrize(("together", "cached"), [(160, 2048), (3, 2048), (3, 4)])
def test_a_pretrained_model_scores_as_transformers_does(
    rescore, tiny_transformer, monkeypatch, together, cached
):
    monkeypatch.setattr("rescore.lm.pretrained.tree_attention._TOKENS_TOGETHER", together)
    monkeypatch.setattr("rescore.lm.pretrained.tree_attention._MOST_TOKENS", cached)
    parts = opened(tiny_transformer)
    for key, scores in scores_of(rescore, LISTS, "--lm", f"hf:{tiny_transformer}").items():
        before = f" {BEST['a-1']}." * (key == "a-2")
        for text, score in scores.items():
            written = "".join(f" {word}" for word in spoken(text)) + "."
            assert score == pytest.approx(plain_logp(*parts, before, written), abs=1e-3)


def test_distilgpt2_reads_capitals_as_prose(rescore):
    try:
        parts = opened(name := "distilbert/distilgpt2")
    except OSError:
        pytest.skip("the model is neither cached nor within reach")
    lists = {"a": [("I WENT TO LONDON BUY TRAIN", 0), ("I WENT TO LONDON BY TRAIN", -0.5)]}
    scores = scores_of(rescore, lists, "--lm", f"hf:{name}")["a"]
    assert next(iter(scores)) == "I WENT TO LONDON BY TRAIN"
    expected = plain_logp(*parts, "", " I went to London by train.")
    assert scores["I WENT TO LONDON BY TRAIN"] == pytest.approx(expected, abs=1e-3)


def test_text_may_be_longer_than_the_window(rescore, write, tiny_transformer):
    text = write("text", " ".join(random.Random(0).choices(WORDS, k=300)) + "\nthe cat\n" * 40)
    result = rescore.json("ppl", text, "--lm", f"hf:{tiny_transformer}")
    assert result["oov"] == 0
    assert np.isfinite(result["perplexity"])


def test_only_a_transcript_may_skip_hopeless_hypotheses(rescore, toy, tiny_transformer):
    flags = "--lm", toy / "lm.bin", "--lm", f"hf:{tiny_transformer}", "--exponents", "0,1"
    flags += ("--no-cautious",)
    lists = {"a": [("the cat sat on the mat", 0), ("a", 0)]}
    scores = scores_of(rescore, lists, *flags, "--beam", 0)["a"]
    assert list(scores) == ["a", "the cat sat on the mat"]

    def transcript(*more):
        return rescore("run", "-", *flags, "--beam", 0, *more, stdin=jsonl(lists)).stdout

    assert transcript() == "a the cat sat on the mat\n"
    assert transcript("--exact") == "a a\n"


def test_tune_weighs_these_models_and_names_them(rescore, toy, write, backward, tiny_transformer):
    generator, lists, references = random.Random(0), {}, ""
    for number, line in enumerate(filter(None, toy_text(generator, 30).splitlines())):
        rivals = [line, *(" ".join(generator.sample(line.split(), 3)) for _ in range(2))]
        lists[f"r{number // 10}-{number}"] = [(text, generator.random()) for text in rivals]
        references += f"r{number // 10}-{number} {line}\n"
    files = write("in.jsonl", jsonl(lists)), "--ref", write("ref", references)
    shutil.copytree(tiny_transformer, "folder")
    Path("out").mkdir()
    models = "--lm", toy / "lm.bin", "--lm", backward, "--lm", "hf:folder"
    tuned = rescore.json("tune", *files, *models, "--beam", 1, "-o", "out/best.toml")
    assert tuned["errors"] < tuned["first_pass"]["errors"] / 2
    config = tomllib.loads(Path("out/best.toml").read_text())
    assert len(config["shortlist"]["weights"]) == 3
    assert config["models"][2]["path"] == "hf:./../folder"
    assert rescore.json("run", *files, "--config", "out/best.toml")["errors"] == tuned["errors"]


def test_a_shortlist_has_weights_of_its_own(rescore, toy, write, tiny_transformer):
    def config(scale):
        ranking = "word_penalty = 0\nold_lm_weight = 0\nunseen_words = 9\nweights = [1, 1]"
        models = (f"[[models]]\npath = '{x}'\n" for x in (toy / "lm.bin", f"hf:{tiny_transformer}"))
        table = f"[shortlist]\nlm_scale = {scale}\nexponents = [0, 0]\n{ranking}\n"
        return "--config", write("c.toml", f"beam = 0\n{table}{''.join(models)}")

    command = "run", write("in", jsonl({"a": [("the mat sat", 0), ("the cat sat", -0.1)]}))
    assert rescore(*command, *config(0)).stdout == "a the mat sat\n"
    assert rescore(*command, *config(1)).stdout == "a the cat sat\n"
    assert "c.toml:3: lm_scale must be" in rescore.fails(*command, *config(-1))


def test_what_is_no_causal_model_is_one_error(rescore, toy, write, tiny_transformer):
    def refusal(name):
        return rescore.fails("ppl", toy / "valid.txt", "--lm", f"hf:{name}")

    assert "config.json" in refusal("./missing")
    shutil.copytree(tiny_transformer, "folder")
    write("folder/model.safetensors", "cut")
    assert "cannot load hf:folder" in refusal("folder")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=300, initializer_range=0.5, **sizes)
    transformers.BertLMHeadModel(config).save_pretrained("folder")
    assert "does not score left to right" in refusal("folder")


def test_a_local_window_is_refused(rescore, toy, write, tiny_transformer):
    shutil.copytree(tiny_transformer, "folder")
    sizes = {"hidden_size": 8, "num_layers": 1, "num_heads": 1, "attention_types": [[["local"], 1]]}
    config = transformers.GPTNeoConfig(vocab_size=300, bos_token_id=0, eos_token_id=0, **sizes)
    transformers.GPTNeoForCausalLM(config).save_pretrained("folder")
    assert "attention mask" in rescore.fails("ppl", toy / "valid.txt", "--lm", "hf:folder")


def test_words_are_matched_in_any_case_beside_a_pretrained_model(
    rescore, toy, write, tiny_transformer
):
    models = "--lm", toy / "lm.bin", "--lm", f"hf:{tiny_transformer}"
    small, capitals = (
        rescore.json("ppl", write("text", text), *models)["perplexity"]
        for text in ("the cat sat", "THE CAT SAT")
    )
    assert capitals == pytest.approx(small)


def test_tune_can_fall_back_past_a_shortlist(rescore, toy, write, tiny_transformer):
    lists = {key: [("mat mat on on the", 0), ("the cat sat", -0.001)] for key in "ab"}
    references = write("ref", "a mat mat on on the\nb mat mat on on the")
    files = write("in", jsonl(lists)), "--ref", references
    models = "--lm", toy / "lm.bin", "--lm", f"hf:{tiny_transformer}", "--beam", 0
    assert rescore.json("tune", *files, *models, "-o", "best.toml")["errors"] == 0


def test_a_reversed_model_alone_sees_the_first_passs_best_paths(rescore, write, backward):
    said = "the bird stood on the mat"
    text = slf(*([(word, -1), *((x, 0) for x in ("cat", "roof", "a"))] for word in said.split()))
    lattice = write("a.slf", text.replace("a=0 l=-1", "a=0 l=-3"))
    result = rescore("run", lattice, "--lm", backward, "--to", "jsonl")
    assert said in lm_scores(result.stdout)["a"]
    assert "keeps 100 paths" in result.stderr


def test_new_weights_clear_a_configs_exponents(rescore, toy, write):
    entries = (
        f"[[models]]\npath = '{toy / name}'\nexponent = 0.3\n" for name in ("lm.bin", "lm.rnn")
    )
    flags = "--config", write("c.toml", "".join(entries)), "--weights", "0,1"
    expected = scores_of(rescore, LISTS, "--lm", toy / "lm.rnn")["a-2"]
    assert scores_of(rescore, LISTS, *flags)["a-2"] == pytest.approx(expected, abs=1e-4)
