"""One suite for every kind of language model."""

import random

import numpy as np
import pytest
import torch

from rescore.lm.counts.storage import save_count_model
from rescore.lm.interface import END, Forest, WordTable
from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixing, Mixture, fit_weights
from rescore.lm.names import Pretrained
from rescore.lm.neural.description import Vocabulary
from rescore.lm.neural.embedding import spell
from rescore.lm.neural.linear import has_onednn, linear
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Shape
from rescore.lm.neural.softmax import Outputs
from rescore.lm.neural.storage import load_rnn, save_rnn
from rescore.parallel.executor import WHOLE
from rescore.text.sentences import read_sentences
from rescore.train.corpus import read_corpus
from rescore.train.counts.classes import estimate_with_classes, find_classes
from rescore.train.counts.interpolated import estimate_interpolated
from tests.toys import WORDS

NETWORK_WORDS = ["</s>", "<unk>", *WORDS[3:], *(f"w{n}" for n in range(6500))]
UNSEEN_WORDS = 300
SHAPES = {
    "lstm": Shape("lstm", 2, 20, 80),
    "gru": Shape("gru", 2, 12, 8, softmax="classes"),
    "elman": Shape("elman", 1, 12, 8, tied=False, softmax="flat"),
    "feedforward": Shape("feedforward", 1, 12, 30, window=4, direct=True),
    "linear": Shape("feedforward", 1, 0, 6, softmax="flat", window=1, direct=True),
    "conv": Shape("conv", 3, 12, 8, window=3),
    "char-cnn": Shape("lstm", 1, 12, 8, char_cnn=True),
}


def random_network(shape):
    counts = np.linspace(100, 1, len(NETWORK_WORDS)).astype(int)
    vocabulary = Vocabulary.from_counts(NETWORK_WORDS, counts, min_count=4)
    network = Network(shape, shape.clusters(vocabulary.outputs))
    torch.manual_seed(0)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return RnnModel(network.eval(), vocabulary)


COUNT_FLAGS = {"interpolated": ("--valid", "valid.txt"), "classes": ("--classes", "6")}
WORD_MODELS = ["lm.bin", "lm.arpa", "interpolated", "classes", *SHAPES, "lm.bin+lstm+gru"]


@pytest.fixture(params=[*WORD_MODELS, "subword", "char", "pretrained"])
def mixture(request, toy, rescore):
    if request.param in COUNT_FLAGS and not (toy / request.param).exists():
        flags = [toy / x if x.endswith(".txt") else x for x in COUNT_FLAGS[request.param]]
        rescore("train", request.param, toy / "train.txt", *flags, "-o", toy / request.param)
    if request.param == "pretrained":
        return Mixture([load_model(Pretrained(request.getfixturevalue("tiny_transformer")))])
    if request.param in ("subword", "char"):
        path = request.getfixturevalue("train_toy")(f"{request.param}.rnn", "--unit", request.param)
        return Mixture([load_model(path)])
    names = request.param.split("+")
    models = [random_network(SHAPES[n]) if n in SHAPES else load_model(toy / n) for n in names]
    weights = (1.0,) if len(models) == 1 else (0.2, 0.5, 0.3)
    return Mixture(models, Mixing(weights, unseen_words=UNSEEN_WORDS))


def random_forest(seed, size=60):
    generator, table = random.Random(seed), WordTable()
    words = [END, *table.add([*WORDS, "w5", "w2000", "w5000", "w6499", "unseen"])]
    parent = [generator.randrange(max(node - 5, -1), node) for node in range(size)]
    return Forest(np.array(parent), np.array(generator.choices(words, k=size)), table)


@pytest.mark.parametrize("mixture", WORD_MODELS, indirect=True)
@pytest.mark.parametrize("history", [[], ["the", "cat"], ["unseen", "w6499", "</s>", "w3000"]])
def test_probabilities_sum_to_one(mixture, toy, history):
    known = [
        word
        for word in {*NETWORK_WORDS, *(toy / "train.txt").read_text().split()}
        if mixture.knows(word) and word != "<unk>"
    ]
    unseen = [
        f"unseen{n}" for n in range(max(mixture.vocabulary_sizes) + UNSEEN_WORDS - len(known))
    ]
    table = WordTable()
    word = np.array(table.add([*history, *known, *unseen]))
    parent = np.arange(len(word)).clip(max=len(history)) - 1
    scores = mixture.score(mixture.start(), Forest(parent, word, table))
    assert np.exp(mixture.mix(scores.logp, scores.known)[len(history) :]).sum() == pytest.approx(
        1, abs=1e-4
    )


