"""What ranks exchange. Every rank makes the same calls in the same order.

Each rank computes the same loss from the same values, so a gradient is summed over the ranks only
where one value feeds each rank's own rows.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, distributed

from rescore.errors import InputError
from rescore.parallel.messages import decode, encode

Value = TypeVar("Value")

_STANDARD_OUTPUT = 1
_SENT_FILES = defaultdict[tuple[int, ...], set[str]](set)  # by the ranks that got them


class LostRankError(InputError):
    pass


@contextmanager
def exchanging() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LostRankError("another rank has failed, or cannot be reached") from error


@contextmanager
def connecting() -> Iterator[None]:
    """In some releases of torch, gloo greets on standard output, where the results go."""
    with exchanging(), Path(os.devnull).open("wb") as nowhere:
        output = os.dup(_STANDARD_OUTPUT)
        os.dup2(nowhere.fileno(), _STANDARD_OUTPUT)
        try:
            yield
        finally:
            os.dup2(output, _STANDARD_OUTPUT)
            os.close(output)


def summed(part: Tensor) -> Tensor:
    whole: Tensor = cast(Any, _Summed).apply(part)
    return whole


def feeding_all(value: Tensor) -> Tensor:
    """Marks a value that every rank has, as it goes into the rank's own rows."""
    marked: Tensor = cast(Any, _FeedingAll).apply(value)
    return marked


def join_softmax(targets: Tensor, normalisers: Tensor) -> tuple[Tensor, Tensor]:
    """Whole target logits and log-normalisers. A rank gives 0 for a target that it lacks."""
    top = _reduced(normalisers.detach(), distributed.ReduceOp.MAX)
    both = summed(torch.cat([targets, (normalisers - top).exp()]))
    return both[: len(targets)], top + both[len(targets) :].log()


def gathered(value: Value) -> list[Value]:
    """Each rank's value, on rank 0. The other ranks get an empty list."""
    if distributed.get_rank():
        send(value, 0)
        return []
    return [value, *map(received, range(1, distributed.get_world_size()))]


def send(value: Any, *ranks: int) -> None:
    message = torch.frombuffer(encode(value, _SENT_FILES[ranks]), dtype=torch.uint8)
    with exchanging():
        for rank in ranks:
            distributed.send(torch.tensor([len(message)]), rank)
            distributed.send(message, rank)


def received(rank: int) -> Any:
    with exchanging():
        distributed.recv(size := torch.tensor([0]), rank)
        distributed.recv(message := torch.empty(int(size), dtype=torch.uint8), rank)
    return decode(message.numpy().data)


def _reduced(part: Tensor, operation: Any = distributed.ReduceOp.SUM) -> Tensor:
    whole = part.clone(memory_format=torch.contiguous_format)
    with exchanging():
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
