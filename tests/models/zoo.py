"""The suite's files, each downloaded or exported once into $INGOT_MODELS, or else build/models.

With HF_HUB_OFFLINE=1, a real file that is not in that folder gives way to the same architecture with seeded weights,
and a warning says so. A test whose model cannot be built that way is skipped.
"""

import functools
import importlib.util
import os
import shutil
import warnings
from pathlib import Path

import huggingface_hub
import onnx
import pytest
import torch
import transformers

import gpt2
import resnet
from architectures import CachedDecoder, CachedTranslator, Esrgan, UNet, detector
from models import CASES, Call

FOLDER = Path(os.environ.get("INGOT_MODELS", Path(__file__).parents[2] / "build" / "models"))
OFFLINE = huggingface_hub.constants.HF_HUB_OFFLINE
MINILM = "Xenova/all-MiniLM-L6-v2"
TEXT_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
TEXT_AXES = {0: "batch", 1: "length"}


def export(path, module, inputs, axes, dynamo):
    """`inputs` and `axes` are by name. `axes` has the sizes that can change."""
    if dynamo:
        free = [dict.fromkeys(axes.get(name, ()), torch.export.Dim.DYNAMIC) for name in inputs]
        options = {"dynamic_shapes": (tuple(free),), "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": axes, "opset_version": 17}
    # Whatever its own signature, the module then takes its inputs in order.
    module = Call(lambda inner, *x: inner(*x), module).eval()
    # With gradients off, PyTorch's own attention layer would take a fast path that cannot be exported.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, tuple(inputs.values()), str(path), input_names=list(inputs), dynamo=dynamo, **options)


def from_hub(repository, name):
    return lambda path: shutil.copyfile(huggingface_hub.hf_hub_download(repository, name), path)


def from_package(package, name):
    def copy(path):
        shutil.copyfile(Path(importlib.util.find_spec(package).origin).parent / name, path)

    return copy


def benchmarked(name, axes, dynamo=False):
    def write(path):
        module, [x] = CASES[f"{name}@1"].make()
        export(path, module, {"image": torch.cat([x, x])}, {"image": axes}, dynamo)

    return write


def text_encoder(name, dynamo=False):
    def write(path):
        module, [ids] = CASES[f"{name}@1"].make()
        ids = ids.reshape(2, -1)
        inputs = dict(zip(TEXT_INPUTS, [ids, (ids % 8 > 0).long(), torch.zeros_like(ids)], strict=True))
        module = Call(lambda m, *x: m(**dict(zip(TEXT_INPUTS, x, strict=True))).last_hidden_state, module.inner)
        export(path, module, inputs, dict.fromkeys(inputs, TEXT_AXES), dynamo)

    return write


def vit(path):
    module = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    inputs = {"image": torch.randn(2, 3, 224, 224)}
    export(path, Call(lambda m, x: m(x).logits, module), inputs, {"image": {0: "batch"}}, dynamo=True)


def whisper(real):
    """The default configuration is Whisper-tiny's."""
    kind = transformers.WhisperForConditionalGeneration
    return kind.from_pretrained("openai/whisper-tiny") if real else kind(transformers.WhisperConfig())


def whisper_encoder(path, real=True):
    module = Call(lambda m, mel: m(mel).last_hidden_state, whisper(real).model.encoder)
    export(path, module, {"mel": torch.randn(1, 80, 3000)}, {}, dynamo=False)


def whisper_decoder(path, real=True):
    def logits(m, tokens, audio):
        return m(decoder_input_ids=tokens, encoder_outputs=(audio,), use_cache=False).logits

    inputs = {"tokens": torch.arange(5)[None], "audio": torch.randn(1, 1500, 384)}
    export(path, Call(logits, whisper(real)), inputs, {"tokens": {1: "length"}}, dynamo=True)


def seeded_gpt2(path):
    module = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    weights = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    onnx.save(gpt2.assemble(module.config.to_dict(), weights), path)


def cached_decoder(make, each, dynamo):
    def write(path):
        module = make()
        pasts = {f"past_{i}": torch.randn(module.cache_shape(3)) for i in range(each * module.LAYERS)}
        axes = {name: {2: "past" if i % each < 2 else "encoded"} for i, name in enumerate(pasts)}
        export(path, module, {"tokens": torch.arange(4)} | pasts, {"tokens": {0: "length"}} | axes, dynamo)

    return write


def image_model(make, shape, axes, dynamo):
    return lambda path: export(path, make(), {"image": torch.rand(shape)}, {"image": axes}, dynamo)


# How to get each real file, and what stands in for it offline.
REAL = {
    "resnet18": (lambda path: onnx.save(resnet.build("resnet18"), path), benchmarked("resnet18", {0: "batch"})),
    "resnet50": (lambda path: onnx.save(resnet.build("resnet50"), path), benchmarked("resnet50", {0: "batch"})),
    "vit_b16": (vit, benchmarked("vit_b16", {0: "batch"})),
    "minilm": (from_hub(MINILM, "onnx/model.onnx"), text_encoder("minilm")),
    "minilm_quantized": (from_hub(MINILM, "onnx/model_quantized.onnx"), None),
    "gpt2": (lambda path: onnx.save(gpt2.build("openai-community/gpt2"), path), seeded_gpt2),
    "whisper_encoder": (whisper_encoder, lambda path: whisper_encoder(path, real=False)),
    "whisper_decoder": (whisper_decoder, lambda path: whisper_decoder(path, real=False)),
    "piper": (from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), None),
    "silero": (from_package("silero_vad", "data/silero_vad.onnx"), None),
    "ocr_detector": (from_package("rapidocr", "models/PP-OCRv6_det_small.onnx"), None),
    "ocr_recognizer": (from_package("rapidocr", "models/PP-OCRv6_rec_small.onnx"), None),
}
SEEDED = {"detector": image_model(detector, (1, 3, 192, 256), {}, dynamo=False)}
for family in "whisper", "t5":
    SEEDED[f"{family}_with_past"] = cached_decoder(functools.partial(CachedTranslator, family), 4, dynamo=False)
for suffix, dynamo in ("", False), ("_dynamo", True):
    SEEDED |= {
        f"mobilenet_v2{suffix}": benchmarked("mobilenet_v2", IMAGE_AXES, dynamo),
        f"efficientnet_b0{suffix}": benchmarked("efficientnet_b0", {0: "batch"}, dynamo),
        f"bert_base{suffix}": text_encoder("bert_base", dynamo),
        f"unet{suffix}": image_model(UNet, (2, 3, 64, 80), IMAGE_AXES, dynamo),
        f"esrgan{suffix}": image_model(Esrgan, (2, 3, 16, 24), IMAGE_AXES, dynamo),
        f"llama{suffix}": cached_decoder(CachedDecoder, 2, dynamo),
    }


def file(name):
    write, stand_in = REAL.get(name) or (SEEDED[name], None)
    path = FOLDER / f"{name}.onnx"
    if name in REAL and OFFLINE and not path.exists():
        if not stand_in:
            pytest.skip(f"offline, and {path} is missing")
        warnings.warn(f"seeded weights stand in for those of {name}", stacklevel=1)
        write, path = stand_in, FOLDER / f"{name}.seeded.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        # Tests may run in parallel.
        partial = FOLDER / f"{name}.{os.getpid()}.part"
        torch.manual_seed(0)
        write(partial)
        partial.rename(path)
    return path
