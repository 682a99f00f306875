"""`--text`: an n-gram model of the user's own domain, mixed with the others."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rescore.api.options.common import DomainOptions
from rescore.config import Config
from rescore.formats.detect import is_json, read_head
from rescore.formats.ids import SAMPLE
from rescore.formats.references import read_references
from rescore.formats.transcripts import looks_like_trn
from rescore.reading import content_suffix, errors_naming, read_lines, rereadable
from rescore.scratch import scratch_folder
from rescore.text.normalize import RULES_VERSION
from rescore.text.prose import prose_sentences
from rescore.text.sentences import read_sentences
from rescore.train.domain import write_domain_model
from rescore.writing import write_text

logger = logging.getLogger(__name__)

_ID = re.compile(r"(?=.*\d)(?=.*[^\d.,:%$])[\w.:/#+-]+")


@contextmanager
def with_domain(
    config: Config, options: DomainOptions, held_out: Iterable[Sequence[str]] | None = None
) -> Iterator[Config]:
    """The model lasts until the block ends. It sees no sentence of the `held_out` references."""
    if not options.text:
        yield config
        return
    with scratch_folder() as folder, ExitStack() as stack:
        texts = [
            stack.enter_context(_as_prose(x, folder / str(at))) for at, x in enumerate(options.text)
        ]
        if held_out is not None:
            texts = _without(texts, held_out, folder / "rest.txt")
        if texts:
            share = write_domain_model(texts, config.unit, model := folder / "text.bin")
            config = config.with_model_added(model, share)
        yield config


def _without(texts: list[Path], references: Iterable[Sequence[str]], rest: Path) -> list[Path]:
    lines = (line for tokens in references for line in (" ".join(tokens), ""))
    said, is_said = set(map(tuple, prose_sentences(lines, RULES_VERSION))), Counter[bool]()
    with write_text(rest) as file:
        for sentence in filter(None, (x for y in texts for x in read_sentences(y, RULES_VERSION))):
            is_said[is_held := tuple(sentence) in said] += 1
            file.write("" if is_held else f"{' '.join(sentence)}\n\n")
    if not is_said[True]:
        return texts
    logger.info("--text is taken without its %d sentences of the references", is_said[True])
    return [rest] if is_said[False] else []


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
