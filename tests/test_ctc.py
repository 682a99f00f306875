"""CTC emissions: reading them, the beam search, names, and long recordings."""

import itertools
import json
import pickle
import random
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from rescore import Emissions, InputError, Rescorer
from rescore.decode.ctc import decode, searched
from rescore.decode.ctc_search import Options, Scorers
from rescore.decode.ngram import WordModel
from rescore.decode.phrases import PhraseTrie
from rescore.lattice.cuts import cut_if_long, joined
from rescore.lattice.paths import best_words
from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixture
from tests.toys import LETTERS, best_by_words, check_invariants, random_lattice, spoken, toy_text

EXACT = Options(0.0, 0.0, beam=1e3, width=2000, lattice_beam=1e3, recombines=False)


def collapsed(alignment, tokens):
    text = "".join(tokens[x] for x, _ in itertools.groupby(alignment) if x)
    return tuple(text.replace("|", " ").replace("▁", " ").split())


def unsteered(logp, tokens, options):
    frames = Emissions(logp, tokens).frames
    return searched(frames, frames.greedy(), Scorers(WordModel.of(), PhraseTrie.of({})), options)


def random_logp(seed, frames, tokens):
    return torch.tensor(np.random.default_rng(seed).normal(0, 1.5, (frames, tokens))).log_softmax(1)


@pytest.fixture(scope="module")
def ngram(toy):
    return Rescorer.load(lm=toy / "lm.bin")


@pytest.fixture
def speech(write):
    """A folder of emissions, in which the greedy path has two errors, and its flags."""
    Path("speech").mkdir()
    np.save("speech/a-1.npy", spoken("the c{o/a}t sat"))
    np.save("speech/a-2.npy", spoken("the d{i/o}g sat"))
    write("ref.txt", "a-1 the cat sat\na-2 the dog sat\n")
    return (
        "speech",
        "--tokens",
        write("vocab.json", json.dumps({x: LETTERS.index(x) for x in LETTERS})),
    )


@pytest.mark.parametrize("tokens", [["<blk>", "|", "a", "b"], ["<blk>", "▁a", "▁b", "c"]])
@pytest.mark.parametrize("temperature", [1.0, 1.5])
def test_each_path_sums_all_its_alignments(tokens, temperature):
    for seed in range(5):
        logp, sums = random_logp(seed, seed + 1, len(tokens)).numpy(), defaultdict(float)
        for alignment in itertools.product(range(len(tokens)), repeat=len(logp)):
            odds = np.exp(logp[np.arange(len(logp)), alignment].sum() / temperature)
            sums[collapsed(alignment, tokens)] += odds
        options = EXACT._replace(temperature=temperature)
        lattice = unsteered(logp, tokens, options)
        check_invariants(lattice)
        lattice = lattice.reweighted(word_penalty=0.0)
        expected = {words: temperature * np.log(odds) for words, odds in sums.items()}
        assert best_by_words(lattice) == pytest.approx(expected, abs=1e-4)


def test_scores_are_those_of_ctc_loss(toy):
    tokens, logp = ["<blk>", "▁a", "▁b", "c"], random_logp(0, 12, 4)
    rescorer = Rescorer.load(lm=toy / "lm.bin", lm_scale=0, word_penalty=0, beam=20)
    options = EXACT._replace(beam=25.0, width=20_000, lattice_beam=3.0)
    lattice = unsteered(logp, tokens, options)
    found = best_by_words(lattice.reweighted(word_penalty=0.0))
    assert len(found) > 20
    for words, score in found.items():
        pieces = [x for word in words for x in (f"▁{word[0]}".replace("▁c", "c"), *word[1:])]
        target = torch.tensor([[tokens.index(piece) for piece in pieces]])
        loss = torch.nn.functional.ctc_loss(logp[:, None], target, [12], [len(pieces)], 0, "sum")
        assert score == pytest.approx(-loss.item(), abs=1e-3)
    # Recombining keeps the best of them.
    assert tuple(rescorer.rescore(Emissions(logp, tokens))[0].text.split()) == max(
        found, key=found.get
    )


def test_the_greedy_path_survives_any_pruning(toy):
    model = load_model(toy / "lm.bin")
    scorers = Scorers(WordModel.of(Mixture([model]), model.words), PhraseTrie.of({}))
    tokens = ["<pad>", "|", *"theca"]
    for seed in range(30):
        logp = random_logp(seed, seed, len(tokens))
        frames, greedy = Emissions(logp, tokens).frames, collapsed(logp.argmax(1).tolist(), tokens)
        assert tuple(best_words(frames.greedy())) == greedy
        lattice = decode(
            frames, frames.greedy(), scorers, Options(2.0, -1.0, 4.0, 1 + seed % 4, 1.0)
        )
        check_invariants(lattice)
        assert greedy in best_by_words(lattice)
        assert (np.diff(lattice.times) >= 0).all()


