"""`--text`: an n-gram model of the user's own domain, mixed with the others."""

import itertools
import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from rescore.api.options.common import DomainOptions
from rescore.config import Config
from rescore.formats.detect import is_json, read_head
from rescore.formats.ids import SAMPLE
from rescore.formats.references import read_references
from rescore.formats.transcripts import looks_like_trn
from rescore.lm.table import END
from rescore.reading import content_suffix, errors_naming, read_lines, rereadable
from rescore.text.normalize import RULES_VERSION
from rescore.train.corpus import Corpus, read_corpus
from rescore.train.ngram.kneser_ney import BackoffModel, estimate
from rescore.train.ngram.probing import write_probing
from rescore.train.pieces import choose_pieces, in_pieces
from rescore.writing import write_text

_ID = re.compile(r"(?=.*\d)(?=.*[^\d.,:%$])[\w.:/#+-]+")
_WORD_ORDER, _CHARACTER_ORDER = 4, 6
# The model's share of the mixture grows with the log of the text's size, between these.
_SIZES, _SHARES = (100, 10_000), (0.1, 0.5)


@contextmanager
def with_domain(config: Config, options: DomainOptions) -> Iterator[Config]:
    """The model lasts until the block ends."""
    if not options.text:
        yield config
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name, ExitStack() as stack:
        folder = Path(name)
        texts = [
            stack.enter_context(_as_prose(x, folder / str(at))) for at, x in enumerate(options.text)
        ]
        corpus = read_corpus(texts, RULES_VERSION)
        words = int(np.count_nonzero(corpus.tokens != END))
        write_probing(_estimated(corpus, config.unit), model := folder / "text.bin")
        share = round(float(np.interp(math.log(max(words, 1)), np.log(_SIZES), _SHARES)), 2)
        yield _with_model(config, model, share)


def _estimated(corpus: Corpus, unit: str) -> BackoffModel:
    if unit == "char":
        return estimate(
            in_pieces(corpus, choose_pieces(corpus, unit)), _CHARACTER_ORDER, is_quiet=True
        )
    return estimate(corpus, _WORD_ORDER, is_quiet=True)


@contextmanager
def _as_prose(path: Path, copy: Path) -> Iterator[Path]:
    """References lose their ids, and JSON all but its references."""
    with rereadable(path) as file:
        if not _holds_references(file):
            yield file
            return
        with write_text(copy) as text:
            text.writelines(f"{' '.join(x.tokens())}\n\n" for x in read_references(file).values())
        with errors_naming(file, copy):
            yield copy


def _holds_references(path: Path) -> bool:
    """An id here has a digit and another sign, and no two lines share one."""
    if content_suffix(path) in (".stm", ".ctm"):
        return True
    lines = list(itertools.islice((line for _, line in read_lines(path) if line), SAMPLE))
    firsts = [line.split(maxsplit=1)[0] for line in lines]
    has_ids = len(set(firsts)) == len(firsts) > 1 and all(map(_ID.fullmatch, firsts))
    return has_ids or is_json(read_head(path)) or looks_like_trn(lines)


def _with_model(config: Config, model: Path, share: float) -> Config:
    """Without weights, it is one of the n-gram models that share the default."""

    def shared(weights: tuple[float, ...]) -> tuple[float, ...]:
        return (*(round((1 - share) * x / sum(weights), 6) for x in weights), share)

    shortlist = config.shortlist
    return replace(
        config,
        models=(*config.models, model),
        weights=config.weights and shared(config.weights),
        exponents=config.exponents and (*config.exponents, 0.0),
        shortlist=shortlist
        and replace(
            shortlist, weights=shared(shortlist.weights), exponents=(*shortlist.exponents, 0.0)
        ),
    )
