"""The benchmark's models and kernels, as seeded PyTorch modules with their inputs."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.nn import functional

Inputs = tuple[Tensor, ...]
Built = tuple[nn.Module, Inputs]


@dataclass(frozen=True)
class Case:
    """`half` cases are exported in fp16. The others are fp32 files, which Ingot is asked to run in fp16."""

    name: str
    batch: int
    build: Callable[[int], Built]
    half: bool = False

    @property
    def label(self) -> str:
        return f"{self.name}@{self.batch}"

    def make(self) -> Built:
        torch.manual_seed(0)
        module, inputs = self.build(self.batch)
        # Biases start as zeros, which an exporter would drop or share.
        for parameter in module.parameters():
            if parameter.ndim == 1:
                parameter.data += 0.02 * torch.randn_like(parameter)
        if self.half:
            return module.eval().half(), tuple(x.half() for x in inputs)
        return module.eval(), inputs

    def export(self, module: nn.Module, inputs: Inputs, folder: Path) -> Path:
        path = folder / f"{self.label}.onnx"
        if not path.exists():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                names = [f"x{i}" for i in range(len(inputs))]
                torch.onnx.export(module, inputs, str(path), input_names=names, opset_version=18, dynamo=False)
        return path


class Call(nn.Module):
    """A module made of a function, which gets `inner` and then the inputs."""

    def __init__(self, function: Callable[..., Tensor], inner: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(self.inner, *inputs)


def classifier(name: str, height: int = 224, width: int = 224, **options: Any) -> Callable[[int], Built]:
    def build(batch: int) -> Built:
        module = torchvision.models.get_model(name, **options)
        # Untrained, the statistics let activations vanish, and some heads are zero: a check would then see nothing.
        for layer in module.modules():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
                nn.init.uniform_(layer.weight, 0.2, 0.4)
                nn.init.uniform_(layer.bias, 0.1, 0.4)
        if any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules()):
            with torch.no_grad():
                module(torch.randn(4, 3, height, width))
        return module, (torch.randn(batch, 3, height, width),)

    return build


def encoder(tokens: int, kind: str = "bert", **sizes: int) -> Callable[[int], Built]:
    def build(batch: int) -> Built:
        inner = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))
        module = Call(lambda m, ids: m(input_ids=ids).last_hidden_state, inner)
        return module, (torch.randint(5, 30000, (batch, tokens)),)

    return build


def whisper_encoder(batch: int) -> Built:
    config = transformers.WhisperConfig(
        d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048, decoder_attention_heads=8
    )
    inner = transformers.WhisperModel(config).encoder
    return Call(lambda m, mel: m(mel).last_hidden_state, inner), (torch.randn(batch, 80, 3000),)


def upscaler(batch: int) -> Built:
    layers: list[nn.Module] = []
    for channels in [3] + [64] * 16:
        layers += [nn.Conv2d(channels, 64, 3, padding=1), nn.PReLU(64)]
        nn.init.kaiming_normal_(layers[-2].get_parameter("weight"), a=0.25)
    body = nn.Sequential(*layers, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4))
    module = Call(lambda m, x: m(x) + functional.interpolate(x, scale_factor=4.0), body)
    return module, (torch.rand(batch, 3, 512, 512),)


def kernel(function: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Callable[[int], Built]:
    return lambda _: (Call(lambda _, *x: function(*x)), tuple(torch.randn(shape) for shape in shapes))


def layer(make: Callable[[], nn.Module], *shape: int) -> Callable[[int], Built]:
    return lambda _: (make(), (torch.randn(shape),))


def convolution(channels: int, side: int, groups: int = 1) -> Callable[[int], Built]:
    """Its input and output have their channels last, as they would inside a model, so the whole run is one kernel."""

    def build(batch: int) -> Built:
        inner = nn.Conv2d(channels, channels, 3, padding=1, groups=groups)
        module = Call(lambda m, x: m(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1), inner)
        return module, (torch.randn(batch, side, side, channels),)

    return build


_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
_BOTH_BATCHES = {
    "resnet18": classifier("resnet18"),
    "resnet50": classifier("resnet50"),
    "mobilenet_v2": classifier("mobilenet_v2"),
    "efficientnet_b0": classifier("efficientnet_b0"),
    "vit_b16": classifier("vit_b_16"),
    "bert_base": encoder(128),
    "minilm": encoder(128, "bert", **_MINILM),
}

SUITES = {
    "batch1": [
        *(Case(name, 1, build) for name, build in _BOTH_BATCHES.items()),
        Case("vit_b32_384", 1, classifier("vit_b_32", 384, 384, image_size=384)),
        Case("whisper_base", 1, whisper_encoder),
        Case("upscaler", 1, upscaler),
    ],
    "batch32": [Case(name, 32, build) for name, build in _BOTH_BATCHES.items()],
    # Chosen after the tuning; docs/benchmark.md says which have been used since.
    "unseen": [
        Case("convnext_tiny", 1, classifier("convnext_tiny")),
        Case("densenet121", 1, classifier("densenet121")),
        Case("regnet_y_800mf", 3, classifier("regnet_y_800mf", 201, 307)),
        Case("swin_t", 1, classifier("swin_t")),
        Case("distilbert", 5, encoder(77, "distilbert")),
    ],
    "kernels": [
        Case("gemm_4096", 1, layer(lambda: nn.Linear(4096, 4096, bias=False), 4096, 4096), True),
        Case("attention", 4, kernel(functional.scaled_dot_product_attention, *[(4, 16, 2048, 64)] * 3), True),
        Case("conv_128x28", 32, convolution(128, 28), True),
        Case("conv_64x512", 1, convolution(64, 512), True),
        Case("copy", 1, kernel(torch.neg, (16384, 8192)), True),
        Case("elementwise", 1, kernel(lambda a, b: torch.sigmoid(a) * b, (16384, 4096), (16384, 4096)), True),
        Case("transpose", 1, kernel(lambda x: x.t().contiguous(), (16384, 8192)), True),
        Case("softmax", 1, kernel(lambda x: x.softmax(-1), (32768, 4096)), True),
        Case("layer_norm", 1, layer(lambda: nn.LayerNorm(1024), 131072, 1024), True),
        Case("depthwise", 64, convolution(128, 112, groups=128), True),
    ],
}
CASES = {case.label: case for suite in SUITES.values() for case in suite}
