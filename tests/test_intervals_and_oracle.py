"""Intervals claim no more than the utterances show, and an oracle is never worse than a result."""

import random
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import rescore as library
from rescore.metrics import significance
from rescore.metrics.significance import paired_test, wer_interval
from rescore.metrics.wer import WordErrors

LM = Path(__file__).parent / "stored/ngram-1.arpa"


@pytest.mark.parametrize("others", ["", "\nempty"])
def test_one_utterance_has_no_interval_and_no_test(rescore, write, others):
    ref, hyp = write("ref", f"u we met at noon{others}"), write("hyp", f"u we met at moon{others}")
    for command in (("wer", ref, hyp, "--against", ref), ("run", hyp, "--ref", ref, "--lm", LM)):
        summary = rescore.json(*command)
        assert summary["wer"] == 25
        assert summary["interval"] is summary["paired"]["interval"] is None
        assert summary["paired"]["p_value"] is None
        shown = rescore(*command, "--report", "r.html").output, Path("r.html").read_text()
        for text in shown:
            assert "25.00" in text and "untested" in text
            assert "25.00 to" not in text and "p = " not in text


def test_utterances_with_one_rate_do_not_make_it_certain():
    low, high = wer_interval([WordErrors(1, words=10)] * 2)
    assert low < 3 and high > 30
    assert wer_interval([WordErrors(words=50)] * 2) == pytest.approx((0, 3.84), abs=0.01)
    low, high = paired_test([WordErrors(words=10)] * 2, [WordErrors(1, words=10)] * 2).interval
    assert low < 0 < high


@pytest.mark.parametrize("count", [2, 4, 10])
def test_the_interval_of_a_few_utterances_holds_the_true_rate(count, monkeypatch):
    monkeypatch.setattr(significance, "_RESAMPLES", 400)
    generator, held = np.random.default_rng(count), []
    for _ in range(200):
        words = generator.integers(20, 200, count)
        errors = generator.binomial(words, generator.beta(4, 16, count))
        low, high = wer_interval(
            [WordErrors(x, words=y) for x, y in zip(errors, words, strict=True)]
        )
        held.append(low <= 20 <= high)
    assert np.mean(held) > 0.9


def test_the_order_of_the_utterances_leaves_the_interval_as_it_is():
    utterances = [WordErrors(words % 7, words=words) for words in range(10, 50)]
    assert wer_interval(utterances) == wer_interval(utterances[::-1])


def test_the_series_for_students_t():
    freedom = np.array([1, 1.5, 2, 3, 10, 1000])
    found = np.polyval(significance._STUDENT, 1 / freedom)
    assert found == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.03)


@pytest.mark.parametrize("stage", [{"corrections": "c.toml"}, {"boost": "names"}, {"mbr": True}])
def test_no_stage_beats_the_oracle(write, stage):
    write(
        "c.toml",
        'version = 1\nrules = [{ heard = "cubernetes", meant = "kubernetes", weight = 50 }]',
    )
    write("names", "kubernetes")
    chance = random.Random(0)
    for _ in range(3):
        words = [*chance.choices(["the", "cat", "sat"], k=4), "kubernetes"]
        texts = [
            " ".join([*words[:at], "dog", *words[at + 1 : 4], "cubernetes"]) for at in range(4)
        ]
        lists = {"u": [(text, -0.01 * at) for at, text in enumerate(texts)]}
        result = library.run(lists, ref={"u": " ".join(words)}, lm=LM, lm_scale=0.001, **stage)
        assert result.oracle.errors <= result.errors < result.first_pass.errors
