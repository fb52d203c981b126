"""Integers whose intermediate values are wider than their results, against Python's own."""

import math
from fractions import Fraction

import numpy as np
import pytest

import ingot
from oracle import Fixed, assert_close, floats, generator, ints, run, single

TYPES = [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64]


@pytest.fixture(scope="module")
def devices():
    return {"full": ingot.Device(), "narrow": ingot.Device(disable=ingot.Feature.INT64 | ingot.Feature.FLOAT64)}


@pytest.fixture(params=[*(("full", t) for t in TYPES), ("narrow", np.int32), ("narrow", np.uint32)], ids=str)
def typed(request, devices):
    """A type, and a function that runs one node on a device."""
    kind, dtype = request.param

    def run_there(*arguments, **options):
        model, feed = single(*arguments, **options)
        return ingot.InferenceSession(model, device=devices[kind]).run(None, feed)[0].tolist()

    return dtype, run_there


def spread(dtype, rows, length, low=None):
    """Rows of every magnitude."""
    info = np.iinfo(dtype)
    x = generator(rows, length).integers(info.min if low is None else low, info.max, (rows, length), dtype, True)
    return x >> (np.arange(rows) % info.bits).astype(dtype)[:, None]


@pytest.mark.parametrize(("rows", "length"), [(70, 3), (6, 70001)])
def test_a_mean_is_exact(typed, rows, length):
    dtype, run_there = typed
    x, info = spread(dtype, rows, length), np.iinfo(dtype)
    x[1], x[2], x[3], x[4] = info.max, info.min, info.max, min(length, info.max) - 1
    x[3, 0] -= 1
    assert run_there("ReduceMean", x, ints(1), keepdims=0) == [int(Fraction(sum(row), length)) for row in x.tolist()]


