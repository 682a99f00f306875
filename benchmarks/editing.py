"""What `learn` gains from corrected recordings, and what it costs on other speech.

python -m benchmarks.editing PART DATA WORK [--librispeech TEST_CLEAN] [--dev] [--asr MODEL]

PART is chapters or prompts. `chapters` needs --librispeech. Configs and transcripts are kept
in WORK, so a run that is stopped goes on where it was. All runs have one thread.
"""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import soundfile
import torch

import rescore
from benchmarks.audio import ENGLISH, PLAIN, Bench, Records, Texts, errors
from benchmarks.measure import EXISTING, print_header, print_row
from rescore.formats.audio import RATE
from rescore.metrics.significance import paired_test
from rescore.metrics.wer import count_errors
from rescore.text.alignment import runs
from rescore.text.comparison import Comparison
from rescore.text.frequency import frequencies
from rescore.text.reference import Reference
from rescore.tuning.learning.history import Entry, read_history

DEV = (61, 908, 1320, 2830, 4077, 5105, 6930, 8224)
TEST = (121, 237, 1089, 1188, 1580, 1995, 2961, 3570, 4446, 4970, 5683, 7021)
COMMONEST = 5000  # words; Le et al. (2021) call the others rare


def learned(bench: Bench, name: str, records: Records) -> Path:
    """The config that these recordings and their references teach."""
    if not (config := bench.work / f"{name}.toml").exists():
        manifest = bench.work / f"{name}.jsonl"
        manifest.write_text("".join(f"{json.dumps(each)}\n" for each in records))
        rescore.learn(manifest, ref=manifest, asr=bench.asr, output=config)
    return config


def history_of(config: Path) -> list[Entry]:
    return read_history(config.with_suffix(".history.jsonl"))


def corrected_words(config: Path, by: Comparison) -> set[str]:
    """The words of the references that the recogniser had wrong, or lacked."""
    words = set[str]()
    for entry in history_of(config):
        ours, theirs = (by.words(x.split()) for x in (entry.recognised, entry.corrected))
        words.update(
            x for is_equal, _, at in runs(ours, theirs) if not is_equal for x in theirs[at]
        )
    return words


def p_value(records: Records, after: Texts, before: Texts, by: Comparison) -> Any:
    def counts(texts: Texts) -> list[Any]:
        cases = ((Reference(tuple(x["text"].split())), texts[x["id"]].split()) for x in records)
        return [count_errors(*case, by) for case in cases]

    return paired_test(counts(after), counts(before)).p_value


def thirds(bench: Bench, speakers: tuple[int, ...]) -> Iterator[tuple[Records, Records]]:
    """Each chapter as two recordings: the first third of its utterances, and the rest."""
    assert bench.librispeech, "give --librispeech"
    for listing in sorted(
        x for y in speakers for x in bench.librispeech.glob(f"{y}/*/*.trans.txt")
    ):
        lines = [line.split(" ", 1) for line in listing.read_text().splitlines()]
        cut, parts = round(len(lines) / 3), []
        for part, some in (("a", lines[:cut]), ("b", lines[cut:])):
            path = bench.work / f"{listing.name.partition('.')[0]}{part}.flac"
            if not path.exists():
                sounds = [soundfile.read(listing.with_name(f"{key}.flac"))[0] for key, _ in some]
                soundfile.write(path, np.concatenate(sounds), RATE)
            text = " ".join(text for _, text in some)
            parts.append([{"id": path.stem, "text": text, "audio_filepath": str(path)}])
        yield parts[0], parts[1]


def chapters(bench: Bench, is_dev: bool) -> None:
    """Each chapter has a config of its own."""
    records, configs, before, after = Records(), dict[str, Path](), Texts(), Texts()
    for first, rest in thirds(bench, DEV if is_dev else TEST):
        config = configs[rest[0]["id"]] = learned(bench, first[0]["id"], first)
        before |= bench.ours("chapters, no config", rest)
        after |= bench.ours("chapters, learned", rest, config=config)
        records += rest
    common = set(itertools.islice(frequencies(), COMMONEST))
    print_header(["Counted", "Corrected words", "Spoken again", "Errors", "Then", "Others", "Then"])
    for counted, by in (("normalised", ENGLISH), ("plainly", PLAIN)):
        words = {key: corrected_words(config, by) for key, config in configs.items()}
        rare = {key: {x for x in each - common if x.isalpha()} for key, each in words.items()}
        for kind, chosen in (("rare", rare), ("all", words)):
            lists = {key: sorted(each) for key, each in chosen.items()}
            (whole, listed), (new, new_listed) = (
                errors(records, texts, lambda x, lists=lists: lists[x["id"]], by)
                for texts in (before, after)
            )
            others = (whole - listed).errors, (new - new_listed).errors
            print_row(counted, kind, listed.words, listed.errors, new_listed.errors, *others)
        print(f"{whole.words:,} words; p = {p_value(records, after, before, by):.4f}")


def prompts(bench: Bench, is_dev: bool) -> None:
    """Alternate prompts make the halves. Each is learned from, and tried on the other.

    The last row tries the Italian config on English.
    """
    records = bench.records("prompts-it")
    halves, english = [records[::2], records[1::2]], bench.records("prompts-en")[::3]
    configs = [learned(bench, f"half {at}", half) for at, half in enumerate(halves)]
    # A first `learn` transcribes as `run` does with no config.
    plain = {each.id: each.recognised for config in configs for each in history_of(config)}
    print_header(["Learned from", "Tried on", "Words", "Errors", "Then", "p"])
    for source, name, some, by in (
        (0, "second half", halves[1], PLAIN),
        (1, "first half", halves[0], PLAIN),
        (0, "English", english, ENGLISH),
    ):
        before = plain if by is PLAIN else bench.ours("prompts, no config", some)
        after = bench.ours(f"prompts, {name}", some, config=configs[source])
        old, new = (errors(some, texts, lambda _: [], by)[0] for texts in (before, after))
        p = p_value(some, after, before, by)
        print_row(configs[source].stem, name, old.words, old.errors, new.errors, p)


PARTS = {each.__name__: each for each in (chapters, prompts)}


@click.command(help=__doc__)
@click.argument("part", type=click.Choice(list(PARTS)))
@click.argument("data", type=EXISTING)
@click.argument("work", type=click.Path(resolve_path=True, path_type=Path))
@click.option("--asr", default="openai/whisper-base")
@click.option("--librispeech", type=EXISTING)
@click.option("--dev", is_flag=True, help="The speakers that the constants were chosen on.")
def main(part: str, data: Path, work: Path, asr: str, librispeech: Path | None, dev: bool) -> None:
    torch.set_num_threads(1)
    work.mkdir(parents=True, exist_ok=True)
    PARTS[part](Bench(data / "speech", work, asr, None, (), librispeech), dev)


if __name__ == "__main__":
    main()
