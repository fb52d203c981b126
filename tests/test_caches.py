"""Caches: those whose past and present are one buffer, and those that grow."""

import numpy as np
import pytest

import ingot
import llama
import tiny
from graphs import EMULATED, Graph, assert_agree, check_on_device, decoder, reference


def run_shared(model, feed, pairs):
    """The outputs, with each of `pairs` bound to its input's memory."""
    session = ingot.InferenceSession(model)
    binding, values = (
        session.io_binding(),
        {name: ingot.OrtValue.ortvalue_from_numpy(x, "gpu") for name, x in feed.items()},
    )
    for name, x in feed.items():
        binding.bind_ortvalue_input(name, values[name]) if name in pairs.values() else binding.bind_cpu_input(name, x)
    for port in session.get_outputs():
        if port.name in pairs:
            binding.bind_ortvalue_output(port.name, values[pairs[port.name]])
        else:
            binding.bind_output(port.name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize("schedule", [0, 2])
@pytest.mark.parametrize(
    ("time", "lengths", "attributes"),
    [
        (1, [9, 300, 1], {}),
        (5, [12], {}),
        (7, [7], {}),
        (1, [20], {"local_window_size": 6, "sliding_window_cache": 1}),
    ],
)
def test_grouped_attention(time, lengths, attributes, schedule, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
    g, batch = Graph(), len(lengths)
    packed, *caches = g.input(batch, time, 128), g.input(batch, 2, 320, 16), g.input(batch, 2, 320, 16)
    sizes = g.input(value=np.int32(lengths) - 1), g.input(value=np.int32(max(lengths)))
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3, "domain": "com.microsoft"}
    tables = g.values(320, 8), g.values(320, 8)
    outputs = g.GroupQueryAttention(packed, "", "", *caches, *sizes, *tables, **options, **attributes)
    model = g.model(*outputs)
    expected = reference(model, g.feed)
    for entry, length in enumerate(lengths):
        for name, present in zip(caches, expected[1:], strict=True):
            g.feed[name][entry, :, length:] = present[entry, :, length:] = np.nan
    results = run_shared(model, g.feed, dict(zip(outputs[1:], caches, strict=True)))
    assert_agree(results, expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_window_in_a_long_cache(dtype, monkeypatch):
    """Places before the window and after the token may hold anything."""
    monkeypatch.setenv("INGOT_SCHEDULE", "2")
    g, lengths = Graph(dtype=dtype), [1500, 700]
    packed, *caches = g.input(2, 1, 8 * 72), g.input(2, 2, 1600, 72), g.input(2, 2, 1600, 72)
    sizes = g.input(value=np.int32(lengths) - 1), g.input(value=np.int32(1536))
    options = {"num_heads": 4, "kv_num_heads": 2, "local_window_size": 400, "outputs": 3, "domain": "com.microsoft"}
    outputs = g.GroupQueryAttention(packed, "", "", *caches, *sizes, **options)
    model = g.model(*outputs)
    expected = reference(model, g.feed)
    for entry, length in enumerate(lengths):
        for name, present in zip(caches, expected[1:], strict=True):
            for unused in slice(length - 400), slice(length, None):
                g.feed[name][entry, :, unused] = present[entry, :, unused] = np.nan
    results = run_shared(model, g.feed, dict(zip(outputs[1:], caches, strict=True)))
    assert_agree(results, expected, "fp16" if dtype == np.float16 else "model")


SCATTER = "(float[2, n, 6] past, float[2, t, 6] rows, int64[2] at) => (float[2, n, 6] present{}) {{ {} }}"
UPDATE = "present = TensorScatter(past, rows, at)"
FEED = {"past": Graph(1).values(2, 50, 6), "rows": Graph(2).values(2, 3, 6), "at": np.array([47, 4])}
UPDATED = FEED["past"].copy()
UPDATED[0, 47:], UPDATED[1, 4:7] = FEED["rows"]


def test_only_the_new_rows_are_written():
    """A run that would copy the cache does not fit the budget."""
    device, past = ingot.Device(memory_budget=40 << 20), np.zeros((2, 500000, 6), np.float32)
    session = ingot.InferenceSession(tiny.data(SCATTER.format("", UPDATE), 24), device=device)
    binding, cache = session.io_binding(), ingot.OrtValue(ingot.Tensor(past, device))
    binding.bind_ortvalue_input("past", cache)
    binding.bind_ortvalue_output("present", cache)
    binding.bind_cpu_input("rows", FEED["rows"])
    for at in [47, 4], [499997, 0]:
        binding.bind_cpu_input("at", np.array(at))
        session.run_with_iobinding(binding)
        past[0, at[0] : at[0] + 3], past[1, at[1] : at[1] + 3] = FEED["rows"]
    binding.bind_cpu_input("at", np.array([499998, 0]))
    np.testing.assert_array_equal(cache.numpy(), past)
    with pytest.raises(ingot.InvalidArgument, match="out of range"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    ("node", "expected"),
    [("Sub(present, past)", UPDATED - FEED["past"]), ("Identity(past)", FEED["past"]), ("Identity(present)", UPDATED)],
)
def test_other_readers_see_what_they_should(node, expected):
    model = tiny.data(SCATTER.format(", float[2, n, 6] other", f"{UPDATE} other = {node}"), 24)
    assert_agree(run_shared(model, FEED, {"present": "past"}), [UPDATED, expected])


@pytest.mark.parametrize(
    ("sizes", "options", "dtype", "schedule"),
    [
        ((1, 8, 2, 37, 32), {}, np.float16, 2),
        ((2, 6, 2, 300, 24), {"sliced": True}, np.float32, 7),
        ((3, 4, 4, 1, 20), {"layout": "time first"}, np.float16, 7),
        ((1, 12, 2, 64, 6), {"layout": "time last", "sliced": True}, np.float32, 2),
        ((1, 14, 2, 290, 80), {}, np.float16, 7),
        ((2, 20, 2, 700, 20), {}, np.float16, 2),
    ],
)
def test_attention_makes_a_cache_that_grows(sizes, options, dtype, schedule, monkeypatch):
    """No other kernel touches the cache, and heads that share keys are the rows of one attention."""
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
    g, (batch, heads, key_heads, past, _) = Graph(dtype=dtype), sizes
    model = g.model(*decoder(g, *sizes, **options))
    first, *others = [kernel for kernel in check_on_device(model, g.feed) if not kernel.startswith("reduce")][::-1]
    assert f" appending {batch * key_heads}x{heads // key_heads}x{past + 1}x" in first
    if EMULATED:
        assert ("few matrix" in first) == (dtype == np.float16 and past > 256)
    assert len(others) <= 2 * options.get("sliced", 0)


@pytest.mark.parametrize("reader", ["a sum", "a second output", "no output"])
def test_a_growing_cache_with_other_readers(reader, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", "2")
    g = Graph()
    y, keys, values = decoder(g, 1, 4, 2, 9, 16)
    others = {"a sum": [keys, g.ReduceSum(keys)], "a second output": [keys, g.Identity(keys)], "no output": []}[reader]
    check_on_device(g.model(y, values, *others), g.feed)


@pytest.mark.parametrize("lengths", [[21, 21], [21, 4]])
def test_grouped_attention_makes_a_cache_that_grows(lengths, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", "7")
    g = Graph()
    inputs = g.input(2, 1, 128), "", "", g.input(2, 2, 20, 16), g.input(2, 2, 20, 16)
    for entry, length in enumerate(lengths):
        for name in inputs[3:]:
            g.feed[name][entry, :, length:] = 0
    sizes = g.input(value=np.int32(lengths) - 1), np.int32(21)
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3, "domain": "com.microsoft"}
    model = g.model(*g.GroupQueryAttention(*inputs, *sizes, g.values(32, 8), g.values(32, 8), **options))
    assert "appending" in check_on_device(model, g.feed)[-1]


def test_a_masked_key_is_copied_and_not_used(monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", "7")
    model = tiny.data(
        """(float[1, 4, 1, 8] q, float[1, 2, 1, 8] k, bool[1, 1, 1, n] mask, float[1, 2, p, 8] keys,
        float[1, 2, p, 8] values) => (y, all_keys, all_values) {
        v = Neg(k)  y, all_keys, all_values = Attention(q, k, v, mask, keys, values) }""",
        24,
    )
    g, mask = Graph(), np.arange(201).reshape(1, 1, 1, -1) > 150
    feed = {"q": g.values(1, 4, 1, 8), "k": g.values(1, 2, 1, 8), "mask": mask}
    feed |= {"keys": g.values(1, 2, 200, 8), "values": g.values(1, 2, 200, 8)}
    expected = reference(model, feed)
    for past, present in zip(("keys", "values"), expected[1:], strict=True):
        feed[past][:, :, 100:151] = present[:, :, 100:151] = np.nan
    session = ingot.InferenceSession(model)
    assert_agree([x.numpy() for x in session.run(None, feed, on_device=True)], expected)
    assert "appending" in session.profile(feed, on_device=True)[-1].kernel


@pytest.mark.parametrize("exported", [False, True])
def test_a_layer_is_five_kernels(exported, tmp_path, monkeypatch):
    """In either form, and with no lowering from token to token."""
    monkeypatch.setenv("INGOT_SCHEDULE", "2")
    counts = []
    for layers in 2, 3:
        llama.write(size := llama.TINY._replace(layers=layers), tmp_path / f"{layers}.onnx", exported)
        session = ingot.InferenceSession(tmp_path / f"{layers}.onnx")
        for past in range(20, 24):
            session.run(None, llama.feed(session, size, 1, 1, past, past), on_device=True)
            assert (session.statistics().plan_seconds == 0) == (past > 20)
        counts.append(session.statistics().dispatches)
    assert counts[1] - counts[0] == 5
