"""What is held as fp16: every reader of a value sees the same bits, and nothing is lost to fp16's range."""

import logging

import numpy as np
import pytest

import ingot
from graphs import Graph, assert_agree, reference
from oracle import assert_close, real, run, whole

MODES = {"float16": (np.float16, "model"), "fp16": (np.float32, "fp16")}


@pytest.fixture(params=[0, 3], ids=["best", "other"])
def schedule(request, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", str(request.param))


@pytest.fixture
def stays_narrow(caplog):
    with caplog.at_level(logging.WARNING, "ingot"):
        yield
    assert not caplog.get_records("call")


def evaluate(g, *outputs, precision="model", free=False):
    return ingot.InferenceSession(g.model(*outputs, free=free), precision=precision).run(None, g.feed)


def log_softmax(x):
    return x - np.logaddexp.reduce(x.astype(float), -1, keepdims=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("width", [100, 50257])
def test_greedy_decoding(mode, width, schedule):
    dtype, precision = MODES[mode]
    g = Graph(dtype=dtype)
    x = g.input(1, width)
    logits = g.Cast(g.Div(x, 0.7), to=1)
    outputs = g.ArgMax(logits, axis=1), g.ArgMin(x, axis=1), g.Hardmax(logits), g.LogSoftmax(logits)
    best, least, hot, logs = evaluate(g, *outputs, precision=precision)
    assert (best.item(), least.item()) == (g.feed[x].argmax(), g.feed[x].argmin())
    assert hot.nonzero()[1].tolist() == [best.item()]
    np.testing.assert_allclose(logs, log_softmax(g.feed[x].astype(float) / float(dtype(0.7))), atol=1e-2)


@pytest.mark.parametrize("mode", [*MODES, "float32"])
@pytest.mark.parametrize("width", [24, 40000])
def test_a_graph_may_compare_a_value_with_its_maximum(mode, width):
    dtype, precision = MODES.get(mode, (np.float32, "model"))
    g = Graph(dtype=dtype)
    y = g.Mul(g.linear(g.input(3, 8), 8, width), 0.7)
    gap = g.Sub(y, g.ReduceMax(y, [1]))
    third = g.Slice(g.TopK(y, [3], outputs=2)[0], [2], [3], [1])
    peaks, leaders = evaluate(g, g.Equal(gap, 0.0), g.GreaterOrEqual(y, third), precision=precision)
    assert peaks.sum(1).tolist() == [1] * 3
    assert leaders.sum(1).tolist() == [3] * 3


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", ["input", "convolution"])
def test_peaks_of_a_heat_map(mode, source):
    dtype, precision = MODES[mode]
    g = Graph(dtype=dtype)
    x = g.input(1, 8, 12, 12)
    heat = g.Sigmoid(g.conv(x, 8, 8, 1, 1) if source == "convolution" else x)
    pooled = g.MaxPool(heat, kernel_shape=[3, 3], pads=[1] * 4)
    [peaks] = evaluate(g, g.Equal(heat, pooled), precision=precision)
    assert peaks.any((2, 3)).all()


def test_a_softmax_of_huge_products():
    g = Graph()
    [p] = evaluate(g, g.Softmax(g.Mul(g.input(4, 300), 1.1e12)))
    np.testing.assert_array_equal(p, np.eye(300)[g.feed["x0"].argmax(1)])


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.uint64, np.uint32, np.int8])
@pytest.mark.parametrize("shape", [(5, 7), (70000, 2), (2, 70000)])
def test_ties_go_to_the_first_or_the_last(dtype, shape):
    x, axis = whole(-3, 3, *shape).astype(dtype), int(np.argmax(shape))
    if x.itemsize == 8:
        x += whole(-1, 2, *shape, seed=1).astype(dtype) * dtype(2**40)
    np.testing.assert_array_equal(run("ArgMax", x, axis=axis, keepdims=0), x.argmax(axis))
    last = run("ArgMin", x, axis=axis, keepdims=0, select_last_index=1)
    np.testing.assert_array_equal(last, shape[axis] - 1 - np.flip(x, axis).argmin(axis))


