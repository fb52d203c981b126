"""The rest of ONNX Runtime's Python API. What has a meaning here is run on both modules."""

import enum
import json
import logging
import pickle
import queue
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import ingot
import tiny

both = pytest.mark.parametrize("ort", [ingot, onnxruntime], ids=["ingot", "onnxruntime"])
SCALE = "(float[n, 3] x) => (float[n, 3] y) { y = Mul(x, w) }"
W = np.float32([1, 2, 3])
X = np.arange(12, dtype=np.float32).reshape(4, 3)

# What ONNX Runtime's __init__.py leaves behind.
ACCIDENTS = {"contextlib", "import_capi_exception", "onnxruntime_validation"}
# These are there only once a program has imported them.
TOOLS = {"backend", "datasets", "quantization", "tools", "transformers"}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_public_names():
    names = public(onnxruntime) - ACCIDENTS - TOOLS
    assert not names - public(ingot)
    for name in names:
        ours, theirs = getattr(ingot, name), getattr(onnxruntime, name)
        if hasattr(theirs, "__members__"):
            assert issubclass(ours, enum.Enum)
            assert ours.__members__ == {key: int(member) for key, member in theirs.__members__.items()}, name
        elif isinstance(theirs, type):
            members = public(ours) | set(getattr(ours, "__annotations__", ()))
            assert not {member for member in public(theirs) - members if not hasattr(ours, member)}, name


def test_exceptions_under_the_other_name(shell):
    state = onnxruntime.capi.onnxruntime_pybind11_state
    names = [name for name, value in vars(state).items() if isinstance(value, type) and issubclass(value, Exception)]
    script = f"""
import sys, ingot
sys.modules["onnxruntime"] = ingot
from onnxruntime.capi.onnxruntime_pybind11_state import {", ".join(names)}
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi import _pybind_state
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert InferenceSession is ingot.InferenceSession and _pybind_state.InvalidArgument is ingot.InvalidArgument
print(TypeHelper.ort_type_to_numpy_type("tensor(float)").__name__)"""
    assert shell(sys.executable, "-c", script) == "float32\n"


@both
def test_exceptions(ort, tmp_path):
    state = ort.capi.onnxruntime_pybind11_state
    with pytest.raises(state.NoSuchFile):
        ort.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(state.InvalidProtobuf):
        ort.InferenceSession(b"\xff" * 9)
    session, options = ort.InferenceSession(tiny.data(SCALE, w=W)), ort.RunOptions()
    with pytest.raises(state.InvalidArgument):
        session.run(None, {"x": X.T})
    options.terminate = True
    with pytest.raises(state.Fail):
        session.run(None, {"x": X}, options)


def test_what_would_change_results_is_refused():
    for attempt in (
        lambda: ingot.SessionOptions().register_custom_ops_library("ops.so"),
        lambda: ingot.RunOptions().add_active_adapter(None),
        lambda: ingot.SparseTensor.sparse_coo_from_numpy(X),
        lambda: ingot.LoraAdapter(),
    ):
        with pytest.raises(ingot.Unsupported, match="Ingot has no"):
            attempt()


@both
@pytest.mark.parametrize("size", [3, 3000])
def test_add_initializer(ort, size):
    x = np.arange(size, dtype=np.float32)
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(x)
    options.add_initializer("w", value)
    model = tiny.data("(float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.ones_like(x))
    np.testing.assert_array_equal(ort.InferenceSession(model, options).run(None, {"x": x})[0], x * x)


@pytest.mark.parametrize("w", [W[:2], W[None], W.astype(np.int32)])
def test_an_initializer_that_does_not_fit(w):
    options = ingot.SessionOptions()
    options.add_initializer("w", ingot.OrtValue.ortvalue_from_numpy(w))
    with pytest.raises(ingot.InvalidArgument, match="'w' has another type or shape"):
        ingot.InferenceSession(tiny.data(SCALE, w=W), options)


@both
@pytest.mark.parametrize("as_file", [False, True])
def test_external_data_from_memory(ort, as_file):
    model, options, value = tiny.model(SCALE, w=W), ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(W)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights", 4, 12)
    model.graph.initializer[0].ClearField("raw_data")
    data = b"skip" + W.tobytes()
    if as_file:
        options.add_external_initializers_from_files_in_memory(["weights"], [data], [len(data)])
    else:
        options.add_external_initializers(["w"], [value])
    session = ort.InferenceSession(model.SerializeToString(), options)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X * W)


