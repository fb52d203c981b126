"""Denormals and rounding, which a driver treats as it likes unless a kernel asks."""

import numpy as np
import pytest

from oracle import run


@pytest.mark.parametrize(("dtype", "least"), [(np.float16, 6e-8), (np.float32, 1.5e-45), (np.float64, 5e-324)])
def test_logarithms_of_denormals(dtype, least):
    x = np.geomspace(least, 4 * float(np.finfo(dtype).tiny), 200).astype(dtype)
    np.testing.assert_allclose(run("Log", x), np.log(x.astype(np.float64)), rtol=4 * np.finfo(dtype).eps)
    assert np.isnan(run("Log", -x)).all()
    assert (run("Log", np.array([0.0, -0.0], dtype)) == -np.inf).all()


def test_roots_of_denormals_by_pow():
    x = np.float32([1e-40, 1e-44, 1e-38])
    np.testing.assert_allclose(run("Pow", x, np.float32([0.25] * 3)), x.astype(np.float64) ** 0.25, rtol=1e-5)


def test_narrowing_rounds_to_the_nearest_even_and_keeps_denormals():
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = np.concatenate([halves[:-1] + share * np.diff(halves) for share in np.float32([0.25, 0.5, 0.75])])
    np.testing.assert_array_equal(run("Cast", x, to=10), x.astype(np.float16))
