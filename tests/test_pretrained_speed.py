"""What a pretrained model skips, shares or rounds."""

import random

import numpy as np
import pytest
import torch
import transformers

from rescore.lm.pretrained.loading import replace_products
from rescore.lm.pretrained.tree_attention import TreeAttention
from rescore.pipeline import untuned
from rescore.report.page import page
from tests.toys import WORDS, jsonl, scores_of, slf

WEIGHTS = "--lm-scale", 0.1, "--word-penalty", 0


@pytest.fixture
def llama():
    sizes = {"hidden_size": 64, "intermediate_size": 45, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=20, initializer_range=0.1, **sizes, **heads)
    return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture
def passes(monkeypatch):
    """How many tokens each pass reads, and how many rows of logits it gives."""
    noted, original = [], TreeAttention._logits

    def logits(self, batch):
        noted.append((len(batch.in_order()[1]), len(batch.queries)))
        return original(self, batch)

    monkeypatch.setattr(TreeAttention, "is_obeyed", lambda _: True)
    monkeypatch.setattr(TreeAttention, "_logits", logits)
    return noted


@pytest.fixture(params=["alone", "beside"])
def models(request, toy, tiny_transformer):
    others = ("--lm", toy / "lm.bin") * (request.param == "beside")
    return *others, "--lm", f"hf:{tiny_transformer}"


def random_lists(seed, count=12):
    """As a recogniser's: every combination of two doubts, after a few sure words."""
    generator, lists = random.Random(seed), {}
    for number in range(count):
        slots = [[word] for word in generator.choices(WORDS, k=12)]
        for place in (2, 6):
            slots[place] = generator.sample(WORDS, 2)
        texts = [
            " ".join(slot[(choice >> (at > 2) & 1) % len(slot)] for at, slot in enumerate(slots))
            for choice in range(4)
        ]
        lists[f"r{number // 6}-{number}"] = [(text, -generator.random()) for text in texts]
    return lists


def transcripts(rescore, lists, *flags):
    return rescore("run", "-", *flags, stdin=jsonl(lists)).stdout.splitlines()


@pytest.mark.parametrize(("together", "cached"), [(160, 2048), (5, 2048), (5, 7)])
def test_texts_in_any_order_score_as_they_do_alone(llama, monkeypatch, together, cached):
    monkeypatch.setattr("rescore.lm.pretrained.tree_attention._TOKENS_TOGETHER", together)
    monkeypatch.setattr("rescore.lm.pretrained.tree_attention._MOST_TOKENS", cached)
    generator, attention = random.Random(together), TreeAttention(llama)
    for _ in range(2):
        texts = [tuple(generator.choices(range(2), k=generator.randint(1, 7))) for _ in range(12)]
        with torch.no_grad():
            expected = [llama(torch.tensor([x])).logits[0, -1].log_softmax(0)[3:5] for x in texts]
        scores = attention.score((text, [3, 4]) for text in texts)
        assert scores == pytest.approx(torch.cat(expected).numpy(), abs=1e-4)


def test_a_recent_prefix_is_not_read_again(llama, passes):
    attention = TreeAttention(llama)
    attention.score([((1, 2, 3, 4), [5]), ((1, 2, 6), [7, 8])])
    attention.score([((1, 2, 6, 7), [9])])
    assert passes == [(5, 2), (1, 1)]


@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-5), ("bf16", 0.03), ("int8", 0.06)])
def test_products_are_close_despite_a_huge_unit(llama, monkeypatch, precision, error):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    layer, inputs = llama.model.layers[0].mlp.up_proj, torch.randn(3, 50, 64)
    with torch.no_grad():
        layer.weight[:, 7], inputs[..., 7] = 0, 20 * inputs[..., 7]
        inputs[0] *= 1e-3
        expected = layer(inputs)
        replace_products(llama, precision)
        errors = (layer(inputs) - expected).std((1, 2)) / expected.std((1, 2))
        assert not layer(torch.zeros(2, 64)).any()
    assert errors.max() < error
    assert precision == "fp32" or errors.min() > 1e-4


def test_precision_reaches_a_pretrained_model(rescore, tiny_transformer):
    exact, rounded = (
        scores_of(rescore, random_lists(0, 1), "--lm", f"hf:{tiny_transformer}", "--precision", x)
        for x in ("fp32", "int8")
    )
    assert rounded["r0-0"] == pytest.approx(exact["r0-0"], rel=0.02)
    assert rounded["r0-0"] != pytest.approx(exact["r0-0"], abs=1e-3)


