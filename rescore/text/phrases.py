"""Reading a list of names and phrases, as people type it or as an office exports it."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rescore.text.names import has_a_name
from rescore.text.normalize import lower_case, plain_words
from rescore.utils.errors import InputError
from rescore.utils.reading import read_text

logger = logging.getLogger(__name__)

LONGEST_PHRASE = 32  # words
_LARGEST_WEIGHT = 1000
_LONGEST_CELL = 2000  # characters
_MOST_TITLES = 10  # lines above a header
# With no header to say so, a larger number is likelier an age, a room or an extension.
_USUAL_AFTER_A_COLON, _USUAL_ELSEWHERE = 30, 10

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)"
_YEAR = r"[12]\d{3}\b"
_THOUSANDS = r"000\b|\d{3} [^\W\d]"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LABEL = r"(?:ext|extension|tel|phone|room|rm|age|id)\b\W{0,3}[a-z]?|(?-i:x)|#"
_COMMENT = re.compile(r"# |//|```|sep=.$")
_BULLET = re.compile(r"^(?:\(?\d+[.)]|[-*+•–])\s+")
_QUOTED = re.compile(r'"[^"]*"')
_HIDDEN_COMMA = "\0"  # no text has it
# A comma may be part of a number or a date.
_SEPARATOR = re.compile(rf"[;|\t、，；]| {{3}}| {{2}}(?=\d)|(?<!\d),|,(?!{_THOUSANDS}| {_YEAR})")
_ADDRESS = re.compile(r"(?<!\S)(?:[^\s@]+@\S+\.\S+|(?:https?://|www\.)\S+)")
_DATE = re.compile(rf"(?i)[\d\W]*\d(?:st|nd|rd|th)?\W*{_MONTH}[\d\W]*|[\d\W]+[tap]m?[\d\Wz]*")
# A bare number after a space is a word, as in Apollo 11. So is the end of 3:30.
_WITH_NUMBER = re.compile(
    rf"(?!(?:.*\s)?\d+:\d+$)(?P<phrase>.+)(?P<mark>:|[:=]\s*|\()(?P<number>{_NUMBER})\)?"
)
_WITH_LABEL = re.compile(
    rf"(?i)(?:^|\s)\(?(?:{_LABEL})\d[\d\W]*$|\s[-–—]\s[\d\W]+$|:\s[\d\W]+$|\s\([\d\W]+$"
    r"|\s[+(]*\d{1,4}\)?(?:[-. ]\d{2,4}){2,}$|\s\d{3}-\d{4}$"
)
_FILLER = re.compile(
    r"#?[nN]/[aA]|NaN|nan|inf|(?i:null|none|tbd|true|false|yes|(?:sub|grand )?total)"
)
_WITH_REMARK = re.compile(r"([^(]+?) (?:\(|[-–—] )([^\d()]+)\)?")
_CARD_NAME = re.compile(r"FN(?:;[^:]*)?:(.*)")  # the line of a vCard that has the full name
_LAST_FIRST = re.compile(r"([^\d,]+), ?(?!(?i:inc|ltd|llc|jr|sr|md|phd)\b)([^\d,]+)")


def _headings(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(words.split())})s?\b")


_WEIGHT = _headings("weight boost bonus")
_PHRASE = _headings("phrase word hotword keyword term")
_FIRST_NAME = _headings("first(?:name)? given forename vorname prénom")
_LAST_NAME = _headings("last(?:name)? family surname nachname apellido cognome")
_NAME = _headings(
    "(?:full)?name nom nombre nome naam имя фио 姓名 employee contact patient client customer "
    "drug medication product brand"
)
_TITLE = _headings(
    "list directory staff roster report register export glossary formulary name contact employee "
    r"extension updated \w*liste lista список"
)
# Columns that describe an entry, and are not themselves spoken.
_DETAIL = _headings(
    "id no nr number code ext extension phone telephone tel telefon mobile fax mail email "
    "username login url room office floor desk age date dob birthday born gender sex address zip "
    "postcode salary price status active note comment description definition department dept "
    "role position job title type category dose strength durchwahl abteilung raum "
    "remark departamento dział stanowisko отдел должность"
)


class _Entry(NamedTuple):
    phrase: str
    line: int
    number: float | None = None  # beside the phrase; it may be a weight
    mark: str = ""  # what stands between them


def read_phrases(path: Path, *, warns: bool = True) -> dict[str, float | None]:
    """Each phrase, and the weight of each of its words if the list gives one.

    Titles, headers, numbers, dates and addresses are no phrases.
    """
    lines = [line.lstrip("\ufeff") for line in read_text(path).split("\n")]
    lines = ["" if _COMMENT.match(line.strip()) else line for line in lines]
    if "BEGIN:VCARD" in map(str.strip, lines):
        lines = [f'"{x[1].strip()}"' if (x := _CARD_NAME.match(line)) else "" for line in lines]
    entries = _table_entries(lines, path)
    if entries is None:
        entries = _typed_entries(tuple(lines), path)
        doubtful = _not_weights(entries)
        if warns and doubtful and all(0 <= (x.number or 0) <= _LARGEST_WEIGHT for x in doubtful):
            logger.warning(
                "%s:%d: the numbers beside the phrases are ignored; if they are weights, put "
                "them in a column under the header `phrase,weight`",
                *(path, min(each.line for each in doubtful)),
            )
        entries = [x._replace(number=None) if x in doubtful else x for x in entries]
    phrases: dict[str, float | None] = {}
    for phrase, line, weight, _ in entries:
        if len(phrase) > LONGEST_PHRASE and len(plain_words(phrase)) > LONGEST_PHRASE:
            raise _too_long(path, line)
        if weight is not None and not 0 <= weight <= _LARGEST_WEIGHT:
            message = f"a weight is from 0 to {_LARGEST_WEIGHT:,}, not {weight:g}"
            raise InputError(message, path, line)
        phrases[phrase] = phrases.get(phrase) if weight is None else weight
    if not phrases:
        raise InputError("the file has no words", path)
    return phrases


def _too_long(path: Path, line: int) -> InputError:
    message = f"a phrase has at most {LONGEST_PHRASE} words; give one on each line"
    return InputError(message, path, line)


def _table_entries(lines: Sequence[str], path: Path) -> list[_Entry] | None:
    """The entries of a table, or None if the lines have no header."""
    if not (found := _find_header(lines)):
        return None
    at, delimiter = found
    reader = csv.reader((f"{x}\n" for x in lines[at:]), delimiter=delimiter, skipinitialspace=True)
    rows = ([" ".join(cell.split()) for cell in row] for row in reader)
    try:
        columns = _Columns(header := next(rows))
        return [
            entry
            for cells in rows
            if cells != header  # as where files were joined
            for entry in columns.entries(cells, path, at + reader.line_num)
        ]
    except csv.Error as error:
        raise InputError("a cell is too long", path, at + reader.line_num) from error


def _find_header(lines: Sequence[str]) -> tuple[int, str] | None:
    """The index of the header's line, and the delimiter. Titles may stand above it."""
    filled = (at for at, line in enumerate(lines) if line.strip(" \t;|,-"))
    first = {at: lines[at][:_LONGEST_CELL] for at in islice(filled, 2 * _MOST_TITLES)}
    texts, above = list(first.values()), 0
    for place, at in enumerate(islice(first, _MOST_TITLES)):
        delimiter = max("\t;|,", key=texts[place].count)
        header, *rows = (
            [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter))]
            for text in texts[place:]
        )
        # A title has fewer cells than the header, or else it is a row of the list.
        if (width := sum(map(bool, header))) > 1 and _is_header(header, rows, width > above):
            return at, delimiter
        above = max(above, width)
    return None


