"""torch.compile against eager, over PyTorch's own samples of its operators.

$OPERATORS, a regular expression, picks some of them by name.
"""

import itertools
import os
import re

import numpy as np
import pytest

pytestmark = pytest.mark.integration

# How many samples of an operator are checked in each type. They are spread over all that it has.
SAMPLES = {"float32": 10, "float16": 2, "bfloat16": 1, "int64": 2, "uint8": 1, "bool": 1}
SAMPLES_AT_THREE_SIZES = 2
SEED = 42  # Random samples set this one themselves, which a trace leaves out.

# These give memory that was never written, memory beyond a view, or singular vectors of either sign.
UNDEFINED_RESULTS = ("empty", "new_empty", "resize", "as_strided", "svd_lowrank", "pca_lowrank")
# Dynamo cannot trace the sample's own wrapper.
UNTRACEABLE = ("max_pool2d_with_indices_backward",)
# With NaN or infinities, a cast to an integer is undefined, and eager's result for the others depends on the size.
FINITE_ONLY = (
    "byte",
    "char",
    "short",
    "int",
    "long",
    "nn.functional.gelu",
    "nn.functional.scaled_dot_product_attention",
)


def own_operators():
    """Overloads that PyTorch's samples miss, most of them with a Python number as an operand."""
    import torch
    from torch.testing._internal.common_dtype import _dispatch_dtypes
    from torch.testing._internal.opinfo.core import OpInfo, SampleInput

    aten, layer = torch.ops.aten, torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def integers(x):
        modes = itertools.product((aten.div.Tensor_mode, aten.div.Scalar_mode), (3, -4), ("floor", "trunc", None))
        quotients = [divide(x, y, rounding_mode=mode) for divide, y, mode in modes]
        return x // 3, x // -4, x % -4, x.fmod(-4), x & 5, x | -6, x ^ 3, quotients

    def others(x):
        converted = torch.ops.prims.convert_element_type(x, torch.bfloat16)
        clamped = [x.clamp(*bounds) for bounds in ((-1, 2.5), (None, 1), (1, None), (2, -2))]
        return 2**x, clamped, x.clamp_max(1), x.prod(), x.scatter(2, x[..., :2].argsort(), 2.5), converted

    def encoder(x, *w):
        return aten._transformer_encoder_layer_fwd(x, 8, 2, *w[:4], False, False, 1e-5, *w[8:], *w[4:8])

    def entry(function, dtype, *args):
        def inputs(*arguments, **options):
            yield SampleInput(torch.testing.make_tensor(2, 3, 8, dtype=dtype, device="cpu", low=-9, high=9), args=args)

        return OpInfo(
            f"own.{function.__name__}", op=function, dtypes=_dispatch_dtypes([dtype]), sample_inputs_func=inputs
        )

    weights = [weight.detach() for weight in layer.parameters()]
    return [entry(integers, torch.int64), entry(others, torch.float32), entry(encoder, torch.float32, *weights)]


def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    picked = [op for op in op_db + own_operators() if re.search(os.environ.get("OPERATORS", ""), op.name)]
    return [op for op in picked if not op.name.startswith(UNDEFINED_RESULTS + UNTRACEABLE)]


