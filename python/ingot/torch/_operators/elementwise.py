"""Elementwise operators."""

import math
from typing import Any

import torch

from .._form import SYMBOLIC, Form, Value, is_surely, require
from .registry import Lowering, lowers, table


def _function(g: Form, name: str, x: Value) -> Value:
    rounds_an_integer = name in ("Ceil", "Floor", "Round") and not x.dtype.is_floating_point
    return x if rounds_an_integer else g.node(name, g.wide(x))


_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Mish Neg Reciprocal
    Relu Round Sigmoid Sin Sinh Sqrt Tan Tanh HardSwish"""
table(_function, {name.lower(): name for name in _SAME_NAME.split()})


def _formula(g: Form, formula: Lowering, *operands: Any, **named: Any) -> Any:
    return formula(g, *map(g.wide, operands), **named)


def _times(x: Value, factor: Any) -> Value:
    return x if is_surely(factor, 1) else x * factor


table(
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


@lowers("clamp clamp.Tensor")
def _clamp(g: Form, x: Value, low: Any = None, high: Any = None) -> Value:
    y = g.wide(x) if low is None else g.Max(g.wide(x), g.wide(low))
    return y if high is None else g.Min(y, g.wide(high))


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(g: Form, x: Any, y: Any) -> Value:
    require(g.result.dtype.is_floating_point or (type(y) is int and y >= 0))
    if type(y) is float and abs(y) == 0.5:  # as in PyTorch, which differs from a power at -inf
        return g.Sqrt(g.wide(x)) if y > 0 else g.Reciprocal(g.Sqrt(g.wide(x)))
    return g.Pow(g.wide(x), g.wide(y))


def _integer_operands(g: Form, x: Value, y: Any) -> tuple[Value, Value]:
    """A quotient of reals may round to the other side of an integer, and a divisor of zero has to raise an error."""
    require(not g.result.dtype.is_floating_point and not isinstance(y, Value) and y != 0)
    return g.wide(x), g.wide(y)


@lowers("remainder.Scalar", 0)
@lowers("fmod.Scalar", 1)
def _remainder(g: Form, fmod: int, x: Value, y: Any) -> Value:
    return g.Mod(*_integer_operands(g, x, y), fmod=fmod)


@lowers("floor_divide div.Tensor_mode div.Scalar_mode")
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
table(_compare, {f"{name}.Tensor {name}.Scalar": order for name, order in _ORDERS.items()})


def _logical(g: Form, name: str, *operands: Any) -> Value:
    dtype = g.result.dtype
    return g.node(name if dtype == torch.bool else f"Bitwise{name}", *(g.cast(x, dtype) for x in operands))


table(_logical, {f"logical_{n} bitwise_{n}.Tensor bitwise_{n}.Scalar": n.title() for n in ("and", "or", "xor")})
table(_logical, {"logical_not bitwise_not": "Not"})
table(lambda g, name, x: g.node(name, g.cast(x, torch.float32)), {"isnan": "IsNaN", "isinf": "IsInf"})


@lowers("where.self")
def _where(g: Form, condition: Value, x: Value, y: Value) -> Value:
    return g.Where(g.cast(condition, torch.bool), g.cast(x, g.result.dtype), g.cast(y, g.result.dtype))
