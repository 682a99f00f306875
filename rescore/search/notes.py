"""Learning from the user's notes or slides, before any speech."""

import itertools
from pathlib import Path

from rescore.arrays import Floats
from rescore.errors import InputError
from rescore.lm.adaptive.session import Heard
from rescore.lm.chains import score_text
from rescore.lm.interface import BATCH_TOKENS
from rescore.lm.mixture import Mixture
from rescore.lm.normalizer import Normalizer
from rescore.text.sentences import read_sentences


def read_notes(path: Path, mixture: Mixture, unit: str) -> tuple[Heard, Floats]:
    """Prose, or a sentence on each line. With the words come their log-probabilities."""
    normalizer, sentences, tokens = Normalizer(mixture, unit), [], 0
    for words in filter(None, read_sentences(path, mixture.rules_version or 1)):
        sentences.append(list(itertools.chain.from_iterable(normalizer.spell(words))))
        if (tokens := tokens + len(sentences[-1]) + 1) > BATCH_TOKENS:
            message = f"it has over {BATCH_TOKENS:,} words; use --text, or `train rnn --init`"
            raise InputError(message, path)
    if not any(sentences):
        raise InputError("the file has no words", path)
    [(forest, scores, _)] = score_text(mixture, sentences, normalizer.table)
    return Heard(forest.table, forest.word, scores.traces), mixture.mix(scores.logp, scores.known)
