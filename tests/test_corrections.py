"""Arcs that the recogniser did not offer: from a table, and near misses of listed phrases."""

import json
import random
from pathlib import Path

import pytest

from rescore import Rescorer
from rescore.config import Config
from rescore.config.file import read_config
from rescore.lattice.nbest import ListFeatures
from rescore.lattice.utterance import Utterance
from rescore.pipeline.correction.files import (
    Discriminative,
    read_discriminative,
    read_table,
    write_table,
)
from rescore.pipeline.correction.matching import Matcher
from rescore.pipeline.correction.rules import Rule, Table, Transcript
from rescore.pipeline.correction.stage import CORRECTED_PATHS, Corrector, LearnedTables
from tests.test_report import by_id, data_of
from tests.toys import best_by_words, check_invariants, every_path, jsonl, random_lattice, slf

STORED = Path(__file__).resolve().parent / "stored"
RUTH = '{ heard = "ruth", meant = "roof", weight = 0 }'


def table(*rules):
    return "version = 1\nrules = [\n" + "".join(f"  {rule},\n" for rule in rules) + "]\n"


def changed(text, *rules, words=()):
    tokens = text.split()
    return [
        " ".join([*tokens[: x.start], *x.written, *tokens[x.end :]])
        for x in Matcher(Table(rules, words)).corrections(Transcript(tokens))
    ]


@pytest.mark.parametrize(
    ("text", "heard", "meant", "expected"),
    [
        ("show fairs", "fairs", "fares", "show fares"),
        ("SHOW FAIRS", "fairs", "fares", "SHOW FARES"),
        ('He said, "Fairs, please."', "fairs", "fares", 'He said, "Fares, please."'),
        ("Fly to Washington, DC.", "dc", "d c", "Fly to Washington, D C."),
        ("Go to bostin now", "bostin", "Boston", "Go to Boston now"),
        ("Um, show me.", "um", "", "Show me."),
        ("Show me um.", "um", "", "Show me."),
        ("It is round. Trip on it.", "round trip", "roundtrip", None),
    ],
)
def test_case_and_punctuation_survive(text, heard, meant, expected):
    rule = Rule(tuple(heard.split()), tuple(meant.split()))
    assert changed(text, rule) == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("hyphens", "forty-two", "forty two"),
        ("numbers", "42", "forty two"),
        ("letters", "fbi", "f b i"),
        ("split", "roundtrip", "round trip"),
        ("join", "non stop", "nonstop"),
        ("spelling", "atlanter", "atlanta"),
    ],
)
def test_patterns_reach_words_that_no_rule_has(pattern, text, expected):
    words = ["round", "trip", "nonstop", "atlanta"]
    assert changed(text, Rule(pattern=pattern), words=words) == [expected]


def test_a_lattice_gains_just_the_corrected_paths(write):
    path = write("table.toml", table('{ heard = "a", meant = "x y", weight = -0.5 }'))
    config, chance = Config(corrections=path), random.Random(0)
    corrector = Corrector(config, None, LearnedTables.read(config))
    lattices = [random_lattice(chance, ["a", "b", "c"], 3) for _ in range(60)]
    lattices = [each for each in lattices if len(every_path(each)) <= CORRECTED_PATHS]
    assert len(lattices) > 20
    for lattice in lattices:
        grown = corrector.corrected(Utterance("u", lattice), lattice)
        before, after = best_by_words(lattice), best_by_words(grown)
        check_invariants(grown)
        scale, penalty = lattice.weights.lm_scale, lattice.weights.word_penalty
        assert {x: after[x] for x in before} == pytest.approx(before)
        assert {tuple(" ".join(x).replace("x y", "a").split()) for x in after} == before.keys()
        for words, score in before.items():
            whole = tuple(" ".join(words).replace("a", "x y").split())
            gain = words.count("a") * (penalty - 0.5 * scale)
            assert after[whole] == pytest.approx(score + gain, abs=1e-5)


@pytest.mark.parametrize("model", ["lm.bin", "lm.rnn"])
def test_the_models_decide_and_the_report_names_the_rule(rescore, toy, write, model):
    rules = RUTH, '{ heard = "cat", meant = "wall", weight = 0 }'
    lists = write("lists", jsonl({"a-1": [("the cat sat on the ruth", 0)]}))
    flags = "--lm", toy / model, "--corrections", write("table.toml", table(*rules))
    result = rescore("run", lists, *flags, "--report", "page.html")
    assert result.stdout == "a-1 the cat sat on the roof\n"
    assert "corrections: 1" in result.stderr
    assert "nothing to choose" not in result.stderr
    shown = by_id(data_of("page.html"))["a-1"]["corrections"]
    assert shown == [["ruth", "roof", [["ruth → roof", 0]]]]


def test_a_context_adds_its_weight(rescore, toy, write):
    rules = RUTH, '{ heard = "ruth", meant = "roof", before = "a", weight = -99 }'
    lists = write("lists", jsonl({x: [(f"the cat sat on {x} ruth", 0)] for x in ("a", "the")}))
    flags = "--lm", toy / "lm.bin", "--corrections", write("table.toml", table(*rules))
    assert rescore("run", lists, *flags).stdout.split()[6::7] == ["ruth", "roof"]


