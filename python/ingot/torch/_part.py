"""A part of an ATen graph as an ONNX model, and its sessions."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch

from .._options import SessionOptions
from .._session import InferenceSession
from .._types import as_array, to_torch
from ._form import OPSET, TYPES, Form, Value, plain

# Sessions that one part keeps: it is shared by modules of the same class, each with weights of its own.
_MOST_SESSIONS = 64
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _memory_order(x: Any) -> list[int]:
    """The axes, outermost first. Those of size one have no say."""
    strides = [stride if isinstance(stride, int) else stride.node.hint for stride in x.stride()]
    axes = [axis for axis, size in enumerate(x.shape) if isinstance(plain(size), torch.SymInt) or size != 1]
    ordered = iter(sorted(axes, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in axes else axis for axis in range(x.ndim)]


def _port(name: str, dtype: Any, shape: Sequence[Any]) -> onnx.ValueInfoProto:
    sizes = [size if isinstance(size, int) else None for size in map(plain, shape)]
    return onnx.helper.make_tensor_value_info(name, TYPES[dtype], sizes)


class Part:
    """Weights become the model's own, to be packed once. `sizes` are those that the caller has to compute."""

    def __init__(
        self, forms: list[Form], weights: list[Any], data: list[Any], outputs: list[Any], options: dict[str, Any]
    ) -> None:
        self.options = dict(options)
        self.frozen = self.options.pop("frozen", False)
        self.weights = [node.name for node in weights]
        self.data = [(node.name, node.meta["val"].dtype) for node in data]
        self.sizes: list[tuple[Any, type]] = []
        self.sessions: dict[tuple[int, ...], _Session] = {}

        self._ports = [_port(node.name, node.meta["val"].dtype, node.meta["val"].shape) for node in data]
        self._axes = {
            size.node.expr: (node, axis)
            for node in data
            for axis, size in enumerate(node.meta["val"].shape)
            if isinstance(size, torch.SymInt)
        }
        rim = Form("the rim")
        for name, (expression, dtype) in {name: size for form in forms for name, size in form.sizes.items()}.items():
            rim.define(name, self._size(rim, expression, dtype))
        self.size_names = [port.name for port in self._ports[len(data) :]]

        # A result crosses in the order of its strides, and is then viewed in that of its axes.
        self.layouts, results = [], []
        for node in outputs:
            example = node.meta["val"]
            order, result = _memory_order(example), Value(rim, node.name, example.dtype)
            back = None if order == sorted(order) else [order.index(axis) for axis in range(example.ndim)]
            results.append(rim.Transpose(result, perm=order) if back else result)
            self.layouts.append((back, None if example.device.type == "cpu" else example.device))

        initializers = [
            onnx.TensorProto(
                name=node.name, data_type=TYPES[x.dtype], dims=map(plain, x.shape), data_location="EXTERNAL"
            )
            for node in weights
            for x in [node.meta["val"]]
        ]
        nodes = [node for form in (*forms, rim) for node in form.nodes]
        ports = [onnx.helper.make_empty_tensor_value_info(result.name) for result in results]
        graph = onnx.helper.make_graph(nodes, "part", self._ports, ports, initializers)
        self.model = onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)]
        ).SerializeToString()

    def _size(self, g: Form, expression: Any, dtype: Any) -> Value:
        """Read from the shapes of the inputs where that is simple, so that Ingot can plan for shapes ahead."""
        if dtype == torch.int64 and expression.is_Integer:
            return g.cast(int(expression), dtype)
        if dtype == torch.int64 and expression in self._axes:
            node, axis = self._axes[expression]
            return g.Gather(g.Shape(Value(g, node.name, node.meta["val"].dtype)), axis)
        if (
            dtype == torch.int64
            and (expression.is_Add or expression.is_Mul)
            and all(x.is_integer for x in expression.args)
        ):
            terms = (self._size(g, term, dtype) for term in expression.args)
            return functools.reduce(g.Add if expression.is_Add else g.Mul, terms)
        size = expression, int if dtype == torch.int64 else float
        name = f"given {dtype} {expression}"
        if size not in self.sizes:
            self.sizes.append(size)
            self._ports.append(_port(name, dtype, ()))
        return Value(g, name, dtype)

    def run(self, tensors: Sequence[Any], sizes: Sequence[Any]) -> list[Any]:
        """`tensors` starts with the weights and the data."""
        weights = tensors[: len(self.weights)]
        key = tuple(map(torch.Tensor.data_ptr, weights))
        session = self.sessions.pop(key, None)
        if session is None or session.is_stale():
            session = _Session(self, weights)
        self.sessions[key] = session
        if len(self.sessions) > _MOST_SESSIONS:
            del self.sessions[next(iter(self.sessions))]
        # A few eager operators give another type than PyTorch's tracing says.
        data = zip(self.data, tensors[len(weights) :], strict=False)
        feed = {name: as_array(x if x.dtype is dtype else x.to(dtype)) for (name, dtype), x in data}
        for name, size in zip(self.size_names, sizes, strict=True):
            feed[name] = np.array(size, np.int64 if type(size) is int else np.float32)
        results = []
        for array, (order, device) in zip(session.run(None, feed), self.layouts, strict=True):
            result = to_torch(array.transpose(order) if order else array)
            results.append(result.to(device) if device else result)
        return results


class _Session(InferenceSession):
    """For one set of weights. It keeps their memory alive, so that no other tensor can come to have its key."""

    def __init__(self, part: Part, weights: Sequence[Any]) -> None:
        options = SessionOptions()
        options.add_external_initializers(part.weights, weights)
        keywords: dict[str, Any] = part.options | {"sess_options": options}
        super().__init__(part.model, **keywords)
        # As integers, a NaN equals itself.
        self.bits = [weight.detach().view(_INTEGERS[weight.element_size()]) for weight in weights]
        self.copies = [] if part.frozen else [bits.clone() for bits in self.bits]

    def is_stale(self) -> bool:
        """PyTorch counts the writes to a tensor, but not those through .data or in inference mode."""
        return not all(map(torch.equal, self.bits, self.copies))
