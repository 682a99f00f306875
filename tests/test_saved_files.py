"""What `tune` and `learn` save beside a config loses nothing of the user's, and is supported."""

import itertools
import random
import tomllib
from pathlib import Path

import pytest

import rescore as api
from rescore.config.file import read_config
from rescore.lm.interface import END
from rescore.pipeline.correction.files import read_discriminative, read_table, write_table
from rescore.pipeline.correction.matching import PATTERNS, Patterns
from rescore.pipeline.correction.rules import Rule, Table, plain
from rescore.text.comparison import Comparison
from rescore.train.corpus import read_corpus
from rescore.train.domain import without_references
from rescore.tuning.learning.edits import Edits
from rescore.tuning.learning.rules import (
    Pair,
    RuleMaker,
    confused_phrases,
    count_rules,
    spellings_of,
)
from tests.test_learning import speech

LM = Path(__file__).parent / "stored/ngram-1.arpa"
BY_HAND = 'version = 1\n# by hand\nrules = [{ heard = "foo", meant = "C# bar", weight = 5 }]\n'


def learn_again(part, path, learned):
    edits = Edits(part)
    if path.exists():
        edits.add(path)
    edits.write(edits.entries_of(learned), path)


@pytest.mark.parametrize("seed", range(5))
def test_edits_outlast_any_number_of_learnings(tmp_path, seed):
    chance, path, new = random.Random(seed), tmp_path / "table.toml", tmp_path / "new.toml"
    own, deleted, comments = {}, set(), []
    for turn in range(5):
        learned = {f"w{n}": chance.randint(1, 99) / 10 for n in chance.sample(range(16), 12)}
        write_table(Table([Rule((x,), ("#y",), weight=y, seen=1) for x, y in learned.items()]), new)
        learn_again("corrections", path, new)
        found = {rule.heard[0]: rule.weight for rule in read_table(path).rules}
        assert (
            found.items() >= ({x: y for x, y in learned.items() if x not in deleted} | own).items()
        )
        assert found.keys().isdisjoint(deleted)
        assert found.keys() <= {*learned, *own, *(word for word, _ in comments)}
        lines = path.read_text().split("\n")
        for word, comment in comments:
            (at,) = (at for at, line in enumerate(lines) if line.endswith(comment))
            assert f'"{word}"' in lines[at + lines[at].startswith("#")]

        untouched = sorted(found.keys() - {*own, *(word for word, _ in comments)})
        gone, changed, below, beside = chance.sample([*untouched, *"abcd"], 4)
        for at, line in enumerate(lines):
            if f'"{gone}"' in line:
                lines[at] = ""
                deleted.add(gone)
            elif f'"{changed}"' in line:
                lines[at], own[changed] = line.replace(f"= {found[changed]},", "= -7,"), -7
            elif f'"{below}"' in line:
                lines[at] = f"# it's \"{turn}\n{line}"
                comments.append((below, f"# it's \"{turn}"))
            elif f'"{beside}"' in line:
                lines[at] += f" # beside {turn}"
                comments.append((beside, f"# beside {turn}"))
        added, own[f"n{turn}"] = f'{{ heard = "n{turn}", meant = "z", weight = 2 }},', 2
        lines.insert(lines.index("]"), added)
        path.write_text("\n".join(lines), newline=chance.choice(["\n", "\r\n"]))


def test_edited_words_and_ngrams_stay(write):
    path, new = (
        Path("d.toml"),
        write("new.toml", '[list]\nbest = 1\n[ngrams]\n"a b" = 1\nc = 2\nd = 3'),
    )
    learn_again("discriminative", path, new)
    path.write_text(path.read_text().replace("c = 2", "c = 9  # mine").replace("d = 3", "e = 4"))
    learn_again("discriminative", path, write("new.toml", '[ngrams]\n"a b" = 5\nc = 6\nd = 7'))
    assert read_discriminative(path).ngrams == {("a", "b"): 5, ("c",): 9, ("e",): 4}
    assert "c = 9  # mine" in path.read_text()

    path = Path("t.toml")
    learn_again("corrections", path, write("new.toml", 'rules = []\nwords = "old typo"'))
    path.write_text(path.read_text().replace("old typo", "old Carla"))
    learn_again("corrections", path, write("new.toml", 'rules = []\nwords = "new typo"'))
    assert read_table(path).words == ["Carla", "new"]


