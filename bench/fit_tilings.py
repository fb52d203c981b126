"""Fits the costs and trees in src/kernels/fitted.c to the times in tilings.csv.

Needs the build's target tiling_model.
"""

import argparse
import csv
import ctypes
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import GroupKFold, cross_val_predict

ROOT = Path(__file__).resolve().parent.parent
KINDS = ["plain", "matrix", "planes", "pairs"]
IN_MODELS = {"in_model": len(KINDS), "before_norm": len(KINDS) + 1}
# The fields of Costs after those of REGISTERS, with a first guess for threads and one for matrix units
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
# For each kind, from the driver's counts of registers and not from times
REGISTERS = {"registers": (31.3, 15.9, 29.9, 31.3), "spare": (0, 14, 0, 0), "hoisted": (0.3, 1, 0.3, 0.3)}
CYCLES_PER_MICROSECOND = 1755
# How strongly costs are drawn to their first guess
PULL = 0.5
# How much a product's level counts beside the order of its tilings, and a time alone beside one in a run
LEVEL, ALONE = 0.3, 0.6
# and a time in a model beside one in a chain of like products
IN_MODEL = 2
SEVERAL = 12
# The trees' learning rate, and the most that they are asked to correct
RATE, OUTLIER = 0.2, 0.6

Floats = NDArray[np.float64]


class Forest(NamedTuple):
    features: int
    trees: int
    leaves: int

    @staticmethod
    def of(model: ctypes.CDLL) -> "Forest":
        return Forest(*(ctypes.c_int * 3).in_dll(model, "forest"))


class Series:
    """The samples of one kind that have a time `in_run`, or else one alone."""

    def __init__(self, model: ctypes.CDLL, kind: int, lines: list[list[str]], in_run: bool) -> None:
        column = -1 if in_run else -2
        codes = {KINDS[kind]: kind} | (IN_MODELS if KINDS[kind] == "matrix" else {})
        rows = [line for line in lines if line[0] in codes and line[column]]
        self.model, self.name, self.in_run = model, KINDS[kind], in_run
        self.samples = np.array([[codes[row[0]], *map(int, row[1:-3])] for row in rows], np.int32)
        self.times = np.array([float(row[column]) for row in rows])
        self.products = np.unique(
            [",".join([str(row[0] in IN_MODELS), *row[1:5]]) for row in rows], return_inverse=True
        )[1]
        self.features = np.empty((len(rows), Forest.of(model).features), np.float32)
        self.weights = np.array([1.0 if row[-2] else IN_MODEL for row in rows])

    def predict(self, costs: Floats) -> Floats:
        """Also fills in the features."""
        cycles = np.empty(len(self.times))
        count, in_run = ctypes.c_size_t(len(cycles)), ctypes.c_bool(self.in_run)
        self.model.estimate(costs.ctypes, self.samples.ctypes, count, in_run, cycles.ctypes, self.features.ctypes)
        times: Floats = cycles / CYCLES_PER_MICROSECOND + (0 if self.in_run else costs[-1])
        return times

    def errors(self, costs: Floats, level: float) -> Floats:
        """Logarithms, with only a share `level` of what a product's samples have in common."""
        errors: Floats = np.log(self.predict(costs) / self.times)
        errors -= (1 - level) * (np.bincount(self.products, errors) / np.bincount(self.products))[self.products]
        return errors

    def residuals(self, costs: Floats) -> Floats:
        # A product with few samples counts for as much as one with several.
        weights = self.weights * np.sqrt(np.maximum(SEVERAL / np.bincount(self.products), 1))[self.products]
        weighted: Floats = self.errors(costs, LEVEL) * weights * (1 if self.in_run else ALONE)
        return weighted

    def regret(self, predicted: Floats) -> str:
        """How much slower the tiling that the model picks among a product's samples is than the best of them."""
        members = [self.products == product for product in np.unique(self.products)]
        ratios = [self.times[m][predicted[m].argmin()] / self.times[m].min() for m in members]
        where = "in a run" if self.in_run else "alone"
        loss = np.mean(ratios) - 1
        return f"{self.name}: {len(self.times)} samples {where}; slower than the best by {loss:.1%} on average"


def fit(model: ctypes.CDLL, kind: int, lines: list[list[str]]) -> Floats:
    series = [Series(model, kind, lines, in_run) for in_run in (False, True)]
    # The last is no cost, but the microseconds that a profile adds to a dispatch.
    start = np.array([*(guesses[KINDS[kind] in ("matrix", "planes")] for guesses in START.values()), 1], float)

    def costs(steps: Floats) -> Floats:
        return np.concatenate([[counts[kind] for counts in REGISTERS.values()], start * np.exp(steps)])

    def residuals(steps: Floats) -> Floats:
        return np.concatenate([*(each.residuals(costs(steps)) for each in series), PULL * steps])

    steps = least_squares(residuals, np.zeros(len(start)), loss="soft_l1", f_scale=0.1).x
    for each in series:
        print(each.regret(each.predict(costs(steps))))
    return costs(steps)[:-1]


def numbers(values: Iterable[float], form: str) -> str:
    return "{" + ",".join(f"{float(format(value, form)) + 0:g}" for value in values) + "}"


def complete(tree: Any, leaves: int, rate: float) -> str:
    """A tree as cost.h has it. A leaf above the last level is repeated below."""
    nodes = [0]
    for i in range(leaves - 1):
        nodes += [max(children[nodes[i]], nodes[i]) for children in (tree.children_left, tree.children_right)]
    inner, last = nodes[: leaves - 1], nodes[leaves - 1 :]
    lists = (
        (np.maximum(tree.feature[inner], 0), "d"),
        (tree.threshold[inner], ".4g"),
        (rate * tree.value[last, 0, 0], ".4f"),
    )
    return "    {" + ",\n     ".join(numbers(*each) for each in lists) + "},\n"


def fit_trees(series: Series, costs: Floats) -> str:
    forest = Forest.of(series.model)
    wanted, weights = np.clip(-series.errors(costs, 0), -OUTLIER, OUTLIER), {"sample_weight": series.weights**2}
    shape = {"n_estimators": forest.trees, "max_depth": forest.leaves.bit_length() - 1, "min_samples_leaf": 15}
    trees = GradientBoostingRegressor(init="zero", learning_rate=RATE, random_state=0, **shape)
    widths = np.unique(series.samples[:, 3:5], axis=0, return_inverse=True)[1]
    unseen = cross_val_predict(trees, series.features, wanted, groups=widths, cv=GroupKFold(), params=weights)
    print(f"With trees fitted to other widths, {series.regret(series.predict(costs) * np.exp(unseen))}")
    trees.fit(series.features, wanted, **weights)
    return "".join(complete(each.tree_, forest.leaves, RATE) for each in trees.estimators_[:, 0])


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
            for field, cost in zip([*REGISTERS, *START], costs, strict=True)
        )
        source += f"\nconst Costs {name}_costs = {{\n{fields}}};\n"
        if name == "matrix":
            trees = fit_trees(Series(model, kind, lines, in_run=True), costs)
    source += f"\nconst Tree hopper_trees[] = {{\n{trees}}};\n"
    (ROOT / "src" / "kernels" / "fitted.c").write_text(source)


if __name__ == "__main__":
    main()
