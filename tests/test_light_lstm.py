"""The LSTM that small jobs use, against NumPy and torch."""

import numpy as np
import pytest
import torch
from scipy.special import expit, logsumexp

from rescore.lm.interface import Forest, WordTable
from rescore.lm.model_file import ArrayFile
from rescore.lm.neural.description import KIND, VERSION, Vocabulary
from rescore.lm.neural.kernels import Packed, log_normalisers, lstm_step
from rescore.lm.neural.light import load_light
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Shape
from rescore.lm.neural.storage import load_rnn, save_rnn
from rescore.utils import bundled
from rescore.utils.errors import InputError


@pytest.mark.parametrize("seed", range(30))
def test_a_packed_product_is_numpys(seed):
    random = np.random.default_rng(seed)
    rows, outputs, width = seed % 15, random.integers(1, 200), random.integers(1, 70)
    weight, bias = random.normal(size=(outputs, width)), random.normal(size=outputs)
    inputs, packed = random.normal(size=(width, rows)).T, Packed(weight, bias)
    assert packed(inputs) == pytest.approx(inputs @ weight.T + bias, abs=1e-4)
    assert np.array_equal(packed(inputs[-1:]), packed(inputs)[-1:])
    with pytest.raises(ValueError, match="sizes"):
        packed(np.zeros((1, width + 1)))


@pytest.mark.parametrize("size", [1e-3, 1, 30, 1e8])
def test_the_activations_are_scipys_however_large_their_inputs(size):
    random, sources, words = np.random.default_rng(0), np.array([2, 0, 2]), np.array([1, 1, 0])
    recurrent_terms, input_terms = random.normal(0, size, (2, 3, 4 * 37)).astype(np.float32)
    memories = random.normal(0, 2, (3, 37)).astype(np.float32)
    write, forget, candidate, show = np.split(recurrent_terms[sources] + input_terms[words], 4, 1)
    memory = expit(forget) * memories[sources] + expit(write) * np.tanh(candidate)
    got = lstm_step(recurrent_terms, memories, sources, input_terms, words)
    assert np.array(got) == pytest.approx(
        np.array([expit(show) * np.tanh(memory), memory]), abs=2e-6
    )
    logits = recurrent_terms[:, :99]
    assert log_normalisers(recurrent_terms, logits.max(1), 99) == pytest.approx(
        logsumexp(logits, 1)
    )


def random_network(path, **sizes):
    shape, words = Shape(**{"hidden": 21, "embedding": 70} | sizes), 6000
    network = Network(shape, shape.clusters(words - 100))
    torch.manual_seed(0)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    spellings = ["</s>", "<unk>", *map(str, range(words - 2))]
    save_rnn(RnnModel(network, Vocabulary(spellings, np.full(words, 3), words - 100)), path)
    return path


@pytest.mark.parametrize("softmax", ["adaptive", "classes", "flat", "bundled"])
def test_it_scores_as_torch_does(tmp_path, softmax):
    path = bundled.MODELS / "english.rnn"
    if softmax != "bundled":
        path = random_network(tmp_path / "lm.rnn", softmax=softmax)
    light, usual, table = load_light(path), load_rnn(path), WordTable()
    random, spellings = np.random.default_rng(0), usual.vocabulary.words
    words = table.add(["</s>", "no such word", *spellings[:: len(spellings) // 100]])
    ours, theirs = (model.start().join([model.start()]) for model in (light, usual))
    for nodes in (300, 5, 1, 0):
        parents = np.array([random.integers(-len(ours), node) for node in range(nodes)], int)
        forest, keep = Forest(parents, random.choice(words, nodes), table), np.arange(nodes)[::-2]
        got, expected = light.score(ours, forest, keep), usual.score(theirs, forest, keep)
        assert got.logp == pytest.approx(expected.logp, abs=2e-4)
        assert np.array_equal(got.known, expected.known)
        assert np.array_equal(got.states.keys(), expected.states.keys())
        order = random.permutation(len(keep))
        ours, theirs = (x.states.take(order) for x in (got, expected))


def test_a_spare_core_changes_no_score(tmp_path, monkeypatch):
    model, table = load_light(random_network(tmp_path / "lm.rnn")), WordTable()
    words = np.random.default_rng(0).choice(table.add(map(str, range(0, 6000, 50))), 300)
    forest = Forest(np.arange(300) // 2 - 1, words, table)
    whole = model.score(model.start(), forest).logp
    monkeypatch.setattr("rescore.lm.neural.light._ROWS_AT_ONCE", 7)
    monkeypatch.setattr("rescore.lm.neural.light.allowed_cores", lambda: 2)
    assert np.array_equal(model.score(model.start(), forest).logp, whole)


@pytest.mark.parametrize("sizes", [{"cell": "gru"}, {"layers": 2}, {"tied": False}])
def test_other_networks_are_left_to_torch(tmp_path, sizes):
    assert load_light(random_network(tmp_path / "lm.rnn", **sizes)) is None


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x[1:],
        lambda x: x * np.nan,
        lambda x: x * 1e30,
        lambda x: np.full(x.shape, -np.inf, np.float16),
    ],
)
def test_a_spoilt_weight_is_refused(tmp_path, spoil):
    path, file = random_network(tmp_path / "lm.rnn"), ArrayFile(KIND, VERSION)
    with file.read(path) as (header, arrays):
        del header["crc32"]
    file.write(path, header, arrays | {"projection": spoil(arrays["projection"])})
    with pytest.raises(InputError, match="damaged"):
        load_light(path)
