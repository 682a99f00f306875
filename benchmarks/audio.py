"""Errors and speed from audio, with lists and text inside the search.

python -m benchmarks.audio PART DATA WORK [--asr MODEL] [--only SET] [--utterances N]

PART is sets, biasing, dynamic, confidences, long or speed. Transcripts are kept in WORK, so a run
that is stopped goes on where it was. `biasing` and `dynamic` need --librispeech, the folder of
test-clean. `biasing` and `speed` need faster-whisper. All runs have one thread.
"""

import functools
import itertools
import json
import lzma
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter, sub
from pathlib import Path
from typing import Any

import click
import numpy as np
import soundfile
import torch
import transformers

import rescore
from benchmarks.measure import EXISTING, print_header, print_row
from rescore.formats.audio import RATE, Audio, Samples
from rescore.metrics.significance import paired_test
from rescore.metrics.wer import count_errors, listed_errors, listed_words, total
from rescore.text.comparison import comparison_for
from rescore.text.reference import Reference

AT_ONCE = 20  # utterances, between the times that transcripts are kept
BEAMS = 5  # of the peers
ENGLISH = comparison_for("word", "english", False, False)
PLAIN = comparison_for("word", None, False, False)
Records = list[dict[str, Any]]  # of a manifest
Texts = dict[str, str]  # by id


@dataclass(frozen=True)
class Bench:
    speech: Path
    work: Path
    asr: str
    utterances: int | None
    only: tuple[str, ...]
    librispeech: Path | None

    def records(self, name: str) -> Records:
        lines = (self.speech / f"{name}.ref.txt").read_text().splitlines()
        pairs = [line.partition(" ")[::2] for line in lines]
        return [
            {"id": key, "text": text, "audio_filepath": f"{self.speech}/{name}/{key}.flac"}
            for key, text in spread(pairs, self.utterances)
        ]

    def biasing_rows(self, name: str) -> list[list[str]]:
        """For the dev or the test speakers: an id, its text, its rare words and its list."""
        with lzma.open(self.speech / f"biasing-{name}.tsv.xz", "rt") as file:
            return [line.rstrip("\n").split("\t") for line in file]

    def flac(self, key: str) -> str:
        """The path of an utterance of test-clean."""
        return str(Path(self.librispeech or "", *key.split("-")[:2], f"{key}.flac"))

    def speakers(self, name: str) -> Records:
        """The utterances of test-clean by the dev or the test speakers."""
        rows = spread(sorted(self.biasing_rows(name)), self.utterances)
        return [{"id": x, "text": text, "audio_filepath": self.flac(x)} for x, text, *_ in rows]

    def kept(self, name: str, records: Records, transcribe: Callable[[Records], Texts]) -> Texts:
        path = self.work / f"{Path(self.asr).name} {name}.json"
        texts = json.loads(path.read_text()) if path.exists() else {}
        left = [each for each in records if each["id"] not in texts]
        for at in range(0, len(left), AT_ONCE):
            texts |= transcribe(left[at : at + AT_ONCE])
            path.write_text(json.dumps(texts))
        return texts

    def ours(self, name: str, records: Records, command: Any = rescore.run, **flags: Any) -> Texts:
        def transcribe(some: Records) -> Texts:
            manifest = self.work / f"{name}.jsonl"
            manifest.write_text("".join(f"{json.dumps(each)}\n" for each in some))
            return dict(command(manifest, asr=self.asr, **flags).transcripts)

        return self.kept(name, records, transcribe)

    @functools.cached_property
    def faster(self) -> Any:
        """faster-whisper, in int8, on the same weights."""
        import ctranslate2
        import faster_whisper

        if not (folder := self.work / f"{Path(self.asr).name} for faster-whisper").exists():
            converter = ctranslate2.converters.TransformersConverter(
                self.asr, copy_files=["tokenizer.json"]
            )
            converter.convert(str(folder), quantization="int8")
        return faster_whisper.WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=1)

    def peer(self, record: dict[str, Any], **more: Any) -> str:
        settings = {"beam_size": BEAMS, "without_timestamps": True, "temperature": 0.0}
        segments, _ = self.faster.transcribe(samples_of(record), "en", **settings, **more)
        return "".join(each.text for each in segments)


