"""Word confidences: their measure, their calibration, and the outputs that hold them."""

import json
import random
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rescore as library
from rescore.batch.blocks import spoken_order
from rescore.config import Config
from rescore.config.file import read_config
from rescore.formats.collection import Collection
from rescore.formats.format import ReadOptions
from rescore.formats.inputs import read_inputs
from rescore.formats.references import read_references
from rescore.lattice.mbr import arc_posteriors, slot_posteriors
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.metrics.confidence import mark, nce, reliability
from rescore.metrics.evaluation import Evaluation
from rescore.pipeline.confidence.features import features_of
from rescore.pipeline.confidence.model import examples_of, fit, probabilities, regression
from rescore.pipeline.pipeline import Pipeline, Wanted
from rescore.text.comparison import Comparison, English
from rescore.text.reference import Reference
from tests.test_report import by_id, data_of
from tests.toys import jsonl, random_lattice, slf

STORED = Path(__file__).parent / "stored"
NGRAM = "--lm", STORED / "ngram-1.arpa"
LIST = [("the cat sat", -4.0), ("the dog sat", -4.1), ("The cat sat.", -9.0)]


def speech(seed, count):
    """Timed lists and references. Close scores mean a guess, and "on" is nearly always wrong."""
    chance, lines, references = random.Random(seed), [], []
    for number in range(count):
        words = chance.choices(["the", "cat", "dog", "sat", "on"], k=6)
        said = ["a" if word == "on" and chance.random() < 0.9 else word for word in words]
        place, margin = chance.randrange(6), chance.choice([0.1, 8])
        other = [*words[:place], "mat", *words[place + 1 :]]
        said[place] = "mat" if margin < 1 and chance.random() < 0.5 else said[place]
        timed = [{"word": word, "start": at, "end": at + 1} for at, word in enumerate(words)]
        first = {"text": " ".join(words), "score": -5, "words": timed}
        hypotheses = [first, {"text": " ".join(other), "score": -5 - margin}]
        lines.append(json.dumps({"id": f"r{number:03}", "hypotheses": hypotheses}) + "\n")
        references.append(f"r{number:03} {' '.join(said)}\n")
    return "".join(lines), "".join(references)


def test_nce_by_hand():
    assert nce([0.75] * 4, [1, 1, 1, 0]) == pytest.approx(0)
    assert nce([0.75, 0.25], [1, 0]) == pytest.approx(1 + np.log2(0.75))
    assert nce([0.9, 0.9], [1, 1]) is nce([], []) is None
    assert reliability([0.25, 1.0, 0.9], [0, 1, 0]) == [(1, 0.25, 0), (2, 0.95, 0.5)]


@pytest.mark.skipif(not shutil.which("sclite"), reason="needs sclite")
def test_nce_is_sclites(rescore, write):
    """The recogniser's own confidences pass through, 0 and 1 too. Few words make many ties."""
    chance, stm, ctm = random.Random(0), "", ""
    for key in (f"u{number:03}" for number in range(200)):
        said, heard = (chance.choices("abcd", k=chance.randint(1, 9)) for _ in "ab")
        stm += f"{key} 1 s 0 100 {' '.join(said)}\n"
        for at, word in enumerate(heard):
            sure = chance.choice([0, 1, 0.7, round(chance.random(), 3)])
            ctm += f"{key} 1 {at}.0 1.0 {word} {sure}\n"
    lists, references = speech(0, 40)
    segments = re.sub(r"(?m)^(\S+)", r"\1 1 s 0 100", references)
    for heard, said in ((ctm, stm), (lists, segments)):
        flags = "--ref", write("ref.stm", said), "--to", "ctm", "-o", "out.ctm"
        ours = rescore.json("run", write("in", heard), *NGRAM, *flags)["nce"]
        command = "sclite -r ref.stm stm -h out.ctm ctm -o sum stdout"
        table = subprocess.check_output(command.split(), text=True)
        assert f"{ours:.3f}" == re.search(r"Sum/Avg.*\| *(\S+) *\|", table)[1]


def test_each_compared_word_has_the_confidence_of_its_token():
    said = Reference(("u", "s", "21", "cats"))
    marks = mark(said, ["U.S.", "-", "21", "dogs."], Comparison())
    assert (list(marks.token), list(marks.is_correct)) == ([0, 0, 2, 3], [1, 1, 1, 0])
    said = Reference(("the", "last", "21", "cats"))
    marks = mark(said, ["the", "last", "twenty", "one", "dogs"], English())
    assert (marks.token[-1], list(marks.is_correct)) == (4, [1, 1, 1, 0])