def test_a_lattice_is_corrected(rescore, toy, write):
    slots = [[(word, -1)] for word in ["the", "cat", "sat", "on", "the"]]
    lattice = write("a.slf", slf(*slots, [("ruth", -1), ("wall", -40)]))
    flags = "--lm", toy / "lm.rnn", "--corrections", write("table.toml", table(RUTH))
    assert rescore("run", lattice, *flags).stdout == "a the cat sat on the roof\n"


def test_times_survive(rescore, toy, write):
    heard = ["the", "cat", "stewed", "it"]
    words = [{"word": x, "start": at, "end": at + 1} for at, x in enumerate(heard)]
    record = {"id": "a", "hypotheses": [{"text": " ".join(heard), "score": 0, "words": words}]}
    rules = table('{ heard = "stewed it", meant = "stood", weight = 0 }')
    flags = "--lm", toy / "lm.bin", "--corrections", write("table.toml", rules), "--to", "ctm"
    lines = rescore("run", write("lists", json.dumps(record)), *flags).stdout.splitlines()
    timed = [(float(x[2]), float(x[3]), x[4]) for x in map(str.split, lines)]
    assert timed == [(0, 1, "the"), (1, 1, "cat"), (2, 2, "stood")]


def test_given_hypotheses_keep_their_places(toy, write):
    rescorer = Rescorer.load(lm=toy / "lm.bin", corrections=write("table.toml", table(RUTH)))
    results = rescorer.rescore([("the cat on", -2), ("the cat sat on the ruth", -1)])
    places = {"the cat sat on the roof": None, "the cat on": 0, "the cat sat on the ruth": 1}
    assert {result.text: result.index for result in results} == places


def test_a_discriminative_model_adds_its_weights(toy, write):
    lists = [("the cat sat", -1.0), ("a cat cat sat", -1.5)]
    model = write("model.toml", '[list]\nbest = 3\n[ngrams]\ncat = 1\n"<s> a" = -0.25\n')
    plain, weighted = (
        {x.index: x.score for x in Rescorer.load(lm=toy / "lm.bin", **more).rescore(lists)}
        for more in ({"lm_scale": 2}, {"lm_scale": 2, "discriminative": model})
    )
    assert [weighted[at] - plain[at] for at in (0, 1)] == pytest.approx([2 * 4, 2 * 1.75])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('{ heard = "a", weight = 1 }', "rule 2 has no meant"),
        ('{ heard = "", meant = "b", weight = 1 }', "heard must be from 1 to 32 words"),
        ('{ heard = "a", meant = "b", weight = nan }', "weight must be a number"),
        ('{ heard = "a", meant = "b", before = "c d", weight = 1 }', "before must be one word"),
        ('{ pattern = "rhyme", weight = 1 }', "pattern must be one of"),
        ('{ heard = "Ruth", meant = "roof", weight = 1 }', "rule 2 repeats an earlier one"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(rescore, write, rule, message):
    error = rescore.fails("info", write("table.toml", table(RUTH, rule)))
    assert "table.toml:4:" in error
    assert message in error


def test_stored_files_open_whole(rescore, tmp_path):
    config = read_config(STORED / "config-5-learned.toml")
    rules = [
        Rule(("mad",), ("mat",), weight=1.5, right=3, seen=4),
        Rule(("mad",), ("mat",), "a", weight=-0.25, seen=1),
        Rule(("um",), (), after="</s>", weight=2.0),
        Rule(pattern="split", weight=-1.0),
    ]
    assert not config.near_misses
    assert read_table(config.corrections) == Table(rules, ["the", "cat"])
    assert read_discriminative(config.discriminative) == Discriminative(
        ListFeatures(0.5, -0.25, 0.125, -1, -2, -0.75, 0.375), {("cat",): 1, ("<s>", "the"): -0.5}
    )
    assert rescore.json("info", config.corrections)["rules"] == 4
    assert rescore.json("info", config.discriminative)["ngrams"] == 2
    write_table(odd := Table(rules, ['a"b', "c\\d", "é"]), tmp_path / "table.toml")
    assert read_table(tmp_path / "table.toml") == odd


@pytest.fixture(scope="module")
def with_names():
    return Rescorer.load(boost=["Sam Altman", "Kubernetes", "Anne Hathaway", "Lyon", "Prometheus"])


@pytest.mark.parametrize(
    ("heard", "expected"),
    [
        ("i spoke to sam altmen today", "i spoke to Sam Altman today"),
        ("We run it on cube are netties.", "We run it on Kubernetes."),
        ("the lion went the other way", "the lion went the other way"),
        (
            "he promised us that sam altman's car would come",
            "he promised us that Sam Altman's car would come",
        ),
    ],
)
def test_near_misses(with_names, heard, expected):
    other = heard.replace(" ", " uh ", 1)
    for hypotheses in ([heard], [(heard, -1.0), (other, -4.0)]):
        assert with_names.rescore(hypotheses)[0].text == expected


def test_a_near_miss_counts_as_a_match(rescore, toy, write):
    lists = write("lists", jsonl({"a": [("the cat sat on sam altmen", 0)]}))
    arguments = "run", lists, "--lm", toy / "lm.bin", "--boost", write("names", "sam altman\n")
    assert rescore.json(*arguments)["unmatched_phrases"] == []
    assert rescore.json(*arguments, "--no-near-misses")["unmatched_phrases"] == ["sam altman"]
