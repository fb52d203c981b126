"""Times seeded Llamas with 4-bit weights, laid out as onnxruntime-genai's builder writes them or as exporters do."""

import argparse
import itertools
import json
import re
import tempfile
import time
import timeit
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

import ingot

BLOCK, PLACES, RUNS = 32, 8192, 30
PERIOD = 1_000_003  # Drawing billions of weights would take longer than the benchmark, so they repeat.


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
TINY = Llama(2, 128, 256, 4, 2, 512)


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
        drawn = self.random.uniform(low, high, min(int(np.prod(shape)), PERIOD))
        return self.weight(np.resize(drawn.astype(np.float16), shape))

    def linear(self, x: str, k: int, n: int, output: str | None = None) -> str:
        steps = np.resize(self.random.integers(0, 256, min(n * k, PERIOD), np.uint8), (n, k // BLOCK, BLOCK // 2))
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


class _Fused:
    """Attention as one GroupQueryAttention."""

    def __init__(self, w: _Writer, size: Llama, tables: list[NDArray[Any]]) -> None:
        self.w, self.size, one = w, size, w.weight(np.array([1]))
        lengths = w.node("Cast", w.node("Sub", w.node("ReduceSum", "attention_mask", one), one), to=TensorProto.INT32)
        places = w.node("Gather", w.node("Shape", "attention_mask"), w.weight(np.array(1)))
        self.shared = [lengths, w.node("Cast", places, to=TensorProto.INT32), *map(w.weight, tables)]

    def __call__(self, packed: str, pasts: list[str]) -> str:
        outputs = [f"mixed_{pasts[0]}", *map(_present, pasts)]
        options = {"num_heads": self.size.heads, "kv_num_heads": self.size.key_heads, "do_rotary": 1}
        return self.w.node("GroupQueryAttention", packed, "", "", *pasts, *self.shared, outputs=outputs, **options)


class _Exported:
    """Attention in plain operators, with Concat on the cache and keys repeated for their heads, as Optimum has it."""

    def __init__(self, w: _Writer, size: Llama, tables: list[NDArray[Any]]) -> None:
        self.w, self.size = w, size
        places = self.op("Unsqueeze", "position_ids", [1])
        self.tables = [self.op("Gather", np.tile(table, 2), places) for table in tables]
        keys = self.op("Range", 0, self.op("Gather", w.node("Shape", "attention_mask"), 1), 1)
        causal = self.op("LessOrEqual", keys, self.op("Unsqueeze", places, [3]))
        used = self.op("Unsqueeze", w.node("Cast", "attention_mask", to=TensorProto.BOOL), [1, 2])
        self.bias = self.op("Where", self.op("And", causal, used), np.float16(0), np.finfo(np.float16).min)

    def op(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.w.node(op, *(x if isinstance(x, str) else self.w.weight(np.array(x)) for x in inputs), **attributes)

    def cut(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, [start], [end], [axis])

    def turned(self, x: str) -> str:
        half = self.size.head // 2
        swapped = self.op("Concat", self.op("Neg", self.cut(x, 3, half, 2 * half)), self.cut(x, 3, 0, half), axis=3)
        return self.op("Add", self.op("Mul", x, self.tables[0]), self.op("Mul", swapped, self.tables[1]))

    def repeated(self, past: str, new: str) -> str:
        present = self.op("Concat", past, new, axis=2, outputs=[_present(past)])
        copies = self.op("Expand", self.op("Unsqueeze", present, [2]), [self.size.heads // self.size.key_heads, 1, 1])
        return self.op("Reshape", copies, [0, self.size.heads, -1, self.size.head])

    def __call__(self, packed: str, pasts: list[str]) -> str:
        heads = self.op("Transpose", self.op("Reshape", packed, [0, 0, -1, self.size.head]), perm=[0, 2, 1, 3])
        ends = itertools.accumulate([0, self.size.heads, self.size.key_heads, self.size.key_heads])
        q, k, v = (self.cut(heads, 1, *part) for part in itertools.pairwise(ends))
        keys = self.op("Transpose", self.repeated(pasts[0], self.turned(k)), perm=[0, 1, 3, 2])
        scores = self.op("Mul", self.op("MatMul", self.turned(q), keys), np.float16(self.size.head**-0.5))
        mixed = self.op("MatMul", self.op("Softmax", self.op("Add", scores, self.bias)), self.repeated(pasts[1], v))
        return self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def _present(name: str) -> str:
    return name.replace("past_key_values", "present")


def write(size: Llama, path: Path, exported: bool = False) -> None:
    """The model, and its genai_config.json beside it. Both forms of attention have the same weights."""
    pasts = [f"past_key_values.{layer}.{kind}" for layer in range(size.layers) for kind in ("key", "value")]
    with path.with_suffix(".data").open("wb") as data:
        w, width = _Writer(data), size.width
        angles = np.arange(PLACES)[:, None] * 5e5 ** -(np.arange(0, size.head, 2) / size.head)
        tables = [function(angles).astype(np.float16) for function in (np.cos, np.sin)]
        attend = (_Exported if exported else _Fused)(w, size, tables)
        residual = w.node("Gather", w.halves(-1, 1, size.vocabulary, width), "input_ids")
        x = w.node("SimplifiedLayerNormalization", residual, w.halves(0.8, 1.2, width), epsilon=1e-5)
        for layer in range(size.layers):
            packed = w.linear(x, width, width + 2 * size.key_heads * size.head)
            mixed = attend(packed, pasts[2 * layer : 2 * layer + 2])
            x, residual = w.skip_norm(residual, w.linear(mixed, width, width), width)
            gate, up = w.linear(x, width, size.hidden), w.linear(x, width, size.hidden)
            gated = w.node("Mul", w.node("Mul", gate, w.node("Sigmoid", gate)), up)
            x, residual = w.skip_norm(residual, w.linear(gated, size.hidden, width), width)
        w.linear(x, width, size.vocabulary, "logits")

    def caches(names: Iterable[str], places: str) -> list[onnx.ValueInfoProto]:
        shape: list[str | int] = ["batch", size.key_heads, places, size.head]
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape) for name in names]

    lengths = {"input_ids": "tokens", "attention_mask": "total"} | ({"position_ids": "tokens"} if exported else {})
    feeds = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", axis]) for name, axis in lengths.items()]
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT16, ["batch", "tokens", size.vocabulary])
    ports = [*feeds, *caches(pasts, "past")], [logits, *caches(map(_present, pasts), "total")]
    graph = helper.make_graph(w.nodes, "llama", *ports, w.weights)
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=imports), path)
    model = {"context_length": PLACES, "vocab_size": size.vocabulary, "decoder": {"filename": path.name}}
    config = {"model": model, "search": {"past_present_share_buffer": not exported}}
    path.with_name("genai_config.json").write_text(json.dumps(config))