def test_a_forest_scores_as_its_chains_do(mixture):
    forest = random_forest(0)
    scores = mixture.score(mixture.start(), forest)
    for node in range(len(forest)):
        chain = [node]
        while forest.parent[chain[0]] >= 0:
            chain.insert(0, forest.parent[chain[0]])
        alone = Forest(np.arange(len(chain)) - 1, forest.word[chain], forest.table)
        assert mixture.score(mixture.start(), alone).logp[-1] == pytest.approx(
            scores.logp[node], abs=1e-4
        )
        assert forest.depths()[node] == len(chain) - 1


def test_no_score_depends_on_a_later_word(mixture):
    forest, other = random_forest(3), random_forest(4)
    chains = (
        Forest(np.arange(20) - 1, np.append(forest.word[:12], ending.word[12:20]), forest.table)
        for ending in (forest, other)
    )
    one, two = (mixture.score(mixture.start(), chain).logp for chain in chains)
    assert one[:12] == pytest.approx(two[:12], abs=1e-4)
    assert one[12:] != pytest.approx(two[12:], abs=1e-4)


def test_kept_states_continue_their_histories(mixture):
    forest, cut = random_forest(1), 30
    keep = np.array([50, 31, 59, 31])
    whole = mixture.score(mixture.start(), forest, keep)
    head = Forest(forest.parent[:cut], forest.word[:cut], forest.table)
    kept = mixture.score(mixture.start(), head, np.arange(cut)[::-1].copy()).states
    starts = mixture.start().join([kept.take(np.arange(cut)[::-1].copy())])
    parent = forest.parent[cut:]
    tail = Forest(
        np.where(parent < cut, ~(parent + 1), parent - cut), forest.word[cut:], forest.table
    )
    continued = mixture.score(starts, tail, keep - cut)
    assert continued.logp == pytest.approx(whole.logp[cut:], abs=1e-4)
    assert continued.states.keys().tolist() == whole.states.keys().tolist()
    assert len(set(whole.states.keys().tolist())) > 1


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_scoring_agrees_with_the_training_pass(shape):
    model, table = random_network(shape), WordTable()
    words = ["cat", "w2000", "</s>", "w5000", "dog", "w7"]
    ids = torch.tensor([END, *(model.vocabulary.ids[word] for word in words)])
    spellings = torch.from_numpy(spell(model.vocabulary.words)) if shape.char_cnn else None
    first, state = model.network(ids[:2, None], model.network.blank_state(1), spellings=spellings)
    contexts = torch.cat([first, model.network(ids[2:-1, None], state, spellings=spellings)[0]])
    chain = Forest(np.arange(len(words)) - 1, np.array(table.add(words)), table)
    expected = model.network.logp(contexts, ids[1:]).detach().numpy()
    assert model.score(model.start(), chain).logp[:, 0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize(("half", "tolerance"), [(False, 0), (True, 0.02)])
def test_saving_and_loading_keeps_the_scores(shape, half, tolerance, tmp_path):
    model, forest = random_network(shape), random_forest(2)
    save_rnn(model, tmp_path / "model", half=half)
    loaded = load_rnn(tmp_path / "model")
    assert loaded.score(loaded.start(), forest).logp == pytest.approx(
        model.score(model.start(), forest).logp, abs=tolerance
    )


@pytest.mark.parametrize("family", ["interpolated", "classes"])
def test_saving_and_loading_keeps_a_count_models_scores(family, toy, tmp_path):
    corpus, forest = read_corpus([toy / "train.txt"]), random_forest(2)
    if family == "classes":
        model = estimate_with_classes(corpus, find_classes(corpus, 6), 3)
    else:
        model = estimate_interpolated(corpus, read_sentences(toy / "valid.txt"))
    save_count_model(model, tmp_path / "model")
    before, after = (
        x.score(x.start(), forest).logp for x in (model, load_model(tmp_path / "model"))
    )
    assert after.tolist() == before.tolist()


def test_a_feedforward_network_is_bengios_formula():
    model = random_network(Shape("feedforward", 1, 5, 3, softmax="flat", window=2, direct=True))
    network, table, words = model.network, WordTable(), ["cat", "dog", "w7"]
    ids = torch.tensor([model.vocabulary.ids[word] for word in words])
    x, layer = network.embed(ids[:2]).flatten(), network.cells[0]
    u, w = network.output_embedding.clusters[0].vectors.split([5, 6], 1)
    y = network.softmax.bias + w @ x + u @ torch.tanh(layer.bias + layer.weight @ x)
    chain = Forest(np.arange(3) - 1, np.array(table.add(words)), table)
    logp = model.score(model.start(), chain).logp[-1, 0]
    assert logp == pytest.approx(y.log_softmax(0)[ids[2]].item(), abs=1e-4)


@pytest.mark.parametrize(("name", "inputs"), [("lstm", 1), ("char-cnn", 4)])
def test_only_a_character_cnn_tells_unseen_words_apart(name, inputs):
    model, table = random_network(SHAPES[name]), WordTable(any_case=True)
    unseen = table.add(["zebra", "ZEBRA", "quagga", "ม้าลาย", "x" * 1000])
    forest = Forest(np.r_[[-1] * 5, 0:5], np.array(unseen + table.add(["sat"]) * 5), table)
    after = model.score(model.start(), forest).logp[5:, 0]
    assert after[0] == pytest.approx(after[1], abs=1e-6)
    assert 1 + (np.diff(np.sort(after)) > 1e-5).sum() == inputs


def test_the_fast_product_has_torchs_values_and_gradients():
    torch.manual_seed(0)
    arguments = [torch.randn(size, requires_grad=True) for size in ((77, 96), (130, 96), (130,))]
    ours, theirs = (each(*arguments) for each in (linear, torch.nn.functional.linear))
    gradient = torch.randn_like(ours)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)
    gradients = (torch.autograd.grad(outputs, arguments, gradient) for outputs in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_the_softmax_has_the_values_and_gradients_of_torchs_cross_entropy():
    torch.manual_seed(0)
    arguments = [torch.randn(size, requires_grad=True) for size in ((77, 96), (130, 96), (130,))]
    contexts, vectors, bias = arguments
    choices, gradient = torch.randint(130, (77,)), torch.randn(77)
    ours = Outputs(vectors, bias, 0, WHOLE).logp(contexts, choices)
    logits = contexts @ vectors.T + bias
    theirs = -torch.nn.functional.cross_entropy(logits, choices, reduction="none")
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-5)
    gradients = (torch.autograd.grad(logp, arguments, gradient) for logp in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("rows", [None, torch.arange(77)])
def test_huge_logits_still_give_probabilities(rows):
    torch.manual_seed(0)
    contexts, vectors = torch.randn(77, 1) * 1e10, torch.randn(130, 1)
    choices = (contexts @ vectors.T).argmax(1)
    with torch.no_grad():
        logp = Outputs(vectors, torch.zeros(130), 0, WHOLE).logp(contexts, choices, rows)
    assert logp.tolist() == [0] * 77


def test_mixing_by_hand():
    logp, known = np.log([[0.5, 0.1], [0.2, 0.4]]), np.array([[True, True], [True, False]])

    def mixed(**settings):
        return np.exp(
            Mixing((0.25, 0.75), unseen_words=7, **settings).combine(logp, known, (13, 10))
        )

    assert mixed() == pytest.approx([0.2, 0.25 * 0.2 + 0.75 * 0.4 / 10])
    assert mixed(raw_unk=True) == pytest.approx([0.2, 0.35])
    assert mixed(log_linear=True)[0] == pytest.approx(0.5**0.25 * 0.1**0.75)


@pytest.mark.parametrize("name", ["lm.bin", "lm.arpa", "lm.rnn"])
@pytest.mark.parametrize("part", [0, 0.002, 0.02, 0.5, 0.9])
def test_a_truncated_model_is_one_error(rescore, toy, write, name, part):
    content = (toy / name).read_bytes()
    message = rescore.fails(
        "ppl", toy / "valid.txt", "--lm", write(name, content[: int(part * len(content))])
    )
    assert message.startswith(f"Error: {name}:")
    assert message.count("\n") == 1


def test_exponents_and_right_to_left_weights_by_hand():
    logp, known = np.log([[0.5, 0.1, 0.02]]), np.ones((1, 3), bool)
    mixing = Mixing((0.6, 0.2, 0.2), exponents=(0, -0.3, 0), reversed_columns=(2,))
    expected = (0.75 * 0.5 + 0.25 * 0.1) ** 1.1 * 0.1**-0.3 * 0.02**0.2
    assert np.exp(mixing.combine(logp, known, (9, 9, 9))) == pytest.approx([expected])


def test_the_cache_gains_as_much_under_any_exponents():
    scores = np.log([[0.5, 0.1]]), np.ones((1, 2), bool), (9, 9)
    for exponents in ((), (0.9, 0.9)):
        mixing = Mixing((0.5, 0.5), exponents=exponents, cache_weight=0.2)
        gain = mixing.combine(*scores, np.array([[3.0, 2.0]])) - mixing.combine(*scores)
        assert np.exp(gain) == pytest.approx([(0.85 * 0.3 + 0.1) / 0.3])


def test_em_finds_the_weights_that_made_the_text():
    generator, weights = np.random.default_rng(0), np.array([0.1, 0.3, 0.6])
    models = generator.dirichlet(np.full(30, 0.3), 3)
    text = generator.choice(30, 50_000, p=weights @ models)
    assert fit_weights(np.log(models[:, text])) == pytest.approx(weights, abs=0.02)


def test_mix_beats_other_weights_with_any_vocabularies(rescore, toy, train_toy, write):
    paths = toy / "lm.bin", toy / "lm.rnn", train_toy("char.rnn", "--unit", "char")
    command = toy / "valid.txt", *(part for path in paths for part in ("--lm", path))
    fitted = rescore.json("mix", *command, "-o", "mix.toml")
    stored = rescore.json("ppl", toy / "valid.txt", "--config", "mix.toml")
    assert stored["perplexity"] == pytest.approx(fitted["perplexity"], rel=1e-4)
    for weights in ("1,1,1", "1,8,1", "4,4,1", "0,1,0"):
        assert (
            fitted["perplexity"] < rescore.json("ppl", *command, "--weights", weights)["perplexity"]
        )


@pytest.mark.parametrize("is_training", [False, True])
def test_a_softmax_in_tiles_is_the_plain_one(is_training, monkeypatch):
    monkeypatch.setattr("rescore.lm.neural.softmax._CPU_TILE", (4, 7))
    torch.manual_seed(0)
    inputs = [(30 * torch.randn(size)).requires_grad_() for size in ((10, 5), (23, 5), (23,))]
    contexts, vectors, bias = inputs
    rows, choices = torch.randint(10, (40,)), torch.randint(23, (40,))
    expected = (contexts @ vectors.T + bias).log_softmax(1)[rows, choices]
    with torch.set_grad_enabled(is_training):
        ours = Outputs(vectors, bias, 0, WHOLE).logp(contexts, choices, rows)
    torch.testing.assert_close(ours, expected, atol=2e-3, rtol=0)
    if is_training:
        gradients = (torch.autograd.grad(logp.mean(), inputs) for logp in (ours, expected))
        torch.testing.assert_close(*gradients, atol=1e-2, rtol=0)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_lower_precision_changes_little(rescore, toy, precision):
    if precision == "int8" and not has_onednn():
        pytest.skip("int8 needs an x86 processor")
    command = "ppl", toy / "valid.txt", "--lm", toy / "lm.rnn", "--precision"
    full, lower = (rescore.json(*command, each)["perplexity"] for each in ("fp32", precision))
    assert 0 < abs(lower / full - 1) < 0.005
