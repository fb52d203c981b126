"""One executable serves many sizes. What ran before changes no result, and a prepared model compiles nothing."""

import gc
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import ingot
import tiny
from graphs import Graph, assert_agree, reference
from test_plans import network, transformer

RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((8, 8), np.float32) / 3


def values(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def named(g, y, *shapes):
    model = onnx.load_from_string(g.model(y))
    for port, names in zip(model.graph.input, shapes, strict=True):
        for axis, name in names.items():
            port.type.tensor_type.shape.dim[axis].dim_param = name
    return model.SerializeToString()


def encoder():
    model = named(*transformer(1), {0: "batch", 1: "length"}, {0: "batch", 3: "length"})
    return model, lambda batch, length: {"x0": values(batch, length, 32), "x1": values(batch, 1, 1, length)}


def classifier():
    return named(*network(), {0: "batch", 2: "height"}), lambda batch, height: {"x0": values(batch, 3, 4 + height, 26)}


def speech():
    """As in a speech synthesiser, the data decides how long the output is."""
    text = """(float[batch, length, 8] x) => (float[batch, n, 8] y) <int64 zero = {0}, int64 one = {1}> {
        h = MatMul(x, w)
        a = Abs(h)
        sum = ReduceSum<keepdims = 0>(a)
        frames = Cast<to = 7>(sum)
        steps = Range(zero, frames, one)
        sizes = Shape(x)
        length = Gather(sizes, one)
        places = Mod(steps, length)
        spread = Gather<axis = 1>(h, places)
        z = MatMul(spread, w)
        y = Tanh(z)
    }"""
    return tiny.data(text, w=W), lambda batch, length: {"x": values(batch, length, 8)}


def decoder():
    """The mask's length has to be the sum of the other two."""
    text = """(float[new, 8] x, float[past, 8] cache, float[total] mask) => (float[new, 8] y) {
        all = Concat<axis = 0>(cache, x)
        keys = Transpose(all)
        s = MatMul(x, keys)
        masked = Add(s, mask)
        p = Softmax(masked)
        y = MatMul(p, all)
    }"""
    return tiny.data(text), lambda new, past: {
        "x": values(new, 8),
        "cache": values(past, 8),
        "mask": values(new + past),
    }


def pyramid():
    """Only widths that are multiples of 32 fit."""
    text = """(float[batch, 1, width] x) => (float[batch, 1, width] y) <float[3] scales = {1, 1, 32}> {
        small = MaxPool<kernel_shape = [32], strides = [32]>(x)
        large = Resize(small, , scales)
        y = Add(x, large)
    }"""
    return tiny.data(text), lambda batch, width: {"x": values(batch, 1, 32 * width)}


def open_session(model, **options):
    return ingot.InferenceSession(model, device=ingot.Device(), **options)


def lowers(session, feed, **options):
    session.run(None, feed, **options)
    return session.statistics().plan_seconds > 0


SIZES = [(1, 1), (3, 40), (1, 9), (2, 2), (1, 70), (3, 17), (2, 33)]


@pytest.mark.parametrize(("make", "schedule"), [(encoder, 0), (encoder, 1), (classifier, 0), (speech, 0), (decoder, 1)])
def test_the_same_bits_whichever_sizes_ran_before(make, schedule, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
    model, feed_of = make()
    feeds, device = [feed_of(*size) for size in SIZES], ingot.Device()
    forwards, backwards = (ingot.InferenceSession(model, device=device) for _ in range(2))
    expected = [backwards.run(None, feed) for feed in feeds[::-1]][::-1]
    for feed, results in zip(feeds, expected, strict=True):
        assert_agree(results, reference(model, feed))
        for _ in range(3):  # In pieces, recorded, and replayed.
            np.testing.assert_array_equal(forwards.run(None, feed)[0], results[0])


@pytest.mark.parametrize(
    ("make", "ranges"),
    [
        (encoder, {"batch": (1, 3), "length": (1, 70)}),
        (speech, None),
        (decoder, None),
        (decoder, {"new": (1, 3), "past": (0, 70)}),
        (pyramid, None),
    ],
)
def test_a_prepared_model_lowers_and_compiles_nothing(make, ranges):
    model, feed_of = make()
    session, counts = open_session(model), []
    session.prepare(ranges, progress=counts.append)
    assert counts == sorted(counts) and counts[-1] > 1
    kernels = session.device.statistics().kernels_created
    for size in SIZES + [(1 + i % 3, 1 + i * 11 % 70) for i in range(20)]:
        feed = feed_of(*size)
        assert_agree(session.run(None, feed), reference(model, feed))
        assert session.statistics().plan_seconds == 0, size
    assert session.device.statistics().kernels_created == kernels


@pytest.mark.parametrize("schedule", [0, pytest.param(7, marks=pytest.mark.slow)])
def test_the_layers_of_a_pyramid_share_their_classes(schedule, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))

    def prepared(levels):
        g = Graph()
        x = g.conv(g.input(1, 3, 40, 40), 3, 8, 1, 1)
        for _ in range(levels):
            x = g.conv(g.Relu(g.conv(x, 8, 8, 3, 3, group=8, pads=[1] * 4)), 8, 8, 3, 3, pads=[1] * 4, strides=[2, 2])
            x = g.Mul(x, g.Sigmoid(g.GlobalAveragePool(x)))
        model = named(g, x, {0: "batch", 2: "height", 3: "width"})
        session, counts = open_session(model), []
        session.prepare(progress=counts.append)
        return model, session, counts[-1]

    (_, _, few), (model, session, many) = prepared(1), prepared(5)
    assert many < min(2 * few, 700)
    kernels = session.device.statistics().kernels_created
    sizes = np.exp(RANDOM.uniform(0, np.log([12, 300, 300]), (40, 3))).astype(int)
    for batch, height, width in [(1, 1, 1), (2, 1, 90), (1, 33, 1), *sizes]:
        feed = {"x0": values(batch, 3, height, width)}
        assert_agree(session.run(None, feed), reference(model, feed))
        assert session.statistics().plan_seconds == 0, (batch, height, width)
    assert session.device.statistics().kernels_created == kernels


@pytest.mark.parametrize(
    "use",
    [
        lambda g, x, y: g.Add(x, y),
        lambda g, x, y: g.Expand(y, g.Shape(x)),
        lambda g, x, y: g.Squeeze(y),
        lambda g, x, y: g.Squeeze(y, [2, 3]),
        lambda g, x, y: g.Pad(y, [0, 0, 1, 1, 0, 0, 1, 1], mode="edge"),
        lambda g, x, y: g.Einsum(y, x, equation="bchw,bchw->bh"),
        lambda g, x, y: g.Softmax(g.ReduceSum(g.Add(g.Reshape(y, [2, 4, 1, 1]), y), [2, 3])),
    ],
)
def test_a_side_that_shrinks_to_one_acts_as_one(use):
    g = Graph()
    x = g.input(2, 4, 3, 4)
    model = named(g, use(g, x, g.conv(x, 4, 4, 3, 3, pads=[1] * 4, strides=[4, 4])), {2: "height", 3: "width"})
    session = open_session(model)
    for size in (3, 4), (1, 1), (2, 1):
        feed = {"x0": values(2, 4, *size)}
        assert_agree(session.run(None, feed), reference(model, feed))


def test_a_size_that_is_fixed_is_prepared_only_in_a_stated_range():
    text = "(float[n] x) => (float[n] y) { parts = SplitToSequence(x) y = ConcatFromSequence<axis = 0>(parts) }"
    session, counts = open_session(tiny.data(text)), []
    session.prepare({"n": (20, 24)})
    assert [lowers(session, {"x": values(n)}) for n in range(19, 26)] == [True, *[False] * 5, True]
    session.prepare(progress=counts.append)
    assert counts[-1] < 40


def test_an_example_says_where_the_tensors_will_be():
    session = open_session(tiny.data("(float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=W))

    def feed(rows):
        return {"x": ingot.Tensor(values(rows, 8), session.device)}

    session.prepare({"n": (1, 40)}, input_feed=feed(2), on_device=True)
    assert not any(lowers(session, feed(rows), on_device=True) for rows in range(1, 41))
    assert lowers(session, {"x": values(2, 8)})


def test_preparing_refuses_what_cannot_work():
    session = open_session(tiny.data("(float[n, k] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=W))
    with pytest.raises(ingot.InvalidArgument, match='no free size "rows"; they have "n", "k"'):
        session.prepare({"rows": 3})
    with pytest.raises(ingot.InvalidArgument, match="from 5 to 2"):
        session.prepare({"n": (5, 2)})
    with pytest.raises(ingot.InvalidModel, match="MatMul"):
        session.prepare({"k": (9, 20)})
    session.prepare({"n": 4})
    assert not lowers(session, {"x": values(4, 8)})


def test_preparing_can_be_cancelled():
    model, feed_of = encoder()
    session, options = open_session(model), ingot.RunOptions()
    with pytest.raises(ZeroDivisionError):
        session.prepare(progress=lambda count: 1 / 0)
    with pytest.raises(ingot.Cancelled):
        session.prepare(progress=lambda count: setattr(options, "terminate", True), run_options=options)
    assert lowers(session, feed_of(3, 70))


def test_a_loop_on_data_is_lowered_once_for_each_number_of_trips():
    text = """(float[100] x) => (float[100] y) <bool yes = {1}, float one = {1}> {
        y = Loop(, yes, x) <body = step (int64 i, bool go, float[100] a) => (bool more, float[100] b) {
            b = Sub(a, one)
            top = ReduceMax<keepdims = 0>(b)
            more = Greater(top, one)
        }>
    }"""
    session = open_session(tiny.data(text))
    for trips, is_new in ((5, True), (300, None), (2, None), (5, False), (300, False), (2, False)):
        [y] = session.run(None, {"x": np.full(100, trips + 0.5, np.float32)})
        assert (y == 0.5).all()
        assert is_new in (None, session.statistics().plan_seconds > 0)


def test_threads_get_the_bits_that_one_thread_gets():
    model, feed_of = speech()
    feeds = [feed_of(*size) for size in SIZES] * 6
    alone, shared = open_session(model), open_session(model)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda feed: shared.run(None, feed), feeds))
    for feed, [got] in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(got, alone.run(None, feed)[0])


def test_a_cancellation_spares_the_other_threads():
    model, feed_of = encoder()
    session, feed, options = open_session(model), feed_of(3, 70), ingot.RunOptions()
    [expected] = session.run(None, feed)

    def until_cancelled():
        with pytest.raises(ingot.Cancelled):
            while True:
                session.run(None, feed, options)

    with ThreadPoolExecutor(3) as pool:
        doomed = pool.submit(until_cancelled)
        others = [pool.submit(session.run, None, feed) for _ in range(30)]
        others[5].result()
        options.terminate = True
        doomed.result()
    assert all(np.array_equal(other.result()[0], expected) for other in others)


def test_idle_contexts_give_way_to_the_budget():
    g = Graph()
    y = g.ReduceMax(g.MatMul(g.MatMul(g.input(1 << 17, 1), g.values(1, 64)), g.values(64, 64)), keepdims=0)
    device = ingot.Device(memory_budget=110 << 20)
    sessions = [g.check(y, device=device) for _ in range(5)]
    assert sum(session.statistics().activation_bytes for session in sessions) > 110 << 20
    assert_agree(sessions[0].run(None, g.feed), sessions[1].run(None, g.feed))


def test_the_background_prepares_other_sizes(monkeypatch):
    monkeypatch.setenv("INGOT_BACKGROUND", "1")
    model = tiny.data("(float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=W)
    device, prepared = ingot.Device(), open_session(model)
    prepared.prepare()
    session = ingot.InferenceSession(model, device=device)
    assert lowers(session, {"x": values(100, 8)})
    deadline = time.monotonic() + 25
    while device.statistics().kernels_created < prepared.device.statistics().kernels_created:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    before = device.statistics().kernels_created
    for rows in (1, 2, 17, 250):
        session.run(None, {"x": values(rows, 8)})
    assert device.statistics().kernels_created == before
    del session
    gc.collect()
    assert device.statistics().bytes_in_use == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system has no fork")
def test_the_background_lets_a_process_fork_and_exit(tmp_path):
    (tmp_path / "model.onnx").write_bytes(encoder()[0])
    program = """
import ctypes, os, sys, time, numpy as np, ingot
session = ingot.InferenceSession(sys.argv[1])
session.run(None, {"x0": np.ones((1, 9, 32), "f"), "x1": np.ones((1, 1, 1, 9), "f")})
ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))  # It is never released.
first = session.device.statistics().kernels_created
while session.device.statistics().kernels_created == first:
    time.sleep(0.01)
if not os.fork():
    sys.exit()
sys.exit(os.wait()[1])
"""
    environment = os.environ | {"INGOT_BACKGROUND": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    environment["VK_INSTANCE_LAYERS"] = ""  # The validation layer's own exit handler can hang in a forked child.
    subprocess.run([sys.executable, "-c", program, tmp_path / "model.onnx"], env=environment, check=True, timeout=120)
