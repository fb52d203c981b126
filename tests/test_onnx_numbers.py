"""Values at the edges: large arguments, infinities, NaN, rounding, and what GLSL leaves undefined."""

import math

import ml_dtypes
import numpy as np
import pytest

import ingot
from graphs import Graph
from oracle import Fixed, assert_close, ints, real, run, whole

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MAGNITUDES = np.concatenate([np.geomspace(1e-30, 1e38, 700), np.linspace(0, 12, 1201), np.linspace(12, 110, 99)])
NEAR_ONE = 1 + np.arange(-40, 40) * 2.0**-23
ARGUMENTS = np.concatenate([MAGNITUDES, -MAGNITUDES, NEAR_ONE, -NEAR_ONE, [np.inf, -np.inf, np.nan]])

FUNCTIONS = {
    **{name: getattr(np, name.lower()) for name in ("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Sinh", "Cosh", "Tanh")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Erf": np.vectorize(math.erf),
    "Reciprocal": np.reciprocal,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(0, x),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sign": np.sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
}


def assert_accurate(actual, exact, ulps=8):
    """Devices may flush subnormal numbers to zero."""
    info = np.finfo(actual.dtype)
    np.testing.assert_allclose(actual, exact.astype(actual.dtype), rtol=ulps * info.eps, atol=4 * info.tiny)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_are_accurate_over_the_whole_range(name, dtype):
    x = ARGUMENTS.astype(dtype)
    assert_accurate(run(name, x, opset=29), FUNCTIONS[name](x.astype(np.float64)), ulps=100)


@pytest.mark.parametrize("name", ["Sin", "Cos", "Tan"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_angles(name, dtype):
    x = np.concatenate([real(1000) * scale for scale in (1e-3, 3, 1e3, 1e5, 1e7)] + [[np.inf, np.nan]]).astype(dtype)
    assert_accurate(run(name, x), getattr(np, name.lower())(x.astype(np.float64)), ulps=100)


@pytest.mark.parametrize("name", ["Gelu", "Mish", "HardSwish", "Swish", "Softplus", "Selu", "Tanh", "Sigmoid"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_activations_far_from_zero(name, dtype):
    x = np.array([-6e4, -100, 100, 6e4], dtype)
    limits = {"Tanh": [-1, -1, 1, 1], "Sigmoid": [0, 0, 1, 1], "Selu": [-1.7581, -1.7581, 105.07, 63042]}
    np.testing.assert_allclose(run(name, x, opset=24), limits.get(name, np.maximum(x, 0)), rtol=1e-3, atol=1e-30)


SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 7.25, -7.25, 1e10, -1e10, 1e-10, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "attributes", "function"),
    [
        ("Pow", {}, np.power),
        ("Div", {}, np.divide),
        ("Mod", {"fmod": 1}, np.fmod),
        ("Mod", {}, np.mod),
        ("Min", {}, np.minimum),
        ("Max", {}, np.maximum),
    ],
)
def test_special_operands(name, attributes, function, dtype):
    a, b = np.meshgrid(*[np.array(SPECIAL, dtype)] * 2)
    assert_accurate(run(name, a, b, opset=28, **attributes), function(a, b), ulps=100)


def test_division_is_correctly_rounded():
    a, b = real(10000), real(10000, seed=1)
    np.testing.assert_array_equal(run("Div", a, b), a / b)
    np.testing.assert_array_equal(run("Div", a, Fixed(np.float32(0.3))), a / np.float32(0.3))


def test_whole_quotients_remainders_and_powers_are_exact():
    a, b = (grid.astype(np.float32) for grid in np.meshgrid(np.arange(-100, 100), np.arange(1, 100)))
    np.testing.assert_array_equal(run("Div", a * b, b), a)
    np.testing.assert_array_equal(run("Mod", a * 12345, b, fmod=1), np.fmod(a * 12345, b))
    bases, exponents = np.meshgrid(np.arange(-10, 11, dtype=np.int32), np.arange(8, dtype=np.int32))
    np.testing.assert_array_equal(run("Pow", bases, exponents.astype(np.float32)), bases**exponents)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integers_wrap_and_never_trap(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.max, 0, 1, 3, 7, info.bits - 1, info.bits, 100, *([-1, -7] if info.min else [])]
    a, b = np.meshgrid(*[np.array(values, dtype)] * 2)
    for name, attributes, expected in [
        ("Mul", {}, a * b),
        ("Div", {}, (a - np.fmod(a, b)) // b),
        ("Mod", {}, a % b),
        ("Mod", {"fmod": 1}, np.fmod(a, b)),
        ("BitShift", {"direction": "LEFT"}, a << b),
        ("BitShift", {"direction": "RIGHT"}, a >> b),
    ]:
        np.testing.assert_array_equal(run(name, a, b, opset=28, **attributes), expected, err_msg=name)


def test_casts_to_integers_saturate():
    x = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9, -1.9, 1.9] * 20)
    expected = [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), -1, 1] * 20
    np.testing.assert_array_equal(run("Cast", x, to=6), expected)


SMALL_FLOATS = {10: np.float16, 16: ml_dtypes.bfloat16, 17: ml_dtypes.float8_e4m3fn, 18: ml_dtypes.float8_e4m3fnuz}
SMALL_FLOATS |= {19: ml_dtypes.float8_e5m2, 20: ml_dtypes.float8_e5m2fnuz, 23: ml_dtypes.float4_e2m1fn}


@pytest.mark.parametrize(("number", "dtype"), SMALL_FLOATS.items())
def test_small_floats_decode_exactly_and_round_to_even(number, dtype):
    bits = ml_dtypes.finfo(dtype).bits
    every = np.arange(2**bits).astype(np.uint16 if bits == 16 else np.uint8).view(dtype)
    wide = every.astype(np.float32)
    normal = ~(abs(wide) < np.finfo(np.float32).tiny) | (wide == 0)
    np.testing.assert_array_equal(run("Cast", every, to=1, opset=25)[normal], wide[normal])
    finite = np.unique(wide[np.isfinite(wide) & normal])
    ties = finite[:-1] / 2 + finite[1:] / 2
    ties = ties[abs(ties) > 1e-37]
    beyond = np.float32([1.01, 1.04, 1.1, 2, -2, np.inf, -np.inf, *([np.nan] if bits > 4 else [])]) * finite[-1]
    x = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), beyond])
    actual = run("Cast", x, to=number, saturate=0, opset=25)
    np.testing.assert_array_equal(actual.astype(np.float32), x.astype(dtype).astype(np.float32))


