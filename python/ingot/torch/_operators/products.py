"""Products, convolutions and attention."""

import math
from typing import Any

import torch

from .._form import Form, Value, require
from .registry import Results, lowers, per_axis


@lowers("mm bmm")
def _product(g: Form, x: Value, y: Value) -> Value:
    require(x.dtype.is_floating_point)
    return g.MatMul(x, y)


@lowers("addmm")
def _product_and_sum(g: Form, bias: Value, x: Value, y: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    require(x.dtype.is_floating_point)
    return g.Gemm(x, y, None if beta == 0 else bias, alpha=float(alpha), beta=float(beta))


@lowers("convolution")
def _convolution(g: Form, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    *window, transposed, extra, groups = settings
    require(x.dtype.is_floating_point and x.rank == weight.rank)
    strides, pads, dilations, extra = (per_axis(values, x.rank - 2) for values in (*window, extra))
    named = {"strides": strides, "pads": pads * 2, "dilations": dilations, "group": int(groups)}
    return (
        g.ConvTranspose(x, weight, bias, output_padding=extra, **named)
        if transposed
        else g.Conv(x, weight, bias, **named)
    )


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    g: Form,
    q: Value,
    k: Value,
    v: Value,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Results:
    require(not dropout and (scale is None or scale > 0))
    mask = attn_mask and g.Expand(attn_mask, [1, 1, 1, k.shape[2]])
    return g.Attention(q, k, v, mask, is_causal=int(is_causal), scale=scale and float(scale)), None


@lowers("_transformer_encoder_layer_fwd")
def _encoder_layer(g: Form, x: Value, width: int, heads: int, *arguments: Any) -> Value:
    use_gelu, norm_first, epsilon = arguments[4:7]
    packed, output, norm1, norm2, up, down = (arguments[i : i + 2] for i in (0, 2, 7, 9, 11, 13))
    mask, mask_type = (*arguments[15:], None, None)[:2]
    require(x.rank == 3 and (mask is None or mask_type in (1, 2)))

    def linear(y: Value, weight: Value, bias: Value) -> Value:
        return g.MatMul(y, g.Transpose(weight)) + bias

    def attend(y: Value) -> Value:
        y = g.Transpose(g.reshape(linear(y, *packed), [*x.shape[:2], 3, heads, width // heads]), perm=[2, 0, 3, 1, 4])
        q, k, v = (g.Squeeze(g.Slice(y, [i], [i + 1]), [0]) for i in range(3))
        if mask is None:
            y = g.Attention(q, k, v)
        else:  # Whatever is not zero hides a key, and a query that sees no key gives NaN.
            hidden = g.cast(g.Unsqueeze(mask, [1, 2]) if mask_type == 1 else mask, torch.bool)
            scores = g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])) * (width // heads) ** -0.5
            y = g.MatMul(g.Softmax(g.select(hidden, -math.inf, scores)), v)
        return linear(g.reshape(g.Transpose(y, perm=[0, 2, 1, 3]), x.shape), *output)

    def feed_forward(y: Value) -> Value:
        return linear(g.node("Gelu" if use_gelu else "Relu", linear(y, *up)), *down)

    y = x
    for block, affine in (attend, norm1), (feed_forward, norm2):
        if norm_first:
            y = y + block(g.LayerNormalization(y, *affine, epsilon=epsilon))
        else:
            y = g.LayerNormalization(y + block(y), *affine, epsilon=epsilon)
    return y
