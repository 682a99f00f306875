"""Text for training and perplexity: a sentence on each line, a blank line between documents."""

from collections.abc import Iterator
from pathlib import Path

from rescore.errors import InputError
from rescore.reading import read_lines
from rescore.text.prose import prose_sentences
from rescore.text.words import SENTENCE_END, SENTENCE_START


def read_sentences(path: Path, rules_version: int = 0) -> Iterator[list[str]]:
    """Each sentence as its words. An empty list ends a document.

    With a version of the `--normalize` rules, the file is prose.
    """
    if rules_version:
        yield from prose_sentences((line for _, line in read_lines(path)), rules_version)
        return
    for number, line in read_lines(path):
        words = line.split()
        yield _without_boundaries(words, path, number) if "s>" in line else words


def _without_boundaries(words: list[str], path: Path, number: int) -> list[str]:
    if words[:1] == [SENTENCE_START]:
        words = words[1:]
    if words[-1:] == [SENTENCE_END]:
        words = words[:-1]
    if SENTENCE_START in words or SENTENCE_END in words:
        raise InputError("<s> or </s> is inside a sentence; put each on its own line", path, number)
    return words
