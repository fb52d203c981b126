"""Times many tilings of many products on this machine's GPU, for fit_tilings.py."""

import argparse
import csv
import math
import os
import re
import time
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

import ingot

# The most rows, k and n. The second is no larger than the third, or a multiple of it.
PRODUCTS = [
    *[(16, 1024, 4096), (64, 768, 768), (64, 512, 2048), (64, 2048, 512), (128, 384, 1152), (128, 1536, 384)],
    *[(128, 768, 768), (128, 768, 2304), (128, 768, 3072), (128, 3072, 768), (256, 768, 3072), (256, 3072, 768)],
    *[(256, 256, 1024), (256, 1024, 256), (256, 384, 64), (1024, 32, 192), (1024, 128, 512), (1024, 512, 128)],
    *[(4096, 64, 256), (4096, 256, 64), (4096, 320, 320), (512, 1280, 5120), (512, 5120, 1280), (512, 768, 2304)],
    *[(512, 3072, 768), (512, 768, 768), (512, 4096, 4096), (1024, 768, 3072), (1024, 3072, 768), (1024, 640, 640)],
    *[(2048, 512, 2048), (2048, 2048, 512), (2048, 1280, 5120), (4096, 768, 3072), (4096, 3072, 768)],
    *[(8192, 768, 768), (4096, 2560, 2560), (32768, 512, 128), (32768, 128, 512)],
    *[(16384, 32, 32), (16384, 16, 96), (4096, 24, 144), (4096, 144, 48), (131072, 32, 96), (16384, 96, 384)],
]
# The greatest height, the width and the channels of 3 by 3 windows
CONVOLUTIONS = [
    *[(64, 56, 64), (32, 28, 128), (16, 14, 256), (8, 7, 512), (16, 16, 640), (32, 32, 640), (64, 64, 320)],
    *[(256, 28, 128), (256, 14, 256), (256, 7, 512), (512, 256, 64), (128, 128, 256)],
]
# The same of 7 by 7 windows over three channels
PICTURES = [(128, 112, 64), (1024, 112, 64), (512, 256, 32)]
# A model repeats its product with other weights, until those exceed the cache or the work is ample.
FEWEST_LAYERS, MOST_LAYERS, AMPLE_WEIGHTS, AMPLE_TERMS = 3, 12, 3e7, 3e10
# Each kernel serves a class of sizes, and is timed at these shares of its top.
SHARES = [1, 0.8, 0.6]
# A run costs this much beyond its layers.
RUNS, RUN_SECONDS = 6, 26e-6
# The type of the file, and the features to leave unused
NO_MATRIX = int(ingot.Feature.MATRIX)
KINDS = {
    "matrix": (np.float16, 0),
    "planes": (np.float32, 0),
    "plain": (np.float32, NO_MATRIX),
    "pairs": (np.float16, NO_MATRIX),
}
SIZES = ["m", "n", "k", "tile_m", "tile_n", "tile_k", "teams_m", "teams_n", "teams_k"]
SIZES += ["depth", "ring", "split", "taps", "thrift"]


