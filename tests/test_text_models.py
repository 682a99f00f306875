"""Reading `--text`, holding references out of it, and the cache of its models."""

import os
import random
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from rescore import Rescorer
from rescore.api import domain
from rescore.api.options.common import DomainOptions
from rescore.config import Config
from rescore.text.sentences import read_sentences
from rescore.train import corpus as corpora
from rescore.train import domain as training
from rescore.utils import cache
from rescore.utils.cache import Cache
from rescore.utils.errors import InputError
from tests.toys import toy_text

TOKENS = (
    "the The cat, sat. Dr. mr Mr's vs ²vs I J. $5 5€ million m 3:00 pm 21st 1990s -4 .5 C# 50% "
    'it’s well-known [noise] <unk> ⁇ ++um++ !SIL α2 мир ещё ½ ﬁn İ 中文。 」 ? ... (a) " '
    "abcdefgh1ijklmnop abcdefgh-ijklmnop abcdefghi ab \u6261 e\u0301 \u00ad"
)
PIECES = *TOKENS.split(), "\t", "\u00a0", "\n", "\n\n"
TEXT = toy_text(random.Random(0), 60)
KEYS = [letter * 64 for letter in "abc"]


def sentences_of(corpus):
    return " ".join(corpus.words[x] for x in corpus.tokens).split(" </s>")[:-1]


@pytest.mark.parametrize("rules", [1, 2])
def test_prose_is_numbered_as_if_each_sentence_were_normalised_whole(write, monkeypatch, rules):
    monkeypatch.setattr(corpora, "_SENTENCES_TOGETHER", 50)
    chance = random.Random(rules)
    pieces = (chance.choice(PIECES) + chance.choice(["", " ", " ", " ", ". "]) for _ in range(6000))
    path = write("text", "".join(pieces))
    lines = "\n".join(" ".join(words) for words in read_sentences(path, rules))
    found, expected = (
        corpora.read_corpus([path], rules),
        corpora.read_corpus([write("plain", lines)]),
    )
    assert found.words == expected.words
    assert found.tokens.tolist() == expected.tokens.tolist()


def test_shared_runs_are_found_across_chunks_and_cut_their_sentences(write, monkeypatch):
    monkeypatch.setattr(training, "CHUNK_TOKENS", 3)
    corpus = corpora.read_corpus([write("text", "X y a b c d. E f g h z. Yes sir. Yes.")], 2)
    rest = training.without_references(corpus, [list("abcdefgh"), ["yes"], ["new"]])
    assert sentences_of(rest) == ["x y", " z", " yes sir"]
    assert rest.words[2:] == ["x", "y", "z", "yes", "sir"]


class Runs:
    """Builds models of `--text`, and counts how often the text is read."""

    def __init__(self, folder):
        self.folder, self.reads = folder, 0

    @contextmanager
    def open(self, *texts, references=(), unit="word"):
        options = DomainOptions(text=tuple(map(Path, texts)))
        config = Config(models=(Path("other"),), unit=unit)
        with domain.with_held_out_domain(config, options, references) as found:
            yield found

    def __call__(self, *texts, **settings):
        with self.open(*texts, **settings) as found:
            whole = found.whole and (found.whole[0].read_bytes(), found.whole[1])
            return found.held_out and found.held_out.read_bytes(), found.config.weights, whole

    def entries(self):
        return sorted(self.folder.glob("*/*"))


@pytest.fixture
def runs(write, tmp_path, monkeypatch):
    runs = Runs(tmp_path / "cache")

    def counted(*arguments):
        runs.reads += 1
        return corpora.read_corpus(*arguments)

    monkeypatch.setenv("RESCORE_CACHE", str(runs.folder))
    monkeypatch.setattr(domain, "_FEWEST_WORDS_CACHED", 100)
    monkeypatch.setattr(domain, "read_corpus", counted)
    write("a.txt", TEXT)
    return runs


@pytest.mark.parametrize("held", ["", "none of it", TEXT.splitlines()[0], TEXT])
def test_a_second_run_reads_nothing_and_gives_the_same(runs, write, monkeypatch, held):
    references = [line.split() for line in held.splitlines()]
    first = runs("a.txt", references=references)
    monkeypatch.setattr(domain, "read_prose", None)
    assert runs(write("moved/b.txt", TEXT), references=references) == first
    assert runs.reads == 1


def test_whatever_shapes_a_model_gives_another(runs, write, monkeypatch):
    write("folder/a.txt", TEXT)
    found = [runs("folder"), runs("folder", unit="char")]
    found += (
        runs("folder", references=[x.split()]) for x in list(dict.fromkeys(TEXT.splitlines()))[:2]
    )
    write("folder/b.txt", "zebras graze\n")
    found.append(runs("folder"))
    before = Path("folder/b.txt").stat()
    os.utime(write("folder/b.txt", "zebras gazed\n"), ns=(before.st_atime_ns, before.st_mtime_ns))
    found.append(runs("folder"))
    assert len(set(found)) == runs.reads == 6
    monkeypatch.setattr(domain, "_code_digest", lambda: "a later release")
    assert runs("folder") == found[-1]
    assert runs.reads == 7


