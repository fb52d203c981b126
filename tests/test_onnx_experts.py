"""Mixtures of experts, against ONNX Runtime, and against NumPy in the forms that only its GPU kernels take."""

import ml_dtypes
import numpy as np
import pytest

import ingot
from node_tests import run_ingot
from oracle import Fixed, assert_agrees, assert_close, case, real, run, single, whole

EXPERTS, HIDDEN, INNER = 5, 64, 128
X, SCORES = real(2, 3, HIDDEN), real(6, EXPERTS)
GPT_OSS = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 1.5,
    "normalize_routing_weights": 1,
    "k": 2,
}


def shapes(options):
    return [(EXPERTS, INNER * (2 if options.get("swiglu_fusion") else 1), HIDDEN), (EXPERTS, HIDDEN, INNER)]


def plain(**options):
    parts = [Fixed(x) for shape in shapes(options) for x in (0.2 * real(*shape), real(*shape[:2]))]
    return case("ms.MoE", X, SCORES, *parts, **options)


def packed(codes, bits):
    fields = codes.reshape(*codes.shape[:-1], -1, 8 // bits)
    return Fixed((fields << np.arange(0, 8, bits)).sum(-1).astype(np.uint8))


def quantised(bits=4, block=None, zeros=False, order=lambda codes, bits: codes, shares=None, **options):
    """A node's inputs and attributes."""
    parts, points = [], []
    for shape in shapes(options):
        blocks = (*shape[:2], shape[2] // block) if block else shape[:2]
        parts += [packed(order(whole(0, 2**bits, *shape), bits), bits), Fixed(real(*blocks) / 2 ** (bits + 1))]
        parts.append(Fixed(real(*shape[:2])))
        points.append(packed(whole(0, 2**bits, *blocks), bits) if zeros else None)
    options |= {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    return [X, SCORES, *parts, None, None, None, *points, None, shares], options


def quantised_case(*arguments, **options):
    inputs, attributes = quantised(*arguments, **options)
    return case("ms.QMoE", *inputs, **attributes)


AGREED = [
    plain(**GPT_OSS),
    plain(k=3),
    *(plain(activation_type=name, normalize_routing_weights=1, k=2) for name in ("gelu", "silu", "identity")),
    quantised_case(block=32, **GPT_OSS),
    quantised_case(block=16, zeros=True, **GPT_OSS),
    quantised_case(8, **GPT_OSS),
    quantised_case(2, block=16, **GPT_OSS),
    quantised_case(zeros=True, **GPT_OSS),
    *(
        quantised_case(shares=abs(real(6, EXPERTS, seed=1)), **GPT_OSS | {"normalize_routing_weights": n})
        for n in (0, 1)
    ),
    case("ms.GatedAdd", X, real(2, 3, HIDDEN, seed=1), real(2, 3, 1)),
]


@pytest.mark.parametrize(("model", "feed"), AGREED)
def test_agrees_with_onnx_runtime(model, feed):
    assert_agrees(model, feed)


@pytest.mark.parametrize("favour", [0, 3, 99])
def test_a_prompt_is_gathered_by_expert(favour):
    """Whether the experts share the tokens evenly, or two get them all."""
    inputs, options = quantised(block=32, zeros=True, **GPT_OSS)
    scores = real(37, EXPERTS) + favour * np.float32([0, 1, 0, 1, 0])
    assert_agrees(*single("ms.QMoE", real(37, HIDDEN), scores, *inputs[2:], **options))


def mixture(network, x=X, scores=SCORES):
    """Of the best two experts, where network(e, row) is what expert e makes of a row."""
    rows = []
    for row, own in zip(x.reshape(len(scores), -1), np.exp(scores.astype(np.float64)), strict=True):
        rows.append(sum(own[e] / own.sum() * network(e, row.astype(np.float64)) for e in np.argsort(-own)[:2]))
    return np.float32(rows).reshape(x.shape)


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


GATE, LINEAR, DOWN = *(0.2 * real(EXPERTS, INNER, HIDDEN, seed=i) for i in range(2)), real(EXPERTS, HIDDEN, INNER)
APART, HALVES = [GATE, None, DOWN, None, LINEAR], [np.concatenate([GATE, LINEAR], 1), None, DOWN]


@pytest.mark.parametrize(
    ("weights", "options", "join"),
    [
        (APART, {"activation_type": "silu"}, lambda g, x: silu(g) * x),
        (APART, {"activation_type": "swiglu", "activation_beta": 1.0}, lambda g, x: silu(g) * (x + 1)),
        (APART[:3], {"activation_type": "relu2"}, lambda g, x: np.maximum(g, 0) ** 2),
        (HALVES, {"activation_type": "geglu", "swiglu_fusion": 2}, lambda g, x: gelu(g) * x),
        (
            HALVES,
            {"activation_type": "swiglu", "swiglu_fusion": 2, "swiglu_limit": 1.0, "swiglu_limit_after_activation": 1},
            lambda g, x: np.minimum(silu(g), 1) * x.clip(-1, 1),
        ),
    ],
)
def test_other_networks(weights, options, join):
    expected = mixture(lambda e, row: DOWN[e] @ join(GATE[e] @ row, LINEAR[e] @ row))
    assert_close(run("ms.MoE", X, SCORES, *weights, k=2, **options), expected)


def cutlass_order(codes, bits):
    """The steps of CUTLASS's packing: permute k, interleave the rows, and put the even codes of each word first."""
    experts, n, k = codes.shape
    ways = 16 // bits
    codes = codes[..., np.arange(k).reshape(-1, ways, 4, 2).swapaxes(1, 2).ravel()]
    codes = codes.reshape(experts, n // ways, ways, k // 64, 64).swapaxes(2, 3)
    return codes.reshape(-1, ways, 2).swapaxes(1, 2).reshape(experts, k, n)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_that_are_packed_for_cuda(bits):
    inputs, options = quantised(bits, 32, order=cutlass_order, **GPT_OSS)
    assert_close(run("ms.QMoE", *inputs, **options), run("ms.QMoE", *quantised(bits, 32, **GPT_OSS)[0], **options))


def float4(name, block, scale_type):
    """A node, and its matrices."""
    parts, matrices, factors = [], [], [abs(real(EXPERTS, seed=i)) for i in range(2)]
    for (experts, n, k), factor in zip(shapes({}), factors, strict=True):
        codes, scales = whole(0, 16, experts, n, k), (2.0 ** whole(-5, -2, experts, n, k // block)).astype(scale_type)
        parts += [packed(codes.swapaxes(1, 2), 4), Fixed(scales), None]
        values = codes.astype(np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float64)
        matrices.append(values * scales.astype(np.float64).repeat(block, 2) * factor[:, None, None])
    return case("ms.QMoE", X, SCORES, *parts, *[None] * 7, *map(Fixed, factors), k=2, quant_type=name), matrices


FLOAT4 = [float4("fp4", 32, ml_dtypes.float8_e8m0fnu), float4("nvfp4", 16, ml_dtypes.float8_e4m3fn)]


@pytest.mark.parametrize(("node", "matrices"), FLOAT4, ids=["mxfp4", "nvfp4"])
def test_4_bit_floats(node, matrices):
    up, down = matrices
    assert_close(run_ingot(*node.values)[0], mixture(lambda e, row: down[e] @ np.maximum(up[e] @ row, 0)))


def test_a_last_block_may_be_short():
    codes, scales = whole(0, 16, EXPERTS, 48, 48), real(EXPERTS, 48, 2) / 16
    matrices, x = (codes - 8) * scales.repeat(32, 2)[..., :48], real(6, 48)
    actual = run("ms.QMoE", x, SCORES, *[packed(codes, 4), Fixed(scales), None] * 2, k=2, block_size=32)
    assert_close(actual, mixture(lambda e, row: matrices[e] @ np.maximum(matrices[e] @ row, 0), x))


def test_an_expert_that_no_token_chose_has_no_effect():
    scores, spoilt = SCORES - 99 * (np.arange(EXPERTS) == 3).astype(np.float32), GATE.copy()
    spoilt[3] = np.nan
    expected = mixture(lambda e, row: DOWN[e] @ np.maximum(GATE[e] @ row, 0), scores=scores)
    assert_close(run("ms.MoE", X, scores, Fixed(spoilt), None, Fixed(DOWN), k=2), expected)


@pytest.mark.parametrize("tokens", [1, 12])
@pytest.mark.parametrize("prepacked", [0, 1])
def test_no_expert_is_expanded_in_memory(tokens, prepacked):
    device, side = ingot.Device(), 1024
    codes, scales = whole(0, 256, 4, side, side // 2, dtype=np.uint8), real(4, side, side // 32)
    weights = [Fixed(codes), Fixed(scales), None, Fixed(~codes), Fixed(scales)]
    model, feed = single("ms.QMoE", real(tokens, side), real(tokens, 4), *weights, k=2, weights_prepacked=prepacked)
    before = device.statistics().bytes_in_use
    session = ingot.InferenceSession(model, device=device)
    session.run(None, feed)
    one_expert = side * side * 2
    assert device.statistics().bytes_in_use - before < 2 * (codes.nbytes + scales.nbytes) + one_expert


def test_a_gate_with_a_projection():
    y, gate, weight = real(2, 3, HIDDEN, seed=1), real(2, 3, 8), real(8, 1)
    assert_close(run("ms.GatedAdd", X, y, gate, weight), X + y / (1 + np.exp(-gate @ weight)))


def test_weights_of_the_wrong_shape_are_named():
    with pytest.raises(ingot.Error, match=r"fc2_experts_weights\) holds \[5, 128, 64\]"):
        run("ms.MoE", X, SCORES, GATE, None, GATE)


THREE = [packed(whole(0, 16, EXPERTS, HIDDEN, HIDDEN), 4), real(EXPERTS, HIDDEN), None] * 3
SAMPLES = [*AGREED, FLOAT4[0][0], case("ms.MoE", X, SCORES, *APART), case("ms.QMoE", X, SCORES, *THREE)]
