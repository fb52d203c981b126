"""Evaluates a model in float64, with a bound for each element on what rounding can have done to it."""

import functools
import math
from typing import NamedTuple

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference import ReferenceEvaluator


class Arithmetic(NamedTuple):
    """What one operation may lose."""

    unit: float  # of its result, or of a product's operand
    floor: float  # among subnormal numbers
    curve: float  # in an activation's approximation


FP32 = Arithmetic(2**-23, 2**-126, 5e-7)
FP16 = Arithmetic(2**-11 + 2**-23, 2**-25, 4e-5)
SUM_ERROR = 1e-5  # of the terms' magnitudes

MOVES = {"Concat", "Expand", "Gather", "Identity", "Pad", "Reshape", "Slice", "Transpose", "Where"}
CURVES = {
    "Erf": np.vectorize(math.erf, otypes=[float]),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Tanh": np.tanh,
}


class Bounded(NamedTuple):
    value: np.ndarray
    error: np.ndarray


def windows(x, fill, kernel_shape, strides=None, dilations=None, pads=None):
    """[N, C, places..., taps...]"""
    n = len(kernel_shape)
    strides, dilations, pads = strides or [1] * n, dilations or [1] * n, pads or [0] * 2 * n
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:n], pads[n:], strict=True)], constant_values=fill)
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel_shape, dilations, strict=True)]
    steps = [slice(None, None, step) for step in [1, 1, *strides, *dilations]]
    return sliding_window_view(x, spans, tuple(range(2, 2 + n)))[tuple(steps)]


def convolve(x, w, group=1, **window):
    parts = []
    for xs, ws in zip(np.split(windows(x, 0, w.shape[2:], **window), group, 1), np.split(w, group), strict=True):
        parts.append(np.moveaxis(np.tensordot(xs, ws, ([1, *range(x.ndim, xs.ndim)], [*range(1, w.ndim)])), -1, 1))
    return np.concatenate(parts, 1)


def pool(reduce, fill, x, **window):
    return reduce(windows(x, fill, **window), tuple(range(x.ndim, 2 * x.ndim - 2)))


