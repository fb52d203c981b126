"""Cuts an ATen graph into parts that Ingot runs, with eager operators between them."""

import functools
import logging
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from .._errors import InvalidArgument, InvalidModel, Unsupported
from ._form import SYMBOLIC, TYPES, Form, NoForm, Value, is_surely, plain, require
from ._part import Part


def _example(node: Node) -> Any:
    return node.meta.get("val")


def _tensor_inputs(node: Node) -> list[Node]:
    return [source for source in node.all_input_nodes if not isinstance(_example(source), (*SYMBOLIC, int, float))]


def _is_view(node: Node) -> bool:
    return node.target is torch.ops.aten._unsafe_view.default or getattr(node.target, "is_view", False)


class Translation:
    """A graph, with the forms of the nodes that have one."""

    def __init__(
        self, module: Any, weights: set[int], operators: Mapping[str, Callable[..., Any]], options: dict[str, Any]
    ) -> None:
        self.module, self.options = module, options
        self.inputs = module.graph.find_nodes(op="placeholder")
        self.nodes = [node for node in module.graph.nodes if node.op not in ("placeholder", "output")]
        self.outputs = module.graph.find_nodes(op="output")[0].args[0]
        self.weights = {node for i, node in enumerate(self.inputs) if i in weights}
        self.weights |= set(module.graph.find_nodes(op="get_attr", sort=False))
        sizes = {_example(node).node.expr: node for node in self.inputs if isinstance(_example(node), torch.SymInt)}
        self.symbols = {symbol: node for symbol, node in sizes.items() if symbol.is_Symbol}
        self.reads_storage = any("as_strided" in str(node.target) for node in self.nodes)
        self.forms: dict[Node, Form] = {}
        for node in self.nodes:
            if node.target is operator.getitem and node.args[0] in self.forms:
                self.forms[node] = Form(node.name)
            elif getattr(node.target, "namespace", None) in ("aten", "prims") and node.target.__name__ in operators:
                try:
                    self.forms[node] = self._translate(node, operators[node.target.__name__])
                except NoForm:
                    continue

    def is_known(self, number: Any) -> bool:
        """Whether it follows from the sizes among the graph's arguments, and not from data."""
        return not isinstance(number, SYMBOLIC) or number.node.expr.free_symbols <= self.symbols.keys()

    def _check(self, x: Any) -> None:
        require(
            isinstance(x, torch.Tensor) and x.dtype in TYPES and x.layout == torch.strided and x.device.type != "meta"
        )
        require(all(map(self.is_known, (*x.shape, *x.stride()))))

    def _translate(self, node: Node, lowering: Callable[..., Any]) -> Form:
        is_tuple = isinstance(_example(node), tuple | list)
        form = Form(node.name, _example(node)[0] if is_tuple else _example(node))

        def argument(source: Node) -> Any:
            x = _example(source)
            if isinstance(x, torch.SymInt | torch.SymFloat | int | float):
                require(self.is_known(x))
                return plain(x)
            self._check(x)
            require(node.target is torch.ops.aten.cat.default or not any(is_surely(size, 0) for size in x.shape))
            return Value(form, source.name, x.dtype, x.shape)

        self._check(form.result)
        require(not any(is_surely(size, 0) for size in form.result.shape))
        results = lowering(form, *torch.fx.map_arg(node.args, argument), **torch.fx.map_arg(node.kwargs, argument))
        for user in node.users if is_tuple else [node]:
            require(not is_tuple or user.target is operator.getitem)
            result, example = results[user.args[1]] if is_tuple else results, _example(user)
            require(result is not None)
            self._check(example)
            # A part's results are dense, which only as_strided could tell.
            require(not self.reads_storage or (example.is_contiguous() and is_surely(example.storage_offset(), 0)))
            form.define(user.name, form.cast(result, example.dtype))
        return form

    def eager_operators(self) -> list[str]:
        calls = [node for node in self.nodes if node.op == "call_function" and node.target is not operator.getitem]
        return sorted({str(n.target) for n in calls if n not in self.forms and not isinstance(_example(n), SYMBOLIC)})

    def partition(self) -> Callable[..., Any]:
        return _Cutter(self, self.forms, self.inputs, self.nodes, self.outputs).cut()


