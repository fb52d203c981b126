"""What follows from the sizes alone is computed once for runs in a row at those sizes."""

import numpy as np
import pytest

import ingot
from graphs import Graph, assert_agree, reference


def positions(g, x, axis):
    return g.Range(0, g.Gather(g.Shape(x), axis), 1)


def rotated(g, x):
    angles = g.Mul(g.Unsqueeze(g.Cast(positions(g, x, 1), to=1), [1]), g.values(4))
    angles = g.Concat(angles, angles, axis=1)
    y = g.Softmax(g.Softmax(x, axis=0))
    return g.Softmax(g.Softmax(g.Add(g.Mul(y, g.Cos(angles)), g.Mul(x, g.Sin(angles))), axis=0))


def resized(g, x):
    y = g.Softmax(g.Softmax(x, axis=0))
    return g.Softmax(g.Softmax(g.Resize(y, "", np.float32([1, 1.7, 1]), mode="linear"), axis=1))


def joined_with_data(g, x):
    """The table is a part of a concatenation whose other part changes."""
    table = g.Expand(g.Sin(g.Cast(g.Unsqueeze(positions(g, x, 1), [1]), to=1)), g.Shape(x))
    weighted = g.Mul(x, g.Softmax(g.Cast(g.Unsqueeze(positions(g, x, 1), [1]), to=1), axis=0))
    return g.Softmax(g.Softmax(g.Concat(table, weighted, axis=0), axis=0))


def dispatches(session, model, feed):
    assert_agree(session.run(None, feed), reference(model, feed))
    return session.statistics().dispatches


@pytest.mark.parametrize("make", [rotated, resized, joined_with_data])
def test_a_run_at_the_last_runs_sizes_has_fewer_kernels(make):
    g = Graph()
    model = g.model(make(g, g.input(3, 20, 8)), free=True)
    session = ingot.InferenceSession(model)
    lengths = [20, 20, 20, 20, 22, 20, 20, 22, 22]
    counts = [dispatches(session, model, {"x0": g.values(3, length, 8)}) for length in lengths]
    assert [count < counts[0] for count in counts[1:]] == np.equal(lengths[1:], lengths[:-1]).tolist()


def test_the_second_run_makes_the_recording_that_is_kept():
    g = Graph()
    session = g.check(rotated(g, g.input(3, 20, 8)), free=True, device=ingot.Device())
    session.run(None, g.feed)
    before = session.device.statistics().recordings
    session.run(None, g.feed)
    assert session.device.statistics().recordings == before


def test_other_outputs_in_between_do_not_spoil_a_table():
    g = Graph()
    x = g.input(3, 20, 8)
    outputs = [rotated(g, x), resized(g, x)]
    model = g.model(*outputs, free=True)
    session, expected = ingot.InferenceSession(model), reference(model, g.feed)
    for which in (0, 0, 1, 0, 1, 1, 0):
        assert_agree(session.run([outputs[which]], g.feed), [expected[which]])


def test_an_index_out_of_range_in_a_table_fails_every_run():
    g = Graph()
    x = g.input(3, 20, 8)
    table = g.Softmax(g.Gather(g.values(21, 8), g.Mul(positions(g, x, 1), 2)), axis=0)
    session = ingot.InferenceSession(g.model(g.Add(x, table), free=True))
    for _ in range(3):
        with pytest.raises(ingot.InvalidArgument, match="out of range"):
            session.run(None, g.feed)


def test_large_tables_are_not_all_kept():
    g = Graph()
    x = g.input(1, 600, 600)
    steps = g.Cast(positions(g, x, 1), to=1)
    for layer in range(8):
        table = g.Softmax(g.Mul(g.Unsqueeze(steps, [1]), g.Mul(steps, 1e-5 * (1 + layer))), axis=0)
        x = g.Softmax(g.Add(x, table), axis=1 + layer % 2)
    model = g.model(x, free=True)
    session = ingot.InferenceSession(model)
    for _ in range(2):
        dispatches(session, model, g.feed)
    assert session.statistics().activation_bytes < 6 * g.feed["x0"].nbytes


def test_random_numbers_are_no_table():
    g = Graph()
    x = g.input(3, 20, 8)
    noise = g.Softmax(g.RandomUniformLike(g.ConstantOfShape(g.Shape(x))), axis=0)
    session = ingot.InferenceSession(g.model(g.Add(x, noise), free=True))
    assert len({session.run(None, g.feed)[0].tobytes() for _ in range(4)}) == 4
