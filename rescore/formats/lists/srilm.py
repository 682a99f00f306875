"""SRILM's n-best lists: a file for each utterance, in one of three layouts."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.fields import file_for, name_of, parse_score
from rescore.formats.format import NUMBER, Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.lattice.lattice import Weights
from rescore.lattice.nbest import Hypothesis, Span, from_nbest, to_nbest
from rescore.lattice.utterance import Utterance
from rescore.utils.errors import InputError
from rescore.utils.reading import read_lines, read_text
from rescore.utils.writing import atomic_folder, write_text

_BYTELOG = 1024 * math.log(1.0001)
_LOG10 = math.log(10)
_LOG10_OF_ZERO = -9999.0  # finite, as a new LM may yet allow the hypothesis
SRILM_WEIGHTS = Weights(lm_scale=8.0)
_SUFFIXES = (".nbest", ".score")
_PAUSE = "-pau-"
_TOTAL = re.compile(r"\(\s*([^\s)]+)\s*\)(.*)")
_TIMED_WORD = re.compile(
    r"\s*(\S+)\s+\(\s*st:\s*(\S+)\s+et:\s*(\S+)\s+g:\s*(\S+)\s+a:\s*([^\s)]+)\s*\)", re.IGNORECASE
)


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """The file's one list, in the layout that its first line shows."""
    lines = [(number, line) for number, line in read_lines(path) if line]
    header = lines[0][1].lower() if lines else ""
    if header == "nbestlist1.0":
        lattice = from_nbest([_with_total(line, path, number) for number, line in lines[1:]])
    elif header == "nbestlist2.0":
        # Its LM scores are scaled already.
        lattice = from_nbest(
            [_with_times(line, path, number) for number, line in lines[1:]], Weights(1.0)
        )
    else:
        hypotheses = [_with_scores(line, path, number) for number, line in lines]
        _check_last_line(lines, path)
        lattice = from_nbest(
            hypotheses, SRILM_WEIGHTS if any(each.lm for each in hypotheses) else None
        )
    yield Utterance(name_of(path, *_SUFFIXES, ".txt"), lattice, path)


def _with_scores(line: str, path: Path, number: int) -> Hypothesis:
    fields = line.split()
    if len(fields) < 3 or not fields[2].isdecimal():
        raise InputError(
            "expected an acoustic score, an LM score, a word count and words", path, number
        )
    acoustic, lm = (_log10(field, path, number) * _LOG10 for field in fields[:2])
    return Hypothesis(_spoken(fields[3:]), acoustic, lm)


def _log10(field: str, path: Path, number: int) -> float:
    return (
        _LOG10_OF_ZERO
        if field.lower() in ("-inf", "-infinity")
        else parse_score(field, path, number)
    )


def _check_last_line(lines: list[tuple[int, str]], path: Path) -> None:
    """The word count shows a cut, if it is right on the other lines."""
    is_short = [
        float(fields[2]) > len(fields) - 3 for fields in (line.split() for _, line in lines)
    ]
    if (
        len(lines) > 1
        and is_short[-1]
        and not any(is_short[:-1])
        and not read_text(path).endswith("\n")
    ):
        raise InputError("the file is truncated: this line lacks words", path, lines[-1][0])


def _split_total(line: str, path: Path, number: int) -> tuple[float, str]:
    if not (match := _TOTAL.fullmatch(line)):
        raise InputError("expected a score in parentheses, then words", path, number)
    return parse_score(match[1], path, number) * _BYTELOG, match[2]


def _with_total(line: str, path: Path, number: int) -> Hypothesis:
    total, text = _split_total(line, path, number)
    return Hypothesis(_spoken(text.split()), total)


def _with_times(line: str, path: Path, number: int) -> Hypothesis:
    total, text = _split_total(line, path, number)
    words: list[str] = []
    times: list[Span] = []
    position, lm, previous_end = 0, 0.0, -math.inf
    while position < len(text):
        if not (match := _TIMED_WORD.match(text, position)):
            raise InputError("expected `word ( st: T et: T g: SCORE a: SCORE )`", path, number)
        position = match.end()
        start, end, grammar, _ = (parse_score(field, path, number) for field in match.groups()[1:])
        if start > previous_end:  # otherwise it is a phone or a state of the word before
            lm, previous_end = lm + grammar * _BYTELOG, end
            if _spoken([match[1]]):
                words.append(match[1])
                times.append((start, end))
    return Hypothesis(words, total - lm, lm, times=times)


def _spoken(words: list[str]) -> list[str]:
    return [word for word in words if word.lower() != _PAUSE]


def check(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Raises an error for an id that cannot name a file."""
    for utterance in utterances:
        file_for(utterance, path, ".nbest")


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes a folder of `.nbest` files, with acoustic and LM scores in base 10."""
    with atomic_folder(path) as folder:
        for utterance in utterances:
            with write_text(file_for(utterance, folder, ".nbest")) as file:
                for each in to_nbest(utterance.lattice):
                    scores = f"{each.first_pass / _LOG10:.6f} {(each.lm + each.graph) / _LOG10:.6f}"
                    print(scores, len(each.words), *each.words, file=file)


def recognises(sample: Sample) -> bool:
    """Whether it has SRILM's header, or lines that start with two scores and a count."""
    scores = rf"{NUMBER}\s+{NUMBER}\s+\d+"
    if sample.is_named(*_SUFFIXES) and (not sample.lines or sample.starts_with(scores)):
        return True
    return sample.starts_with("nbestlist") or sample.mostly(
        rf"(?=(?:\S+\s+)?\S*[-.]){scores}(?:\s.*)?"
    )


FORMAT = Format(
    Holds.LIST,
    read,
    write,
    recognises,
    suffixes=_SUFFIXES,
    writes_folder=lambda _: True,
    check=check,
    assumed_weights=SRILM_WEIGHTS,
)
