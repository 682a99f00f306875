"""Whether lines really start with ids. Any text reads as `id words`, so this needs telling."""

import re
from collections.abc import Iterable, Sequence

SAMPLE = 1000  # lines, to tell what a file holds
_OTHER_CONTENT = {
    r"(?:version|utterance|n|nodes)=\S": "an SLF lattice",
    r"<\?xml|<!doctype|<html|\{\\rtf": "markup",
    r"webvtt|(?:\d+\n)?[\d:.,]+ --> ": "subtitles",
    r"\\data\\": "an ARPA model",
    r"(?:\w*id|utt\w*|key|file\w*|\w*path)[\t ]+(?:\w+\t)*(?:text|transcript\w*|sentence)[\t\n]": (
        "a table; remove its header, and any column but the id and the words"
    ),
}
_CELL = re.compile(r"(?!\d+,\d{3}\b)[^\s,;|]*[,;|]")
_PLAIN_WORD = re.compile(r"\W*([^\W\d_]+)(?:['’][^\W\d_]+)?\W*")
_OPENING_WORD = re.compile(
    "an|and|are|as|at|but|can|did|do|for|he|hello|her|his|how|if|in|is|it|let|my|no|now|oh|ok|okay|"
    "on|our|please|she|so|thank|that|the|then|there|these|they|this|to|we|well|what|when|where|"
    "who|why|yeah|yes|you"
)


def other_content(lines: Sequence[str]) -> str | None:
    head = "".join(f"{line[:1000]}\n" for line in lines[:2])
    for pattern, content in _OTHER_CONTENT.items():
        if re.match(pattern, head, re.IGNORECASE):
            return content
    if lacks_ids(lines):
        return "sentences without ids"
    if 2 * sum(bool(_CELL.match(line)) for line in lines) > len(lines):
        return "CSV; save the id and the words with a tab or a space between, and no header"
    return None


def lacks_ids(lines: Sequence[str]) -> bool:
    """Whether most lines start with a plain word, and many of those are seen to be speech."""
    lines = [line for line in lines[:SAMPLE] if line]
    firsts = first_words(lines)
    if 2 * len(firsts) <= len(lines):
        return False
    later = {word for line in lines for word in line.casefold().split()[1:]}
    spoken = sum(word in later or bool(_OPENING_WORD.fullmatch(word)) for word in firsts)
    return 2 * spoken >= len(firsts)


def first_words(lines: Iterable[str]) -> list[str]:
    """Those that could be speech. An id has a digit or a joining mark, or is a lone letter."""
    matches = (_PLAIN_WORD.fullmatch(line.split(maxsplit=1)[0]) for line in lines)
    words = [match[1].casefold() for match in matches if match]
    return words if any(len(word) > 1 for word in words) else []
