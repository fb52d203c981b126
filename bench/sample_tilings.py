"""Times many tilings of many products on this machine's GPU, for fit_tilings.py."""

import argparse
import csv
import os
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

import ingot

# Rows, k and n
PRODUCTS = [
    *[(16, 1024, 4096), (50, 768, 768), (128, 384, 1536), (128, 768, 2304), (128, 3072, 768), (200, 768, 3072)],
    *[(384, 1280, 5120), (384, 5120, 1280), (500, 1024, 1024), (777, 3072, 768), (777, 640, 2560), (1500, 512, 2048)],
    *[(1500, 2048, 512), (4096, 768, 3072), (4096, 1536, 384), (3000, 2560, 2560), (196, 1024, 256), (49, 512, 2048)],
    *[(784, 128, 512), (3136, 256, 64), (12544, 32, 96), (50000, 64, 256), (25000, 512, 128)],
]
# Batch, side, channels in and out, and stride, of 3 by 3 windows
CONVOLUTIONS = [
    *[(1, 56, 64, 64, 1), (1, 14, 256, 256, 1), (1, 7, 512, 512, 1), (1, 56, 128, 128, 2), (2, 32, 640, 640, 1)],
    *[(16, 28, 128, 128, 1), (16, 28, 256, 256, 2), (1, 256, 64, 64, 1), (1, 80, 32, 64, 2)],
]
# The type of the file, and the features to leave unused
KINDS = {"matrix": (np.float16, 0), "planes": (np.float32, 0), "plain": (np.float32, int(ingot.Feature.MATRIX))}
SIZES = ["m", "n", "k", "tile_m", "tile_n", "tile_k", "teams_m", "teams_n", "teams_k"]
SIZES += ["depth", "ring", "split", "taps", "thrift"]


def build(dtype: Any) -> tuple[bytes, dict[str, Any]]:
    """All products are in one model, so that each finds its weights out of the cache. Its node's name is its width."""
    random = np.random.default_rng(0)
    nodes, weights = [], {"zero": np.array([0]), "one": np.array([1])}
    feed: dict[str, Any] = {}

    def add(op: str, width: int, x: tuple[int, ...], w: tuple[int, ...], **attributes: Any) -> None:
        i = len(feed)
        feed[f"x{i}"], weights[f"w{i}"] = ((random.random(shape, np.float32) - 0.5).astype(dtype) for shape in (x, w))
        weights[f"b{i}"] = random.random(w[0], np.float32).astype(dtype)
        nodes.append(helper.make_node("Transpose", [f"x{i}"], [f"t{i}"], perm=[0, 3, 1, 2] if width else [0, 1]))
        nodes.append(helper.make_node(op, [f"t{i}", f"w{i}", f"b{i}"], [f"p{i}"], f"{i}:{width}", **attributes))
        nodes.append(helper.make_node("Relu", [f"p{i}"], [f"r{i}"]))
        nodes.append(helper.make_node("Flatten", [f"r{i}"], [f"f{i}"], axis=0))
        nodes.append(helper.make_node("Slice", [f"f{i}", "zero", "one", "one"], [f"y{i}"]))

    for m, k, n in PRODUCTS:
        add("Gemm", 0, (m, k), (n, k), transB=1)
    for batch, side, given, made, stride in CONVOLUTIONS:
        add("Conv", side // stride, (batch, side, side, given), (made, given, 3, 3), pads=[1] * 4, strides=[stride] * 2)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [helper.make_tensor_value_info(name, element, x.shape) for name, x in feed.items()]
    outputs = [helper.make_empty_tensor_value_info(f"y{i}") for i in range(len(feed))]
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "products", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString(), feed


def sample(kind: str, schedules: range, deadline: float) -> dict[tuple[str, ...], float]:
    dtype, disable = KINDS[kind]
    device, (model, arrays) = ingot.Device(disable=disable), build(dtype)
    feed = {name: ingot.Tensor(array, device) for name, array in arrays.items()}
    times: dict[tuple[str, ...], float] = {}
    for schedule in schedules:
        if time.monotonic() > deadline:
            break
        os.environ["INGOT_SCHEDULE"] = str(schedule)
        for row in ingot.InferenceSession(model, device=device).profile(feed):
            if row.kernel.startswith(f"matmul {kind} "):
                [width] = re.findall(r":(\d+)", row.nodes)
                key = (kind, width, *re.findall(r"\d+", row.kernel)[1 : 1 + len(SIZES)], str(row.registers))
                times[key] = min(row.seconds, times.get(key, 1))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a CSV file")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--schedules", type=int, default=32, help="how many values of INGOT_SCHEDULE to try")
    parser.add_argument("--seconds", type=float, default=120, help="the most for each kind")
    options = parser.parse_args()
    with options.output.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["kind", "width", *SIZES, "registers", "microseconds"])
        for kind in options.kinds:
            times = sample(kind, range(options.schedules), time.monotonic() + options.seconds)
            writer.writerows([*key, f"{1e6 * seconds:.2f}"] for key, seconds in times.items())


if __name__ == "__main__":
    main()
