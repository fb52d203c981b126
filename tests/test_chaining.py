"""Kernels that wait for each other on the device give the bits that barriers give. $RUNS sets how often."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ingot
from graphs import Graph
from test_plans import network, transformer


@pytest.fixture(autouse=True)
def device(monkeypatch):
    device = ingot.Device()
    if ingot.Feature.CHAINING not in device.info.features:
        pytest.skip("the device keeps its barriers")
    if device.info.kind == "software":
        monkeypatch.setenv("INGOT_SCHEDULE", "1")
    return device


def softmaxes(g, x, count):
    for axis in range(count):
        x = g.Softmax(x, axis=axis % 2)
    return x


def with_routines():
    """A sort and a scatter follow the middle kernel, and would take stale data for positions."""
    g = Graph()
    x = softmaxes(g, g.input(60, 40), 15)
    best, places = g.TopK(g.CumSum(x, 0), [5], outputs=2)
    return g, softmaxes(g, g.ScatterElements(x, places, best, axis=1), 3)


def with_a_loop():
    g = Graph()
    x = g.Unsqueeze(softmaxes(g, g.input(3, 8), 11), [1])
    y = g.RNN(x, g.values(1, 600, 8), g.values(1, 600, 600, scale=0.02), hidden_size=600)
    return g, softmaxes(g, g.Reshape(y, [3, 600]), 3)


@pytest.mark.parametrize(
    ("make", "free"), [(network, False), (transformer, True), (with_routines, False), (with_a_loop, False)]
)
def test_results_are_those_with_barriers(make, free, device, caplog):
    """The inputs take turns, so that a kernel that starts too early finds other values."""
    g, y = make()
    chained, plain = (
        ingot.InferenceSession(g.model(y, free=free), precision="fp16", device=one)
        for one in (device, ingot.Device(disable=ingot.Feature.CHAINING))
    )
    feeds = [{name: g.values(*x.shape) for name, x in g.feed.items()} for _ in range(3)]
    expected = [plain.run(None, feed)[0] for feed in feeds]
    for run in range(int(os.environ.get("RUNS", "6"))):
        assert np.array_equal(chained.run(None, feeds[run % 3])[0], expected[run % 3])
    assert "in vain" not in caplog.text


def test_runs_that_overlap_give_the_same_bits(device):
    """They keep their barriers, so the threads go back and forth between two recordings."""
    g, y = network()
    session = ingot.InferenceSession(g.model(y), precision="fp16", device=device)
    feeds = [{name: g.values(*x.shape) for name, x in g.feed.items()} for _ in range(3)]
    expected = [session.run(None, feed)[0] for feed in feeds]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed)[0], feeds * 8))
    np.testing.assert_array_equal(results, expected * 8)


def only_softmaxes():
    g = Graph()
    return g, softmaxes(g, g.input(5, 40), 7)


@pytest.mark.parametrize("make", [only_softmaxes, with_routines, with_a_loop])
def test_a_wait_in_vain_repeats_the_run_with_barriers(make, build, shell, tmp_path):
    g, x = make()
    (tmp_path / "model.onnx").write_bytes(g.model(x))
    assert int(shell(build / "tests" / "plan" / "check_plan", "--lose-signals", tmp_path / "model.onnx")) == 1
