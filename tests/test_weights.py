"""Weights are on the device once, and are read from their files when a run needs them. A load can be cancelled."""

import os
import sys
import threading

import numpy as np
import onnx
import pytest

import ingot
from graphs import Graph, assert_agree, reference

WIDTH, WORDS, MIB = 1024, 2048, 1 << 20


def decoder(layers, dtype=np.float32):
    """An embedding, and layers that hold their matrices either way round. Any number of tokens is one input."""
    g = Graph(dtype=dtype)
    x = g.Gather(g.values(WORDS, WIDTH), g.input(value=[1]))
    for _ in range(layers):
        x = g.Tanh(g.Gemm(g.linear(x, WIDTH, WIDTH), g.values(WIDTH, WIDTH, scale=1 / 32), transB=1))
    return g.model(x, free=True)


def tokens(count):
    return {"x0": np.arange(count) * 7}


@pytest.fixture(scope="module")
def model():
    """Of 24 MiB, which is more than a load copies."""
    return decoder(2)


@pytest.fixture
def path(model, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model)
    return tmp_path / "model.onnx"


def assert_runs(session, model, count=1, precision="model"):
    assert_agree(session.run(None, tokens(count)), reference(model, tokens(count)), precision)


@pytest.mark.parametrize(
    ("dtype", "precision", "schedule"),
    [(np.float32, "model", 0), (np.float32, "model", 7), (np.float32, "fp16", 7), (np.float16, "model", 7)],
)
def test_a_prompt_and_a_token_share_one_form_of_each_weight(monkeypatch, dtype, precision, schedule):
    """With a schedule, a software device has a GPU's kernels."""
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
    model, device = decoder(2, dtype), ingot.Device()
    session = ingot.InferenceSession(model, device=device, precision=precision)
    assert device.statistics().bytes_in_use < MIB
    for count in (1, 20, 3):
        assert_runs(session, model, count, "fp16" if dtype == np.float16 else precision)
    assert device.statistics().bytes_in_use <= 1.1 * len(model) / (2 if precision == "fp16" else 1)


@pytest.mark.parametrize(
    ("dtype", "precision", "schedule"),
    [(np.float32, "model", 0), (np.float32, "model", 7), (np.float32, "fp16", 7), (np.float16, "model", 7)],
)
@pytest.mark.parametrize("disable", [0, ingot.Feature.MATRIX])
def test_a_tied_embedding_is_held_once(monkeypatch, dtype, precision, schedule, disable):
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
    g, device = Graph(dtype=dtype), ingot.Device(disable=disable)
    table = g.Identity(g.values(4099, 520))
    rows = g.Gather(table, g.input(value=[1]))
    model = g.model(rows, g.MatMul(g.Tanh(rows), g.Transpose(table)), free=True)
    session = ingot.InferenceSession(model, device=device, precision=precision)
    for ids in ([4098], [-1, 0, 17, 15, 16, 2049]):
        feed = {"x0": np.array(ids)}
        got, want = session.run(None, feed), reference(model, feed)
        assert_agree(got, want, "fp16" if dtype == np.float16 else precision)
        if precision == "model":
            np.testing.assert_array_equal(got[0], want[0])
    assert device.statistics().bytes_in_use <= 1.1 * len(model) / (2 if precision == "fp16" else 1)
    with pytest.raises(ingot.Error, match="out of range"):
        session.run(None, {"x0": np.array([4099])})


def test_an_fp32_file_runs_in_fp16_where_it_would_not_fit(monkeypatch):
    """The budget has room for the fp16 weights, the smallest batch of the file's, pinned memory and the staging."""
    monkeypatch.setenv("INGOT_SCHEDULE", "7")
    model = decoder(11)
    budget = int(1.1 * len(model) / 2) + (16 + 16 + 4) * MIB
    assert budget < len(model)
    device = ingot.Device(memory_budget=budget)
    assert_runs(ingot.InferenceSession(model, device=device, precision="fp16"), model, precision="fp16")


@pytest.mark.parametrize("fate", ["removed", "renamed", "replaced"])
def test_a_model_outlives_its_file(model, path, fate):
    session = ingot.InferenceSession(path)
    if fate == "removed":
        path.unlink()
    else:
        path.rename(path.with_name("old.onnx"))
    if fate == "replaced":
        path.write_bytes(bytes(len(model)))
    assert_runs(session, model)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize("change", ["one byte", "truncated"])