def feed(
    session: ingot.InferenceSession, size: Llama, batch: int, tokens: int, past: int, places: int
) -> dict[str, Any]:
    random = np.random.default_rng(0)
    cache = random.standard_normal((batch, size.key_heads, places, size.head), np.float32).astype(np.float16)
    feeds = {
        "input_ids": random.integers(0, size.vocabulary, (batch, tokens)),
        "attention_mask": np.ones((batch, past + tokens), np.int64),
        "position_ids": np.tile(np.arange(past, past + tokens), (batch, 1)),
    }
    names = [port.name for port in session.get_inputs()]
    return {name: feeds[name] if name in feeds else ingot.Tensor(cache, session.device) for name in names}


def bound_token(session: ingot.InferenceSession, size: Llama, past: int, places: int) -> float:
    """The seconds of a token through IO binding, with its logits on the host. A cache with spare places is shared."""
    binding = session.io_binding()
    binding.bind_output("logits")
    for name, value in feed(session, size, 1, 1, past, places).items():
        if not isinstance(value, ingot.Tensor):
            binding.bind_cpu_input(name, value)
            continue
        cache = ingot.OrtValue(value)
        binding.bind_ortvalue_input(name, cache)
        if places > past:
            binding.bind_ortvalue_output(_present(name), cache)
        else:
            binding.bind_output(_present(name), "gpu")
    seconds = timeit.repeat(lambda: session.run_with_iobinding(binding), number=1, repeat=RUNS)
    assert np.isfinite(binding.get_outputs()[0].numpy()).all()
    return float(np.median(seconds))


