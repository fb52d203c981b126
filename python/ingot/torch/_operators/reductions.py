"""Reductions and normalisations."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._form import Form, Value, is_surely, require
from .registry import Results, axis_of, lowers, real, table


def _axes(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    require(x.rank)
    return [dim % x.rank for dim in ([dims] if isinstance(dims, int) else dims or range(x.rank))]


def _reduce(g: Form, name: str, x: Value, dims: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    require(name != "Sum" or g.result.dtype != torch.bool)
    return g.node(f"Reduce{name}", g.wide(x), _axes(x, dims), keepdims=int(keepdim))


table(_reduce, {"sum sum.dim_IntList": "Sum", "mean mean.dim": "Mean", "prod prod.dim_int": "Prod"})
table(_reduce, {"amax max": "Max", "amin min": "Min"})


@lowers("any any.dim any.dims", "Max")
@lowers("all all.dim all.dims", "Min")
def _quantify(g: Form, name: str, x: Value, dims: Any = None, keepdim: bool = False) -> Value:
    require(dims != [])
    return g.node(f"Reduce{name}", g.wide(x, torch.bool), _axes(x, dims), keepdims=int(keepdim))


@lowers("argmax", "Max")
@lowers("argmin", "Min")
def _place(g: Form, name: str, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    y = g.wide(x, x.dtype)
    place = g.node(f"Arg{name}", g.Reshape(y, [-1])) if dim is None else g.node(f"Arg{name}", y, axis=axis_of(x, dim))
    return g.reshape(place, g.result.shape)


@lowers("max.dim", "Max")
@lowers("min.dim", "Min")
def _extreme(g: Form, name: str, x: Value, dim: int, keepdim: bool = False) -> Results:
    return _reduce(g, name, x, dim, keepdim), _place(g, name, x, dim, keepdim)


@lowers("var.correction")
def _variance(g: Form, x: Value, dims: Any = None, correction: Any = None, keepdim: bool = False) -> Value:
    y, axes = real(g, x), _axes(x, dims)
    centred, count = y - g.ReduceMean(y, axes), g.wide(math.prod(x.shape[axis] for axis in axes))
    freedom = g.Max(count - (1 if correction is None else correction), g.wide(0))
    return g.ReduceSum(centred * centred, axes, keepdims=int(keepdim)) / freedom


@lowers("cumsum")
def _running_sum(g: Form, x: Value, dim: int, dtype: Any = None) -> Value:
    return g.CumSum(g.wide(x), axis_of(x, dim))


@lowers("_softmax", "Softmax")
@lowers("_log_softmax", "LogSoftmax")
def _softmax(g: Form, name: str, x: Value, dim: int, half_to_float: bool) -> Value:
    return g.node(name, g.wide(x), axis=axis_of(x, dim))


def _affine(g: Form, weight: Value | None, bias: Value | None, shape: Sequence[Any]) -> list[Value]:
    return [real(g, x) if x else g.Expand(g.wide(default), shape) for x, default in ((weight, 1), (bias, 0))]


@lowers("native_layer_norm")
def _layer_norm(g: Form, x: Value, shape: Sequence[Any], weight: Any, bias: Any, epsilon: float) -> Results:
    require(not all(is_surely(size, 1) for size in shape))  # A driver may take x - x for zero, even if x is NaN.
    affine = _affine(g, weight, bias, shape)
    return g.LayerNormalization(real(g, x), *affine, axis=-len(shape), epsilon=float(epsilon)), None, None


@lowers("native_group_norm")
def _group_norm(g: Form, x: Value, weight: Any, bias: Any, *sizes: Any) -> Results:
    batch, channels, area, groups, epsilon = sizes
    y, affine = (
        g.reshape(real(g, x), [batch, channels, area]) if x.rank < 3 else real(g, x),
        _affine(g, weight, bias, [channels]),
    )
    return (
        g.reshape(g.GroupNormalization(y, *affine, num_groups=int(groups), epsilon=float(epsilon)), x.shape),
        None,
        None,
    )


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(g: Form, x: Value, weight: Any, bias: Any, mean: Value, variance: Value, *numbers: float) -> Results:
    affine, statistics = _affine(g, weight, bias, x.shape[1:2]), (real(g, mean), real(g, variance))
    return g.BatchNormalization(real(g, x), *affine, *statistics, epsilon=float(numbers[-1])), None, None


@lowers("_native_batch_norm_legit.no_stats")
def _instance_norm(g: Form, x: Value, weight: Any, bias: Any, training: bool, *numbers: float) -> Results:
    require(training and x.rank > 2 and is_surely(x.shape[0], 1))
    affine = _affine(g, weight, bias, x.shape[1:2])
    return g.InstanceNormalization(real(g, x), *affine, epsilon=float(numbers[-1])), None, None
