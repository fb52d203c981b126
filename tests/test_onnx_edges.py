"""Windows larger than their input, sizes of zero and one, and NaN in places that must not be read."""

from itertools import product

import numpy as np
import pytest

from node_tests import run_ingot, run_onnxruntime
from oracle import Fixed, assert_agrees, assert_close, case, floats, ints, real, run, single

POOLS = [("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}), ("MaxPool", {"outputs": 2}), ("LpPool", {})]
OVERHANGING = [
    case(name, real(1, 2, 2, 4), kernel_shape=[size, 2], strides=[step, 2], pads=[pad, 0, 0, 0], ceil_mode=up, **more)
    for (name, more), (size, step, pad), up in product(POOLS, [(3, 3, 0), (3, 1, 0), (4, 2, 0), (5, 3, 1)], (0, 1))
]


def recurrent(name, gates, time, lengths):
    weights = [real(2, 2 * gates, 2, seed=i) for i in range(2)]
    options = {"hidden_size": 2, "direction": "bidirectional", "outputs": 2}
    return case(name, real(time, 2, 2), *weights, None, lengths, real(2, 2, 2), **options, opset=14)


DEGENERATE = [
    *(recurrent(name, gates, 3, np.int32([0, 2])) for name, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]),
    recurrent("RNN", 1, 0, None),
    case("LRN", real(2, 0, 4, 2), size=3),
    case("DFT", real(2, 0, 1), opset=17),
    case("DFT", real(2, 1, 2), inverse=1, onesided=1),
    case("DeformConv", real(2, 4, 0, 2), real(3, 4, 1, 1), real(2, 2, 0, 2)),
    case("AffineGrid", real(2, 2, 3), ints(2, 4, 1, 2), align_corners=1),
    *(
        case(f"Reduce{name}", np.ones(shape, np.int32), keepdims=0)
        for name, shape in product(["Mean", "L2", "LogSum", "LogSumExp"], [(), (2, 0)])
    ),
]


@pytest.mark.parametrize(("model", "feed"), OVERHANGING + DEGENERATE)
def test_agrees_with_onnx_runtime(model, feed):
    assert_agrees(model, feed)


def test_a_window_that_overhangs_averages_what_it_covers():
    x = np.arange(16, dtype=np.float32).reshape(1, 1, 2, 8)
    assert run("AveragePool", x, kernel_shape=[3, 2], strides=[3, 2]).ravel().tolist() == [4.5, 6.5, 8.5, 10.5]


PICTURE, GRID = real(1, 2, 6, 6), 1.2 * real(1, 7, 7, 2)
LENGTHS = np.int32([2, 4])
SPOILABLE = [
    *(
        (f"GridSample {mode}", "GridSample", [PICTURE, GRID], {"mode": mode}, np.s_[0, :, 0, 0])
        for mode in ("linear", "nearest", "cubic")
    ),
    *(
        (f"Resize {options}", "Resize", [PICTURE, None, floats(1, 1, scale, scale)], options, np.s_[0, :, 0, ::5])
        for scale, options in [
            (3, {"mode": "linear"}),
            (1 / 3 + 1e-7, {"mode": "linear", "antialias": 1}),
            (2, {"mode": "cubic", "exclude_outside": 1}),
            (2, {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}),
        ]
    ),
    (
        "RoiAlign",
        "RoiAlign",
        [PICTURE, np.float32([[-4, -4, 3, 3], [1, 1, 9, 9]]), np.int64([0, 0])],
        {"output_height": 3, "output_width": 3, "opset": 16},
        np.s_[0, :, 0, 0],
    ),
    ("DeformConv", "DeformConv", [PICTURE, Fixed(real(2, 2, 2, 2)), 2 * real(1, 8, 5, 5)], {}, np.s_[0, :, 0, 0]),
    (
        "LSTM",
        "LSTM",
        [real(4, 2, 3), real(2, 8, 3), real(2, 8, 2), None, LENGTHS],
        {"hidden_size": 2, "direction": "bidirectional", "opset": 14},
        np.s_[2:, 0],
    ),
    ("Trilu", "Trilu", [PICTURE], {}, np.s_[..., 3, 0]),
    ("PRelu", "PRelu", [abs(PICTURE), real(6)], {}, np.s_[0, 0, 0, 0]),
    ("Einsum", "Einsum", [PICTURE], {"equation": "abii->ab"}, np.s_[..., 3, 0]),
    ("Loss", "SoftmaxCrossEntropyLoss", [real(3, 4), np.int64([1, -1, 2])], {"ignore_index": -1}, np.s_[1]),
    ("DFT", "DFT", [real(1, 5, 2)], {"inverse": 1, "onesided": 1}, np.s_[0, ::4, 1]),
]


@pytest.mark.parametrize(
    ("name", "inputs", "options", "place"), [pytest.param(*one[1:], id=one[0]) for one in SPOILABLE]
)
def test_what_has_no_weight_is_not_read(name, inputs, options, place):
    """A result that a huge number in some place does not change is not changed by NaN or infinity either."""
    model, feed = single(name, *inputs, **options)

    def result(runtime, value):
        x = inputs[0].copy()
        x[place] = value
        return runtime(model, feed | {"in0": x})[0]

    usual = result(run_ingot, 0)
    apart = usual == result(run_ingot, 1e30)
    assert apart.any()
    assert_close(usual, result(run_onnxruntime, 0))
    for value in (np.nan, np.inf):
        np.testing.assert_array_equal(result(run_ingot, value)[apart], usual[apart])


def test_infinity_is_a_place_beyond_the_border_and_a_maximum_like_any_other():
    grid = np.float32([[[[np.inf, -1], [-np.inf, 1]]]])
    assert_close(run("GridSample", PICTURE, grid, padding_mode="border"), PICTURE[:, :, None, [0, -1], [-1, 0]])
    regions = np.float32([[0, 1, 1, 2, 2], [0, 8, 8, 9, 9]])
    pooled = run("MaxRoiPool", np.full((1, 1, 4, 4), -np.inf, np.float32), regions, pooled_shape=[1, 1])
    assert pooled.ravel().tolist() == [-np.inf, 0]
