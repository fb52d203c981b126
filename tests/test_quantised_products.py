"""Products of 8-bit operands: exact where they give integers, and taken before a dequantisation where they can be."""

import numpy as np
import pytest

import ingot
from graphs import EMULATED, Graph, assert_agree, reference
from oracle import assert_close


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


def symmetric(g, dtype, *shape):
    info = np.iinfo(dtype)
    codes = g.random.integers(info.min, info.max, shape, dtype, endpoint=True)
    return codes, dtype(128 if dtype is np.uint8 else 0)


@pytest.mark.parametrize(
    "left, right, zero", [(np.uint8, np.int8, 0), (np.uint8, np.uint8, 255), (np.int8, np.int8, -77)]
)
def test_dot_products_are_exact(schedule, left, right, zero):
    g, device = Graph(), ingot.Device(disable=ingot.Feature.MATRIX)
    (b, b_zero), (w, _) = symmetric(g, right, 1004, 21), symmetric(g, right, 12, 8, 3, 3)
    sums = g.MatMulInteger(g.input(value=symmetric(g, left, 2, 19, 1004)[0]), b, g.input(value=left(zero)), b_zero)
    image = g.input(value=symmetric(g, left, 2, 16, 7, 5)[0])
    taps = g.ConvInteger(image, w, left(zero), b_zero, group=2, pads=[1] * 4)
    session = g.check(sums, taps, device=device)
    dots = sum(row.kernel.startswith("matmul dots") for row in session.profile(g.feed))
    assert dots == 2 * (
        ingot.Feature.DOT_PRODUCT in device.info.features and (schedule or device.info.kind != "software") > 0
    )


@pytest.mark.parametrize("odd_zero", [0, 1])
def test_dot_products_take_only_weights_that_fit_a_signed_byte(schedule, odd_zero):
    g, device = Graph(), ingot.Device(disable=ingot.Feature.MATRIX)
    zeros = np.zeros(1100, np.int8)
    zeros[-1] = odd_zero
    b = g.DequantizeLinear(symmetric(g, np.int8, 32, 1100)[0], np.abs(g.values(1100)), zeros, axis=1)
    session = g.check(g.MatMul(activation(g, 20, 32), b), device=device)
    if schedule and ingot.Feature.DOT_PRODUCT in device.info.features:
        assert any(row.kernel.startswith("matmul dots") for row in session.profile(g.feed)) != odd_zero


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


