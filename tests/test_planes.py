"""fp32 on matrix units: values of any size give fp32's results, there or on plain kernels."""

import numpy as np
import pytest

import ingot
from graphs import Graph, reference


@pytest.fixture(autouse=True)
def schedule(monkeypatch):
    """A software device uses its matrix units only with a schedule other than the best."""
    monkeypatch.setenv("INGOT_SCHEDULE", "7")


def on_planes(session, feed):
    return any(" planes " in row.kernel for row in session.profile(feed))


def assert_rows_agree(got, want):
    """Each row to a share of its own largest value, so that small rows count too."""
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    error = np.abs(np.subtract(got, want, where=finite, out=np.zeros_like(want)))
    assert (error <= 2e-5 * np.abs(want).max(axis=-1, where=finite, initial=0, keepdims=True)).all()


@pytest.mark.parametrize("operator", ["product", "attention"])
@pytest.mark.parametrize("scale", [0, 1e-3, 1e3, 1e-7, 1e-11, 1e-30, 1e6, 1e30, np.inf, np.nan])
def test_fp32_leaves_the_matrix_units_when_a_row_leaves_their_range(operator, scale):
    g = Graph()
    x = g.input(2, 12, 16)
    if operator == "product":
        y, part = g.MatMul(x, g.values(16, 16)), g.feed[x][1, 5]
    else:
        y, part = g.MatMul(g.Softmax(g.MatMul(g.input(2, 9, 8), g.input(2, 8, 12))), x), g.feed[x][1]
    model = g.model(y)
    session = ingot.InferenceSession(model)
    if not on_planes(session, g.feed):
        pytest.skip("the device keeps fp32 off its matrix units")
    part[..., : None if np.isfinite(scale) else 1] *= scale
    assert_rows_agree(*session.run(None, g.feed), *reference(model, g.feed))
    assert on_planes(session, g.feed) == (scale in (0, 1e-3, 1e3))


def test_columns_of_any_scale_stay_on_the_matrix_units():
    g = Graph()
    scales = np.float32([0, *np.logspace(-30, 30, 15)])
    model = g.model(g.MatMul(g.input(2, 12, 16), g.values(16, 16) * scales))
    session = ingot.InferenceSession(model)
    assert_rows_agree(*(y[0].reshape(-1, 16).T for y in (session.run(None, g.feed), reference(model, g.feed))))
    assert on_planes(session, g.feed) == (ingot.Feature.MATRIX_FLOAT32 in session.device.info.features)
