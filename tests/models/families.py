"""Tiny random language models of today's families, and the files that onnxruntime-genai's builder writes for them."""

import functools
import sys
from pathlib import Path

import onnxruntime_genai
import safetensors.torch
import tokenizers
import torch
import transformers

sys.path.append(str(Path(onnxruntime_genai.__file__).parent / "models"))  # The builder is a script.

# The builder knows a layer by its widths, so none may equal the vocabulary.
VOCABULARY, WINDOW, BLOCK = 96, 4, 32
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
SLIDING = {"head_dim": 16, "sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
QWEN_3_5 = COMMON | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
LONG_ROPE = {
    "type": "longrope",
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.5] * 8,
    "long_factor": [4.0] * 8,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
FAMILIES = {
    "llama": ("LlamaForCausalLM", COMMON),
    "phi3": ("Phi3ForCausalLM", COMMON | {"original_max_position_embeddings": 64}),
    "phi3_long": ("Phi3ForCausalLM", COMMON | {"original_max_position_embeddings": 32, "rope_parameters": LONG_ROPE}),
    "qwen3": ("Qwen3ForCausalLM", COMMON | {"head_dim": 32, "tie_word_embeddings": True}),
    "gemma3": ("Gemma3ForCausalLM", COMMON | SLIDING | {"query_pre_attn_scalar": 16}),
    "gpt_oss": ("GptOssForCausalLM", COMMON | SLIDING | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "lfm2": (
        "Lfm2ForCausalLM",
        COMMON | {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    ),
    "qwen3_5": ("Qwen3_5ForConditionalGeneration", {"text_config": QWEN_3_5, "vision_config": VISION}),
    "qwen3_5_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        {"text_config": QWEN_3_5 | EXPERTS | {"shared_expert_intermediate_size": 64}, "vision_config": VISION},
    ),
}

FLOAT4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def float4_blocks(*shape):
    """Codes and exponents of weights that int4 holds exactly too, since each block's extreme is -4 at steps of 0.5."""
    blocks = (*shape[:-1], shape[-1] // BLOCK)
    codes = torch.randint(6, (*blocks, BLOCK)) + 8 * torch.randint(2, (*blocks, BLOCK))
    codes.scatter_(-1, torch.randint(BLOCK, (*blocks, 1)), 14)
    return codes, torch.randint(-5, -3, blocks)


def decoded(codes, exponents):
    return (FLOAT4[codes] * 2.0 ** exponents[..., None]).flatten(-2)


@functools.cache
def checkpoint(family):
    """The model in PyTorch, and gpt-oss's experts as its makers store them. Rounding to int4 changes no weight."""
    name, options = FAMILIES[family]
    kind, packed = getattr(transformers, name), {}
    torch.manual_seed(0)
    model = kind(kind.config_class(**options)).eval().requires_grad_(False)
    for key, weight in model.named_parameters():
        if family == "gpt_oss" and key.endswith(("experts.gate_up_proj", "experts.down_proj")):
            codes, exponents = float4_blocks(*weight.mT.shape)
            weight.copy_(decoded(codes, exponents).mT)
            packed[f"{key}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).byte()
            packed[f"{key}_scales"] = (exponents + 127).byte()
        elif weight.ndim > 1 and weight.shape[-1] % BLOCK == 0:
            weight.copy_(decoded(*float4_blocks(*weight.shape)))
        else:
            weight.copy_((weight + 0.3 * torch.randn(weight.shape)).half())
    return model, packed


def save(family, folder):
    model, packed = checkpoint(family)
    model.save_pretrained(folder)
    if packed:
        path = folder / "model.safetensors"
        safetensors.torch.save_file(safetensors.torch.load_file(path) | packed, path, {"format": "pt"})
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder)


def build(family, precision, provider, folder):
    """The path of the builder's file. Models that share `folder` share their checkpoints."""
    import builder

    source, target = folder / family, folder / f"{family}-{precision}-{provider}"
    if not source.exists():
        save(family, source)
    if not (target / "genai_config.json").exists():
        arguments = (None, str(source), str(target), precision, provider, str(folder / "cache"))
        options = builder.parse_extra_options(*arguments, ["hf_token=false"])
        if family == "gemma3":  # The builder reads the rotary keys of transformers 4.
            config = options["hf_details"]["hf_config"]
            config.rope_local_base_freq, config.rope_theta, config.rope_parameters = 1e4, 1e6, {"rope_type": "default"}
        builder.create_model(*arguments, **options)
    return target / "model.onnx"


def head_width(family):
    return getattr(checkpoint(family)[0].config.get_text_config(), "head_dim", 16)


def logits(family, tokens):
    return checkpoint(family)[0](torch.from_numpy(tokens), use_cache=False).logits.numpy()
