"""Users' kernels, called directly and as ONNX operators."""

import pickle

import numpy as np
import pytest

import ingot
import tiny

SAXPY = """#version 450
layout(local_size_x = 64) in;
layout(constant_id = 3) const float shift = 0;
layout(binding = 0) buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform Scalars { float a; uint n; };
void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < n) y[i] = a * x[i] + shift;
}"""
X = np.arange(200, dtype=np.float32)


@pytest.fixture(scope="module")
def scale():
    return ingot.Kernel(SAXPY)


def test_tensors_run_in_order(scale):
    a, b = ingot.Tensor(X), ingot.Tensor.empty(X.shape)
    scale(a, b, 2, X.size)
    scale(np.float32(1.5), b, np.int64(X.size), a)
    session = ingot.InferenceSession(tiny.data("(float[n] x) => (float[n] y) { y = Neg(x) }"))
    np.testing.assert_array_equal(session.run(None, {"x": a})[0], -3 * X)


def test_host_arrays(scale):
    y = np.zeros(400, np.float32)
    scale(np.frombuffer(X.tobytes(), np.float32), y[::2], 2.0, 200, threads=64)
    np.testing.assert_array_equal(y[:128:2], 2 * X[:64])
    assert not y[1::2].any() and not y[128:].any()
    scale(X[:0], y[:0], 2.0, 0)


def test_overlapping_host_arrays(scale):
    y = X.copy()
    scale(y, y, 2, y.size)
    scale(y[:], y, 2, y.size)
    np.testing.assert_array_equal(y, 4 * X)


def test_constants_and_pickle():
    y = np.empty_like(X)
    pickle.loads(pickle.dumps(ingot.Kernel(SAXPY, constants={3: 0.5})))(X, y, 1, X.size)
    np.testing.assert_array_equal(y, X + 0.5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((X, X.copy(), 2.0), "2 arrays and 2 numbers"),
        ((X, X.copy(), 2.0, 1.5), "'n' takes uint32"),
        ((X, X.copy(), 2.0, -1), "'n' takes uint32"),
        ((X.astype(np.float64), X.copy(), 2.0, 200), "float64"),
        ((X, np.broadcast_to(X, X.shape), 2.0, 200), "cannot be changed"),
    ],
)
def test_wrong_call(scale, arguments, cause):
    with pytest.raises(ingot.InvalidArgument, match=cause):
        scale(*arguments)


def test_compile_error():
    with pytest.raises(ingot.CompileError, match=r"9.*'b'"):
        ingot.Kernel(SAXPY.replace("a * x", "b * x"))


def plan(x, factor=(1,)):
    if len(x.shape) != 1:
        raise KeyError("only vectors")
    return ingot.Launch([x], x.shape[0], (factor[0], x.shape[0]))


def test_operator(scale):
    graph = "(float[] x) => (float[] y) { n = Neg(x) s = my.Scale<factor = 2.5>(n) t = my.Scale(s) y = Add(t, x) }"
    operators = [ingot.Operator("my", "Scale", scale, plan, ["factor"])]
    session = pickle.loads(pickle.dumps(ingot.InferenceSession(tiny.data(graph), operators=operators)))
    with pytest.raises(KeyError, match="only vectors"):
        session.run(None, {"x": X[None]})
    for x in X, X[:7]:
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -1.5 * x)
