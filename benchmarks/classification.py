"""`classify` beside naive Bayes on unigrams: which author wrote a passage of an unseen book?

BOOKS has a folder for each author and a Markdown file for each book, as the repository
mlschmitt/classic-books-markdown has. Each author gives one book to tune on, one to test on, and
three to train on. The training texts are of one size, and then of sizes that differ 16-fold.
"""

import itertools
import json
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import click
import numpy as np
from click.testing import CliRunner

from benchmarks.measure import EXISTING, print_header, print_row
from rescore.cli import main as rescore_main
from rescore.text.sentences import prose_sentences
from rescore.utils.reading import read_lines
from scripts.kaldi_tools import write_lines

Sentences = list[list[str]]

_SMALLEST_BOOK = 150_000  # bytes
_FRONT_MATTER = 100  # sentences, which may name the author or be somebody else's preface
_WORDS_OF_A_BOOK = 20_000
_WORDS_OF_A_PASSAGE = 200
_MODELS = {
    "Kneser-Ney trigram": ["ngram", "--order", "3"],
    "100 classes, trigram": ["classes", "--classes", "100"],
}
_SMOOTHINGS = (0, 0.1, 0.5)
_PSEUDO_COUNTS = (0.003, 0.01, 0.03, 0.1, 0.3, 1)


def passages_of(book: Path) -> list[Sentences]:
    """Whole sentences, until each passage has enough words."""
    lines = (line for _, line in read_lines(book) if not line.startswith("#"))
    passages, passage, words = [], [], 0
    for sentence in itertools.islice(filter(None, prose_sentences(lines)), _FRONT_MATTER, None):
        passage.append(sentence)
        if (words := words + len(sentence)) >= _WORDS_OF_A_PASSAGE:
            passages.append(passage)
            passage, words = [], 0
        if len(passages) * _WORDS_OF_A_PASSAGE >= _WORDS_OF_A_BOOK:
            break
    return passages


def authors_in(folder: Path) -> Iterator[list[list[Sentences]]]:
    for author in sorted(folder.iterdir()):
        books = [x for x in sorted(author.glob("*.md")) if x.stat().st_size >= _SMALLEST_BOOK]
        if len(books) >= 5 and author.name != "Various":
            yield [passages_of(book) for book in random.Random(author.name).sample(books, 5)]


def write_documents(name: str, documents: list[Sentences]) -> None:
    write_lines(Path(name), (" ".join(words) for each in documents for words in (*each, [])))


def rescore(*arguments: str) -> str:
    result = CliRunner().invoke(rescore_main, arguments, catch_exceptions=False)
    if result.exit_code:
        raise click.ClickException(result.stderr)
    return result.stdout


def naive_bayes(training: list[list[Sentences]], documents: list[Sentences], added: float) -> list:
    """The textbook's: a pseudo-count for each word of any class, and other words left out."""
    counts = [Counter(word for x in texts for words in x for word in words) for texts in training]
    rows = {word: row for row, word in enumerate(sum(counts, Counter()))}
    table = np.array([[each[word] for each in counts] for word in rows]) + added
    logp = np.log(table / table.sum(0))
    said = ([rows[word] for words in x for word in words if word in rows] for x in documents)
    return [logp[words].sum(0).argmax() for words in said]


def compare(title: str, training: list[list[Sentences]], sets: dict[str, list]) -> None:
    """Each of `sets` is pairs of an author's number and a passage."""

    def accuracy(name: str, guesses: list) -> float:
        pairs = zip(sets[name], guesses, strict=True)
        return 100 * float(np.mean([author == guess for (author, _), guess in pairs]))

    def baseline(name: str, added: float) -> float:
        return accuracy(name, naive_bayes(training, [passage for _, passage in sets[name]], added))

    def ours(name: str, smoothing: float) -> float:
        classes = [f"--class={author}={author}.bin" for author in range(len(training))]
        lines = rescore("classify", name, *classes, f"--smoothing={smoothing}").splitlines()
        return accuracy(name, [int(json.loads(line)["class"]) for line in lines])

    def report(method: str, measure, settings: tuple[float, ...]) -> None:
        on_dev = {setting: measure("dev", setting) for setting in settings}
        best = max(settings, key=on_dev.__getitem__)
        tried = ", ".join(f"{setting}: {value:.1f}" for setting, value in on_dev.items())
        print_row(title, method, tried, str(best), f"{measure('test', best):.1f}")

    report("Naive Bayes on unigrams", baseline, _PSEUDO_COUNTS)
    for method, command in _MODELS.items():
        for author, texts in enumerate(training):
            write_documents("train", texts)
            rescore("train", *command, "train", "-o", f"{author}.bin")
        report(method, ours, _SMOOTHINGS)


@click.command()
@click.argument("books", type=EXISTING)
def main(books: Path) -> None:
    authors = list(authors_in(books))
    sets = {
        name: [(number, x) for number, author in enumerate(authors) for x in author[book][::2]]
        for book, name in enumerate(("dev", "test"))
    }
    even = [[passage for book in author[2:] for passage in book] for author in authors]
    uneven = [texts[:: 2 ** (number % 5)] for number, texts in enumerate(even)]
    words = sum(len(sentence) for texts in even for passage in texts for sentence in passage)
    print(
        f"{len(authors)} authors, {words:,} training words, {len(sets['test']):,} test passages\n"
    )
    print_header(["Sizes", "Model", "Dev accuracy by smoothing", "Chosen", "Test accuracy"])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, pairs in sets.items():
            write_documents(name, [passage for _, passage in pairs])
        compare("even", even, sets)
        compare("uneven", uneven, sets)


if __name__ == "__main__":
    main()
