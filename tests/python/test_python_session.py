"""InferenceSession, mostly against ONNX Runtime."""

import concurrent.futures
import subprocess
import sys
import threading
import time

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import ingot
import ingot.backend
import tiny

AFFINE = "(float[n, 3] x) => (float[n, 3] y, int64[2] size) { t = Mul(x, w) y = Add(t, x) size = Shape(x) }"
W = np.float32([1, 2, 3])
X = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(scope="module")
def session():
    return ingot.InferenceSession(tiny.data(AFFINE, w=W))


def ordinary_program(ort, path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.use_env_allocators", "0")
    assert "CPUExecutionProvider" in ort.get_available_providers()
    session = ort.InferenceSession(path, sess_options=options, providers=[("CPUExecutionProvider", {})])
    binding = session.io_binding()
    target = np.zeros((4, 3), np.float32)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X))
    binding.bind_output("y", "cpu", 0, np.float32, target.shape, target.ctypes.data)
    binding.bind_output("size")
    session.run_with_iobinding(binding)
    return [
        *session.run(None, {"x": X}),
        *session.run(["size", "y"], {"x": [[1, 2, 3]]}, ort.RunOptions()),
        *session.run([], {"x": X[:0]}),
        target,
        *binding.copy_outputs_to_cpu(),
        np.array([value.data_type() for value in binding.get_outputs()]),
    ]


