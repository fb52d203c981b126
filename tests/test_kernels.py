"""Each kernel template at odd sizes, with and without matrix units, and with sizes baked in or passed as arguments.

Each element of a result is held to the bound that follows from the roundings behind it."""

import os
import re

import numpy as np
import pytest

import bounds
import ingot
from graphs import Graph

# A schedule other than the best is how a software device comes to use a GPU's kernels.
# "Planes" is fp32 on matrix units.
MODES = {
    "plain": ("model", 0, False),
    "plain-free": ("model", 0, True),
    "plain-other": ("model", 37, False),
    "matrix": ("fp16", 1, False),
    "matrix-free": ("fp16", 8, True),
    "matrix-other": ("fp16", 101, False),
    "planes": ("model", 6, True),
}
NEEDS = {"plain": ingot.Feature(0), "matrix": ingot.Feature.MATRIX, "planes": ingot.Feature.MATRIX_FLOAT32}
EMULATED = "tests/emulated" in os.environ.get("LD_LIBRARY_PATH", "")


@pytest.fixture(scope="module")
def devices():
    """For the plain modes, and for the others."""
    return ingot.Device(disable=ingot.Feature.MATRIX), ingot.Device()


@pytest.fixture(params=[pytest.param(mode, marks=pytest.mark.slow if "other" in mode else ()) for mode in MODES])
def check(request, monkeypatch, devices):
    precision, schedule, free = MODES[request.param]
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
    form = request.param.split("-")[0]
    device = devices[form != "plain"]

    def run(g, *outputs, kernel=None, suits_planes=True):
        session = g.check(*outputs, free=free, precision=precision, device=device)
        exact = bounds.evaluate(g, bounds.FP16 if precision == "fp16" else bounds.FP32)
        for name, result in zip(outputs, session.run(None, g.feed), strict=True):
            bounds.assert_within(result, exact[name])
        assert session.statistics().precision == precision
        if kernel:
            used = (EMULATED or NEEDS[form] in device.info.features) and (suits_planes or form != "planes")
            forms = [form] if used and form != "plain" else ["plain", "shuffled"]
            wanted = tuple(f"{kernel} {name}" for name in forms)
            kernels = [row.kernel for row in session.profile(g.feed)]
            assert any(name.startswith(wanted) for name in kernels), kernels
        return session

    return run


@pytest.mark.parametrize("m, k, n", [(1, 64, 40), (37, 51, 29), (64, 128, 64), (130, 1000, 72)])
def test_product_with_weights(check, m, k, n):
    g = Graph()
    y = g.Relu(g.Add(g.linear(g.input(m, k), k, n), g.input(m, n)))
    check(g, y, kernel="matmul")


def test_tiles_of_three_fragments_leave_threads_over(monkeypatch, devices):
    if not EMULATED and ingot.Feature.MATRIX not in devices[1].info.features:
        pytest.skip("the device has no matrix units")
    widths = set()
    for schedule in range(1, 40):
        monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
        g = Graph()
        y = g.Add(g.linear(g.input(70, 8), 8, 96), g.input(70, 96))
        session = g.check(y, precision="fp16", device=devices[1])
        widths |= {int(n) for row in session.profile(g.feed) for n in re.findall(r"tile \d+x(\d+)x", row.kernel)}
        if sum(width % 3 == 0 for width in widths) == 2:
            return
    pytest.fail(f"the tiles were {widths} wide")


@pytest.mark.parametrize("a, b", [((2, 3, 17, 24), (2, 1, 24, 19)), ((3, 1, 33, 9), (2, 9, 16))])
def test_product_of_activations(check, a, b):
    g = Graph()
    x, y = g.input(*a), g.input(*b)
    turned = g.Transpose(g.input(*b[:-2], b[-1], b[-2]), perm=[*range(len(b) - 2), len(b) - 1, len(b) - 2])
    check(g, g.MatMul(x, y), g.MatMul(x, turned), g.MatMul(g.values(11, b[-2]), y), kernel="matmul")


