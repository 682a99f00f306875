"""Recipes that judge the sentences of a controllable model."""

import json
from functools import partial
from itertools import product
from pathlib import Path

import pytest

import rescore as package
from rescore.research.recipes.generation import read_generation_recipe
from rescore.research.recipes.judges import Judge, tense_of, write_figures
from tests.test_controllable import STORED, WORDS, is_read, reviews, value_of
from tests.test_fuzzing import ROUNDS, assert_some_are_refused
from tests.test_reproduce import commands  # noqa: F401 (a fixture)


@pytest.mark.parametrize(
    ("sentence", "tense"),
    [
        ("The soup was cold .", "past"),
        ("we never made it", "past"),
        ("i really love it", "present"),
        ("it 's good", "present"),
        ("we wo n't be back", "future"),
        ("did we love it ?", "past"),
        ("great food !", None),
        ("it was good and it is bad", None),
    ],
)
def test_tenses(sentence, tense):
    assert tense_of(sentence.split()) == tense


def test_a_recipes_figures(write):
    drawn = "past\tit was hot .\npresent\tit is hot .\npast\tit is hot .\npresent\tso cold\n"
    write_figures(Judge(), [write("drawn", drawn), write("text", "it  was hot .")], Path("out"))
    figures = {"accuracy": 50, "distinct": 75, "new": 75, "overlap": 25, "overlap by chance": 0}
    assert json.loads(Path("out").read_text()) == figures


def test_the_bundled_recipe_has_a_valid_plan(rescore, write):
    for name in product(("dev", "test"), "01"):
        write("data/yelp/sentiment.{}.{}".format(*name), "the food")
    plan = rescore("reproduce", "hu-yelp", "--data", "data", "--work", "work", "--dry-run").stderr
    assert plan.count(" do     train ") == 3


@pytest.fixture
def recipe(write):
    """Its classifier calls every sentence positive."""
    import transformers

    for value in WORDS["sentiment"]:
        lines = (x for x in reviews(60, 0) if value_of("sentiment", x) == value)
        write(f"{value}.txt", "\n".join(lines))
    sizes = {"vocab_size": 5, "dim": 4, "n_layers": 1, "n_heads": 1, "hidden_dim": 4}
    config = transformers.DistilBertConfig(**sizes, id2label={0: "NEGATIVE", 1: "POSITIVE"})
    classifier = transformers.DistilBertForSequenceClassification(config)
    classifier.classifier.bias.data[1] = 100
    classifier.save_pretrained("judge")
    write("judge/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    return write("recipe.toml", (STORED / "recipe-generation-2.toml").read_text())


@pytest.mark.usefixtures("commands")
def test_a_recipe_prints_its_tables(rescore, recipe):
    command = "reproduce", recipe, "--data", ".", "--work", "work", "--jobs", 1
    printed, results = rescore(*command).stdout, rescore.json(*command)
    assert [row["measured"]["sentiment accuracy"]["value"] for row in results["rows"]] == [50, 50]
    model = Path("work", results["models"]["Wake-sleep"])
    drawn = package.sample(lm=model, vary="tense", count=8, seed=1)
    pairs = [line.split("\t") for line in drawn]
    right = 100 * sum(tense_of(y.split()) == x for x, y in pairs) / len(pairs)
    assert results["rows"][1]["measured"]["tense accuracy"]["value"] == pytest.approx(right)
    assert results["examples"]["tense"][0] == dict(pairs[:2])
    assert "sentiment = positive" in printed
    assert f"| {pairs[0][1]} | {pairs[1][1]} |" in Path("work/recipe.md").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('init = "Autoencoder"', 'init = "Wake-sleep"', "init must be the name of an earlier row"),
        ('name = "Wake-sleep"', 'name = "Wake-sleep"\nx = 1', " row 'Wake-sleep': unknown setting"),
        ('judge = "tense"', 'judge = "mood"', "attribute 'tense': judge must be"),
        ("hidden = 8", "hiden = 8", "cannot train Autoencoder: No such option"),
        ('name = "Wake-sleep"', 'name = "Autoencoder"', "more than one row"),
    ],
)
def test_faults_in_a_recipe(rescore, write, old, new, message):
    for value in WORDS["sentiment"]:
        write(f"{value}.txt", "the food")
    recipe = write("r.toml", (STORED / "recipe-generation-2.toml").read_text().replace(old, new))
    assert message in rescore.fails("reproduce", recipe, "--data", ".", "--work", "work")


def test_a_damaged_recipe_is_read_or_refused(write):
    path = write("recipe.toml", (STORED / "recipe-generation-2.toml").read_text())
    assert_some_are_refused(partial(is_read, read_generation_recipe), path, path, 5 * ROUNDS)
