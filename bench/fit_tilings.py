"""Fits the costs in src/kernels/fitted.c to the times in tilings.csv. Needs the build's target tiling_model."""

import argparse
import csv
import ctypes
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

ROOT = Path(__file__).resolve().parent.parent
KINDS = ["plain", "matrix", "planes", "pairs"]
# The fields of Costs after the first, with a first guess for threads and one for matrix units
START = {
    "spilling": (0.005, 0.005),
    "flops": (400, 4000),
    "far_bytes": (100, 150),
    "row_bytes": (30, 60),
    "shared_far_bytes": (60, 60),
    "near_bytes": (250, 250),
    "staging": (10, 3),
    "gathering": (1, 1),
    "scattering": (20, 20),
    "result": (0.05, 0.05),
    "partial": (0.03, 0.03),
    "split": (0.05, 0.1),
    "alone": (0.4, 0.6),
    "idle": (0, 1),
    "start": (200, 200),
    "latency": (250, 200),
    "barrier": (60, 180),
    "product": (15, 1),
    "load": (10, 20),
    "pass": (400, 300),
    "item": (30, 30),
    "team": (10, 40),
    "epilogue": (0, 150),
    "ring": (1.5, 1.2),
    "code": (20, 4),
    "wake": (1400, 1400),
    "signal": (4, 4),
    "early": (0.5, 0.5),
    "sum": (1500, 1500),
}
# The samples cannot show this, which decides what tilings are tried at all.
REGISTERS = (31.3, 15.9, 29.9, 31.3)
CYCLES_PER_MICROSECOND = 1755
# How strongly costs are drawn to their first guess
PULL = 0.5
# How much a product's level counts beside the order of its tilings, and a time alone beside one in a run
LEVEL, ALONE = 0.3, 0.6
SEVERAL = 12

Floats = NDArray[np.float64]


class Series:
    """The samples of one kind that have a time `in_run`, or else one alone."""

    def __init__(self, model: ctypes.CDLL, kind: int, lines: list[list[str]], in_run: bool) -> None:
        column = -1 if in_run else -2
        codes = {KINDS[kind]: kind} | ({"in_model": len(KINDS)} if KINDS[kind] == "matrix" else {})
        rows = [line for line in lines if line[0] in codes and line[column]]
        self.model, self.in_run = model, in_run
        self.samples = np.array([[codes[row[0]], *map(int, row[1:-3])] for row in rows], np.int32)
        self.times = np.array([float(row[column]) for row in rows])
        self.products = np.unique([",".join(row[:5]) for row in rows], return_inverse=True)[1]

    def predict(self, costs: Floats) -> Floats:
        cycles = np.empty(len(self.times))
        count = ctypes.c_size_t(len(cycles))
        self.model.estimate(costs.ctypes, self.samples.ctypes, count, ctypes.c_bool(self.in_run), cycles.ctypes)
        times: Floats = cycles / CYCLES_PER_MICROSECOND + (0 if self.in_run else costs[-1])
        return times

    def residuals(self, costs: Floats) -> Floats:
        errors = np.log(self.predict(costs) / self.times)
        counts = np.bincount(self.products)
        errors -= (1 - LEVEL) * (np.bincount(self.products, errors) / counts)[self.products]
        # A product with few samples counts for as much as one with several.
        weights = np.sqrt(np.maximum(SEVERAL / counts, 1))[self.products]
        weighted: Floats = errors * weights * (1 if self.in_run else ALONE)
        return weighted

    def regret(self, costs: Floats) -> str:
        """How much slower the tiling that the model picks among a product's samples is than the best of them."""
        predicted = self.predict(costs)
        members = [self.products == product for product in np.unique(self.products)]
        ratios = [self.times[m][predicted[m].argmin()] / self.times[m].min() for m in members]
        where = "in a run" if self.in_run else "alone"
        return f"{len(self.times)} samples {where}; slower than the best by {np.mean(ratios) - 1:.1%} on average"


def fit(model: ctypes.CDLL, kind: int, lines: list[list[str]]) -> Floats:
    both = [Series(model, kind, lines, in_run) for in_run in (False, True)]
    series = [each for each in both if len(each.times)]
    # The last is no cost, but the microseconds that a profile adds to a dispatch.
    start = np.array([*(guesses[KINDS[kind] in ("matrix", "planes")] for guesses in START.values()), 1], float)

    def costs(steps: Floats) -> Floats:
        return np.concatenate([[REGISTERS[kind]], start * np.exp(steps)])

    def residuals(steps: Floats) -> Floats:
        return np.concatenate([*(each.residuals(costs(steps)) for each in series), PULL * steps])

    steps = least_squares(residuals, np.zeros(len(start)), loss="soft_l1", f_scale=0.1).x
    for each in series:
        print(f"{KINDS[kind]}: {each.regret(costs(steps))}")
    return costs(steps)[:-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    model = ctypes.CDLL(str(parser.parse_args().build / "bench" / "libtiling_model.so"))
    with (ROOT / "bench" / "tilings.csv").open() as file:
        lines = list(csv.reader(file))
    source = '/* Written by bench/fit_tilings.py, from the times in bench/tilings.csv. */\n#include "kernels/cost.h"\n'
    source += "\n/* clang-format off */"
    for kind, name in enumerate(KINDS):
        costs = fit(model, kind, lines)
        fields = "".join(
            f"    .{field} = {float(f'{cost:.3g}'):g},\n"
            for field, cost in zip(["registers", *START], costs, strict=True)
        )
        source += f"\nconst Costs {name}_costs = {{\n{fields}}};\n"
    (ROOT / "src" / "kernels" / "fitted.c").write_text(source)


if __name__ == "__main__":
    main()
