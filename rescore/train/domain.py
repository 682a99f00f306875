"""A small n-gram model of the user's own text, to mix with the others."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Set
from pathlib import Path

import numpy as np

from rescore.lm.interface import END
from rescore.text.normalize import RULES_VERSION
from rescore.text.sentences import prose_sentences, read_sentences
from rescore.train.corpus import read_corpus
from rescore.train.ngram.kneser_ney import estimate
from rescore.train.ngram.probing import write_probing
from rescore.train.pieces import choose_pieces, in_pieces
from rescore.utils.writing import write_text

logger = logging.getLogger(__name__)

_WORD_ORDER, _CHARACTER_ORDER = 4, 6
# The model's share of the mixture grows with the log of the text's size, between these.
_SIZES, _SHARES = (100, 10_000), (0.1, 0.5)
_SHARED_RUN = 8  # words in a row, which two texts seldom share unless one copies the other


def write_domain_model(texts: Sequence[Path], unit: str, path: Path) -> float:
    """Writes a `.bin` of the texts, and returns the share of a mixture that suits it."""
    corpus, order = read_corpus(texts, RULES_VERSION), _WORD_ORDER
    words = int(np.count_nonzero(corpus.tokens != END))
    if unit == "char":
        corpus, order = in_pieces(corpus, choose_pieces(corpus, unit)), _CHARACTER_ORDER
    write_probing(estimate(corpus, order, is_quiet=True), path)
    return round(float(np.interp(math.log(max(words, 1)), np.log(_SIZES), _SHARES)), 2)


def without_references(
    texts: list[Path], references: Iterable[Sequence[str]], rest: Path
) -> list[Path]:
    """The texts, less what they share with the references. If they change, they go to `rest`.

    Shared sentences go, and so do long runs of shared words, wherever either side cuts them.
    """
    lines = (line for tokens in references for line in (" ".join(tokens), ""))
    if not (held := [tuple(x) for x in prose_sentences(lines, RULES_VERSION) if x]):
        return texts
    words = [word for sentence in held for word in sentence]
    runs = set(zip(*(words[at:] for at in range(_SHARED_RUN)), strict=False))
    sentences = (x for path in texts for x in read_sentences(path, RULES_VERSION) if x)
    kept = removed = 0
    with write_text(rest) as file:
        for word, is_shared, is_last in _marked(sentences, set(held), runs):
            file.write(("" if is_shared else word) + ("\n\n" if is_shared or is_last else " "))
            kept, removed = kept + (not is_shared), removed + is_shared
    if not removed:
        return texts
    logger.info("%d words of --text repeat the references, and have no say in the weights", removed)
    return [rest] if kept else []


def _marked(
    sentences: Iterable[list[str]], held: Set[tuple[str, ...]], runs: Set[tuple[str, ...]]
) -> Iterator[tuple[str, bool, bool]]:
    """Each word, whether it is in a `held` sentence or a run, and whether it ends its sentence."""
    latest, marks = deque[str](), deque[tuple[bool, bool]]()
    covered = 0  # of the latest words, from the first
    for sentence in sentences:
        is_held = tuple(sentence) in held
        for at, word in enumerate(sentence, 1):
            latest.append(word)
            marks.append((is_held, at == len(sentence)))
            if len(latest) == _SHARED_RUN:
                covered = _SHARED_RUN if tuple(latest) in runs else covered
                is_shared, is_last = marks.popleft()
                yield latest.popleft(), is_shared or covered > 0, is_last
                covered -= 1
    for at, (word, (is_shared, is_last)) in enumerate(zip(latest, marks, strict=True)):
        yield word, is_shared or at < covered, is_last
