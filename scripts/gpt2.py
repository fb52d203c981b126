"""Writes a pretrained GPT-2 as ONNX, with its key-value cache as inputs and outputs.

Inputs: tokens [length], and past_key_N and past_value_N [heads, past, 64] for each layer.
Outputs: the logits of the last token, and each cache with the new tokens added, in the order of the inputs.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from safetensors.numpy import load_file

START = """
zero = Constant<value_ints = [0]>()
one = Constant<value_ints = [1]>()
last = Constant<value_ints = [-1]>()
step = Constant<value_int = 1>()
origin = Constant<value_int = 0>()
scale = Constant<value_float = 0.125>()
hidden = Constant<value_float = -1e9>()
apart = Constant<value_ints = [0, -1, 64]>()
together = Constant<value_ints = [0, -1]>()
past_shape = Shape(past_key_0)
past = Gather(past_shape, step)
count = Size(tokens)
total = Add(past, count)
positions = Range(past, total, step)
keys = Range(origin, total, step)
queries = Unsqueeze(positions, one)
visible = LessOrEqual(keys, queries)
words = Gather(wte_weight, tokens)
places = Gather(wpe_weight, positions)
x0 = Add(words, places)
"""

# @ stands for the layer's prefix.
LAYER = """
@normed = LayerNormalization(x{n}, @ln_1_weight, @ln_1_bias)
@qkv = Gemm(@normed, @attn_c_attn_weight, @attn_c_attn_bias)
@split = Reshape(@qkv, apart)
@heads = Transpose<perm = [1, 0, 2]>(@split)
@q, @k, @v = Split<axis = 0, num_outputs = 3>(@heads)
key_{n} = Concat<axis = 1>(past_key_{n}, @k)
value_{n} = Concat<axis = 1>(past_value_{n}, @v)
@turned = Transpose<perm = [0, 2, 1]>(key_{n})
@products = MatMul(@q, @turned)
@scaled = Mul(@products, scale)
@scores = Where(visible, @scaled, hidden)
@shares = Softmax(@scores)
@mixed = MatMul(@shares, value_{n})
@by_token = Transpose<perm = [1, 0, 2]>(@mixed)
@joined = Reshape(@by_token, together)
@attended = Gemm(@joined, @attn_c_proj_weight, @attn_c_proj_bias)
@middle = Add(x{n}, @attended)
@again = LayerNormalization(@middle, @ln_2_weight, @ln_2_bias)
@wide = Gemm(@again, @mlp_c_fc_weight, @mlp_c_fc_bias)
@active = Gelu<approximate = "tanh">(@wide)
@narrow = Gemm(@active, @mlp_c_proj_weight, @mlp_c_proj_bias)
x{next} = Add(@middle, @narrow)
"""

END = """
latest = Gather(x{n}, last)
final = LayerNormalization(latest, ln_f_weight, ln_f_bias)
row = Gemm<transB = 1>(final, wte_weight)
logits = Squeeze(row, zero)
"""


def assemble(config: dict[str, Any], weights: dict[str, Any]) -> onnx.ModelProto:
    layers, heads = config["n_layer"], config["n_head"]
    caches = [f"{kind}_{n}" for n in range(layers) for kind in ("key", "value")]
    inputs = "".join(f", float[{heads}, past_length, 64] past_{name}" for name in caches)
    outputs = "".join(f", float[{heads}, total_length, 64] {name}" for name in caches)
    body = "".join(LAYER.format(n=n, next=n + 1).replace("@", f"h_{n}_") for n in range(layers))
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 20]>
        gpt2 (int64[length] tokens{inputs}) => (float[{config["vocab_size"]}] logits{outputs})
        {{ {START} {body} {END.format(n=layers)} }}"""
    )
    used = {name for node in model.graph.node for name in node.input}
    for key, array in weights.items():
        if (name := key.removeprefix("transformer.").replace(".", "_")) in used:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def build(repository: str) -> onnx.ModelProto:
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
    return assemble(config, load_file(hf_hub_download(repository, "model.safetensors")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--repository", default="distilbert/distilgpt2")
    arguments = parser.parse_args()
    onnx.save(build(arguments.repository), arguments.path)