@pytest.mark.parametrize("width", [4, 40, 40000])
@pytest.mark.parametrize("size", [400, 60000, 1e-3])
def test_a_layer_norm_spelled_with_pow(width, size, stays_narrow):
    g = Graph(dtype=np.float16)
    x = g.input(value=np.float16([[0, 0, 0, size] * (width // 4)]))
    centred = g.Sub(x, g.ReduceMean(x, [-1]))
    [y] = evaluate(g, g.Div(centred, g.Sqrt(g.ReduceMean(g.Pow(centred, 2.0), [-1]))))
    np.testing.assert_allclose(y[0, :4], [-0.577, -0.577, -0.577, 1.732], atol=2e-3)


@pytest.mark.parametrize("width", [64, 264])
def test_scores_beyond_fp16(width, schedule, stays_narrow):
    q, k = (np.full((1, 40, width), size, np.float16) for size in (256, 400))
    v = real(1, 40, width, dtype=np.float16)
    lengths = np.int32([39]), np.int32(40)
    y = run("ms.GroupQueryAttention", q, k, v, None, None, *lengths, num_heads=1, kv_num_heads=1)
    assert_close(y, np.float16(v.astype(float).cumsum(1) / np.arange(1, 41)[:, None]))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("scales", [(3e3, 3e3, 1e-4), (2e-4, 2e-4, 1e4)], ids=["large", "small"])
def test_an_intermediate_result_beyond_fp16(mode, scales, schedule):
    dtype, precision = MODES[mode]
    g = Graph(dtype=dtype)
    x, first, second = (g.values(16, 16, scale=scale) for scale in scales)
    [y] = evaluate(g, g.MatMul(g.MatMul(g.input(value=x), first), second), precision=precision)
    assert_close(y, dtype(x.astype(float) @ first @ second))


def test_an_output_beyond_float16_is_infinite(stays_narrow):
    g = Graph(dtype=np.float16)
    x = g.input(value=np.full((16, 16), 300, np.float16))
    assert np.isposinf(evaluate(g, g.MatMul(x, x))[0]).all()


@pytest.mark.parametrize("route", ["direct", "sum", "table", "joined"])
def test_an_id_given_as_a_float_keeps_its_digits(route, stays_narrow):
    g = Graph()
    ids = g.input(value=np.float32([[4001, 2049, 7]]))
    if route == "sum":
        ids = g.Transpose(g.Add(ids, g.input(value=np.zeros((2, 1), np.float32))))
    if route == "table":
        ids = g.Gather(np.arange(5000, dtype=np.float32)[:, None] + np.float32([0, 2]), g.Cast(ids, to=7))
    if route == "joined":
        ids = g.Slice(g.Concat(g.linear(g.input(1, 8), 8, 8), ids, axis=1), [8], [11], [1])
    model = g.model(g.Gather(g.values(5003, 8), g.Cast(ids, to=7)), g.Neg(g.Transpose(ids)))
    assert_agree(ingot.InferenceSession(model, precision="fp16").run(None, g.feed), reference(model, g.feed))


@pytest.mark.parametrize("use", ["scale", "tanh", "product", "weights", "convolution", "attention"])
def test_tiny_tensors(use, schedule):
    g = Graph()
    x = g.input(value=g.values(2, 16, 12, 16, scale=1 if use == "weights" else 1e-8))
    y = {
        "scale": lambda: g.Mul(g.Add(x, g.Transpose(x, perm=[0, 3, 2, 1])), 1e8),
        "tanh": lambda: g.Tanh(x),
        "product": lambda: g.MatMul(x, g.values(16, 16, scale=1e4)),
        "weights": lambda: g.Mul(g.MatMul(x, g.values(16, 16, scale=1e-8)), 1e8),
        "convolution": lambda: g.Relu(g.Conv(x, g.values(16, 16, 3, 3))),
        "attention": lambda: g.MatMul(g.Softmax(g.MatMul(g.input(2, 16, 9, 8), g.input(2, 16, 8, 12))), x),
    }[use]()
    g.check(y, precision="fp16")


def test_tiny_values_among_others_stay_in_fp16(schedule, stays_narrow):
    g = Graph()
    x = g.values(600, 16)
    x[:500] *= 1e-9
    g.check(g.linear(g.Relu(g.MatMul(g.input(value=x), g.values(16, 16))), 16, 16), precision="fp16")


@pytest.mark.parametrize("width", [16, 264])
@pytest.mark.parametrize("fill", [-1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("source", ["input", "weight", "where"])
def test_a_mask_does_not_end_fp16(source, fill, width, schedule, stays_narrow):
    g = Graph()
    mask = np.triu(np.full((12, 12), fill, np.float32), 1)
    scores = g.Mul(g.MatMul(g.input(2, 12, width), g.input(2, width, 12)), width**-0.5)
    if source == "where":
        scores = g.Where(g.input(value=mask < 0), float(fill), scores)
    else:
        scores = g.Add(scores, g.input(value=mask) if source == "input" else mask)
    session = g.check(g.MatMul(g.Softmax(scores), g.input(2, 12, width)), g.ReduceMax(scores, [2]), precision="fp16")
    assert session.statistics().precision == "fp16"


def test_whole_quotients_in_a_float16_file():
    g = Graph(dtype=np.float16)
    a, b = np.meshgrid(np.arange(1, 45, dtype=np.float16), np.arange(1, 45, dtype=np.float16))
    np.testing.assert_array_equal(evaluate(g, g.Floor(g.Div(g.input(value=a * b), g.input(value=b))))[0], a)