def test_changed_weights_are_refused_until_they_are_back(model, path, change):
    session, middle = ingot.InferenceSession(path), len(model) // 2 + 12345
    if change == "truncated":
        os.truncate(path, middle)
    else:
        overwrite(path, middle, bytes([model[middle] ^ 1]))
    with pytest.raises(ingot.FileError, match=r"model\.onnx has changed since the model was loaded"):
        session.run(None, tokens(1))
    overwrite(path, 0, model)
    assert_runs(session, model)


def test_weights_on_the_device_are_not_read_again(model, path):
    session = ingot.InferenceSession(path)
    assert_runs(session, model)
    os.truncate(path, 0)
    assert_runs(session, model, 20)


def test_a_small_model_needs_no_file(tmp_path):
    model, path = decoder(0), tmp_path / "small.onnx"
    path.write_bytes(model)
    session = ingot.InferenceSession(path)
    os.truncate(path, 0)
    assert_runs(session, model)


def test_fp32_weights_are_read_again_after_fp16_has_overflowed(monkeypatch, tmp_path):
    monkeypatch.setenv("INGOT_SCHEDULE", "7")
    g, path = Graph(), tmp_path / "model.onnx"
    model = g.model(g.linear(g.linear(g.input(2, 2048), 2048, 1024), 1024, 2560))
    path.write_bytes(model)
    session = ingot.InferenceSession(path, precision="fp16")
    path.unlink()
    for scale, precision in [(1, "fp16"), (1e6, "model")]:
        feed = {"x0": g.feed["x0"] * scale}
        assert_agree(session.run(None, feed), reference(model, feed), precision)
        assert session.statistics().precision == precision


def test_a_file_for_each_of_many_weights(tmp_path):
    g = Graph()
    model = g.model(g.Sum(*(g.Gather(g.values(512, 128), g.input(value=[i])) for i in range(80))))
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False}
    onnx.save(onnx.load_from_string(model), tmp_path / "model.onnx", **options)
    assert_agree(ingot.InferenceSession(tmp_path / "model.onnx").run(None, g.feed), reference(model, g.feed))


def test_threads_that_need_the_same_weights(model, path):
    session, results = ingot.InferenceSession(path), {}
    threads = [
        threading.Thread(target=lambda n=n: results.update({n: session.run(None, tokens(n))})) for n in (1, 3, 20)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for count in (1, 3, 20):
        assert_agree(results[count], reference(model, tokens(count)))


@pytest.fixture
def endless(tmp_path):
    """Its weights are 256 GiB of zeros, which are 64 times one file with no blocks."""
    size = 1 << 32
    with (tmp_path / "zeros").open("wb") as file:
        file.truncate(size)
    g = Graph()
    model = onnx.load_from_string(g.model(g.Relu(g.input(1))))
    for i in range(64):
        weight = model.graph.initializer.add(name=f"zeros{i}", data_type=onnx.TensorProto.UINT8, dims=[size])
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="zeros")
    (tmp_path / "endless.onnx").write_bytes(model.SerializeToString())
    yield tmp_path / "endless.onnx"
    (tmp_path / "zeros").unlink()


@pytest.mark.skipif(sys.platform == "win32", reason="its files are not sparse")
def test_another_thread_cancels_a_load(endless, path):
    options, device = ingot.SessionOptions(), ingot.Device()
    threading.Timer(0.3, options.set_load_cancellation_flag, [True]).start()
    with pytest.raises(ingot.Cancelled):
        ingot.InferenceSession(endless, options, device=device)
    options.set_load_cancellation_flag(False)
    assert ingot.InferenceSession(path, options, device=device).get_inputs()


@pytest.mark.skipif(sys.platform == "win32", reason="its files are not sparse")
def test_ctrl_c_ends_a_load(endless, shell):
    script = f"""
import os, signal, threading, time, ingot
device = ingot.Device()
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
start = time.monotonic()
try:
    ingot.InferenceSession({str(endless)!r}, device=device)
except KeyboardInterrupt:
    print(time.monotonic() - start)
"""
    assert float(shell(sys.executable, "-c", script)) < 10