@pytest.mark.parametrize("weights", [WEIGHTS, ()], ids=["tuned", "cautious"])
def test_close_contests_are_decided_by_true_scores(rescore, models, weights, monkeypatch):
    monkeypatch.setattr("rescore.pipeline.nbest_stage._WORDS_TOGETHER", 50)
    # Untuned, a random model would otherwise have no say.
    monkeypatch.setattr(untuned, "familiarity", lambda *_: 1.0)
    monkeypatch.setattr(untuned, "STRONG_RECOGNISER", untuned.WEAK_RECOGNISER)
    lists, flags = random_lists(1), (*models, *weights, "--beam", 1000)
    lazy = transcripts(rescore, lists, *flags)
    monkeypatch.setattr("rescore.pipeline.pipeline.Pipeline.can_score_lazily", False)
    assert lazy == transcripts(rescore, lists, *flags)
    assert lazy != transcripts(rescore, lists, *models, "--lm-scale", 0)


def test_clear_contests_take_less_work(rescore, models, passes, monkeypatch):
    def outcome():
        passes.clear()
        flags = *models, "--lm-scale", 0.001, "--beam", 100, "--no-context"
        return transcripts(rescore, lists, *flags), np.sum(passes, 0)

    monkeypatch.setattr("rescore.pipeline.pruning._BEAMS_WITHOUT_NGRAMS", 1000)
    lists = {
        key: [(text, -at) for at, (text, _) in enumerate(pairs)]
        for key, pairs in random_lists(2, 4).items()
    }
    lazy, work = outcome()
    monkeypatch.setattr("rescore.pipeline.pipeline.Pipeline.can_score_lazily", False)
    whole, whole_work = outcome()
    assert lazy == whole
    assert (work < 0.7 * whole_work).all()


def test_a_lone_hypothesis_is_read_only_as_context(rescore, models, passes):
    lists = {"a-1": [("the cat sat", 0)], "a-2": [("the dog stood", 0)]}
    assert transcripts(rescore, lists, *models, *WEIGHTS) == [
        "a-1 the cat sat",
        "a-2 the dog stood",
    ]
    assert not passes


def test_a_lattice_has_the_winner_of_its_lists(rescore, write, models):
    slots = [[(x, -0.1 * at) for at, x in enumerate(WORDS[n : n + 1 + n % 2])] for n in range(6)]
    command = "run", write("a.slf", slf(*slots)), *models, "--beam", 1000
    rescore(*command, "--to", "jsonl", "--nbest", 1, "-o", "out.jsonl")
    listed = rescore("convert", "out.jsonl", "--to", "text").stdout
    assert rescore(*command).stdout == listed


@pytest.mark.parametrize("command", ["run", "tune"])
def test_a_report_has_true_scores(rescore, write, models, monkeypatch, command):
    def noted(command, about, summary, report, *others):
        explained.append({x.id: x.explanation.searched[-1].models for x in report.utterances})
        return original(command, about, summary, report, *others)

    explained, original, lists = [], page.run_page, random_lists(3, 3)
    monkeypatch.setattr(page, "run_page", noted)
    references = "".join(f"{key} {pairs[0][0]}\n" for key, pairs in lists.items())
    files = write("in.jsonl", jsonl(lists)), "--ref", write("ref", references)
    flags = *models, *WEIGHTS * (command == "run"), "--report", "page.html", "-o", "out"
    rescore(command, *files, *flags)
    monkeypatch.setattr("rescore.pipeline.pipeline.Pipeline.can_score_lazily", False)
    rescore(command, *files, *flags)
    for key, scores in explained[0].items():
        assert scores == pytest.approx(explained[1][key], abs=1e-3)


def test_confidences_and_adaptation_skip_nothing(rescore, models, monkeypatch):
    for module in ("pipeline", "nbest_stage"):
        monkeypatch.setattr(
            f"rescore.pipeline.{module}.score_lazily", lambda *_: pytest.fail("lazy")
        )
    lists = random_lists(4, 1)
    for flags in (["--to", "jsonl"], ["--mbr"], ["--exact"], ["--dynamic"]):
        assert transcripts(rescore, lists, *models, *flags)
    with pytest.raises(pytest.fail.Exception, match="lazy"):
        transcripts(rescore, lists, *models)
