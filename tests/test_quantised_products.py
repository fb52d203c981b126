"""Products of 8-bit operands: exact where they give integers, and taken before a dequantisation where they can be."""

import numpy as np
import pytest

import ingot
from graphs import Graph


@pytest.fixture(params=[0, 7], ids=["best", "other"], autouse=True)
def schedule(request, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", str(request.param))
    return request.param


def activation(g, *shape):
    codes = g.input(value=g.random.integers(0, 256, shape, np.uint8))
    return g.DequantizeLinear(codes, 0.02, np.uint8(117))


def weights(g, *shape, axis):
    codes, count = g.random.integers(-128, 128, shape, np.int8), shape[axis]
    zeros = g.random.integers(-9, 9, count, np.int8)
    return g.DequantizeLinear(codes, np.abs(g.values(count, scale=0.01)), zeros, axis=axis)


PRODUCTS = {
    "matmul": lambda g: g.MatMul(activation(g, 2, 9, 40), weights(g, 40, 24, axis=1)),
    "gemm": lambda g: g.Gemm(activation(g, 11, 40), weights(g, 24, 40, axis=0), g.values(24), transB=1, alpha=0.5),
    "conv": lambda g: g.Conv(activation(g, 1, 48, 5, 6), weights(g, 48, 48, 3, 3, axis=0), g.values(48), pads=[1] * 4),
    "depthwise": lambda g: g.Conv(activation(g, 1, 8, 5, 6), weights(g, 8, 1, 3, 3, axis=0), group=8, pads=[1] * 4),
    "scales along the sum": lambda g: g.MatMul(activation(g, 9, 24), weights(g, 24, 24, axis=0)),
    "scales of input channels": lambda g: g.Conv(activation(g, 1, 8, 3, 4), weights(g, 8, 8, 1, 1, axis=1)),
    "weights alone": lambda g: g.Conv(g.input(1, 48, 5, 6), weights(g, 48, 48, 3, 3, axis=0)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_dequantised_operands(name, schedule):
    g = Graph()
    session = g.check(PRODUCTS[name](g))
    info = session.device.info
    if name in ("matmul", "gemm", "conv") and ingot.Feature.MATRIX in info.features:
        on_units = any(row.kernel.startswith("matmul matrix") for row in session.profile(g.feed))
        assert on_units == bool(schedule or info.kind != "software")


def test_integer_sums_beyond_float32_are_exact():
    g = Graph()
    a = g.input(value=g.random.integers(250, 256, (9, 1001), np.uint8))
    sums = g.MatMulInteger(a, g.random.integers(250, 256, (1001, 16), np.uint8))
    image = g.input(value=g.random.integers(250, 256, (1, 2, 21, 21), np.uint8))
    taps = g.ConvInteger(image, g.random.integers(250, 256, (2, 1, 19, 19), np.uint8), group=2)
    g.check(sums, g.Cast(sums, to=1), taps)


def test_sums_are_not_taken_for_an_overflow_of_fp16():
    g = Graph()
    a = g.input(value=g.random.integers(200, 256, (9, 64), np.uint8))
    sums = g.Cast(g.MatMulInteger(a, g.random.integers(200, 256, (64, 16), np.uint8)), to=1)
    session = g.check(g.Softmax(g.Mul(sums, 1e-5)), precision="fp16")
    assert session.statistics().precision == "fp16"


def test_weights_stay_eight_bits_wide():
    g, device = Graph(), ingot.Device()
    y = g.Conv(activation(g, 1, 256, 4, 4), weights(g, 256, 256, 3, 3, axis=0), pads=[1] * 4)
    before = device.statistics().bytes_in_use
    session = g.check(y, device=device)
    kept = device.statistics().bytes_in_use - before - session.statistics().activation_bytes
    assert kept < 2.2 * 256 * 256 * 9
