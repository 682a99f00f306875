"""The manual is true: its commands run, its links lead somewhere, and its layers hold."""

import ast
import functools
import gzip
import json
import random
import re
import shlex
from pathlib import Path

import click
import numpy as np
import pytest

from rescore.cli import main
from rescore.config.file import read_config
from rescore.research.recipes.recipe import read_recipe
from rescore.utils import bundled
from tests.toys import LETTERS, jsonl, spoken, toy_text

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("[dlm]*/*.md"))]
# These need Kaldi, other hosts, large data, a shell or a download. Their flags are checked.
ONLY_PARSED = re.compile(
    r"run lattices|lattices\.txt|exp/|lang|words\.txt|"
    r"\.(mp3|wav|flac)\b|BOOKS|DATA|hf:|\$|JOB|--softmax-shards|run -|demo|reviews\.vae"
)
OTHERS_FLAGS = re.compile(r"--(decode-mbr|name)\b")  # of other programs, or placeholders
STAND_INS = {
    "lists": "lists dev_lists test_lists lists.jsonl dev.jsonl",
    "ref": "ref.txt dev.txt test.txt first-pass.txt rescored.txt",
    "text": "text.txt valid.txt domain.txt domain-valid.txt sport.txt politics.txt news.txt "
    "slides.txt names.txt",
}


def blocks(page, language):
    return re.findall(rf"(?ms)^```(?:{language})\n(.*?)^```", page.read_text())


def commands(page):
    for block in blocks(page, "sh|console"):
        for line in block.replace("\\\n", "").splitlines():
            if found := re.search(r"(?:^|[ /])rescore ([a-z][^|>&]*)", line):
                yield found[1].strip()


def subcommand(words):
    """The command that the first words name, and the other words."""
    context, command = click.Context(main), main
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        _, command, words = command.resolve_command(context, words)
    return command, words


@functools.cache
def flags_of(command):
    """With those of its subcommands."""
    context = click.Context(command)
    flags = {x for each in command.get_params(context) for x in (*each.opts, *each.secondary_opts)}
    names = command.list_commands(context) if isinstance(command, click.Group) else ()
    return flags.union(*(flags_of(command.get_command(context, name)) for name in names))


@pytest.fixture
def folder(rescore, write, toy, monkeypatch):
    """The files that the examples name. The toy models stand in for the bundled ones."""
    said = dict(enumerate(filter(None, toy_text(random.Random(2), 12).splitlines())))
    contents = {
        "lists": jsonl({f"a-{n}": [(f"cat {x}", -1), (x, -1.1)] for n, x in said.items()}),
        "ref": "".join(f"a-{n} {line}\n" for n, line in said.items()),
        "text": "\n".join([*said.values(), "the king"] * 2),
    }
    for kind, names in STAND_INS.items():
        for name in names.split():
            write(name, contents[kind])
    write("text.txt.gz", gzip.compress(contents["text"].encode()))
    write("kn5.bin", (toy / "lm.bin").read_bytes())
    write("lstm.rnn", (toy / "lm.rnn").read_bytes())
    write("best.toml", '[[models]]\npath = "kn5.bin"')
    write("preds.tsv", "the cat\t-1\nthe sat\t-2\n")
    write("manifest.json", '{"audio_filepath": "a.wav", "text": "the cat"}\n')
    write("talk.json", '{"result": [{"word": "cat", "start": 0, "end": 1}], "text": "cat"}')
    write("vocab.json", json.dumps(LETTERS))
    Path("emissions").mkdir()
    for number, line in said.items():
        np.save(f"emissions/a-{number}.npy", spoken(re.sub(r"\d", "", line)))
    for name in ("lattices", "models"):
        Path(name).symlink_to(ROOT / name)
    monkeypatch.setattr(bundled, "CONFIG", Path("best.toml").resolve())
    monkeypatch.setattr("rescore.train.neural.options._MOST_EPOCHS", 1)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(commands(page))], ids=lambda x: x.stem
)
def test_the_commands_run(rescore, folder, page):
    for line in commands(page):
        words = shlex.split(re.sub(r"\$SLURM\w+|JOB", "1", line))
        if ONLY_PARSED.search(line):
            command, words = subcommand(words)
            command.make_parser(click.Context(command)).parse_args(words)
        else:
            rescore(*words, *("--lm", "models/english.rnn") * (words[0] == "neighbours"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_flag_exists(page):
    """In any block or span of code: a command's flags are its own, and a lone one is some one's."""
    text = page.read_text().replace("\\\n", "")
    prose = re.sub(r"(?ms)^```.*?^```", "", text)
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]
    for code in [*"\n".join(re.findall(r"(?ms)^```\w*\n(.*?)^```", text)).splitlines(), *spans]:
        found = re.findall(r"(?:^|[ /(])rescore (?!import)([a-z][^|>&;#]*)", code)
        checks = [subcommand(line.split()) for line in found]
        if code in spans and code.startswith("--") and not OTHERS_FLAGS.match(code):
            checks.append((main, code.split()))
        for command, words in checks:
            flags = {x.partition("=")[0] for x in words if re.match(r"--?[a-z]", x)}
            assert flags <= flags_of(command), code


def test_the_readmes_python_runs(capsys):
    (code,) = blocks(ROOT / "README.md", "python")
    exec(code)
    assert capsys.readouterr().out.strip() == code.rpartition("# ")[2].strip()


@pytest.mark.parametrize(
    ("page", "read"), [("rescoring.md", read_config), ("reproducing.md", read_recipe)]
)
def test_the_toml_examples_are_valid(write, page, read):
    assert len(read(write("example.toml", blocks(ROOT / "docs" / page, "toml")[0])).models) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]


def test_imports_point_one_way():
    layers = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text())
    assert set(layers) == {x.parent.name for x in ROOT.glob("rescore/*/__init__.py")}
    for path in ROOT.glob("rescore/*/**/*.py"):
        above = layers[layers.index(path.relative_to(ROOT).parts[1]) + 1 :]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = [f"{prefix}{each.name}." for each in node.names]
                assert not any(x.startswith(f"rescore.{y}.") for x in names for y in above), path