@pytest.mark.parametrize(
    "shape, out, kernel, attributes",
    [
        ((1, 3, 23, 19), 16, (7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
        ((2, 16, 9, 11), 24, (3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 12, 13, 10), 10, (3, 2), {"dilations": [2, 3], "strides": [1, 2], "pads": [0, 2, 1, 0], "group": 2}),
        ((2, 24, 7, 7), 40, (1, 1), {"strides": [2, 2]}),
        ((2, 32, 40), 16, (5,), {"pads": [6, 1], "dilations": [3]}),
        ((2, 9, 31), 5, (5,), {"pads": [2, 2]}),
        ((1, 8, 5, 6, 7), 8, (3, 3, 3), {"pads": [1] * 6}),
    ],
)
def test_convolution(check, shape, out, kernel, attributes):
    g = Graph()
    y = g.Sigmoid(g.conv(g.input(*shape), shape[1], out, *kernel, **attributes))
    check(
        g,
        y,
        kernel="matmul",
        suits_planes=out // attributes.get("group", 1) > 8,
    )


@pytest.mark.parametrize("channels, multiplier, size", [(16, 1, 28), (6, 2, 9)])
def test_windows(check, channels, multiplier, size):
    g = Graph()
    x = g.input(2, channels, size, size)
    y = g.conv(x, channels, channels * multiplier, 3, 3, group=channels, pads=[1, 1, 1, 1])
    wide = g.conv(x, channels, channels, 5, 7, group=channels, pads=[2, 3, 2, 3], strides=[2, 1])
    pooled = g.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    check(g, pooled, g.AveragePool(x, kernel_shape=[2, 3], pads=[0, 1, 1, 1]), g.GlobalAveragePool(y), wide)


def test_a_rotary_embedding_is_one_kernel(check):
    g = Graph()
    x = g.Tanh(g.input(2, 3, 5, 16))
    turned = g.Concat(g.Neg(g.Slice(x, [8], [16], [3])), g.Slice(x, [0], [8], [3]), axis=3)
    session = check(g, g.Add(g.Mul(x, g.values(5, 16)), g.Mul(turned, g.values(5, 16))))
    assert session.statistics().dispatches == 2


def test_a_growing_concatenation_copies_nothing():
    g = Graph()
    parts = [g.conv(g.input(1, 8, 6, 6), 8, 8, 1, 1)]
    for count in range(1, 5):
        parts.append(g.conv(g.Concat(*parts, axis=1), 8 * count, 8, 3, 3, pads=[1, 1, 1, 1]))
    session = g.check(g.GlobalAveragePool(g.Concat(*parts, axis=1)))
    assert [row.kernel.split()[0] for row in session.profile(g.feed)] == ["map", *["matmul"] * 5, "reduce"]


def attention(g, q, k, v, mask=None):
    scores = g.MatMul(g.Mul(q, 0.3), g.Transpose(k, perm=[0, 1, 3, 2]))
    return g.MatMul(g.Softmax(scores if mask is None else g.Add(scores, mask), axis=-1), v)


@pytest.mark.parametrize("queries, keys, width, v_width", [(37, 150, 32, 32), (64, 64, 64, 64), (9, 5, 20, 12)])
def test_attention(check, queries, keys, width, v_width):
    g = Graph()
    q = g.Transpose(g.input(2, queries, 3, width), perm=[0, 2, 1, 3])
    # Keys grow along the row, so that the reference of the online softmax has to move.
    k = g.input(value=g.values(2, 3, keys, width) * np.linspace(0.2, 3, keys, dtype=np.float32)[:, None])
    mask = np.where(g.values(2, 1, queries, keys) > 0.5, np.finfo(np.float32).min, 0).astype(np.float32)
    mask[0, 0, 1] = np.finfo(np.float32).min
    masked = g.Where(g.input(value=mask < 0), mask.min(), 0.0)
    y = attention(g, q, k, g.input(2, 3, keys, v_width), masked)
    check(g, g.Transpose(y, perm=[0, 2, 1, 3]), kernel="attention")


@pytest.mark.parametrize("queries, keys, width, v_width", [(4, 150, 128, 128), (7, 5, 20, 42), (3, 700, 8, 3)])
def test_attention_of_few_queries(check, queries, keys, width, v_width):
    g = Graph()
    k = g.input(value=g.values(2, 1, keys, width) * np.linspace(0.2, 3, keys, dtype=np.float32)[:, None])
    mask = g.Where(g.input(value=g.values(2, 1, queries, keys) > 0.5), np.finfo(np.float32).min, 0.0)
    check(g, attention(g, g.input(2, 1, queries, width), k, g.input(2, 1, keys, v_width), mask))


@pytest.mark.parametrize("schedule, keys, width", [(1, 70, 8), (3, 300, 40), (7, 33, 64), (9, 64, 20)])
def test_attention_whose_lanes_share_queries(monkeypatch, devices, schedule, keys, width):
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
    g = Graph()
    # Scores that rise with the keys make every chunk raise the reference.
    scores = g.Add(g.MatMul(g.input(2, 45, width), g.input(2, width, keys)), np.arange(keys, dtype=np.float32))
    y = g.MatMul(g.Softmax(scores), g.input(2, keys, width))
    session = g.check(y, device=devices[0])
    bounds.assert_within(session.run(None, g.feed)[0], bounds.evaluate(g, bounds.FP32)[y])
    shuffled = any(row.kernel.startswith("attention shuffled") for row in session.profile(g.feed))
    assert shuffled == (ingot.Feature.SHUFFLES in devices[0].info.features)


def test_attention_of_one_query_over_shared_heads(check):
    g = Graph()
    check(g, attention(g, g.input(2, 4, 1, 24), g.input(2, 1, 300, 24), g.input(2, 1, 300, 24)))


@pytest.mark.parametrize("queries", [1, 9])
def test_attention_in_parts(check, queries):
    """One row has no keys in the first parts, one has none in the last, and one has only keys that are masked."""
    g = Graph()
    mask = np.zeros((3, 1, 1, 1100), np.float32)
    mask[0, ..., :600], mask[1, ..., 300:], mask[2] = -np.inf, -np.inf, np.finfo(np.float32).min
    q, k, v = g.input(3, 1, queries, 8), g.input(3, 1, 1100, 8), g.input(3, 1, 1100, 16)
    hidden = g.Where(g.input(value=mask < -1e38), g.Where(g.input(value=np.isinf(mask)), -np.inf, mask[2].max()), 0.0)
    session = check(g, g.Tanh(attention(g, q, k, v, hidden)))
    [name] = [row.kernel for row in session.profile(g.feed) if row.kernel.startswith("attention")]
    is_direct = session.device.info.kind == "software" and os.environ["INGOT_SCHEDULE"] == "0"
    assert name.endswith("parts 1") == is_direct


def test_attention_with_a_bias_that_is_stored_by_heads(check):
    g = Graph()
    bias = g.Transpose(g.Gather(g.values(7, 3), g.input(value=g.random.integers(0, 7, (10, 12)))), perm=[2, 0, 1])
    check(g, attention(g, g.input(2, 3, 10, 8), g.input(2, 3, 12, 8), g.input(2, 3, 12, 8), bias), kernel="attention")


@pytest.mark.parametrize("shape, groups", [((2, 12, 40, 32), 3), ((1, 8, 61, 67), 8), ((1, 4, 3, 12007), 1)])
def test_group_normalisation_as_pytorch_exports_it(check, shape, groups):
    """A mean far from zero shows whether the variance cancels."""
    g = Graph()
    channels = shape[1]
    x = g.Add(g.conv(g.input(*shape), channels, channels, 1, 1), 8.0)
    y = g.InstanceNormalization(g.Reshape(x, [0, groups, -1]), g.values(groups), g.values(groups))
    y = g.Mul(g.Reshape(y, g.Shape(x)), g.values(channels, 1, 1))
    check(g, y, g.ReduceMin(x))


@pytest.mark.parametrize("shape, axes", [((5, 768), [1]), ((3, 7, 33), [2]), ((2, 50, 24), [1]), ((3, 70001), [1])])
def test_row_programs(check, shape, axes):
    g = Graph()
    x = g.input(*shape)
    centred = g.Sub(x, g.ReduceMean(x, axes))
    normal = g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes), 1e-5)))
    other = g.input(*shape)
    check(g, g.Mul(normal, g.values(shape[-1])), g.Softmax(other, axis=axes[0]), g.ReduceMax(other, [0]))


@pytest.mark.parametrize("shape", [(2, 16, 24), (3, 5, 7), (1, 12, 10)])
def test_maps_through_views(check, shape):
    g = Graph()
    x = g.input(*shape)
    turned = g.Reshape(g.Transpose(x, perm=[0, 2, 1]), [shape[0], -1])
    padded = g.Pad(g.Tanh(x), [0, 1, 2, 1, 0, 3], 0.5)
    joined = g.Concat(g.Relu(x), x, g.Slice(x, [-1], [-1000], [2], [-2]), axis=2)
    taken = g.Gather(x, g.input(value=[[0, -1], [2, 1]]), axis=1)
    check(g, g.Add(turned, 1.0), padded, g.Neg(joined), taken)
