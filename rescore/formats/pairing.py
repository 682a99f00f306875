"""Giving references and hypotheses the same ids: by id, by recording, by time, or by line."""

import bisect
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rescore.formats.collection import guess_recording
from rescore.formats.fields import natural_order
from rescore.formats.ids import bare_name
from rescore.formats.segments import (
    ROUNDING,
    FirstPass,
    Passage,
    by_segment,
    by_utterance,
    channel_number,
    cut_like,
    errors_between,
)
from rescore.formats.transcripts import LINE
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference
from rescore.utils.errors import InputError, quote

logger = logging.getLogger(__name__)

Transcripts = dict[str, Reference]

_MOST_LETTERS = 5_000_000  # of one recording, whose alignment takes quadratic time
_FEW_LETTERS = 100


class SegmentIndex(NamedTuple):
    """The segments that transcripts are paired with."""

    recordings: Mapping[str, str]  # by id
    load: Callable[[str], Passage]  # a segment's words and times, which may be slow to find

    @property
    def names(self) -> set[str]:
        """All that a transcript may call a segment or its recording."""
        return {name for key in self.recordings for name in self.names_of(key)}

    def names_of(self, key: str) -> tuple[str, ...]:
        """The names that may stand for a segment's recording, the most reliable first."""
        if key.startswith(LINE):
            return (self.recordings[key],)
        return self.recordings[key], key, guess_recording(key)


def layout_of(transcripts: Transcripts) -> SegmentIndex:
    """The segments of some transcripts."""
    passages = {key: _as_passage(key, x) for key, x in transcripts.items() if not x.is_ignored}
    is_named = {key for key, x in transcripts.items() if isinstance(x, Passage) or x.segment}
    recordings = {
        key: each.recording if key in is_named else guess_recording(key)
        for key, each in passages.items()
    }
    return SegmentIndex(recordings, passages.__getitem__)


def for_utterances(
    references: Transcripts,
    path: Path,
    layout: SegmentIndex,
    first_passes: Iterable[FirstPass],
    comparison: Comparison,
) -> Transcripts:
    """The references under the ids of `layout`. `first_passes` is read only if they are timed."""
    ids = list(layout.recordings)
    if not _are_passages(references):
        references = _respelled(references, ids)
    if not _are_timed(references):
        return _regrouped(references, path, layout, comparison)
    if not references.keys().isdisjoint(ids):
        return references
    first_passes = list(first_passes)
    if _are_placed_by_words(references, first_passes):
        passages: Transcripts = {key: _as_passage(key, x) for key, x in references.items()}
        shared = _regrouped(passages, path, layout, comparison)
    else:
        shared = by_utterance(references, first_passes)
    if ids and shared.keys().isdisjoint(ids):
        raise InputError(
            "none of its files and channels is in the hypotheses; they need times, "
            "as in a ctm or by --recordings segments, or the files' names as ids",
            path,
        )
    return shared


def paired(
    references: Transcripts, path: Path, systems: Mapping[str, Transcripts], comparison: Comparison
) -> tuple[Transcripts, dict[str, Transcripts]]:
    """The references, and each system's transcripts, under the same ids."""
    if by_line := _by_line(references, systems, comparison):
        return by_line
    if _are_timed(references):
        systems = {name: each or _silence(references, name) for name, each in systems.items()}
    first = next(iter(systems.values()))
    if not _are_timed(references):
        references = _whole_recordings_cut(references, path, layout_of(first), comparison)
    elif not _are_timed(first) and not _are_passages(first):
        untimed = (FirstPass(key, key, "1", 0.0, x.tokens(), None) for key, x in first.items())
        references = for_utterances(references, path, layout_of(first), untimed, comparison)
    layout, matched = layout_of(references), {}
    for name, system in systems.items():
        if _are_passages(references):  # then an id such as `talk-2` means other words on each side
            system = _as_passages(system, references)
        elif references.keys() < system.keys() and _are_passages(system):  # some are corrected
            system = {key: Reference(each.parts) for key, each in system.items()}
        elif _are_passages(system):
            system = _without_ignored(system, references)
        else:
            system = _respelled(by_segment(system, references), references)
        has_ids = not _are_passages(references) and not _are_timed(references)
        matched[name] = _regrouped(system, Path(name), layout, comparison, needs_name=has_ids)
    return references, matched


