"""The files that reading an input, or writing an output, would touch."""

import re
from collections.abc import Iterator
from pathlib import Path

from rescore.formats.detect import detect_folder, detect_format
from rescore.formats.fields import keyed_lines
from rescore.formats.inputs import files_in
from rescore.formats.kaldi.specifiers import Specifier

# A decoding folder holds much else, such as the transcripts of an earlier run.
_READ_IN_FOLDERS = (
    *("lat.*.gz", "num_jobs", "archives.*/*", "words*", "acwt", "lmwt.*", "ali"),
    *("*best_recog/*", "output.*/*best_recog/*", "logdir/output.*/*best_recog/*"),
)
_WORD_OF_COMMAND = re.compile(r"(?:\w+(?:,\w+)*:)?([^\s|<>'\";]+)")


def files_read(name: str) -> Iterator[Path]:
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
    if not (specifier := Specifier.parse(name)):
        return [Path(name)]
    redirected = re.findall(r">\s*['\"]?([^\s|<>'\";&]+)", specifier.target)
    return [x for x in (specifier.output, specifier.script, *map(Path, redirected)) if x]
