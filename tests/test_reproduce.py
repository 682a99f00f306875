import itertools
import json
import random
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from rescore.cli import main
from rescore.config.file import read_config
from rescore.research.recipes.plan import Plan
from rescore.research.recipes.recipe import read_recipe
from rescore.research.recipes.steps import Data, Execution, Workshop
from rescore.utils import bundled
from tests.toys import jsonl, toy_text

RECIPE = """
version = 1
title = "Toy <b>$x$</b>"
against = "KN2"

[texts.toy]
files = ["train*.txt"]
valid = "valid.txt"
quick_words = 300

[models]
kn2 = { train = "ngram", text = "toy", flags = { order = 2 } }
net = { train = "feedforward", text = "toy", flags = { hidden = 8, embedding = 4, epochs = 2 } }

[measures]
PPL = { beside = "PPL", text = "valid.txt" }
WER = { speech = "speech.jsonl", tune_on = "speech.jsonl", guide = "kn2" }

[[rows]]
name = "KN2"
models = ["kn2"]
published = { PPL = 200 }
curve = "all"
x = 1

[[rows]]
name = "Net | alone"
models = ["net"]
published = { PPL = 150 }
curve = "all"
x = 10

[[rows]]
name = "Both"
models = ["kn2", "net"]
weights = [1, 3]

[[rows]]
name = "First pass"
first_pass = true
"""
COMMAND = "reproduce", "toy.toml", "--data", "data", "--work", "work", "--jobs", 1
STORED = Path(__file__).resolve().parent / "stored"


@pytest.fixture
def recipe(write, toy):
    for name in ("train.txt", "valid.txt"):
        write(f"data/{name}", (toy / name).read_text())
    said = [line for line in toy_text(random.Random(5), 20).splitlines() if line]
    backwards = [" ".join(line.split()[::-1]) for line in said]
    lists = {f"a-{n}": [(backwards[n], -1), (line, -1.5)] for n, line in enumerate(said)}
    write("data/speech.jsonl", jsonl(lists))
    write("data/speech.jsonl.ref.txt", "".join(f"a-{n} {line}\n" for n, line in enumerate(said)))
    return write("toy.toml", RECIPE)


@pytest.fixture
def commands(monkeypatch):
    """Steps run in this process, which is quicker, and are listed."""
    done = []

    def in_process(execution, step):
        done.append(step.label)
        result = CliRunner().invoke(main, execution._workshop.command(step, "cpu"))
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout) if step.has_summary else {}

    monkeypatch.setattr(Execution, "_summary_of_command", in_process)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # steps are not on the main thread
    return done


def test_a_table_holds_what_the_commands_give(rescore, recipe, commands):
    results = rescore.json(*COMMAND)
    kn2, net, both, first_pass = results["rows"]
    models = [x for name in ("kn2", "net") for x in ("--lm", f"work/{results['models'][name]}")]
    mixed = rescore.json("ppl", "data/valid.txt", *models, "--weights", "1,3")["perplexity"]
    assert both["measured"]["PPL"] == pytest.approx(
        {"value": mixed, "change": 100 * (mixed / kn2["measured"]["PPL"]["value"] - 1)}
    )
    assert net["published"] == {"PPL": {"value": 150, "change": -25}}
    assert kn2["measured"]["WER"]["errors"] == 0 < first_pass["measured"]["WER"]["errors"]
    assert first_pass["measured"]["WER"]["p_value"] < 0.01
    tuned = {read_config(path).weights for path in Path("work/steps").glob("tune-*.toml")}
    assert tuned == {(1.0,), (0.0, 1.0), (0.25, 0.75)}
    assert results["seeds"] == {"net": 1}
    assert json.loads(Path("work/toy.json").read_text()) == results
    page = Path("work/toy.md").read_text()
    assert "| System | Published PPL | Measured PPL | Measured WER |" in page
    assert "| Net \\| alone | 150, −25.0% |" in page
    assert page.startswith("# Toy \\<b\\>")
    assert results["checksums"]["valid.txt"] in page
    assert "Toy &lt;b&gt;$x$" in Path("work/toy.svg").read_text()

    def redone():
        commands.clear()
        plan = rescore(*COMMAND).stderr
        return sorted(commands), plan

    assert redone()[0] == []
    recipe.write_text(RECIPE.replace("[1, 3]", "[1, 1]"))
    steps, plan = redone()
    assert len(steps) == 4 == plan.count(" do ")
    assert all("Both" in step for step in steps)
    Path("work", results["models"]["kn2"]).write_text("damaged")
    assert redone()[0] == ["train kn2"]
    Path("data/valid.txt").write_text("the cat sat\n")
    assert "train net" in redone()[0]
    assert "train kn2" not in commands


def test_a_figure_is_redone_when_a_model_behind_its_config_changes(rescore, recipe, commands):
    recipe.write_text(
        RECIPE[: RECIPE.index('[[rows]]\nname = "Net')].replace("curve", "# ").replace("x = 1", "")
    )
    before = rescore.json(*COMMAND)
    model = Path("work", before["models"]["kn2"])
    rescore("train", "ngram", "data/train.txt", "--order", 3, "-o", model)
    workshop = Workshop(Path("work"))
    steps = Plan(read_recipe(recipe), Data(Path("data"), workshop.folder), quick=False).steps
    for step in steps:
        if step.arguments[0] in ("train", "tune"):
            workshop.finish(step, 0, {})
    commands.clear()
    rescore(*COMMAND)
    assert "rescore speech.jsonl with KN2" in commands