def _regrouped(
    transcripts: Transcripts,
    path: Path,
    layout: SegmentIndex,
    comparison: Comparison,
    *,
    needs_name: bool = False,
) -> Transcripts:
    """Those of whole recordings are cut into the layout's segments. The others keep their ids."""
    loose = _loosened(transcripts, layout, comparison)
    kept = {key: each for key, each in transcripts.items() if key not in loose}
    recordings = defaultdict[str, list[Passage]](list)
    for passage in loose.values():
        recordings[passage.recording].append(passage)
    if not recordings:
        return transcripts
    members = _members(recordings, layout, [key for key in layout.recordings if key not in kept])
    if not (members or kept or needs_name) and len(recordings) == 1 and _are_passages(transcripts):
        members = {next(iter(recordings)): _only_recording(transcripts, path, layout)}
        for key in next(iter(members.values()))[:1]:
            logger.info("all of %s is set against %s", path, quote(layout.recordings[key]))
    for name, passages in recordings.items():
        segments = {key: layout.load(key) for key in members.get(name, [])}
        for channel, ours, keys in _by_channel(passages, segments):
            if not keys:
                parts = tuple(part for each in ours for part in each.parts)
                kept[name + f" (channel {channel})" * bool(segments)] = Reference(parts)
                continue
            theirs = [segments[key] for key in keys]
            _check_sizes(name, ours, theirs, path)
            kept |= zip(keys, cut_like(ours, theirs, comparison), strict=True)
    return kept


def _loosened(
    transcripts: Transcripts, layout: SegmentIndex, comparison: Comparison
) -> dict[str, Passage]:
    """The transcripts that go by their recording, and not by their own id."""
    loose = {key: each for key, each in transcripts.items() if isinstance(each, Passage)}
    strays = [key for key in transcripts if key not in loose and key not in layout.recordings]
    taken = {
        name for key in layout.recordings if key in transcripts for name in layout.names_of(key)
    }
    free = set(map(bare_name, layout.names - taken)) if strays else set()
    for key in strays:
        if bare_name(key) in free:
            loose[key] = replace(_as_passage(key, transcripts[key]), recording=key)
        elif (name := guess_recording(key)) in layout.recordings and name not in transcripts:
            loose[key] = replace(_as_passage(key, transcripts[key]), recording=name)
    theirs = _numbered(layout.recordings)
    for name, keys in _numbered(key for key in transcripts if key not in loose).items():
        if len(other := theirs.get(name, keys)) != len(keys):
            ours = [transcripts[key] for key in keys]
            if _are_cut_apart(ours, list(map(layout.load, other)), comparison):
                loose |= {key: Passage(transcripts[key].parts, recording=name) for key in keys}
    return loose


def _numbered(ids: Iterable[str]) -> dict[str, list[str]]:
    """The recordings whose ids count from 1, as those that we give to cues and segments do."""
    found = defaultdict[str, list[str]](list)
    for key in ids:
        if match := re.fullmatch(r"(.+)-\d+", key):
            found[match[1]].append(key)
    return {x: keys for x, keys in found.items() if keys[-1] == f"{x}-{len(keys)}"}


def _are_cut_apart(
    ours: Sequence[Reference], theirs: Sequence[Reference], comparison: Comparison
) -> bool:
    """Whether two transcripts match far better whole than they do segment by segment."""
    pairs = zip(ours, theirs, strict=False)
    by_place = sum(errors_between(one.tokens(), other.tokens(), comparison) for one, other in pairs)
    one, other = (_tokens_of(side) for side in (ours, theirs))
    if sum(map(len, one)) > _MOST_LETTERS:
        return False
    return by_place > 1.5 * errors_between(one, other, comparison) + 1


def _tokens_of(transcripts: Iterable[Reference]) -> list[str]:
    return [token for each in transcripts for token in each.tokens()]


def _members(
    recordings: Iterable[str], layout: SegmentIndex, ids: Iterable[str]
) -> dict[str, list[str]]:
    """The ids in each recording. Names may differ in case and suffix, if that confuses none."""
    exact = set(recordings)
    spellings = dict(_unambiguous(exact, bare_name))
    members = defaultdict[str, list[str]](list)
    loosely = defaultdict[str, dict[str, list[str]]](dict)
    for key in ids:
        names = layout.names_of(key)
        if name := next((x for x in names if x in exact), None):
            members[name].append(key)
        elif name := next((x for x in names if bare_name(x) in spellings), None):
            loosely[spellings[bare_name(name)]].setdefault(name, []).append(key)
    return {x: next(iter(y.values())) for x, y in loosely.items() if len(y) == 1} | members


