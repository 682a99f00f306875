"""From the names on a command line to utterances, with each input's format detected."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from rescore.formats.fields import keyed_lines, natural_order
from rescore.formats.format import Holds, ReadOptions, Sample
from rescore.formats.kaldi.specifiers import Specifier
from rescore.formats.registry import FORMAT_NAMES, load_format
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.utterance import Utterance
from rescore.utils import plugins
from rescore.utils.arrays import Floats
from rescore.utils.errors import InputError, name_some
from rescore.utils.reading import content_suffix, rereadable

logger = logging.getLogger(__name__)

_SAMPLE = 200  # utterances
_ENOUGH_LISTS = 10  # fewer may rise by chance
_MOST = 0.9

# A decoding folder holds much else, such as the transcripts of an earlier run.
_READ_IN_FOLDERS = (
    *("lat.*.gz", "num_jobs", "archives.*/*", "words*", "acwt", "lmwt.*", "ali"),
    *("*best_recog/*", "output.*/*best_recog/*", "logdir/output.*/*best_recog/*"),
)
_WORD_OF_COMMAND = re.compile(r"(?:\w+(?:,\w+)*:)?([^\s|<>'\";]+)")


def detect_format(path: Path) -> str:
    """The name of a file's format, by its suffix and its first bytes."""
    suffix = path.suffix.lower().lstrip(".")
    if suffix and suffix not in FORMAT_NAMES and suffix in plugins.installed(plugins.FORMATS):
        return suffix
    sample = Sample.of(path)
    for name in FORMAT_NAMES:
        if (recognises := load_format(name).recognises) and recognises(sample):
            return name
    return "jsonl" if sample.is_json else "text"


def detect_folder(path: Path) -> str | None:
    """The format that a whole folder is in; None if its files are each an input."""
    return next((name for name in FORMAT_NAMES if load_format(name).recognises_folder(path)), None)


def with_warnings(utterances: Iterable[Utterance], name: Path) -> Iterator[Utterance]:
    """Each warning is given once for an input, where it first arises."""
    logged, lists = set(), []
    for number, utterance in enumerate(utterances):
        if utterance.warning and utterance.warning not in logged:
            logged.add(utterance.warning)
            logger.warning("%s", utterance.error(utterance.warning))
        is_sampled = number < _SAMPLE and not utterance.lattice.is_one_path
        if is_sampled and len(set(scores := _listed_scores(utterance.lattice))) > 1:
            lists.append(scores)
        yield utterance
    if lists and (warning := _warning_about_scores(lists)):
        logger.warning("%s: %s", name, warning)


def _listed_scores(lattice: Lattice) -> Floats:
    """In the order of the list; none for a lattice, whose arcs are in no such order."""
    ends = lattice.word == FINAL
    is_list = lattice.is_tree and not lattice.first_pass[~ends].any()
    scores: Floats = lattice.scores()[ends & is_list]
    return scores


def _warning_about_scores(lists: list[Floats]) -> str | None:
    scores = np.concatenate(lists)
    is_rising = np.mean([(np.diff(each) >= 0).all() for each in lists]) >= _MOST
    if is_rising and (scores.min() >= 0 or len(lists) >= _ENOUGH_LISTS):
        return (
            "the scores rise down the lists, so they seem reversed; "
            "higher must be better, so negate them if they are costs"
        )
    if scores.min() >= 0 and scores.max() <= 1:
        return "the scores lie between 0 and 1; if they are probabilities, give their natural logs"
    return None


def read_inputs(names: Sequence[str], options: ReadOptions) -> Iterator[Utterance]:
    """The utterances of files, folders and Kaldi's specifiers, in the order given."""
    empty = []
    for name in names:
        specifier, form = Specifier.parse(name), options.format
        if specifier:
            form = "scp" if "scp" in specifier.flags else "kaldi"
        with (
            specifier.for_reading() if specifier else nullcontext(Path(name)) as given,
            rereadable(given) as path,
        ):
            is_empty, shown = True, Path(specifier.target if specifier else name)
            named = (
                replace(utterance, path=shown) if utterance.path == path != shown else utterance
                for utterance in _read(path, form, options)
            )
            for utterance in with_warnings(named, shown):
                is_empty = False
                yield utterance
            if is_empty:
                empty.append(shown)
    if empty and len(empty) == len(names):
        raise InputError("there are no utterances in here", empty[0])
    for shown in empty:
        logger.warning("%s: there are no utterances in here", shown)


def _read(path: Path, form: str | None, options: ReadOptions) -> Iterator[Utterance]:
    if not path.exists():
        raise InputError("No such file or directory", path)
    if not path.is_dir():
        yield from load_format(form or detect_format(path)).read(path, options)
        return
    whole = load_format(name) if (name := form or detect_folder(path)) else None
    if whole and (not whole.recognises or whole.recognises_folder(path)):
        yield from whole.read(path, options)
        return
    for file in files_in(path):
        if (found := whole or load_format(detect_format(file))).holds is Holds.PATH and not form:
            raise InputError(
                "this is no lattice or n-best list; name the files to read, or give --from", file
            )
        yield from found.read(file, options)


def files_in(folder: Path, *, warns: bool = True) -> list[Path]:
    """The files of a folder to read as inputs, in natural order.

    If some are named as lattices or lists, or else as audio, the others are left out.
    """
    audio = set(load_format("audio").suffixes)
    decoded = {suffix for name in FORMAT_NAMES for suffix in load_format(name).suffixes} - audio
    entries = sorted(folder.glob("[!.]*"), key=lambda path: natural_order(path.name))
    files = [path for path in entries if not path.is_dir()]
    named = ([x for x in files if content_suffix(x) in suffixes] for suffixes in (decoded, audio))
    files = next(filter(None, named), files)
    if warns and files and (others := set(entries) - set(files)):
        logger.warning(
            "%s: not reading %s", folder, name_some(sorted(path.name for path in others))
        )
    return files


def files_read(name: str) -> Iterator[Path]:
    """The files that an input's name leads to, so that no output overwrites one."""
    specifier = Specifier.parse(name)
    if specifier and specifier.target.endswith("|"):
        for word in _WORD_OF_COMMAND.findall(specifier.target):
            is_pattern = "*" in Path(word).name
            yield from Path(word).parent.glob(Path(word).name) if is_pattern else [Path(word)]
        return
    yield (path := Path(specifier.target if specifier else name))
    if path.is_dir() and detect_folder(path):
        yield from (file for pattern in _READ_IN_FOLDERS for file in path.glob(pattern))
    elif path.is_dir():
        yield from files_in(path, warns=False)
    elif path.is_file() and (
        "scp" in specifier.flags if specifier else detect_format(path) == "scp"
    ):
        yield from {Path(re.sub(r":\d+$", "", place)) for _, _, place in keyed_lines(path)}


def files_written(name: str) -> list[Path]:
    """The files that an output's name leads to, including any that its command redirects to."""
    if not (specifier := Specifier.parse(name)):
        return [Path(name)]
    redirected = re.findall(r">\s*['\"]?([^\s|<>'\";&]+)", specifier.target)
    return [x for x in (specifier.output, specifier.script, *map(Path, redirected)) if x]
