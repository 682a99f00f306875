"""The TOML files of a table of corrections, and of a discriminative LM (Roark et al. 2004)."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from rescore.config import language_code
from rescore.lattice.nbest import ListFeatures
from rescore.lm.discriminative import Phrase
from rescore.pipeline.correction.matching import PATTERNS
from rescore.pipeline.correction.rules import Rule, Table, Words, plain
from rescore.text.normalize import SENTENCE_END, SENTENCE_START
from rescore.text.phrases import LONGEST_PHRASE
from rescore.utils.errors import InputError, quote
from rescore.utils.options import STRING, Kind, number
from rescore.utils.toml_file import LONGEST_TABLE, TomlFile
from rescore.utils.writing import write_text

TABLE_VERSION, VERSION = 2, 1  # the second is a discriminative LM's
LARGEST_WEIGHT = 10_000
_HEADER = """\
# What `rescore run` corrects. You may add, change and delete lines, and `rescore learn` keeps that.
# A rule without a weight always writes `meant` for `heard`. With one, it offers `meant`, and the
# language models decide: the weight is a bonus, in their natural logs. A rule with `before` or
# `after` applies only beside that word. `right` and `seen` count cases, and change nothing.
"""
_FIRST_HEADER = """\
# Corrections for `rescore run`, which you may edit. Each offers `meant` where a hypothesis has
# `heard`, and the language models decide. The weight is a bonus, in their natural logs.
# A rule with `before` or `after` adds its weight only beside that word.
# `right` and `seen` count the cases that it was learned from, and change nothing.
"""
_ABOUT_WORDS = "# The patterns take these to be well spelled."
_ABOUT_PHRASES = "# Names and terms to favour, as `--boost` does."
_EXAMPLES = {name: f"# {pattern.__doc__}" for name, pattern in PATTERNS.items()}
# Those that any version has written.
COMMENTS = frozenset(
    [*(_HEADER + _FIRST_HEADER).splitlines(), _ABOUT_WORDS, _ABOUT_PHRASES, *_EXAMPLES.values()]
)

HEADER = """\
# A discriminative LM for `rescore run`. Weights are bonuses, in natural logs of the language
# models: for how a hypothesis stands in its list, and for each time that it has an n-gram.
"""
_TABLE = Kind("a table", lambda value: isinstance(value, dict))


def _is_phrase(value: Any, fewest: int = 0, most: int = LONGEST_PHRASE) -> bool:
    return (
        STRING.accepts(value) and fewest <= len(plain(value.split())) and len(value.split()) <= most
    )


def _is_context(value: Any) -> bool:
    is_word = _is_phrase(value, 1) and len(plain(value.split())) == 1
    return is_word or value in (SENTENCE_START, SENTENCE_END)


def _is_list_of(kind: type) -> Any:
    return lambda value: isinstance(value, list) and all(isinstance(x, kind) for x in value)


_FILE = {
    "rules": Kind("a list of tables", _is_list_of(dict)),
    "words": Kind("one string of words", STRING.accepts),
    "phrases": Kind(
        f"a list of phrases of 1 to {LONGEST_PHRASE} words",
        lambda value: isinstance(value, list) and all(_is_phrase(x, 1) for x in value),
    ),
}
WEIGHT = Kind(
    f"a number within ±{LARGEST_WEIGHT:,}", number(-LARGEST_WEIGHT, LARGEST_WEIGHT).accepts
)
_CONTEXT = Kind(f"one word, {SENTENCE_START} or {SENTENCE_END}", _is_context)
_PHRASE_RULE = {
    "heard": Kind(f"from 1 to {LONGEST_PHRASE} words", lambda value: _is_phrase(value, 1)),
    "meant": Kind(f'up to {LONGEST_PHRASE} words, or "" for none', _is_phrase),
    "before": _CONTEXT,
    "after": _CONTEXT,
    "weight": WEIGHT,
    "right": number(0),
    "seen": number(0),
    "language": Kind(
        "a language's code, such as en", lambda x: STRING.accepts(x) and bool(language_code(x))
    ),
}
_PATTERN_RULE = {
    "pattern": Kind(
        f"one of {', '.join(PATTERNS)}", lambda x: STRING.accepts(x) and x.lower() in PATTERNS
    ),
    "weight": WEIGHT,
}


def read_table(path: Path) -> Table:
    """Reads and checks a table, whether learned or written by hand."""
    file = TomlFile(path, TABLE_VERSION, longest=LONGEST_TABLE)
    if not file.table.keys() & {"rules", "phrases"}:
        raise InputError("this is no table of corrections, for it has no rules", path)
    file.check(file.table, _FILE)
    entries = file.table.get("rules", [])
    rules: dict[object, Rule] = {}
    for place, (entry, line) in enumerate(zip(entries, file.lines_of(entries), strict=True), 1):
        keys = _PATTERN_RULE if "pattern" in entry else _PHRASE_RULE
        needed = () if "pattern" in entry else ("heard", "meant")
        file.check(entry, keys, f"rule {place}: ", line)
        for name in (name for name in needed if name not in entry):
            raise InputError(f"rule {place} has no {name}", path, line)
        if "language" in entry and "weight" in entry:
            raise InputError(f"rule {place} has a weight, and so takes no language", path, line)
        rule = rule_of(entry)
        if rules.setdefault(identity(rule), rule) is not rule:
            raise InputError(f"rule {place} repeats an earlier one: {rule}", path, line)
    phrases = tuple(" ".join(text.split()) for text in file.table.get("phrases", ()))
    return Table(list(rules.values()), file.table.get("words", "").split(), phrases)


def identity(rule: Rule) -> tuple[Words, Words, str, str, str]:
    """What no two rules of a table may share: their change, and its context."""
    return rule.heard, plain(rule.meant), rule.before, rule.after, rule.pattern


def rule_of(entry: dict[str, Any]) -> Rule:
    """The rule that one entry of the file stands for."""
    if "pattern" in entry:
        return Rule(pattern=entry["pattern"].lower(), weight=entry.get("weight", 0.0))
    sides = (side for side in ("before", "after") if side in entry)
    context = {side: "".join(plain(entry[side].split())) or entry[side] for side in sides}
    phrases = {"heard": plain(entry["heard"].split()), "meant": tuple(entry["meant"].split())}
    rule = Rule._make((Rule(weight=None)._asdict() | entry | context | phrases).values())
    return rule._replace(language=language_code(rule.language) or "")


def write_table(table: Table, path: Path) -> None:
    """Writes a table with a rule on each line, for people to edit."""
    with write_text(path) as file:
        file.write(f"{_HEADER}version = {TABLE_VERSION}\n\nrules = [\n")
        file.writelines(map(_line, table.rules))
        file.write("]\n")
        if table.phrases:
            file.write(f"\n{_ABOUT_PHRASES}\nphrases = [\n")
            file.writelines(f"  {_quoted(text)},\n" for text in table.phrases)
            file.write("]\n")
        if table.words:
            lines = textwrap.wrap(
                " ".join(table.words), 100, break_long_words=False, break_on_hyphens=False
            )
            text = "".join(f"{_quoted(line)[1:-1]}\n" for line in lines)
            file.write(f'\n{_ABOUT_WORDS}\nwords = """\n{text}"""\n')


def _line(rule: Rule) -> str:
    values = rule._asdict() | {"heard": " ".join(rule.heard), "meant": " ".join(rule.meant)}
    kept = ["meant"] * (not rule.pattern) + ["weight"] * (rule.weight is not None)
    pairs = (f"{name} = {_quoted(x)}" for name, x in values.items() if x or name in kept)
    example = f"  {_EXAMPLES[rule.pattern]}" if rule.pattern else ""
    return f"  {{ {', '.join(pairs)} }},{example}\n"


def _quoted(value: str | float) -> str:
    """JSON's strings and numbers are TOML's too, but for DEL.

    `tomli_w` would give a rule several lines.
    """
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


@dataclass(frozen=True)
class Discriminative:
    """A discriminative LM: weights for a hypothesis's place in its list, and for its n-grams."""

    of_list: ListFeatures
    ngrams: Mapping[Phrase, float]


def read_discriminative(path: Path) -> Discriminative:
    """Reads and checks the file of a discriminative LM."""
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
    """Writes a discriminative LM, with its weightiest n-grams first."""
    ranked = sorted(model.ngrams.items(), key=lambda item: -abs(item[1]))
    ngrams = {" ".join(ngram): weight for ngram, weight in ranked}
    table = {"version": VERSION, "list": model.of_list._asdict(), "ngrams": ngrams}
    with write_text(path) as file:
        file.write(HEADER + tomli_w.dumps(table))