def _only_recording(transcripts: Transcripts, path: Path, layout: SegmentIndex) -> list[str]:
    """One recording's transcript needs no name, if the other side is one recording too."""
    if len(names := set(layout.recordings.values())) == 1:
        return list(layout.recordings)
    if _are_lines(transcripts) and names:
        raise InputError(
            f"these are like sentences without ids, for {len(names):,} recordings; name the file "
            "after its recording or, if it has ids, give --ref-from text or --from text",
            path,
        )
    return []


def _by_channel(
    passages: list[Passage], segments: Mapping[str, Passage]
) -> Iterator[tuple[str | None, list[Passage], list[str]]]:
    """Each channel's passages and ids, as spoken. Channels count only if both sides have them."""
    ids = list(segments)
    if all(x.start is not None for x in passages):
        passages = sorted(passages, key=lambda x: x.start or 0.0)
    if all(x.start is not None for x in segments.values()):
        ids.sort(key=lambda key: segments[key].start or 0.0)
    elif not any(key.startswith(LINE) for key in ids):
        ids.sort(key=natural_order)
    ours, theirs = ({x.channel for x in side} for side in (passages, segments.values()))
    if None in ours | theirs or not theirs or len(ours) == len(theirs) == 1:
        yield None, passages, ids
        return
    for channel in sorted({channel_number(x or "") for x in ours}):
        yield (
            channel,
            [x for x in passages if channel_number(x.channel or "") == channel],
            [key for key in ids if channel_number(segments[key].channel or "") == channel],
        )


def _check_sizes(name: str, ours: list[Passage], theirs: list[Passage], path: Path) -> None:
    sizes = [sum(map(len, _tokens_of(side))) for side in (ours, theirs)]
    if max(sizes) > _MOST_LETTERS:
        raise InputError(f"{quote(name)} has over {_MOST_LETTERS:,} letters; split it", path)
    if sizes[1] and max(sizes) > 1.5 * min(sizes) + _FEW_LETTERS:  # audio has no words yet
        logger.warning(
            "%s has %d letters for %s, against %d; all are counted, but is it the same speech?",
            *(path, sizes[0], quote(name), sizes[1]),
        )


def _whole_recordings_cut(
    references: Transcripts, path: Path, layout: SegmentIndex, comparison: Comparison
) -> Transcripts:
    """An uncut recording takes the hypotheses' cuts, so that its interval has a sample."""
    loose = _loosened(references, layout, comparison)
    counts = Counter(each.recording for each in loose.values())
    members = _members(counts, layout, layout.recordings)
    if not members and len(counts) == 1 and _are_passages(references):
        members = {next(iter(counts)): _only_recording(references, path, layout)}
    cut: Transcripts = {}
    for key, each in references.items():
        if key not in loose:
            cut |= {key: each} if each.parts or not key.startswith(LINE) else {}
        elif counts[name := loose[key].recording] > 1 or len(members.get(name, [])) < 2:
            cut |= {key: loose[key]} if each.parts or counts[name] == 1 else {}
        else:
            own = SegmentIndex(dict.fromkeys(members[name], name), layout.load)
            for x, share in _regrouped({key: loose[key]}, path, own, comparison).items():
                place = layout.load(x) if x in own.recordings else loose[key]
                cut[x] = replace(place, parts=share.parts, midpoints=None, segment=None)
    return cut or references


def _as_passage(key: str, transcript: Reference) -> Passage:
    if isinstance(transcript, Passage):
        return transcript
    if not (segment := transcript.segment):
        return Passage(transcript.parts, recording=guess_recording(key))
    file, channel, start = segment[:3]
    times = transcript.midpoints
    return Passage(transcript.parts, midpoints=times, recording=file, channel=channel, start=start)


def _as_passages(system: Transcripts, references: Transcripts) -> Transcripts:
    """All but those that have a reference of their own id."""
    if _are_passages(system) or _are_timed(system):
        return {key: _as_passage(key, each) for key, each in system.items()}
    names = {bare_name(x.recording) for x in references.values() if isinstance(x, Passage)}
    passages: Transcripts = {}
    for key in sorted(system, key=natural_order):
        name = key if bare_name(key) in names else guess_recording(key)
        has_own = key in references and not isinstance(references[key], Passage)
        passages[key] = system[key] if has_own else Passage(system[key].parts, recording=name)
    return passages


