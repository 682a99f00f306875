"""An input, from reading all of it as `run` would."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rescore.formats.collection import Collection
from rescore.formats.detect import detect_folder, detect_format
from rescore.formats.kaldi.specifiers import Specifier
from rescore.formats.registry import load_format
from rescore.lattice.lattice import FINAL
from rescore.lattice.paths import best_words
from rescore.report.records import Summary


def describe_input(name: str, form: str | None, collection: Collection) -> Summary:
    hypotheses, arcs, scales, penalties, files = [], [], set(), set(), set()
    seconds, emissions, columns = [], [], dict[str, int]()
    words = timed = with_lm = with_old_lm = with_reference = damaged = 0
    for utterance, is_list in zip(collection, collection.is_list, strict=True):
        files.add(utterance.path)
        if utterance.damage:
            damaged += 1
            continue
        lattice = utterance.lattice
        if utterance.to_decode:
            columns = utterance.facts
            seconds += [columns.pop("seconds")] if "seconds" in columns else []
            emissions += [columns.pop("frames")] if "frames" in columns else []
        elif is_list:
            hypotheses.append(int(np.count_nonzero(lattice.word == FINAL)))
        else:
            arcs.append(len(lattice))
        scales.add(lattice.weights.lm_scale)
        penalties.add(lattice.weights.word_penalty)
        words += len(best_words(lattice))
        timed += bool(utterance.timed or (lattice.times is not None and lattice.times.any()))
        with_lm += bool(lattice.lm.any())
        with_old_lm += utterance.holds_old_lm
        with_reference += utterance.reference is not None
    return {
        "kind": "input",
        "format": form or _format_of(name, sorted(filter(None, files))),
        "utterances": len(collection),
        "recordings": len(collection.recordings),
        "first_id": collection.ids[0],
        "words": words,
        "lists": len(hypotheses),
        "hypotheses": _spread(hypotheses),
        "lattices": len(arcs),
        "arcs": _spread(arcs),
        **({"frames": _spread(emissions), **columns} if emissions else {}),
        **({"seconds": _spread(seconds)} if seconds else {}),
        "lm_scales": sorted(scales),
        "word_penalties": sorted(penalties),
        "with_lm_scores": with_lm,
        "with_lm_in_graph": with_old_lm,
        "with_times": timed,
        "with_references": with_reference,
        "damaged": damaged,
    }


def _format_of(name: str, files: Sequence[Path]) -> str:
    if Specifier.parse(name):
        return "kaldi"
    if not (path := Path(name)).is_dir():
        return detect_format(path)
    if (whole := detect_folder(path)) and not load_format(whole).recognises:
        return whole
    return ", ".join(sorted(set(map(detect_format, files))))


def _spread(sizes: Sequence[int]) -> Summary | None:
    if not sizes:
        return None
    middle = sorted(sizes)[len(sizes) // 2]
    return {"total": sum(sizes), "fewest": min(sizes), "median": middle, "most": max(sizes)}
