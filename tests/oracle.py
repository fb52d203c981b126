"""Single nodes, and their comparison with ONNX Runtime."""

import zlib
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import helper

from node_tests import run_ingot, run_onnxruntime


@dataclass
class Fixed:
    """An input that is an initialiser."""

    array: np.ndarray


def generator(*key):
    """Each tensor has a seed of its own, so that adding a case changes no other."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def real(*shape, seed=0, dtype=np.float32):
    return np.asarray(generator(shape, seed).standard_normal(shape), dtype)


def whole(low, high, *shape, seed=0, dtype=np.int64):
    return np.asarray(generator(low, high, shape, seed).integers(low, high, shape), dtype)


def ints(*values):
    return Fixed(np.array(values, np.int64))


def floats(*values):
    return Fixed(np.array(values, np.float32))


def port(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def single(operator, *inputs, opset=23, outputs=1, **attributes):
    """A model of one node, and its feed. The name may start with "ms." or "ml." for those domains."""
    prefix, _, name = operator.rpartition(".")
    domain = {"": "", "ms": "com.microsoft", "ml": "ai.onnx.ml"}[prefix]
    if operator == "ms.QLinearSoftmax":
        attributes["opset"] = opset
    names = ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feed = {name: np.asarray(value) for name, value in given.items() if name and not isinstance(value, Fixed)}
    results = [f"out{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        operator,
        [port(name, array) for name, array in feed.items()],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [onnx.numpy_helper.from_array(np.asarray(v.array), name) for name, v in given.items() if isinstance(v, Fixed)],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    if prefix == "ml":
        imports.append(helper.make_opsetid(domain, {"TreeEnsemble": 5}.get(name, 4)))
    return helper.make_model(graph, opset_imports=imports, ir_version=11).SerializeToString(), feed


def case(operator, *inputs, **options):
    """`single`, as parameters of a test."""
    words = [str(value) for key, value in options.items() if isinstance(value, str) or key == "opset"]
    return pytest.param(*single(operator, *inputs, **options), id="-".join([operator, *words]))


def run(operator, *inputs, **options):
    """Ingot's first output for one node."""
    return run_ingot(*single(operator, *inputs, **options))[0]


def assert_close(actual, expected, steps=0):
    """Floats agree to a share of the largest value that suits their type, and integers to `steps`."""
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, steps)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f" and not steps:
        np.testing.assert_array_equal(actual, expected)
        return
    actual, wide = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    share = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-12}.get(expected.dtype.name)
    np.testing.assert_allclose(actual, wide, rtol=0, atol=share * largest if share else steps)


def assert_agrees(model, feed, steps=0):
    assert_close(run_ingot(model, feed), run_onnxruntime(model, feed), steps)
