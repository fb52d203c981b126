"""The operators that are rewritten as simpler ones before they are translated."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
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

_RESAMPLING = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
"""


def _resample(operator: Any, x: Any, sizes: Any, *settings: Any) -> Any:
    *align_corners, scales = settings
    if not sizes:
        factors = [int(scale) if type(scale) is float and scale.is_integer() else scale for scale in scales]
        sizes = [torch.sym_int(size * factor) for size, factor in zip(x.shape[2:], factors, strict=True)]
    return operator(x, sizes, *align_corners, *(scales or ()))


@contextlib.contextmanager
def kept_whole() -> Iterator[None]:
    """Tracing would decompose these unasked, into formulas that differ from eager, as at a scale that keeps a size."""
    kernels: dict[Any, Any] = {aten.multi_margin_loss.default: None, aten.multilabel_margin_loss_forward.default: None}
    for operator in (getattr(aten, name) for name in _RESAMPLING.split()):
        kernels |= {operator.default: None, operator.vec: functools.partial(_resample, operator.default)}
    keys = torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd
    saved = {overload: dict(overload.py_kernels) for overload in kernels}

    def install(overload: Any, table: dict[Any, Any]) -> None:
        overload.py_kernels.clear()
        overload.py_kernels.update({key: kernel for key, kernel in table.items() if kernel})
        overload._dispatch_cache.clear()

    try:
        for overload, kernel in kernels.items():
            install(overload, saved[overload] | dict.fromkeys(keys, kernel))
        yield
    finally:
        for overload, table in saved.items():
            install(overload, table)
