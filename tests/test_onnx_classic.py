"""Optimised Stable Diffusion, GGUF's blocks, Dropout in training, and operators that ONNX has dropped."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from scipy.special import erf

import ingot
from node_tests import run_ingot, run_onnxruntime
from oracle import Fixed, assert_agrees, assert_close, case, real, run, single, whole

PICTURE, GAMMA, BETA = real(2, 5, 3, 12), real(12), real(12, seed=1)

OLD = [
    case("ImageScaler", real(2, 3, 4, 5), scale=0.25, bias=[1.0, -2.0, 3.0], opset=8),
    case("Crop", real(2, 3, 6, 7), border=[1, 2, 3, 0], opset=8),
    case("Crop", real(2, 3, 6, 7), border=[1, 2, 0, 0], scale=[3, 4], opset=8),
    case("Affine", real(2, 3), alpha=2.0, beta=-1.0, opset=8),
]
DIFFUSION = [
    case("ms.GroupNorm", PICTURE, GAMMA, BETA, groups=3, activation=1),
    case("ms.SkipGroupNorm", PICTURE, GAMMA, BETA, PICTURE, BETA, groups=3, activation=0, outputs=2),
    case("ms.NhwcConv", PICTURE, real(4, 3, 3, 12), real(4)),
    case("ms.BiasSplitGelu", real(2, 3, 12), BETA),
    case("ms.BiasAdd", real(2, 3, 12), BETA, real(2, 3, 12)),
]
GROUPS = [OLD, DIFFUSION]


@pytest.mark.parametrize(("model", "feed"), OLD)
def test_old_operators_agree_with_onnx_runtime(model, feed):
    assert_agrees(model, feed)


@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_takes_maxima(ratio):
    regions, options = np.float32([[0, 0, 5, 6], [1, 2, 3, 3]]), {"output_height": 2, "output_width": 3, "opset": 16}
    assert_agrees(
        *single("RoiAlign", real(1, 2, 7, 7), regions, np.int64([0, 0]), mode="max", sampling_ratio=ratio, **options)
    )


def test_a_crop_beyond_the_picture_is_refused():
    with pytest.raises(ingot.Error, match="the crop does not fit"):
        run("Crop", real(1, 1, 4, 4), border=[3, 0, 2, 0], opset=8)


def group_norm(x, activation):
    """ONNX Runtime has these operators only for GPUs, so the expected values follow their schemas."""
    groups = x.astype(np.float64).reshape(len(x), -1, 3, 4)
    y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 0.01)
    y = y.reshape(x.shape) * GAMMA + BETA
    return (y / (1 + np.exp(-y)) if activation else y).astype(x.dtype)


@pytest.mark.parametrize(("dtype", "activation", "last"), [("f4", 0, 1), ("f2", 1, 1), ("f4", 1, 0)])
def test_group_norm(dtype, activation, last):
    x, order = PICTURE.astype(dtype), (0, 1, 2, 3) if last else (0, 3, 1, 2)
    options = {"groups": 3, "epsilon": 0.01, "activation": activation, "channels_last": last}
    actual = run("ms.GroupNorm", x.transpose(order).copy(), Fixed(GAMMA), Fixed(BETA), **options)
    assert_close(actual, group_norm(x, activation).transpose(order))


@pytest.mark.parametrize(("shape", "bias"), [(PICTURE.shape, real(12, seed=2)), ((2, 1, 1, 12), None), ((2, 12), BETA)])
def test_skip_group_norm(shape, bias):
    skip, options = real(*shape, seed=3), {"groups": 3, "epsilon": 0.01, "activation": 1, "outputs": 2}
    total = PICTURE + (skip[:, None, None] if skip.ndim == 2 else skip) + (0 if bias is None else bias)
    actual = run_ingot(*single("ms.SkipGroupNorm", PICTURE, GAMMA, BETA, skip, bias, **options))
    assert_close(actual, [group_norm(total, 1), total])


@pytest.mark.parametrize("options", [{"pads": [1, 0, 1, 1], "strides": [2, 1]}, {"group": 2, "dilations": [2, 1]}])
def test_nhwc_conv(options):
    weights, bias = real(8, 3, 2, 12 // options.get("group", 1)), Fixed(real(8))
    first = [array.transpose(0, 3, 1, 2).copy() for array in (PICTURE, weights)]
    [expected] = run_onnxruntime(*single("Conv", *first, bias, **options))
    assert_close(run("ms.NhwcConv", PICTURE, Fixed(weights), bias, **options), expected.transpose(0, 2, 3, 1))


def test_bias_split_gelu_and_bias_add():
    x, skip = real(2, 3, 12), real(2, 3, 12, seed=1)
    left, right = np.split(x + BETA, 2, axis=-1)
    assert_close(run("ms.BiasSplitGelu", x, Fixed(BETA)), left * right * (1 + erf(right / 2**0.5)) / 2)
    assert_close(run("ms.BiasAdd", x, Fixed(BETA), skip), x + BETA + skip)


def test_dropout_in_training():
    x = real(200, 100)
    model, feed = single("Dropout", x, np.float32(0.25), np.array(True), seed=7, outputs=2)
    session = ingot.InferenceSession(model)
    (y, mask), (_, later) = session.run(None, feed), session.run(None, feed)
    assert_close(y, x * mask / np.float32(0.75))
    assert mask.mean() == pytest.approx(0.75, abs=0.015)
    assert (mask & later).mean() == pytest.approx(0.75**2, abs=0.015)
    assert_close(run_ingot(model, feed)[1], mask)
    assert_close(session.run(None, feed | {"in2": np.array(False)}), [x, np.ones_like(mask)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_packed_blocks_agree_with_the_reference(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    blocks = whole(0, 256, 8, size, dtype=np.uint8)
    blocks[:2, 0] = 127, 255
    model, feed = single("DequantizePacked", blocks.ravel(), format=name, shape=[4, 2 * elements], opset=29)
    if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
        with pytest.raises(ingot.Unsupported, match=name):
            run_ingot(model, feed)
        return
    [expected], [actual] = ReferenceEvaluator(onnx.load_from_string(model)).run(None, feed), run_ingot(model, feed)
    assert actual.shape == expected.shape
    assert_close(list(actual.reshape(8, -1)), list(expected.reshape(8, -1)))
