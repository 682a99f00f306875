"""Text for training and perplexity: a sentence on each line, or raw prose cut into them.

A blank line ends a document. The rules for prose are those of `train --normalize`.
"""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import regex

from rescore.text.normalize import (
    RULES_VERSION,
    SENTENCE_END,
    SENTENCE_START,
    UNKNOWN_WORD,
    is_non_speech,
    is_unknown_token,
    training_words,
)
from rescore.utils.errors import InputError
from rescore.utils.reading import read_lines

_TITLES = "mr|mrs|ms|dr|prof|st|mt|jr|sr|vs|messrs|rev|capt|col|gen|lt|sgt|mme|mlle|e\\.g|i\\.e"
_CLOSERS = r"""["'\p{Pe}\p{Pf}\p{Pi}]{0,4}"""
_NOT_AFTER_TITLE = rf"(?<!\b(?:(?i:{_TITLES})|(?!I)\p{{Lu}})\.)"  # or after an initial
# It begins with the mark, which \K then leaves out: looking behind from every place is slow.
_SENTENCE_BREAK = regex.compile(
    rf"""
    \p{{Sentence_Terminal}}
    (?: (?<= [。\uff01\uff1f] ) (?! \s ) \K            # scripts that use no spaces
      | {_CLOSERS} {_NOT_AFTER_TITLE} \K
        \s++ (?! (?<= [^.\s] \s+ | \.\. \s+ ) \p{{Ll}} )  # "Stop!" she said: one sentence
      | (?<= [。\uff01\uff1f] ) \K )
    """,
    regex.VERBOSE,
)
_FINISHED = regex.compile(
    rf"[\p{{Sentence_Terminal}}:;]{_NOT_AFTER_TITLE}{_CLOSERS}(?:\s|$)|[。\uff01\uff1f]"
)
_ABBREVIATION = regex.compile(rf"\b(?:(?i:{_TITLES})|(?!I)\p{{Lu}})\.$")
_SENTENCE_END = regex.compile(rf"\p{{Sentence_Terminal}}{_CLOSERS}$")
_DOTTED = regex.compile(r"\p{L}\.\p{L}\.$")


def read_sentences(path: Path, rules_version: int = 0) -> Iterator[list[str]]:
    """Reads each sentence of a file as its words. An empty list ends a document.

    With a version of the `--normalize` rules, the file is prose.
    """
    if rules_version:
        yield from prose_sentences((line for _, line in read_lines(path)), rules_version)
        return
    for number, line in read_lines(path):
        words = line.split()
        yield _without_boundaries(words, path, number) if "s>" in line else words


def prose_sentences(
    lines: Iterable[str], rules_version: int = RULES_VERSION
) -> Iterator[list[str]]:
    """Lower-case sentences without punctuation, with an empty list between documents."""
    for sentence in split_sentences(lines):
        if sentence is None:
            yield []
        elif words := sentence_words(sentence, rules_version):
            yield words


def split_sentences(lines: Iterable[str]) -> Iterator[str | None]:
    """The sentences of prose as they are written, with None between documents.

    A punctuated paragraph may be wrapped over lines. One with hardly any punctuation is a
    heading, or text that already has a sentence on each line; a document ends after it.
    """
    for has_text, group in itertools.groupby(lines, key=bool):
        paragraph = list(group)
        if not has_text:
            if len(paragraph) > 1:
                yield None
        elif _is_punctuated(paragraph):
            yield from _SENTENCE_BREAK.splititer(" ".join(paragraph))
        else:
            for line in paragraph:
                yield from _SENTENCE_BREAK.split(line)
            yield None


def sentence_words(sentence: str, rules_version: int) -> list[str]:
    """The normalised words of one sentence, without tags for noises."""
    speech = (token for token in sentence.split() if not is_non_speech(token))
    words = []
    for is_unknown, tokens in itertools.groupby(speech, is_unknown_token):
        if is_unknown:
            words += [UNKNOWN_WORD for _ in tokens]
        else:
            words += training_words(" ".join(tokens), rules_version)
    return words


def is_title_or_initial(word: str) -> bool:
    """Whether the word belongs with the next one, as "Dr." and "J." do."""
    return bool(_ABBREVIATION.search(word[-20:]))


def ends_sentence(word: str, following: str = "") -> bool:
    """Whether a sentence ends between two words. None ends inside "Dr. Lee" or "5 p.m. today"."""
    if is_title_or_initial(word) or (_DOTTED.search(word[-4:]) and not following[:1].isupper()):
        return False
    return bool(_SENTENCE_END.search(word[-5:]))


def _is_punctuated(paragraph: list[str]) -> bool:
    """A stray full stop must not join a transcript's lines, yet one sentence may fill many."""
    finished = [bool(_FINISHED.search(line)) for line in paragraph]
    return sum(finished) * (20 if finished[-1] else 5) >= len(paragraph)


def _without_boundaries(words: list[str], path: Path, number: int) -> list[str]:
    if words[:1] == [SENTENCE_START]:
        words = words[1:]
    if words[-1:] == [SENTENCE_END]:
        words = words[:-1]
    if SENTENCE_START in words or SENTENCE_END in words:
        raise InputError("<s> or </s> is inside a sentence; put each on its own line", path, number)
    return words
