"""ONNX Runtime's own operators, and quantised ones, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import ingot
from oracle import Fixed, assert_agrees, case, real, run, single, whole

TOKENS = real(2, 5, 32)
WIDE = [real(32, seed=i) for i in range(3)]
PADDING = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
ROTATION = [Fixed(f(real(16, 8))) for f in (np.cos, np.sin)]


def octets(*shape, seed=0, dtype=np.uint8):
    return whole(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, seed=seed, dtype=dtype)


def small(*shape):
    """Weights of seven bits, since ONNX Runtime's products saturate on some processors."""
    return Fixed(whole(-64, 64, *shape, dtype=np.int8))


def steps(*shape):
    return Fixed(0.01 + 0.01 * abs(real(*shape)))


def coding(scale=0.05, zero=120):
    return Fixed(np.float32(scale)), Fixed(np.uint8(zero))


FUSED = [
    *(case(f"ms.{name}", TOKENS) for name in ("Gelu", "FastGelu", "QuickGelu")),
    *(case(f"ms.{name}", TOKENS, WIDE[0]) for name in ("BiasGelu", "FastGelu")),
    case("SimplifiedLayerNormalization", TOKENS, WIDE[0], opset=17),
    case("ms.SkipLayerNormalization", TOKENS, real(1, 5, 32), *WIDE, outputs=["y", "", "", "sum"]),
    case(
        "ms.SkipSimplifiedLayerNormalization", TOKENS, real(2, 5, 32, seed=1), *WIDE[:2], outputs=["y", "", "", "sum"]
    ),
    case(
        "ms.EmbedLayerNormalization",
        *(whole(0, 9, 2, 5, dtype=np.int32), PADDING, real(9, 32), real(7, 32), real(2, 32), *WIDE[:2], PADDING),
        outputs=3,
    ),
    case("ms.FusedMatMul", real(2, 5, 3), real(2, 4, 5), transA=1, transB=1, alpha=0.5),
    case("ms.FusedMatMul", real(3, 2, 5), real(5, 2, 4), transBatchA=1, transBatchB=1),
    case("ms.FusedGemm", real(3, 5), real(5, 4), real(4), activation="LeakyRelu", activation_alpha=0.2),
    case("ms.FusedConv", real(1, 3, 5, 5), real(4, 3, 3, 3), real(4), real(1, 4, 3, 3), activation="Relu"),
    case("ms.FusedConv", real(1, 3, 5, 5), real(4, 3, 3, 3), activation="Clip", activation_params=[0.0, 6.0]),
]


def grouped(time, past, lengths, *extra, packed=False, batch=2, **attributes):
    """Four heads of width 16 share two key heads, with room for `past` tokens in the cache."""
    parts = [real(batch, time, width, seed=i) for i, width in enumerate((64, 32, 32))]
    caches = [real(batch, 2, past, 16, seed=i) for i in range(2)]
    for entry, length in enumerate(lengths):
        for cache in caches:
            cache[entry, :, max(length - time, 0) :] = 0
    arguments = [np.concatenate(parts, 2), None, None] if packed else parts
    arguments += [*caches, np.int32(lengths) - 1, np.int32(max(lengths)), *extra]
    return case("ms.GroupQueryAttention", *arguments, num_heads=4, kv_num_heads=2, outputs=3, **attributes)


