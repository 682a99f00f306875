"""Learning from the user's notes or slides, before any speech."""

import itertools
from pathlib import Path

from rescore.errors import InputError
from rescore.lm.adaptive.listener import Heard
from rescore.lm.chains import score_text
from rescore.lm.mixture import Mixture
from rescore.lm.speller import Speller
from rescore.text.sentences import read_sentences

MOST_NOTES = 30_000  # tokens; the cache compares each context with them all


def read_notes(path: Path, mixture: Mixture) -> Heard:
    """The notes may be prose, or have a sentence on each line."""
    speller, sentences, tokens = Speller(mixture), [], 0
    for words in filter(None, read_sentences(path, prose=True)):
        sentences.append(list(itertools.chain.from_iterable(speller.spell(words))))
        if (tokens := tokens + len(sentences[-1]) + 1) > MOST_NOTES:
            message = f"it has over {MOST_NOTES:,} words; learn from it with `train rnn --init`"
            raise InputError(message, path)
    if not any(sentences):
        raise InputError("the file has no words", path)
    [(forest, scores, _)] = score_text(mixture, sentences, speller.table)
    return Heard(forest.table, forest.word, scores.traces)