@both
@pytest.mark.parametrize(("by", "name"), [("name", "n"), ("denotation", "DATA_BATCH")])
def test_free_dimension_overrides(ort, by, name):
    model, options = tiny.model(SCALE, w=W), ort.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    getattr(options, f"add_free_dimension_override_by_{by}")(name, 4)
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == [4, 3]
    assert session.get_outputs()[0].shape == [4, 3] or by == "denotation"
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X * W)
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, {"x": X[:2]})


@both
def test_set_seed(ort, monkeypatch):
    monkeypatch.setattr(ingot._options, "_seed", 0)

    def series(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(tiny.data("(float[n, 3] x) => (float[n, 3] y) { y = RandomNormalLike(x) }"))
        return [session.run(None, {"x": X})[0].tolist() for _ in range(2)]

    first, second = series(0)
    assert first != second
    assert series(0) == [first, second] != series(7)


@both
def test_dlpack_shares_memory(ort):
    x = X.copy()
    values = [ort.OrtValue.from_dlpack(source) for source in (x, x.__dlpack__())]
    x += 1
    session = ort.InferenceSession(tiny.data(SCALE, w=W))
    for value in values:
        assert (value.data_ptr(), value.tensor_size_in_bytes()) == (x.ctypes.data, x.nbytes)
        [y] = session.run_with_ort_values(None, {"x": value})
        np.testing.assert_array_equal(np.from_dlpack(y), x * W)


@both
def test_values_of_other_types(ort):
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    session = ort.InferenceSession(tiny.data("(bfloat16[4, 3] x) => (float[4, 3] y) { y = Cast<to=1>(x) }"))
    np.testing.assert_array_equal(session.run(None, {"x": value})[0], X)


def test_values_on_the_device():
    options = ingot.SessionOptions()
    options.add_provider_for_devices(ingot.get_ep_devices()[:1], {})
    session = ingot.InferenceSession(tiny.data(SCALE, w=W), options)
    x, results = session.create_ortvalue_from_shape_and_type(X.shape, np.float32, "cuda"), []
    ingot.copy_tensors([ingot.OrtValue.ortvalue_from_numpy(X)], [x])
    session.run_with_ortvaluevector(None, ["x"], [x], ["y"], results, [ingot.OrtDevice.make("cuda", 0)])
    assert results[0].device_name() != "cpu"
    np.testing.assert_array_equal(results[0].numpy(), X * W)


def test_run_async():
    session, calls = ingot.InferenceSession(tiny.data(SCALE, w=W)), queue.Queue()
    session.run_async(None, {"x": X}, lambda *call: calls.put(call), "mine")
    [y], *rest = calls.get(timeout=30)
    assert (y.tolist(), rest) == ((X * W).tolist(), ["mine", ""])
    session.run_async(None, {}, lambda *call: calls.put(call), None)
    assert calls.get(timeout=30) == ([], None, 'input "x" is missing')


@both
def test_profiling(ort, tmp_path):
    assert ort.InferenceSession(tiny.data(SCALE, w=W)).end_profiling() == ""
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = ort.InferenceSession(tiny.data(SCALE, w=W), options)
    for _ in range(2):
        session.run(None, {"x": X})
    assert [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())].count("model_run") == 2


def test_logger_callback(caplog):
    calls = []
    with caplog.at_level(logging.NOTSET, "ingot"):
        ingot.set_default_logger_callback(lambda *call: calls.append(call))
        ingot._log(0, "quiet")
        ingot._log(1, "loud")
        ingot.set_default_logger_callback(None)
        ingot._log(1, "unheard")
    assert calls == [(2, "ingot", "", "", "loud")]


def test_options_pickle():
    options = ingot.RunOptions()
    options.terminate = True
    assert pickle.loads(pickle.dumps(options)).terminate
