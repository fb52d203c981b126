"""How a lowering is listed, and what the families share."""

from collections.abc import Callable
from typing import Any

from .._form import Form, Value, require

Lowering = Callable[..., Any]
Results = tuple[Value | None, ...]
OPERATORS: dict[str, Lowering] = {}


def lowers(overloads: str, *leading: Any) -> Callable[[Lowering], Lowering]:
    """`leading` are arguments that come before the operator's own."""

    def register(function: Lowering) -> Lowering:
        for name in overloads.split():
            OPERATORS[name if "." in name else f"{name}.default"] = lambda g, *a, **k: function(g, *leading, *a, **k)
        return function

    return register


def table(function: Lowering, rows: dict[str, Any]) -> None:
    for overloads, argument in rows.items():
        lowers(overloads, argument)(function)


def axis_of(x: Value, dim: int) -> int:
    require(x.rank)
    return dim % x.rank


def real(g: Form, x: Value) -> Value:
    require(x.dtype.is_floating_point)
    return g.wide(x, x.dtype)


def per_axis(values: Any, count: int) -> list[int]:
    numbers = [int(n) for n in (values if isinstance(values, list | tuple) else [values])]
    return numbers * count if len(numbers) == 1 else numbers