def test_a_file_that_is_left_out_is_named_on_every_run(runs, write, caplog):
    write("folder/a.txt", TEXT)
    runs("folder")
    write("folder/b.docx", "")
    runs("folder")
    assert runs.reads == 1
    assert caplog.text.count("not reading 'b.docx'") == 1


def test_a_text_that_changes_while_it_is_read_is_not_kept(runs, write, monkeypatch):
    read = domain.read_prose
    monkeypatch.setattr(domain, "read_prose", lambda path: read(write(path, TEXT + "zebras\n")))
    runs("a.txt")
    assert runs.entries() == []


@pytest.mark.parametrize(
    "damage", [lambda x: x[:-1], lambda x: x[:9] + b"?" + x[10:], lambda x: b""]
)
def test_a_damaged_entry_is_made_again(runs, damage):
    expected = runs("a.txt")
    for entry in runs.entries():
        entry.write_bytes(damage(entry.read_bytes()))
    assert runs("a.txt") == runs("a.txt") == expected
    assert runs.reads == 2


def test_entries_are_private(runs):
    runs("a.txt")
    runs.entries()[0].parent.chmod(0o755)
    runs("a.txt")
    modes = [stat.S_IMODE(x.stat().st_mode) for x in [runs.folder, *sorted(runs.folder.rglob("*"))]]
    assert modes == [0o700, 0o700, 0o600, 0o600]


def test_another_users_folder_is_neither_read_nor_written(runs, write, monkeypatch):
    runs("a.txt")
    entries, user = runs.entries(), os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: user + 1)
    runs("a.txt"), runs(write("b.txt", TEXT * 2))
    assert (runs.reads, runs.entries()) == (3, entries)


def test_short_text_and_text_from_memory_or_a_pipe_leave_nothing(runs, write, rescore, toy):
    runs(write("short.txt", "zebras graze\n"))
    Rescorer.load(lm=toy / "lm.bin", text=[TEXT.splitlines()])
    lists = write("lists.jsonl", '{"id": "a", "hypotheses": [{"text": "the cat", "score": 0}]}')
    rescore("run", lists, "--lm", toy / "lm.bin", "--text", "-", stdin=TEXT)
    assert runs.reads == 3
    assert not runs.folder.exists()
    rescore("run", lists, "--lm", toy / "lm.bin", "--text", "a.txt")
    Rescorer.load(lm=toy / "lm.bin", text="a.txt")
    assert runs.reads == 4


@pytest.mark.parametrize("value", ["off", "OFF", "0", "a.txt", "a.txt/below"])
def test_a_cache_that_is_off_or_cannot_be_made_is_no_fault(runs, monkeypatch, value):
    monkeypatch.setenv("RESCORE_CACHE", value)
    assert runs("a.txt") == runs("a.txt")
    assert (runs.reads, list(Path().iterdir())) == (2, [Path("a.txt")])


def test_the_default_folder_is_the_platforms(runs, monkeypatch, tmp_path):
    monkeypatch.delenv("RESCORE_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    runs("a.txt")
    assert len(list(tmp_path.glob("xdg/rescore/text-models/*"))) == 2


@pytest.mark.parametrize("has_links", [True, False])
def test_a_run_outlives_its_entry(runs, monkeypatch, has_links):
    def refuse(*_):
        raise OSError("Invalid cross-device link")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    expected = runs("a.txt")[0]
    with runs.open("a.txt") as found:
        for entry in runs.entries():
            entry.unlink()
        assert (found.held_out.read_bytes(), runs.reads) == (expected, 1)


def test_errors_name_the_users_file(runs, write):
    with pytest.raises(InputError, match=r"^empty\.txt: the file has no words"):
        runs("a.txt", write("empty.txt", "...\n"))


def test_the_entries_unused_longest_make_room(write, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25)
    kept, own = Cache(Path("cache")), write("cache/notes.txt", "x" * 100)

    def left():
        return sorted(entry.name[0] for entry in Path("cache").iterdir() if entry != own)

    for age, key in zip((200, 100), KEYS, strict=False):
        os.utime(source := write(key[0], key[:10]), (time.time() - age,) * 2)
        kept.store(key, source)
    assert kept.fetch(KEYS[0], Path("fetched"))
    kept.store(KEYS[2], write("c", "c" * 10))
    kept.store(KEYS[1], write("large", "b" * 26))
    assert left() == ["a", "c"]
    for entry in Path("cache").glob("a*"):
        os.utime(entry, (time.time() - 31 * 24 * 3600,) * 2)
    assert kept.fetch(KEYS[2], Path("again"))
    assert left() == ["c"]
    assert own.exists()


def test_runs_at_once_never_see_part_of_an_entry(write, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 150_000)

    def run(number):
        key, path = KEYS[number % 3], Path(f"file{number}")
        if not Cache(Path("cache")).fetch(key, path):
            Cache(Path("cache")).store(key, write(path, key * 1000))
        return path.read_text() == key * 1000

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(200)))