def _without_ignored(passages: Transcripts, references: Transcripts) -> Transcripts:
    """Leaves out the words that are spoken in an `stm`'s ignored segments."""
    spans = defaultdict[tuple[str, str], list[tuple[float, float]]](list)
    for segment in sorted(x.segment for x in references.values() if x.segment and x.is_ignored):
        spans[bare_name(segment.file), channel_number(segment.channel)].append(segment[2:4])
    kept = dict(passages)
    for key, each in passages.items():
        if isinstance(each, Passage) and each.midpoints:
            own = spans[bare_name(each.recording), channel_number(each.channel or "1")]
            before = (bisect.bisect(own, (time, time)) - 1 for time in each.midpoints)
            timed = zip(each.parts, each.midpoints, before, strict=True)
            scored = {n: x for n, (x, time, at) in enumerate(timed) if at < 0 or time >= own[at][1]}
            times = tuple(each.midpoints[place] for place in scored)
            kept[key] = replace(each, parts=tuple(scored.values()), midpoints=times or None)
    return kept


def _are_placed_by_words(references: Transcripts, first_passes: Sequence[FirstPass]) -> bool:
    """Whether timed references go to utterances by alignment, since times cannot place them.

    Times place an `stm`'s words if the utterances have word times, or start where its segments do.
    """
    segments = [each.segment for each in references.values() if each.segment]
    if any(segment.is_ignored for segment in segments):
        return False
    if all(each.midpoints is not None for each in references.values()):
        return True
    if any(each.midpoints for each in first_passes):
        return False
    if not any(each.start for each in first_passes):
        return True
    starts = sorted(segment.start for segment in segments)
    nearest = (starts[max(bisect.bisect(starts, x.start + ROUNDING) - 1, 0)] for x in first_passes)
    return any(abs(x.start - y) > ROUNDING for x, y in zip(first_passes, nearest, strict=True))


def _silence(references: Transcripts, name: str) -> Transcripts:
    """A `ctm` has no line for a segment without speech, and so may have none."""
    logger.warning("%s is empty, so every word counts as deleted", name)
    return {key: Reference(()) for key, each in references.items() if not each.is_ignored}


def _are_lines(transcripts: Transcripts) -> bool:
    return next(iter(transcripts), "").startswith(LINE)


def _are_passages(transcripts: Transcripts) -> bool:
    return any(isinstance(each, Passage) for each in transcripts.values())


def _are_timed(transcripts: Transcripts) -> bool:
    return any(each.segment for each in transcripts.values())


def _respelled(transcripts: Transcripts, ids: Iterable[str]) -> Transcripts:
    """As in `sclite`, letter case does not count in an id, unless it tells two apart."""
    spellings = dict(_unambiguous(ids, str.casefold))
    renamed = {x: spellings.get(folded, x) for folded, x in _unambiguous(transcripts, str.casefold)}
    return {renamed.get(key, key): each for key, each in transcripts.items()}


def _unambiguous(ids: Iterable[str], fold: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    folded = [(fold(key), key) for key in ids]
    counts = Counter(name for name, _ in folded)
    return ((name, key) for name, key in folded if counts[name] == 1)


def _by_line(
    references: Transcripts, systems: Mapping[str, Transcripts], comparison: Comparison
) -> tuple[Transcripts, dict[str, Transcripts]] | None:
    """Files of sentences pair in order, unless their lines are broken at other places."""
    files = [references, *systems.values()]
    if not all(map(_are_lines, files)) or min(map(len, files)) < max(map(_filled_lines, files)):
        return None
    keys = [key for key in references if any(key in x and x[key].parts for x in files)]
    lines, *others = ({key: Reference(each[key].parts) for key in keys} for each in files)
    if any(_are_cut_apart([*lines.values()], [*x.values()], comparison) for x in others):
        return None
    logger.info("the files have no ids, so their lines are paired in order")
    return lines, dict(zip(systems, others, strict=True))


def _filled_lines(lines: Transcripts) -> int:
    return max((number for number, each in enumerate(lines.values(), 1) if each.parts), default=0)
