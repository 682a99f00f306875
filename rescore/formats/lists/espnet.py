"""ESPnet2's decoding folders: `Kbest_recog/{text,score}`, alone or under `logdir/output.N`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.fields import keyed_lines, parse_score, same_ids, unique
from rescore.formats.format import Format, Holds, ReadOptions, WriteOptions
from rescore.formats.transcription import texts_by_tokens
from rescore.lattice.nbest import Hypothesis, from_nbest, totals
from rescore.lattice.utterance import Utterance
from rescore.utils.errors import InputError
from rescore.utils.writing import atomic_folder, write_text

_RANK = re.compile(r"([0-9]+)best_recog")
_JOB = re.compile(r"output\.([0-9]+)")


def job_folders(folder: Path) -> list[Path]:
    """The folders that hold `Kbest_recog`. Jobs come first, as ESPnet merges only the 1-best."""
    for parent in (folder / "logdir", folder):
        if jobs := _numbered(parent, _JOB):
            if (parent / f"keys.{len(jobs) + 1}.scp").exists():
                raise InputError(f"output.{len(jobs) + 1} is missing", parent)
            return jobs
    return [folder] if _numbered(folder, _RANK) else []


def _numbered(folder: Path, name: re.Pattern[str]) -> list[Path]:
    """A gap in the numbers would lose hypotheses or utterances without a word."""
    matches = ((name.fullmatch(child.name), child) for child in folder.glob("*/"))
    numbered = {int(match[1]): child for match, child in matches if match}
    for number in range(1, len(numbered) + 1):
        if number not in numbered:
            missing = re.sub("[0-9]+", str(number), numbered[max(numbered)].name)
            raise InputError(f"{missing} is missing", folder)
    return [numbered[number] for number in sorted(numbered)]


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """A list for each utterance, gathered from the folder of each rank in every job."""
    if not (jobs := job_folders(path)):
        raise InputError("expected ESPnet's 1best_recog or logdir/output.N folders in here", path)
    for job in jobs:
        yield from _read_job(job)


def _read_job(job: Path) -> Iterator[Utterance]:
    if not (ranks := _numbered(job, _RANK)):
        raise InputError("1best_recog is missing", job)
    lists: dict[str, list[tuple[str, float]]] = defaultdict(list)
    first_lines: dict[str, int] = {}
    first_file = ranks[0] / "text"
    for text_file, score_file in ((rank / "text", rank / "score") for rank in ranks):
        texts, scores = (unique(keyed_lines(file), file) for file in (text_file, score_file))
        same_ids(texts, text_file, scores, score_file)
        if text_file == first_file:
            first_lines = {key: line for key, (line, _) in texts.items()}
        for key, (line, text) in texts.items():
            if key not in first_lines:
                raise InputError(f"{key} is not in {first_file}", text_file, line)
            score_line, score = scores[key]
            lists[key].append((text, parse_score(score, score_file, score_line)))
    for key, pairs in lists.items():
        hypotheses = [Hypothesis(text.split(), score) for text, score in pairs]
        spaced = texts_by_tokens(text for text, _ in pairs)
        yield Utterance(key, from_nbest(hypotheses), first_file, first_lines[key], texts=spaced)


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes `text` and `score` in a folder `Kbest_recog` for each rank K."""
    lines: dict[tuple[int, str], list[str]] = defaultdict(list)
    for utterance in utterances:
        for rank, (text, score) in enumerate(totals(utterance.lattice), 1):
            lines[rank, "text"].append(f"{utterance.id} {text}".rstrip())
            lines[rank, "score"].append(f"{utterance.id} {score}")
    with atomic_folder(path) as folder:
        for (rank, name), content in lines.items():
            (folder / f"{rank}best_recog").mkdir(exist_ok=True)
            with write_text(folder / f"{rank}best_recog" / name) as file:
                file.writelines(f"{line}\n" for line in content)


FORMAT = Format(
    Holds.LIST, read, write, recognises_folder=job_folders, writes_folder=lambda _: True
)
