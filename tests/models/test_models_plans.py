"""What real models cost: dispatches, the work of a warm run, and the price of changing shapes."""

import numpy as np
import pytest

import ingot
from graphs import assert_agree
from pair import PRECISIONS, Pair, photographs, sentences

pytestmark = pytest.mark.models


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("name", "most"), [("resnet50", 60), ("bert_base", 100), ("bert_base_dynamo", 100)])
def test_dispatches_and_warm_runs(name, most, precision):
    pair, feed = Pair(name, precision), photographs(1) if name == "resnet50" else sentences(1, 128)
    first = np.copy(pair.ours.run(None, feed))
    assert pair.ours.statistics().dispatches <= most
    pair.ours.run(None, feed)  # A size's second run makes the recording that is kept.
    before = pair.device.statistics()
    np.testing.assert_array_equal(pair.ours.run(None, feed), first)
    assert pair.device.statistics()._replace(submissions=0) == before._replace(submissions=0)
    # A result that is kept holds its pinned memory, so this loop writes two buffers in turn, with a recording for each.
    for run in range(6):
        if run == 4:
            before = pair.device.statistics()
        kept = pair.ours.run(None, feed)
        np.testing.assert_array_equal(kept, first)
    assert pair.device.statistics()._replace(submissions=0) == before._replace(submissions=0)


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vit_b16", "minilm"])
def test_real_values_fit_the_range_of_the_matrix_units(name):
    pair = Pair(name)
    if pair.device.info.kind == "software" or ingot.Feature.MATRIX_FLOAT32 not in pair.device.info.features:
        pytest.skip("the device keeps fp32 off its matrix units")
    rows = pair.ours.profile(sentences(3, 50) if name == "minilm" else photographs(3))
    assert any(" planes " in row.kernel for row in rows)


@pytest.mark.parametrize("name", ["llama", "llama_dynamo", "whisper_with_past", "t5_with_past"])
def test_an_exported_decoder_leaves_its_cache_to_attention(name, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", "2")
    pair, random = Pair(name), np.random.default_rng(0)
    for past in 200, 201, 202:
        feed = {port.name: random.standard_normal((1, 2, past, 32), np.float32) for port in pair.ours.get_inputs()}
        feed["tokens"] = np.array([past])
        tensors = {key: ingot.Tensor(x, pair.device) for key, x in feed.items()}
        assert_agree([x.numpy() for x in pair.ours.run(None, tensors, on_device=True)], pair.theirs.run(None, feed))
        assert (pair.ours.statistics().plan_seconds == 0) == (past > 200)
    rows = pair.ours.profile(tensors, on_device=True)
    assert sum(row.kernel.startswith("attention few appending 2x") for row in rows) == 2


def noise(height, width):
    return {"image": np.random.default_rng(height).standard_normal((1, 3, height, width), np.float32)}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("name", "feed"),
    [("minilm", lambda i: sentences(1, 2 + i)), ("mobilenet_v2", lambda i: noise(32 + i // 2, 33 + i % 2 + i // 3))],
    ids=["lengths", "sizes"],
)
def test_200_shapes(name, feed, precision):
    pair = Pair(name, precision)
    pair.check(feed(199))
    one = pair.device.statistics()
    reserved = []
    for count, i in enumerate(np.random.default_rng(0).permutation(199)):
        if count % 10:
            pair.ours.run(None, feed(i))
        else:
            pair.check(feed(i))
        reserved.append(pair.device.statistics().bytes_reserved)
    assert pair.device.statistics().kernels_created <= 3 * one.kernels_created
    assert max(reserved[100:]) <= 1.1 * max(reserved[:100])


@pytest.mark.parametrize("name", ["bert_base", "bert_base_dynamo"])
def test_a_prepared_model_takes_any_length(name):
    pair = Pair(name)
    pair.ours.prepare()
    kernels = pair.device.statistics().kernels_created
    for batch, length in (1, 2), (1, 15), (3, 17), (2, 130):
        pair.check(sentences(batch, length))
        assert pair.ours.statistics().plan_seconds == 0
    assert pair.device.statistics().kernels_created == kernels
