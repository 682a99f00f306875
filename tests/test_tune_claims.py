"""`tune` claims only what the data shows."""

import random
import tomllib
from pathlib import Path

import numpy as np
import pytest

import rescore
from rescore.lm.mixture import Mixing
from rescore.tuning.optimise import Point, carries_over, is_better
from tests.toys import toy_text


@pytest.mark.parametrize("seed", range(4))
def test_one_utterance_moves_no_weight(toy, tmp_path, seed):
    """Whether its reference wants much more of the LM, or none."""
    chance = random.Random(seed)
    fluent = toy_text(chance, 4).split()
    jumbled = chance.sample(fluent, len(fluent))
    texts = [" ".join(x) for x in ((fluent, jumbled) if seed % 2 else (jumbled, fluent))]
    gap, reference = (0.01, texts[0]) if seed > 1 else (200, texts[1])
    lists, config = {"u": [(texts[0], -9), (texts[1], -9 - gap)]}, tmp_path / "c.toml"
    given = {"ref": {"u": reference}, "lm": toy / "lm.bin"}
    tuned = rescore.tune(lists, output=config, **given)
    assert not tuned.is_tuned and tuned.errors == rescore.run(lists, **given).errors
    assert "lm_scale" not in tomllib.loads(Path(config).read_text())


def test_no_gain_in_one_utterance_counts():
    before = np.array([1000, 3, 3, 3])
    assert not is_better(np.array([0, 3, 3, 3]), before)
    assert not carries_over(np.array([0, 3, 3, 3]), before, list("abcd"))


def test_a_small_gain_needs_many_speakers_and_a_large_one_does_not():
    before = np.full(2000, 4)
    small, large = before - (np.arange(2000) % 10 == 0), before - 1
    assert carries_over(small, before, [f"{n // 20}" for n in range(2000)])
    assert not carries_over(small, before, ["one"] * 2000)
    assert carries_over(large, before, ["one"] * 2000)


def test_the_way_from_the_untuned_weights():
    start = Point(Mixing((0.5, 0.5), unseen_words=100), scale=1.0, boost_weight=2.0)
    end = Point(Mixing((1.0, 0.0), unseen_words=10_000, exponents=(0.0, -1.0)), 16.0, bonus=-2.0)
    middle = Mixing((0.75, 0.25), unseen_words=1000, exponents=(0.0, -0.5))
    assert start.toward(end, 0.5) == Point(middle, 4.0, bonus=-1.0, boost_weight=1.0)
    assert start.toward(end, 1.0) == end