class Evaluator:
    """The methods with capitals are ONNX's operators."""

    def __init__(self, arithmetic):
        self.arithmetic = arithmetic

    def rounded(self, value, error):
        return Bounded(value, error + self.arithmetic.unit * (abs(value) + error) + self.arithmetic.floor)

    def monotone(self, function, x, slack=0):
        value = function(x.value)
        error = np.fmax(abs(function(x.value + x.error) - value), abs(function(x.value - x.error) - value))
        return self.rounded(value, error + slack)

    def bilinear(self, function, a, b):
        a, b = self.rounded(*a), self.rounded(*b)
        upper = function(abs(a.value) + a.error, abs(b.value) + b.error)
        return self.rounded(function(a.value, b.value), (1 + SUM_ERROR) * upper - function(abs(a.value), abs(b.value)))

    def average(self, function, x):
        return self.rounded(function(x.value), function(x.error + SUM_ERROR * abs(x.value)))

    def extreme(self, reduce, x, axes):
        axes = None if axes is None else tuple(axes.value)
        return self.rounded(reduce(x.value, axes, keepdims=True), x.error.max(axes, keepdims=True))

    def Abs(self, x):
        return self.rounded(abs(x.value), x.error)

    def Neg(self, x):
        return self.rounded(-x.value, x.error)

    def Relu(self, x):
        return self.monotone(lambda v: np.maximum(v, 0), x)

    def Sqrt(self, x):
        return self.monotone(lambda v: np.sqrt(np.maximum(v, 0)), x)

    def Add(self, a, b):
        return self.rounded(a.value + b.value, a.error + b.error)

    def Sub(self, a, b):
        return self.Add(a, Bounded(-b.value, b.error))

    def Mul(self, a, b):
        return self.rounded(a.value * b.value, abs(a.value) * b.error + (abs(b.value) + b.error) * a.error)

    def Div(self, a, b):
        return self.Mul(a, self.monotone(np.reciprocal, b))

    def Pow(self, a, b):
        assert b.value == 2
        return self.Mul(a, a)

    def Max(self, a, b):
        return self.rounded(np.maximum(a.value, b.value), np.maximum(a.error, b.error))

    def MatMul(self, a, b):
        return self.bilinear(np.matmul, a, b)

    def Conv(self, x, w, bias, **attributes):
        y = self.bilinear(functools.partial(convolve, **attributes), x, w)
        return self.Add(y, Bounded(*(part.reshape(-1, *[1] * (x.value.ndim - 2)) for part in bias)))

    def MaxPool(self, x, **window):
        return self.rounded(pool(np.max, -np.inf, x.value, **window), pool(np.max, 0, x.error, **window))

    def AveragePool(self, x, **window):
        return self.average(functools.partial(pool, np.nanmean, np.nan, **window), x)

    def GlobalAveragePool(self, x):
        return self.average(lambda v: v.mean(tuple(range(2, v.ndim)), keepdims=True), x)

    def ReduceMean(self, x, axes):
        return self.average(lambda v: v.mean(tuple(axes.value), keepdims=True), x)

    def ReduceMax(self, x, axes=None):
        return self.extreme(np.max, x, axes)

    def ReduceMin(self, x, axes=None):
        return self.extreme(np.min, x, axes)

    def Shape(self, x):
        return Bounded(np.array(x.value.shape), np.zeros(x.value.ndim))

    def Softmax(self, x, axis=-1):
        def shares(own, others):
            peak = others.max(axis, keepdims=True, initial=-np.inf)
            return np.exp(np.minimum(own - peak - np.log(np.exp(others - peak).sum(axis, keepdims=True)), 0))

        # The exponential's argument is rounded in fp32, once the peak is taken from it.
        error = np.where(np.isfinite(x.value), x.error + 4 * FP32.unit * abs(x.value), 0)
        low, high, p = x.value - error, x.value + error, shares(x.value, x.value)
        return self.rounded(p, np.maximum(shares(high, low) - p, p - shares(low, high)) + SUM_ERROR * p)

    def InstanceNormalization(self, x, scale, shift):
        centred = self.Sub(x, self.GlobalAveragePool(x))
        variance = self.Add(self.GlobalAveragePool(self.Mul(centred, centred)), Bounded(1e-5, 0))
        scale, shift = (Bounded(*(part[:, None] for part in vector)) for vector in (scale, shift))
        return self.Add(self.Mul(self.Div(centred, self.Sqrt(variance)), scale), shift)

    def move(self, node, inputs):
        run = ReferenceEvaluator(node, opsets={"": 21}).run
        value, error = (
            run(None, {name: x[i * (x.value.dtype == float)] for name, x in zip(node.input, inputs, strict=True)})[0]
            for i in range(2)
        )
        return Bounded(value, np.nan_to_num(error, posinf=np.inf))

    def apply(self, node, inputs):
        if node.op_type in MOVES:
            return self.move(node, inputs)
        if node.op_type in CURVES:
            return self.monotone(CURVES[node.op_type], *inputs, self.arithmetic.curve)
        return getattr(self, node.op_type)(
            *inputs, **{a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        )


def evaluate(g, arithmetic):
    """Each value of a graphs.Graph by its name. Inputs and weights are exact."""
    given = g.feed | {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in g.initializers}
    values = {
        name: Bounded(x.astype(float) if x.dtype.kind == "f" else x, np.zeros(x.shape)) for name, x in given.items()
    }
    with np.errstate(all="ignore"):
        for node in g.nodes:
            values[node.output[0]] = Evaluator(arithmetic).apply(node, [values[name] for name in node.input])
    return values


def assert_within(got, want):
    assert got.shape == want.value.shape
    excess = abs(got - want.value) - want.error
    assert (excess <= 0).all(), f"off by {excess.max():.3g} more than rounding can explain"
