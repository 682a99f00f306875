"""`learn`, on a made-up recogniser whose mistakes repeat."""

import json
import random
import shutil

import numpy as np
import pytest

import rescore as api
from rescore.config.file import read_config
from rescore.pipeline.correction.files import read_table
from rescore.tuning.learning.folds import ALL, Folds
from rescore.tuning.learning.rules import Pair, confused_phrases, confusions, count_rules
from tests.toys import WORDS, jsonl, toy_text

MISHEARD = {"roof": "ruth", "stood": "stewed it"}


def speech(folder, name, seed, utterances, *, hypotheses=3, misheard=MISHEARD):
    """No hypothesis has a misheard word right. Returns the arguments for it."""
    chance, lists, references = random.Random(seed), {}, []
    for number, said in enumerate(filter(None, toy_text(chance, utterances).splitlines())):
        key, words = f"r{number // 5}-{number}", [misheard.get(x, x) for x in said.split()]
        heard = [words]
        for place in chance.choices(range(len(words)), k=hypotheses - 1):
            heard.append([*words[:place], chance.choice(WORDS), *words[place + 1 :]])
        lists[key] = [(" ".join(text), -0.5 * rank) for rank, text in enumerate(heard)]
        references.append(f"{key} {said}\n")
    (folder / f"{name}.jsonl").write_text(jsonl(lists))
    (folder / f"{name}.ref").write_text("".join(references))
    return folder / f"{name}.jsonl", "--ref", folder / f"{name}.ref"


