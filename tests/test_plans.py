"""What plans promise: few dispatches, cheap warm runs and new shapes, a way back from fp16, and any device's limits."""

import logging

import numpy as np
import pytest

import ingot
from graphs import Graph, assert_agree, reference


def encoder_layer(g, x, mask, width=32, heads=4):
    def normalised(y):
        return g.LayerNormalization(y, g.values(width), g.values(width))

    q, k, v = (g.Reshape(g.linear(x, width, width), [0, 0, heads, -1]) for _ in range(3))
    scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    mixed = g.MatMul(g.Softmax(g.Add(g.Div(scores, 3.0), mask)), g.Transpose(v, perm=[0, 2, 1, 3]))
    x = normalised(g.Add(x, g.linear(g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1]), width, width)))
    return normalised(g.Add(x, g.linear(g.Gelu(g.linear(x, width, 2 * width)), 2 * width, width)))


def transformer(layers=2):
    g = Graph()
    x, mask = g.input(2, 11, 32), g.input(2, 1, 1, 11)
    for _ in range(layers):
        x = encoder_layer(g, x, mask)
    return g, x


def network():
    g = Graph()
    x = g.Relu(g.conv(g.input(1, 3, 30, 26), 3, 16, 3, 3, pads=[1] * 4, strides=[2, 2]))
    y = g.Relu(g.conv(g.Relu(g.conv(x, 16, 16, 3, 3, pads=[1] * 4, group=16)), 16, 16, 1, 1))
    y = g.MaxPool(g.Add(x, y), kernel_shape=[2, 2], strides=[2, 2])
    return g, g.linear(g.Flatten(g.GlobalAveragePool(y)), 16, 10)


def test_an_encoder_layer_is_seven_dispatches():
    counts = [g.check(y).statistics().dispatches for g, y in map(transformer, (1, 2))]
    assert counts[1] - counts[0] == 7


@pytest.mark.parametrize("on_device", [False, True])
def test_a_warm_run_compiles_records_and_allocates_nothing(on_device):
    g, y = network()
    session = g.check(y, device=ingot.Device())
    for _ in range(3):
        session.run(None, g.feed, on_device=on_device)
    before = session.device.statistics()
    session.run(None, g.feed, on_device=on_device)
    assert session.device.statistics() == before._replace(submissions=before.submissions + 1)
    assert session.statistics().plan_seconds == 0


def test_plain_plans_agree():
    for g, y in (network(), transformer(1)):
        assert g.check(y, plain=True).statistics().dispatches > g.check(y).statistics().dispatches


@pytest.mark.parametrize("make", [transformer, network])
def test_new_shapes_share_kernels_and_memory(make):
    g, y = make()
    model = g.model(y, free=True)
    session = ingot.InferenceSession(model, device=ingot.Device())
    session.run(None, g.feed)
    first = session.device.statistics()
    for size in g.random.permutation(np.arange(8, 208)).tolist():
        shapes = [(1 + size % 3, size, 32), (1 + size % 3, 1, 1, size)]
        if make is network:
            shapes = [(1, 3, size, 8 + size * 7 % 50)]
        feed = {name: g.values(*shape) for name, shape in zip(g.feed, shapes, strict=True)}
        results = session.run(None, feed)
        if size % 10 == 3:
            assert_agree(results, reference(model, feed))
    last = session.device.statistics()
    assert last.kernels_created <= 3 * first.kernels_created
    assert last.bytes_in_use < 8 << 20


def test_a_growing_input_is_seldom_lowered():
    g = Graph()
    cache = g.Concat(g.input(2, 3, 8), g.Tanh(g.input(2, 1, 8)), axis=1)
    model = g.model(cache, g.ReduceSum(cache, [1]), free=True)
    session = ingot.InferenceSession(model)
    planned = []
    for _ in range(100):
        results = session.run(None, g.feed)
        assert_agree(results, reference(model, g.feed))
        planned.append(session.statistics().plan_seconds > 0)
        g.feed["x0"] = results[0]
    assert planned[0] and sum(planned) <= 8


