"""Giving references and hypotheses the same ids: by time, by line, or in any letter case."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rescore.errors import InputError
from rescore.formats.segments import Heard, by_segment, by_utterance
from rescore.formats.transcripts import LINE
from rescore.text.reference import Reference

logger = logging.getLogger(__name__)

Transcripts = dict[str, Reference]


def paired(
    references: Transcripts, path: Path, systems: Mapping[str, Transcripts]
) -> tuple[Transcripts, dict[str, Transcripts]]:
    """The references, and each system's transcripts, under the same ids."""
    if any(map(are_lines, (references, *systems.values()))):
        return _by_line(path, references, systems)
    if _are_timed(references):
        systems = {name: each or _silence(references, name) for name, each in systems.items()}
    if _are_timed(references) and not _are_timed(first := next(iter(systems.values()))):
        heard = (Heard(key, key, "1", 0.0, said.tokens(), None) for key, said in first.items())
        references = for_utterances(references, path, list(first), heard)
    chopped = {name: by_segment(each, references) for name, each in systems.items()}
    return references, {name: _respelled(each, references) for name, each in chopped.items()}


def for_utterances(
    references: Transcripts, path: Path, ids: Sequence[str], heard: Iterable[Heard]
) -> Transcripts:
    """The references under the input's ids. `heard` is read only if they are timed."""
    if are_lines(references):
        raise InputError("these are like sentences without ids; if not, give --ref-from text", path)
    references = _respelled(references, ids)
    if not _are_timed(references) or not references.keys().isdisjoint(ids):
        return references
    references = by_utterance(references, heard)
    if ids and references.keys().isdisjoint(ids):
        raise InputError(
            "none of its files and channels is in the hypotheses; they need times, "
            "as in a ctm or by --recordings segments, or the files' names as ids",
            path,
        )
    return references


def _silence(references: Transcripts, name: str) -> Transcripts:
    """A `ctm` has no line for a segment in which nothing was heard, and so may have none."""
    logger.warning("%s is empty, so every word counts as deleted", name)
    return {key: Reference(()) for key, said in references.items() if not said.is_ignored}


def are_lines(transcripts: Transcripts) -> bool:
    return next(iter(transcripts), "").startswith(LINE)


def _are_timed(transcripts: Transcripts) -> bool:
    return any(said.segment for said in transcripts.values())


def _respelled(transcripts: Transcripts, ids: Iterable[str]) -> Transcripts:
    """As in `sclite`, letter case does not count in an id, unless it tells two apart."""
    spellings = dict(_unambiguous(ids))
    renamed = {key: spellings.get(folded, key) for folded, key in _unambiguous(transcripts)}
    return {renamed.get(key, key): said for key, said in transcripts.items()}


def _unambiguous(ids: Iterable[str]) -> Iterator[tuple[str, str]]:
    folded = [(key.casefold(), key) for key in ids]
    counts = Counter(name for name, _ in folded)
    return ((name, key) for name, key in folded if counts[name] == 1)


def _by_line(
    ref: Path, references: Transcripts, systems: Mapping[str, Transcripts]
) -> tuple[Transcripts, dict[str, Transcripts]]:
    files = {str(ref): references, **systems}
    for name, lines in files.items():
        if lines and not are_lines(lines):
            other = next(name for name in files if are_lines(files[name]))
            message = f"it seems to have ids, but {other} is like sentences without ids"
            raise InputError(f"{message}; --ref-from and --from say which is so", Path(name))
    lengths = {name: _filled_lines(lines) for name, lines in files.items()}
    longest = max(lengths, key=lengths.__getitem__)
    for name, lines in files.items():
        if len(lines) < lengths[longest]:
            message = f"it has {len(lines)} lines without ids, and {longest} has {lengths[longest]}"
            raise InputError(message, Path(name))
    logger.info("the files have no ids, so their lines are paired in order")
    keys = [key for key in references if any(key in x and x[key].parts for x in files.values())]
    kept = {name: {key: lines[key] for key in keys} for name, lines in files.items()}
    return kept[str(ref)], {name: kept[name] for name in systems}


def _filled_lines(lines: Transcripts) -> int:
    return max((number for number, said in enumerate(lines.values(), 1) if said.parts), default=0)
