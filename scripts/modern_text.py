"""Chooses the text of the bundled model of today's English. `models/README.md` lists the sources.

python -m scripts.modern_text MODERN OUTPUT
"""

import lzma
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The share of each source that the network reads. The n-gram model reads all.
SHARES = {
    "calls": 0.8,
    "chat": 1.0,
    "dialogues": 0.2,
    "meetings": 0.8,
    "podcasts": 0.3,
    "wikipedia": 0.33,
}
HELD_OUT = 0.002
# Many pipelines write contractions out, as Whisper's normaliser does.
WITHOUT_CONTRACTIONS = 0.25
EXPANSIONS = {
    r"\b([Ww])on't": r"\1ill not",
    r"\b([Cc])an't": r"\1an not",
    r"(?<!\b[Aa]i)n't\b": " not",
    r"\b([Ll]et)'s": r"\1 us",
    r"(?i)\b(it|that|there|what|he|she|here|who)'s\b": r"\1 is",
    r"'re\b": " are",
    r"'ve\b": " have",
    r"'ll\b": " will",
    r"'m\b": " am",
    r"'d\b": " would",
    r"\bgonna\b": "going to",
    r"\bwanna\b": "want to",
}
PASSAGE_LINES = 40


def passages(path: Path) -> Iterator[str]:
    for document in lzma.decompress(path.read_bytes()).decode().split("\n\n"):
        # The parliaments' terms are unconfirmed. Only their records have no hesitations.
        if path.name.startswith("meetings") and not re.search(r"(?i)\bu[mh]\b", document):
            continue
        lines = document.replace("’", "'").strip().splitlines()
        for first in range(0, len(lines), PASSAGE_LINES):
            yield "\n\n".join(lines[first : first + PASSAGE_LINES]) + "\n\n"


def main(modern: Path, output: Path) -> None:
    chance = random.Random(1)
    texts: dict[str, list[str]] = {"all": [], "network": [], "valid": []}
    for source, share in SHARES.items():
        for passage in passages(modern / f"{source}.txt.xz"):
            if source != "wikipedia" and chance.random() < WITHOUT_CONTRACTIONS:
                for pattern, expansion in EXPANSIONS.items():
                    passage = re.sub(pattern, expansion, passage)
            draw = chance.random()
            if draw < HELD_OUT * share:
                texts["valid"].append(passage)
                continue
            texts["all"].append(passage)
            if draw < share:
                texts["network"].append(passage)
    for name, text in texts.items():
        chance.shuffle(text)
        (output / f"{name}.txt").write_text("".join(text), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