def test_posteriors_of_slots_and_arcs():
    texts = {"a b c": 0.5, "a x c": 0.3, "a c": 0.1, "a b c d": 0.1}
    nbest = from_nbest([Hypothesis(text.split(), np.log(x)) for text, x in texts.items()])
    found = slot_posteriors(nbest, lambda part: np.stack([part.scores(), 0 * part.scores()]))
    entries = [f"{x}{nbest.words[y]}" for x, y in zip(found.slot, found.word, strict=True)]
    assert entries == ["1a", "3b", "3x", "5c", "6d"]
    assert np.allclose(found.posterior, [[1, 0.6, 0.3, 1, 0.1], [1, 0.5, 0.25, 1, 0.25]])
    for seed in range(10):
        lattice = random_lattice(random.Random(seed), ["a", "b"])
        scores, paths, whole = lattice.scores(), [[]], []
        while paths:
            path = paths.pop()
            onward = np.flatnonzero(lattice.source == (lattice.target[path[-1]] if path else 0))
            paths += [[*path, arc] for arc in onward]
            whole += [] if len(onward) else [path]
        odds = np.exp([scores[path].sum() for path in whole])
        expected = [odds[[arc in x for x in whole]].sum() for arc in range(len(lattice))]
        assert arc_posteriors(lattice, scores) == pytest.approx(expected / odds.sum())


def test_regression_finds_the_true_weights():
    chance, weights = np.random.default_rng(0), np.array([1.0, -2.0, 0.5, 0.0])
    values = np.c_[np.ones(20_000), chance.normal(0, 1, (20_000, 2)), np.zeros(20_000)]
    is_correct = chance.random(20_000) < probabilities(values, weights)
    found = regression(values, is_correct, np.array([-9.0, 5.0, 0.0, 0.25]))
    assert found == pytest.approx([1.0, -2.0, 0.5, 0.25], abs=0.2)


def test_tune_calibrates_for_new_speech(rescore, write):
    dev, test = ((write(f"{n}", x), "--ref", write(f"{n}.ref", y)) for n, (x, y) in enumerate(
        (speech(1, 150), speech(2, 100))
    ))  # fmt: skip
    tuned = rescore.json("tune", *dev, *NGRAM, "-o", "c.toml", "--report", "tune.html")
    assert list(read_config(Path("c.toml")).calibration) == ["list"]
    assert f"NCE {tuned['nce']:.3f}" in Path("tune.html").read_text()
    command = "run", *test, "--config", "c.toml"
    calibrated = rescore.json(*command, "--to", "jsonl")
    untuned = rescore.json(*command, "--to", "jsonl", "--calibration", "default")
    assert calibrated["nce"] > max(untuned["nce"], 0) + 0.1
    bins = calibrated["reliability"]
    assert abs(sum(x["words"] * (x["confidence"] - x["accuracy"]) for x in bins)) < 0.05 * 600
    assert rescore.json(*command, "--to", "ctm")["nce"] == calibrated["nce"]
    assert "nce" not in rescore.json(*command)

    Path("c.toml").write_text(Path("c.toml").read_text().replace("bias", "bais"))
    assert "calibration must be the table" in rescore.fails(*command)


def test_a_few_words_leave_the_default(rescore, write):
    lists, references = speech(0, 3)
    rescore("tune", write("in", lists), "--ref", write("ref", references), *NGRAM, "-o", "c.toml")
    assert read_config(Path("c.toml")).calibration is None


def test_every_output_has_the_same_confidences(rescore, write):
    lists, flags = write("in", jsonl({"a-1": LIST})), (*NGRAM, "--lm-scale", 0)
    best, other, _ = library.Rescorer.load(lm=NGRAM[1], lm_scale=0).rescore(LIST)
    the, cat, sat = confidences = [word.confidence for word in best.words]
    assert 0.2 < cat < 0.7 < min(the, sat) <= max(the, sat) < 1
    assert [other.words[0].confidence, other.words[2].confidence] == [the, sat]
    assert 0.1 < other.words[1].confidence < 1 - cat

    live = "run", "-", "--from", "jsonl", "--to", "jsonl"
    for command in (("run", lists, "--to", "jsonl"), live):
        written = json.loads(rescore(*command, *flags, stdin=lists.read_text()).stdout)
        words = [{"word": x.word, "confidence": x.confidence} for x in best.words]
        assert written["hypotheses"][0]["words"] == words
    rescore("run", lists, *flags, "--report", "r.html")
    assert by_id(data_of("r.html"))["a-1"]["confidences"] == confidences


def test_case_and_punctuation_are_no_rivals():
    rescorer = library.Rescorer.load(lm=NGRAM[1], lm_scale=0)
    alike, unlike = (
        rescorer.rescore([("the cat sat", -4.0), (text, -4.1)])[0].words[2].confidence
        for text in ("the cat Sat.", "the cat s'at")
    )
    assert alike > unlike + 0.2