PROJECTION = (Fixed(0.2 * real(32, 96)), Fixed(real(96)))
QKV = [real(2, 5, 32, seed=i) for i in range(3)]
HEADS = [real(2, 4, 3, 8, seed=i) for i in range(2)]
ATTENTION = [
    *(
        case("ms.Attention", TOKENS, *PROJECTION, mask, num_heads=4)
        for mask in (
            None,
            PADDING,
            np.int32([3, 5]),
            np.int32([4, 5, 1, 0]),
            whole(0, 2, 2, 5, 5, dtype=np.int32) | np.eye(5, dtype=np.int32),
        )
    ),
    case("ms.Attention", TOKENS, *PROJECTION, None, np.stack(HEADS), num_heads=4, unidirectional=1, outputs=2),
    case("ms.Attention", TOKENS, *PROJECTION, None, None, real(1, 4, 5, 5), num_heads=4, qkv_hidden_sizes=[24, 24, 48]),
    case("ms.MultiHeadAttention", *QKV, real(96), PADDING, real(2, 1, 5, 5), num_heads=4, scale=0.3),
    case("ms.MultiHeadAttention", *QKV, None, None, None, *HEADS, num_heads=4, unidirectional=1, outputs=3),
    case("ms.MultiHeadAttention", TOKENS, *HEADS, num_heads=4),
    case("ms.RotaryEmbedding", TOKENS, np.int64([3]), *ROTATION),
    case("ms.RotaryEmbedding", TOKENS, whole(0, 16, 2, 5), *ROTATION, num_heads=1, rotary_embedding_dim=16),
    case("ms.RotaryEmbedding", real(2, 3, 5, 16), whole(0, 16, 2, 5), *ROTATION, interleaved=1),
    grouped(5, 0, [5, 5]),
    grouped(5, 0, [5, 5], *ROTATION, do_rotary=1, packed=True, local_window_size=2),
    grouped(1, 6, [7, 4], *ROTATION, do_rotary=1, rotary_interleaved=1, softcap=2.0),
    grouped(1, 12, [7, 4], smooth_softmax=1),
    grouped(3, 4, [7], *ROTATION, np.int64([[9, 2, 5]]), real(1, 4, 3, 7), real(4), do_rotary=1, batch=1),
]


