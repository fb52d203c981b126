"""Seeded random graphs with free sizes, each run at many. $GRAPHS sets how many."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper

import graphs
import ingot
from graphs import Graph, assert_agree, mostly_slow, reference

SEEDS = range(int(os.environ.get("GRAPHS", "16")))


class Grower(graphs.Grower):
    """A size may be the text of an expression in `a` and `b`."""

    def __init__(self, seed):
        super().__init__(seed)
        self.choices, self.shapes = [1, 3, 4, 8, 16, "a", "b", "b"], {}
        shape = [self.size() for _ in range(self.random.randint(1, 3))]
        shape.insert(self.random.randint(0, len(shape)), "a")
        self.values = [(self.input(shape), shape)]

    def input(self, shape):
        name = self.g.input()
        self.shapes[name] = shape
        return name

    def fresh(self, shape):
        return self.input(shape) if any(isinstance(size, str) for size in shape) else self.g.values(*shape)

    @staticmethod
    def resized(shape, axis, form, *more):
        text = form.format(*(f"({size})" for size in (shape[axis], *more)))
        return [*shape[:axis], text if "a" in text or "b" in text else eval(text), *shape[axis + 1 :]]

    def dimension(self, x, axis):
        return self.g.Shape(x, start=axis, end=axis + 1)

    def binary(self, x, shape):
        other = [self.random.choice([1, size, size]) for size in shape][self.axis(shape) :]
        y = getattr(self.g, self.random.choice(["Add", "Mul", "Max"]))(x, self.partner(other))
        return self.g.Tanh(y), shape

    def position(self, x, shape):
        count = self.g.Squeeze(self.dimension(x, len(shape) - 1))
        steps = self.g.Cast(self.g.Range(0, count, 1), to=onnx.TensorProto.FLOAT)
        return self.g.Add(x, self.g.Div(steps, self.g.Cast(count, to=onnx.TensorProto.FLOAT))), shape

    def merge(self, x, shape):
        if len(shape) < 2:
            return None
        axis = self.axis(shape[1:])
        sizes = self.g.Concat(self.g.Shape(x, end=axis), [-1], self.g.Shape(x, start=axis + 2), axis=0)
        merged = self.resized(shape, axis, "{}*{}", shape[axis + 1])
        del merged[axis + 1]
        y = self.g.Relu(self.g.Reshape(x, sizes))
        if self.random.random() < 0.5:
            return y, merged
        order = [*range(axis), axis + 1, axis, *range(axis + 2, len(shape))]
        return self.g.Reshape(y, self.g.Gather(self.g.Shape(x), order)), [shape[i] for i in order]

    def slice(self, x, shape):
        axis = self.axis(shape)
        half = self.g.Div(self.dimension(x, axis), 2)
        start, end, step, form = self.random.choice(
            [
                ([0], [2**62], 2, "({}+1)//2"),
                ([-1], [-(2**62)], -1, "{}"),
                ([-1], [2**62], 1, "1+0*{}"),
                (half, [2**62], 1, "({}+1)//2"),
            ]
        )
        return self.g.Slice(x, start, end, [axis], [step]), self.resized(shape, axis, form)

    def concat(self, x, shape):
        axis, size = self.axis(shape), self.size()
        parts = self.random.sample([x, self.partner([*shape[:axis], size, *shape[axis + 1 :]])], 2)
        return self.g.Concat(*parts, axis=axis), self.resized(shape, axis, "{}+{}", size)

    def pad(self, x, shape):
        axis, before = self.axis(shape), self.random.choice([0, 1, 4])
        after = self.g.Mod(self.g.Neg(self.dimension(x, axis)), 4)
        y = self.g.Pad(x, self.g.Concat([before], after, axis=0), self.random.choice([0.0, 0.5]), [axis])
        return y, self.resized(shape, axis, "({}+3)//4*4+{}", before)

    def tile(self, x, shape):
        axis = self.axis(shape)
        return self.g.Tile(x, [1 + (i == axis) for i in range(len(shape))]), self.resized(shape, axis, "2*{}")

    def reduce(self, x, shape):
        axes = sorted({self.axis(shape), self.axis(shape)})
        y = getattr(self.g, self.random.choice(["ReduceMean", "ReduceMax"]))(x, axes)
        if self.random.random() < 0.6:
            return self.g.Sub(x, self.g.Tanh(y)), shape
        return y, [1 if i in axes else size for i, size in enumerate(shape)]

    def along(self, x, shape):
        axis = self.axis(shape)
        return self.g.Softmax(x, axis=axis) if self.random.random() < 0.7 else self.g.CumSum(x, axis), shape

    def matmul(self, x, shape):
        n = self.size()
        if len(shape) < 2:
            return None
        y = self.g.MatMul(x, self.partner([*self.random.choice([[], shape[:-2]]), shape[-1], n]))
        return self.g.Tanh(self.g.Mul(y, 0.1)), [*shape[:-1], n]

    def attention(self, x, shape):
        if len(shape) < 2:
            return None
        keys, width = self.size(), self.random.choice([4, 16])
        scores = self.g.Mul(self.g.MatMul(x, self.partner([*shape[:-2], shape[-1], keys])), 0.2)
        weights = self.g.Softmax(self.binary(scores, [*shape[:-1], keys])[0])
        return self.g.MatMul(weights, self.partner([*shape[:-2], keys, width])), [*shape[:-1], width]

    def window(self, x, shape):
        if len(shape) < 3 or isinstance(shape[1], str):
            return None
        spatial, stride = len(shape) - 2, self.random.randint(1, 2)
        options = {"pads": [1] * 2 * spatial, "strides": [stride] * spatial}
        for axis in range(2, len(shape)):
            shape = self.resized(shape, axis, "({}-1)//{}+1", stride)
        if self.random.random() < 0.3:
            return self.g.MaxPool(x, kernel_shape=[3] * spatial, **options), shape
        group, out = self.random.choice([(1, 16), (shape[1], shape[1])])
        return self.g.conv(x, shape[1], out, *[3] * spatial, group=group, **options), [shape[0], out, *shape[2:]]

    def grow(self, count=9):
        steps = [self.binary, self.position, self.transpose, self.merge, self.slice, self.concat, self.pad, self.tile]
        steps += [self.reduce, self.along, self.matmul, self.attention, self.window, self.window]
        while len(self.values) < count:
            value = self.random.choice(steps)(*self.random.choice(self.values[-2:]))
            if value and np.prod(self.sizes(value[1], 24, 24)) < 2**21:
                self.values.append(value)
        outputs = sorted({self.values[-1][0], self.random.choice(self.values[1:])[0]})
        model = onnx.load_from_string(self.g.model(*outputs))
        for port in model.graph.input:
            port.CopyFrom(helper.make_tensor_value_info(port.name, onnx.TensorProto.FLOAT, self.shapes[port.name]))
        return model.SerializeToString()

    @staticmethod
    def sizes(shape, a, b):
        return [eval(str(size), {"a": a, "b": b}) for size in shape]

    def feed(self, a, b):
        return {name: self.g.values(*self.sizes(shape, a, b)) for name, shape in self.shapes.items()}


@pytest.mark.parametrize("seed", mostly_slow(SEEDS, 3))
def test_every_size_agrees_with_onnx_runtime_whatever_ran_before(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setenv("INGOT_SCHEDULE", str(seed))
    grower, precision = Grower(seed), "fp16" if seed % 4 == 3 else "model"
    model = grower.grow()
    session = ingot.InferenceSession(model, precision=precision)
    small = [(grower.random.randint(1, 9), grower.random.randint(1, 9)) for _ in range(2)]
    for a, b in [(19, 11), (23, 13), (17, 17), (21, 9), (16, 24), (24, 16), *small, (22, 14)]:
        feed = grower.feed(a, b)
        results = session.run(None, feed)
        assert_agree(results, reference(model, feed), precision)
    for got, fresh in zip(results, ingot.InferenceSession(model, precision=precision).run(None, feed), strict=True):
        np.testing.assert_array_equal(got, fresh)


@pytest.mark.parametrize("taps", [3, 5])
def test_a_thread_takes_several_windows_at_any_height(taps):
    g = Graph()
    y = g.Relu(g.conv(g.input(1, 64, 9, 9), 64, 64, taps, taps, group=64, pads=[taps // 2] * 4))
    model = g.model(y, free=True)
    session = ingot.InferenceSession(model)
    for height, width in [(131, 129), (130, 131), (128, 130)]:
        feed = {"x0": g.values(2, 64, height, width)}
        assert_agree(session.run(None, feed), reference(model, feed))
    assert any("Conv" in row.nodes and not row.kernel.startswith("map 1x") for row in session.profile(feed))
