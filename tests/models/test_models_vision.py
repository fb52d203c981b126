"""Models of images, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
import skimage

from pair import PRECISIONS, Pair, photographs, resized

pytestmark = pytest.mark.models

ESPRESSO = 967


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vit_b16"])
def test_pretrained_classifier(name, precision):
    pair = Pair(name, precision)
    for batch in 1, 3:
        [logits] = pair.check(photographs(batch))
        assert logits[0].argmax() == ESPRESSO or "seeded" in pair.path.name


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("exporter", ["", "_dynamo"])
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("mobilenet_v2", [(1, 224, 224), (3, 97, 131)]),
        ("efficientnet_b0", [(1, 224, 224), (2, 224, 224)]),
        ("unet", [(1, 96, 128), (2, 45, 71)]),
        ("esrgan", [(1, 32, 32), (2, 13, 19)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_seeded_network(name, shapes, exporter, precision):
    pair = Pair(name + exporter, precision)
    for shape in shapes:
        pair.check(photographs(*shape))


def test_detector():
    pair = Pair("detector")
    for image in skimage.data.coffee(), skimage.data.astronaut():
        _, labels, scores = pair.check({"image": resized(image, 192, 256)[None]})
        assert len(set(labels)) > 1
        assert len(set(scores)) > 10


@pytest.mark.parametrize("size", [(192, 384), (96, 160)], ids=str)
def test_ocr_detector(size):
    [chances] = Pair("ocr_detector").check({"x": resized(skimage.data.page(), *size)[None] * 2 - 1})
    assert 0.02 < (chances > 0.5).mean() < 0.8


def test_ocr_recognizer():
    pair, page = Pair("ocr_recognizer"), skimage.data.page()
    pair.check({"x": np.stack([resized(page[top : top + 20, :180], 48, 331) for top in (46, 64)]) * 2 - 1})
    [chances] = pair.check({"x": resized(page[8:36, :300], 48, 512)[None] * 2 - 1})
    [listed] = [entry.value for entry in onnx.load(pair.path).metadata_props]
    characters, best = ["", *listed.splitlines(), " "], chances[0].argmax(-1)
    assert "".join(characters[i] for i in best[np.diff(best, prepend=-1) != 0]).strip() == "Region-based segmentation"
