"""Pooling and resampling."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch

from .._form import Form, Value, is_surely, plain, require
from .registry import Results, lowers, per_axis, real


def _pool(g: Form, name: str, count: int, x: Value, size: Any, stride: Any, padding: Any, **named: Any) -> Value:
    y = g.Unsqueeze(real(g, x), [0]) if x.rank == count + 1 else real(g, x)
    named |= {"kernel_shape": per_axis(size, count), "strides": per_axis(stride or size, count)}
    return g.reshape(g.node(name, y, pads=per_axis(padding, count) * 2, **named), g.result.shape)


@lowers("max_pool2d_with_indices", 2)
@lowers("max_pool3d_with_indices", 3)
def _max_pool(
    g: Form, count: int, x: Value, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> Results:
    return _pool(
        g, "MaxPool", count, x, size, stride, padding, dilations=per_axis(dilation, count), ceil_mode=int(ceil)
    ), None


@lowers("avg_pool2d", 2)
@lowers("avg_pool3d", 3)
def _average_pool(
    g: Form,
    count: int,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    count_pads: bool = True,
    divisor: int | None = None,
) -> Value:
    require(divisor is None)
    return _pool(
        g, "AveragePool", count, x, size, stride, padding, ceil_mode=int(ceil), count_include_pad=int(count_pads)
    )


def _adaptive_pool(g: Form, name: str, x: Value, sizes: Sequence[Any]) -> Value:
    """Axis by axis: gathers each window, as wide as the widest, and reduces the taps that belong to it."""
    y = real(g, x)
    for axis, count in enumerate(sizes, x.rank - len(sizes)):
        length = plain(x.shape[axis])
        if type(length) is type(plain(count)) is int and length % count == 0:
            shape = [*g.result.shape[: axis + 1], length // count, *x.shape[axis + 1 :]]
            y = g.node(f"Reduce{name}", g.reshape(y, shape), [axis + 1], keepdims=0)
            continue
        places = g.Unsqueeze(g.Range(0, count, 1), [1]) * length
        starts, ends = places / count, (places + length + count - 1) / count
        taps = starts + g.Range(0, g.cast(length, torch.int64) / count + 2, 1)
        windows = g.Gather(y, g.Min(taps, ends - 1), axis=axis)
        if name == "Max":
            y = g.ReduceMax(windows, [axis + 1], keepdims=0)
            continue
        later = [1] * (x.rank - 1 - axis)
        windows = g.select(g.reshape(taps < ends, [count, -1, *later]), windows, 0)
        y = g.ReduceSum(windows, [axis + 1], keepdims=0) / g.reshape(ends - starts, [count, *later])
    return y


lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d", "Mean")(_adaptive_pool)
lowers("adaptive_max_pool2d adaptive_max_pool3d")(lambda g, x, sizes: (_adaptive_pool(g, "Max", x, sizes), None))


def _step(g: Form, length: Any, count: Any, scale: Any) -> Value:
    """From one result to the next, in elements of the input."""
    if not scale:
        return g.Div(g.wide(length), g.wide(count))
    # At these sizes, some of PyTorch's kernels ignore the scale and others do not.
    require(float(scale) in (1, 2) or (count != length and count != 2 * length))
    return g.wide(1 / float(scale))


@lowers("upsample_nearest1d upsample_nearest2d upsample_nearest3d", 0)
@lowers("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", 0.5)
def _nearest(g: Form, offset: float, x: Value, sizes: Sequence[Any], *scales: Any) -> Value:
    y = real(g, x)
    for axis, (count, scale) in enumerate(itertools.zip_longest(sizes, scales), 2):
        # A power of two rounds nowhere, and repeating each element is a view.
        factor = next((k for k in (1, 2, 4, 8) if is_surely(count - k * x.shape[axis], 0)), None)
        if factor and (not scale or scale == factor):
            y = g.Expand(g.Unsqueeze(y, [axis + 1]), [factor, *[1] * (x.rank - 1 - axis)])
            y = g.reshape(y, [*g.result.shape[: axis + 1], *x.shape[axis + 1 :]])
            continue
        places = (g.wide(g.Range(0, count, 1)) + offset) * _step(g, x.shape[axis], count, scale)
        y = g.Gather(y, g.Min(g.cast(places, torch.int64), x.shape[axis] - 1), axis=axis)
    return y


def _cubic_weights(t: Value, rest: Value) -> list[tuple[Any, Value]]:
    def near(x: Value) -> Value:
        return (x * 1.25 - 2.25) * x * x + 1

    def far(x: Value) -> Value:
        return ((x * -0.75 + 3.75) * x - 6) * x + 3

    return [(-1, far(t + 1)), (0, near(t)), (1, near(rest)), (2, far(rest + 1))]


@lowers("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", False)
@lowers("upsample_bicubic2d", True)
def _interpolate(g: Form, cubic: bool, x: Value, sizes: Sequence[Any], align_corners: bool, *scales: Any) -> Value:
    y = real(g, x)
    for axis, (count, scale) in enumerate(itertools.zip_longest(sizes, scales), 2):
        length, places = x.shape[axis], g.wide(g.Range(0, count, 1))
        if align_corners:
            places = places * (g.wide(length - 1) / g.Max(count - 1, 1))
        else:
            places = (places + 0.5) * _step(g, length, count, scale) - 0.5
        places = places if cubic else g.Max(places, g.wide(0))
        first = g.Min(g.cast(g.Floor(places), torch.int64), length - 1)
        t = g.reshape(g.Min(places - first, g.wide(1)), [count, *[1] * (x.rank - 1 - axis)])
        # Where the size stays, PyTorch's second tap is the same element, so that no NaN spreads.
        second = g.cast(g.Not(g.Equal(length, count)), torch.int64)
        weights = _cubic_weights(t, g.wide(1) - t) if cubic else [(0, g.wide(1) - t), (second, t)]
        taps = (g.Gather(y, g.Clip(first + i, 0, length - 1), axis=axis) * weight for i, weight in weights)
        y = functools.reduce(g.Add, taps)
    return y


@lowers("grid_sampler_2d")
def _grid_sample(g: Form, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    # Eager rounds coordinates to a narrower type, and its other paddings leave out taps that ONNX weighs with zero.
    require(mode == padding == 0 and x.dtype == torch.float32)
    return g.GridSample(x, grid, mode="linear", align_corners=int(align_corners))