@pytest.mark.parametrize("place", ["activation", "weight", "input"])
@pytest.mark.parametrize("schedule", [0, 1])
def test_an_overflow_of_fp16_falls_back_for_good(place, schedule, caplog, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
    scales = {"activation": (3e3, 3e3), "weight": (1e-3, 1e6), "input": (1e6, 1e-3)}[place]
    g = Graph()
    wide = g.MatMul(g.input(value=g.values(16, 16, scale=scales[0])), g.values(16, 16, scale=scales[1]))
    y = g.MatMul(wide, g.values(16, 16, scale=1e-3))
    with caplog.at_level(logging.WARNING, "ingot"):
        session = g.check(y, precision="fp16")
        session.run(None, g.feed)
    # A software device's own kernels keep the weights wide.
    overflows = place != "weight" or schedule or session.device.info.kind != "software"
    assert session.statistics().precision == ("model" if overflows else "fp16")
    assert sum("too large for fp16" in record.getMessage() for record in caplog.records) == bool(overflows)


@pytest.mark.parametrize(
    ("cell", "gates", "options"), [("LSTM", 4, {}), ("GRU", 3, {"linear_before_reset": 1}), ("RNN", 1, {})]
)
def test_a_narrow_recurrent_layer_needs_no_barrier_for_a_step(cell, gates, options, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", "1")

    def barriers(steps):
        g = Graph()
        weights = g.values(2, gates * 16, 8), g.values(2, gates * 16, 16, scale=0.2), g.values(2, gates * 32)
        y = getattr(g, cell)(g.input(steps, 3, 8), *weights, hidden_size=16, direction="bidirectional", **options)
        return g.check(y, device=ingot.Device(disable=ingot.Feature.MATRIX)).statistics().barriers

    assert barriers(12) == barriers(6)


def test_boxes_that_are_masked_by_a_huge_number_stay_in_fp16(caplog, monkeypatch):
    """As the anchors of RT-DETR are."""
    monkeypatch.setenv("INGOT_SCHEDULE", "1")
    g = Graph()
    anchors = np.where(g.random.random((50, 1)) < 0.2, np.finfo(np.float32).max, g.values(50, 4))
    boxes = g.Add(g.linear(g.Relu(g.linear(g.input(50, 64), 64, 64)), 64, 4), anchors)
    chosen = g.Gather(boxes, g.input(value=g.random.integers(0, 50, 20)))
    assert g.check(g.Sigmoid(chosen), precision="fp16").statistics().precision == "fp16"
    assert "too large" not in caplog.text


def test_a_mask_that_holds_for_every_query_is_not_spread_over_them():
    g = Graph()
    every = g.Unsqueeze(g.GreaterOrEqual(g.Range(0, 200, 1), 0), [1])
    some = g.Unsqueeze(g.GreaterOrEqual(g.Range(0, 200, 1), 1), [1])
    keys = g.input(value=g.values(1, 300) > 0)
    scores = g.MatMul(g.input(200, 8), g.input(8, 300))
    values = g.input(300, 8)

    def mask_bytes(queries):
        y = g.MatMul(g.Softmax(g.Add(scores, g.Where(g.And(queries, keys), 0.0, -9.0))), values)
        return g.check(y).statistics().activation_bytes

    assert mask_bytes(every) < 200 * 300 < mask_bytes(some)


def test_a_group_normalisation_is_three_dispatches():
    g = Graph()
    x = g.Transpose(g.input(1, 40, 32, 12), perm=[0, 3, 1, 2])
    y = g.Reshape(g.InstanceNormalization(g.Reshape(x, [0, 3, -1]), g.values(3), g.values(3)), [1, 12, 40, 32])
    session = g.check(g.Transpose(y, perm=[0, 2, 3, 1]))
    session.run(None, {name: ingot.Tensor(value, session.device) for name, value in g.feed.items()}, on_device=True)
    assert session.statistics().dispatches == 3


@pytest.mark.parametrize(
    "taken",
    ["float16", "int64", "narrow_storage", "subgroups", "matrix", "matrix_conversion", "unified_memory", "limits"],
)
def test_each_feature_can_be_missing(taken, monkeypatch):
    monkeypatch.setenv("INGOT_DISABLE", taken)
    g, y = transformer(1)
    odd = g.Cast(g.Cast(g.Relu(g.input(3, 5)), to=10), to=9)
    g.check(y, odd, g.Cast(g.Abs(g.input(7)), to=2), precision="fp16", device=ingot.Device())


@pytest.mark.parametrize("taken", ["subgroups", "matrix_conversion", "limits"])
def test_a_gpus_kernels_do_without_each_feature(taken, monkeypatch):
    monkeypatch.setenv("INGOT_DISABLE", taken)
    monkeypatch.setenv("INGOT_SCHEDULE", "5")
    g = Graph()
    y = g.MatMul(g.Softmax(g.MatMul(g.input(2, 9, 8), g.input(2, 8, 21))), g.input(2, 21, 8))
    g.check(y, g.Softmax(g.input(3, 1000)), precision="fp16", device=ingot.Device())


def test_a_large_output_crosses_the_bus_in_a_copy_of_its_own(monkeypatch):
    monkeypatch.setenv("INGOT_DISABLE", "unified_memory")
    g = Graph()
    y = g.Transpose(g.linear(g.input(301, 16), 16, 130))
    session = g.check(y, precision="fp16", device=ingot.Device())
    [on_device] = session.run(None, g.feed, on_device=True)
    dispatches = session.statistics().dispatches
    np.testing.assert_array_equal(session.run(None, g.feed)[0], on_device.numpy())
    assert session.statistics().dispatches == dispatches + 1


def test_token_numbers_need_no_int64(monkeypatch):
    monkeypatch.setenv("INGOT_DISABLE", "int64")
    g = Graph()
    mask = g.Cast(g.input(value=[[1], [0], [1]]), to=1)
    words = g.Mul(g.Gather(g.values(50, 8), g.input(value=[3, -1, 49])), mask)
    a, b = (g.input(value=g.random.integers(-(2**40), 2**40, 40) >> g.random.integers(0, 40, 40)) for _ in range(2))
    numbers = g.Where(g.Less(a, b), g.Mul(a, b), g.Sub(g.Abs(a), g.Max(b, 7)))
    session = g.check(words, numbers, g.Cast(g.Cast(a, to=1), to=7), g.Cast(b, to=9), device=ingot.Device())
    with pytest.raises(ingot.InvalidArgument, match="out of range"):
        session.run(None, g.feed | {"x1": np.array([3, 2**32, 0])})
    with pytest.raises(ingot.Unsupported, match="int64"):
        g.check(g.Div(a, b), device=session.device)


def test_arguments_beyond_the_push_constants(monkeypatch):
    monkeypatch.setenv("INGOT_DISABLE", "limits")
    g = Graph()
    g.check(g.Sum(*(g.input(3, 1 + 4 * (i % 2)) for i in range(40))), free=True, device=ingot.Device())


def test_more_workgroups_than_one_axis_holds(monkeypatch):
    monkeypatch.setenv("INGOT_DISABLE", "limits")
    g = Graph()
    g.check(g.Add(g.input(3001, 1), g.input(2999)), device=ingot.Device())


def test_a_tensor_beyond_a_bindings_range():
    g = Graph()
    table = g.Add(g.input(6000, 1), g.input(6000))
    session = g.check(g.Gather(table, g.input(value=[5999, 0, 3000])), g.Gather(table, [-1], axis=1))
    assert session.statistics().activation_bytes > 128 << 20


def test_a_tensor_of_over_2_to_the_31_elements_is_refused():
    g = Graph()
    session = ingot.InferenceSession(g.model(g.Add(g.input(50_000, 1), g.input(50_000))))
    with pytest.raises(ingot.Unsupported, match=r"2\^31"):
        session.run(None, g.feed)


def test_activations_take_little_more_than_those_that_live_at_once():
    """In a detector's block, the largest results must not take the places that a smaller, long-lived one needs."""
    g = Graph()
    x = g.Relu(g.conv(g.input(1, 3, 64, 64), 3, 32, 3, 3, pads=[1] * 4, strides=[2, 2]))
    x = g.Relu(g.conv(x, 32, 64, 3, 3, pads=[1] * 4, strides=[2, 2]))
    left, right = g.Split(g.Relu(g.conv(x, 64, 64, 1, 1)), axis=1, num_outputs=2, outputs=2)
    inner = g.conv(g.Relu(g.conv(right, 32, 32, 3, 3, pads=[1] * 4)), 32, 32, 3, 3, pads=[1] * 4)
    x = g.Relu(g.conv(g.Concat(left, right, g.Add(right, inner), axis=1), 96, 64, 1, 1))
    statistics = g.check(g.conv(x, 64, 8, 3, 3, strides=[2, 2])).statistics()
    assert statistics.activation_bytes <= 1.1 * statistics.live_bytes
