"""Audio and video files, which FFmpeg decodes through `av`, and manifests that list them."""

import hashlib
import importlib.util
import io
import itertools
import math
import os
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from rescore.formats.ctc.emissions import CtcUtterance
from rescore.formats.format import Format, Holds, ReadOptions, Sample
from rescore.formats.json_values import Json, json_records
from rescore.formats.lists.nemo import manifest_ids
from rescore.lattice.lattice import Lattice
from rescore.lattice.nbest import from_nbest
from rescore.lattice.utterance import Damage, Utterance
from rescore.text.normalize import plain_words
from rescore.text.phrases import read_phrases
from rescore.utils.errors import InputError, quote
from rescore.utils.reading import PIPE_COPY, printable_path

Samples: TypeAlias = NDArray[np.float32]
Phrases: TypeAlias = Mapping[str, float | None]  # with any weights

RATE = 16_000  # samples in a second, as recognisers take them
_LIBRARIES = ("av", "onnxruntime", "silero_vad", "transformers")
_BLOCK = 10 * RATE
_OPUS_BITS = 20_000  # a second
_MOST_BAD_PACKETS = 2  # a stream that was cut by hand may have a broken one at each end
_SLACK = 0.25  # seconds by which a file's own times may be wrong
_FAR_IN = 30.0  # seconds; up to here, decoding from the start is quick
_LONGEST_GAP = 3600.0  # a longer jump of the clock is no silence
_ARCS_FOR_A_SECOND = 4000  # that take as long, so that workers get small tasks
_SUFFIXES = tuple(
    f".{name}"
    for names in (
        "wav flac mp3 m4a m4b ogg oga opus aac wma aif aiff amr au caf mka sph",
        "mp4 m4v mov mkv webm avi wmv flv mpg mpeg ogv 3gp",
    )
    for name in names.split()
)
_MAGIC = re.compile(
    rb"RIFF....(?:WAVE|AVI )|fLaC[\0\x80]|OggS\0|ID3[\2-\4]|\0...ftyp|\x1aE\xdf\xa3|\xff[\xfb\xf3]",
    re.DOTALL,
)
_NO_WORDS = from_nbest([])
_UNKNOWN_WAV_SIZE = 0x7FFF0000  # or more, from a program that wrote to a pipe


def require_audio_extra(path: Path | None = None) -> None:
    """Raises an error that says what to install, unless that is installed."""
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise InputError("audio needs more libraries: pip install 'rescore[audio]'", path)


