"""What a user has edited in a learned file, which learning again keeps.

Each file ends with a comment that holds a fingerprint of every entry as it was learned. So an
entry without one was added, one that does not match was changed, and one left over was deleted.
"""

import base64
import hashlib
import re
import textwrap
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rescore.lattice.nbest import ListFeatures
from rescore.pipeline.correction import files as discriminative
from rescore.pipeline.correction import files as table_file
from rescore.pipeline.correction.files import Discriminative
from rescore.pipeline.correction.rules import Rule, Table, plain
from rescore.tuning.learning import CORRECTIONS, DISCRIMINATIVE
from rescore.utils.reading import read_text
from rescore.utils.writing import write_text

_Key = tuple[str, ...]  # the kind of an entry, and what tells it from others of that kind
Entries = dict[_Key, Any]

_FOOTER = "# Fingerprints of what was learned, by which `rescore learn` knows your edits."
_PRINTS = "#:"  # begins each line of them
_LETTERS = 6  # in the fingerprint of a key, and in that of its value
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'''.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#[^\n]*''', re.DOTALL
)


class _Format(NamedTuple):
    read: Callable[[Path], Entries]
    write: Callable[[Entries, Path], None]
    key_on: Callable[[str], _Key]  # a line; it raises if the line is not one whole entry
    own_comments: frozenset[str]


@dataclass
class Edits:
    """The edits to the files of one part, `corrections` or `discriminative`."""

    part: str
    entries: Entries = field(default_factory=dict)  # added or changed
    learned: Entries = field(default_factory=dict)  # and the rest
    prints: dict[str, str] = field(default_factory=dict)  # of those changed or deleted, as learned
    commented: Entries = field(default_factory=dict)
    # Comments above each entry, and beside it. Those that belong to no entry are above `()`.
    above: dict[_Key, list[str]] = field(default_factory=dict)
    beside: dict[_Key, str] = field(default_factory=dict)

    def add(self, path: Path, *, is_learned: bool = False) -> None:
        """Takes in a file. One without fingerprints is the user's, unless it `is_learned`.

        Its new entries go first, and so win over those of the files before it.
        """
        form, text = _FORMATS[self.part], read_text(path)
        if not text.strip():
            return
        entries, prints = form.read(path), _prints_in(text)
        before, self.entries = self.entries, {}
        for key, value in entries.items():
            if prints.get(_fingerprint(key)) == _fingerprint(value):
                del prints[_fingerprint(key)]
                self.learned[key] = value
            elif is_learned:
                self.learned[key] = value
            else:
                self.entries[key] = value
        added = {key: value for key, value in self.entries.items() if key not in before}
        self.entries = added | before | self.entries
        self.prints |= prints
        known = {comment for comments in self.above.values() for comment in comments}
        for key, comment, is_beside in _comments(text, form):
            if key in entries:
                self.commented[key] = entries[key]
            if is_beside and key in entries:
                self.beside[key] = comment
            elif comment not in known:
                self.above.setdefault(key if key in entries else (), []).append(comment)

    def entries_of(self, path: Path) -> Entries:
        """The entries of another file of this part."""
        return _FORMATS[self.part].read(path)

    def write(self, learned: Entries, path: Path) -> None:
        """Writes what is now `learned`, with these edits made to it."""
        form = _FORMATS[self.part]
        new = learned | {key: value for key, value in self.commented.items() if key not in learned}
        new = {
            key: value
            for key, value in new.items()
            if key not in self.entries and _fingerprint(key) not in self.prints
        }
        form.write(self.entries | new, path)
        prints = {_fingerprint(key): _fingerprint(x) for key, x in new.items()} | self.prints
        rows = textwrap.wrap("".join(map("".join, prints.items())), 16 * _LETTERS)
        lines = list(self._with_comments(read_text(path).rstrip("\n").split("\n")))
        with write_text(path) as file:
            file.writelines(f"{x}\n" for x in (*lines, "", _FOOTER, *(_PRINTS + x for x in rows)))

    def _with_comments(self, lines: list[str]) -> Iterator[str]:
        yield from self.above.get((), ())
        waiting = dict(self.commented)
        for line in lines:
            if waiting and (key := _key_on(line, _FORMATS[self.part])) in waiting:
                del waiting[key]
                yield from self.above.get(key, ())
                line += f"  {self.beside[key]}" if key in self.beside else ""
            yield line


