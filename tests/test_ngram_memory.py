"""Estimating n-gram models in blocks, on disk and in threads."""

import os
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import rescore as package
from rescore.train.corpus import Corpus, read_corpus
from rescore.train.ngram import arpa
from rescore.train.ngram.kneser_ney import estimate
from rescore.train.ngram.probing import write_probing
from rescore.train.ngram.workspace import Workspace, merge_sorted
from rescore.utils.errors import InputError
from tests.test_ngram import random_text

TINY = 200_000  # blocks of some 200 rows


def random_corpus(length):
    words = ["</s>", "<unk>", *map(str, range(200))]
    return Corpus(words, np.append(np.random.default_rng(0).integers(2, len(words), length), 0))


@pytest.fixture
def files(monkeypatch):
    """The temporary files that are opened."""
    opened, original = [], tempfile.TemporaryFile

    def noted(**keywords):
        opened.append(original(**keywords))
        return opened[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", noted)
    return opened


@pytest.mark.parametrize(("order", "prune"), [(2, [0]), (5, [0]), (6, [0, 1]), (3, [1, 1, 2])])
def test_the_files_are_the_same_in_any_memory(write, files, order, prune):
    lines = [*map(" ".join, random_text(order, 2000)), *["so it goes"] * 300]
    corpus = read_corpus([write("text", "\n".join(lines))])
    written = []
    for memory, threads in ((1 << 30, 1), (TINY, 1), (TINY, 3)):
        files.clear()
        model = estimate(corpus, order, prune, memory=memory, threads=threads)
        arpa.write_arpa(model, Path("lm.arpa"))
        write_probing(model, Path("lm.bin"))
        written.append((Path("lm.arpa").read_bytes(), Path("lm.bin").read_bytes()))
        assert bool(files) == (memory == TINY)
        del model
        assert all(file.closed for file in files)
    assert written[0] == written[1] == written[2]


@pytest.mark.parametrize("bits", [1, 9, 31])
@pytest.mark.parametrize("is_presorted", [False, True])
def test_merged_runs_are_sorted(bits, is_presorted):
    rows = np.random.default_rng(bits).integers(0, 1 << bits, (3000, 5), np.uint32)
    rows = rows[np.lexsort(rows.T[::-1])] if is_presorted else rows
    workspace = Workspace(len(rows), TINY)
    blocks = list(merge_sorted(workspace, np.copy, np.array_split(rows, 11), bits))
    merged = np.concatenate(blocks)
    assert merged[:, :-1].tolist() == sorted(rows[:, :-1].tolist())
    assert sorted(merged.tolist()) == sorted(rows.tolist())
    assert max(map(len, blocks)) <= 1.5 * workspace.block


@pytest.mark.parametrize("writer", [arpa.write_arpa, write_probing])
def test_memory_keeps_to_the_limit(writer):
    memory, corpus = 4 << 20, random_corpus(200_000)
    writer(estimate(random_corpus(9), 5), Path(os.devnull))  # compiles
    tracemalloc.start()
    try:
        model = estimate(corpus, 5, memory=memory)
        writer(model, Path(os.devnull))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 20 * sum(model.counts) > 3 * memory > 3 * peak


def test_a_fault_in_a_thread_is_reported_and_leaves_no_file(tmp_path, monkeypatch):
    if not Path("/dev/full").exists():
        pytest.skip("there is no device that is always full")
    corpus = random_corpus(5000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spilled = estimate(corpus, 5, memory=TINY, threads=2)
    assert not list(tmp_path.iterdir())  # so not even a killed run leaves any
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **x: Path("/dev/full").open("r+b", **x))  # noqa: SIM115
    with pytest.raises(InputError, match="No space left on device; set TMPDIR"):
        write_probing(spilled, tmp_path / "lm.bin")
    assert not list(tmp_path.iterdir())


def test_long_words_are_written_whole(rescore, write):
    words = ["é" * length + "x" * (length % 2) for length in (*range(1, 20), 70_000)]
    rescore("train", "ngram", write("text", " ".join(words)), "--order", 2, "-o", "lm.arpa")
    lines = Path("lm.arpa").read_text().split("\\2-grams:\n")[1].splitlines()[:-2]
    expected = zip(["<s>", *words], [*words, "</s>"], strict=True)
    assert {line.split("\t")[1] for line in lines} == set(map(" ".join, expected))


@pytest.mark.parametrize("size", ["1G", "1g", "1 GB", "1GiB", "1024M", "1.0G", 1 << 30])
def test_a_size_is_read_as_typed(monkeypatch, size):
    def noted(*arguments, memory, threads):
        sizes.append(memory)
        return estimate(*arguments)

    sizes = []
    monkeypatch.setattr("rescore.api.train_counts.estimate", noted)
    package.train_ngram(["a b c"], output="lm.bin", memory=size)
    assert sizes == [1 << 30]


@pytest.mark.parametrize("size", ["1000", "1M", "-1G", "80%", "lots"])
def test_a_size_needs_a_unit_and_some_room(rescore, write, size):
    message = rescore.fails("train", "ngram", write("text", "a"), "-o", "lm.bin", "--memory", size)
    assert "such as 500M or 4G, 32M or more" in message
