"""A case of each kernel template for GPUs, a small CNN and a small transformer on Metal, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import ingot
import llama
from graphs import Graph, check_on_device, decoder

pytestmark = pytest.mark.metal


def kernels_of(g, *outputs, device="metal", **options):
    """Checks the graph, and gives the names of the kernels that ran."""
    session = g.check(*outputs, device=device, **options)
    assert session.device.info.backend == "metal"
    assert session.statistics().precision == options.get("precision", "model")
    return "\n".join(row.kernel for row in session.profile(g.feed))


@pytest.fixture(params=["plain", "matrix"])
def units(request):
    return request.param


@pytest.fixture
def precision(units):
    return {"plain": "model", "matrix": "fp16"}[units]


def test_a_product_of_activations(units, precision):
    g = Graph()
    y = g.Relu(g.MatMul(g.input(2, 67, 51), g.input(2, 51, 45)))
    assert f"matmul {units}" in kernels_of(g, y, precision=precision, free=True)


def test_a_cnn(units, precision):
    g = Graph()
    x = g.Relu(g.conv(g.input(1, 3, 30, 26), 3, 32, 3, 3, pads=[1] * 4))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    y = g.HardSwish(g.conv(x, 32, 32, 3, 3, group=32, pads=[1] * 4))
    x = g.Relu(g.Add(x, g.conv(y, 32, 32, 3, 3, pads=[1] * 4)))
    logits = g.linear(g.Flatten(g.GlobalAveragePool(x)), 32, 10)
    assert f"matmul {units}" in kernels_of(g, logits, g.Softmax(logits), precision=precision)


def test_a_transformer(units, precision):
    tokens, width, heads = 37, 64, 2
    g = Graph()

    def normalised(x):
        return g.LayerNormalization(x, g.values(width), g.values(width))

    def split(x, order):
        return g.Transpose(g.Reshape(g.linear(x, width, width), [1, tokens, heads, -1]), perm=order)

    x = normalised(g.Gather(g.values(50, width), g.input(value=g.random.integers(50, size=(1, tokens)))))
    scores = g.Mul(g.MatMul(split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1])), 0.1)
    mixed = g.MatMul(g.Softmax(scores, axis=-1), split(x, [0, 2, 1, 3]))
    x = normalised(g.Add(x, g.linear(g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [1, tokens, -1]), width, width)))
    x = g.Add(x, g.linear(g.Gelu(g.linear(x, width, 2 * width)), 2 * width, width))
    kernels = kernels_of(g, x, precision=precision)
    assert f"attention {units}" in kernels
    assert "reduce" in kernels


def test_generation(tmp_path):
    llama.write(llama.TINY._replace(layers=1), tmp_path / "model.onnx")
    answers = []
    for device in "metal", "llvmpipe":
        generator = ingot.Generator(tmp_path, device=device)
        answers.append([*generator.tokens([1, 2, 3], max_tokens=2, temperature=0.5, top_k=3, top_p=0.9, seed=0)])
    assert answers[0] == answers[1]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_attention_that_writes_its_cache(dtype):
    g = Graph(dtype=dtype)
    model = g.model(*decoder(g, 1, 4, 2, 9, 16))
    assert "appending" in check_on_device(model, g.feed, "metal")[-1]


def test_maps_of_narrow_and_wide_types():
    g = Graph()
    x = g.input(5, 7)
    narrow = g.Cast(g.Mul(x, 20.0), to=onnx.TensorProto.INT8)
    wide = g.Mul(g.input(value=np.arange(-9, 9)), [3**25])
    assert "map" in kernels_of(g, g.Transpose(g.Tanh(x)), narrow, g.Less(x, 0.0), wide)


def test_stores_by_atomics_through_addresses():
    device = ingot.Device("metal", disable=ingot.Feature.NARROW_STORAGE)
    g = Graph()
    assert "map" in kernels_of(g, g.Less(g.input(5, 7), 0.0), device=device)


def test_routines():
    g = Graph()
    x = g.input(3, 40)
    corners = g.values(1, 30, 2)
    boxes = g.input(value=np.concatenate([corners, corners + 1], axis=2))
    kernels = kernels_of(
        g,
        g.CumSum(x, 1),
        g.CumSum(g.input(3, 2000), 1),
        *g.TopK(x, [5], outputs=2),
        g.ScatterElements(x, g.input(value=[[1, 3], [0, 39], [7, 2]]), g.input(3, 2), axis=1),
        g.NonMaxSuppression(boxes, g.input(1, 1, 30), [10], [np.float32(0.3)]),
    )
    assert {"scan", "merge", "scatter", "suppress"} <= set(kernels.split())


def test_float64_is_refused():
    g = Graph()
    model = g.model(g.Sqrt(g.input(value=[1.0, 2.0])))
    with pytest.raises(ingot.Unsupported, match="float64"):
        ingot.InferenceSession(model, device="metal").run(None, g.feed)
