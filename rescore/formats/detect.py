"""Telling a file's format from its first bytes."""

import itertools
import re
from pathlib import Path

from rescore import plugins
from rescore.formats.kaldi.openfst import MAGIC
from rescore.formats.names import FORMAT_NAMES
from rescore.formats.transcripts import looks_like_trn
from rescore.reading import content_suffix, open_bytes

SCRIPT = "scp"  # a list of Kaldi lattices, which is no format of its own
SRILM_SUFFIXES = (".nbest", ".score")
_HEAD = 1 << 16
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+|inf|nan)(?:e[-+]?\d+)?"
_JSON_KEYS = {
    "jsonl": "hypotheses",
    "espnet1": "utts",
    "mlm-scoring": r"hyp_\d+",
    "hyporadise": "input1?",
    "vosk": "alternatives|partial|result",
}
# A format is recognised when most lines fit, so that a bad line is reported as one. Scores and
# times must show a sign or a point, because spoken digits are numbers too.
_LINES = {
    SCRIPT: r"\S+\s+(?:\S*[./]\S*:\d+|.*\|)",
    "srilm": rf"(?=(?:\S+\s+)?\S*[-.]){_NUMBER}\s+{_NUMBER}\s+\d+(?:\s.*)?",
    "ctm": rf"\S+\s+\S+\s+(?=(?:\S+\s+)?\S*\.){_NUMBER}\s+{_NUMBER}\s+\S+(?:\s+{_NUMBER})?",
    "nemo": rf"(?:[^\t]*\t)?(?=[^\t]*[-.]){_NUMBER}",
}
_KALDI_ROW = re.compile(r"\d+(?:\s+\d+){2,3}|\d+(?:\s+\d+){0,3}\s+\S+,\S+")


def read_head(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read(_HEAD)


def is_json(head: bytes) -> bool:
    return bool(re.match(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*["}]|\[\s*[\[{\]])', head))


def detect_format(path: Path) -> str:
    suffix = path.suffix.lower().lstrip(".")
    if suffix and suffix not in FORMAT_NAMES and suffix in plugins.installed(plugins.FORMATS):
        return suffix
    head = read_head(path)
    if re.match(rb"\s*\S+ " + re.escape(MAGIC), head):
        return "kaldi"
    text = head.decode("utf-8-sig", errors="replace")
    if is_json(head) or content_suffix(path) in (".json", ".jsonl") or re.search(r'(?m)^\{"', text):
        found = (name for name, key in _JSON_KEYS.items() if re.search(rf'"(?:{key})"\s*:', text))
        return next(found, "vosk" if re.match(r'\s*\{\s*"text"\s*:', text) else "jsonl")
    if content_suffix(path) in (".scp", ".ctm"):
        return content_suffix(path).lstrip(".")

    stripped = (
        line.strip().lower() for line in text.splitlines()[: -1 if len(head) == _HEAD else None]
    )
    lines = [
        line[:1000] + line[1000:][-100:]
        for line in stripped
        if line and not line.startswith(("#", ";;"))
    ]
    is_srilm_file = content_suffix(path) in SRILM_SUFFIXES
    if not lines:
        return "srilm" if is_srilm_file else "text"
    if re.match(r"[a-z_]+=", lines[0]):
        return "slf"
    if lines[0].startswith("nbestlist"):
        return "srilm"
    if len(lines[0].split()) == 1 and _is_kaldi_text(lines, text):
        return "kaldi-text"
    for name, pattern in _LINES.items():
        if 2 * sum(bool(re.fullmatch(pattern, line)) for line in lines) > len(lines):
            return name
    if content_suffix(path) == ".trn" or looks_like_trn(lines):
        return "trn"
    if is_srilm_file and re.match(rf"{_NUMBER}\s+{_NUMBER}\s+\d", lines[0]):
        return "srilm"
    keys = [line.split()[0] for line in lines]
    return "mikolov" if any(one == other for one, other in itertools.pairwise(keys)) else "text"


def _is_kaldi_text(lines: list[str], text: str) -> bool:
    rows = [line for line in lines if len(line.split()) > 1]
    if not rows:  # nothing but empty lattices
        return bool(re.search(r"\n\s*\n", text))
    return 2 * sum(bool(_KALDI_ROW.fullmatch(row)) for row in rows) > len(rows)
