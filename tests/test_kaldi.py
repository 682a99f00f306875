"""Against real Kaldi and sclite. These skip unless the programs are on the PATH."""

import re
import shutil
from collections import defaultdict
from pathlib import Path

import jiwer
import numpy as np
import pytest

from scripts import kaldi_tools
from scripts.kaldi_sets import make_const_arpa, make_converted, make_decoded
from scripts.kaldi_tools import G_FST, read_table, shell

pytestmark = pytest.mark.skipif(not shutil.which("lattice-copy"), reason="Kaldi is not on the PATH")

UTTERANCES = 16
LATTICES = "'ark:gunzip -c decode/lat.*.gz|'"
WORDS = "--words", "lang/words.txt"
TAKE_OUT = {
    "lang/G.fst": f"lattice-lmrescore --lm-scale=-1 ark:- {G_FST} ark:-",
    "old.carpa": "lattice-lmrescore-const-arpa --lm-scale=-1 ark:- old.carpa ark:-",
}
TAKE_OUT["old.arpa"] = TAKE_OUT["old.carpa"]
TAKE_OUT["const.fst"] = TAKE_OUT["lang/G.fst"]


def with_new_lm(rescore, work, books):
    for name in ("new.arpa", "new.bin"):
        rescore("train", "ngram", *books, "--prune", "0,0,1", "-o", work / name)
    make_const_arpa(work, "new.arpa", "new.carpa")
    shell("fstconvert --fst_type=const lang/G.fst const.fst", work)
    return work


@pytest.fixture(scope="session")
def decoded_set(rescore, data, tmp_path_factory):
    work, books = tmp_path_factory.mktemp("decoded"), list(data.glob("books/part1-*"))
    make_decoded(work, data / "audio", books, UTTERANCES)
    return with_new_lm(rescore, work, books)


@pytest.fixture(scope="session")
def converted_set(rescore, data, tmp_path_factory):
    work, books = tmp_path_factory.mktemp("converted"), list(data.glob("books/part1-*"))
    lattices = sorted(data.glob("pocketsphinx/dev/*"), key=lambda path: path.stat().st_size)[:24]
    make_converted(work, lattices, data / "pocketsphinx/dev.ref.txt", books)
    return with_new_lm(rescore, work, books)


@pytest.fixture
def decoded(decoded_set, monkeypatch):
    monkeypatch.chdir(decoded_set)


@pytest.fixture(params=["decoded_set", "converted_set"])
def either_set(request, monkeypatch):
    monkeypatch.chdir(request.getfixturevalue(request.param))


def kaldi(command):
    return shell(command, Path())


def best_paths(lattices):
    return kaldi_tools.best_paths(lattices, Path())


def assert_same(ours, theirs, tolerance=0.01):
    """Equal costs make any other transcript a tie, and ties are few."""
    assert list(ours) == list(theirs)
    assert [path.cost for path in ours.values()] == pytest.approx(
        [path.cost for path in theirs.values()], abs=tolerance
    )
    assert sum(ours[key][:2] != theirs[key][:2] for key in ours) <= len(ours) // 10


def spelled(table):
    words = {number: word for word, number in read_table(Path("lang/words.txt")).items()}
    rows = (line.split() for line in table.splitlines())
    return {key: [words[number] for number in numbers] for key, *numbers in rows}


def transcripts(text):
    return {key: words for key, *words in map(str.split, text.splitlines())}


@pytest.mark.parametrize("scale", [7, 15])
def test_the_first_pass_is_kaldis(rescore, either_set, scale):
    ours = transcripts(rescore("convert", "decode", *WORDS, "--lm-scale", scale).stdout)
    assert ours == transcripts(
        rescore("convert", "decode", *WORDS, "--first-pass-scale", scale).stdout
    )
    assert ours == spelled(
        kaldi(f"lattice-best-path --acoustic-scale={1 / scale} {LATTICES} ark,t:-")
    )


@pytest.mark.parametrize("compact", ["true", "false"])
@pytest.mark.parametrize(
    ("theirs", "read", "form"),
    [("ark,t:theirs", "theirs", "kaldi"), ("ark,scp:theirs,scp", "scp:scp", "kaldi-text")],
)
def test_each_reads_what_the_other_writes(rescore, decoded, compact, theirs, read, form):
    kaldi(f"lattice-copy --write-compact={compact} {LATTICES} {theirs}")
    rescore("convert", read, "--to", form, "-o", "ours")
    assert_same(best_paths("ark:ours"), best_paths(LATTICES))


