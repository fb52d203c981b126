"""The allow-list: ATen operators with an ONNX form, which tests/integration/test_pytorch_operators.py checks.

A function takes a Form and the operator's arguments. It gives the result, or a tuple in which None is a result that it
cannot give. Results are cast to their types afterwards.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._form import SYMBOLIC, Form, Value, is_surely, plain, require

Lowering = Callable[..., Any]
Results = tuple[Value | None, ...]
OPERATORS: dict[str, Lowering] = {}
_END = 2**63 - 1


def _lowers(overloads: str, *leading: Any) -> Callable[[Lowering], Lowering]:
    """`leading` are arguments that come before the operator's own."""

    def register(function: Lowering) -> Lowering:
        for name in overloads.split():
            OPERATORS[name if "." in name else f"{name}.default"] = lambda g, *a, **k: function(g, *leading, *a, **k)
        return function

    return register


def _table(function: Lowering, rows: dict[str, Any]) -> None:
    for overloads, argument in rows.items():
        _lowers(overloads, argument)(function)


def _axis(x: Value, dim: int) -> int:
    require(x.rank)
    return dim % x.rank


def _real(g: Form, x: Value) -> Value:
    require(x.dtype.is_floating_point)
    return g.wide(x, x.dtype)


# Elementwise


def _function(g: Form, name: str, x: Value) -> Value:
    rounds_an_integer = name in ("Ceil", "Floor", "Round") and not x.dtype.is_floating_point
    return x if rounds_an_integer else g.node(name, g.wide(x))


