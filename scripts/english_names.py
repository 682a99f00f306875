"""Lists the common English words, and pairs of words, that are nearly always written as names.

python -m scripts.english_names TEXT... > rescore/text/english_names.txt

The text must keep its case and punctuation. Word frequencies cannot tell "Michael" from "Mark",
which is as often a common noun.
"""

import re
import sys
from collections import Counter
from itertools import pairwise, takewhile
from pathlib import Path

from rescore.text.frequency import frequencies, zipf
from rescore.text.names import COMMON_PAIR, COMMON_WORD
from rescore.utils.reading import read_lines

LEAST_SHARE_OF_WORD, LEAST_SHARE_OF_PAIR, FEWEST_USES_OF_PAIR = 0.95, 0.9, 10
_CLAUSE = re.compile(r"[A-Za-z', ]+")


def main(paths: list[str]) -> None:
    uses, as_names = Counter[str](), Counter[str]()
    for path in paths:
        for _, line in read_lines(Path(path)):
            for clause in _CLAUSE.findall(line):
                words = clause.split()[1:]  # the first may begin a sentence
                for text in (*words, *map(" ".join, pairwise(words))):
                    if (text := text.removesuffix(",")).replace(" ", "").isalpha():
                        uses[key := text.lower()] += 1
                        if not any(map(str.islower, text.split())):
                            as_names[key] += 1
    common = takewhile(lambda word: zipf(word) >= COMMON_WORD, frequencies())
    words = (word for word in common if word.isascii() and word.isalpha() and len(word) > 1)
    names = {word for word in words if as_names[word] >= LEAST_SHARE_OF_WORD * uses[word]}
    names |= {
        text
        for text, count in as_names.items()
        if " " in text
        and count >= max(FEWEST_USES_OF_PAIR, LEAST_SHARE_OF_PAIR * uses[text])
        and all(len(x) > 1 and x not in names and zipf(x) >= COMMON_PAIR for x in text.split())
    }
    print(*sorted(names), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
