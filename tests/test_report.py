import itertools
import json
import math
import random
import re
import shutil
from pathlib import Path

import pytest
from rapidfuzz.distance import Levenshtein

from rescore.batch.evaluate import path_spelling
from rescore.metrics.wer import align, count_errors
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference
from tests.toys import best_by_words, jsonl, random_lattice, slf, toy_speech, toy_text

TESTS = Path(__file__).resolve().parent
NGRAM, NETWORK = TESTS / "stored" / "ngram-1.arpa", TESTS / "stored" / "network-1.rnn"
BOTH = "--lm", NGRAM, "--lm", NETWORK
LISTS = {
    "a-1": [("the sat cat", -1.0), ("the cat sat", -1.25)],
    "a-2": [("the cat on", -1.0), ("the cat sat", -1.25)],
    "b-1": [("the dog sat", -1.0), ("dog dog the", -9.0)],
    "c-1": [("the dog stood", -1.0)],
}
REFERENCES = "a-1 The cat sat.\na-2 the cat on\nb-1 the dog slept well\nd-1 never heard\n"


def data_of(path):
    return json.loads(re.search('id="data">(.*?)</script>', Path(path).read_text())[1])


def by_id(data):
    return {each["id"]: each for each in data["utterances"]}


def named(data, rows):
    return [row and dict(zip(data["scoreHeadings"], row, strict=True)) for row in rows]


def table(data, name):
    headings = [column["name"] for column in data[name]["columns"]]
    return [dict(zip(headings, row, strict=True)) for row in data[name]["rows"]]


def kenlm_score(text):
    kenlm = pytest.importorskip("kenlm")
    return pytest.approx(kenlm.Model(str(NGRAM)).score(text) * math.log(10), abs=0.006)


def test_an_alignment_has_the_errors_that_are_counted():
    chance, comparison = random.Random(0), Comparison()

    def some(most):
        return tuple(chance.choices("abc", k=chance.randint(0, most)))

    for _ in range(200):
        parts = [chance.choice(["a", "b", (some(2), some(3))]) for _ in range(chance.randint(0, 5))]
        reference, heard = Reference(tuple(parts)), list(some(6))
        choices = itertools.product(*([(x,)] if isinstance(x, str) else x for x in parts))
        readings = [list(itertools.chain(*choice)) for choice in choices]
        pairs = align(reference, heard, comparison)
        assert [word for word, _ in pairs if word] in readings
        assert [word for _, word in pairs if word] == heard
        fewest = min(Levenshtein.distance(reading, heard) for reading in readings)
        assert sum(a != b for a, b in pairs) == fewest
        assert count_errors(reference, heard, comparison).errors == fewest


def test_the_best_path_with_given_words_is_found():
    for seed in range(30):
        lattice = random_lattice(random.Random(seed), ["a", "b", "c"])
        best = best_by_words(lattice)
        for words, score in best.items():
            path = path_spelling(lattice, list(words))
            assert tuple(lattice.spell(path)) == words
            assert lattice.scores()[path].sum() == pytest.approx(score)
            assert ((*words, "a") in best) == (path_spelling(lattice, [*words, "a"]) is not None)


def test_a_report_accounts_for_every_utterance(rescore, write):
    command = "run", write("in", jsonl(LISTS)), "--lm", NGRAM, "--ref", write("ref", REFERENCES)
    command += ("--no-cautious",)
    summary = rescore.json(*command, "--report", "r.html")
    assert summary == rescore.json(*command)
    data = data_of("r.html")
    assert {key: each["tags"] for key, each in by_id(data).items()} == {
        "a-1": ["fixed", "changed", "correct"],
        "a-2": ["broken", "changed", "has errors"],
        "b-1": ["unchanged", "has errors"],
        "c-1": ["unchanged", "no reference"],
        "d-1": ["has errors", "no hypothesis"],
    }
    assert by_id(data)["a-2"]["lines"] == [
        [["right", "the cat"], ["right differs", "on"]],
        [["right", "the cat"], ["wrong differs", "sat"]],
    ]
    recordings, confusions = table(data, "recordings"), table(data, "confusions")
    assert [(x["recording"], x["words"], x["rescored WER"]) for x in recordings] == [
        ("a", 6, pytest.approx(100 / 6)),
        ("b", 4, 50),
        ("c", 0, None),
        ("(no hypothesis)", 2, 100),
    ]
    assert sum(x["rescored"] for x in confusions) == summary["errors"] == 5
    assert sum(x["first pass"] for x in confusions) == summary["first_pass"]["errors"] == 6
    for row in (summary, summary["first_pass"], summary["oracle"]):
        assert "{:.2f} to {:.2f}".format(*row["interval"]) in Path("r.html").read_text()


def test_each_model_has_its_scores_and_they_make_the_total(rescore, write):
    flags = "--weights", "0.75,0.25", "--log-linear", "--lm-scale", 2, "--word-penalty", 0.5
    rescore("run", write("in", jsonl(LISTS)), *BOTH, *flags, "--report", "r.html")
    data = data_of("r.html")
    rows = named(data, by_id(data)["a-1"]["scores"]["searched"])
    for row, (text, score) in zip(rows, LISTS["a-1"], strict=True):
        assert (row["recogniser"], row[NGRAM.name]) == (score, kenlm_score(text))
        mixed = 0.75 * row[NGRAM.name] + 0.25 * row[NETWORK.name]
        assert row["mixture"] == pytest.approx(mixed, abs=0.011)
        assert row["total"] == pytest.approx(score + 2 * row["mixture"] + 0.5 * 3, abs=0.016)