def test_a_measures_unit_counts_for_every_row(rescore, recipe, commands):
    recipe.write_text(
        RECIPE.replace('guide = "kn2"', 'guide = "kn2", unit = "char"').replace(
            "weights = [1, 3]", "untuned_flags = { lm-scale = 0.3 }"
        )
    )
    first_pass = rescore.json(*COMMAND, "--quick")["rows"][-1]["measured"]["WER"]
    rescore("convert", "data/speech.jsonl", "--to", "text", "-o", "heard")
    counted = rescore.json("wer", "data/speech.jsonl.ref.txt", "heard", "--unit", "char")
    assert first_pass["value"] == counted["wer"]


def test_a_switch_is_turned_off_by_its_own_flag_and_spares_perplexity(rescore, recipe):
    flags = "flags = { dynamic = false, cautious = false, one-sweep = true, list-size = 2 }"
    recipe.write_text(RECIPE.replace("weights = [1, 3]", flags))
    rescore(*COMMAND, "--dry-run")
    cells = Plan(read_recipe(recipe), Data(Path("data"), Path("work")), quick=False).cells
    assert [x for x in cells["Both", "PPL"].arguments if str(x)[:2] == "--"][2:] == ["--static"]


def test_an_optional_measure_waits_for_its_data(rescore, recipe, write):
    more = 'More = { speech = "more.jsonl", tune_on = "speech.jsonl", optional = true }'
    recipe.write_text(RECIPE.replace("[measures]", f"[measures]\n{more}"))
    shutil.copy("data/speech.jsonl", "data/more.jsonl")
    plan = rescore(*COMMAND, "--dry-run").stderr
    assert "leaving out 'More', as the data lacks 'more.jsonl.ref.txt'" in plan
    assert "on more.jsonl" not in plan
    write("data/more.jsonl.ref.txt", "a-0 the cat\n")
    assert "count the errors of KN2 on more.jsonl" in rescore(*COMMAND, "--dry-run").stderr


def test_a_stored_recipe_of_version_2_keeps_its_optional_measure():
    measures = read_recipe(STORED / "recipe-2.toml").measures
    assert {name: each.optional for name, each in measures.items()} == {"PPL": False, "More": True}


def test_a_quick_run_is_small_and_says_so(rescore, recipe, commands):
    assert "QUICK RUN" in rescore(*COMMAND, "--quick").stdout
    assert "(quick run)" in Path("work/toy-quick.md").read_text()
    assert not any(step.startswith("tune") for step in commands)
    assert 300 <= len(next(Path("work/steps").glob("excerpt-*.txt")).read_text().split()) < 320


def test_a_failed_step_is_one_error_and_the_others_are_kept(rescore, recipe, write):
    recipe.write_text(
        RECIPE[: RECIPE.index("[[rows]]")]
        .replace('text = "valid.txt" }', 'text = "bad.txt" }')
        .replace("WER = ", "# ")
        + '[[rows]]\nname = "KN2"\nmodels = ["kn2"]'
    )
    write("rescore.py", "raise SystemExit('this is not the package')")
    write("data/bad.txt", "a\nb <s> c\n")
    assert "bad.txt:2: <s> or </s>" in rescore.fails(*COMMAND)
    assert "reuse  train kn2" in rescore(*COMMAND, "--dry-run").stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("order = 2", "ordre = 2", "cannot train kn2: No such option"),
        ("order = 2", "order = 99", "cannot train kn2: Invalid value"),
        ("order = 2", 'output = "x"', "flags must be"),
        ('models = ["net"]', 'models = ["nett"]', "models must be a list in which each is one of"),
        ("[1, 3]", "[1]", "row 'Both': give a weight for each model"),
        ("quick_words", "quick", "toy.toml:9: text 'toy': unknown setting 'quick'"),
        ('valid = "valid.txt"', "", "valid must be a string"),
        ('name = "Both"', 'name = "KN2"', "more than one row"),
        ('against = "KN2"', 'against = "KN3"', "toy.toml:4: against must be"),
        ("train*.txt", "missing*", "needs 'missing*' in this folder"),
        ("version = 1", "version = 3", "newer release"),
        ("x = 10", "x = ", "invalid TOML"),
    ],
)
def test_a_faulty_recipe_is_refused_before_any_step(rescore, recipe, old, new, message):
    recipe.write_text(RECIPE.replace(old, new))
    assert message in rescore.fails(*COMMAND)
    assert not list(Path().glob("work/steps/*"))


def test_a_recipe_may_come_from_windows(rescore, recipe):
    plan = rescore(*COMMAND, "--dry-run").stderr
    recipe.write_bytes(("\ufeff" + RECIPE.replace("\n", "\r\n")).encode())
    assert rescore(*COMMAND, "--dry-run").stderr == plan


@pytest.mark.parametrize(
    "name",
    [x.stem for x in sorted(bundled.MODELS.resolve().glob("*.toml")) if not bundled.holds(x)],
)
def test_each_bundled_recipe_has_a_valid_plan(rescore, data, write, tmp_path, name):
    for folder in data.iterdir():
        (tmp_path / folder.name).symlink_to(folder)
    if not (data / "yelp").exists():
        for split, label in itertools.product(("dev", "test"), "01"):
            write(f"yelp/sentiment.{split}.{label}", "the food was cold .\n")
    plan = rescore("reproduce", name, "--data", tmp_path, "--work", "work", "--dry-run").stderr
    assert " do     train " in plan
    assert name in "".join(rescore("reproduce", "--help").stdout.split())


def test_a_stored_work_folder_is_reused(rescore, write, commands):
    shutil.copytree(STORED / "work-1", "work")
    command = "reproduce", STORED / "recipe-1.toml", "--data", STORED, "--work", "work"
    (row,) = rescore.json(*command)["rows"]
    assert commands == []
    assert row["measured"]["PPL"]["value"] == pytest.approx(2.124697)
