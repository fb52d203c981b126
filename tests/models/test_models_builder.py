"""The files of onnxruntime-genai's builder, against ONNX Runtime, or against PyTorch where that refuses them."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import families
import ingot
from graphs import assert_agree

pytestmark = pytest.mark.models

TOKENS = np.random.default_rng(0).integers(3, families.VOCABULARY, (1, 17))
CHUNKS = [(0, 10), (10, 11), (11, 12), (12, 17)]  # A prompt, two single tokens and a second chunk
SIZES = {"batch_size": 1, "past_sequence_length": 0}
TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("builder")


def converse(session, family, chunks):
    """The logits of all tokens, which are fed in `chunks`."""
    ports = {port.name: port for port in session.get_inputs()}
    pasts = [name for name in ports if name.startswith("past")]
    presents = ["present" + name[name.index(".") :] for name in pasts]
    window = families.WINDOW if chunks == CHUNKS else 0  # A file without GroupQueryAttention grows all its caches.
    sizes = SIZES | {"kv_cache_dim": families.head_width(family), "past_sliding_length": window}
    states = [np.zeros([sizes.get(size, size) for size in ports[n].shape], TYPES[ports[n].type]) for n in pasts]
    results = []
    for start, end in chunks:
        feed = {"input_ids": TOKENS[:, start:end], "attention_mask": np.ones((1, end), np.int64)}
        if places := ports.get("position_ids"):
            feed["position_ids"] = np.tile(np.arange(start, end), (3, 1, 1) if len(places.shape) == 3 else (1, 1))
        logits, *states = session.run(["logits", *presents], feed | dict(zip(pasts, states, strict=True)))
        results.append(logits.astype(np.float32))
    return np.concatenate(results, 1)


def in_onnx_runtime(path, family, chunks):
    """Its logits with activations that it does not round to 8 bits, or None if it has no kernel for the file."""
    model = onnx.load(path)
    for attribute in (a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level"):
        attribute.i = 0
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level, options.enable_mem_reuse = 1, 4, False
    try:
        return converse(onnxruntime.InferenceSession(model.SerializeToString(), options), family, chunks)
    except InvalidArgument as error:
        if "q_norm_weight" not in str(error):
            raise


def is_malformed(family, precision, provider):
    """The builder does not support these two pairs. Most of its files for them use tensors that nothing defines."""
    return (precision, provider) == ("fp32", "cuda") or (precision, provider, family[:7]) == ("fp16", "cpu", "qwen3_5")


FILES = list(itertools.product(families.FAMILIES, ["fp32", "fp16", "int4"], ["cpu", "webgpu", "cuda"]))


@pytest.mark.parametrize(("family", "precision", "provider"), [file for file in FILES if not is_malformed(*file)])
def test_logits(family, precision, provider, folder):
    path = families.build(family, precision, provider, folder)
    # The mask that this pair's graph computes does not fit a second chunk.
    chunks = CHUNKS[:-1] if (precision, provider) == ("fp16", "cpu") else CHUNKS
    # Its CPU kernel takes experts that are packed for CUDA, and misreads them.
    misread = (precision, provider) == ("int4", "cuda") and family in ("gpt_oss", "qwen3_5_moe")
    expected = None if misread else in_onnx_runtime(path, family, chunks)
    if expected is None:
        expected = families.logits(family, TOKENS[:, : chunks[-1][1]])
    session = ingot.InferenceSession(path)
    halves = session.get_outputs()[-1].type == "tensor(float16)"
    assert_agree([converse(session, family, chunks)], [expected], "fp16" if halves else "model")


@pytest.mark.parametrize(("family", "precision", "provider"), [file for file in FILES if is_malformed(*file)])
def test_a_malformed_file_is_refused(family, precision, provider, folder):
    path = families.build(family, precision, provider, folder)
    with pytest.raises((Fail, InvalidArgument), match=r"(?i)invalid model"):
        onnxruntime.InferenceSession(path)
    with pytest.raises(ingot.Error, match="nothing defines it"):
        ingot.InferenceSession(path)