def test_mbr_words_off_the_best_path_have_confidences(rescore, write):
    rivals = [("cat", -1.0), ("dog", -1.1), ("dog", -1.1)]
    lattice = write("a.slf", slf([("the", 0)], rivals, [("sat", 0)]))
    text = lattice.read_text()
    lattice.write_text(re.sub(r"(?m)^I=(\d+)", r"I=\1 t=\1", text))
    flags = *NGRAM, "--lm-scale", 0, "--to", "ctm"
    best, safest = (rescore("run", lattice, *flags, *x).stdout.split() for x in ((), ["--mbr"]))
    assert (best[10], safest[10]) == ("cat", "dog")
    assert best[5] == safest[5] and 0.2 < float(safest[11]) < 1 - float(best[11])


def test_a_stored_calibration_keeps_its_meaning(rescore, write):
    flags = "--config", STORED / "config-5-calibration.toml", "--to", "jsonl"
    written = json.loads(rescore("run", write("in", "a-1 the sleeper\n"), *flags).stdout)
    # The odds are e^-1 times the letters squared, and e times more for the last word.
    assert [x["confidence"] for x in written["hypotheses"][0]["words"]] == [0.768, 0.98]


def test_a_correction_does_not_take_the_recognisers_confidence(rescore, write):
    def confidences(weight, own=(0.25, 0.125, 0.75)):
        rule = f'version = 1\nrules = [{{heard = "dog", meant = "cat", weight = {weight}}}]\n'
        words = enumerate(zip(["the", "dog", "sat"], own, strict=True))
        ctm = "".join(f"a 1 {at} 1 {word} {sure}\n" for at, (word, sure) in words)
        flags = "--corrections", write("rules.toml", rule), *NGRAM, "--to", "ctm"
        fields = rescore("run", write("in.ctm", ctm), *flags).stdout.split()
        return dict(zip(fields[4::6], map(float, fields[5::6]), strict=True))

    assert confidences(-100) == {"the": 0.25, "dog": 0.125, "sat": 0.75}
    sure, unsure = confidences(100), confidences(2)
    assert (sure["the"], sure["sat"]) == (0.25, 0.75) and sure["cat"] > unsure["cat"] + 0.05
    assert confidences(100, own=(-3, -40, 0.5)) == confidences(100, own=(1, 1, 1)) != sure


def test_calibrating_corrected_transcripts(write):
    """The rule is right half of the time, and all the other words are right."""
    texts = [f"u{n:02} the {'dog' if n % 3 else 'cap'} sat\n" for n in range(90)]
    said = "".join(x.replace("cap", "cat") if n % 2 else x for n, x in enumerate(texts))
    rules = write("r.toml", 'version = 1\nrules = [{heard = "cap", meant = "cat", weight = 99}]\n')
    collection = Collection(read_inputs([str(write("in", "".join(texts)))], ReadOptions()))
    config = Config(models=NGRAM[1:], corrections=rules)
    jobs = spoken_order(collection, context=True)
    evaluation = Evaluation(read_references(write("ref", said)), Path("ref"), Comparison(), {})
    examples = [
        examples_of(
            features_of(x.utterance, x.lattice), replace(x.utterance, lattice=x.lattice), evaluation
        )
        for x in Pipeline.load(config, None, Wanted.LIKELY_PATHS).rescore(jobs)
    ]
    calibration, _ = fit(examples)
    rescorer = library.Rescorer.load(lm=NGRAM[1], corrections=rules, calibration=calibration)
    corrected, kept = (rescorer.rescore([f"the {x} sat"])[0].words[1] for x in ("cap", "dog"))
    assert (corrected.word, kept.word) == ("cat", "dog")
    assert 0.4 < corrected.confidence < 0.8 and kept.confidence > 0.93


def test_a_run_resumes_with_its_confidences(rescore, write, monkeypatch):
    lists, references = speech(0, 4)
    command = "run", write("in", lists), "--ref", write("ref", references), *NGRAM, "--to", "ctm"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("rescore.api.run.deliver", lambda *_: 1 / 0)
        patch.setattr("rescore.batch.progress._SECONDS_WORTH_KEEPING", 0)
        rescore(*command, "-o", "resumed")
    resumed = rescore(*command, "--json", "-o", "resumed", "--resume")
    assert "4 of 4 utterances are done" in resumed.stderr
    assert resumed.stdout == rescore(*command, "--json", "-o", "unbroken").stdout
    assert Path("resumed").read_text() == Path("unbroken").read_text()