def spread(items: list[Any], count: int | None) -> list[Any]:
    """So many, evenly through the list."""
    count = min(count or len(items), len(items))
    return [items[at * len(items) // count] for at in range(count)]


def samples_of(record: dict[str, Any]) -> Samples:
    return np.concatenate(list(Audio(Path(record["audio_filepath"])).samples()))


def errors(records: Records, texts: Texts, listed: Callable[[Any], list[str]], by: Any) -> Any:
    """On all the words, and on those that `listed` gives for each record."""
    cases = [(Reference(tuple(x["text"].split())), texts[x["id"]].split(), by) for x in records]
    lists = (listed_words(listed(each), by) for each in records)
    on_lists = (listed_errors(*case, words) for case, words in zip(cases, lists, strict=True))
    return total(count_errors(*case) for case in cases), total(on_lists)


def has_loop(text: str, reference: str) -> bool:
    """Whether some words come three times in a row, more often than any do in the reference."""

    def most_copies(words: list[str]) -> int:
        spans = itertools.product(range(len(words)), range(1, len(words) // 2 + 1))
        copies = (
            next(
                n for n in itertools.count(1) if words[at + n * size :][:size] != words[at:][:size]
            )
            for at, size in spans
        )
        return max(copies, default=1)

    ours, theirs = (most_copies(PLAIN.words(each.split())) for each in (text, reference))
    return ours >= max(3, theirs + 1)


def sets(bench: Bench) -> None:
    folder = bench.speech
    names = (folder / "names.boost.txt").read_text().split()
    texts = {name: folder / f"{name}.text.txt" for name in ("prompts-en", "prompts-it", "an4")}
    conditions: dict[str, dict[str, dict[str, Path]]] = {
        "names": {
            "its list": {"boost": folder / "names.boost.txt"},
            "unrelated list": {"boost": folder / "unrelated.boost.txt"},
            "other text": {"text": texts["prompts-en"]},
        },
        **{name: {"its text": {"text": path}} for name, path in texts.items()},
    }
    conditions["prompts-en"]["other text"] = {"text": folder / "names.ref.txt"}
    print_header(["Set", "With", "Words", "Errors", "On listed words", "Loops"])
    for name, flags in conditions.items():
        records, by = bench.records(name), PLAIN if name == "prompts-it" else ENGLISH
        for label, more in {
            "greedy": {"command": rescore.convert},
            "no flags": {},
            **flags,
        }.items():
            if not bench.only or {name, f"{name}: {label}"} & set(bench.only):
                found = bench.ours(f"{name}, {label}", records, **more)
                whole, listed = errors(records, found, lambda _: names, by)
                loops = sum(has_loop(found[each["id"]], each["text"]) for each in records)
                print_row(name, label, whole.words, whole.errors, listed.errors, loops)


def biasing(bench: Bench) -> None:
    """The longer lists add distractors, drawn for each utterance, to the benchmark's own."""
    rows = spread(bench.biasing_rows("test"), bench.utterances or 300)
    with lzma.open(bench.speech / "rare-words.txt.xz", "rt") as file:
        rare = file.read().split()

    def records(distractors: int) -> Records:
        return [
            {
                "id": key,
                "text": text,
                "audio_filepath": bench.flac(key),
                "boost": [*listed.split(), *random.Random(key).sample(rare, distractors - 100)]
                if distractors
                else [],
            }
            for key, text, _, listed in rows
        ]

    def peer(name: str, some: Records) -> Texts:
        def transcribe(some: Records) -> Texts:
            return {x["id"]: bench.peer(x, hotwords=" ".join(x["boost"]) or None) for x in some}

        return bench.kept(name, some, transcribe)

    none, short, long = map(records, (0, 100, 2000))
    third, own = slice(None, None, 3), {key: words.split() for key, _, words, _ in rows}
    systems: dict[str, tuple[Records, Callable[[], Texts]]] = {
        "greedy": (none, lambda: bench.ours("biasing, greedy", none, rescore.convert)),
        "no list": (none, lambda: bench.ours("biasing, no list", none)),
        "100": (short, lambda: bench.ours("biasing, 100", short)),
        "2,000": (long, lambda: bench.ours("biasing, 2000", long)),
        "100, a third": (short[third], lambda: bench.ours("biasing, 100", short[third])),
        "hotwords, a third": (short[third], lambda: peer("biasing, hotwords", short[third])),
    }
    print_header(["System", "Utterances", "B-WER", "U-WER", "Rare words", "Their errors", "Others"])
    for name, (some, transcribe) in systems.items():
        if not bench.only or name in bench.only:
            whole, listed = errors(some, transcribe(), lambda x: own[x["id"]], ENGLISH)
            others = whole - listed
            counts = listed.words, listed.errors, others.errors
            print_row(name, len(some), listed.wer, others.wer, *counts)


def chapters(bench: Bench) -> Records:
    """Each chapter of the test speakers is one file, and two parts: a third, and the rest."""
    rows, records = sorted(bench.biasing_rows("test")), []
    for chapter, group in itertools.groupby(rows, lambda row: row[0].rpartition("-")[0]):
        some = list(group)
        sounds = [soundfile.read(bench.flac(key))[0] for key, *_ in some]
        soundfile.write(path := bench.work / f"{chapter}.wav", np.concatenate(sounds), RATE)
        edges = np.cumsum([0, *map(len, sounds)]) / RATE
        for first, end in itertools.pairwise([0, max(round(len(some) / 3), 1), len(some)]):
            _, texts, rare, _ = zip(*some[first:end], strict=True)
            place = {"offset": edges[first], "duration": edges[end] - edges[first]}
            words = {"text": " ".join(texts), "rare": " ".join(rare).split()}
            records.append(
                {"id": f"{chapter}-{first}", "audio_filepath": str(path), **place, **words}
            )
    return records


def dynamic(bench: Bench) -> None:
    """The paired test takes each chapter as a whole."""
    records = chapters(bench)[: 2 * bench.utterances if bench.utterances else None]
    pairs, counted = [records[at : at + 2] for at in range(0, len(records), 2)], []
    for is_dynamic in (False, True):
        texts = bench.ours(f"chapters, dynamic {is_dynamic}", records, dynamic=is_dynamic)
        wholes, rare = zip(
            *(errors(x, texts, itemgetter("rare"), ENGLISH) for x in pairs), strict=True
        )
        counted.append({"all": wholes, "rare": rare, "other": list(map(sub, wholes, rare))})
    print_header(["Words", "Count", "Errors", "With --dynamic", "Helped", "Hurt", "p"])
    for name in counted[0]:
        static, adapted = (each[name] for each in counted)
        test, before = paired_test(adapted, static), total(static)
        counts = before.words, before.errors, total(adapted).errors
        print_row(name, *counts, test.better, test.worse, test.p_value)


def confidences(bench: Bench) -> None:
    """NCE as `run --ref` gives it, with no normaliser."""
    print_header(["Set", "With", "Words", "Errors", "NCE"])
    for name in bench.only or ("names", "prompts-en", "prompts-it", "an4"):
        records, flag = bench.records(name), "boost" if name == "names" else "text"
        for label, flags in (
            ("no flags", {}),
            (flag, {flag: bench.speech / f"{name}.{flag}.txt"}),
        ):
            summary = rescore.run(
                [Path(each["audio_filepath"]) for each in records],
                ref={each["id"]: each["text"] for each in records},
                asr=bench.asr,
                to="ctm",
                output=bench.work / "confidences.ctm",
                **flags,
            )
            print_row(name, label, summary.words, summary.errors, summary.nce)


def long(bench: Bench) -> None:
    records = bench.records("names")
    parts, third = list(map(samples_of, records)), len(records) // 3
    noise = np.random.default_rng(0).normal(0, 0.03, 60 * RATE)
    quiet = [*parts[:third], np.zeros(60 * RATE), *parts[third:-third], noise, *parts[-third:]]
    soundfile.write(path := bench.work / "joined.flac", np.concatenate(quiet), RATE)
    text = " ".join(each["text"] for each in records)
    joined = [{"id": "joined", "text": text, "audio_filepath": str(path)}]
    print_header(["Input", "Minutes", "Errors"])
    for name, some, sound in (("names, no flags", records, parts), ("joined", joined, quiet)):
        whole, _ = errors(some, bench.ours(name, some), lambda _: [], ENGLISH)
        print_row(name, sum(map(len, sound)) / RATE / 60, whole.errors)


def speed(bench: Bench) -> None:
    """The systems take turns on each utterance. Loading and a first utterance are not counted."""
    records, folder = spread(bench.records("names"), bench.utterances or 12), bench.speech
    with lzma.open(folder / "rare-words.txt.xz", "rt") as file:
        long_list = random.Random(0).sample(file.read().split(), 20_000)
    processor = transformers.WhisperProcessor.from_pretrained(bench.asr)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(bench.asr)

    def generate(record: dict[str, Any]) -> object:
        features = processor(samples_of(record), sampling_rate=RATE, return_tensors="pt")
        return model.generate(features.input_features, language="en", num_beams=BEAMS)

    def ours(**flags: Any) -> Callable[[dict[str, Any]], object]:
        rescorer = rescore.Rescorer.load(asr=bench.asr, language="en", **flags)
        return lambda record: rescorer.rescore(Path(record["audio_filepath"]))

    systems = {
        "rescore, 1,000 phrases": ours(boost=folder / "names.boost.txt"),
        "rescore, no list": ours(),
        "rescore, 20,000 phrases": ours(boost=long_list),
        "rescore, 1,000 phrases, fp32": ours(
            boost=folder / "names.boost.txt", asr_precision="fp32"
        ),
        "faster-whisper, int8": bench.peer,
        "generate, fp32": generate,
    }

    def seconds(record: dict[str, Any]) -> Iterator[float]:
        for system in systems.values():
            began = time.process_time()
            system(record)
            yield time.process_time() - began

    spent = np.sum([list(seconds(each)) for each in [records[0], *records]][1:], 0)
    print_header(["System", "CPU seconds", "Against the first"])
    for name, each in zip(systems, spent.tolist(), strict=True):
        print_row(name, each, each / spent[0])


PARTS = {each.__name__: each for each in (sets, biasing, dynamic, confidences, long, speed)}


def command_for(parts: dict[str, Callable[[Bench], None]], about: str | None) -> click.Command:
    """A command that runs one of the parts on a `Bench`."""

    @click.command(help=about)
    @click.argument("part", type=click.Choice(list(parts)))
    @click.argument("data", type=EXISTING)
    @click.argument("work", type=click.Path(resolve_path=True, path_type=Path))
    @click.option("--asr", default="openai/whisper-base")
    @click.option("--utterances", type=int)
    @click.option("--only", multiple=True)
    @click.option("--librispeech", type=EXISTING)
    def main(part: str, data: Path, work: Path, **options: Any) -> None:
        torch.set_num_threads(1)
        work.mkdir(parents=True, exist_ok=True)
        parts[part](Bench(data / "speech", work, **options))

    return main


if __name__ == "__main__":
    command_for(PARTS, __doc__)()