_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Mish Neg Reciprocal
    Relu Round Sigmoid Sin Sinh Sqrt Tan Tanh HardSwish"""
_table(_function, {name.lower(): name for name in _SAME_NAME.split()})


def _formula(g: Form, formula: Lowering, *operands: Any, **named: Any) -> Any:
    return formula(g, *map(g.wide, operands), **named)


def _times(x: Value, factor: Any) -> Value:
    return x if is_surely(factor, 1) else x * factor


_table(
    _formula,
    {
        "add.Tensor add.Scalar": lambda g, x, y, z=1, *, alpha=None: x + _times(y, alpha if alpha is not None else z),
        "sub.Tensor sub.Scalar": lambda g, x, y, z=1, *, alpha=None: x - _times(y, alpha if alpha is not None else z),
        "rsub.Tensor rsub.Scalar": lambda g, x, y, z=1, *, alpha=None: y - _times(x, alpha if alpha is not None else z),
        "mul.Tensor mul.Scalar": lambda g, x, y: x * y,
        "div.Tensor div.Scalar": lambda g, x, y: x / y,
        "maximum clamp_min clamp_min.Tensor": lambda g, x, y: g.Max(x, y),
        "minimum clamp_max clamp_max.Tensor": lambda g, x, y: g.Min(x, y),
        "hardtanh": lambda g, x, low=-1, high=1: g.Min(g.Max(x, g.wide(low)), g.wide(high)),
        "sign sgn": lambda g, x: g.wide(x > 0) - g.wide(x < 0) if g.result.dtype != torch.bool else x,
        "rsqrt": lambda g, x: g.Reciprocal(g.Sqrt(x)),
        "log2": lambda g, x: g.Log(x) * (1 / math.log(2)),
        "log10": lambda g, x: g.Log(x) * (1 / math.log(10)),
        "exp2": lambda g, x: g.Pow(g.wide(2), x),
        "trunc": lambda g, x: g.select(x < 0, g.Ceil(x), g.Floor(x)) if x.dtype.is_floating_point else x,
        "silu": lambda g, x: x * g.Sigmoid(x),
        "gelu": lambda g, x, approximate="none": g.Gelu(x, approximate=approximate),
        "hardsigmoid": lambda g, x: g.HardSigmoid(x, alpha=1 / 6, beta=0.5),
        "leaky_relu": lambda g, x, slope=0.01: g.select(x > 0, x, x * slope),
        "elu": lambda g, x, alpha=1, scale=1, inner=1: _times(
            g.select(x > 0, x, _times(g.Expm1(_times(x, inner)), alpha)), scale
        ),
        "celu": lambda g, x, alpha=1.0: g.select(x > 0, x, g.Expm1(x / alpha) * alpha),
        "softplus": lambda g, x, beta=1, limit=20: g.select(x * beta > limit, x, g.Softplus(x * beta) / beta),
    },
)


@_lowers("clamp clamp.Tensor")
def _clamp(g: Form, x: Value, low: Any = None, high: Any = None) -> Value:
    y = g.wide(x) if low is None else g.Max(g.wide(x), g.wide(low))
    return y if high is None else g.Min(y, g.wide(high))


@_lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(g: Form, x: Any, y: Any) -> Value:
    require(g.result.dtype.is_floating_point or (type(y) is int and y >= 0))
    if type(y) is float and abs(y) == 0.5:  # as in PyTorch, which differs from a power at -inf
        return g.Sqrt(g.wide(x)) if y > 0 else g.Reciprocal(g.Sqrt(g.wide(x)))
    return g.Pow(g.wide(x), g.wide(y))


def _integer_operands(g: Form, x: Value, y: Any) -> tuple[Value, Value]:
    """A quotient of reals may round to the other side of an integer, and a divisor of zero has to raise an error."""
    require(not g.result.dtype.is_floating_point and not isinstance(y, Value) and y != 0)
    return g.wide(x), g.wide(y)


@_lowers("remainder.Scalar", 0)
@_lowers("fmod.Scalar", 1)
def _remainder(g: Form, fmod: int, x: Value, y: Any) -> Value:
    return g.Mod(*_integer_operands(g, x, y), fmod=fmod)


@_lowers("floor_divide div.Tensor_mode div.Scalar_mode")
def _quotient(g: Form, x: Value, y: Any, rounding_mode: str | None = "floor") -> Value:
    if rounding_mode is None:
        return g.wide(x) / g.wide(y)
    a, b = _integer_operands(g, x, y)
    return a / b if rounding_mode == "trunc" else a / b - g.Not(g.Equal(g.Mod(a, b), g.Mod(a, b, fmod=1)))


def _compare(g: Form, name: str, x: Value, y: Any) -> Value:
    def example(operand: Any) -> Any:
        if isinstance(operand, Value):
            return torch.empty([1] * bool(operand.rank), dtype=operand.dtype, device="meta")
        return operand.node.pytype() if isinstance(operand, SYMBOLIC) else operand

    dtype = torch.result_type(example(x), example(y))
    x, y = (g.wide(g.cast(operand, dtype), dtype) for operand in (x, y))
    return g.Not(g.Equal(x, y)) if name == "NotEqual" else g.node(name, x, y)


_ORDERS = {"eq": "Equal", "ne": "NotEqual", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_table(_compare, {f"{name}.Tensor {name}.Scalar": order for name, order in _ORDERS.items()})


def _logical(g: Form, name: str, *operands: Any) -> Value:
    dtype = g.result.dtype
    return g.node(name if dtype == torch.bool else f"Bitwise{name}", *(g.cast(x, dtype) for x in operands))


_table(_logical, {f"logical_{n} bitwise_{n}.Tensor bitwise_{n}.Scalar": n.title() for n in ("and", "or", "xor")})
_table(_logical, {"logical_not bitwise_not": "Not"})
_table(lambda g, name, x: g.node(name, g.cast(x, torch.float32)), {"isnan": "IsNaN", "isinf": "IsInf"})


@_lowers("where.self")
def _where(g: Form, condition: Value, x: Value, y: Value) -> Value:
    return g.Where(g.cast(condition, torch.bool), g.cast(x, g.result.dtype), g.cast(y, g.result.dtype))


# Shapes


@_lowers("alias detach clone lift_fresh_copy _to_copy convert_element_type")
def _same(g: Form, x: Value, *layout: Any, **named: Any) -> Value:
    return x


@_lowers("view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze")
def _reshape(g: Form, x: Value, *sizes: Any) -> Value:
    return g.reshape(x, g.result.shape)


@_lowers("expand scalar_tensor")
def _expand(g: Form, x: Any, *sizes: Any, **layout: Any) -> Value:
    return g.Expand(g.cast(x, g.result.dtype), g.result.shape)


@_lowers("full full_like copy")
def _fill(g: Form, like: Any, x: Any, *non_blocking: Any, **layout: Any) -> Value:
    return g.Expand(g.cast(x, g.result.dtype), g.result.shape)


@_lowers("arange.start arange.start_step")
def _range(g: Form, start: Any, end: Any, step: Any = 1, **layout: Any) -> Value:
    # PyTorch computes in float64, so float32 will do only for whole numbers.
    require(all(isinstance(n, int | torch.SymInt) or (type(n) is float and n.is_integer()) for n in (start, step)))
    return g.Add(g.Range(0, g.result.shape[0], 1) * step, start)


_lowers("arange", 0)(_range)


@_lowers("permute")
def _permute(g: Form, x: Value, dims: Sequence[int]) -> Value:
    return g.Transpose(x, perm=[dim % x.rank for dim in dims]) if x.rank else x


@_lowers("t transpose.int")
def _transpose(g: Form, x: Value, first: int = 0, second: int = -1) -> Any:
    dims, first, second = list(range(x.rank)), _axis(x, first), _axis(x, second)
    dims[first], dims[second] = second, first
    return _permute(g, x, dims)


@_lowers("slice.Tensor")
def _slice(g: Form, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Value:
    return g.Slice(x, [0 if start is None else start], [_END if end is None else end], [dim], [step])


@_lowers("select.int")
def _select(g: Form, x: Value, dim: int, index: Any) -> Value:
    return g.Squeeze(g.Slice(g.Slice(x, [index], [_END], [dim]), [0], [1], [dim]), [dim])


@_lowers("slice_scatter")
def _slice_scatter(
    g: Form, x: Value, part: Value, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Value:
    require(is_surely(step, 1))
    dim = _axis(x, dim)
    before = g.Slice(x, [0], [0 if start is None else start], [dim])
    after = g.Slice(x, g.Shape(before, start=dim, end=dim + 1) + [part.shape[dim]], [_END], [dim])  # noqa: RUF005
    return g.Concat(before, g.cast(part, x.dtype), after, axis=dim)


@_lowers("cat")
def _concatenate(g: Form, parts: Sequence[Value], dim: int = 0) -> Value:
    return g.Concat(*(g.cast(x, g.result.dtype) for x in parts if x.rank == g.result.ndim), axis=dim)


@_lowers("repeat")
def _repeat(g: Form, x: Value, repeats: Sequence[Any]) -> Value:
    require(repeats)
    return g.Tile(g.reshape(x, [1] * (len(repeats) - x.rank) + x.shape), repeats)


@_lowers("flip")
def _flip(g: Form, x: Value, dims: Sequence[int]) -> Value:
    return g.Slice(x, [-1] * len(dims), [-_END] * len(dims), dims, [-1] * len(dims)) if dims and x.rank else x


@_lowers("constant_pad_nd", "constant")
@_lowers("reflection_pad1d reflection_pad2d reflection_pad3d", "reflect")
@_lowers("replication_pad1d replication_pad2d replication_pad3d", "edge")
def _pad(g: Form, mode: str, x: Value, pads: Sequence[Any], value: Any = 0) -> Value:
    require(pads and (mode == "constant" or all(pad >= 0 for pad in pads)))
    axes = [-1 - i for i in range(len(pads) // 2)]
    return g.Pad(x, [*pads[::2], *pads[1::2]], g.cast(value, x.dtype), axes, mode=mode)


@_lowers("tril", 0)
@_lowers("triu", 1)
def _triangle(g: Form, upper: int, x: Value, diagonal: Any = 0) -> Value:
    return g.Trilu(x, diagonal, upper=upper)


# Indices


def _from_the_front(g: Form, index: Value) -> Value:
    """ONNX counts a negative index from the end, where these operators must fail."""
    return g.select(index < 0, 2**31 - 1, index)


@_lowers("embedding")
def _embedding(g: Form, table: Value, index: Value, *for_gradients: Any) -> Value:
    return g.Gather(table, _from_the_front(g, index))


@_lowers("index_select")
def _index_select(g: Form, x: Value, dim: int, index: Value) -> Value:
    return g.Gather(x, g.Reshape(_from_the_front(g, index), [-1]), axis=_axis(x, dim))


@_lowers("gather")
def _gather(g: Form, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    require(index.rank == x.rank)
    return g.GatherElements(x, _from_the_front(g, index), axis=_axis(x, dim))


@_lowers("scatter.src scatter.value", "none")
@_lowers("scatter_add", "add")
def _scatter(g: Form, reduction: str, x: Value, dim: int, index: Value, values: Any) -> Value:
    require(index.rank == x.rank and (reduction == "none" or x.dtype != torch.bool))
    if isinstance(values, Value):
        require(values.rank == x.rank)
        values = g.Slice(values, [0] * x.rank, index.shape)
    values = g.Expand(g.cast(values, x.dtype), index.shape)
    return g.ScatterElements(x, _from_the_front(g, index), values, axis=_axis(x, dim), reduction=reduction)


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


@_lowers("index.Tensor _unsafe_index.Tensor")
def _index(g: Form, x: Value, indices: Sequence[Value | None]) -> Value:
    axes, given = _indexed_axes(indices)
    # Index i varies along axis i of their common shape alone, as in resampling, so each is a gather of its own.
    is_grid = axes[-1] - axes[0] < len(axes) == max(index.rank for index in given) and all(
        is_surely(size, 1) or len(axes) - index.rank + axis == i
        for i, index in enumerate(given)
        for axis, size in enumerate(index.shape)
    )
    if is_grid or len(axes) == 1:
        for axis, index in zip(axes, given, strict=True):
            x = g.Gather(x, g.Reshape(index, [-1]) if is_grid else index, axis=axis)
        return x
    order, coordinates, result_order = _coordinates(g, x, indices)
    return _ordered(g, g.GatherND(_ordered(g, x, order), coordinates), result_order)


@_lowers("index_put")
def _index_put(g: Form, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False) -> Value:
    require(not accumulate or x.dtype != torch.bool)
    order, coordinates, result_order = _coordinates(g, x, indices)
    require(values.rank <= len(result_order))
    x = _ordered(g, x, order)
    shape = g.Shape(_ordered(g, g.GatherND(x, coordinates), result_order))
    values = _ordered(g, g.Expand(g.cast(values, x.dtype), shape), result_order, undo=True)
    return _ordered(g, g.ScatterND(x, coordinates, values, reduction="add" if accumulate else "none"), order, undo=True)


# Reductions


def _axes(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    require(x.rank)
    return [dim % x.rank for dim in ([dims] if isinstance(dims, int) else dims or range(x.rank))]


def _reduce(g: Form, name: str, x: Value, dims: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    require(name != "Sum" or g.result.dtype != torch.bool)
    return g.node(f"Reduce{name}", g.wide(x), _axes(x, dims), keepdims=int(keepdim))


_table(_reduce, {"sum sum.dim_IntList": "Sum", "mean mean.dim": "Mean", "prod prod.dim_int": "Prod"})
_table(_reduce, {"amax max": "Max", "amin min": "Min"})


@_lowers("any any.dim any.dims", "Max")
@_lowers("all all.dim all.dims", "Min")
def _quantify(g: Form, name: str, x: Value, dims: Any = None, keepdim: bool = False) -> Value:
    require(dims != [])
    return g.node(f"Reduce{name}", g.wide(x, torch.bool), _axes(x, dims), keepdims=int(keepdim))


@_lowers("argmax", "Max")
@_lowers("argmin", "Min")
def _place(g: Form, name: str, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    y = g.wide(x, x.dtype)
    place = g.node(f"Arg{name}", g.Reshape(y, [-1])) if dim is None else g.node(f"Arg{name}", y, axis=_axis(x, dim))
    return g.reshape(place, g.result.shape)


@_lowers("max.dim", "Max")
@_lowers("min.dim", "Min")
def _extreme(g: Form, name: str, x: Value, dim: int, keepdim: bool = False) -> Results:
    return _reduce(g, name, x, dim, keepdim), _place(g, name, x, dim, keepdim)


@_lowers("var.correction")
def _variance(g: Form, x: Value, dims: Any = None, correction: Any = None, keepdim: bool = False) -> Value:
    y, axes = _real(g, x), _axes(x, dims)
    centred, count = y - g.ReduceMean(y, axes), g.wide(math.prod(x.shape[axis] for axis in axes))
    freedom = g.Max(count - (1 if correction is None else correction), g.wide(0))
    return g.ReduceSum(centred * centred, axes, keepdims=int(keepdim)) / freedom


@_lowers("cumsum")
def _running_sum(g: Form, x: Value, dim: int, dtype: Any = None) -> Value:
    return g.CumSum(g.wide(x), _axis(x, dim))


@_lowers("_softmax", "Softmax")
@_lowers("_log_softmax", "LogSoftmax")
def _softmax(g: Form, name: str, x: Value, dim: int, half_to_float: bool) -> Value:
    return g.node(name, g.wide(x), axis=_axis(x, dim))


# Normalisations


def _affine(g: Form, weight: Value | None, bias: Value | None, shape: Sequence[Any]) -> list[Value]:
    return [_real(g, x) if x else g.Expand(g.wide(default), shape) for x, default in ((weight, 1), (bias, 0))]


@_lowers("native_layer_norm")
def _layer_norm(g: Form, x: Value, shape: Sequence[Any], weight: Any, bias: Any, epsilon: float) -> Results:
    require(not all(is_surely(size, 1) for size in shape))  # A driver may take x - x for zero, even if x is NaN.
    affine = _affine(g, weight, bias, shape)
    return g.LayerNormalization(_real(g, x), *affine, axis=-len(shape), epsilon=float(epsilon)), None, None


@_lowers("native_group_norm")
def _group_norm(g: Form, x: Value, weight: Any, bias: Any, *sizes: Any) -> Results:
    batch, channels, area, groups, epsilon = sizes
    y, affine = (
        g.reshape(_real(g, x), [batch, channels, area]) if x.rank < 3 else _real(g, x),
        _affine(g, weight, bias, [channels]),
    )
    return (
        g.reshape(g.GroupNormalization(y, *affine, num_groups=int(groups), epsilon=float(epsilon)), x.shape),
        None,
        None,
    )


@_lowers("_native_batch_norm_legit_no_training")
def _batch_norm(g: Form, x: Value, weight: Any, bias: Any, mean: Value, variance: Value, *numbers: float) -> Results:
    affine, statistics = _affine(g, weight, bias, x.shape[1:2]), (_real(g, mean), _real(g, variance))
    return g.BatchNormalization(_real(g, x), *affine, *statistics, epsilon=float(numbers[-1])), None, None


@_lowers("_native_batch_norm_legit.no_stats")
def _instance_norm(g: Form, x: Value, weight: Any, bias: Any, training: bool, *numbers: float) -> Results:
    require(training and x.rank > 2 and is_surely(x.shape[0], 1))
    affine = _affine(g, weight, bias, x.shape[1:2])
    return g.InstanceNormalization(_real(g, x), *affine, epsilon=float(numbers[-1])), None, None


# Products and windows


@_lowers("mm bmm")
def _product(g: Form, x: Value, y: Value) -> Value:
    require(x.dtype.is_floating_point)
    return g.MatMul(x, y)


@_lowers("addmm")
def _product_and_sum(g: Form, bias: Value, x: Value, y: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    require(x.dtype.is_floating_point)
    return g.Gemm(x, y, None if beta == 0 else bias, alpha=float(alpha), beta=float(beta))


def _each(values: Any, count: int) -> list[int]:
    numbers = [int(n) for n in (values if isinstance(values, list | tuple) else [values])]
    return numbers * count if len(numbers) == 1 else numbers


@_lowers("convolution")
def _convolution(g: Form, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    *window, transposed, extra, groups = settings
    require(x.dtype.is_floating_point and x.rank == weight.rank)
    strides, pads, dilations, extra = (_each(values, x.rank - 2) for values in (*window, extra))
    named = {"strides": strides, "pads": pads * 2, "dilations": dilations, "group": int(groups)}
    return (
        g.ConvTranspose(x, weight, bias, output_padding=extra, **named)
        if transposed
        else g.Conv(x, weight, bias, **named)
    )


def _pool(g: Form, name: str, count: int, x: Value, size: Any, stride: Any, padding: Any, **named: Any) -> Value:
    y = g.Unsqueeze(_real(g, x), [0]) if x.rank == count + 1 else _real(g, x)
    named |= {"kernel_shape": _each(size, count), "strides": _each(stride or size, count)}
    return g.reshape(g.node(name, y, pads=_each(padding, count) * 2, **named), g.result.shape)


@_lowers("max_pool2d_with_indices", 2)
@_lowers("max_pool3d_with_indices", 3)
def _max_pool(
    g: Form, count: int, x: Value, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> Results:
    return _pool(
        g, "MaxPool", count, x, size, stride, padding, dilations=_each(dilation, count), ceil_mode=int(ceil)
    ), None


@_lowers("avg_pool2d", 2)
@_lowers("avg_pool3d", 3)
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
    y = _real(g, x)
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


_lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d", "Mean")(_adaptive_pool)
_lowers("adaptive_max_pool2d adaptive_max_pool3d")(lambda g, x, sizes: (_adaptive_pool(g, "Max", x, sizes), None))


def _step(g: Form, length: Any, count: Any, scale: Any) -> Value:
    """From one result to the next, in elements of the input."""
    if not scale:
        return g.wide(length) / count
    # At these sizes, some of PyTorch's kernels ignore the scale and others do not.
    require(float(scale) in (1, 2) or (count != length and count != 2 * length))
    return g.wide(1 / float(scale))


@_lowers("upsample_nearest1d upsample_nearest2d upsample_nearest3d", 0)
@_lowers("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", 0.5)
def _nearest(g: Form, offset: float, x: Value, sizes: Sequence[Any], *scales: Any) -> Value:
    y = _real(g, x)
    for axis, (count, scale) in enumerate(itertools.zip_longest(sizes, scales), 2):
        places = (g.wide(g.Range(0, count, 1)) + offset) * _step(g, x.shape[axis], count, scale)
        y = g.Gather(y, g.Min(g.cast(places, torch.int64), x.shape[axis] - 1), axis=axis)
    return y


def _cubic_weights(t: Value, rest: Value) -> list[tuple[Any, Value]]:
    def near(x: Value) -> Value:
        return (x * 1.25 - 2.25) * x * x + 1

    def far(x: Value) -> Value:
        return ((x * -0.75 + 3.75) * x - 6) * x + 3

    return [(-1, far(t + 1)), (0, near(t)), (1, near(rest)), (2, far(rest + 1))]


@_lowers("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", False)
@_lowers("upsample_bicubic2d", True)
def _interpolate(g: Form, cubic: bool, x: Value, sizes: Sequence[Any], align_corners: bool, *scales: Any) -> Value:
    y = _real(g, x)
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


@_lowers("grid_sampler_2d")
def _grid_sample(g: Form, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    # Eager rounds coordinates to a narrower type, and its other paddings leave out taps that ONNX weighs with zero.
    require(mode == padding == 0 and x.dtype == torch.float32)
    return g.GridSample(x, grid, mode="linear", align_corners=int(align_corners))


# Attention


@_lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    g: Form,
    q: Value,
    k: Value,
    v: Value,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Results:
    require(not dropout and (scale is None or scale > 0))
    mask = attn_mask and g.Expand(attn_mask, [1, 1, 1, k.shape[2]])
    return g.Attention(q, k, v, mask, is_causal=int(is_causal), scale=scale and float(scale)), None


@_lowers("_transformer_encoder_layer_fwd")
def _encoder_layer(g: Form, x: Value, width: int, heads: int, *arguments: Any) -> Value:
    use_gelu, norm_first, epsilon = arguments[4:7]
    packed, output, norm1, norm2, up, down = (arguments[i : i + 2] for i in (0, 2, 7, 9, 11, 13))
    mask, mask_type = (*arguments[15:], None, None)[:2]
    require(x.rank == 3 and (mask is None or mask_type in (1, 2)))

    def linear(y: Value, weight: Value, bias: Value) -> Value:
        return g.MatMul(y, g.Transpose(weight)) + bias

    def attend(y: Value) -> Value:
        y = g.Transpose(g.reshape(linear(y, *packed), [*x.shape[:2], 3, heads, width // heads]), perm=[2, 0, 3, 1, 4])
        q, k, v = (_select(g, y, 0, i) for i in range(3))
        if mask is None:
            y = g.Attention(q, k, v)
        else:  # Whatever is not zero hides a key, and a query that sees no key gives NaN.
            hidden = g.cast(g.Unsqueeze(mask, [1, 2]) if mask_type == 1 else mask, torch.bool)
            scores = g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])) * (width // heads) ** -0.5
            y = g.MatMul(g.Softmax(g.select(hidden, -math.inf, scores)), v)
        return linear(g.reshape(g.Transpose(y, perm=[0, 2, 1, 3]), x.shape), *output)

    def feed_forward(y: Value) -> Value:
        return linear(g.node("Gelu" if use_gelu else "Relu", linear(y, *up)), *down)

    y = x
    for block, affine in (attend, norm1), (feed_forward, norm2):
        if norm_first:
            y = y + block(g.LayerNormalization(y, *affine, epsilon=epsilon))
        else:
            y = g.LayerNormalization(y + block(y), *affine, epsilon=epsilon)
    return y