def test_ordinary_program(tmp_path):
    path = tiny.save(tmp_path, AFFINE, w=W)
    for ours, theirs in zip(ordinary_program(ingot, path), ordinary_program(onnxruntime, path), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_description():
    model = tiny.model(
        """(float16[n, ?, 2] a, seq(int64[3]) s, optional(double[2]) o, bool b, uint8[2] d)
        => (float16[n, ?, 2] y, seq(int64[3]) t, bool h)
        { y = Identity(a) t = Identity(s) h = OptionalHasElement(o) }""",
        d=np.uint8([1, 2]),
    )
    model.producer_name, model.doc_string, model.model_version, model.domain = "maker", "Käse", 7, "org.example"
    onnx.helper.set_model_props(model, {"characters": "a\nb"})
    ours, theirs = (ort.InferenceSession(model.SerializeToString()) for ort in (ingot, onnxruntime))
    for method in "get_inputs", "get_outputs", "get_overridable_initializers":
        assert getattr(ours, method)() == [(port.name, port.shape, port.type) for port in getattr(theirs, method)()]
    assert ours.get_modelmeta() == tuple(getattr(theirs.get_modelmeta(), f) for f in ingot.ModelMetadata._fields)


@pytest.mark.parametrize(
    "x", [X[::-2], np.asfortranarray(X), np.broadcast_to(W, (5, 3)), X.astype(">f4"), np.frombuffer(X.tobytes(), "3f4")]
)
def test_any_array_layout(session, x):
    np.testing.assert_array_equal(session.run(["y"], {"x": x})[0], x * W + x)


@pytest.mark.parametrize("number", [*range(1, 8), *range(9, 14), *range(16, 27)])
@pytest.mark.parametrize("shape", [(), (3, 0), (3, 3)])
def test_every_type(number, shape):
    model = tiny.model(tiny.identity("float[]"), 25)
    model.graph.input[0].type.tensor_type.elem_type = model.graph.output[0].type.tensor_type.elem_type = number
    x = np.resize([1, -2, 0, 4], shape).astype(onnx.helper.tensor_dtype_to_np_dtype(number))
    [y] = ingot.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    for result in y, ingot.Tensor(x).numpy():
        assert (result.dtype, result.shape, result.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_packing_is_onnx():
    x = np.array([1, -8, 7], ml_dtypes.int4)
    session = ingot.InferenceSession(
        tiny.data("(int4[3] x) => (float[3] y, int4[3] z) { y = Cast<to=1>(x) z = Identity(w) }", w=x)
    )
    y, z = session.run(None, {"x": x})
    assert y.tolist() == z.astype(int).tolist() == [1, -8, 7]


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("x", [None, [], [W, W[:1]]])
def test_sequences_and_optionals(x, on_device):
    session = ingot.InferenceSession(tiny.data(tiny.identity("optional(seq(float[n]))")))
    [y] = session.run(None, {"x": x}, on_device=on_device)
    assert (y and [np.asarray(item).tolist() for item in y]) == (x and [item.tolist() for item in x])


def test_results_are_the_callers_own(session):
    first, _ = session.run(None, {"x": X})
    first += 1
    session.run(None, {"x": -X})
    np.testing.assert_array_equal(first, X * W + X + 1)


@pytest.mark.parametrize(
    ("names", "feed", "cause"),
    [
        (None, {}, '"x"'),
        (None, {"x": X, "z": X}, '"z"'),
        (["w0"], {"x": X}, '"w0"'),
        (None, {"x": X.astype(np.float64)}, "float64"),
        (None, {"x": X.T}, '"x"'),
        (None, {"x": X.astype(str)}, "unsupported type"),
    ],
)
def test_wrong_run(session, names, feed, cause):
    with pytest.raises(ingot.InvalidArgument, match=cause):
        session.run(names, feed)


def test_wrong_load(tmp_path):
    with pytest.raises(OSError, match=r"none\.onnx"):
        ingot.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(ingot.InvalidModel):
        ingot.InferenceSession(b"\xff" * 9)
    with pytest.raises(ingot.Unsupported, match="Bake"):
        ingot.InferenceSession(tiny.data("(float x) => (float y) { y = my.Bake(x) }"))
    with pytest.raises(ingot.NoDevice, match="abacus"):
        ingot.InferenceSession(tiny.data(AFFINE, w=W), device="abacus")


def test_precision_statistics_and_profile():
    session = ingot.InferenceSession(tiny.data(AFFINE, w=W), precision="fp16")
    rows = session.profile({"x": X})
    assert session.statistics().precision == "fp16"
    assert len(rows) == session.statistics().dispatches > 0
    assert all(row.seconds > 0 for row in rows)


def test_threads_share_a_session(session):
    def work(seed):
        for rows in range(1, 40):
            x = np.full((rows % 5, 3), seed * rows, np.float32)
            np.testing.assert_array_equal(session.run(["y"], {"x": x})[0], x * W + x)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def run_script(tmp_path, graph, script, **weights):
    path = tiny.save(tmp_path, graph, **weights)
    start = f"import ingot, numpy, os, signal, threading\nsession = ingot.InferenceSession({str(path)!r})\n"
    return subprocess.run([sys.executable, "-c", start + script], capture_output=True, text=True, timeout=60)


COUNT = """(int64 n, float[1] x) => (float[1] y) { y = Loop(n, , x)
    <body = step (int64 i, bool go, float[1] a) => (bool on, float[1] b) { on = Identity(go) b = Cos(a) }> }"""


def test_ctrl_c_ends_a_run_and_the_session_lives_on(tmp_path):
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    session.run(None, {"n": 1 << 40, "x": [0]})
except KeyboardInterrupt:
    print(session.run(None, {"n": 1, "x": [0]})[0])
"""
    result = run_script(tmp_path, COUNT, script)
    assert (result.returncode, result.stdout) == (0, "[1.]\n"), result.stderr


# The device decides each time whether this loop goes on.
WHILE = COUNT.replace("on = Identity(go) b = Cos(a)", "b = Cos(a) on = Cast<to=9>(b)")
FOREVER, ONCE = {"n": 1 << 40, "x": [0]}, {"n": 1, "x": [0]}


@pytest.mark.parametrize("ort", [ingot, onnxruntime])
def test_terminate_before_a_run(ort):
    session, options = ort.InferenceSession(tiny.data(AFFINE, w=W)), ort.RunOptions()
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    options.terminate = True
    for run in (
        lambda: session.run(None, {"x": X}, options),
        lambda: session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)}, options),
        lambda: session.run_with_iobinding(binding, options),
    ):
        with pytest.raises(Exception, match="terminate flag"):
            run()
    options.terminate = False
    np.testing.assert_array_equal(session.run(["y"], {"x": X}, options)[0], X * W + X)


def test_terminate_ends_only_the_runs_with_those_options():
    first, second = (ingot.InferenceSession(tiny.data(WHILE)) for _ in range(2))
    mine, other = ingot.RunOptions(), ingot.RunOptions()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        spared = pool.submit(first.run, None, FOREVER, other)
        time.sleep(0.1)
        try:
            # One of these is running, and the other waits for its turn.
            ended = [pool.submit(session.run, None, FOREVER, mine) for session in (first, second)]
            waiting = pool.submit(second.run, None, ONCE)
            time.sleep(0.1)
            mine.terminate = True
            assert all(isinstance(run.exception(30), ingot.Cancelled) for run in ended)
            assert waiting.result(30)[0] == 1
            assert not spared.done()
        finally:
            mine.terminate = other.terminate = True
        assert isinstance(spared.exception(30), ingot.Cancelled)
    assert first.run(None, ONCE)[0] == 1


@pytest.mark.parametrize("graph", [COUNT, WHILE], ids=["planning", "running"])
def test_terminate_just_as_a_run_starts(graph):
    session = ingot.InferenceSession(tiny.data(graph))
    for _ in range(10):
        options = ingot.RunOptions()
        threading.Timer(0, setattr, (options, "terminate", True)).start()
        with pytest.raises(ingot.Cancelled):
            session.run(None, FOREVER, options)


def test_fork_is_an_error_and_not_a_hang(tmp_path):
    script = "os.wait() if os.fork() else session.run(None, {'x': [[1, 2, 3]]})"
    assert "does not survive fork" in run_script(tmp_path, AFFINE, script, w=W).stderr


def test_onnx_backend():
    model = tiny.model(AFFINE, w=W)
    assert ingot.backend.supports_device("CPU") and not ingot.backend.supports_device("CUDA")
    assert ingot.backend.is_compatible(model)
    assert not ingot.backend.is_compatible(tiny.model("(float x) => (float y) { y = my.Bake(x) }"))
    assert ingot.backend.prepare(model).run([X])["size"].tolist() == [4, 3]
    np.testing.assert_array_equal(ingot.backend.run_model(model, X).y, X * W + X)
    [clipped] = ingot.backend.run_node(onnx.helper.make_node("Clip", ["x", "", "top"], ["y"]), [X, np.float32(5)])
    np.testing.assert_array_equal(clipped, np.minimum(X, 5))