def hides_edits(part: str, path: Path) -> bool:
    """Whether a file was learned by a release that left no fingerprints."""
    text = read_text(path)
    return _FOOTER not in text and text.partition("\n")[0].strip() in _FORMATS[part].own_comments


def comments_of(text: str) -> Iterator[re.Match[str]]:
    """The comments in some TOML."""
    return (match for match in _STRING_OR_COMMENT.finditer(text) if match[0][0] == "#")


def _fingerprint(value: object) -> str:
    digest = hashlib.sha256(ascii(_plain(value)).encode()).digest()
    return base64.b64encode(digest).decode()[:_LETTERS]


def _plain(value: object) -> object:
    """Stored fingerprints must not depend on a class's name, or on how a number was typed."""
    if isinstance(value, Rule) and not value.language:  # the first version had no such field
        value = value[:-1]
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    return float(value) if isinstance(value, int) else value


def _prints_in(text: str) -> dict[str, str]:
    rows = re.findall(rf"(?m)^\s*{_PRINTS}(\S+)\s*$", text.partition(_FOOTER)[2])
    return dict(re.findall(f"(.{{{_LETTERS}}})" * 2, "".join(rows)))


def _comments(text: str, form: _Format) -> Iterator[tuple[_Key, str, bool]]:
    """Each of the user's, with the entry on its own line or else on the next, and which it is."""
    lines, number, place = text.split("\n"), 0, 0
    footer, following = text.find(_FOOTER), 0
    for match in comments_of(text):
        comment = match[0].rstrip()
        if 0 <= footer <= match.start() and comment.startswith(_PRINTS):
            continue
        for own in (_FOOTER, *form.own_comments):
            comment = comment.removeprefix(own).strip()
        if not comment:
            continue
        number, place = number + text.count("\n", place, match.start()), match.start()
        following = max(following, number)
        while following + 1 < len(lines) and lines[following].lstrip().startswith("#"):
            following += 1
        comment = comment if comment[0] == "#" else f"# {comment}"
        yield _key_on(lines[following], form), comment, following == number


def _key_on(line: str, form: _Format) -> _Key:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return form.key_on(line)
    return ()


def _rule_key(rule: Rule) -> _Key:
    source, target, *rest = table_file.identity(rule)
    return "rule", " ".join(source), " ".join(target), *rest


def _phrase_key(text: str) -> _Key:
    return "phrase", *plain(text.split())


def entries_in(table: Table) -> Entries:
    """A table's rules, words and phrases, each by what tells it from the others."""
    entries: Entries = {_rule_key(rule): rule for rule in table.rules}
    entries |= {("word", word): word for word in table.words}
    return entries | {_phrase_key(text): text for text in table.phrases}


def table_of(entries: Entries) -> Table:
    """The reverse of `entries_in`."""
    kinds = ("rule", "word", "phrase")
    return Table(*([x for key, x in entries.items() if key[0] == kind] for kind in kinds))


def _read_table(path: Path) -> Entries:
    return entries_in(table_file.read_table(path))


def _write_table(entries: Entries, path: Path) -> None:
    table_file.write_table(table_of(entries), path)


def _rule_on(line: str) -> _Key:
    (entry,) = tomllib.loads(f"rules = [{line}\n]")["rules"]
    return _phrase_key(entry) if isinstance(entry, str) else _rule_key(table_file.rule_of(entry))


def _read_weights(path: Path) -> Entries:
    model = discriminative.read_discriminative(path)
    of_list: Entries = {("list", name): x for name, x in model.of_list._asdict().items() if x}
    return of_list | {("ngram", *words): weight for words, weight in model.ngrams.items()}


def _write_weights(entries: Entries, path: Path) -> None:
    of_list = ListFeatures(**{key[1]: x for key, x in entries.items() if key[0] == "list"})
    ngrams = {key[1:]: x for key, x in entries.items() if key[0] == "ngram"}
    discriminative.write_discriminative(Discriminative(of_list, ngrams), path)


def _weight_on(line: str) -> _Key:
    (name,) = tomllib.loads(f"{line}\n")
    return ("list", name) if name in ListFeatures._fields else ("ngram", *name.split())


_FORMATS = {
    CORRECTIONS: _Format(_read_table, _write_table, _rule_on, table_file.COMMENTS),
    DISCRIMINATIVE: _Format(
        _read_weights, _write_weights, _weight_on, frozenset(discriminative.HEADER.splitlines())
    ),
}
EDITABLE = tuple(_FORMATS)
