"""Writes a pretrained ResNet as ONNX, with the ImageNet labels and a photograph to try it on.

The weights are timm's (Ross Wightman, Apache-2.0). The photograph is scikit-image's (Rachel Michetti, CC0).
"""

import argparse
import itertools
import json
import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file


def build(name: str) -> onnx.ModelProto:
    """`name` is resnet18 or resnet50."""
    return network(name, load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")))


def network(name: str, weights: dict[str, Any]) -> onnx.ModelProto:
    """The blocks are read off the names of the weights."""
    nodes: list[onnx.NodeProto] = []

    def add(op: str, output: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return add("BatchNormalization", norm, x, *statistics)

    def block(x: str, prefix: str, stride: int) -> str:
        depth = 3 if f"{prefix}.conv3.weight" in weights else 2
        y = x
        for i in range(1, depth + 1):
            y = convolve(y, f"{prefix}.conv{i}", f"{prefix}.bn{i}", stride if i == depth - 1 else 1)
            if i < depth:
                y = add("Relu", f"{prefix}.act{i}", y)
        if f"{prefix}.downsample.0.weight" in weights:
            x = convolve(x, f"{prefix}.downsample.0", f"{prefix}.downsample.1", stride)
        return add("Relu", prefix, add("Add", f"{prefix}.sum", x, y))

    x = add("Relu", "act1", convolve("image", "conv1", "bn1", 2))
    x = add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer, index in itertools.product(range(1, 5), range(6)):
        if f"layer{layer}.{index}.conv1.weight" in weights:
            x = block(x, f"layer{layer}.{index}", 2 if layer > 1 and index == 0 else 1)
    x = add("Flatten", "features", add("GlobalAveragePool", "pool", x))
    add("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(array, key) for key, array in weights.items() if key in used],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def labels() -> list[str]:
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())["id2label"]
    return [names[str(i)].split(",")[0] for i in range(len(names))]


def write(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "labels.txt").write_text("\n".join(labels()) + "\n")
    shutil.copy(str(files("skimage") / "data" / "coffee.png"), folder)
    onnx.save(build(name), folder / f"{name}.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["resnet18", "resnet50"])
    parser.add_argument("folder", type=Path)
    write(**vars(parser.parse_args()))
