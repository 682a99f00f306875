"""What ranks exchange: sums of tensors, with their gradients, and messages of any value.

Every rank makes the same calls in the same order. Each computes the same loss from the same values,
so a gradient is summed over the ranks only where one value feeds each rank's own rows.

A message is JSON and the bytes of arrays, so no pickle crosses the network. It can name no class or
function outside this package, and reading it calls none of them.
"""

import atexit
import hashlib
import json
import os
import pickle
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial, reduce
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, distributed

from rescore.utils.errors import InputError, reporting_scratch_faults
from rescore.utils.scratch import is_scratch, scratch_folder
from rescore.utils.spool import Pickled

Value = TypeVar("Value")

_LENGTH = struct.Struct("<Q")
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_STANDARD_OUTPUT = 1
_SENT_FILES = defaultdict[tuple[int, ...], set[str]](set)  # by the ranks that got them


class LostRankError(InputError):
    """Another rank has failed, or cannot be reached."""


@contextmanager
def connecting() -> Iterator[None]:
    """Wraps the joining of a group, and hides the greeting that gloo may print."""
    with _exchanging(), Path(os.devnull).open("wb") as nowhere:
        output = os.dup(_STANDARD_OUTPUT)
        os.dup2(nowhere.fileno(), _STANDARD_OUTPUT)
        try:
            yield
        finally:
            os.dup2(output, _STANDARD_OUTPUT)
            os.close(output)


@contextmanager
def _exchanging() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LostRankError("another rank has failed, or cannot be reached") from error


def summed(part: Tensor) -> Tensor:
    """The sum of each rank's `part`, on every rank. Its gradient passes through unchanged."""
    whole: Tensor = cast(Any, _Summed).apply(part)
    return whole


def feeding_all(value: Tensor) -> Tensor:
    """A value that every rank has, unchanged, but with its gradient summed over the ranks."""
    marked: Tensor = cast(Any, _FeedingAll).apply(value)
    return marked


def join_softmax(targets: Tensor, normalisers: Tensor) -> tuple[Tensor, Tensor]:
    """Target logits and log-normalisers of a whole softmax, from each rank's over its rows.

    A rank gives 0 for a target that it lacks.
    """
    top = _reduced(normalisers.detach(), distributed.ReduceOp.MAX)
    both = summed(torch.cat([targets, (normalisers - top).exp()]))
    return both[: len(targets)], top + both[len(targets) :].log()


def _reduced(part: Tensor, operation: Any = distributed.ReduceOp.SUM) -> Tensor:
    whole = part.clone(memory_format=torch.contiguous_format)
    with _exchanging():
        distributed.all_reduce(whole, operation)
    return whole


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, part: Tensor) -> Tensor:
        return _reduced(part)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient


class _FeedingAll(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor) -> Tensor:
        return value.view_as(value)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _reduced(gradient)


def gathered(value: Value) -> list[Value]:
    """Each rank's value, on rank 0. The other ranks get an empty list."""
    if distributed.get_rank():
        send(value, 0)
        return []
    return [value, *map(received, range(1, distributed.get_world_size()))]


def send(value: Any, *ranks: int) -> None:
    """Sends a value to those ranks, each of which must call `received`."""
    message = torch.frombuffer(encode(value, _SENT_FILES[ranks]), dtype=torch.uint8)
    with _exchanging():
        for rank in ranks:
            distributed.send(torch.tensor([len(message)]), rank)
            distributed.send(message, rank)


def received(rank: int) -> Any:
    """Waits for the next value that `rank` sends."""
    with _exchanging():
        distributed.recv(size := torch.tensor([0]), rank)
        distributed.recv(message := torch.empty(int(size), dtype=torch.uint8), rank)
    return decode(message.numpy().data)


def encode(value: Any, sent: set[str] | None = None) -> bytearray:
    """A value as a message. A scratch file goes with its path, unless it is among those `sent`."""
    arrays = bytearray()
    text = json.dumps(_described(value, arrays, set() if sent is None else sent)).encode()
    return bytearray().join([_LENGTH.pack(len(text)), text, arrays])


def decode(message: memoryview) -> Any:
    """The value that `encode` made into this message."""
    end = _LENGTH.size + _LENGTH.unpack_from(message)[0]
    return _rebuilt(json.loads(bytes(message[_LENGTH.size : end])), message[end:])


