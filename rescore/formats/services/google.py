"""Google Cloud Speech-to-Text's responses, of versions 1 and 2, with keys in either case."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from rescore.formats.format import Format, Holds, ReadOptions, Sample
from rescore.formats.json_values import Json, json_documents, without_arrays
from rescore.formats.transcription import Alternative, Segment, utterances_of
from rescore.lattice.utterance import Utterance, Word

_IN_RESPONSE = re.compile("metadata|total_?billed|request_?id|speech_?event", re.IGNORECASE)
_RESULT_END = ("resultEndTime", "result_end_time", "resultEndOffset", "result_end_offset")


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """The utterances of the final results, or of all the results if none is marked final."""
    responses = (each.get("response") or each for each in without_arrays(json_documents(path)))
    results = [result for response in responses for result in _results(response)]
    # JSON leaves out a false `isFinal`, and an interim result's `stability` may be unset.
    finals = [result for result in results if result.get("isFinal", "is_final")]
    return utterances_of(_segments(finals or results), path)


def _results(response: Json) -> list[Json]:
    """A stream's interim results are passed over. Silence gets a response with no results."""
    if "results" not in response and not any(map(_IN_RESPONSE.match, response.names())):
        return [response] if "alternatives" in response else response["results"].items()
    if (files := response.get("results")) and isinstance(files.value, dict):
        response = _inline_transcript(files)
    results = response.each("results")
    if nested := next((result for result in results if "results" in result), None):
        raise nested.error("holds more results, as IBM Watson's do; only Google's are read")
    if word := next((x for x in results if "start_time" in x and "type" in x), None):
        raise word.error("is a single word, as Speechmatics' are; only Google's results are read")
    return [result for result in results if not _is_interim(result)]


def _inline_transcript(files: Json) -> Json:
    """Version 2's batch response is keyed by audio file, and holds a transcript only for one."""
    if len(names := files.names()) == 1:
        file = files[names[0]]
        if transcript := (file.get("inlineResult", "inline_result") or file).get("transcript"):
            return transcript
    raise files.error("holds no transcript; give the files that the job wrote to Cloud Storage")


def _is_interim(result: Json) -> bool:
    final = result.get("isFinal", "is_final", "final")  # the last is IBM Watson's
    return not final.value if final else "stability" in result


def _segments(results: list[Json]) -> Iterator[Segment]:
    """With diarization, a last result repeats all the words, and only there they have speakers."""
    lists = [[_alternative(entry) for entry in result.each("alternatives")] for result in results]
    words = (word for entries in lists for each in entries for word in each.words)
    speakers = {word[1:3]: word.speaker for word in words if word.speaker}
    ends: dict[int, float] = {}
    earlier: dict[int, set[tuple[float, float]]] = defaultdict(set)
    for result, entries in zip(results, lists, strict=True):
        channel = int(result.optional_number("channelTag", "channel_tag") or 1)
        start, seen = ends.get(channel, 0.0), earlier[channel]
        if given := result.get(*_RESULT_END):
            ends[channel] = _seconds(given)
        alternatives = [
            each._replace(
                words=[
                    x._replace(speaker=speakers.get(x[1:3]))
                    for x in each.words
                    if x[1:3] not in seen
                ]
            )
            for each in entries
        ]
        if not any(each.text.strip() for each in entries):
            continue
        if new := alternatives[0].words:
            start = new[0].start
            seen.update(word[1:3] for word in new)
        elif entries[0].words:
            continue
        yield Segment(alternatives, (start, ends[channel]) if given else None, channel=channel)


def _alternative(entry: Json) -> Alternative:
    """A confidence of 0 means that there is none, and a time of 0 may be left out."""
    words = [
        Word(
            word["word"].text().partition("|")[0],  # Japanese has its reading after a bar
            _seconds(word.get("startTime", "start_time", "startOffset", "start_offset")),
            _seconds(end),
            word.optional_number("confidence") or None,
            word.optional_label("speakerLabel", "speaker_label") or _speaker_tag(word),
        )
        for word in entry.each("words")
        if (end := word.get("endTime", "end_time", "endOffset", "end_offset"))
    ]
    text = entry.optional_text("transcript") or ""
    return Alternative(text, words, entry.optional_number("confidence") or None)


def _speaker_tag(word: Json) -> str | None:
    tag = word.optional_label("speakerTag", "speaker_tag")
    return None if tag == "0" else tag


def _seconds(duration: Json | None) -> float:
    """As "1.5s", or as whole seconds and nanoseconds."""
    if not duration:
        return 0.0
    if isinstance(duration.value, dict):
        return _seconds(duration.get("seconds")) + _seconds(duration.get("nanos")) / 1e9
    return duration.numeral("s")


def recognises(sample: Sample) -> bool:
    """Whether the JSON has Google's alternatives, or only the bill of a silent recording."""
    is_silence = sample.has_key("totalBilledTime|totalBilledDuration")
    return is_silence or (sample.has_key("alternatives") and sample.has_key("transcript|results"))


FORMAT = Format(Holds.LIST, read, recognises=recognises)