def _heading(cell: str) -> str:
    return " ".join(plain_words(lower_case(re.sub("(?<=[a-z])(?=[A-Z])", " ", cell))))


def _is_header(cells: Sequence[str], rows: Sequence[Sequence[str]], is_widest: bool) -> bool:
    """Whether it has the usual headings, or words above a column that has none."""
    filled = [cell for cell in cells if cell not in ("", "#")]
    rows = [row for row in rows if len(row) == len(cells)]
    if not rows or not all(map(_phrase_in, filled)):
        return False
    kinds = (_WEIGHT, _PHRASE, _FIRST_NAME, _LAST_NAME, _NAME, _DETAIL)
    usual = [
        [any(x.fullmatch(y) for x in kinds) for y in _heading(cell).split()] for cell in filled
    ]
    known = sum(map(any, usual)) if any(map(all, usual)) else 0
    if known == len(filled) or (is_widest and 2 * known > len(filled)):
        return True
    if not known and any(" " in cell and cell.istitle() for cell in filled):
        return False  # somebody's name
    has_names = any(_NAME.fullmatch(_heading(cell)) for cell in filled)
    has_data = any(
        cell and not _is_data(cell) and all(row[at] and not _phrase_in(row[at]) for row in rows)
        for at, cell in enumerate(cells)
    )
    return is_widest and (has_names or (has_data and len(rows) > 1))