@pytest.mark.parametrize("old_lm", TAKE_OUT)
def test_rescoring_is_kaldis(rescore, either_set, old_lm):
    rescore(
        "run",
        "decode",
        *WORDS,
        "--old-lm",
        old_lm,
        "--lm",
        "new.bin",
        "--raw-unk",
        "-o",
        "ark:ours",
    )
    kaldi(
        f"lattice-copy {LATTICES} ark:- | {TAKE_OUT[old_lm]} | "
        "lattice-lmrescore-const-arpa ark:- new.carpa ark:theirs"
    )
    assert_same(best_paths("ark:ours"), best_paths("ark:theirs"))


def test_the_kaldi_command_stands_in_for_lmrescore(rescore, decoded, toy):
    script = Path("local/score.sh")
    script.parent.mkdir(exist_ok=True)
    script.write_text('#!/bin/sh\necho "$@" > "$5/scored"\n')
    script.chmod(0o755)
    models = "--lm", "new.bin", "--lm", toy / "lm.rnn", "--weights", "9,1", "--beam", 20
    rescore(
        "kaldi",
        "lang",
        "data",
        "decode",
        "rescored",
        *models,
        "--cmd",
        "run.pl",
        "--word-penalty",
        3,
    )
    assert Path("rescored/scored").read_text() == "--cmd run.pl data lang rescored\n"
    assert Path("rescored/num_jobs").read_text() == "2\n"
    for job in (1, 2):
        before, after = (
            best_paths(f"'ark:gunzip -c {name}/lat.{job}.gz|'") for name in ("decode", "rescored")
        )
        assert {key: len(path.transition_ids) for key, path in after.items()} == {
            key: len(path.transition_ids) for key, path in before.items()
        }
    kaldi(
        "lattice-align-words-lexicon lang/align_lexicon.int final.mdl "
        "'ark:gunzip -c rescored/lat.1.gz|' ark:/dev/null"
    )

    # Scoring at another scale and without the penalty shows that neither is in the lattices.
    flags = *WORDS, "--old-lm", "lang/G.fst", "--recordings", "data/segments", "--lm-scale", 14
    direct = transcripts(rescore("run", "decode", *models, *flags).stdout)
    assert direct == spelled(
        kaldi("lattice-best-path --lm-scale=14 'ark:gunzip -c rescored/lat.*.gz|' ark,t:-")
    )


def test_keeping_part_of_the_old_lm_bakes_in_no_scale(rescore, decoded, tmp_path):
    """Interpolating an LM with itself must give the lattices back."""
    models = "--lm", "old.arpa", "--old-lm", "old.arpa", "--raw-unk"
    command = "kaldi", "lang", "data", "decode", tmp_path, *models, "--skip-scoring"
    result = rescore(*command, "--lm-scale", 2, "--old-lm-weight", 3)
    assert_same(best_paths(f"'ark:gunzip -c {tmp_path}/lat.*.gz|'"), best_paths(LATTICES))
    assert "LMWT 5.0" in result.stderr


def test_scoring_needs_its_script_unless_skipped(rescore, decoded_set, write):
    command = (
        "kaldi",
        *(decoded_set / name for name in ("lang", "data", "decode")),
        "out",
        "--lm",
        decoded_set / "new.bin",
    )
    assert "local/score.sh" in rescore.fails(*command)
    assert not Path("out").exists()
    assert rescore.json(*command, "--skip-scoring")["utterances"] == UTTERANCES


def test_the_kaldi_command_takes_out_g_fst_and_runs_in_parts(rescore, decoded_set, write):
    for name in ("words.txt", "G.fst"):
        write(f"lang/{name}", (decoded_set / "lang" / name).read_bytes())
    write("lang/G.carpa", "this is not read"), write("parts/lat.4.gz", "of an earlier run")
    command = "kaldi", "lang", decoded_set / "data", decoded_set / "decode"
    rescore(*command, "whole", "--lm", decoded_set / "new.bin", "--skip-scoring")
    for part in (3, 1, 2):
        rescore(*command, "parts", "--lm", decoded_set / "new.bin", "--shard", f"{part}/3")
    assert Path("parts/num_jobs").read_text() == "3\n"
    parts, whole = (best_paths(f"'ark:gunzip -c {x}/lat.*.gz|'") for x in ("parts", "whole"))
    assert_same(dict(sorted(parts.items())), dict(sorted(whole.items())))
    assert "would replace" in rescore.fails(*command, command[-1], "--skip-scoring")


def timed_words(ctm):
    words = defaultdict(list)
    for key, _, start, duration, word, confidence in map(str.split, ctm.splitlines()):
        words[key, word].append(np.array([start, duration, confidence], float))
    return words


