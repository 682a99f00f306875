"""A model file, from its header. Nothing is loaded, so size does not matter."""

import itertools
import json
import math
import os
import re
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError, safe_open

from rescore.errors import InputError
from rescore.formats.detect import read_head
from rescore.formats.kaldi import grammar, openfst
from rescore.lm.names import ModelName, Pretrained
from rescore.lm.ngram.header import BINARY_MAGIC, NgramHeader, read_arpa_header, read_binary_header
from rescore.lm.stored_kind import is_safetensors
from rescore.reading import read_lines, read_text
from rescore.report.records import Summary

_ARPA_BEGINS = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?[ \t]*\\data\\\s*^[ \t]*ngram\b")
_ARPA_COUNT = re.compile(r"ngram\s+\d+\s*=\s*(\d{1,18})", re.IGNORECASE)


def describe_model(name: ModelName) -> Summary | None:
    """None if it is no model."""
    if isinstance(name, Pretrained):
        return _pretrained(name.source)
    if not isinstance(name, Path):
        return {"kind": "plugin model", "plugin": name.plugin}
    head = read_head(name)
    if head.startswith(BINARY_MAGIC):
        facts = _kenlm(name)
    elif is_safetensors(head):
        facts = _tensors(name)
    elif head.startswith(grammar.CONST_ARPA_MAGIC):
        order = grammar.read_const_arpa(name).order
        facts = {"kind": "Kaldi grammar", "format": "G.carpa", "order": order}
    elif head.startswith(openfst.MAGIC):
        fst = grammar.read_acceptor(name)
        sizes = {"states": len(fst.final), "arcs": len(fst.label)}
        facts = {"kind": "Kaldi grammar", "format": "G.fst", **sizes}
    elif _ARPA_BEGINS.search(head):
        facts = _arpa(name)
    else:
        return None
    return facts | {"bytes": name.stat().st_size}


def _arpa(path: Path) -> Summary:
    header = read_arpa_header(path)
    lines = (line.lower() for _, line in read_lines(path) if line)
    after_data = itertools.islice(itertools.dropwhile("\\data\\".__ne__, lines), 1, None)
    matches = itertools.takewhile(bool, map(_ARPA_COUNT.fullmatch, after_data))
    counts = [int(match[1]) for match in matches if match]
    return _ngram("ARPA", header, len(counts), counts)


def _kenlm(path: Path) -> Summary:
    import kenlm

    header, config = read_binary_header(path), kenlm.Config()
    config.load_method = kenlm.LoadMethod.LAZY
    try:
        order = kenlm.Model(os.fsencode(path), config).order
    except (OSError, UnicodeError) as error:
        raise InputError("the n-gram model is truncated or damaged", path) from error
    return _ngram("KenLM binary", header, order, list(header.counts) or None)


def _ngram(form: str, header: NgramHeader, order: int, counts: list[int] | None) -> Summary:
    sizes = {"order": order, "vocabulary": header.unigrams, "ngrams": counts}
    return {"kind": "n-gram model", "format": form, **sizes, **asdict(header.form)}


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
    weights = [name for name, dtype in types.items() if dtype.startswith(("F", "BF"))]
    if header["kind"] == "network":
        header = {
            "vocabulary": sizes.get("counts"),
            "parameters": sum(sizes[name] for name in weights),
            "stored_as": sorted({types[name] for name in weights}),
        } | header
    return facts | dict(header) | facts


def _pretrained(source: Path | str) -> Summary:
    """A name on the hub is not looked up."""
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