def standardized(x, axes):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt(centred.var(axes, keepdims=True) + 1e-5)


def test_fp16_statistics_of_large_maps_do_not_overflow():
    x = (2000 + 400 * real(1, 2, 300, 300)).astype(np.float16)
    wide, (ones, zeros) = x.astype(np.float64), np.float16([[1] * 300, [0] * 300])
    for actual, exact in [
        (run("GlobalAveragePool", x), wide.mean((2, 3), keepdims=True)),
        (
            run("AveragePool", x, kernel_shape=[10, 10], strides=[10, 10]),
            wide.reshape(1, 2, 30, 10, 30, 10).mean((3, 5)),
        ),
        (run("InstanceNormalization", x, ones[:2], zeros[:2]), standardized(wide, (2, 3))),
        (run("LayerNormalization", x, ones), standardized(wide, 3)),
        (run("RMSNormalization", x, ones), wide / np.sqrt((wide**2).mean(3, keepdims=True))),
        (run("ReduceL2", x, ints(3)), np.linalg.norm(wide, axis=3, keepdims=True)),
        (run("ReduceLogSumExp", x, ints(3)), np.logaddexp.reduce(wide, 3, keepdims=True)),
    ]:
        assert_close(actual, exact.astype(np.float16))


def test_a_variance_survives_a_large_mean():
    x = 10000 + real(4, 512)
    actual = run("LayerNormalization", x, np.ones(512, np.float32))
    np.testing.assert_allclose(actual, standardized(x.astype(np.float64), 1), atol=5e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("lowest", [False, True])
def test_masks_of_minus_infinity_or_the_lowest_float(dtype, lowest):
    q, k, v = (real(1, 2, 70, 16, seed=i, dtype=dtype) for i in range(3))
    mask = np.where(np.arange(70) < 66, np.finfo(dtype).min if lowest else -np.inf, 0).astype(dtype)[None]
    assert_close(run("Attention", q, k, v, mask), run("Attention", q, k[:, :, 66:], v[:, :, 66:]))


@pytest.mark.parametrize("name", ["ReduceMax", "ReduceMin", "ReduceSum", "Softmax", "GlobalMaxPool"])
def test_a_nan_reaches_the_result(name):
    x = real(1, 1, 1000)
    x[0, 0, 321] = np.nan
    assert np.isnan(run(name, x)).all()


def test_a_nan_is_the_largest_and_zeros_are_equal():
    x = np.float32([-0.0, np.inf, -np.nan, 0.0, np.nan, -np.inf, -0.0] + [-1] * 90)
    assert run("ArgMax", x).tolist() == [2]
    assert run("TopK", x, ints(6), outputs=["", "indices"]).tolist() == [2, 4, 1, 0, 3, 6]


@pytest.mark.parametrize("bad", [5, -6, 2**32, -(2**63)])
@pytest.mark.parametrize("name", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"])
def test_an_index_out_of_range_is_an_error(name, bad):
    indices = whole(-5, 5, 100, 1)
    indices[77] = bad
    updates = [real(100, 1)] if name.startswith("Scatter") else []
    with pytest.raises(ingot.InvalidArgument, match="out of range"):
        run(name, Fixed(real(5, 1)), indices, *updates)


@pytest.mark.parametrize(("length", "side"), [(20, 1), (400, 1), (1031, 1), (16, 0)])
def test_a_negative_mean_has_the_phase_pi(length, side):
    """The atan2 that PyTorch exports gives pi only if the imaginary part is above zero."""
    spectrum = run("DFT", np.full((1, length, 1), -0.5, np.float32), onesided=1)
    mean, imaginary = spectrum[0, 0]
    assert mean == -0.5 * length
    assert np.sign(imaginary) == side
    assert imaginary < 1e-15


@pytest.mark.parametrize(
    ("length", "parts", "inverse", "onesided"),
    [(1031, 2, 1, 0), (2 * 1031, 1, 0, 1), (10007, 2, 0, 0), (44101, 1, 0, 1)],
)
def test_a_transform_of_a_long_prime_length(length, parts, inverse, onesided):
    x = real(2, length, parts)
    expected = (np.fft.ifft if inverse else np.fft.fft)(x @ np.array([1, 1j])[:parts])
    expected = expected[:, : length // 2 + 1] if onesided else expected
    got = run("DFT", x, inverse=inverse, onesided=onesided) @ np.array([1, 1j])
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5 * abs(expected).max())


def test_a_cast_to_fp16_and_back_rounds():
    g = Graph()
    x = g.input(64)
    g.check(g.Sub(x, g.Cast(g.Cast(x, to=10), to=1)))