@dataclass(frozen=True)
class Audio:
    """The sound of a file, or of a part of it. It is decoded anew each time, and never held."""

    path: Path
    content: bytes | None = None  # of a pipe, which cannot be read again
    offset: float = 0.0  # seconds
    seconds: float = math.inf

    def samples(self) -> Generator[Samples, None, None]:
        """Blocks of mono samples at `RATE`, from -1 to 1."""
        first = round(self.offset * RATE)
        end = first + self.seconds * RATE
        with self._opened() as (container, stream):
            now = _sought(container, stream, self.offset)
            at = round(now * RATE)
            for block in _resampled(self._frames(container, stream, now)):
                yield block[max(first - at, 0) : round(min(end - at, len(block)))]
                if (at := at + len(block)) >= end:
                    break

    def checked(self) -> "Audio":
        """The whole file with its true length. Damage anywhere in it is an `InputError`."""
        with self._reporting_faults(), self._file() as file:
            head, size = file.read(8), file.seek(0, io.SEEK_END)
        if not size:
            raise InputError("the audio is damaged: the file is empty", self.path)
        with self._opened() as (container, stream):
            seconds = sum(x.samples / x.sample_rate for x in self._frames(container, stream))
            stated = _stated_seconds(container, stream)
            if not stream.rate:  # only the file's name suggested a format
                raise InputError("this is damaged, or is no audio", self.path)
        if seconds < 0.999 * stated - _SLACK:
            message = f"the audio is damaged: it has {seconds:.1f} of its {stated:.1f} seconds"
            raise InputError(message, self.path)
        stated = int.from_bytes(head[4:], "little") if head.startswith(b"RIFF") else 0
        if size + _SLACK * RATE < stated < _UNKNOWN_WAV_SIZE:
            message = f"the audio is damaged: it has {size:,} of its {stated:,} bytes"
            raise InputError(message, self.path)
        return replace(self, seconds=round(seconds, 6))

    def digest(self) -> bytes:
        """A hash of the file's bytes."""
        with self._file() as file:
            return bytes(hashlib.file_digest(cast(io.BufferedReader, file), "sha256").digest())

    def as_opus(self) -> bytes:
        """The sound as a small Ogg file, which is good enough for speech."""
        import av

        with av.open(file := io.BytesIO(), "w", "ogg") as container:
            quick = {"compression_level": "2"}
            stream = container.add_stream(
                "libopus", RATE, quick, layout="mono", bit_rate=_OPUS_BITS
            )
            for block in filter(len, self.samples()):
                container.mux(stream.encode(_frame(block)))
            container.mux(stream.encode())
        return file.getvalue()

    def _file(self) -> BinaryIO:
        return self.path.open("rb") if self.content is None else io.BytesIO(self.content)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        # With no protocol allowed, a playlist cannot make FFmpeg open other files or addresses.
        options = {"protocol_whitelist": "none"}
        with (
            self._reporting_faults() as av,
            self._file() as file,
            av.open(file, "r", container_options=options, metadata_errors="ignore") as container,
        ):
            if not container.streams.audio:
                raise InputError("there is no sound in this file", self.path)
            yield container, container.streams.best("audio") or container.streams.audio[0]

    @contextmanager
    def _reporting_faults(self) -> Iterator[Any]:
        """Gives the library, which is slow to load and may be missing."""
        require_audio_extra(self.path)
        import av

        try:
            yield av
        except av.FFmpegError as error:
            message = f"this is damaged, or is no audio ({error.strerror})"
            raise InputError(message, self.path) from error
        except OSError as error:
            raise InputError(error.strerror or str(error), self.path) from error

    def _frames(self, container: Any, stream: Any, now: float = 0.0) -> Iterator[Any]:
        """A video's sound may begin late or pause. Silence then keeps it in time."""
        import av

        bad, has_video, origin = 0, _has_video(container), _origin(container)
        for packet in container.demux(stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError as error:
                if (bad := bad + 1) > _MOST_BAD_PACKETS:
                    message = f"the audio is damaged after {now:.1f} seconds"
                    raise InputError(message, self.path) from error
                continue
            for frame in frames:
                gap = frame.time - origin - now if has_video and frame.time else 0.0
                if _SLACK < gap < _LONGEST_GAP:
                    yield from _silence(gap)
                    now += gap
                yield frame
                now += frame.samples / frame.sample_rate


def _sought(container: Any, stream: Any, offset: float) -> float:
    """Skips to somewhat before `offset`, if that is far in. Returns the time of the next frame."""
    if offset < _FAR_IN or (stream.start_time is None and container.format.name != "wav"):
        return 0.0
    container.seek(
        round((_origin(container) + offset - _FAR_IN / 2) / stream.time_base), stream=stream
    )
    for packet in container.demux(stream):
        with suppress(ValueError):  # the first may need those before it
            for frame in packet.decode()[-1:]:
                return float(frame.time - _origin(container) + frame.samples / frame.sample_rate)
    return offset


def _origin(container: Any) -> float:
    return float(container.start_time or 0) / 1e6


def _has_video(container: Any) -> bool:
    """The cover of an album is none."""
    return any(not x.disposition & x.disposition.attached_pic for x in container.streams.video)


def _stated_seconds(container: Any, stream: Any) -> float:
    """0 if the file does not state it. FFmpeg would then guess from the bit rate."""
    name = container.format.name.split(",")[0]
    if name == "matroska" and len(container.streams) == 1:
        return float(container.duration or 0) / 1e6
    is_stated = name in ("flac", "ogg", "mov") or (name == "mp3" and stream.start_time)
    return float(stream.duration * stream.time_base) if is_stated and stream.duration else 0.0


def _silence(seconds: float) -> Iterator[Any]:
    for left in range(round(seconds * RATE), 0, -_BLOCK):
        yield _frame(np.zeros(min(left, _BLOCK), np.float32))


def _frame(samples: Samples) -> Any:
    import av

    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate = RATE
    return frame


def _resampled(frames: Iterator[Any]) -> Iterator[Samples]:
    """Files that were joined may change their rate or channels on the way."""
    import av

    for _, alike in itertools.groupby(frames, lambda x: (x.format.name, x.layout.name, x.rate)):
        resampler = av.AudioResampler("s16", "mono", RATE, _BLOCK)
        for frame in itertools.chain(alike, [None]):
            for block in resampler.resample(frame):
                yield block.to_ndarray()[0] / np.float32(1 << 15)


@dataclass(frozen=True)
class Recognition:
    """All that a recogniser gave for a recording, so that it need not run again."""

    greedy: Lattice  # through the whole recording
    lattices: list[Lattice]  # of the segments
    emissions: list[CtcUtterance]  # a CTC model gives these instead, which any weights can search
    steered_by: object = None  # the settings that the lattices depend on


@dataclass(frozen=True, kw_only=True)
class AudioUtterance(Utterance):
    """Its lattice is empty until it is decoded, and is then greedy decoding's path."""

    to_decode = "audio"
    audio: Audio
    digest: bytes
    language: str | None = None
    recognition: Recognition | None = None

    @property
    def size(self) -> int:
        return 1 + round(_ARCS_FOR_A_SECOND * self.audio.seconds)

    @property
    def facts(self) -> dict[str, int]:
        return {"seconds": round(self.audio.seconds)}

    def content(self) -> Iterator[bytes]:
        span = self.audio.offset, self.audio.seconds
        yield self.digest + repr((span, self.language, self.phrases)).encode()


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """A file is one utterance, and a recording of its own."""
    require_audio_extra(path)
    key, content = _name_of(path), path.read_bytes() if path.name == PIPE_COPY else None
    try:
        audio = Audio(path, content).checked()
    except InputError as error:
        yield Utterance(key, _NO_WORDS, path, recording=key, damage=_damage(error.message))
        return
    yield AudioUtterance(key, _NO_WORDS, path, recording=key, audio=audio, digest=audio.digest())


def _name_of(path: Path) -> str:
    """Most formats need an id to be one word."""
    return "_".join(printable_path(path.stem).split())


def _damage(reason: str) -> Damage:
    """It stops a run, unless that is told to keep going."""
    return Damage(reason, "audio", b"")


def read_manifest(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """NeMo's lines of JSON, which may also have an `id`, a `language` and a `boost` list."""

    @cache
    def checked(name: str) -> tuple[Audio, bytes]:
        audio = Audio(_beside(path, name)).checked()
        return audio, audio.digest()

    @cache
    def phrases_in(name: str) -> Phrases:
        return read_phrases(_beside(path, name))

    require_audio_extra(path)
    records = list(json_records(path))
    for record, usual in zip(records, manifest_ids(records), strict=True):
        key, offset = record.optional_label("id") or usual, record.optional_number("offset")
        name = record["audio_filepath"].text()
        try:
            whole, digest = checked(name)
        except InputError as error:
            yield Utterance(key, _NO_WORDS, path, record.line, key, damage=_damage(str(error)))
            continue
        utterance = AudioUtterance(
            key,
            _NO_WORDS,
            path,
            record.line,
            key,
            reference=record.optional_text("text"),
            audio=whole,
            digest=digest,
            language=record.optional_text("language", "lang"),
            phrases=_own_phrases(record, phrases_in),
        )
        yield utterance if offset is None else _part(utterance, offset, usual, record)


def _part(whole: AudioUtterance, offset: float, usual_id: str, record: Json) -> AudioUtterance:
    audio, seconds = whole.audio, record.optional_number("duration")
    if not 0 <= offset <= audio.seconds:
        raise record["offset"].error(f"must lie within the audio's {audio.seconds:.1f} seconds")
    if seconds is not None and seconds <= 0:
        raise record["duration"].error("must be above 0")
    part = replace(audio, offset=offset, seconds=min(seconds or math.inf, audio.seconds - offset))
    recording = usual_id.rpartition("-")[0] if offset else usual_id
    return replace(whole, audio=part, recording=recording, start=offset, end=offset + part.seconds)


def _beside(manifest: Path, name: str) -> Path:
    """A relative name is looked for beside the manifest, and then in the working folder."""
    if "\0" in name:
        raise InputError(f"{quote(name)} is no file's name", manifest)
    path = manifest.parent / name
    return path if os.path.exists(path) or not os.path.exists(name) else Path(name)  # noqa: PTH110


def _own_phrases(record: Json, phrases_in: Callable[[str], Phrases]) -> Phrases:
    if not (given := record.get("boost")):
        return {}
    if isinstance(given.value, str):
        return phrases_in(given.text())
    return dict.fromkeys(text for each in given.items() if plain_words(text := each.text().strip()))


def _is_audio(sample: Sample) -> bool:
    return sample.suffix in _SUFFIXES or bool(_MAGIC.match(sample.head))


def _is_manifest(sample: Sample) -> bool:
    return sample.has_key("audio_filepath") and not sample.has_key("hypotheses|pred_text")


FORMAT = Format(Holds.LATTICE, read, recognises=_is_audio, suffixes=_SUFFIXES)
MANIFEST = Format(Holds.LATTICE, read_manifest, recognises=_is_manifest)