def print_profile(session: ingot.InferenceSession, size: Llama, batch: int, tokens: int, past: int) -> None:
    """The dispatches of a run, with those that repeat from layer to layer on one line."""
    kinds: dict[tuple[str, str, float], list[ingot.Dispatch]] = {}
    for row in session.profile(feed(session, size, batch, tokens, past, past), on_device=True):
        kinds.setdefault((row.kernel, re.sub(r"\d+", "", row.nodes)[:60], row.bytes), []).append(row)
    for (kernel, nodes, moved), rows in kinds.items():
        seconds = float(np.median([row.seconds for row in rows]))
        print(f"  {len(rows):3} x {1e6 * seconds:7.1f} us {moved / seconds / 1e9:5.0f} GB/s  {kernel} | {nodes}")


def generated(
    generator: ingot.Generator, sequences: int, prompt: int, tokens: int, runs: int = 3, **sampling: Any
) -> float:
    """The seconds of a step, or without `tokens` of the prompt with its first token: the best of `runs`."""
    random, times = np.random.default_rng(), []  # Each prompt is new, or the cache would have it.
    for _ in range(runs):
        prompts = random.integers(0, generator.vocabulary, (sequences, prompt)).tolist()
        start = time.perf_counter()
        options: dict[str, Any] = sampling | {"max_tokens": tokens + 1, "ignore_end": True}
        streams = [generator.tokens(ids, sequence=index, **options) for index, ids in enumerate(prompts)]
        steps = [time.perf_counter() for _ in zip(*streams, strict=True)]
        times.append((steps[-1] - steps[0]) / tokens if tokens else steps[0] - start)
    return min(times)


GENERATED: dict[str, tuple[str, int, int, int, dict[str, Any]]] = {
    "token": ("a token", 1, 16, 128, {}),
    "sampled": ("a token from the top 50 and 0.9", 1, 16, 128, {"temperature": 0.8, "top_k": 50, "top_p": 0.9}),
    "long": ("a token at 4,096 of context", 1, 4096, 32, {}),
    "prompt": ("a prompt of 512", 1, 512, 0, {}),
    "eight": ("a token for each of eight sequences", 8, 16, 32, {}),
}
BOUND = {
    "growing": ("a token through IO binding, with a growing cache", 16, 16),
    "shared": (f"a token through IO binding, with one cache of {PLACES:,} places", 16, PLACES),
}


def print_generated(folder: Path, size: Llama, case: str, profile: bool) -> None:
    """Memory is all that has been taken from the driver, on a device that nothing else has used."""
    title, sequences, prompt, tokens, sampling = GENERATED[case]
    generator = ingot.Generator(folder, sequences=sequences, device=ingot.Device())
    seconds = generated(generator, sequences, prompt, tokens, **sampling)
    memory, cache = generator.device.statistics().bytes_reserved / 1e9, generator.statistics().cache_bytes / 1e9
    file = sum(path.stat().st_size for path in folder.glob("model.*")) / 1e9
    print(f"{title}: {1e3 * seconds:.3f} ms, in {memory:.2f} GB for a file of {file:.2f} and a cache of {cache:.2f}")
    if profile and not sampling:
        session = ingot.InferenceSession(folder / "model.onnx", device=generator.device)
        print_profile(session, size, sequences, *((1, prompt) if tokens else (prompt, 0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=[*SIZES, "tiny"])
    parser.add_argument("--only", nargs="+", choices=[*GENERATED, *BOUND], default=[*GENERATED, *BOUND])
    parser.add_argument("--layers", type=int, help="fewer than the model has")
    parser.add_argument("--exported", action="store_true", help="with Concat on the cache, and no fused attention")
    parser.add_argument("--profile", action="store_true", help="list the dispatches too")
    parser.add_argument("--files", type=Path, help="keep the model in this folder, and reuse it")
    options = parser.parse_args()
    size = SIZES.get(options.size, TINY)
    size = size._replace(layers=options.layers or size.layers)
    with tempfile.TemporaryDirectory() as temporary:
        folder = (
            options.files or Path(temporary)
        ) / f"llama_{options.size}_{size.layers}{'_exported' * options.exported}"
        if not (folder / "genai_config.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            write(size, folder / "model.onnx", options.exported)
        for case in options.only:
            if case in GENERATED:
                print_generated(folder, size, case, options.profile)
            elif case == "growing" or not options.exported:
                title, past, places = BOUND[case]
                seconds = bound_token(ingot.InferenceSession(folder / "model.onnx"), size, past, places)
                print(f"{title}: {1e3 * seconds:.3f} ms")


if __name__ == "__main__":
    main()