def _described(value: Any, arrays: bytearray, sent: set[str]) -> Any:
    """A JSON scalar, or a list of a tag and its parts. Arrays' bytes are added to `arrays`."""
    kind, each = type(value), partial(_described, arrays=arrays, sent=sent)
    if value is None or kind in (str, int, float, bool):
        return value
    if kind in _COLLECTIONS.values():
        return [kind.__name__, *map(each, value)]
    match value:
        case dict():
            return ["dict", list(map(each, value)), list(map(each, value.values()))]
        case range():
            return ["range", value.start, value.stop, value.step]
        case Path() if is_scratch(value) and value.is_file():
            version = f"{value} {value.stat().st_mtime_ns}"
            content = None if version in sent else np.fromfile(value, np.uint8)
            sent.add(version)
            return ["file", str(value), version, each(content)]
        case Path():
            return ["path", str(value)]
        case np.generic():
            return value.item()
        case np.ndarray() if not value.dtype.hasobject:
            arrays.extend(value.tobytes())
            return ["array", value.dtype.str, value.shape, len(arrays) - value.nbytes]
        case torch.Tensor():
            return ["tensor", each(value.numpy(force=True))]
        case Pickled():
            return ["pickled", each(value.load())]
        case partial():
            return ["partial", each(value.func), each(value.args), each(value.keywords)]
        case type() | FunctionType():
            return ["name", _name(value)]
        case Enum():
            return ["member", _name(kind), value.name]
        case tuple():
            return ["record", _name(kind), *map(each, value)]
    name = _name(kind)
    names = [field.name for field in fields(value)] if is_dataclass(value) else vars(value)
    return ["object", name, {field: each(getattr(value, field)) for field in names}]


def _rebuilt(node: Any, arrays: memoryview) -> Any:
    if not isinstance(node, list):
        return node
    each = partial(_rebuilt, arrays=arrays)
    match node:
        case [tag, *items] if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(each, items))
        case ["dict", keys, values]:
            return dict(zip(map(each, keys), map(each, values), strict=True))
        case ["range", *bounds]:
            return range(*bounds)
        case ["path", name]:
            return Path(name)
        case ["file", name, version, content]:
            return _on_this_host(Path(name), version, each(content))
        case ["array", dtype, shape, start]:
            return np.frombuffer(arrays, dtype, int(np.prod(shape)), start).reshape(shape).copy()
        case ["tensor", array]:
            return torch.from_numpy(each(array)).clone()  # aligned as the leader's, to round alike
        case ["pickled", item]:
            return Pickled(pickle.dumps(each(item)))
        case ["partial", function, arguments, keywords]:
            return partial(each(function), *each(arguments), **each(keywords))
        case ["name", name]:
            return _named(name)
        case ["member", name, member]:
            return _named(name).__members__[member]
        case ["record", name, *items]:
            return tuple.__new__(_named(name), map(each, items))
        case ["object", name, attributes]:
            value = object.__new__(_named(name))
            for field, attribute in attributes.items():
                object.__setattr__(value, field, each(attribute))  # it may be frozen
            return value
    raise ValueError("the message is damaged")


def _on_this_host(path: Path, version: str, content: Any) -> Path:
    """The sender's scratch file, or a copy if it lies on another host."""
    if os.path.isfile(path):  # noqa: PTH113 (it never raises)
        return path
    digest = hashlib.sha256(version.encode(errors="replace")).hexdigest()
    copy = _folder_of_copies() / digest[:16] / path.name
    if content is not None:
        with reporting_scratch_faults():
            copy.parent.mkdir(exist_ok=True)
            content.tofile(copy)
    return copy


@cache
def _folder_of_copies() -> Path:
    atexit.register((stack := ExitStack()).close)
    return stack.enter_context(scratch_folder())


def _name(defined: Any) -> str:
    if not defined.__module__.startswith("rescore."):
        raise TypeError(f"ranks cannot exchange {defined}")
    return f"{defined.__module__}:{defined.__qualname__}"


def _named(name: str) -> Any:
    """Only what this package defines under that very name, and nothing that it imports."""
    module, _, path = name.partition(":")
    if module.startswith("rescore.") and "__" not in name:
        found = reduce(getattr, path.split("."), import_module(module))
        if isinstance(found, type | FunctionType) and _name(found) == name:
            return found
    raise TypeError(f"ranks cannot exchange {name}")
