"""Writes the small models of the tests into a corpus: seeds.py BUILD CORPUS."""

import sys
from pathlib import Path

import numpy as np
import onnx

import test_onnx_control as control
import test_onnx_edges as edges
import test_onnx_microsoft as microsoft
import test_onnx_operators as operators
import tiny
from node_tests import as_numpy, load_cases

LARGEST = 4096


def with_constants(model, feed):
    """Short inputs become initialisers, so that the sizes and axes among them are right to begin with."""
    constants = {name: x for name, x in feed.items() if isinstance(x, np.ndarray) and x.size <= 8 and x.dtype != object}
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        if array.size <= 8:
            constants[tensor.name] = array
    kept = [tensor for tensor in model.graph.initializer if tensor.name not in constants]
    model.graph.ClearField("initializer")
    model.graph.initializer.extend(kept)
    for name, array in constants.items():
        number = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.initializer.append(onnx.helper.make_tensor(name, number, array.shape, array.ravel()))
    return model.SerializeToString()


def seeds(build):
    for case in load_cases(build):
        names = [port.name for port in case.model.graph.input]
        yield with_constants(case.model, dict(zip(names, as_numpy(list(case.data_sets[0][0])), strict=False)))
    for group in (
        *operators.GROUPS,
        edges.DEGENERATE,
        microsoft.FUSED,
        microsoft.ATTENTION,
        microsoft.TO_FLOAT,
        microsoft.TO_CODES,
    ):
        yield from (with_constants(onnx.load_from_string(one.values[0]), one.values[1]) for one in group)
    yield from map(tiny.data, (control.BRANCH, control.GROW, control.COLLECT, control.SCAN, control.FUNCTIONS))
    yield tiny.data(control.NO_TRIPS.format("row = Gather(rows, i) t = NonZero(row)"))
    yield tiny.data(control.BATCHED_SCAN, 8)


if __name__ == "__main__":
    build, corpus = map(Path, sys.argv[1:])
    for number, seed in enumerate(seeds(build)):
        if len(seed) <= LARGEST:
            (corpus / f"seed-{number}").write_bytes(seed)
