"""A discriminative LM (Roark et al. 2004), and its TOML file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from rescore.correction.table_file import WEIGHT
from rescore.errors import InputError, quote
from rescore.lattice.list_features import ListFeatures
from rescore.lm.boost import Phrase
from rescore.text.phrases import LONGEST_PHRASE
from rescore.toml_file import LONGEST_TABLE, TomlFile
from rescore.writing import write_text

VERSION = 1
HEADER = """\
# A discriminative LM for `rescore run`. Weights are bonuses, in natural logs of the language
# models: for how a hypothesis stands in its list, and for each time that it has an n-gram.
"""
_TABLE = (lambda value: isinstance(value, dict), "a table")


@dataclass(frozen=True)
class Discriminative:
    of_list: ListFeatures
    ngrams: Mapping[Phrase, float]


def read_discriminative(path: Path) -> Discriminative:
    file = TomlFile(path, VERSION, longest=LONGEST_TABLE)
    if not file.table.keys() & {"list", "ngrams"}:
        raise InputError("this is no discriminative LM, for it has no [list] or [ngrams]", path)
    file.check(file.table, {"list": _TABLE, "ngrams": _TABLE})
    of_list, ngrams = file.table.get("list", {}), file.table.get("ngrams", {})
    file.check(of_list, dict.fromkeys(ListFeatures._fields, WEIGHT))
    file.check(ngrams, dict.fromkeys(ngrams, WEIGHT))
    for text in (text for text in ngrams if not 1 <= len(text.split()) <= LONGEST_PHRASE):
        raise InputError(f"{quote(text)} must have from 1 to {LONGEST_PHRASE} words", path)
    return Discriminative(ListFeatures(**of_list), {tuple(x.split()): ngrams[x] for x in ngrams})


def write_discriminative(model: Discriminative, path: Path) -> None:
    ranked = sorted(model.ngrams.items(), key=lambda item: -abs(item[1]))
    ngrams = {" ".join(ngram): weight for ngram, weight in ranked}
    table = {"version": VERSION, "list": model.of_list._asdict(), "ngrams": ngrams}
    with write_text(path) as file:
        file.write(HEADER + tomli_w.dumps(table))
