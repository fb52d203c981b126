"""What the compiler's passes make of a model. UPDATE_GOLDEN=1 rewrites the dumps in golden/ for review."""

import os
from pathlib import Path

import numpy as np
import pytest

import ingot
import tiny
from graphs import Graph

MODELS = {
    "attention": """(float[batch, length, 16] x) => (float[batch, length, 16] y) <int64[4] split = {0, 0, 2, 8},
        int64[3] joined = {0, 0, 16}> {
        q = MatMul(x, a)
        k = MatMul(x, b)
        queries = Reshape(q, split)
        keys = Reshape(k, split)
        left = Transpose<perm = [0, 2, 1, 3]>(queries)
        right = Transpose<perm = [0, 2, 3, 1]>(keys)
        scores = MatMul(left, right)
        weights = Softmax(scores)
        mixed = MatMul(weights, left)
        heads = Transpose<perm = [0, 2, 1, 3]>(mixed)
        y = Reshape(heads, joined)
    }""",
    "convolution": """(float[1, 3, height, width] x) => (float[1, 16, 1, 1] y) {
        features = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, taps)
        active = Relu(features)
        y = GlobalAveragePool(active)
    }""",
    "loop": """(float[steps, 16] x, float[16] first) => (float[16] y) {
        y = Scan(first, x) <num_scan_inputs = 1, body = step(float[16] h, float[16] item) => (float[16] next) {
            fed = MatMul(h, a)
            sum = Add(fed, item)
            next = Tanh(sum)
        }>
    }""",
}
SIZES = {"attention": ["batch=2", "length=10"], "convolution": ["height=32", "width=24"], "loop": ["steps=9"]}


def explain(cli, folder, name, *more):
    g = Graph()
    weights = {"a": g.values(16, 16), "b": g.values(16, 16), "taps": g.values(16, 3, 3, 3)}
    shapes = [word for size in SIZES[name] for word in ("--shape", size)]
    return cli("explain", tiny.save(folder, MODELS[name], **weights), *shapes, *more).stdout


@pytest.mark.parametrize("name", MODELS)
def test_the_dump_is_the_reviewed_one(cli, tmp_path, monkeypatch, name):
    if not ingot.Device().info.name.startswith("llvmpipe"):
        pytest.skip("the dumps are of lavapipe")
    monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", "256")
    text, path = explain(cli, tmp_path, name), Path(__file__).with_name("golden") / f"{name}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()


def test_a_kernel_is_shown_by_its_number(cli, tmp_path):
    [line] = [line for line in explain(cli, tmp_path, "attention").splitlines() if ", attention " in line]
    source = explain(cli, tmp_path, "attention", "--kernel", line.split("kernel ")[1].split(",")[0])
    assert source.startswith("// attention ")
    assert "float score(" in source


def by_hand(g, x):
    e = g.Exp(g.Sub(x, g.ReduceMax(x, [-1])))
    return g.Div(e, g.ReduceSum(e, [-1]))


def by_reciprocal(g, x):
    e = g.Exp(g.Sub(x, g.ReduceMax(x, [-1])))
    return g.Mul(g.Reciprocal(g.ReduceSum(e, [-1])), e)


def unshifted(g, x):
    e = g.Exp(x)
    return g.Div(e, g.Unsqueeze(g.ReduceSum(e, [-1], keepdims=0), [-1]))


def transposed(g, x):
    return g.Transpose(g.Softmax(g.Transpose(x, perm=[0, 1, 3, 2]), axis=2), perm=[0, 1, 3, 2])


def flattened(g, x):
    return g.Reshape(g.Softmax(g.Flatten(x, axis=3)), g.Shape(x))


def with_relative_positions(g, x):
    places = g.input(value=g.random.integers(0, 5, (2, 3, 20, 12)))
    bias = g.Transpose(g.GatherElements(g.Tanh(g.input(2, 3, 20, 5)), places, axis=3), perm=[0, 1, 3, 2])
    return g.Softmax(g.Add(x, g.Tanh(g.Tanh(bias))))


def without_masked_rows(g, x):
    """As in the function that defines ONNX's Attention."""
    mask = np.where(g.random.random((12, 20)) < 0.3, -np.inf, 0).astype(np.float32)
    mask[[2, 11]] = -np.inf
    bias = g.input(value=mask)
    return g.Where(g.Equal(g.ReduceMax(bias, [-1]), np.float32(-np.inf)), np.float32(0), g.Softmax(g.Add(x, bias)))


