"""What the pipeline adds to a path's score stays in named columns until it is written."""

import json

import numpy as np
import pytest

from rescore.config import Config
from rescore.lattice.cuts import cut_nodes, joined, split_at
from rescore.lattice.lattice import Column, Weights
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.utterance import Utterance
from rescore.pipeline.jobs import alone
from rescore.pipeline.pipeline import Pipeline

TABLE = 'version = 1\nrules = [{ heard = "sat", meant = "ran", weight = 1.5 }]\n'


def test_a_correction_and_a_boost_leave_the_graph_score_alone(write, toy):
    config = Config(
        models=(toy / "lm.bin",),
        lm_scale=1.0,
        boost=write("names.txt", "Zorblat"),
        corrections=write("table.toml", TABLE),
    )
    nbest = from_nbest([Hypothesis(["the", "zorblat", "sat"], -1.0, graph=-0.25)])
    [result] = Pipeline.load(config).rescore([alone(Utterance("a", nbest), 0)])
    assert set(result.lattice.graph) == {0.0, -0.25}
    assert set(result.lattice.columns[Column.CORRECTION]) == {0.0, 1.5}
    assert result.lattice.columns[Column.BOOST][result.best_path].sum() > 0


def test_a_written_lattice_has_the_same_totals(rescore, write, toy):
    hypotheses = [{"text": "the cat sat", "score": -1}, {"text": "the zorblat sat", "score": -2}]
    lists = write("a.jsonl", json.dumps({"id": "a", "hypotheses": hypotheses}))
    flags = "--lm", toy / "lm.bin", "--boost", write("names.txt", "Zorblat")
    rescore("run", lists, *flags, "--to", "slf", "-o", "out")
    direct = json.loads(rescore("run", lists, *flags, "--to", "jsonl").stdout)["hypotheses"]
    stored = json.loads(rescore("convert", "out", "--to", "jsonl").stdout)
    totals = {
        each["text"]: each["score"]
        + stored["lm_scale"] * each["lm_score"]
        + stored["word_penalty"] * 3
        for each in stored["hypotheses"]
    }
    assert totals == pytest.approx({each["text"]: each["score"] for each in direct}, abs=1e-3)


def test_cutting_and_joining_keeps_each_column():
    path = from_nbest([Hypothesis(list("abcd"))], Weights(2.0))
    path = path.with_column(Column.BOOST, np.arange(5.0))
    first, second = split_at(path, cut_nodes(path)[[1]])
    whole = joined([first, second.with_column(Column.UNTUNED, np.ones(len(second)))])
    assert whole.column(Column.BOOST).tolist() == [0, 1, 0, 2, 3, 4]
    assert whole.scores().sum() == 2 * (10 + 3)
