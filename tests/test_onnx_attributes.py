"""Seeded random attributes of the operators that do the most arithmetic on sizes, against ONNX Runtime."""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from oracle import Fixed, assert_agrees, floats, ints, real, single

few = settings(max_examples=25)


@st.composite
def windows(draw):
    """The sizes of an input, and the attributes of a window that fits it."""
    count = draw(st.integers(1, 2))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    kernel, dilations = each(1, 4), each(1, 2)
    sizes = [(k - 1) * d + more for k, d, more in zip(kernel, dilations, each(1, 6), strict=True)]
    pads = [min(pad, k - 1) for pad, k in zip(each(0, 3) + each(0, 3), kernel * 2, strict=True)]
    attributes = {"kernel_shape": kernel, "strides": each(1, 4)}
    if mode := draw(st.sampled_from([None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER"])):
        assume(all(k >= s for k, s in zip(kernel, attributes["strides"], strict=True)))
        return sizes, attributes | {"auto_pad": mode}
    return sizes, attributes | {"dilations": dilations, "pads": pads}


@few
@given(windows(), st.integers(1, 2), st.data())
def test_transposed_convolution(window, groups, data):
    sizes, attributes = window
    extra = [0 if "auto_pad" in attributes else data.draw(st.integers(0, s - 1)) for s in attributes["strides"]]
    weights = Fixed(real(2 * groups, 3, *attributes["kernel_shape"]))
    x = real(2, 2 * groups, *sizes)
    assert_agrees(*single("ConvTranspose", x, weights, group=groups, output_padding=extra, **attributes))


@few
@given(windows(), st.booleans(), st.sampled_from([None, 0, 1]))
def test_pooling(window, ceil_mode, count_padding):
    sizes, attributes = window
    name, outputs = ("MaxPool", 2) if count_padding is None else ("AveragePool", 1)
    options = {"ceil_mode": ceil_mode and "pads" in attributes, "count_include_pad": count_padding, "outputs": outputs}
    assert_agrees(*single(name, real(1, 2, *sizes), **options, **attributes))


@few
@given(
    st.tuples(st.integers(2, 20), st.integers(2, 20)),
    st.tuples(*[st.sampled_from([0.5, 0.6, 0.75, 1, 1.25, 1.5, 2, 7 / 3, 3])] * 2),
    st.booleans(),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
)
def test_resize(sizes, scales, by_size, mode, transform, rounding):
    wanted = [int(size * scale) for size, scale in zip(sizes, scales, strict=True)]
    assume(all(scale == 1 or size != new for size, new, scale in zip(sizes, wanted, scales, strict=True)))
    target = [None, ints(1, 2, *wanted)] if by_size else [floats(1, 1, *scales)]
    options = {"mode": mode, "coordinate_transformation_mode": transform, "nearest_mode": rounding}
    assert_agrees(*single("Resize", real(1, 2, *sizes), None, *target, **options))


@few
@given(st.integers(0, 6), st.integers(-9, 9), st.integers(-9, 9), st.integers(-8, 8).filter(bool))
def test_slice(size, start, end, step):
    assert_agrees(*single("Slice", np.arange(size), ints(start), ints(end), ints(0), ints(step)))
