"""Seeded random graphs, for fusion, views, rounding and the reuse of memory. $GRAPHS sets how many."""

import math
import os
import random
import subprocess

import numpy as np
import pytest

import bounds
import graphs
import ingot
from graphs import Graph, mostly_slow

SEEDS = range(int(os.environ.get("GRAPHS", "48")))


class Grower(graphs.Grower):
    def __init__(self, seed):
        super().__init__(seed)
        self.choices = [1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 33] + [0] * (seed % 8 == 7)
        shape = [self.size() for _ in range(self.random.randint(1, 4))]
        self.values = [(self.g.input(*shape), shape)]

    def fresh(self, shape):
        return self.g.input(*shape) if self.random.random() < 0.5 else self.g.values(*shape)

    def unary(self, x, shape):
        return getattr(self.g, self.random.choice(["Relu", "Tanh", "Neg", "Sigmoid", "Abs", "Erf"]))(x), shape

    def binary(self, x, shape):
        other = shape
        if self.random.random() < 0.5:
            other = [self.random.choice([1, size]) for size in shape][self.axis(shape) :]
        operands = self.random.sample([x, self.partner(other)], 2)
        return getattr(self.g, self.random.choice(["Add", "Sub", "Mul", "Max"]))(*operands), shape

    def reshape(self, x, shape):
        rest, new = math.prod(shape), []
        for _ in range(self.random.randint(0, 3)):
            new.append(self.random.choice([size for size in range(1, 17) if rest % size == 0]))
            rest //= new[-1]
        new.insert(self.random.randint(0, len(new)), rest)
        return self.g.Reshape(x, new, allowzero=1), new

    def resized(self, shape, axis, size):
        return [*shape[:axis], size, *shape[axis + 1 :]]

    def slice(self, x, shape):
        axis, step = self.axis(shape), self.random.choice([1, 1, 2, -1, -3])
        start, end = self.random.randint(0, shape[axis] // 2), self.random.choice([-1, 1000])
        if step < 0:
            start, end = -1, -1000
        size = len(range(shape[axis])[start:end:step])
        if not size and 0 not in self.choices:
            return None
        return self.g.Slice(x, [start], [end], [axis], [step]), self.resized(shape, axis, size)

    def concat(self, x, shape):
        axis = self.axis(shape)
        sizes = [self.random.choice([shape[axis], self.size()]) for _ in range(self.random.randint(1, 2))]
        parts = [x, *(self.partner(self.resized(shape, axis, size)) for size in sizes)]
        self.random.shuffle(parts)
        return self.g.Concat(*parts, axis=axis), self.resized(shape, axis, shape[axis] + sum(sizes))

    def pad(self, x, shape):
        pads = [self.random.choice([0, 0, 1, 4]) for _ in shape * 2]
        new = [size + pads[i] + pads[i + len(shape)] for i, size in enumerate(shape)]
        return (self.g.Pad(x, pads, self.random.choice([0.0, 0.5])), new) if all(shape) else None

    def expand(self, x, shape):
        new = [self.size() or 1 if size == 1 else size for size in shape]
        return self.g.Expand(x, new), new

    def gather(self, x, shape):
        axis, count = self.axis(shape), self.random.randint(1, 9)
        if not all(shape):
            return None
        indices = [self.random.randrange(-shape[axis], shape[axis]) for _ in range(count)]
        return self.g.Gather(x, indices, axis=axis), self.resized(shape, axis, count)

    def reduce(self, x, shape):
        axes = sorted({self.axis(shape), self.axis(shape)})
        if not all(shape):
            return None
        y = getattr(self.g, self.random.choice(["ReduceMean", "ReduceMax"]))(x, axes)
        if self.random.random() < 0.5:
            return self.g.Sub(x, self.g.Tanh(y)), shape
        return y, [1 if i in axes else size for i, size in enumerate(shape)]

    def softmax(self, x, shape):
        return self.g.Softmax(x, axis=self.axis(shape)), shape

    def matmul(self, x, shape):
        n = self.size()
        if len(shape) < 2 or not all(shape) or not n:
            return None
        lead = self.random.choice([[], shape[:-2]])
        return self.g.Mul(self.g.MatMul(x, self.partner([*lead, shape[-1], n])), shape[-1] ** -0.5), [*shape[:-1], n]

    def attention(self, x, shape):
        if len(shape) < 2 or not all(shape):
            return None
        keys, width = self.size() or 1, self.size() or 1
        scores = self.g.Mul(self.g.MatMul(x, self.partner([*shape[:-2], shape[-1], keys])), 0.2)
        weights = self.g.Softmax(self.binary(scores, [*shape[:-1], keys])[0])
        return self.g.MatMul(weights, self.partner([*shape[:-2], keys, width])), [*shape[:-1], width]

    def window(self, x, shape):
        if len(shape) < 3 or not all(shape):
            return None
        spatial, stride = len(shape) - 2, self.random.randint(1, 2)
        size = self.random.choice([1, 3, 3, 5])
        options = {"pads": [size // 2] * 2 * spatial, "strides": [stride] * spatial}
        rest = [(extent - 1) // stride + 1 for extent in shape[2:]]
        if self.random.random() < 0.3:
            return self.g.MaxPool(x, kernel_shape=[size] * spatial, **options), [*shape[:2], *rest]
        group, out = self.random.choice([(1, self.size() or 1), (shape[1], shape[1])])
        return self.g.conv(x, shape[1], out, *[size] * spatial, group=group, **options), [shape[0], out, *rest]

    def grow(self, count=14):
        steps = [self.unary, self.binary, self.binary, self.transpose, self.reshape, self.slice, self.concat, self.pad]
        steps += [self.expand, self.gather, self.reduce, self.softmax, self.matmul, self.attention, self.window]
        while len(self.values) < count:
            x, shape = self.random.choice(self.values[-3:])
            if math.prod(shape) > 100_000:
                x, shape = self.values[0]
            if value := self.random.choice(steps)(x, shape):
                self.values.append(value)
        return self.g, sorted({name for name, _ in self.values[-2:] + self.random.sample(self.values[1:], 2)})


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_onnx_runtime(seed):
    g, outputs = Grower(seed).grow()
    g.check(*outputs, free=seed % 3 == 1, precision="fp16" if seed % 5 == 2 else "model")


class Hostile(Grower):
    """Its operands lie among NaN that must not be read. Rows may be long, and a product's terms far apart in size."""

    def __init__(self, seed, dtype, long_rows, spread):
        self.g, self.random, self.spread = Graph(seed, dtype), random.Random(seed), spread
        self.choices = [1, 3, 8, 9, 12, 16, 16, 24, 33]
        shape = [self.size() for _ in range(self.random.randint(2, 3))]
        if long_rows:
            shape = [self.random.randint(1, 2), self.random.randint(33_000, 50_000)]
        self.values = [(self.among_nan(shape), shape)]

    def among_nan(self, shape):
        values, axis = self.g.values(*shape), self.axis(shape)
        if self.random.random() < 0.5:
            hidden = self.g.random.random(shape) < 0.2
            return self.g.Where(self.g.input(value=hidden), 0.5, self.g.input(value=np.where(hidden, np.nan, values)))
        padded = np.pad(values, [(i == axis, 3 * (i == axis)) for i in range(len(shape))], constant_values=np.nan)
        return self.g.Slice(self.g.input(value=padded), [1], [1 + shape[axis]], [axis])

    def partner(self, shape):
        return self.among_nan(shape) if self.random.random() < 0.3 else super().partner(shape)

    def matmul(self, x, shape):
        if not self.spread or len(shape) < 2:
            return super().matmul(x, shape)
        k, n = shape[-1], self.size()
        scales = np.float32(10.0 ** self.g.random.choice([-8, 0, 4], k))
        return self.g.MatMul(self.g.Mul(x, scales), self.g.values(k, n, scale=k**-0.5) / scales[:, None]), [
            *shape[:-1],
            n,
        ]


@pytest.mark.parametrize("seed", mostly_slow(SEEDS, 12))
def test_a_gpus_kernels_stay_within_their_roundings(seed, monkeypatch, caplog):
    """Each of the three precisions meets each of the other choices in turn."""
    monkeypatch.setenv("INGOT_SCHEDULE", str(seed + 1))
    dtype, precision = [(np.float32, "model"), (np.float32, "fp16"), (np.float16, "model")][seed % 3]
    grower = Hostile(seed, dtype, long_rows=seed % 8 == 7, spread=seed % 6 == 0)
    g, outputs = grower.grow(9)
    exact = bounds.evaluate(g, bounds.FP16 if seed % 3 else bounds.FP32)
    shown, (hidden, _) = grower.random.choice(outputs), grower.random.choice(grower.values)
    discrete = g.ArgMax(shown, axis=-1), g.Equal(shown, g.ReduceMax(shown, [-1])), g.ArgMin(hidden, axis=-1)
    session = ingot.InferenceSession(g.model(*outputs, *discrete, free=seed % 4 > 1), precision=precision)
    *results, best, peaks, least = session.run(None, g.feed)
    assert "in vain" not in caplog.text

    for name, result in zip(outputs, results, strict=True):
        bounds.assert_within(result, exact[name])
    y = results[outputs.index(shown)]
    np.testing.assert_array_equal(best, y.argmax(-1, keepdims=True))
    np.testing.assert_array_equal(peaks, y == y.max(-1, keepdims=True))
    value, error = exact[hidden]
    assert (np.take_along_axis(value - error, least, -1) <= (value + error).min(-1, keepdims=True)).all()


def test_barriers_separate_all_conflicts(build, tmp_path):
    paths = []
    for seed in SEEDS[::3]:
        g, outputs = Grower(seed).grow()
        assert all(value.dtype == np.float32 for value in g.feed.values())
        paths.append(tmp_path / f"{seed}.onnx")
        paths[-1].write_bytes(g.model(*outputs))
    checker = build / "tests" / "plan" / "check_plan"
    result = subprocess.run([checker, *paths], capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > len(paths)
    broken = subprocess.run([checker, "--merge-levels", *paths], capture_output=True, text=True, timeout=900)
    assert "no barrier between" in broken.stderr
