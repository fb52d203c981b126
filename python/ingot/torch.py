"""torch.compile(model, backend="ingot"): each graph is exported to ONNX and runs in an InferenceSession."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ._session import InferenceSession
from ._types import to_torch

# Sessions that one graph keeps: it is shared by modules of the same class, each with weights of its own.
_MOST_SESSIONS = 64


def backend(graph: Any, example_inputs: Sequence[Any], options: dict[str, Any] | None = None) -> Callable[..., Any]:
    """`options`, from torch.compile, are keywords of InferenceSession, and `frozen`: the weights will not change."""
    return _Graph(graph, options or {})


class _Graph:
    """PyTorch passes weights, data and sizes alike as arguments. Weights become the model's own, to be packed once."""

    def __init__(self, graph: Any, options: dict[str, Any]) -> None:
        self.graph, self.options = graph, dict(options)
        self.frozen = self.options.pop("frozen", False)
        nodes = graph.graph.find_nodes(op="placeholder")
        examples = [node.meta["example_value"] for node in nodes]
        tensors = [i for i, example in enumerate(examples) if isinstance(example, torch.Tensor)]
        self.weights = [i for i in tensors if _is_weight(nodes[i], examples[i])]
        self.data = [i for i in tensors if i not in self.weights]
        # Sizes that PyTorch found to change; an argument that repeats one is read from its tensor.
        self.free = [(i, axis) for i in self.data for axis, n in enumerate(examples[i].shape) if type(n) is not int]
        places = {str(examples[i].shape[axis]): (i, axis) for i, axis in self.free}
        others = [i for i in range(len(nodes)) if i not in tensors]
        self.sizes = {i: places[str(examples[i])] for i in others if str(examples[i]) in places}
        self.numbers = [i for i in others if i not in self.sizes]
        self.exports: dict[tuple[Any, ...], _Export] = {}

    def __call__(self, *args: Any) -> Any:
        if torch.is_grad_enabled() and any(getattr(arg, "requires_grad", False) for arg in args):
            return _InferenceOnly.apply(self, *args)
        key = (*(args[i] for i in self.numbers), *((id(args[i]), args[i].data_ptr()) for i in self.weights))
        export = self.exports.pop(key, None)
        if export is None or export.is_stale():
            export = _Export(self, args)
        self.exports[key] = export
        if len(self.exports) > _MOST_SESSIONS:
            del self.exports[next(iter(self.exports))]
        return export.run(args)


def _is_weight(node: Any, example: Any) -> bool:
    return isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})


class _Export:
    """The session for one set of weights."""

    def __init__(self, graph: _Graph, args: Sequence[Any]) -> None:
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
            # A run on copies shows which arguments the graph writes, and what it returns.
            copies = [arg.clone() if isinstance(arg, torch.Tensor) else arg for arg in args]
            results = graph.graph(*copies)
            self.written = [i for i in graph.weights + graph.data if copies[i]._version]
            self.fed = sorted({*graph.data, *self.written})
            self.places = [result.device if isinstance(result, torch.Tensor) else type(result) for result in results]
            del copies, results
            module = _Module(graph, args, self.fed, self.written).eval()
            free = tuple({axis: torch.export.Dim.AUTO for j, axis in graph.free if j == i} for i in self.fed)
            program = torch.onnx.export(
                module,
                tuple(args[i].clone() for i in self.fed),
                dynamic_shapes=(free,) if graph.free else None,
                dynamo=True,
                verbose=False,
            )
        # Through a file, which unlike bytes can hold over 2 GB of weights.
        with tempfile.TemporaryDirectory() as folder:
            program.save(Path(folder, "graph.onnx"), external_data=True)
            self.session = InferenceSession(Path(folder, "graph.onnx"), **graph.options)
        self.names = [port.name for port in self.session.get_inputs()]
        self.weights = [args[i] for i in graph.weights if i not in self.written]
        self.copies = [] if graph.frozen else [_bits(weight).clone() for weight in self.weights]

    def is_stale(self) -> bool:
        """PyTorch counts the writes to a tensor, but not those through .data or in inference mode."""
        return not all(map(torch.equal, map(_bits, self.weights), self.copies))

    def run(self, args: Sequence[Any]) -> tuple[Any, ...]:
        feed = {name: args[i] for name, i in zip(self.names, self.fed, strict=True)}
        arrays = iter(self.session.run(None, feed))
        for i in self.written:
            args[i].copy_(to_torch(next(arrays)))
        return tuple(
            None
            if place is type(None)
            else place(next(arrays))
            if callable(place)
            else to_torch(next(arrays)).to(place)
            for place in self.places
        )


def _bits(weight: Any) -> Any:
    """As integers, a NaN equals itself."""
    return weight.detach().view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[weight.element_size()])


class _Module(torch.nn.Module):  # type: ignore[misc]
    """The graph as a pure function of tensors. It returns the arguments that it writes, and then its results."""

    def __init__(self, graph: _Graph, args: Sequence[Any], fed: list[int], written: list[int]) -> None:
        super().__init__()
        self.graph, self.sizes, self.fed, self.written = graph.graph, graph.sizes, fed, written
        self.numbers = [arg if i in graph.numbers else None for i, arg in enumerate(args)]
        for i in graph.weights:
            self.register_buffer(f"weight{i}", None if i in written else args[i].detach().clone())

    def forward(self, *tensors: Any) -> list[Any]:
        args: list[Any] = [getattr(self, f"weight{i}", number) for i, number in enumerate(self.numbers)]
        for i, tensor in zip(self.fed, tensors, strict=True):
            args[i] = tensor.clone() if i in self.written else tensor
        for i, (source, axis) in self.sizes.items():
            args[i] = args[source].shape[axis]
        results = [result for result in self.graph(*args) if result is not None]
        return [args[i] for i in self.written] + [
            result if isinstance(result, torch.Tensor) else torch.scalar_tensor(result, dtype=_number_type(result))
            for result in results
        ]


def _number_type(number: Any) -> Any:
    return torch.float64 if isinstance(number, float | torch.SymFloat) else torch.int64


class _InferenceOnly(torch.autograd.Function):  # type: ignore[misc]
    """Makes a backward pass fail, where results that were merely detached would give wrong gradients."""

    @staticmethod
    def forward(context: Any, graph: _Graph, *args: Any) -> Any:
        return graph(*args)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise NotImplementedError("the ingot backend runs inference only, and has no backward pass")
