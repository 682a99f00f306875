"""Whether lines really start with ids. Any text reads as `id words`, so this needs telling."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import regex

from rescore.utils.reading import content_suffix, read_lines

_SAMPLE = 1000  # lines, to tell what a file holds
TEXT_COLUMN = (
    r"(?:[a-z]+_)?(?:text|transcript[a-z_]*|sentence)|reference|hypothesis|prediction|words|wrd"
)
RTTM = (
    r"(?i:(?:speaker|spkr-info|lexeme|non-lex|non-speech|segment|su|edit|filler|ip)"
    r"\s+\S+\s+\S+(?:\s+(?:[\d.*]+|<na>)){2}(?:\s+\S+){4,5}$)"
)
# `Ann:`, `Dr. Ann Lee:`, `Speaker 2:` or `[SPEAKER_00]:`, at the start of a line.
SPEAKER = regex.compile(
    r"\[?((?:[\p{Lu}\p{Lo}]|speaker)[\w.'’-]{0,30}+(?: [\p{Lu}\d][\w.'’-]{0,30}+){0,2})\]?"
    r"(?: ?:(?:\s|$)|：)"
)
_ID_COLUMN = r"[a-z_]*(?:id|path|name)|(?:utt|file)[a-z_]*|key|start"
_ID = r"(?=[^\s,;|]{0,200}[\d_])[A-Za-z0-9][\w.:/#+-]{0,200}+"
_NAMED_ID = r"(?=[\w./-]{0,200}[\d_])[A-Za-z][\w./-]{0,200}+"
_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
_CONVERT = "; convert them to srt or vtt"
_CSV = "CSV; save the id and the words with a tab or a space between, and no header"
_TABLE = "a table; remove its header, and any column but the id and the words"

_OTHER_SUBTITLES = (".sbv", ".ass", ".ssa", ".ttml", ".dfxp", ".scc", ".smi", ".lrc")

# What a file's first lines announce.
_OTHER_STARTS = {
    r"(?:version|utterance|n|nodes)=\S": "an SLF lattice",
    r"(?:name \S+\n)?nodes \d+ .*\n(?:initial|final) \d|name \S+\nnodes \d+ ": (
        "SRILM's PFSG lattice; `lattice-tool -write-htk` makes SLF of it"
    ),
    r"(?:name \S+\n)?numaligns \d+\n": "SRILM's word mesh",
    r"version \d\n(?:name \S+\n)?initial \d": "SRILM's word lattice",
    r"fsg_begin|#jsgf": "a Sphinx grammar",
    r"digraph\b.*\{": "a Graphviz drawing",
    r"(?:<\?xml.*\s*)?<(?:tt|sami|transcript|timedtext)\b": f"subtitles in XML{_CONVERT}",
    r"%pdf-\d": "a PDF document; save its text as plain text",
    r"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the file",
    r"\[script info\]": f"SubStation subtitles{_CONVERT}",
    r"scenarist_scc": f"Scenarist's subtitles{_CONVERT}",
    r"\{\d+\}\{\d+\}": f"MicroDVD subtitles{_CONVERT}",
    rf"{_CLOCK},{_CLOCK}\n": f"SubViewer subtitles{_CONVERT}",
    r"webvtt|(?:\d+\n)?\[?[\d:.,]+s? +--?> ": "subtitles",
    r"#!mlf!#": "HTK's master label file",
    r'file type = "ootextfile': "Praat's TextGrid",
    r"@(?:utf8|begin)\n": "a CHAT transcript",
    r"\\data\\": "an ARPA model",
    r"<eps>\s+0\n|<blk>\s+0\n|<blank>\s+0\n": "a table of symbols",
}
# The same, for formats whose words can still be read as prose.
_PROSE_STARTS = {
    r"<\?xml|<!doctype|<html|\{\\rtf": "markup",
    r'\[\s*"': "a JSON list",
    r"""[\[{(]+\s*'[^'\n]*'\s*[:,]""": "Python's printed data; save it as JSON",
    r"(?:---\n)?- \w+: ": "YAML",
    r"\|.*\|\n\|[ :]*-": "a Markdown table",
    rf"(?:{_ID_COLUMN})[\t ]+(?:\w+\t)*(?:{TEXT_COLUMN})[\t\n]"
    rf"|(?=.*\t)(?:\w+\t)*(?:{TEXT_COLUMN})(?:\t\w+)*\n": _TABLE,
    rf'(?=.*[,;|])(?:"?\w*"?[,;|])*"?(?:{TEXT_COLUMN})"?(?:[,;|]"?\w*"?)*\n': _CSV,
}
# What most of its lines are like. Neither prose nor `id words` is.
_OTHER_LINES = {
    r"\S+\s+-\d+\.\d+\s|\S+\t.*\t-?\d+\.\d+$": "a list with scores; save it as jsonl",
    r"\S+\s+(?:\S+\.(?:wav|flac|sph|mp3)$|(?:sox|ffmpeg|flac|\S*sph2pipe) .*\|$)": (
        "a list of audio files"
    ),
    r"\S+\s+(?=\S*\d)\S+\s+\d+\.\d+\s+\d+\.\d+$": "Kaldi's segments, which go to --recordings",
    RTTM: "NIST's RTTM",
    r"\d+\.\d+\s+\d+\.\d+\s|\d+\t\d+\t": "labels with a start and an end; save them as stm or srt",
    rf"[\[(]{_CLOCK}[\])]|{_CLOCK}(?:\s|$)": "lines that start with times; save them as srt",
    r"(?:\S+\s+\[\s*)?(?:-?\d+\.\d+(?:e-?\d+)?[\s,\]]*+){2,}$": "a matrix of numbers",
    rf'(?!\S{{0,200}}\d\s|\S+\t){_NAMED_ID}[,;|](?:\s|\D|\d\S*[,;|])|"[^"]*"[,;] ?"'
    r"|\d+[,;|]\D|[A-Za-z./-]+[,;|]\"?[A-Za-z]+ ": _CSV,
    r".*[,;]\d+\.\d+[,;]\d+\.\d+(?:$|[,;])": _CSV,
    rf"(?!{_ID}\s)(?:[^,]*+,(?! |\d{{3}}\b|[^\x00-\x7f])){{3}}": _CSV,
    rf"(?!{_ID}\s).*[,;|] ?{_NAMED_ID}$|(?!{_ID}\s).*\D[,;|]\d+$": (
        "CSV with the id last; put the id first, with a space after it"
    ),
    rf"(?!{_ID}\s)[^\t]* [^\t]*\t{_ID}$": "a table with the id last; put the id first",
    r"[^\t]+\t[^\t]+\t.* |[^\t]+\t[^\t]* [^\t]*\t": (
        "a table of several columns; keep only the id and the words"
    ),
    r"(?!\S*[^\s:=]\t)[^\s:=]+ ?[:=](?:\s|(?![ABLR]\s)[\"']?[^\W\d_]+(?:['’]\w+)?[.,?!]?(?:\s|$)|$)"
    r"|[^\s:=]+[:=][^\x00-\x7f]|(?i:speaker) \w+: ": (
        "`id:words`, or speakers' names; put only a space after an id, and leave out the names"
    ),
}
# An id may hold such a mark too, if a number or a tab shows where it ends.
_MARKED_ID = re.compile(r"(?!\d+,\d{3}\b|\S{0,200}\d[^\s,;|]{0,200}\s|\S+\t)[^\s,;|]*[,;|]")
# A file's type or a language's code. Any other suffix, as in `talk.part1`, is part of the name.
_SUFFIX = re.compile(
    r"wav|flac|mp[34]|m4[av]|og[ag]|opus|aac|wma|aiff?|sph|webm|mkv|mov|avi|txt|lab|srt|vtt|jsonl?"
    r"|words|[a-z]{2}(?:-[a-z]{2,4})?"
)
_SENTENCE = re.compile(r"\W*[^\W\d_]+\W? +(\w).*[.?!]\W*")
_FST_ROW = re.compile(r"(\d{1,9})(?:\s+(\d{1,9})(?:\s+\S+){1,3}|\s+\S+)?")
_PLAIN_WORD = re.compile(r"\W*([^\W\d_]+)(?:['’][^\W\d_]+)?\W*")
_OPENING_WORD = re.compile(
    "an|and|are|as|at|but|can|did|do|for|he|hello|her|his|how|i|if|in|is|it|let|my|no|now|oh|ok|"
    "okay|on|our|please|she|so|thank|that|the|then|there|these|they|this|to|we|well|what|when|"
    "where|who|why|yeah|yes|you"
)


def first_lines(path: Path) -> list[str]:
    """Enough lines that are not blank to tell what a file holds."""
    return list(itertools.islice((line for _, line in read_lines(path) if line), _SAMPLE))


def other_suffix(path: Path) -> str | None:
    """The format that a file's name announces, if it is one that is not read."""
    suffix = content_suffix(path)
    return f"{suffix} subtitles{_CONVERT}" if suffix in _OTHER_SUBTITLES else None


def other_file(lines: Sequence[str], *, takes_prose: bool = False) -> str | None:
    """The format that the first lines announce, if it is one that is not read."""
    lines = [line for line in lines if not line.startswith("# ")]
    head = "".join(f"{line[:1000]}\n" for line in lines[:3])
    signs = _OTHER_STARTS if takes_prose else _OTHER_STARTS | _PROSE_STARTS
    return next((x for sign, x in signs.items() if re.match(sign, head, re.I)), None)


def other_layout(lines: Sequence[str]) -> str | None:
    """What the lines are like, if that is neither sentences nor `id words`."""
    if content := other_file(lines):
        return content
    lines = [line[:1000] + line[1000:][-100:] for line in lines if not line.startswith(";;")]
    for pattern, content in _OTHER_LINES.items():
        if _are_mostly(pattern, lines):
            return content
    return "an FST, or a lattice without its id" if _are_arcs(lines) else None


def other_content(lines: Sequence[str]) -> str | None:
    """What the lines are like, if that is not `id words`."""
    if content := other_layout(lines):
        return content
    if lacks_ids(lines):
        return "sentences without ids"
    return _CSV if _are_mostly(_MARKED_ID, lines) else None


def _are_mostly(pattern: str | re.Pattern[str], lines: Sequence[str]) -> bool:
    return 2 * sum(map(bool, map(re.compile(pattern).match, lines))) > len(lines)


def with_plain_ids(lines: Sequence[str], names: Collection[str] | None) -> list[str]:
    """The lines, with an ordinary id in place of each of these names, however odd those look."""
    known = set(names or ())
    return [re.sub(r"^\S+", lambda x: "u1" if x[0] in known else x[0], line) for line in lines]


def is_dialogue(lines: Sequence[str], names: Collection[str]) -> bool:
    """Whether lines start with speakers' names, and not with ids, such as `names`, and a colon."""
    labels = Counter(match[1] for line in lines if (match := SPEAKER.match(line)))
    if any(label in names or f"{label}:" in names for label in labels):
        return False
    recurring = sum(count > 1 for count in labels.values())
    are_ids = not recurring and all(re.fullmatch(rf"(?!(?i:speaker)){_ID}", x) for x in labels)
    return recurring > 1 or (2 * labels.total() > len(lines) > 1 and not are_ids)


def surely_have_ids(lines: Sequence[str]) -> bool:
    """Whether most lines start with what no one says. One number alone may be speech."""
    if len(lines) == 1 and re.match(r"\d+(?:st|nd|rd|th|s)?[.:]?\s", lines[0]):
        return False
    return not lines or _are_mostly(rf"(?a){_ID}(?:\s|$)", lines)


def start_with(names: Collection[str], lines: Sequence[str], file: str) -> bool:
    """Whether the lines start with some of these names as their ids, in a file of that name."""
    known = set(map(bare_name, names))
    named = [line for line in lines if bare_name(line.split()[0]) in known]
    if len(named) == 1 and bare_name(named[0].split()[0]) == bare_name(file):
        return not _is_sentence(named[0])  # as "Monday was wet." is, in monday.txt
    return 2 * len(named) > len(lines) or (bool(named) and not lacks_ids(lines))


def bare_name(name: str) -> str:
    """A recording's name without folders, letter case, or suffixes such as `.mp3` and `.en`."""
    stem, *suffixes = "_".join(name.casefold().split()).rpartition("/")[2].split(".")
    while suffixes and _SUFFIX.fullmatch(suffixes[-1]):
        suffixes.pop()
    return ".".join([stem, *suffixes])


def _is_sentence(line: str) -> bool:
    """Whether it has a capital at its start alone, and a stop after that."""
    match = _SENTENCE.match(line[:1000])
    return bool(match and line.split()[0].istitle() and not match[1].isupper())


def marked_ids(lines: Iterable[str]) -> list[str]:
    """The first fields with a comma or the like, which may instead be cells of CSV."""
    return [line.split()[0] for line in lines if re.match(r"[^\s,;|]*[,;|]\S* ", line)]


def _are_arcs(lines: Sequence[str]) -> bool:
    """Arcs lead from state 0 to higher ones. Spoken digits after numbered ids do not."""
    rows = [row for line in lines if (row := _FST_ROW.fullmatch(line))]
    arcs = [(int(row[1]), int(row[2])) for row in rows if row[2]]
    is_shaped = len(lines) == len(rows) > len(arcs) > 1 and arcs[0] == (0, 1)
    return is_shaped and all(source < target for source, target in arcs)


def lacks_ids(lines: Sequence[str]) -> bool:
    """Whether most lines start with a plain word, and many of those are seen to be speech."""
    lines = [line for line in lines[:_SAMPLE] if line]
    firsts = first_words(lines)
    if 2 * len(firsts) <= len(lines):
        return False
    if 2 * sum(map(_is_sentence, lines)) > len(lines):
        return True
    # An id's lines are adjacent. Where each line has its own, it may be a name that is also spoken.
    runs = Counter(word for word, _ in itertools.groupby(firsts))
    words = {word for word, count in runs.items() if count > 1}
    if len(runs) < len(firsts):
        words |= {word for line in lines for word in line.casefold().split()[1:]}
    spoken = sum(word in words or bool(_OPENING_WORD.fullmatch(word)) for word in firsts)
    return 2 * spoken >= len(firsts)


def first_words(lines: Iterable[str]) -> list[str]:
    """The lines' first words that could be speech, in lower case.

    An id has a digit or a joining mark, or is a lone letter.
    """
    matches = (_PLAIN_WORD.fullmatch(line.split(maxsplit=1)[0]) for line in lines)
    words = [match[1].casefold() for match in matches if match]
    are_letters = all(len(word) == 1 for word in words) and set(words) - {"a"} != {"i"}
    return [] if are_letters else words
