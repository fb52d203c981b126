"""torch.compile(model, backend="ingot"): what has a checked ONNX form runs on Ingot, and the rest in eager.

All is translated while Dynamo still collects its guards. Whatever a decomposition or a form assumes of a size thus
becomes a guard, and a size that breaks it gets a new graph.
"""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from ._decompositions import DECOMPOSITIONS, kept_whole
from ._operators import OPERATORS
from ._partition import Translation


def backend(graph: Any, example_inputs: Sequence[Any], options: dict[str, Any] | None = None) -> Callable[..., Any]:
    """`options`, from torch.compile, are keywords of InferenceSession, and `frozen`: the weights will not change."""
    inputs = graph.graph.find_nodes(op="placeholder")
    trained = [node for node, x in zip(inputs, example_inputs, strict=True) if getattr(x, "requires_grad", False)]
    records_gradients = trained and torch.is_grad_enabled()
    if records_gradients:
        _detach(graph, trained)
    compiler = aot_autograd(
        inference_compiler=functools.partial(_compile, options or {}),
        fw_compiler=lambda module, _: make_boxed_func(module.forward),
        decompositions=DECOMPOSITIONS,
    )
    with kept_whole():
        compiled: Callable[..., Any] = compiler(graph, example_inputs)
    return functools.partial(_InferenceOnly.apply, compiled) if records_gradients else compiled


def _detach(module: Any, inputs: list[Any]) -> None:
    """Otherwise PyTorch would have the graph return every activation, for a backward pass."""
    first = next(node for node in module.graph.nodes if node.op != "placeholder")
    for node in inputs:
        users = list(node.users)
        with module.graph.inserting_before(first):
            detached = module.graph.call_method("detach", (node,))
        for user in users:
            user.replace_input_with(node, detached)
    module.recompile()


def _compile(options: dict[str, Any], module: Any, example_inputs: Sequence[Any]) -> Any:
    """`module` is a pure function of ATen operators. PyTorch passes it weights, data and sizes alike as arguments."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    weights = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
    translation = Translation(module, weights, OPERATORS, options)
    if eager := translation.eager_operators():
        logging.getLogger("ingot").info("these operators run in eager: %s", ", ".join(eager))
    return make_boxed_func(translation.partition())


class _InferenceOnly(torch.autograd.Function):  # type: ignore[misc]
    """Makes a backward pass fail, where results that were merely detached would give wrong gradients."""

    @staticmethod
    def forward(context: Any, compiled: Callable[..., Any], *args: Any) -> Any:
        # Autograd would forbid writes to a result that is a view.
        return tuple(x.detach() if isinstance(x, torch.Tensor) else x for x in compiled(*args))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise NotImplementedError("the ingot backend runs inference only, and has no backward pass")