def test_run_corrects_the_greedy_path(rescore, toy, speech):
    models = "--lm", toy / "lm.bin", "--lm", toy / "lm.rnn"
    for flags in (
        models,
        models[:2],
        models[2:],
        ("--lm", toy / "lm.arpa"),
        (*models, "--dynamic"),
    ):
        summary = rescore.json("run", *speech, *flags, "--ref", "ref.txt")
        counts = summary["first_pass"]["errors"], summary["errors"], summary["oracle"]["errors"]
        assert counts == (2, 0, 0)
    timed = rescore("run", *speech, *models, "--mbr", "--to", "ctm", "--frame-shift", 0.04)
    assert timed.stdout.splitlines()[1].split()[2:5] == ["0.320", "0.200", "cat"]
    assert "nothing to choose" not in timed.stderr


def test_tune_convert_and_info(rescore, toy, speech, write):
    flags = "--lm", toy / "lm.bin", "--ref", "ref.txt", "-o", "tuned.toml"
    assert rescore.json("tune", *speech, *flags)["errors"] == 0
    assert rescore("convert", *speech).stdout == "a-1 the cot sat\na-2 the dig sat\n"
    lists = rescore("convert", *speech, "--to", "mikolov", "--nbest", 2).stdout
    assert lists.splitlines()[:2] == ["a-1 the cot sat", "a-1 the cat sat"]
    facts = rescore.json("info", *speech)
    assert (facts["format"], facts["frames"]["total"], facts["blank_column"]) == ("ctc", 44, 0)
    write("ref.txt", "a-1 the cot sat\na-2 the dig sat\n")
    rescore("tune", *speech, *flags)
    assert rescore.json("run", *speech, "--config", "tuned.toml", "--ref", "ref.txt")["errors"] == 0


def test_every_form_of_a_matrix_gives_the_same(ngram):
    logits = torch.tensor(spoken("the c{o/a}t sat"))
    [expected, *_] = ngram.rescore(Emissions(logits.log_softmax(1), LETTERS))
    assert [(x.word, round(x.start, 2), round(x.end, 2)) for x in expected.words][1] == (
        "cat",
        0.16,
        0.26,
    )
    for emissions in (
        Emissions(logits.numpy() + 30, LETTERS),
        Emissions(logits.softmax(1), LETTERS),
        Emissions(logits.bfloat16().requires_grad_()[None], LETTERS),
        Emissions(logits.roll(-1, 1), LETTERS[1:]),
        Emissions(logits.roll(-1, 1), [*LETTERS[1:], "[PAD]"]),
        Emissions(logits, LETTERS[1:], blank=0),
        Emissions(logits, ["_", " ", *LETTERS[2:]], blank="_"),
        Emissions(logits, [*LETTERS, "#0", "#1"]),
    ):
        [result, *_] = ngram.rescore(emissions)
        assert (result.text, result.index) == ("the cat sat", None)
        assert result.score == pytest.approx(expected.score, abs=1e-4)
    assert ngram.rescore(Emissions(logits[:0], LETTERS))[0].text == ""


@pytest.mark.parametrize(
    ("tokens", "text", "expected"),
    [
        (["▁The", "▁c", "ot", "at", "▁sat", ","], "{▁The}{▁c}{ot/at},{▁sat}", "The cat, sat"),
        (["the", "c", "##ot", "##at", "[UNK]"], "{the}{[UNK]}c{##ot/##at}", "the cat"),
        (["▁", "<0xC3>", "<0xA9>", "t"], "▁{<0xC3>}{<0xA9>}t", "ét"),
        (["你", "好"], "你好", "你好"),
    ],
)
def test_subwords(ngram, tokens, text, expected):
    tokens = [*tokens, "<pad>"]
    assert ngram.rescore(Emissions(spoken(text, tokens), tokens))[0].text == expected


