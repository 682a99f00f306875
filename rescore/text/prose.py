"""Raw prose cut into normalised sentences: the rules of `train --normalize`."""

import itertools
from collections.abc import Iterable, Iterator

import regex

from rescore.text.words import is_non_speech, lower_case, plain_words

# A model records the version of the rules that made its text. Changed rules need a new number.
RULES_VERSION = 1

_TITLES = "mr|mrs|ms|dr|prof|st|mt|jr|sr|vs|messrs|rev|capt|col|gen|lt|sgt|mme|mlle|e\\.g|i\\.e"
_CLOSERS = r"""["'\p{Pe}\p{Pf}\p{Pi}]{0,4}"""
_SENTENCE_BREAK = regex.compile(
    rf"""
    (?<= \p{{Sentence_Terminal}} {_CLOSERS} )
    (?<! \b (?: (?i:{_TITLES}) | (?!I) \p{{Lu}} ) \. )    # not after a title or an initial
    (?: \s++ (?! (?<= [^.\s] \s+ | \.\. \s+ ) \p{{Ll}} )  # "Stop!" she said: one sentence
      | (?<= [。\uff01\uff1f] ) )                         # scripts that use no spaces
    """,
    regex.VERBOSE,
)
_FINISHED = regex.compile(rf"[\p{{Sentence_Terminal}}:;]{_CLOSERS}(?:\s|$)|[。\uff01\uff1f]")


def prose_sentences(lines: Iterable[str]) -> Iterator[list[str]]:
    """Lower-case sentences without punctuation, with an empty list between documents.

    A punctuated paragraph may be wrapped over lines. One with no sentence punctuation is a
    heading, or text that already has a sentence on each line; a document ends after it.
    """
    for has_text, group in itertools.groupby(lines, key=bool):
        paragraph = list(group)
        if not has_text:
            if len(paragraph) > 1:
                yield []
        elif any(_FINISHED.search(line) for line in paragraph):
            yield from _normalised(_SENTENCE_BREAK.split(" ".join(paragraph)))
        else:
            yield from _normalised(paragraph)
            yield []


def _normalised(sentences: list[str]) -> Iterator[list[str]]:
    for sentence in sentences:
        speech = " ".join(token for token in sentence.split() if not is_non_speech(token))
        if words := [lower_case(word) for word in plain_words(speech)]:
            yield words