class _Cutter:
    """Nodes with a form join the open part, until an eager operator needs one of their results.

    Views belong to no part: whoever reads one takes it from its base. That keeps their strides and their aliasing.
    """

    def __init__(
        self,
        translation: Translation,
        forms: dict[Node, Form],
        inputs: Sequence[Node],
        nodes: Sequence[Node],
        outputs: Sequence[Any],
    ) -> None:
        self.translation, self.forms, self.nodes, self.outputs = translation, forms, dict.fromkeys(nodes), outputs
        self.returned = {node for node in outputs if isinstance(node, Node)}
        self.graph = torch.fx.Graph()
        self.placed: dict[Any, Node] = {node: self.graph.placeholder(node.name) for node in inputs}
        self.views = {node for node in nodes if node in forms and _is_view(node)}
        self.views -= {node for node in self.views & self.returned if self._is_only_use(node)}
        self.open: dict[Node, None] = {}

    def _is_only_use(self, view: Node) -> bool:
        """A result such as a last token's scores leaves the device without its base, which nothing else reads."""
        node = view
        while node in self.views and len(node.users) == 1:
            node = node.args[0]
        return node in self.forms and node in self.nodes and len(node.users) == 1

    def cut(self) -> Callable[..., Any]:
        for node in self.nodes:
            joins_its_tuple = node.target is operator.getitem and node in self.forms
            if joins_its_tuple or node in self.views or self._is_size(node):
                continue
            if node in self.forms:
                items = [user for user in node.users if user.target is operator.getitem and user in self.nodes]
                self.open |= dict.fromkeys([node, *items])
                continue
            if any(self._base(source) in self.open for source in node.all_input_nodes):
                self._close()
            self.placed[node] = self.graph.node_copy(node, self._place)
        self._close()
        self.graph.output(torch.fx.map_arg(tuple(self.outputs), self._place))
        forward: Callable[..., Any] = torch.fx.GraphModule(self.translation.module, self.graph).forward
        return forward

    def _is_size(self, node: Node) -> bool:
        return isinstance(_example(node), SYMBOLIC) and self.translation.is_known(_example(node))

    def _base(self, node: Node) -> Node:
        return self._base(node.args[0]) if node in self.views else node

    def _place(self, node: Node) -> Node:
        if node not in self.placed and self._is_size(node):
            return self._size(_example(node).node.expr, _example(node).node.pytype)
        if node not in self.placed:
            is_number = isinstance(_example(node), int | float)
            self.placed[node] = _example(node) if is_number else self.graph.node_copy(node, self._place)
        return self.placed[node]

    def _size(self, expression: Any, kind: type) -> Node:
        symbols = list(expression.free_symbols)

        @functools.lru_cache(1024)
        def evaluate(*values: int) -> Any:
            return kind(expression.xreplace(dict(zip(symbols, map(sympy.Integer, values), strict=True))))

        return self.graph.call_function(evaluate, tuple(self.placed[self.translation.symbols[s]] for s in symbols))

    def _escapes(self, node: Node) -> bool:
        users = (
            user for user in node.users if user in self.nodes and user not in self.open and not self._is_size(user)
        )
        return node in self.returned or any(user not in self.views or self._escapes(user) for user in users)

    def _close(self) -> None:
        nodes: dict[Node, None] = {}
        inputs: dict[Node, None] = {}

        def include(node: Node) -> None:
            for source in _tensor_inputs(node):
                if source in self.views:
                    include(source)
                elif source not in self.open:
                    inputs[source] = None
            nodes[node] = None

        for node in self.open:
            include(node)
        outputs = [node for node in self.open if self._escapes(node)]
        self.open = {}
        if not outputs:
            return
        weights = [node for node in inputs if node in self.translation.weights and _is_static(_example(node).shape)]
        data = [node for node in inputs if node not in weights]
        part = Part([self.forms[node] for node in nodes], weights, data, outputs, self.translation.options)
        sizes = [self._size(expression, kind) for expression, kind in part.sizes]
        sources = [*weights, *data, *self.translation.symbols.values()]
        run = _Attempt(part, self, sources, list(nodes), outputs).run
        call = self.graph.call_function(run, (tuple(map(self._place, sources)), tuple(sizes)))
        for i, node in enumerate(outputs):
            self.placed[node] = self.graph.call_function(operator.getitem, (call, i))


def _is_static(shape: Iterable[Any]) -> bool:
    return all(type(plain(size)) is int for size in shape)


class _Attempt:
    """Runs a part. If Ingot refuses a node, as it may on some device or at some size, the part is cut around it."""

    def __init__(self, part: Part, cutter: _Cutter, inputs: list[Node], nodes: list[Node], outputs: list[Node]) -> None:
        self.part, self.translation, self.graph = part, cutter.translation, (inputs, nodes, outputs)
        self.forms = {node: cutter.forms[node] for node in nodes}
        self.pieces: Callable[..., Any] | None = None

    def run(self, tensors: Sequence[Any], sizes: Sequence[Any]) -> Any:
        if self.pieces:
            return self.pieces(*tensors)
        try:
            return self.part.run(tensors, sizes)
        except (InvalidArgument, InvalidModel, Unsupported) as error:
            if isinstance(error, InvalidArgument) and not self.part.sessions:
                raise  # The options are at fault.
            reason = str(error)
        named = re.search("node '(.+?)'", reason)
        refused = {node for node in self.forms if named and node.name == named[1]} or set(self.forms)
        refused |= {user for node in refused for user in node.users if user.target is operator.getitem}
        forms = {node: form for node, form in self.forms.items() if node not in refused}
        pieces = _Cutter(self.translation, forms, *self.graph).cut()
        # Where the input is at fault, as with an index out of range, this raises PyTorch's own error.
        results = pieces(*tensors)
        logging.getLogger("ingot").warning("eager takes over what Ingot refused: %s", reason)
        self.pieces = pieces
        self.part.sessions.clear()
        return results