@pytest.mark.parametrize(("count", "name"), [(60, "l.corrections.toml"), (5, "mine.toml")])
def test_learn_takes_in_a_table_that_was_written_by_hand(toy, write, count, name):
    lists, _, ref = speech(Path(), "dev", 2, count, hypotheses=1)
    earlier = {"models": [{"path": str(toy / "lm.bin")}]}
    earlier |= {"corrections": name} if write(name, BY_HAND).stem == "mine" else {}
    api.learn(lists, ref=ref, config=earlier, output="l.toml", parts=["corrections"])
    table = read_config(Path("l.toml")).corrections
    rules = list(map(str, read_table(table).rules))
    assert rules[0] == "foo → C# bar" and ("ruth → roof" in rules) == (count > 50)
    assert table.read_text().count("# by hand") == 1


def test_tune_replaces_only_files_that_it_wrote(write):
    def tune(word):
        lists = {"u": [("a cat", 0), ("the cat", -1)]}
        api.tune(lists, ref={"u": "a cat"}, lm=LM, text=[[word]], boost=[word], output="t.toml")
        config = read_config(Path("t.toml"))
        assert config.boost.read_text().split() == [word]
        return config.models[-1].name, config.boost.name

    write("t.text.bin", "mine")
    assert tune("one") == tune("two") == ("t.2.text.bin", "t.boost.txt")
    write("t.boost.txt", "edited")
    assert tune("three") == ("t.2.text.bin", "t.2.boost.txt")
    assert (Path("t.text.bin").read_text(), Path("t.boost.txt").read_text()) == ("mine", "edited")


def patterns_taught_by(*mistakes):
    pairs = [Pair([plain(x.split())], plain(y.split())) for x, y in mistakes * 20]
    spellings = spellings_of(pair.reference for pair in pairs)
    maker = RuleMaker(spellings, lambda _: True, Comparison())
    rules = maker.rules(count_rules(pairs, confused_phrases(pairs)), sorted(spellings)).rules
    return {rule.pattern for rule in rules if rule.pattern}


def test_a_pattern_needs_several_different_examples():
    letters = [(f"the {x} sat", f"the {' '.join(x)} sat") for x in ("fbi", "dc", "twa")]
    others = [("to atlantas", "to atlanta"), ("see sharp", "C#"), ("$five", "five")]
    assert patterns_taught_by(*letters[:2], *others) == set()
    assert patterns_taught_by(*letters, *others) == {"letters"}


def test_no_pattern_changes_a_number_or_drops_its_sign():
    patterns = Patterns(["500mg", "15", "19", "84", "covid18", "35"])
    for text in ("850mg", "501mg", "3.5%", "$15", "1984", "covid19", "5-10%", "3 5"):
        changes = (
            x
            for name in PATTERNS.keys() - {"numbers"}
            for x in PATTERNS[name](patterns, plain(text.split()))
        )
        assert list(changes) == []


@pytest.mark.parametrize("seed", range(5))
def test_references_leave_the_text_however_it_is_cut(write, seed):
    chance = random.Random(seed)
    spoken, other = ([x + "".join(chance.choices("abcdefg", k=6)) for _ in range(60)] for x in "so")

    def cut(words):
        edges = [0, *sorted(chance.sample(range(1, len(words)), 12)), len(words)]
        return [words[start:end] for start, end in itertools.pairwise(edges)]

    sentences = cut([*other[:30], *spoken, *other[30:]])
    text = write("text", " ".join(f"{' '.join(x).capitalize()}." for x in sentences))
    corpus = read_corpus([text], 2)
    rest = without_references(corpus, cut(spoken))
    assert [rest.words[x] for x in rest.tokens if x != END] == other
    assert without_references(corpus, [["none", "of", "it"]]) is corpus


def test_references_in_the_text_change_no_weight_and_stay_in_its_model(toy, write):
    lists, _, ref = speech(Path(), "dev", 5, 40, misheard={})
    other = write("other.txt", "zebras graze\n" * 5)
    for name, text in (("apart", [other]), ("overlapping", [other, ref])):
        api.tune(lists, ref=ref, lm=toy / "lm.bin", text=text, output=f"{name}.toml")
    apart, overlapping = (Path(x).read_text() for x in ("apart.toml", "overlapping.toml"))
    assert tomllib.loads(overlapping.replace("overlapping", "apart")) == tomllib.loads(apart)
    assert Path("overlapping.text.bin").stat().st_size > Path("apart.text.bin").stat().st_size
