"""The operators that are rewritten as simpler ones before they are translated."""

import itertools
from typing import Any

import torch

aten = torch.ops.aten

# PyTorch's own decompositions of these agree with eager: tests/integration/test_pytorch_operators.py checks them.
_CHECKED = """
    _fused_rms_norm _prelu_kernel _safe_softmax _weight_norm_interface addcdiv addcmul baddbmm channel_shuffle deg2rad
    dot eye fill frac glu hardshrink im2col isneginf isposinf lerp linalg_vector_norm log_sigmoid_forward logaddexp
    logsumexp masked_fill mv nan_to_num new_full new_ones new_zeros ones ones_like pixel_shuffle pixel_unshuffle
    rad2deg roll rot90 select_scatter softshrink split stack std threshold unsafe_split zero zeros zeros_like
"""

DECOMPOSITIONS = torch._decomp.get_decompositions(
    [getattr(aten, name) for name in _CHECKED.split() if hasattr(aten, name)]
)


def _split(x: Any, sizes: list[int], dim: int = 0) -> list[Any]:
    return [aten.slice(x, dim, *ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _unbind(x: Any, dim: int = 0) -> list[Any]:
    return [x.select(dim, i) for i in range(x.shape[dim])]


# After these, every view is a single tensor.
DECOMPOSITIONS |= {
    aten.split_with_sizes.default: _split,
    aten.unsafe_split_with_sizes.default: _split,
    aten.unbind.int: _unbind,
}