class _Columns:
    """Which columns of a table hold phrases and weights, by their headings."""

    def __init__(self, header: Sequence[str]) -> None:
        headings = list(map(_heading, header))

        def under(kind: re.Pattern[str]) -> list[int]:
            return [at for at, heading in enumerate(headings) if kind.search(heading)]

        details = under(_DETAIL)
        names = [at for at in under(_NAME) if at not in details]
        first, last = ([x for x in under(y) if x not in details] for y in (_FIRST_NAME, _LAST_NAME))
        weights = [at for at, heading in enumerate(headings) if _WEIGHT.fullmatch(heading)]
        # In a table of people or goods, a weight may be in kilograms.
        self._is_weight_sure = bool(under(_PHRASE)) or "weight" not in headings
        self._weights = weights if self._is_weight_sure or len(header) == 2 else []
        self._people, self._full_name = names, [first[0], last[0]] if first and last else []
        others = [at for at in range(len(header)) if at not in weights]
        self._phrases = [at for at in others if at not in details] or others
        self._main = {*names, *first, *last, *under(_PHRASE)} or set(self._phrases[:1])

    def entries(self, cells: Sequence[str], path: Path, line: int) -> Iterator[_Entry]:
        """The phrases of one row."""
        row, weight = dict(enumerate(cells)), None
        for text in (row[at].replace(",", ".") for at in self._weights if row.get(at)):
            is_number = re.fullmatch(_NUMBER, text)
            if self._is_weight_sure and not is_number:
                raise InputError("a weight must be a number", path, line)
            if self._is_weight_sure or (is_number and 0 <= float(text) <= _USUAL_AFTER_A_COLON):
                weight = float(text)
        texts = [" ".join(row.get(at, "") for at in self._full_name)]
        for at in self._phrases:
            text = row.get(at, "")
            if len(text) > _LONGEST_CELL and at in self._main:
                raise _too_long(path, line)
            if at in self._people and (name := _LAST_FIRST.fullmatch(text)):
                text = f"{name[2]} {name[1]}"
            is_detail = _is_data(text) or len(text.split()) > LONGEST_PHRASE
            if at in self._main or (not is_detail and has_a_name(text)):
                texts.append(text)
        yield from (_Entry(x, line, weight) for x in map(_phrase_in, texts) if x)


@lru_cache(maxsize=1)  # a run reads its list again for its summary
def _typed_entries(lines: Sequence[str], path: Path) -> list[_Entry]:
    """The entries of lines with no header: a list as it was typed, or a table's rows."""
    tabbed = [line for line in lines if "\t" in line.strip()]
    if len(tabbed) == 1 and not re.search(r"[\d@]", tabbed[0]):  # one line makes no table
        lines = [line.replace("\t", " ") for line in lines]
    rows = {at: _cells(line) for at, line in enumerate(lines, 1) if line.strip()}
    for line in (at for at, row in rows.items() if max(map(len, row)) > _LONGEST_CELL):
        raise _too_long(path, line)
    width, details, extras = _column_kinds(list(rows.values()))
    for line in _title_lines(rows, is_table=bool(details or extras)):
        del rows[line]
    entries: list[_Entry] = []
    for line, row in rows.items():
        for at, cell in enumerate(row):
            before = entries[-1] if entries and entries[-1].line == line else None
            if before and before.number is None and re.fullmatch(_NUMBER, cell):
                # Among other columns it is surely no weight.
                if len(row) == 2 or not width:
                    entries[-1] = before._replace(number=float(cell), mark=",")
            elif len(row) != width or not (
                at in details or (at in extras and not has_a_name(cell))
            ):
                entries += _entries_in(cell, line)
    return entries