def of_some_heads(g, x):
    return g.Where(g.Less(g.input(3, 1, 1), g.input(2, 3, 1, 1)), g.Softmax(x), np.float32(0))


def of_some_keys(g, x):
    return g.Where(g.Less(g.input(20), g.input(12, 1)), np.float32(0), g.Softmax(x))


def in_float64(g, x):
    return g.Cast(g.Softmax(g.Cast(x, to=11)), to=1)


def over_queries(g, x):
    return g.Softmax(x, axis=2)


def of_another_sum(g, x):
    return g.Div(g.Exp(x), g.ReduceSum(g.Exp(g.Neg(x)), [-1]))


def with_a_floor(g, x):
    e = g.Exp(x)
    return g.Div(e, g.Max(g.ReduceSum(e, [-1]), 30.0))


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    ("softmax", "found"),
    [
        *((f, True) for f in (by_hand, by_reciprocal, unshifted, transposed, flattened, with_relative_positions)),
        *((f, True) for f in (without_masked_rows, of_some_heads)),
        *((f, False) for f in (of_some_keys, in_float64, over_queries, of_another_sum, with_a_floor)),
    ],
)
def test_attention_is_found_however_its_softmax_is_spelled(softmax, found, free):
    g = Graph()
    scores = g.Mul(g.MatMul(g.input(2, 3, 12, 8), g.input(2, 3, 8, 20)), np.float32(0.3))
    session = g.check(g.MatMul(softmax(g, scores), g.input(2, 3, 20, 8)), free=free)
    assert any(row.kernel.startswith("attention") for row in session.profile(g.feed)) == found


def test_a_bias_of_two_broadcast_terms_is_not_written_out():
    g = Graph()
    scores = g.Reshape(g.MatMul(g.input(2, 64, 8), g.input(2, 8, 64)), [2, 64, 8, 8])
    bias = g.Add(g.input(2, 64, 8, 1), g.input(2, 64, 1, 8))
    session = g.check(g.MatMul(g.Softmax(g.Reshape(g.Add(scores, bias), [2, 64, 64])), g.input(2, 64, 8)))
    assert session.statistics().activation_bytes < 2 * 64 * 64 * 4


def test_a_mask_that_starts_from_positions_is_not_written_out_for_each_query():
    """As transformers exports an encoder's."""
    g = Graph()
    x, keys = g.input(2, 64, 8), g.input(value=g.random.random((2, 1, 64)) < 0.8)
    queries = g.Unsqueeze(g.Add(g.Range(0, g.Gather(g.Shape(x), 1), 1), 0), [1])
    mask = g.Where(g.And(g.GreaterOrEqual(queries, 0), keys), 0.0, -1e30)
    scores = g.Add(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), mask)
    session = g.check(g.MatMul(g.Softmax(scores), x), free=True)
    assert session.statistics().activation_bytes < 2 * 64 * 64 * 4


@pytest.mark.parametrize("compare", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
@pytest.mark.parametrize(("shift", "to"), [(0, 7), (-1, 7), (2**31 - 3, 6), (125, 3), (2**63 - 3, 7)])
def test_positions_are_compared_as_they_wrap(compare, shift, to):
    g = Graph()
    places = g.Cast(g.Add(g.Range(0, g.Gather(g.Shape(g.input(6)), 0), 1), shift), to=to)
    bounds = [g.Cast(bound, to=to) for bound in (-1, 0, 1)]
    g.check(*(getattr(g, compare)(places, bound) for bound in bounds), free=True)


def test_queries_and_keys_with_norms_are_merged_with_the_values():
    g = Graph()
    x = g.input(2, 12, 16)
    q, k, v = (g.Reshape(g.MatMul(x, g.values(16, 16)), [2, 12, 2, 8]) for _ in range(3))
    q, k = (g.Div(y, g.Sqrt(g.ReduceMean(g.Mul(y, y), [-1]))) for y in (q, k))
    scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    session = g.check(g.MatMul(g.Softmax(scores), g.Transpose(v, perm=[0, 2, 1, 3])))
    assert sum(row.kernel.startswith("matmul") for row in session.profile(g.feed)) == 1


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_a_pad_from_inside_joins_the_maps_before_it(mode, free):
    g = Graph()
    session = g.check(g.Pad(g.Tanh(g.input(1, 4, 30, 32)), [0, 0, 1, 2, 0, 0, 1, 2], mode=mode), free=free)
    assert session.statistics().activation_bytes < 2 * g.feed["x0"].nbytes