def test_untuned_a_doubtful_subword_is_not_dropped(ngram):
    tokens = ["▁the", "▁cat", "▁sat", "▁well", "<pad>"]
    logits = spoken("{▁the}{▁cat}{▁sat}{▁well/<pad>}", tokens)
    logits[-2, -1] = -3
    assert ngram.rescore(Emissions(logits, tokens))[0].text == "the cat sat well"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.T, "transposed"),
        (lambda x: x[:, :-1], "27 columns, but there are 28 tokens"),
        (lambda x: np.hstack([x, x[:, -1:]]), "29 columns for 28 tokens"),
        (lambda x: np.roll(x, -1, 1), r"blank is taken to be column 0 .* column 27 \('z'\)"),
        (lambda x: np.where(np.arange(len(x))[:, None] == 3, np.nan, x), "frame 3 has a NaN"),
        (lambda x: x - np.inf, "frame 0 has no finite"),
        (lambda x: np.stack([x, x]), "one by one"),
        (lambda x: x.argmax(1), "floating-point"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        Emissions(change(spoken("the cat.")), LETTERS)


def test_files_of_emissions(rescore, speech, write):
    matrix, tokens = spoken("cat"), speech[1:]
    np.savez("two.npz", u1=matrix, u2=matrix)
    np.savez_compressed("u3.npz", matrix)
    save_file({"logits": torch.tensor(matrix).bfloat16()}, "u4.safetensors")
    output = rescore("convert", "two.npz", "u3.npz", "u4.safetensors", *tokens).stdout
    assert output == "u1 cat\nu2 cat\nu3 cat\nu4 cat\n"
    assert "give --tokens" in rescore.fails("convert", "speech")
    assert "is no token" in rescore.fails("convert", *speech, "--blank", "<b>")
    for name in ("speech/a-1.npy", "two.npz", "u4.safetensors"):
        cut = write(f"cut{Path(name).suffix}", Path(name).read_bytes()[:-40])
        assert "expected a whole" in rescore.fails("convert", cut, *tokens)


def test_listed_names_enter_in_their_own_casing(toy, ngram):
    emissions = Emissions(spoken("the {c/q}at sat {o/e}n {m/n}ew {f/y}ork the new"), LETTERS)
    assert "qat" not in ngram.rescore(emissions)[0].text
    others = ["".join(x) for x in itertools.islice(itertools.permutations("qwxzjvuo", 6), 10_000)]
    boosted = Rescorer.load(lm=toy / "lm.bin", boost=["Qat", "New York", *others], boost_weight=60)
    assert boosted.rescore(emissions)[0].text == "the Qat sat on New York the new"


@pytest.fixture(scope="module")
def talk():
    """Over a minute of sentences, and their emissions with a doubt in each "cat"."""
    said = [x for x in toy_text(random.Random(3), 60).splitlines() if x and "place" not in x]
    return said, spoken(" .".join(said).replace("cat", "c{o/a}t"))


def test_a_long_matrix_is_cut_as_a_stream_is(toy, talk):
    said, logits = talk
    rescorer = Rescorer.load(lm=[toy / "lm.bin", toy / "lm.rnn"], dynamic=True)
    whole = rescorer.rescore(Emissions(logits, LETTERS))[0]
    assert whole.text == " ".join(said)
    recording, parts = rescorer.recording(), []
    for start in range(0, len(logits), 137):
        parts += recording.feed(Emissions(logits[start : start + 137], LETTERS))
    parts += recording.finish()
    assert len(parts) > 15
    assert [x[:3] for part in parts for x in part.words] == [x[:3] for x in whole.words]
    assert sum(part.score for part in parts) == pytest.approx(whole.score, abs=0.05)
    assert recording.finish() == []
    with pytest.raises(InputError, match="the same tokens"):
        recording.feed(Emissions(logits[:5], LETTERS, frame_shift=0.04))


def test_a_long_lattice_is_cut_and_joined(rescore, toy, talk, speech):
    said, logits = talk
    np.save("talk.npy", logits)
    rescore("convert", "talk.npy", *speech[1:], "--to", "slf", "-o", "talk.slf")
    flags = "--lm", toy / "lm.bin", "--lm", toy / "lm.rnn", "--lm-scale", 1, "--to", "ctm"
    words = [line.split()[4] for line in rescore("run", "talk.slf", *flags).stdout.splitlines()]
    assert words == " ".join(said).split()

    rng = random.Random(0)
    lattice = joined([random_lattice(rng) for _ in range(400)])
    pieces = cut_if_long(lattice)
    check_invariants(again := joined(pieces))
    assert len(pieces) > 2
    assert best_words(again) == best_words(lattice)
    assert again.first_pass.sum() == pytest.approx(lattice.first_pass.sum())


def test_untuned_it_beats_greedy_decoding(rescore, data, write):
    files = sorted((data / "ctc/babble-dev").glob("*.npy"))[:12]
    counting = "--ref", data / "ctc/babble-dev.ref.txt", "--only-present"
    summary = rescore.json("run", *files, "--tokens", data / "ctc/vocab.json", *counting)
    assert summary["errors"] < 0.85 * summary["first_pass"]["errors"]


def test_a_results_words_are_the_same_however_it_is_read(ngram):
    def best():
        return ngram.rescore(Emissions(spoken("the c{o/a}t sat"), LETTERS))[0]

    words = best().words
    assert [word.word for word in words] == ["the", "cat", "sat"]
    assert pickle.loads(pickle.dumps(best())).words == asdict(best())["words"] == words
    assert replace(best(), score=0.0).words == words
    assert best() == best()
