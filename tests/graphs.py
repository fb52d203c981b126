"""Builds ONNX graphs from calls, and compares Ingot with ONNX Runtime on them."""

import os
import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ingot

EMULATED = "tests/emulated" in os.environ.get("LD_LIBRARY_PATH", "")  # matrix units that are laid out as NVIDIA's
TOLERANCE = {"model": 1e-4, "fp16": 2e-2}


def mostly_slow(seeds, quick):
    return [pytest.param(seed, marks=pytest.mark.slow if seed >= quick else ()) for seed in seeds]


class Graph:
    """`g.Relu(x)` adds a node and gives its result's name. Arrays and numbers among the inputs become initialisers."""

    def __init__(self, seed=0, dtype=np.float32):
        self.random, self.dtype = np.random.default_rng(seed), dtype
        self.nodes, self.initializers, self.feed = [], [], {}

    def values(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(self.dtype)

    def input(self, *shape, value=None):
        name = f"x{len(self.feed)}"
        self.feed[name] = self.values(*shape) if value is None else np.asarray(value)
        return name

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, self.dtype if isinstance(operand, float) else None)
        self.initializers.append(numpy_helper.from_array(array, f"w{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, op):
        def add(*inputs, outputs=None, **attributes):
            names = [f"{op}{len(self.nodes)}_{i}" for i in range(outputs or 1)]
            self.nodes.append(helper.make_node(op, [self._name(x) for x in inputs], names, names[0], **attributes))
            return names if outputs else names[0]

        return add

    def linear(self, x, width_in, width_out):
        return self.Add(self.MatMul(x, self.values(width_in, width_out, scale=width_in**-0.5)), self.values(width_out))

    def conv(self, x, channels_in, channels_out, *kernel, **attributes):
        each = channels_in // attributes.get("group", 1)
        weights = self.values(channels_out, each, *kernel, scale=(each * np.prod(kernel)) ** -0.5)
        return self.Conv(x, weights, self.values(channels_out), **attributes)

    def model(self, *outputs, free=False):
        """With `free`, the inputs' sizes are not declared, so kernels take them as arguments."""
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim if free else value.shape
            )
            for name, value in self.feed.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "graph", inputs, results, self.initializers)
        imports = [
            helper.make_opsetid("", 21),
            *(helper.make_opsetid(d, 1) for d in {n.domain for n in self.nodes} if d),
        ]
        return helper.make_model(graph, ir_version=10, opset_imports=imports).SerializeToString()

    def check(self, *outputs, free=False, **options):
        """Runs both, asserts that they agree, and gives Ingot's session."""
        model = self.model(*outputs, free=free)
        session = ingot.InferenceSession(model, **options)
        assert_agree(session.run(None, self.feed), reference(model, self.feed), options.get("precision", "model"))
        return session


def reference(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options).run(None, feed)


def assert_agree(results, expected, precision="model"):
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            np.testing.assert_allclose(got, want, rtol=0, atol=TOLERANCE[precision] * largest)
        else:
            np.testing.assert_array_equal(got, want)


def decoder(g, batch, heads, key_heads, past, width, layout="heads first", sliced=False):
    """A token's attention as exporters write it, with its keys repeated for their heads. Gives all three outputs."""
    order = {"heads first": [0, 1, 2, 3], "time first": [0, 2, 1, 3], "time last": [0, 1, 3, 2]}[layout]
    shape = [batch, key_heads, 1, width]
    news = [g.input(*(shape[i] for i in order)) for _ in range(2)]
    news = g.Split(g.Concat(*news, axis=0), num_outputs=2, outputs=2) if sliced else [g.Tanh(x) for x in news]
    shape[2] = past
    presents = [g.Concat(g.input(*(shape[i] for i in order)), x, axis=order.index(2)) for x in news]

    def repeated(x):
        copies = g.Expand(g.Unsqueeze(g.Transpose(x, perm=order), [2]), [heads // key_heads, 1, 1])
        return g.Reshape(copies, [0, heads, -1, width])

    keys = g.Mul(g.Transpose(repeated(presents[0]), perm=[0, 1, 3, 2]), width**-0.5)
    scores = g.Add(g.MatMul(g.Tanh(g.input(batch, heads, 1, width)), keys), g.input(batch, heads, 1, past + 1))
    return g.MatMul(g.Softmax(scores), repeated(presents[1])), *presents


def check_on_device(model, feed, device=None):
    """Compares with ONNX Runtime a run whose inputs and outputs are on the device, and gives its kernels."""
    session, expected = ingot.InferenceSession(model, device=device), reference(model, feed)
    tensors = {name: ingot.Tensor(x, session.device) for name, x in feed.items()}
    for got, want in zip(session.run(None, tensors, on_device=True), expected, strict=True):
        assert_agree([got.numpy()], [want], "fp16" if want.dtype == np.float16 else "model")
    return [row.kernel for row in session.profile(tensors, on_device=True)]


class Grower:
    """Grows a random graph. Each step adds an operator on a value, and gives the result's name and shape, or None if it
    does not apply. A subclass has the `choices` of size, and makes a `fresh` input or weight of a shape."""

    def __init__(self, seed):
        self.g, self.random, self.values = Graph(seed), random.Random(seed), []

    def size(self):
        return self.random.choice(self.choices)

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def partner(self, shape):
        earlier = [name for name, other in self.values if other == shape]
        return self.random.choice(earlier) if earlier and self.random.random() < 0.7 else self.fresh(shape)

    def transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.g.Transpose(x, perm=order), [shape[i] for i in order]
