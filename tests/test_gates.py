"""A gated linear unit is one kernel, however it is written."""

import numpy as np
import pytest

import ingot
from graphs import Graph, assert_agree, reference

WIDTH, HIDDEN = 136, 44


def swish(g, x):
    return g.Mul(x, g.Sigmoid(x))


def two_layers(g, x):
    gate, up = (g.MatMul(x, g.values(WIDTH, 2 * HIDDEN, scale=0.1)) for _ in range(2))
    return g.Mul(swish(g, gate), up)


def two_layers_with_biases(g, x):
    up, gate = (g.linear(x, WIDTH, 2 * HIDDEN) for _ in range(2))
    return g.Mul(up, g.Gelu(gate))


def transposed_weights(g, x):
    rows = g.Flatten(x, axis=2)
    gate, up = (g.Gemm(rows, g.values(2 * HIDDEN, WIDTH, scale=0.1), g.values(2 * HIDDEN), transB=1) for _ in range(2))
    return g.Mul(g.Tanh(gate), g.Sigmoid(up))


def first_half_gates(g, x):
    gate, up = g.Split(g.MatMul(x, g.values(WIDTH, 2 * HIDDEN, scale=0.1)), axis=-1, num_outputs=2, outputs=2)
    return g.Mul(swish(g, gate), up)


def second_half_gates(g, x):
    up, gate = g.Split(g.linear(x, WIDTH, 2 * HIDDEN), axis=-1, num_outputs=2, outputs=2)
    return g.Mul(g.Gelu(gate), up)


def convolution(g, x):
    both = g.conv(g.Transpose(x, perm=[0, 2, 1]), WIDTH, 2 * HIDDEN, 3, pads=[1, 1])
    up, gate = g.Split(both, axis=1, num_outputs=2, outputs=2)
    return g.Transpose(g.Mul(up, g.Sigmoid(gate)), perm=[0, 2, 1])


def columns_in_turns(g, x):
    both = g.linear(x, WIDTH, 2 * HIDDEN)
    gate, up = (g.Slice(both, [start], [2 * HIDDEN], [-1], [2]) for start in (1, 0))
    return g.Mul(swish(g, gate), up)


UNITS = [
    two_layers,
    two_layers_with_biases,
    transposed_weights,
    first_half_gates,
    second_half_gates,
    convolution,
    columns_in_turns,
]


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_is_one_product(unit, free):
    g = Graph()
    model = g.model(unit(g, g.input(2, 19, WIDTH)), free=free)
    session = ingot.InferenceSession(model)
    feed = {"x0": ingot.Tensor(g.feed["x0"])}
    assert_agree(session.run(None, feed), reference(model, g.feed))
    assert [row.kernel.split()[0] for row in session.profile(feed, on_device=True)] == ["matmul"]


@pytest.mark.parametrize("schedule", [1, 2, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("off", ["", "matrix"])
@pytest.mark.parametrize(
    ("unit", "rows", "precision"),
    [(two_layers, 1, "fp16"), (second_half_gates, 37, "model"), (convolution, 37, "fp16")],
)
def test_units_on_a_gpus_schedules(unit, rows, precision, off, schedule, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
    g = Graph()
    device = ingot.Device(disable=ingot.Feature.MATRIX) if off else ingot.Device()
    g.check(unit(g, g.input(1, rows, WIDTH)), free=True, precision=precision, device=device)


def test_a_float16_file():
    g = Graph(dtype=np.float16)
    model = g.model(two_layers_with_biases(g, g.input(2, 19, WIDTH)))
    assert_agree(ingot.InferenceSession(model).run(None, g.feed), reference(model, g.feed), "fp16")


@pytest.mark.parametrize("halves", [False, True])
@pytest.mark.parametrize("shown", ["gate", "activation"])
def test_others_may_read_a_part(halves, shown):
    g = Graph()
    x = g.input(2, 19, WIDTH)
    if halves:
        gate, up = g.Split(g.linear(x, WIDTH, 2 * HIDDEN), axis=-1, num_outputs=2, outputs=2)
    else:
        gate, up = (g.linear(x, WIDTH, 2 * HIDDEN) for _ in range(2))
    activation = swish(g, gate)
    g.check(g.Mul(activation, up), g.Softmax(gate if shown == "gate" else activation))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_columns_in_turns_that_are_in_memory(dtype):
    """As those of a product are whose sum is split."""
    g = Graph(dtype=dtype)
    both = g.input(19, 48)
    first, second = (g.Slice(both, [start], [48], [-1], [2]) for start in (0, 1))
    [y] = ingot.InferenceSession(g.model(g.Max(first, g.Neg(second)))).run(None, g.feed)
    np.testing.assert_array_equal(y, np.maximum(g.feed[both][:, ::2], -g.feed[both][:, 1::2]))


def test_layers_with_different_inputs_stay_apart():
    g = Graph()
    gate, up = (g.linear(g.input(2, 19, WIDTH), WIDTH, 2 * HIDDEN) for _ in range(2))
    g.check(g.Mul(swish(g, gate), up))
