"""Views, copies and new tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from .._form import Form, Value, is_surely, require
from .registry import axis_of, lowers

_END = 2**63 - 1


@lowers("alias detach clone lift_fresh_copy _to_copy convert_element_type")
def _same(g: Form, x: Value, *layout: Any, **named: Any) -> Value:
    return x


@lowers("view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze")
def _reshape(g: Form, x: Value, *sizes: Any) -> Value:
    return g.reshape(x, g.result.shape)


@lowers("expand scalar_tensor")
def _expand(g: Form, x: Any, *sizes: Any, **layout: Any) -> Value:
    return g.Expand(g.cast(x, g.result.dtype), g.result.shape)


@lowers("full full_like copy")
def _fill(g: Form, like: Any, x: Any, *non_blocking: Any, **layout: Any) -> Value:
    return g.Expand(g.cast(x, g.result.dtype), g.result.shape)


@lowers("arange.start arange.start_step")
def _range(g: Form, start: Any, end: Any, step: Any = 1, **layout: Any) -> Value:
    # PyTorch computes in float64, so float32 will do only for whole numbers.
    require(all(isinstance(n, int | torch.SymInt) or (type(n) is float and n.is_integer()) for n in (start, step)))
    return g.Add(g.Range(0, g.result.shape[0], 1) * step, start)


lowers("arange", 0)(_range)


@lowers("permute")
def _permute(g: Form, x: Value, dims: Sequence[int]) -> Value:
    return g.Transpose(x, perm=[dim % x.rank for dim in dims]) if x.rank else x


@lowers("t transpose.int")
def _transpose(g: Form, x: Value, first: int = 0, second: int = -1) -> Any:
    dims, first, second = list(range(x.rank)), axis_of(x, first), axis_of(x, second)
    dims[first], dims[second] = second, first
    return _permute(g, x, dims)


@lowers("slice.Tensor")
def _slice(g: Form, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Value:
    return g.Slice(x, [0 if start is None else start], [_END if end is None else end], [dim], [step])


@lowers("select.int")
def _select(g: Form, x: Value, dim: int, index: Any) -> Value:
    return g.Squeeze(g.Slice(g.Slice(x, [index], [_END], [dim]), [0], [1], [dim]), [dim])


@lowers("slice_scatter")
def _slice_scatter(
    g: Form, x: Value, part: Value, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Value:
    require(is_surely(step, 1))
    dim = axis_of(x, dim)
    before = g.Slice(x, [0], [0 if start is None else start], [dim])
    after = g.Slice(x, g.Shape(before, start=dim, end=dim + 1) + [part.shape[dim]], [_END], [dim])  # noqa: RUF005
    return g.Concat(before, g.cast(part, x.dtype), after, axis=dim)


@lowers("cat")
def _concatenate(g: Form, parts: Sequence[Value], dim: int = 0) -> Value:
    return g.Concat(*(g.cast(x, g.result.dtype) for x in parts if x.rank == g.result.ndim), axis=dim)


@lowers("repeat")
def _repeat(g: Form, x: Value, repeats: Sequence[Any]) -> Value:
    require(repeats)
    return g.Tile(g.reshape(x, [1] * (len(repeats) - x.rank) + x.shape), repeats)


@lowers("flip")
def _flip(g: Form, x: Value, dims: Sequence[int]) -> Value:
    return g.Slice(x, [-1] * len(dims), [-_END] * len(dims), dims, [-1] * len(dims)) if dims and x.rank else x


@lowers("constant_pad_nd", "constant")
@lowers("reflection_pad1d reflection_pad2d reflection_pad3d", "reflect")
@lowers("replication_pad1d replication_pad2d replication_pad3d", "edge")
def _pad(g: Form, mode: str, x: Value, pads: Sequence[Any], value: Any = 0) -> Value:
    require(pads and (mode == "constant" or all(pad >= 0 for pad in pads)))
    axes = [-1 - i for i in range(len(pads) // 2)]
    return g.Pad(x, [*pads[::2], *pads[1::2]], g.cast(value, x.dtype), axes, mode=mode)


@lowers("tril", 0)
@lowers("triu", 1)
def _triangle(g: Form, upper: int, x: Value, diagonal: Any = 0) -> Value:
    return g.Trilu(x, diagonal, upper=upper)
