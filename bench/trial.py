"""What every contestant shares: a case's files, the check of a result, and the clock."""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jobs import Link, Row, explain
from models import CASES, Case

Array = np.ndarray[Any, Any]

# Errors are shares of the reference's largest value. Ingot is held to its promises. A peer need only show that it
# computes the same model, since some sum in fp16 or TF32 by default.
TOLERANCE = {"model": 1e-4, "fp16": 2e-2, "peer": 1e-1}
FEWEST_RUNS = 5


class WrongResult(Exception):
    pass


def check(result: Array, expected: Array, standard: str) -> float:
    if result.shape != expected.shape:
        raise WrongResult(f"the shape is {result.shape}, not {expected.shape}")
    error = float(np.abs(result - expected).max() / np.abs(expected).max())
    if not error <= TOLERANCE[standard]:
        raise WrongResult(f"off by {error:.1e} of the largest value")
    return error


def spread(seconds: list[float]) -> Row:
    low, median, high = (1e3 * np.quantile(seconds, [0.1, 0.5, 0.9])).tolist()
    return {"ms": median, "p10_ms": low, "p90_ms": high, "runs": len(seconds)}


def repeat(run: Callable[[], object], seconds: float, fewest: int) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < fewest:
        run()
        times.append(time.perf_counter() - start)
    return times


@dataclass(frozen=True)
class Trial:
    """One job's view of one case. `entries` are the rows that it is to record."""

    label: str
    entries: list[str]
    folder: Path
    device: Row
    seconds: float
    link: Link

    @property
    def case(self) -> Case:
        return CASES[self.label]

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.label}.{suffix}"

    def arrays(self) -> tuple[dict[str, Array], Array]:
        """The inputs by name, and the expected output."""
        feed = dict(np.load(self.file("npz")))
        return feed, feed.pop("expected")

    def time(self, run: Callable[[], object]) -> Row:
        """`run` must wait for the device. The warm-up also outlasts the work that other jobs left queued there."""
        with self.link.alone():
            repeat(run, self.seconds / 3, 2)
            return spread(repeat(run, self.seconds, FEWEST_RUNS))

    @contextlib.contextmanager
    def row(self, entry: str) -> Iterator[Row]:
        """Records the row that the block fills in, or else why it failed, and lets the job go on."""
        row: Row = {}
        try:
            yield row
        except Exception as error:
            traceback.print_exc()
            row = {"failed": explain(error)}
        self.link.record(entry, row)
