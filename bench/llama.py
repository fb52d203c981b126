"""Times seeded Llamas with 4-bit weights, laid out as onnxruntime-genai's builder writes them."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

import ingot

BLOCK, PLACES = 32, 8192


class Llama(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int = 32
    key_heads: int = 8
    vocabulary: int = 128256

    @property
    def head(self) -> int:
        return self.width // self.heads


SIZES = {"1b": Llama(16, 2048, 8192), "8b": Llama(32, 4096, 14336)}


class _Writer:
    def __init__(self, data: BinaryIO) -> None:
        self.data, self.random = data, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def weight(self, array: NDArray[Any]) -> str:
        name = f"w{len(self.weights)}"
        if array.nbytes < 1024:
            self.weights.append(onnx.numpy_helper.from_array(array, name))
            return name
        tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (
            ("location", Path(self.data.name).name),
            ("offset", self.data.tell()),
            ("length", array.nbytes),
        ):
            tensor.external_data.add(key=key, value=str(value))
        array.tofile(self.data)
        self.weights.append(tensor)
        return name

    def node(self, op: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [f"{op}{len(self.nodes)}"]
        domain = "" if onnx.defs.has(op) or op == "SimplifiedLayerNormalization" else "com.microsoft"
        self.nodes.append(helper.make_node(op, inputs, outputs, outputs[0], domain=domain, **attributes))
        return outputs[0]

    def halves(self, low: float, high: float, *shape: int) -> str:
        return self.weight((low + (high - low) * self.random.random(shape, np.float32)).astype(np.float16))

    def linear(self, x: str, k: int, n: int, output: str | None = None) -> str:
        steps = self.random.bit_generator.random_raw(n * k // 16).view(np.uint8).reshape(n, k // BLOCK, BLOCK // 2)
        scales = self.halves(-0.3 / k**0.5, 0.3 / k**0.5, n, k // BLOCK)
        outputs = [output] if output else None
        return self.node(
            "MatMulNBits", x, self.weight(steps), scales, outputs=outputs, K=k, N=n, bits=4, block_size=BLOCK
        )

    def skip_norm(self, residual: str, x: str, width: int) -> tuple[str, str]:
        outputs = [f"normal{len(self.nodes)}", "", "", f"residual{len(self.nodes)}"]
        scale = self.halves(0.8, 1.2, width)
        self.node("SkipSimplifiedLayerNormalization", residual, x, scale, outputs=outputs, epsilon=1e-5)
        return outputs[0], outputs[3]


def write(size: Llama, path: Path) -> None:
    with path.with_suffix(".data").open("wb") as data:
        w, width = _Writer(data), size.width
        one = w.weight(np.array([1]))
        lengths = w.node("Cast", w.node("Sub", w.node("ReduceSum", "attention_mask", one), one), to=TensorProto.INT32)
        places = w.node("Gather", w.node("Shape", "attention_mask"), w.weight(np.array(1)))
        total = w.node("Cast", places, to=TensorProto.INT32)
        angles = np.arange(PLACES)[:, None] * 5e5 ** -(np.arange(0, size.head, 2) / size.head)
        tables = [w.weight(function(angles).astype(np.float16)) for function in (np.cos, np.sin)]
        residual = w.node("Gather", w.halves(-1, 1, size.vocabulary, width), "input_ids")
        x = w.node("SimplifiedLayerNormalization", residual, w.halves(0.8, 1.2, width), epsilon=1e-5)
        caches = [f"{layer}.{kind}" for layer in range(size.layers) for kind in ("key", "value")]
        for layer in range(size.layers):
            pair = caches[2 * layer : 2 * layer + 2]
            packed = w.linear(x, width, width + 2 * size.key_heads * size.head)
            inputs = [packed, "", "", *(f"past_key_values.{name}" for name in pair), lengths, total, *tables]
            outputs = [f"mixed{layer}", *(f"present.{name}" for name in pair)]
            heads = {"num_heads": size.heads, "kv_num_heads": size.key_heads}
            mixed = w.node("GroupQueryAttention", *inputs, outputs=outputs, do_rotary=1, **heads)
            x, residual = w.skip_norm(residual, w.linear(mixed, width, width), width)
            gate, up = w.linear(x, width, size.hidden), w.linear(x, width, size.hidden)
            gated = w.node("Mul", w.node("Mul", gate, w.node("Sigmoid", gate)), up)
            x, residual = w.skip_norm(residual, w.linear(gated, size.hidden, width), width)
        w.linear(x, width, size.vocabulary, "logits")

    def ports(prefix: str, places: str) -> list[onnx.ValueInfoProto]:
        shape: list[str | int] = ["batch", size.key_heads, places, size.head]
        return [helper.make_tensor_value_info(f"{prefix}.{name}", TensorProto.FLOAT16, shape) for name in caches]

    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "tokens"])
    mask = helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "total"])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT16, ["batch", "tokens", size.vocabulary])
    past, present = ports("past_key_values", "past"), ports("present", "total")
    graph = helper.make_graph(w.nodes, "llama", [ids, mask, *past], [logits, *present], w.weights)
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=imports), path)


def milliseconds(session: ingot.InferenceSession, size: Llama, tokens: int, past: int) -> float:
    """The median of a run whose caches stay on the device, and whose logits all come to the host."""
    random, binding = np.random.default_rng(0), session.io_binding()
    binding.bind_cpu_input("input_ids", random.integers(0, size.vocabulary, (1, tokens)))
    binding.bind_cpu_input("attention_mask", np.ones((1, past + tokens), np.int64))
    cache = random.standard_normal((1, size.key_heads, past, size.head), np.float32).astype(np.float16)
    for port in session.get_inputs()[2:]:
        binding.bind_ortvalue_input(port.name, ingot.OrtValue.ortvalue_from_numpy(cache, "gpu"))
    times = []
    for _ in range(30 if tokens == 1 else 6):
        for port in session.get_outputs():
            binding.bind_output(port.name, "cpu" if port.name == "logits" else "gpu")
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(time.perf_counter() - start)
    assert np.isfinite(binding.get_outputs()[0].numpy()).all()
    return 1e3 * float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--files", type=Path, help="keep the model in this folder, and reuse it")
    options = parser.parse_args()
    size = SIZES[options.size]
    with tempfile.TemporaryDirectory() as temporary:
        path = (options.files or Path(temporary)) / f"llama_{options.size}.onnx"
        if not path.exists():
            write(size, path)
        session = ingot.InferenceSession(path)
    for tokens, past in (1, 16), (1, 4096), (512, 0):
        print(f"{tokens} tokens after {past}: {milliseconds(session, size, tokens, past):.2f} ms")


if __name__ == "__main__":
    main()
