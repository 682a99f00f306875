"""Tuning scores cached paths under other weights, and must agree with a run under those."""

from dataclasses import replace
from pathlib import Path

import pytest

from rescore.config import Config
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_paths
from rescore.lattice.utterance import Utterance
from rescore.pipeline.jobs import alone
from rescore.pipeline.pipeline import Pipeline
from rescore.tuning.candidates import Candidates, Group

MODEL = Path(__file__).resolve().parent / "stored" / "ngram-1.bin"
TEXTS = ("the cat saw zorblat", "the dog sat", "the cat sat", "a dog saw zorblatt")


def rescored_with(config):
    lattice = from_nbest([Hypothesis(tuple(x.split()), -at) for at, x in enumerate(TEXTS)])
    pipeline = Pipeline.load(config)
    [rescored] = pipeline.rescore([alone(Utterance("a", lattice))])
    paths = best_paths(rescored.lattice)
    return pipeline, rescored, sorted(paths, key=lambda x: (rescored.lattice.spell(x), x[-1]))


@pytest.mark.parametrize("near_misses", [False, True])
@pytest.mark.parametrize("weight", [2.0, 6.0, 15.0])
def test_candidates_predict_a_run_with_another_boost_weight(write, weight, near_misses):
    names = Path(write("names", "zorblatt\ndog\t3\n"))
    config = Config(models=(MODEL,), lm_scale=0.5, boost=names, near_misses=near_misses)
    pipeline, rescored, paths = rescored_with(config)
    assert (len(paths) > len(TEXTS)) == near_misses
    group = Group.of(rescored, pipeline, paths, [0] * len(paths))
    candidates = Candidates([[group]], pipeline.mixture.vocabulary_sizes)
    new_lm = candidates.lm(pipeline.mixture.mixing)
    predicted = candidates.totals(group.weights, new_lm, weight, cautious=False)

    _, run, paths = rescored_with(replace(config, boost_weight=weight))
    assert predicted == pytest.approx([run.lattice.scores()[path].sum() for path in paths])
