"""Models of text, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from architectures import CachedDecoder
from graphs import assert_agree
from pair import PRECISIONS, Pair, sentences

pytestmark = pytest.mark.models


@pytest.mark.parametrize("precision", PRECISIONS)
def test_minilm(precision):
    pair = Pair("minilm", precision)
    for shape in (1, 128), (1, 2), (3, 17), (8, 64), (2, 301):
        pair.check(sentences(*shape))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["bert_base", "bert_base_dynamo"])
def test_bert(name, precision):
    pair = Pair(name, precision)
    for shape in (1, 128), (3, 21):
        pair.check(sentences(*shape))


@pytest.mark.parametrize("shape", [(1, 64), (3, 17)], ids=str)
def test_quantized_minilm(shape):
    """A value on the edge between two steps may round either way, and all later layers then differ by whole steps."""
    pair, feed = Pair("minilm_quantized"), sentences(*shape)
    roundings = [node.output[0] for node in onnx.load(pair.path).graph.node if node.op_type == "DynamicQuantizeLinear"]
    ours, theirs = pair.check_in_stages(feed, roundings)
    steps = np.concatenate([np.abs(a.astype(int) - b).ravel() for a, b in zip(ours, theirs, strict=True)])
    assert steps.max() <= 1
    assert steps.mean() < 1e-3

    # Asking for the roundings may have changed the plan, so the whole is also compared, as embeddings are.
    [ours], [theirs] = pair.ours.run(None, feed), pair.theirs.run(None, feed)
    cosines = (ours * theirs).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(theirs, axis=-1)
    assert cosines.mean() > 0.99


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("name", "empty"),
    [("gpt2", (12, 0, 64)), *((name, CachedDecoder.cache_shape(0)) for name in ("llama", "llama_dynamo"))],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_generation(name, empty, precision):
    """32 tokens. Each runtime keeps its own cache, and Ingot's stays on the device."""
    pair = Pair(name, precision)
    names = [port.name for port in pair.ours.get_inputs()]
    ours = theirs = [np.zeros(empty, np.float32)] * (len(names) - 1)
    tokens = np.array([464, 1266, 1517, 546, 262, 5417, 318])  # To GPT-2: The best thing about the sea is
    for _ in range(32):
        logits, *ours = pair.ours.run(None, dict(zip(names, [tokens, *ours], strict=True)), on_device=True)
        expected, *theirs = pair.theirs.run(None, dict(zip(names, [tokens, *theirs], strict=True)))
        assert_agree([logits.numpy()], [expected], precision)
        tokens = expected.argmax(keepdims=True)
        assert logits.numpy().argmax() == tokens[0] or precision == "fp16"
    assert_agree([tensor.numpy() for tensor in ours], theirs, precision)