@pytest.mark.parametrize("beam", [0.01, 100])
def test_a_lattice_has_scores_even_for_a_pruned_first_pass(rescore, write, beam):
    lattice = write("a.slf", slf([("the", 0)], [("on", 0), ("cat", -0.01)], [("a", 0), ("sat", 0)]))
    result = rescore("run", lattice, *BOTH, "--beam", beam, "--report", "r.html")
    assert result.stdout == "a the cat sat\n"
    data = data_of("r.html")
    searched, alone = (named(data, by_id(data)["a"]["scores"][x]) for x in ("searched", "alone"))
    assert (searched[0] is None) == bool(alone) == (beam < 1)
    rows = alone or searched
    assert [x[NGRAM.name] for x in rows] == [kenlm_score("the on a"), kenlm_score("the cat sat")]
    assert rows[1][NETWORK.name] == pytest.approx(searched[1][NETWORK.name], abs=0.011)


def test_an_utterance_that_is_passed_through_is_listed(rescore, write):
    damaged = write("lat", "a-1\n0 1 1 1,zz\n\n"), "--words", write("words", "<eps> 0\ncat 1\n")
    flags = "--from", "kaldi-text", "--keep-going", "--lm", NGRAM, "--report", "r.html"
    rescore("run", *damaged, *flags)
    assert by_id(data_of("r.html"))["a-1"]["tags"] == ["unchanged", "passed through"]


def test_workers_write_the_same_report(rescore, write):
    lists, references = toy_speech(random.Random(0), [5, 5, 5])
    command = "run", write("in", lists), "--lm", NGRAM, "--ref", write("ref", references)
    for jobs in (1, 2):
        rescore(*command, "--jobs", jobs, "--report", f"{jobs}.html")
    assert Path("1.html").read_text() == Path("2.html").read_text()


@pytest.mark.parametrize(
    ("version", "message"),
    [(1, "2 utterances were done without --report"), (2, "resuming: 2 of 4 utterances are done")],
)
def test_a_resumed_run_writes_the_whole_report(rescore, write, version, message):
    """Each stored file holds one of the two recordings."""
    lists = {
        f"{name}-{n}": [("the cat sat", -n), ("the sat cat", -1.5)] for name in "ab" for n in (1, 2)
    }
    references = write("ref", "".join(f"{key} the cat sat\n" for key in lists))
    command = "run", write("in", jsonl(lists)), "--lm", NGRAM.with_suffix(".bin")
    command += "--ref", references, "--dynamic", "--to", "jsonl", "-o", "out"
    shutil.copy(TESTS / "stored" / f"progress-{version}", "out.progress")
    assert message in rescore(*command, "--resume", "--report", "resumed.html").stderr
    rescore(*command, "--report", "unbroken.html", "--no-cautious")
    assert Path("resumed.html").read_text() == Path("unbroken.html").read_text()
    shutil.copy(TESTS / "stored" / f"progress-{version}", "out.progress")
    assert "resuming: 2 of 4" in rescore(*command, "--resume").stderr


def test_the_surface_has_the_errors_that_runs_make(rescore, write):
    chance, lists, references = random.Random(0), {}, ""
    for number, said in enumerate(filter(None, toy_text(chance, 40).splitlines())):
        heard = said, f"{said} on a mat", " ".join(said.split()[:3]), f"sat {said}"
        lists[f"{number}-a"] = [(x, (x == said) - 2 * chance.random()) for x in heard]
        references += f"{number}-a {said}\n"
    inputs = write("in", jsonl(lists)), "--ref", write("ref", references + "unheard two words\n")
    tuned = rescore.json(
        "tune", *inputs, "--lm", NGRAM, "-o", "c.toml", "--report", "r.html", "--no-cautious"
    )
    pattern = r'class="cell ([^"]*)"[^>]*>\s*<title>(.*): (\d+) errors'
    cells = re.findall(pattern, Path("r.html").read_text())
    assert [int(errors) for kind, _, errors in cells if "tuned" in kind] == [tuned["errors"]]
    assert len({errors for _, _, errors in cells}) > 3
    for _, flags, errors in cells[::21]:
        run = rescore.json("run", *inputs, "--config", "c.toml", *flags.split())
        assert run["errors"] == int(errors)


def test_wer_reports_one_system_or_two(rescore, write):
    files = write("ref.trn", "the { cat / dog } sat (a-1)\n"), write("hyp", "a-1 the dog\nb-1 x\n")
    rescore("wer", *files, "--report", "r.html")
    said, stray = data_of("r.html")["utterances"]
    assert said["lines"] == [[["right", "the dog"], ["missed", "sat"]]]
    assert stray["tags"] == ["no reference"]
    rescore("wer", *files, "--against", write("old", "a-1 a dog\n"), "--report", "r.html")
    assert by_id(data_of("r.html"))["a-1"]["errors"] == [2, 1]


@pytest.mark.parametrize(
    ("command", "report", "message"),
    [
        ("run absent", "no/r.html", "the folder no does not exist"),
        ("tune absent --ref absent -o c.toml", "folder.html", "this is a folder"),
        ("wer absent absent", "no/r.html", "the folder no does not exist"),
        ("run absent", "input.jsonl", "ends in .html"),
        ("run absent -o r.html", "./r.html", "a file of its own"),
    ],
)
def test_a_bad_report_path_fails_before_any_work(rescore, write, command, report, message):
    Path("folder.html").mkdir()
    assert message in rescore.fails(*command.split(), "--report", report)
