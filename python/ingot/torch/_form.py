"""The ONNX form of one ATen operator, and the words in which it is written."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch

from .._types import to_dtype

OPSET = 29

# float64 is left to eager: a device may lack it, or compute its functions to float32's precision only.
TYPES = {
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.bfloat16: onnx.TensorProto.BFLOAT16,
    torch.int64: onnx.TensorProto.INT64,
    torch.int32: onnx.TensorProto.INT32,
    torch.int16: onnx.TensorProto.INT16,
    torch.int8: onnx.TensorProto.INT8,
    torch.uint8: onnx.TensorProto.UINT8,
    torch.bool: onnx.TensorProto.BOOL,
}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_RESULT_TYPES = dict.fromkeys(
    ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"), torch.bool
)
_RESULT_TYPES |= dict.fromkeys(("ArgMax", "ArgMin", "Shape"), torch.int64)


class NoForm(Exception):
    """These arguments are left to eager."""


def require(condition: object) -> None:
    if not condition:
        raise NoForm


def plain(number: Any) -> Any:
    """A Python number, unless the value can change."""
    if not isinstance(number, SYMBOLIC) or number.node.expr.free_symbols:
        return number
    return number.node.pytype(number.node.expr)


def is_surely(size: Any, number: int) -> bool:
    """Adds no guard, as == would."""
    return type(plain(size)) is int and plain(size) == number


def _operator(name: str) -> Callable[..., "Value"]:
    return lambda x, y: x.form.node(name, x, x.form.cast(y, x.dtype))


class Value:
    """An ONNX tensor. Only an operator's own arguments have a shape."""

    def __init__(self, form: "Form", name: str, dtype: Any, shape: Sequence[Any] = ()) -> None:
        self.form, self.name, self.dtype, self.shape, self.rank = form, name, dtype, list(shape), len(shape)

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __lt__ = _operator("Less")
    __gt__ = _operator("Greater")


class Form:
    """ONNX nodes, all with the name `name`. `form.Relu(x)` adds one; numbers and lists among its inputs are int64."""

    def __init__(self, name: str, result: Any = None) -> None:
        self.name = name
        self.result = result  # as PyTorch traced it
        self.nodes: list[onnx.NodeProto] = []
        self.sizes: dict[str, Any] = {}  # the values of SymPy expressions that the nodes read, by their names

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return functools.partial(self.node, operator)

    def node(self, operator: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Value:
        values = [x if x is None or isinstance(x, Value) else self.cast(x, torch.int64) for x in inputs]
        name = f"{self.name}.{len(self.nodes)}"
        names = [x.name if x else "" for x in values]
        self.nodes.append(onnx.helper.make_node(operator, names, [name], self.name, **attributes))
        return Value(self, name, dtype or _RESULT_TYPES.get(operator) or values[operator == "Where"].dtype)  # type: ignore[union-attr]

    def define(self, name: str, x: Value) -> None:
        self.nodes.append(onnx.helper.make_node("Identity", [x.name], [name], self.name))

    def cast(self, x: Any, dtype: Any) -> Value:
        """From a Value, a number or a list of sizes, any of them symbolic."""
        require(dtype in TYPES)
        if isinstance(x, list | tuple) and any(isinstance(plain(size), SYMBOLIC) for size in x):
            x = self.Concat(*(self.Unsqueeze(size, [0]) for size in x), axis=0)
        elif isinstance(plain(x), SYMBOLIC):
            x = self.size(x.node.expr, torch.float32 if isinstance(x, torch.SymFloat) else torch.int64)
        if isinstance(x, Value):
            return x if x.dtype == dtype else self.Cast(x, to=TYPES[dtype], dtype=dtype)
        try:
            with np.errstate(over="raise"):
                array = np.array(
                    list(map(plain, x)) if isinstance(x, list | tuple) else plain(x), to_dtype(TYPES[dtype])
                )
        except (ArithmeticError, TypeError, ValueError) as error:
            raise NoForm from error
        return self.Constant(value=onnx.numpy_helper.from_array(array), dtype=dtype)

    def size(self, expression: Any, dtype: Any) -> Value:
        name = f"{dtype} {expression}"
        self.sizes[name] = expression, dtype
        return Value(self, name, dtype)

    def wide(self, x: Any, dtype: Any = None) -> Value:
        """In the type that PyTorch computes in for `dtype`, by default the result's."""
        dtype = dtype or self.result.dtype
        x = self.cast(x, dtype) if isinstance(x, Value) and (x.rank or not dtype.is_floating_point) else x
        return self.cast(x, torch.float32 if dtype.is_floating_point else torch.uint8 if dtype == torch.bool else dtype)

    def reshape(self, x: Value, shape: Sequence[Any]) -> Value:
        return self.Reshape(x, list(shape), allowzero=1)

    def select(self, condition: Value, x: Any, y: Any) -> Value:
        dtype = (x if isinstance(x, Value) else y).dtype
        return self.Where(condition, self.cast(x, dtype), self.cast(y, dtype))