@pytest.fixture(scope="module")
def learned(rescore, toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    flags = "--lm", toy / "lm.bin", "--jobs", 1, "-o", folder / "my.toml"
    return folder, rescore.json("learn", *speech(folder, "dev", 0, 60), *flags)


def test_new_speech_gets_below_the_oracle_of_its_lists(rescore, toy, learned):
    folder, summary = learned
    assert summary["parts"]["corrections"]["is_kept"]
    assert summary["parts"]["corrections"]["gain"] > 0
    assert (
        summary["oracle"]["wer"]
        <= summary["wer"]
        <= summary["cross_validated_wer"]
        < summary["tuned_wer"]
    )
    after = rescore.json("run", *speech(folder, "test", 1, 40), "--config", folder / "my.toml")
    plain = rescore.json("run", *speech(folder, "test", 1, 40), "--lm", toy / "lm.bin")
    assert after["errors"] == after["oracle"]["errors"] == 0 < plain["oracle"]["errors"]


def test_the_table_has_the_mistakes_and_their_counts(learned):
    folder, _ = learned
    rules = {str(rule): rule for rule in read_table(folder / "my.corrections.toml").rules}
    assert rules["ruth → roof"].right == (folder / "dev.ref").read_text().count("roof")
    assert rules["stewed it → stood"].seen == (folder / "dev.ref").read_text().count("stood")


def test_only_the_parts_that_help_are_saved(learned):
    folder, summary = learned
    saved = {path.name.split(".")[1] for path in folder.glob("my.*.*")}
    kept = {name for name, part in summary["parts"].items() if part["is_kept"]}
    assert saved == {*kept, "history"}
    assert all(part["is_kept"] == (part["gain"] > 0) for part in summary["parts"].values())


def test_lone_transcripts_are_enough(toy, tmp_path):
    lists, _, references = speech(tmp_path, "dev", 2, 60, hypotheses=1)
    config = tmp_path / "my.toml"
    api.learn(lists, ref=references, lm=toy / "lm.bin", output=config, parts=["corrections"])
    best = api.Rescorer.load(config).rescore(["The cat stewed it on the Ruth."])[0]
    assert best.text == "The cat stood on the Roof."


def test_mistakes_that_never_repeat_teach_nothing(rescore, toy, tmp_path):
    """Each part would be perfect on the utterances that trained it."""
    lists = {f"r{n}-0": [(f"the {x * n}y sat", 0) for x in "xz"] for n in range(50)}
    (tmp_path / "lists").write_text(jsonl(lists))
    (tmp_path / "ref").write_text("".join(f"r{n}-0 the {'q' * n}u sat\n" for n in range(50)))
    flags = "--lm", toy / "lm.bin", "--jobs", 1, "-o", tmp_path / "my.toml", "--json"
    result = rescore("learn", tmp_path / "lists", "--ref", tmp_path / "ref", *flags)
    summary = json.loads(result.stdout)
    assert summary["errors"] == 50
    assert not any(part["is_kept"] for part in summary["parts"].values())
    assert "no weighted part helped" in result.stderr


def test_a_fit_is_without_the_text_and_the_models_that_hold_its_references(learned, toy, write):
    folder, first = learned
    arguments = {"ref": folder / "dev.ref", "lm": toy / "lm.bin", "output": "again.toml"}
    again = api.learn(
        folder / "dev.jsonl", config=folder / "my.toml", text=folder / "dev.ref", **arguments
    )
    assert again.tuned_wer > first["wer"] + 1
    assert (again.learned.recordings, again.learned.replaced) == (first["recordings"],) * 2


def test_a_small_day_keeps_the_weights_and_the_rules_of_a_large_one(learned, tmp_path):
    folder = shutil.copytree(learned[0], tmp_path, dirs_exist_ok=True)
    before, rules = (
        read_config(folder / "my.toml"),
        read_table(folder / "my.corrections.toml").rules,
    )
    api.learn({"x": ["the zeebrah sat"]}, ref={"x": "the zebra sat"}, output=folder / "my.toml")
    assert read_config(folder / "my.toml") == before
    after = read_table(folder / "my.corrections.toml").rules
    assert [str(x) for x in after if x not in rules] == ["zeebrah → zebra"]
    assert any(x.weight is not None for x in rules) and set(rules) < set(after)


def test_outputs_beside_the_config_are_checked(rescore, write):
    arguments = "learn", write("lists", jsonl({"a": [("a", 0)]})), "--ref"
    references = write("my.corrections.toml", "a a\n")
    assert "would replace this" in rescore.fails(*arguments, references, "-o", "my.toml")
    assert "must name a file" in rescore.fails(*arguments, references, "-o", "-")


def test_a_fold_is_taught_neither_its_recordings_nor_its_prompts():
    prompt = ["please", "call", "stella", "and", "ask", "her", "to", "bring", "these", "things"]
    references = {0: prompt, 1: ["yes"], 2: prompt, 3: ["yes"], 4: ["no"]}
    folds = Folds(references, dict(enumerate("aabbc")))
    assert [at for at in references if folds.trains(at, folds.of[0])] == [3, 4]
    assert all(folds.trains(at, ALL) for at in references)


@pytest.mark.parametrize(
    ("heard", "meant", "expected"),
    [
        ("to dc", "to d c", {(1, 2, "d c")}),
        ("a b c", "a c", {(1, 2, "")}),
        ("a c", "a b c", {(0, 1, "a b"), (1, 2, "b c")}),
        ("dc tomorow", "d c tomorrow", {(0, 2, "d c tomorrow"), (0, 1, "d c"), (1, 2, "tomorrow")}),
    ],
)
def test_confusions(heard, meant, expected):
    found = confusions(tuple(heard.split()), tuple(meant.split()))
    assert {(start, end, " ".join(words)) for start, end, words in found} == expected


def test_the_counts_without_a_fold_are_those_of_the_others():
    chance = random.Random(0)

    def words():
        return tuple(chance.choices("abcd", k=chance.randrange(6)))

    pairs = [Pair([words(), words()], words()) for _ in range(60)]
    phrases = confused_phrases(pairs)
    whole, own, others = (count_rules(x, phrases) for x in (pairs, pairs[:20], pairs[20:]))
    assert whole - own == others
    assert all(np.less_equal(n, whole.of_all.seen[x]) for (x, _), n in whole.of_all.right.items())