@pytest.mark.parametrize("length", [1, 2, 300])
def test_a_norm_is_exact(typed, length):
    dtype, run_there = typed
    x, most = spread(dtype, 130, length) // dtype(math.isqrt(length - 1) + 1), np.iinfo(dtype).max
    x[:3] = 0
    x[1, 0] = most
    x[2, :2] = [3 * (most // 5), 4 * (most // 5)][:length]
    expected = [math.isqrt(sum(v * v for v in row)) for row in x.tolist()]
    actual = run_there("ReduceL2", x, ints(1), keepdims=0)
    assert [a for a, e in zip(actual, expected, strict=True) if e <= most] == [e for e in expected if e <= most]


def test_roots_and_powers_are_exact(typed):
    dtype, run_there = typed
    most = np.iinfo(dtype).max
    x = np.append(spread(dtype, 70, 1, 0), np.array([math.isqrt(most) ** 2, math.isqrt(most) ** 2 - 1, most], dtype))
    assert run_there("Pow", x, floats(0.5)) == [math.isqrt(v) for v in x.tolist()]
    exponents = np.arange(int(math.log(most, 3)) + 1)
    assert run_there("Pow", dtype([3]), exponents.astype(np.float32)) == [3 ** int(e) for e in exponents]
    assert run_there("Pow", dtype([4, 9, 16]), np.float32([1.5])) == [8, 27, 64]


def test_logarithms_of_sums_are_exact(typed):
    dtype, run_there = typed
    most = np.iinfo(dtype).max
    edge = math.ceil(math.exp(min(int(math.log(most)), 21)))
    rows = [[edge - 1, 0], [edge - 1, 1], [most, most], [1, 0], *([[most, 8 - most]] if np.iinfo(dtype).min else [])]
    assert run_there("ReduceLogSum", dtype(rows), ints(1), keepdims=0) == [int(math.log(sum(row))) for row in rows]
    rows = [[most - 2] * 3, [most, np.iinfo(dtype).min, 0]]
    assert run_there("ReduceLogSumExp", dtype(rows), ints(1), keepdims=0) == [most - 1, most]


def test_elementwise_operators_keep_every_digit(typed):
    dtype, run_there = typed
    most = np.iinfo(dtype).max
    x = dtype([most, most - 2, 1])
    assert run_there("Mean", x, x - dtype(1), dtype(1) + x - dtype(1)) == [most - 1, most - 3, 0]
    assert run_there("Shrink", x, lambd=1.5, bias=2.0) == [most - 2, most - 4, 0]
    assert run_there("Resize", x, None, floats(1), mode="linear") == x.tolist()
    grid = np.float32([[[[-1, 0], [0, 0], [9, 0]]]])
    assert run_there("GridSample", x.reshape(1, 1, 1, 3), grid, mode="nearest", align_corners=1) == [
        [[[most, most - 2, 0]]]
    ]


BIG = 1700000001


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "expected"),
    [
        ("ReduceMean", [np.int32([1700000000, 1700000002])], {}, np.int32([BIG])),
        ("ReduceMean", [Fixed(np.int32([[-BIG, -BIG - 1]] * 2))], {}, np.int32([[-BIG]])),
        ("ReduceLogSumExp", [np.int32([-BIG, -BIG])], {}, np.int32([1 - BIG])),
        ("Pow", [np.int32([0, 1, -1, -1]), np.int64([2**32, 2**40, 2**40 + 1, -(2**40)])], {}, np.int32([0, 1, -1, 1])),
        ("Pow", [np.float32([-1, -1]), np.int64([2**24 + 1, 2**24 + 2])], {}, np.float32([-1, 1])),
        ("Pow", [np.float32([-1]), ints(2**60 + 1)], {}, np.float32([-1])),
        ("Pow", [np.int32([10**6 + 2001]), np.float32([1.5])], {}, np.int32([1001**3])),
        ("Range", np.int64([-(2**63), 2**63 - 1, 2**63 - 1]), {}, np.int64([-(2**63), -1, 2**63 - 2])),
        ("Range", np.int64([2**61 + 1, 0, -(2**60)]), {}, np.int64([2**61 + 1, 2**60 + 1, 1])),
        (
            "Gemm",
            [np.int32([[BIG, BIG]]), np.int32([[1], [1]]), np.int32(4)],
            {"alpha": 0.5, "beta": 0.25},
            np.int32([[BIG + 1]]),
        ),
        ("Gemm", [np.int64([[2**60 + 1]]), np.int64([[1]])], {"alpha": 2.0}, np.int64([[2**61 + 2]])),
        (
            "Resize",
            [np.int32([BIG, BIG + 6]), None, None, ints(4)],
            {"mode": "linear", "coordinate_transformation_mode": "asymmetric"},
            BIG + np.int32([0, 3, 6, 6]),
        ),
        ("OneHot", [np.uint64([2**64 - 1, 2**32, 1]), ints(2), ints(0, 1)], {}, np.int64([[0, 0], [0, 0], [0, 1]])),
        (
            "DequantizeLinear",
            [np.int32([BIG, -BIG]), np.float32(1), np.int32(BIG - 1)],
            {},
            np.float32([1, 1 - 2 * BIG]),
        ),
        ("QuantizeLinear", [np.int32([7, 1000000001]), np.int32([4, 2000000000])], {}, np.uint8([2, 1])),
        (
            "ScatterND",
            [np.int64([2**62 + 1]), np.int64([[0]]), np.int64([2**62 + 4])],
            {"reduction": "mean", "opset": 29},
            np.int64([2**62 + 2]),
        ),
        ("Col2Im", [np.int64([[[2**60 + 1, 2], [1, 3]]]), ints(3), ints(2)], {}, np.int64([[[2**60 + 1, 3, 3]]])),
        ("Erf", [np.int32([0, 1, 9, -9])], {"opset": 9}, np.int32([0, 0, 1, -1])),
        (
            "NegativeLogLikelihoodLoss",
            [np.float32([[1, 2]]), np.int32([1])],
            {"ignore_index": 2**32 + 1},
            np.float32(-2),
        ),
    ],
)
def test_nothing_passes_through_a_narrow_type(name, inputs, attributes, expected):
    np.testing.assert_array_equal(run(name, *inputs, **attributes), expected, strict=True)


def test_a_length_beyond_int32_hides_no_key():
    q = generator(0).standard_normal((1, 1, 2, 4), np.float32)
    assert_close(run("Attention", q, q, q, *[None] * 3, np.int64([2**32 + 1]), opset=24), run("Attention", q, q, q))
