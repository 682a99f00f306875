"""The live stage: it answers each `jsonl` line as it comes, in bounded memory."""

import logging
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from rescore.api.files import Input
from rescore.api.options.speech import RunOptions
from rescore.api.rescorer import Recording, Rescorer, Result
from rescore.api.setup import config_of, with_domain
from rescore.formats.collection import guess_recording
from rescore.formats.json_values import Json, Line, arriving_lines, json_line
from rescore.formats.lists import jsonl
from rescore.lattice.utterance import Utterance
from rescore.parallel.resources import limited_threads
from rescore.utils.errors import InputError

logger = logging.getLogger(__name__)

MOST_HYPOTHESES, MOST_CHARACTERS = 10_000, 500_000  # of a line
# A recording's context takes kilobytes, and what it has learned megabytes.
MOST_RECORDINGS, MOST_ADAPTING_RECORDINGS = 10_000, 100
MOST_NETWORK_COPIES = 20  # of each network, where all of it learns
_SCORES = ("score", "lm_score", "first_pass_score", "model_scores")  # of a `Result`
# The first pass's weights would count twice if an answer were read as input.
_SPENT = ("lm_scale", "word_penalty")


def answer_live(options: RunOptions, source: Input) -> None:
    """Answers each line of standard input on standard output, until the input ends."""

    def describe(utterance: Utterance) -> Utterance:
        utterance = source.scaled(utterance)
        return recordings.place(utterance) if recordings else utterance

    # It shares the machine with a recogniser, and a thread without a free core stalls the others.
    with limited_threads(options.threads or 1), with_domain(config_of(options), options) as config:
        recordings = source.recordings
        stage = LiveStage(Rescorer._of(config, source.symbols), describe, options.nbest)
        for answer in stage.answers(arriving_lines(sys.stdin.buffer)):
            sys.stdout.buffer.write(answer)
            sys.stdout.buffer.flush()


class LiveStage:
    """Rescores `jsonl` lines one by one, and keeps each recording's context.

    `describe` applies the flags about the input to each utterance.
    """

    def __init__(
        self, rescorer: Rescorer, describe: Callable[[Utterance], Utterance], nbest: int | None
    ) -> None:
        self._rescorer, self._describe, self._nbest = rescorer, describe, nbest
        self._recordings: OrderedDict[int, Recording] = OrderedDict()
        config, mixing = rescorer._pipeline.config, rescorer._pipeline.mixture.mixing
        adapting = (
            MOST_NETWORK_COPIES if config.dynamic_scope == "all" else MOST_ADAPTING_RECORDINGS
        )
        self._most = adapting if config.dynamic else MOST_RECORDINGS
        if (config.second_sweep and config.dynamic) or (config.context and mixing.reversed_columns):
            logger.warning(
                "a second sweep or right-to-left context needs the whole recording; "
                "live, they are left out"
            )
        # Compiled loops load at their first use, which no answer should wait for.
        rescorer.recording().rescore([])

    def answers(self, lines: Iterable[Line]) -> Iterator[bytes]:
        """Yields one line of JSON for each line: its rescored record, or an error record."""
        faults = 0
        for line in lines:
            record = None
            try:
                record = line.record()
                answer = _encoded(self._answer(record))
            except InputError as error:
                answer, faults = _encoded(_error_record(error, line, record)), faults + 1
            yield answer
        if faults:
            logger.warning("lines that got an error record: %d", faults)

    def _answer(self, record: Json) -> dict[str, Any]:
        entries = _within_limits(record["hypotheses"])
        _encoded(record.value)  # a line that cannot be answered must not become context
        utterance = self._describe(jsonl.utterance_of(record))
        recording = self._recording(utterance.recording or guess_recording(utterance.id))
        results = recording._rescore(utterance)[: self._nbest]
        hypotheses = [_hypothesis(result, entries) for result in results]
        words = results[0].words
        hypotheses[0] |= jsonl.confidence_fields(
            hypotheses[0], [x.word for x in words], [x.confidence for x in words]
        )
        return _without(record.value, _SPENT) | {"hypotheses": hypotheses}

    def _recording(self, name: str) -> Recording:
        """The recording of this name. The least recently used one makes room for it."""
        key = hash(name)  # a name may be as long as a line
        recording = self._recordings.setdefault(key, self._rescorer.recording())
        self._recordings.move_to_end(key)
        if len(self._recordings) > self._most:
            self._recordings.popitem(last=False)
        return recording


def _within_limits(hypotheses: Json) -> list[Json]:
    if isinstance(hypotheses.value, list) and len(hypotheses.value) > MOST_HYPOTHESES:
        raise hypotheses.error(f"number over {MOST_HYPOTHESES:,}")
    entries = hypotheses.items()
    if sum(len(entry["text"].text()) for entry in entries) > MOST_CHARACTERS:
        raise hypotheses.error(f"have over {MOST_CHARACTERS:,} characters in all")
    return entries


def _hypothesis(result: Result, entries: list[Json]) -> dict[str, Any]:
    """A hypothesis of the `jsonl` format, with a result's further scores."""
    given = entries[result.index].value if entries and result.index is not None else {}
    # A recogniser's own confidence passes through, but not that of an earlier live stage.
    has_own_confidence = "confidence" in given and "model_scores" not in given
    names = _SCORES if has_own_confidence else (*_SCORES, "confidence")
    return jsonl.hypothesis_fields(result.text, {x: getattr(result, x) for x in names}, given)


def _error_record(error: InputError, line: Line, record: Json | None) -> dict[str, Any]:
    answer: dict[str, Any] = {"error": error.message, "line": line.number}
    if record and isinstance(record.value, dict):
        passed = _without(record.value, ("hypotheses", *answer))
        with suppress(InputError):
            _encoded(passed)
            return passed | answer
    return answer


def _without(fields: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def _encoded(value: Any) -> bytes:
    return f"{json_line(value)}\n".encode()