def packed_weights(k, block, bits=4, zeros=None):
    blocks = -(-k // block)
    given = {"packed": octets(24, -(-blocks * bits // 8)), "real": 7 + real(24, blocks)}.get(zeros)
    weights = [Fixed(octets(24, blocks, block * bits // 8)), steps(24, blocks), None if given is None else Fixed(given)]
    return case(
        "ms.MatMulNBits", real(2, 3, k), *weights, None, Fixed(real(24)), K=k, N=24, bits=bits, block_size=block
    )


ROWS = whole(0, 10, 2, 3)
TO_FLOAT = [
    packed_weights(64, 32),
    packed_weights(80, 32, zeros="packed"),
    packed_weights(96, 16, zeros="real"),
    packed_weights(64, 32, bits=8, zeros="packed"),
    packed_weights(64, 16, bits=2),
    case("ms.GatherBlockQuantized", Fixed(octets(10, 24)), ROWS, steps(10, 3), Fixed(octets(10, 2)), block_size=16),
    case(
        "ms.GatherBlockQuantized", Fixed(whole(-8, 8, 10, 48).astype(ml_dtypes.int4)), ROWS, steps(10, 3), block_size=16
    ),
    case("ms.DynamicQuantizeMatMul", TOKENS, small(32, 7), steps(7), Fixed(whole(-3, 3, 7, dtype=np.int8)), real(7)),
    case("ms.MatMulIntegerToFloat", octets(2, 5, 32), small(32, 7), np.float32(0.1), steps(7), np.uint8(100)),
    case(
        "ms.QGemm", octets(3, 32), *coding(), small(7, 32), steps(7), Fixed(np.zeros(7, np.int8)), transB=1, alpha=2.0
    ),
    case(
        "ms.QAttention",
        octets(2, 5, 32),
        small(32, 96),
        real(96),
        np.float32(0.01),
        steps(),
        PADDING,
        np.uint8(128),
        num_heads=4,
    ),
    case("DequantizeLinear", octets(4, 10), steps(4, 3), Fixed(octets(4, 3)), block_size=4),
    case("ms.DequantizeLinear", octets(4, 10), *coding()),
    case("MatMulInteger", octets(9, 3000), small(3000, 5), np.uint8(3)),
    case("ConvInteger", octets(1, 8, 6, 6), octets(8, 1, 3, 3), np.uint8(9), np.uint8(100), group=8, pads=[1, 1, 1, 1]),
    case("DynamicQuantizeLinear", real(300, 200), outputs=3),
    case("QuantizeLinear", np.arange(-600, 600, dtype=np.float32) * np.float32(0.15), *coding(0.3)),
]

MAP = octets(2, 4, 6, 6)
TO_CODES = [
    *(
        case(f"ms.{name}", MAP, *coding(), octets(6), *coding(0.02), *coding(0.09))
        for name in ("QLinearAdd", "QLinearMul")
    ),
    case("ms.QLinearSigmoid", MAP, *coding(), *coding(1 / 256, 0)),
    case("ms.QLinearLeakyRelu", MAP, *coding(), *coding(0.03, 40), alpha=0.1),
    *(case("ms.QLinearSoftmax", MAP, *coding(), *coding(1 / 256, 0), axis=1, opset=opset) for opset in (12, 13)),
    *(case("ms.QLinearGlobalAveragePool", MAP, *coding(), *coding(0.01), channels_last=last) for last in (0, 1)),
    case("ms.QLinearAveragePool", MAP, *coding(), *coding(0.03), kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    case("ms.QLinearConcat", *coding(), MAP, *coding(0.03), octets(2, 1, 6, 6), *coding(), axis=1),
    case("ms.QLinearWhere", MAP > 99, MAP, *coding(), octets(6), *coding(0.02), *coding(0.04)),
    case(
        "ms.QGemm",
        octets(3, 32),
        *coding(),
        small(32, 7),
        steps(),
        Fixed(np.int8(1)),
        whole(-99, 99, 7, dtype=np.int32),
        *coding(0.3),
    ),
    case(
        "QLinearConv",
        MAP,
        *coding(),
        small(6, 2, 3, 3),
        steps(6),
        Fixed(np.zeros(6, np.int8)),
        *coding(0.2),
        Fixed(whole(-999, 999, 6, dtype=np.int32)),
        group=2,
        pads=[1, 0, 1, 0],
    ),
]


@pytest.mark.parametrize(("model", "feed"), FUSED + ATTENTION + TO_FLOAT)
def test_agrees_with_onnx_runtime(model, feed):
    assert_agrees(model, feed)


@pytest.mark.parametrize(("model", "feed"), TO_CODES)
def test_requantised_results_are_within_a_step(model, feed):
    """The order of the float arithmetic is not specified, so a value near a tie may round either way."""
    assert_agrees(model, feed, steps=1)


def test_a_quantised_lstm_is_the_lstm_of_its_dequantised_weights():
    x, codes, zeros = real(5, 2, 3), [small(2, 3, 16), small(2, 4, 16)], whole(-3, 3, 2, 16, dtype=np.int8)
    weights = [((w.array - zeros[:, None]) * steps(2, 16).array[:, None]).transpose(0, 2, 1) for w in codes]
    options = {"hidden_size": 4, "direction": "bidirectional"}
    actual = run("ms.DynamicQuantizeLSTM", x, *codes, *[None] * 5, *[steps(2, 16), zeros] * 2, **options)
    np.testing.assert_allclose(actual, run("LSTM", x, *weights, **options), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        case("Attention", real(2, 4, 5, 8), *[real(2, 2, 7, 8)] * 2, real(5, 7) > 0, is_causal=1, softcap=3.0),
        case("Attention", *[real(2, 5, 32, dtype=np.float16)] * 3, q_num_heads=4, kv_num_heads=4),
        case("ms.Attention", TOKENS, *PROJECTION, PADDING, num_heads=4),
        grouped(1, 6, [7, 4], *ROTATION, do_rotary=1, local_window_size=3),
    ],
)
def test_attention_keeps_its_scores_out_of_memory(model, feed):
    assert sum(row.kernel.startswith("attention") for row in ingot.InferenceSession(model).profile(feed)) == 1


def test_four_bit_weights_stay_packed():
    device, side = ingot.Device(), 1024
    model, feed = single(
        "ms.MatMulNBits",
        real(1, side),
        Fixed(octets(side, side // 32, 16)),
        steps(side, side // 32),
        K=side,
        N=side,
        block_size=32,
    )
    before = device.statistics().bytes_in_use
    session = ingot.InferenceSession(model, device=device)
    session.run(None, feed)
    assert device.statistics().bytes_in_use - before < side * side


def test_a_feature_that_would_change_the_result_is_refused():
    with pytest.raises(ingot.Unsupported, match="do_rotary"):
        run("ms.Attention", TOKENS, *PROJECTION, num_heads=4, do_rotary=1)