@pytest.mark.parametrize(
    ("k", "n", "bits", "block", "zeros", "dtype"),
    [
        (4160, 6, 4, 32, False, np.float16),
        (256, 37, 4, 128, True, np.float32),
        (192, 70, 4, 64, True, np.float16),
        (352, 72, 4, 32, False, np.float16),
        (512, 72, 8, 32, True, np.float16),
        (176, 200, 4, 16, True, np.float16),
        (1024, 20, 8, 64, True, np.float32),
        (512, 66, 2, 32, False, np.float32),
    ],
)
@pytest.mark.parametrize("rows", [(1, 1), (5, 2), (1, 37)])
def test_few_rows_times_blocks_of_codes(rows, k, n, bits, block, zeros, dtype, schedule):
    """Two products with a gate between them are one kernel."""
    g, blocks = Graph(dtype=dtype), k // block
    x = g.input(*rows, k)

    def packed(codes):
        codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % (8 // bits))]).reshape(n, -1, 8 // bits)
        return (codes << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)

    def product():
        codes, scales = g.random.integers(0, 2**bits, (n, k)), g.values(n, blocks, scale=k**-0.5 / 2**bits)
        points = g.random.integers(0, 2**bits, (n, blocks)) if zeros else np.full((n, blocks), 2**bits // 2)
        weights = (codes - points.repeat(block, 1)) * scales.astype(float).repeat(block, 1)
        inputs = packed(codes).reshape(n, blocks, -1), scales, *[packed(points)] * zeros
        y = g.MatMulNBits(x, *inputs, K=k, N=n, bits=bits, block_size=block, domain="com.microsoft")
        return y, g.feed[x].astype(float) @ weights.T

    (gate, first), (up, second) = product(), product()
    session = ingot.InferenceSession(g.model(g.Mul(g.Tanh(gate), up), free=zeros))
    assert_close(session.run(None, g.feed)[0], dtype(np.tanh(first) * second))
    kernels = [row.kernel.split()[0] for row in session.profile(g.feed) if row.flops]
    if schedule and dtype == np.float16 and EMULATED:
        names = "\n".join(row.kernel for row in session.profile(g.feed))
        assert ("matvec matrix" in names) == (rows == (5, 2))
        assert ("matmul dequantising" in names) == (rows == (1, 37) and k % 32 == 0 and n > 8)
    if rows == (1, 37):
        return
    if schedule or session.device.info.kind != "software":
        assert kernels == ["matvec"]
    elif rows == (1, 1):
        assert kernels == ["reduce"]


@pytest.mark.parametrize("scale", [6e4, 1e-4])
def test_sums_in_packed_fp16_keep_their_range(scale):
    g = Graph(dtype=np.float16)
    x = g.input(value=(scale * g.random.uniform(0.5, 1, (1, 512))).astype(np.float16))
    codes, scales = np.zeros((64, 16, 16), np.uint8), np.full((64, 16), 1e-4 if scale > 1 else 1, np.float16)
    y = g.MatMulNBits(x, codes, scales, K=512, N=64, block_size=32, domain="com.microsoft")
    expected = np.full((1, 64), -8 * float(scales[0, 0]) * g.feed[x].sum(dtype=float), np.float16)
    session = ingot.InferenceSession(g.model(y))
    assert_close(session.run(None, g.feed)[0], expected)
    assert max(row.bytes for row in session.profile(g.feed)) < codes.nbytes + 2 * scales.nbytes, "scales were widened"


@pytest.mark.parametrize(
    ("k", "n", "norm", "shown", "disable"),
    [
        (576, 131, "root mean square", False, 0),
        (512, 512, "layer", False, ingot.Feature.SUBGROUPS | ingot.Feature.SHUFFLES),
        (9000, 16, "layer", False, 0),
        (256, 256, "root mean square", True, 0),
    ],
)
def test_a_product_of_one_row_normalises_it(k, n, norm, shown, disable, schedule):
    """Unless the normalised row is needed as such."""
    g = Graph()
    x = g.Add(g.input(1, k), g.input(1, k))
    if norm == "layer":
        x = g.LayerNormalization(x, g.values(k), g.values(k))
    else:
        x = g.SimplifiedLayerNormalization(x, g.values(k))

    def product(n):
        blocks = -(-k // 32)
        codes = g.random.integers(0, 256, (n, blocks, 16), np.uint8)
        return g.MatMulNBits(x, codes, g.values(n, blocks), K=k, N=n, block_size=32, domain="com.microsoft")

    model = g.model(product(n), product(n + 8), *[x] * shown)
    session = ingot.InferenceSession(model, device=ingot.Device(disable=disable))
    assert_agree(session.run(None, g.feed), reference(model, g.feed))
    kernels = [row.kernel.split()[0] for row in session.profile(g.feed)]
    assert ("reduce" in kernels) == (shown or (session.device.info.kind == "software" and not schedule))


@pytest.mark.parametrize(("k", "gain"), [(576, 1), (9984, 1), (576, 1e6), (576, 1e-8)])
def test_a_row_that_a_product_normalises_in_fp16_keeps_its_range(k, gain, caplog):
    g = Graph()
    x = g.SimplifiedLayerNormalization(g.input(1, k), g.values(k, scale=gain))
    codes, scales = g.random.integers(0, 256, (40, k // 32, 16), np.uint8), g.values(40, k // 32, scale=0.01 / gain)
    g.check(g.MatMulNBits(x, codes, scales, K=k, N=40, block_size=32, domain="com.microsoft"), precision="fp16")
    assert gain != 1 or "fp32 from now on" not in caplog.text
