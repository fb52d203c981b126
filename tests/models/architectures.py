"""Architectures that the suite runs with seeded weights."""

import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional


def convolution(channels_in, channels_out):
    """Initialised so that activations keep their size, and every layer shows in the result."""
    layer = nn.Conv2d(channels_in, channels_out, 3, padding=1)
    nn.init.kaiming_normal_(layer.weight)
    return layer


class UNet(nn.Module):
    """One level grows by a transposed convolution and the others by interpolation, so any size fits."""

    def __init__(self):
        super().__init__()

        def block(channels_in, width):
            first = [convolution(channels_in, width), nn.GroupNorm(4, width), nn.SiLU()]
            return nn.Sequential(*first, convolution(width, width), nn.InstanceNorm2d(width, affine=True), nn.ReLU())

        self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64)])
        self.bottom = nn.Sequential(block(64, 128), nn.ConvTranspose2d(128, 64, 2, stride=2))
        self.up = nn.ModuleList([block(128, 32), block(64, 16), block(32, 16)])
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for block, skip in zip(self.up, reversed(skips), strict=True):
            x = block(torch.cat([skip, functional.interpolate(x, skip.shape[2:], mode="bilinear")], 1))
        return self.head(x)


class DenseBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.grow = nn.ModuleList(convolution(64 + 32 * i, 32) for i in range(4))
        self.last = convolution(192, 64)

    def forward(self, x):
        features = [x]
        for layer in self.grow:
            features.append(functional.leaky_relu(layer(torch.cat(features, 1)), 0.2))
        return x + 0.2 * self.last(torch.cat(features, 1))


class Esrgan(nn.Module):
    """Two residual-in-residual dense blocks where the original has 23, and two doublings."""

    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = convolution(3, 64), convolution(64, 64), convolution(64, 3)
        self.blocks = nn.ModuleList(nn.Sequential(DenseBlock(), DenseBlock(), DenseBlock()) for _ in range(2))
        self.doublings = nn.ModuleList(convolution(64, 64) for _ in range(2))

    def forward(self, image):
        x = shallow = self.first(image)
        for block in self.blocks:
            x = x + 0.2 * block(x)
        x = shallow + self.middle(x)
        for layer in self.doublings:
            x = functional.leaky_relu(layer(functional.interpolate(x, scale_factor=2.0)), 0.2)
        return self.last(x)


class CachedDecoder(nn.Module):
    """A small Llama, with rotary positions and grouped heads. Its ports are in the order of scripts/gpt2.py."""

    LAYERS = 2

    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 192, "intermediate_size": 512, "num_attention_heads": 6, "num_key_value_heads": 2}
        config = transformers.LlamaConfig(num_hidden_layers=self.LAYERS, initializer_range=0.1, **sizes)
        self.inner = transformers.LlamaForCausalLM(config)

    @staticmethod
    def cache_shape(length):
        return 1, 2, length, 32

    def forward(self, tokens, *pasts):
        cache = transformers.DynamicCache()
        for layer in range(self.LAYERS):
            cache.update(pasts[2 * layer], pasts[2 * layer + 1], layer)
        logits = self.inner(tokens[None], past_key_values=cache).logits
        return logits[0, -1], *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


class CachedTranslator(nn.Module):
    """The decoder of a small Whisper or T5. Each layer's pasts are its own keys and values, and then the encoder's."""

    LAYERS = 2

    def __init__(self, family):
        super().__init__()
        if family == "t5":
            config = transformers.T5Config(d_model=64, d_kv=32, d_ff=96, num_layers=self.LAYERS, num_heads=2)
            self.inner = transformers.T5Model(config).decoder
        else:
            sizes = {"encoder_layers": 1, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
            self.inner = transformers.WhisperModel(
                transformers.WhisperConfig(d_model=64, decoder_layers=self.LAYERS, **sizes)
            ).decoder

    cache_shape = staticmethod(CachedDecoder.cache_shape)

    def forward(self, tokens, *pasts):
        own, cross = transformers.DynamicCache(), transformers.DynamicCache()
        for layer in range(self.LAYERS):
            own.update(*pasts[4 * layer : 4 * layer + 2], layer)
            cross.update(*pasts[4 * layer + 2 : 4 * layer + 4], layer)
        encoded, cache = pasts[2].transpose(1, 2).flatten(2), transformers.EncoderDecoderCache(own, cross)
        y = self.inner(tokens[None], encoder_hidden_states=encoded, past_key_values=cache).last_hidden_state
        return y, *(tensor for layer in own.layers for tensor in (layer.keys, layer.values))


def detector():
    """Faster R-CNN, which has TopK, NonZero, RoiAlign and two rounds of NMS."""
    module = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=5, min_size=192, rpn_post_nms_top_n_test=30
    )
    # Untrained, the activations vanish and all scores tie.
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.2, 0.4)
            nn.init.uniform_(layer.bias, 0.1, 0.4)
    nn.init.normal_(module.rpn.head.cls_logits.weight, std=0.5)
    nn.init.normal_(module.roi_heads.box_predictor.cls_score.weight, std=0.2)
    with torch.no_grad():
        module.backbone(torch.randn(2, 3, 192, 256))
    return module
