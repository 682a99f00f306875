import json
import math
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import rescore as package
from rescore import InputError, Rescorer
from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixture
from tests.toys import jsonl, sentence_logp, slf, toy_speech

ROOT = Path(__file__).parent.parent
PAIRS = [("the cat the sat", -1.0), ("the cat sat", -1.5), ("the cat the sat", -0.5)]


@pytest.fixture(scope="module")
def rescorer(toy):
    return Rescorer.load(lm=[toy / "lm.bin", toy / "lm.rnn"], dynamic=True)


def run_examples(page):
    """The page's Python, from top to bottom. Returns the names that it defines."""
    names = {}
    for code in re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs" / page).read_text()):
        exec(code, names)
    return names


def records_of(lists):
    return [json.loads(line) for line in lists.splitlines()]


def same_ranking(results, record):
    assert [x.text for x in results] == [x["text"] for x in record["hypotheses"]]
    expected = [x["score"] for x in record["hypotheses"]]
    assert [x.score for x in results] == pytest.approx(expected, abs=1e-3)


def test_the_manual_runs_without_side_effects(monkeypatch, capfd):
    def settings():
        switches = torch.is_grad_enabled(), torch.backends.cuda.matmul.allow_tf32
        return torch.get_num_threads(), torch.get_rng_state().tolist(), switches

    monkeypatch.chdir(ROOT)
    before = settings()
    assert run_examples("python.md")["best"].text == "she opened the door and went in"
    assert settings() == before
    assert capfd.readouterr() == ("", "")


def test_importing_is_light_and_warnings_are_not_printed():
    code = (
        "import logging, sys, rescore; assert not {'numpy', 'torch'} & set(sys.modules);"
        "rescore.Rescorer; logging.getLogger('rescore.pipeline').warning('unasked')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, b"")
    assert all(hasattr(package, name) and name in dir(package) for name in package.__all__)


def test_results_carry_each_score(toy):
    results = Rescorer.load(lm=[toy / "lm.bin", toy / "lm.rnn"], cautious=False).rescore(PAIRS)
    assert [x.index for x in results] == [1, 2, 0]
    for result in results:
        words = result.text.split()
        assert (result.text, result.first_pass_score) == PAIRS[result.index]
        for name, score in result.model_scores.items():
            alone = Mixture([load_model(toy / name)])
            assert score == pytest.approx(sentence_logp(alone, words), abs=1e-3)
        total = result.first_pass_score + 0.5 * result.lm_score - 0.5 * len(words)
        assert result.score == pytest.approx(total)
        odds = [math.exp(x.score - result.score) for x in results]
        assert result.confidence == pytest.approx(1 / sum(odds))


def test_places_survive_boosting_and_punctuation(toy, write):
    rescorer = Rescorer.load(lm=toy / "lm.bin", boost=write("names", "the dog\n"), boost_weight=20)
    texts = ["The cat-sat.", "", "the dog [noise] sat", "The cat-sat.", "the dog"]
    results = rescorer.rescore(texts)
    assert sorted((x.index, x.text) for x in results) == list(enumerate(texts))
    assert results[0].text == "the dog [noise] sat"


def test_every_form_of_score(rescorer):
    expected = rescorer.rescore([("a cat", 0.0), ("the cat sat", -1.0)])
    averaged = {"text": "the cat sat", "average_score": np.float32(-0.25), "tokens": np.int64(4)}
    for hypotheses in (
        ["a cat", "the cat sat"],
        [{"text": "a cat"}, {"text": "the cat sat", "score": None}],
        zip(np.array(["a cat", "the cat sat"]), torch.tensor([0.0, -1.0]), strict=True),
        [["a cat", 0], averaged],
    ):
        assert rescorer.rescore(hypotheses) == expected
    assert [x.text for x in rescorer.rescore([])] == [""]


def test_acoustic_scores_get_a_hybrid_scale(rescorer):
    best = rescorer.rescore([("the cat the sat", -900.0), ("the cat sat", -915.0)])[0]
    assert (best.text, best.score) == ("the cat sat", pytest.approx(-915 + 10 * best.lm_score))


def test_a_batch_is_a_loop(rescorer, write):
    lattice = write("a.slf", slf([("the", -1)], [("cat", -2), ("on", -1)], [("sat", -1)]))
    batch = [PAIRS, lattice, [], PAIRS]
    found = rescorer.rescore_batch(batch)
    for results, alone in zip(found, map(rescorer.rescore, batch), strict=True):
        same_ranking(results, {"hypotheses": list(map(vars, alone))})
    assert (found[1][0].text, found[1][0].index) == ("the cat sat", None)
    assert rescorer.rescore_batch([]) == []


@pytest.mark.parametrize("kind", ["static", "no context", "dynamic", "pretrained"])
def test_files_and_recordings_agree_with_the_command(rescore, toy, write, request, kind):
    models = [toy / "lm.bin", toy / "lm.rnn"]
    if kind == "pretrained":
        models[1] = f"hf:{request.getfixturevalue('tiny_transformer')}"
    settings = {
        "no context": "context = false",
        "dynamic": "dynamic = true\nadapt_text = 'notes'",
    }.get(kind, "")
    write("notes", "The bird stood on a roof.")
    config = write("c.toml", settings + "".join(f"\n[[models]]\npath = '{x}'" for x in models))
    lists = write("in.jsonl", toy_speech(random.Random(0), [5, 3])[0])
    expected = records_of(rescore("run", lists, "--config", config, "--to", "jsonl").stdout)

    capfd = request.getfixturevalue("capfd")
    rescorer = Rescorer.load(config)
    by_id, recordings = rescorer.rescore_file(lists), {}
    for given, record in zip(records_of(lists.read_text()), expected, strict=True):
        recording = recordings.setdefault(given["id"][:2], rescorer.recording())
        with pytest.raises(InputError):
            recording.rescore([("the dog", None), ("a dog", 1)])
        same_ranking(recording.rescore(given["hypotheses"]), record)
        same_ranking(by_id[given["id"]], record)
    assert capfd.readouterr() == ("", "")


def test_recordings_in_threads_leave_each_other_alone(rescorer):
    def listen(seed):
        recording, records = rescorer.recording(), toy_speech(random.Random(seed), [15])[0]
        return [recording.rescore(record["hypotheses"]) for record in records_of(records)]

    before, in_turn = rescorer.rescore(PAIRS), list(map(listen, range(3)))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(listen, range(3))) == in_turn
    assert rescorer.rescore(PAIRS) == before