@pytest.mark.parametrize("mbr", [False, True])
def test_ctm_is_kaldis(rescore, decoded, mbr):
    kaldi(f"lattice-align-words-lexicon lang/align_lexicon.int final.mdl {LATTICES} ark:aligned")
    theirs = kaldi(
        f"lattice-to-ctm-conf --inv-acoustic-scale=10 --frame-shift=0.03 "
        f"--decode-mbr={str(mbr).lower()} ark:aligned -"
    )
    ours = rescore(
        "convert",
        "aligned",
        "--to",
        "ctm",
        "--word-aligned",
        "--frame-shift",
        0.03,
        *["--mbr"] * mbr,
    ).stdout
    ours, theirs = timed_words(ours), timed_words(theirs)
    # Kaldi prints two decimals. Rounding breaks ties between alignments, so a few words differ.
    agreeing = sum(
        any(np.abs(values - other).max() < 0.011 for other in theirs[key])
        for key, occurrences in ours.items()
        for values in occurrences
    )
    assert agreeing > 0.95 * max(sum(map(len, each.values())) for each in (ours, theirs))
    assert "not word-aligned" in rescore.fails(
        "convert", "decode", "--to", "ctm", "--word-aligned", "--frame-shift", 0.01
    )


def test_wer_is_that_of_compute_wer_and_sclite(rescore, either_set):
    rescore("convert", "decode", *WORDS, "-o", "hyp.txt")
    ours = rescore.json("wer", "data/text", "hyp.txt", "--verbatim")
    assert f"[ {ours['errors']} / {ours['words']}," in kaldi(
        "compute-wer --text ark:data/text ark:hyp.txt"
    )
    for source, name in (("data/text", "ref.trn"), ("hyp.txt", "hyp.trn")):
        rescore("convert", source, "--to", "trn", "-o", name)
    report = kaldi("sclite -r ref.trn trn -h hyp.trn trn -i rm -o dtl stdout")
    assert int(re.search(r"Percent Total Error.*\(\s*(\d+)\)", report)[1]) == ours["errors"]


def test_the_oracle_is_kaldis(rescore, decoded):
    ids = defaultdict(lambda: "999999", read_table(Path("lang/words.txt")))
    said = transcripts(Path("data/text").read_text())
    Path("ref.int").write_text(
        "".join(f"{key} {' '.join(ids[word] for word in words)}\n" for key, words in said.items())
    )
    closest = spelled(kaldi(f"lattice-oracle {LATTICES} 'ark:ref.int' ark,t:-"))
    counted = jiwer.process_words(
        *([" ".join(each[key]) for key in said] for each in (said, closest))
    )
    ours = rescore.json(
        "run", "decode", *WORDS, "--lm", "new.bin", "--ref", "data/text", "--verbatim"
    )
    assert (
        ours["oracle"]["errors"] == counted.substitutions + counted.deletions + counted.insertions
    )


def test_kaldi_reads_our_nbest_folder(rescore, decoded, tmp_path):
    rescore("convert", "decode", *WORDS, "--to", "kaldi-nbest", "--nbest", 3, "-o", tmp_path)
    tables = " ".join(f"ark:{tmp_path / name}" for name in ("ali", "words", "lmwt.withlm", "acwt"))
    kaldi(f"linear-to-nbest {tables} ark:- | nbest-to-lattice ark:- ark:ours")
    # A path's whole cost is one weight here, of which Kaldi prints few digits.
    assert_same(best_paths("ark:ours"), best_paths(LATTICES), 0.1)
    rescore("convert", tmp_path, "--to", "kaldi", *WORDS, "-o", "ours")
    assert_same(best_paths("ark:ours"), best_paths(LATTICES), 0.1)


@pytest.mark.parametrize("old_lm", ["lang/G.fst", "old.carpa", "old.arpa"])
def test_a_table_or_lm_that_does_not_fit(rescore, decoded_set, converted_set, monkeypatch, old_lm):
    monkeypatch.chdir(decoded_set)
    command = "run", "decode", "--lm", "new.bin"
    assert "does not fit" in rescore.fails(
        *command, "--words", converted_set / "lang/words.txt", "--old-lm", old_lm
    )
    if old_lm != "old.arpa":
        assert "does not fit" in rescore.fails(*command, *WORDS, "--old-lm", converted_set / old_lm)


@pytest.mark.parametrize("name", ["lang/G.fst", "const.fst", "old.carpa"])
def test_a_truncated_old_lm(rescore, decoded, tmp_path, name):
    (tmp_path / "G").write_bytes(Path(name).read_bytes()[:5000])
    assert "truncated" in rescore.fails(
        "run", "decode", *WORDS, "--lm", "new.bin", "--old-lm", tmp_path / "G"
    )


def test_tuning_with_the_old_lm_out(rescore, converted_set, monkeypatch):
    monkeypatch.chdir(converted_set)
    flags = "decode", *WORDS, "--old-lm", "lang/G.fst", "--ref", "data/text"
    tuned = rescore.json("tune", *flags, "--lm", "new.bin", "-o", "tuned.toml")
    assert tuned["wer"] <= tuned["untuned_wer"]
    assert rescore.json("run", *flags, "--config", "tuned.toml")["errors"] == tuned["errors"]
