"""The tables of recordings and confusions, as JSON for the page's script."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rescore.metrics.alignment import Pair
from rescore.metrics.wer import total
from rescore.report.page.entries import Entry

Table = dict[str, Any]


def column(name: str, digits: int | None = 0, *, is_change: bool = False) -> dict[str, Any]:
    """Without digits, it is text."""
    return {"name": name, "digits": digits, "isChange": is_change}


def recordings_table(
    entries: Sequence[Entry],
    compared: Sequence[str],
    rated: Mapping[str, str],
    rate: str,
    units: str,
) -> Table:
    """`rated` names each system with a WER. Those `compared` have their transcripts shown."""
    members = defaultdict(list)
    for entry in entries:
        members[entry.recording].append(entry)
    is_paired = len(compared) > 1
    columns = [column("recording", None), column("utterances"), *[column("changed")] * is_paired]
    if rated:
        columns += [column(units), *(column(f"{name} {rate}", 2) for name in rated.values())]
    if rated and is_paired:
        columns += [column("fixed"), column("broken"), column("errors added", is_change=True)]
    rows = []
    for name, own in members.items():
        row: list[Any] = [name, len(own), *[sum(x.is_changed for x in own)] * is_paired]
        if rated:
            errors = {system: total(x.errors[system] for x in own if x.errors) for system in rated}
            is_counted = any(x.errors for x in own)
            row += [errors[compared[-1]].words]
            row += [each.wer if is_counted else None for each in errors.values()]
        if rated and is_paired:
            added = [x.added_errors for x in own]
            row += [sum(x < 0 for x in added), sum(x > 0 for x in added), sum(added)]
        rows.append(row)
    return {"columns": columns, "rows": rows}


def confusions_table(entries: Sequence[Entry], names: Sequence[str]) -> Table:
    """Every one of them, the commonest in the last system first."""
    counts: list[Counter[Pair]] = [Counter() for _ in names]
    for entry in entries:
        for counter, pairs in zip(counts, entry.alignments, strict=False):
            counter.update(pair for pair in pairs if pair[0] != pair[1])
    before, after, is_paired = counts[0], counts[-1], len(names) > 1
    columns = [*(column(name, None) for name in ("said", "heard", "kind")), *map(column, names)]
    rows = [
        [
            *pair,
            "substitution" if all(pair) else "deletion" if pair[0] else "insertion",
            *(counter[pair] for counter in counts),
            *[after[pair] - before[pair]] * is_paired,
        ]
        for pair in sorted(before | after, key=lambda pair: (-after[pair], -before[pair], pair))
    ]
    return {"columns": columns + [column("change", is_change=True)] * is_paired, "rows": rows}