class Call:
    """An operator as a function of a sample's tensors."""

    def __init__(self, op, sample):
        import torch

        self.op, self.name, self.unflatten = op.op, op.name, torch.utils._pytree.tree_unflatten
        self.leaves, self.tree = torch.utils._pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.places = [i for i, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)]
        self.tensors = [self.leaves[i] for i in self.places]
        self.starts_with_reals = self.tensors and self.tensors[0].is_floating_point()

    def __call__(self, *tensors):
        leaves = list(self.leaves)
        for i, tensor in zip(self.places, tensors, strict=True):
            leaves[i] = tensor
        args, kwargs = self.unflatten(leaves, self.tree)
        return self.op(*args, **kwargs)

    def eager(self, tensors):
        import torch

        torch.manual_seed(SEED)
        return self(*(x.clone() for x in tensors))

    def accepts(self, tensors):
        try:
            self.eager(tensors)
        except Exception:
            return False
        return True

    def grown(self, by):
        """The sample with as many of its sizes larger as the operator allows. Its values repeat, to stay in range."""
        import torch

        def grow(x, sizes):
            for axis, size in enumerate(x.shape):
                x = x.index_select(axis, torch.arange(size + by) % size) if size in sizes else x
            return x

        sizes = set()
        every = {size for x in self.tensors for size in x.shape if size > 1}
        for more in every, *({size} for size in sorted(every)):
            if self.accepts([grow(x, sizes | more) for x in self.tensors]):
                sizes |= more
        return [grow(x, sizes) for x in self.tensors]

    def spoiled(self):
        """The sample with a NaN and both infinities in its first tensor."""
        x = self.tensors[0].clone()
        for place, value in zip(range(0, x.numel(), x.numel() // 3 + 1), ("nan", "inf", "-inf"), strict=False):
            x[tuple(map(int, np.unravel_index(place, x.shape)))] = float(value)
        return [x, *self.tensors[1:]]

    def __repr__(self):
        import torch

        shown = [f"{x.dtype}{list(x.shape)}" if isinstance(x, torch.Tensor) else x for x in self.leaves]
        return f"{self.name}{torch.utils._pytree.tree_unflatten(shown, self.tree)}"


def spread(items, count):
    return [items[i] for i in sorted({(2 * j + 1) * len(items) // (2 * count) for j in range(count)})] if items else []


def samples(op, name):
    import torch

    dtype = getattr(torch, name)
    if dtype not in op.supported_dtypes("cpu"):
        return []
    calls = [Call(op, sample) for sample in itertools.islice(op.sample_inputs("cpu", dtype), 200)]
    return [call for call in calls if all(x.numel() < 20000 for x in call.tensors)]


def traced(call):
    """The call compiled at its own sizes, and the ATen operators that Ingot runs. Dynamo would take far longer."""
    from torch._functorch.aot_autograd import aot_function, make_boxed_func

    from ingot.torch import DECOMPOSITIONS, OPERATORS, Translation, kept_whole

    on_ingot, traceable = set(), []

    def compiler(module, inputs):
        traceable.append(True)
        translation = Translation(module, set(), OPERATORS, {})
        on_ingot.update(node.target.__name__ for node in translation.forms)
        return make_boxed_func(translation.partition())

    compiled = aot_function(call.__call__, compiler, decompositions=DECOMPOSITIONS)
    try:
        with kept_whole():
            compiled(*(x.clone() for x in call.tensors))
    except Exception:
        if traceable:  # Otherwise Dynamo breaks the graph here.
            raise
    return compiled, on_ingot


def disagreement(call, compiled, tensors):
    import torch

    expected = call.eager(tensors)
    torch.manual_seed(SEED)
    actual = compiled(*(x.clone() for x in tensors))
    for ours, theirs in zip(*map(torch.utils._pytree.tree_leaves, (actual, expected)), strict=True):
        ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
        bounds = {}
        if theirs.is_floating_point() and theirs.numel():
            # Sums are rounded in another order, so the bound follows the largest result.
            relative = {torch.float16: 4e-3, torch.bfloat16: 3e-2}.get(theirs.dtype, 1e-4)
            bounds = {"rtol": relative, "atol": relative * max(theirs.nan_to_num(0, 0, 0).abs().max().item(), 0.1) / 2}
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **bounds)
        except AssertionError as error:
            return " ".join(str(error).split())
    return None


def faults(op, reached):
    import torch

    from ingot.torch import backend

    def attempts():
        for name, count in SAMPLES.items():
            calls = []
            for tried, call in enumerate(spread(samples(op, name), count)):
                if tried == 4 and not calls:
                    return
                if not call.accepts(call.tensors):
                    continue
                compiled, on_ingot = traced(call)
                reached.update(on_ingot)
                if on_ingot:
                    calls.append(call)
                    yield call, compiled, call.tensors, "as it is"
                if on_ingot and name == "float32" and op.name not in FINITE_ONLY and call.starts_with_reals:
                    yield call, compiled, call.spoiled(), "with NaN and infinities"
            growing = [call for call in calls if name == "float32" and any(x.numel() > 1 for x in call.tensors)]
            for call in spread(growing, SAMPLES_AT_THREE_SIZES):
                torch.compiler.reset()
                compiled = torch.compile(call.__call__, backend=backend, dynamic=True)
                for by in 0, 3, 8:
                    yield call, compiled, call.grown(by), f"grown by {by}"

    for call, compiled, tensors, variant in attempts():
        if call.accepts(tensors) and (fault := disagreement(call, compiled, tensors)):
            yield f"{call} {variant}: {fault}"


@pytest.mark.filterwarnings("ignore")
def test_operators_agree_with_eager(caplog):
    from ingot.torch import OPERATORS

    reached = set()
    found = [fault for op in operators() for fault in faults(op, reached)]
    assert not found, "\n".join(found)
    assert not [record.getMessage() for record in caplog.records if record.name == "ingot"]
    if "OPERATORS" not in os.environ:
        assert sorted(OPERATORS.keys() - reached) == []