def _title_lines(rows: Mapping[int, Sequence[str]], *, is_table: bool) -> list[int]:
    """The lines of any titles, and of the heading of a single column."""
    titles: list[int] = []
    for line in list(rows)[: min(_MOST_TITLES, len(rows) - 1)]:
        text = _heading(" ".join(rows[line]))
        if _NAME.fullmatch(text) or _PHRASE.fullmatch(text):
            return [*titles, line]
        if len(rows[line]) > 1 or (_phrase_in(text) and not _TITLE.search(text)):
            break
        titles.append(line)
    return titles if is_table else []


def _cells(line: str) -> list[str]:
    line = _QUOTED.sub(
        lambda match: _SEPARATOR.sub(lambda x: _HIDDEN_COMMA if x[0] == "," else " ", match[0]),
        _BULLET.sub("", line.strip()),
    )
    cells = (x.strip().strip(' "[]{}').replace(_HIDDEN_COMMA, ",") for x in _SEPARATOR.split(line))
    return [cell for cell in cells if cell] or [""]


def _column_kinds(rows: Sequence[Sequence[str]]) -> tuple[int, set[int], set[int]]:
    """A table's width (0 if the rows are no table), its columns of data, and its extra columns.

    Data are ids, rooms or dates. An extra column is any of text after the first, such as a
    department. Rows with no data and no repeats may be a typed list, and have no extra columns.
    """
    width, count = max(Counter(map(len, rows)).items(), key=lambda x: x[::-1], default=(0, 0))
    if width < 2 or count < 2:
        return 0, set(), set()
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    details = {at for at, cells in enumerate(columns) if 2 * sum(map(_is_data, cells)) > count}
    if len(details) == width:
        return width, set(), set()
    texts = sorted(set(range(width)) - details, key=lambda at: 2 * len(set(columns[at])) <= count)
    is_table = details or any(len(set(cells)) < count for cells in columns)
    return width, details, set(texts[1:] if is_table else ())


def _entries_in(cell: str, line: int) -> Iterator[_Entry]:
    number, mark = None, ""
    if match := _WITH_NUMBER.fullmatch(cell):
        cell, mark, number = match["phrase"].strip(' "'), match["mark"], float(match["number"])
    texts = [cell]
    if remark := _WITH_REMARK.fullmatch(cell):
        texts = [remark[1], remark[2] if has_a_name(remark[2]) else ""]
    elif name := _LAST_FIRST.fullmatch(cell):  # a person or a place: either order may be spoken
        texts.append(f"{name[2]} {name[1]}")
    yield from (_Entry(x, line, number, mark) for x in map(_phrase_in, texts) if x)


def _not_weights(entries: Sequence[_Entry]) -> set[_Entry]:
    """The entries whose numbers could as well be ages, rooms or extensions."""
    numbered = [each for each in entries if each.number is not None]
    are_few = 2 * len(numbered) <= len(entries)
    tight = {each: each.number or 0.0 for each in numbered if each.mark == ":"}
    loose = {each: each.number or 0.0 for each in numbered if each.mark != ":"}
    doubtful = set[_Entry]()
    if not are_few and max(tight.values(), default=0) > _USUAL_AFTER_A_COLON:
        doubtful.update(tight)
    are_usual = all(0 <= number <= _USUAL_ELSEWHERE for number in loose.values())
    if not (are_usual and (are_few or any(number % 1 for number in loose.values()))):
        doubtful.update(loose)
    return doubtful


def _is_data(cell: str) -> bool:
    """Whether it is like an id, a room, a date or an address, and not like a name."""
    cell = cell[:_LONGEST_CELL]
    return any(map(str.isdigit, cell.partition(":")[0])) or not _phrase_in(cell)


def _phrase_in(cell: str) -> str:
    """The cell without an address or a phone number. Empty if no words are left."""
    if cell.replace(" ", "").isalpha() and len(cell) > 1:  # as nearly all are
        return "" if _FILLER.fullmatch(cell) else " ".join(cell.split())
    text = " ".join(_WITH_LABEL.sub("", _ADDRESS.sub("", cell).strip()).split()).strip(" :-–")
    is_initial = len(text) == 1 and text.isascii()
    has_words = any(map(str.isalpha, text)) and not is_initial
    if not has_words or _DATE.fullmatch(text) or _FILLER.fullmatch(text):
        return ""
    return re.sub(r"(?<!\d), ?", " ", text).strip()
