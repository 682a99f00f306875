"""The start of an ARPA file: our stamp, and the counts. Other toolkits' formats are named."""

import itertools
import re
from pathlib import Path

from rescore.errors import InputError
from rescore.formats.detect import read_head
from rescore.lm.ngram.header import BINARY_MAGIC, NgramHeader, format_version
from rescore.lm.text_form import TextForm
from rescore.reading import read_lines

HIGHEST_ORDER = 255  # a binary stores it in a byte
_STAMP = re.compile(r"# rescore format=(\d{1,9}) normalize=(\d{1,9})")
_COUNT = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})", re.IGNORECASE)
_MOST_PREAMBLE_LINES = 1000
_IRSTLM = "convert it with IRSTLM's `compile-lm --text=yes MODEL model.arpa`"
_OTHER_FORMATS = {
    rb"Trie Language Model|.{4}Darpa \S+ LM": "this is a binary LM of CMU Sphinx; convert it with "
    "`pocketsphinx_lm_convert -i MODEL -o model.arpa -ofmt arpa`, or `sphinx_lm_convert`",
    rb"(?:\xef\xbb\xbf)?\s*iARPA\s": "this is IRSTLM's intermediate iARPA, whose probabilities are "
    f"not yet interpolated; {_IRSTLM}",
    rb"(?:\xef\xbb\xbf)?\s*qARPA\s|Q?blmt\w? \d": "this is a quantised or binary LM of IRSTLM; "
    f"use the ARPA file that it was made from, or {_IRSTLM}",
    rb"SRILM_BINARY_NGRAM": "this is a binary LM of SRILM; convert it with "
    "`ngram -order N -lm MODEL -write-lm model.arpa`",
    re.escape(BINARY_MAGIC): "this KenLM binary is compressed; decompress it first",
}


def refuse_other_formats(head: bytes, path: Path) -> None:
    for magic, message in _OTHER_FORMATS.items():
        if re.match(magic, head, re.DOTALL):
            raise InputError(message, path)


def arpa_comment(form: TextForm) -> str:
    """Verbatim models are plain ARPA: the standard is their format, and every tool reads it."""
    stamp = f"# rescore format={format_version(form)} normalize={form.rules_version}\n"
    return "" if form == TextForm() else stamp


def read_arpa_header(path: Path) -> NgramHeader:
    refuse_other_formats(read_head(path), path)
    lines, versions = read_lines(path), (0, 0)
    for _, line in itertools.islice(lines, _MOST_PREAMBLE_LINES):
        if stamp := _STAMP.fullmatch(line):
            versions = int(stamp[1]), int(stamp[2])
        elif line.lower() == "\\data\\":
            break
    else:
        message = "this is no language model: expected ARPA, a KenLM binary or a network"
        raise InputError(message, path)

    counts: list[int] = []
    for number, line in lines:
        if counts and line.startswith("\\"):
            return NgramHeader(tuple(counts), *versions)
        if not line:
            continue
        if not (count := _COUNT.fullmatch(line)) or int(count[1]) != len(counts) + 1:
            expected = f"`ngram {len(counts) + 1}=COUNT`"
            raise InputError(f"the ARPA file is malformed: expected {expected}", path, number)
        if len(counts) == HIGHEST_ORDER:
            raise InputError(f"a model's order can be {HIGHEST_ORDER} at most", path, number)
        counts.append(int(count[2]))
    raise InputError("the ARPA file is truncated: it has no n-grams", path)