class Chain:
    """Layers that each take the result of the one before, as in a model."""

    def __init__(self, shape: tuple[int, int, int], window: int, dtype: Any, device: ingot.Device) -> None:
        rows, middle, n = shape
        self.window, self.n, self.width = window, n, middle if window else 0
        self.given = {0: middle, 3: n, 7: 3}[window]
        self.k = self.given * max(window, 1) ** 2
        enough = min(AMPLE_WEIGHTS, AMPLE_TERMS / rows / max(self.width, 1)) / self.k / n
        self.layers = min(max(round(enough), FEWEST_LAYERS), MOST_LAYERS)
        random = np.random.default_rng(0)
        x = random.random((1, rows, middle, n) if window else (rows, n), np.float32).astype(dtype)
        parts = [x.take(range(round(share * rows)), int(window > 0)) for share in SHARES]
        self.feeds = [{"x": ingot.Tensor(part, device)} for part in parts]
        weight = (random.random((n, self.given, window, window) if window else (n, self.k), np.float32) - 0.5) * (
            24 / self.k
        ) ** 0.5
        self.model, self.device = self._write(x, weight.astype(dtype)), device

    def _write(self, x: Any, weight: Any) -> bytes:
        constants = {"zero": [0], "one": [1], "given": [self.given], "repeats": [1, max(self.k // self.n, 1)]}
        arrays = {name: np.array(values) for name, values in constants.items()}
        nodes = [helper.make_node("Transpose", ["x"], ["x0"], perm=[0, 3, 1, 2] if self.width else [0, 1])]
        for i in range(self.layers):
            arrays[f"w{i}"], arrays[f"b{i}"] = np.roll(weight, i, 0), weight.ravel()[i : i + self.n]
            operands = [f"a{i}", f"w{i}", f"b{i}"]
            if self.width:
                nodes.append(helper.make_node("Slice", [f"x{i}", "zero", "given", "one"], [f"a{i}"]))
                nodes.append(helper.make_node("Conv", operands, [f"p{i}"], pads=[self.window // 2] * 4))
            else:
                nodes.append(helper.make_node("Tile", [f"x{i}", "repeats"], [f"t{i}"]))
                nodes.append(helper.make_node("Slice", [f"t{i}", "zero", "given", "one"], [f"a{i}"]))
                nodes.append(helper.make_node("Gemm", operands, [f"p{i}"], transB=1))
            nodes.append(helper.make_node("Relu", [f"p{i}"], [f"x{i + 1}"]))
        nodes.append(helper.make_node("Slice", [f"x{self.layers}", "zero", "one", "one"], ["y"]))
        shape: list[Any] = [1, "rows", *x.shape[2:]] if self.width else ["rows", self.n]
        port = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), shape)
        initializers = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
        graph = helper.make_graph(nodes, "chain", [port], [helper.make_empty_tensor_value_info("y")], initializers)
        return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString())

    def open(self) -> ingot.InferenceSession:
        session = ingot.InferenceSession(self.model, device=self.device)
        for feed in self.feeds:
            session.run(None, feed, on_device=True)
        return session

    def measure(self, session: ingot.InferenceSession, kind: str) -> Iterator[list[object]]:
        for feed in self.feeds:
            seconds = min(timeit.repeat(partial(session.run, None, feed, on_device=True), number=1, repeat=RUNS))
            rows = [row for row in session.profile(feed) if row.kernel.startswith(f"matmul {kind} ")]
            if rows:
                m = math.prod(feed["x"].shape[:-1])
                k, *tiling = re.findall(r"\d+", re.split(r"x(?=\d+ tile )", rows[-1].kernel)[1])
                times = np.median([row.seconds for row in rows]), (seconds - RUN_SECONDS) / self.layers
                yield [kind, self.width, m, self.n, k, *tiling, rows[-1].registers, *(f"{1e6 * t:.2f}" for t in times)]


def sample(kind: str, schedules: range, deadline: float) -> Iterator[list[object]]:
    dtype, disable = KINDS[kind]
    device = ingot.Device(disable=disable)
    problems = [
        (shape, window) for window, shapes in {0: PRODUCTS, 3: CONVOLUTIONS, 7: PICTURES}.items() for shape in shapes
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        chains = list(pool.map(lambda problem: Chain(problem[0], problem[1], dtype, device), problems))
        for schedule in takewhile(lambda _: time.monotonic() < deadline, schedules):
            os.environ["INGOT_SCHEDULE"] = str(schedule)
            for chain, session in zip(chains, list(pool.map(Chain.open, chains)), strict=True):
                yield from chain.measure(session, kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a CSV file")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--schedules", type=int, nargs=2, default=[0, 32], help="the range of INGOT_SCHEDULE to try")
    parser.add_argument("--seconds", type=float, default=120, help="the most for each kind")
    options = parser.parse_args()
    os.environ["INGOT_BACKGROUND"] = "0"
    with options.output.open("w", newline="", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["kind", "width", *SIZES, "registers", "alone", "in_run"])
        for kind in options.kinds:
            writer.writerows(sample(kind, range(*options.schedules), time.monotonic() + options.seconds))


if __name__ == "__main__":
    main()
