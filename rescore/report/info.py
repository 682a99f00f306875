"""What `info` says of a model, a config or an input.

A model is described from its header and checksum, and an input by reading it as `run` would.
"""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from rescore.formats.collection import Collection
from rescore.formats.format import read_head
from rescore.formats.inputs import detect_folder, detect_format
from rescore.formats.kaldi import grammar, openfst
from rescore.formats.kaldi.specifiers import Specifier
from rescore.formats.registry import load_format
from rescore.lattice.lattice import FINAL
from rescore.lattice.paths import best_words
from rescore.lm.model_file import BINARY_MAGIC, is_safetensors, read_magic, verify_arrays
from rescore.lm.names import ModelName, Pretrained
from rescore.lm.ngram.arpa import read_arpa_header, refuse_other_formats
from rescore.lm.ngram.header import NgramHeader, read_binary_header
from rescore.report.records import Summary
from rescore.report.summary import config_summary
from rescore.utils.errors import InputError
from rescore.utils.reading import content_suffix, read_text

_ARPA_BEGINS = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?[ \t]*\\data\\\s*^[ \t]*ngram\b")

_MODELS_TABLE = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*\[\[[ \t]*models[ \t]*\]\]")
_RULES = re.compile(rb"(?m)^[^\w#\n]*rules\b")
_WEIGHTS = re.compile(rb"(?m)^[^\w#\n]*(list|ngrams) *\]")


def describe_stored(name: ModelName) -> Summary | None:
    """Facts about a model, a config or a learned file. None if it can only be an input."""
    if not isinstance(name, Path):
        return _model(name)
    if name.is_dir():
        return _model(Pretrained(name)) if (name / "config.json").is_file() else None
    if content_suffix(name) == ".toml":
        return _learned(name) or _config(name)
    facts = _model(name)
    return _config(name) if not facts and _MODELS_TABLE.search(read_head(name)) else facts


def describe_input(name: str, form: str | None, collection: Collection) -> Summary:
    """Facts about an input that has been read: its format, sizes, scores and times."""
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


def _model(name: ModelName) -> Summary | None:
    """Facts about a language model. None if the file is no model."""
    if isinstance(name, Pretrained):
        return _pretrained(name.source)
    if not isinstance(name, Path):
        return {"kind": "plugin model", "plugin": name.plugin}
    head = read_head(name)
    if head.startswith(BINARY_MAGIC) and read_magic(name) == BINARY_MAGIC:  # not compressed
        facts = _binary(name)
    elif is_safetensors(head):
        facts = _tensors(name) | _checksum(verify_arrays(name))
    elif head.startswith(grammar.CONST_ARPA_MAGIC):
        order = grammar.read_const_arpa(name).order
        facts = {"kind": "Kaldi grammar", "format": "G.carpa", "order": order}
    elif head.startswith(openfst.MAGIC):
        fst = grammar.read_acceptor(name)
        sizes = {"states": len(fst.final), "arcs": len(fst.label)}
        facts = {"kind": "Kaldi grammar", "format": "G.fst", **sizes}
    elif _ARPA_BEGINS.search(head):
        facts = _ngram("ARPA", read_arpa_header(name))
    else:
        refuse_other_formats(head, name)
        return None
    return facts | {"bytes": name.stat().st_size}


def _binary(path: Path) -> Summary:
    header = read_binary_header(path)
    header.verify(path)
    facts = _ngram("KenLM binary", header) | _checksum(bool(header.checksum))
    if header.format_version:
        from rescore.lm.loading import map_tables

        map_tables(path, replace(header, format_version=1))  # a newer file is still described
        return facts
    if find_spec("kenlm"):
        from rescore.lm.ngram.kenlm_model import open_kenlm

        open_kenlm(path, header, lazily=True)
    return facts | {"ngrams": None}  # its counts may include what KenLM filled in


def _ngram(form: str, header: NgramHeader) -> Summary:
    counts = list(header.counts)
    sizes = {"order": len(counts), "vocabulary": counts[0], "ngrams": counts}
    return {"kind": "n-gram model", "format": form, **sizes, **asdict(header.form)}


def _checksum(is_verified: bool) -> Summary:
    return {"checksum": "verified"} if is_verified else {}


def _tensors(path: Path) -> Summary:
    """Whatever the header holds, so that any kind of network or checkpoint is described."""
    try:
        with safe_open(path, framework="numpy") as file:
            stored = (file.metadata() or {}).get("rescore")
            names = file.keys()
            parts = {name: file.get_slice(name) for name in names}
            sizes = {name: math.prod(part.get_shape()) for name, part in parts.items()}
            types = {name: part.get_dtype() for name, part in parts.items()}
        if not stored:
            raise InputError("this is not rescore's; name a pretrained model by its folder", path)
        header = json.loads(stored)
        facts = {"kind": str(header["kind"]), "format": "safetensors"}
    except (SafetensorError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError("the model is truncated or damaged", path) from error
    header.pop("crc32", None)
    weights = [name for name, dtype in types.items() if dtype.startswith(("F", "BF"))]
    if header["kind"] == "network":
        header = {
            "vocabulary": sizes.get("counts"),
            "parameters": sum(sizes[name] for name in weights),
            "stored_as": sorted({types[name] for name in weights}),
        } | header
    elif header["kind"] == "count model":
        header = {"vocabulary": sizes.get("symbol")} | header
    return facts | dict(header) | facts


def _pretrained(source: Path | str) -> Summary:
    """The plain values of a local model's config. A name on the hub is not looked up."""
    facts: Summary = {"kind": "pretrained model", "is_local": isinstance(source, Path)}
    if isinstance(source, str):
        return facts
    path = source / "config.json"
    try:
        config = dict(json.loads(read_text(path)))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError("this is no config from transformers", path) from error
    plain = {name: x for name, x in config.items() if not isinstance(x, dict | list | None)}
    return facts | {"config": plain}


def _learned(path: Path) -> Summary | None:
    from rescore.pipeline.correction.files import read_discriminative, read_table

    if _RULES.search(head := read_head(path)):
        rules = read_table(path).rules
        in_context = sum(bool(rule.before or rule.after) for rule in rules)
        return {"kind": "corrections", "rules": len(rules), "rules_with_context": in_context}
    if _WEIGHTS.search(head):
        model = read_discriminative(path)
        return {
            "kind": "discriminative",
            "ngrams": len(model.ngrams),
            "list": model.of_list._asdict(),
        }
    return None


def _config(path: Path) -> Summary:
    from rescore.config.file import read_config

    config = read_config(path)
    facts = config_summary(config)
    for name, model in zip(config.models, facts["models"], strict=True):
        try:
            if isinstance(name, Path) and name.exists() and not name.is_file():
                raise InputError("a model must be a file")
            described = _model(name) or {"fault": "this is no language model"}
        except InputError as error:
            described = {"fault": error.message}
        model |= described | model
    return {"kind": "config", **facts}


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
