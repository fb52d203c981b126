"""Gathers and scatters."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._form import Form, Value, require
from .registry import axis_of, lowers


def _from_the_front(g: Form, index: Value) -> Value:
    """ONNX counts a negative index from the end, where these operators must fail."""
    return g.select(index < 0, 2**31 - 1, index)


@lowers("embedding")
def _embedding(g: Form, rows: Value, index: Value, *for_gradients: Any) -> Value:
    return g.Gather(rows, _from_the_front(g, index))


@lowers("index_select")
def _index_select(g: Form, x: Value, dim: int, index: Value) -> Value:
    return g.Gather(x, g.Reshape(_from_the_front(g, index), [-1]), axis=axis_of(x, dim))


@lowers("gather")
def _gather(g: Form, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    require(index.rank == x.rank)
    return g.GatherElements(x, _from_the_front(g, index), axis=axis_of(x, dim))


@lowers("scatter.src scatter.value", "none")
@lowers("scatter_add", "add")
def _scatter(g: Form, reduction: str, x: Value, dim: int, index: Value, values: Any) -> Value:
    require(index.rank == x.rank and (reduction == "none" or x.dtype != torch.bool))
    if isinstance(values, Value):
        require(values.rank == x.rank)
        values = g.Slice(values, [0] * x.rank, index.shape)
    values = g.Expand(g.cast(values, x.dtype), index.shape)
    return g.ScatterElements(x, _from_the_front(g, index), values, axis=axis_of(x, dim), reduction=reduction)


def _indexed_axes(indices: Sequence[Value | None]) -> tuple[list[int], list[Value]]:
    given = [index for index in indices if index is not None]
    require(given and all(index.dtype in (torch.int32, torch.int64) for index in given))
    return [axis for axis, index in enumerate(indices) if index is not None], given


def _coordinates(g: Form, x: Value, indices: Sequence[Value | None]) -> tuple[list[int], Value, list[int]]:
    """The order that puts the indexed axes of x first, the indices for GatherND, and PyTorch's order of its result."""
    axes, given = _indexed_axes(indices)
    rank = max(index.rank for index in given)
    shape = g.Shape(functools.reduce(lambda a, b: g.Expand(a, g.Shape(b)), given))
    coordinates = g.Concat(*(g.Unsqueeze(g.Expand(g.cast(i, torch.int64), shape), [-1]) for i in given), axis=-1)
    rest = list(range(rank, rank + x.rank - len(axes)))
    place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    order = axes + [axis for axis in range(x.rank) if axis not in axes]
    return order, coordinates, [*rest[:place], *range(rank), *rest[place:]]


def _ordered(g: Form, x: Value, order: Sequence[int], undo: bool = False) -> Value:
    return g.Transpose(x, perm=sorted(order, key=order.__getitem__) if undo else order) if order else x


@lowers("index.Tensor")
def _index(g: Form, x: Value, indices: Sequence[Value | None]) -> Value:
    axes, given = _indexed_axes(indices)
    if len(axes) == 1:
        return g.Gather(x, given[0], axis=axes[0])
    order, coordinates, result_order = _coordinates(g, x, indices)
    return _ordered(g, g.GatherND(_ordered(g, x, order), coordinates), result_order)


@lowers("index_put")
def _index_put(g: Form, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False) -> Value:
    require(not accumulate or x.dtype != torch.bool)
    order, coordinates, result_order = _coordinates(g, x, indices)
    require(values.rank <= len(result_order))
    x = _ordered(g, x, order)
    shape = g.Shape(_ordered(g, g.GatherND(x, coordinates), result_order))
    values = _ordered(g, g.Expand(g.cast(values, x.dtype), shape), result_order, undo=True)
    return _ordered(g, g.ScatterND(x, coordinates, values, reduction="add" if accumulate else "none"), order, undo=True)