def test_kaldi_lattices(rescore, toy, write):
    source = write("a.slf", slf([("the", -1)], [("cat", -2), ("on", -1)], [("sat", -1)]))
    rescore("convert", source, "--to", "kaldi", "-o", "lat.ark", "--write-words", "words.txt")
    rescorer = Rescorer.load(lm=toy / "lm.bin", words="words.txt")
    assert rescorer.rescore_file("lat.ark", "KALDI")["a"][0].text == "the cat sat"


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        ("the cat", "not the string 'the cat'"),
        (None, "must be a list, not None"),
        ({"the cat": -1}, "must be a list"),
        ([7], "hypotheses[0] must be a text, a (text, score) or a dict"),
        ([(-1.0, "a")], "hypotheses[0].text must be a string"),
        ([("a", "-1")], "hypotheses[0].score must be a number"),
        ([("a", -math.inf)], "must be a finite number"),
        ([("a", np.zeros(3))], "must be a number"),
        ([("a", -1), "b"], "hypotheses[1] has no 'score'"),
        ([{"text": "a", "logprob": -1}], "hypotheses[0] has no 'score'"),
        ([{"text": "a", "average_score": -1}], "has no 'tokens'"),
        ([{"text": "a", "average_score": -1, "tokens": 1.5}], "tokens must be a count"),
        (["a\ud800"], "no character"),
        (Path("absent.slf"), "No such file"),
        (Path("ark:touch made |"), "No such file"),
        (Path("two.jsonl"), "several utterances"),
    ],
)
def test_bad_hypotheses(rescorer, write, hypotheses, message):
    write("two.jsonl", jsonl({"a": PAIRS, "b": PAIRS}))
    with pytest.raises(InputError, match=re.escape(message)):
        rescorer.rescore(hypotheses)
    with pytest.raises(InputError, match=re.escape(message.replace("hypotheses", "batch[1]"))):
        rescorer.rescore_batch([PAIRS, hypotheses])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": "absent.toml"}, "absent.toml: No such file"),
        ({"config": 3}, "config must be a path"),
        ({"lm": ["a\0"]}, "lm must be a path"),
        ({"lm": 3}, "lm must be a list"),
        ({"lm": "absent:x"}, "no installed plugin is named absent"),
        ({"lm": "x" * 300}, "too long"),
        ({"device": "tpu"}, "device must be"),
        ({"lm_scale": math.nan}, "lm_scale must be a number"),
        ({"dynamic": "yes"}, "dynamic must be true or false"),
        ({"lm_weight": 1}, "unknown setting 'lm_weight'"),
    ],
)
def test_bad_arguments_of_load(arguments, message):
    with pytest.raises(InputError, match=message):
        Rescorer.load(**arguments)
