"""Ingot's side of the benchmark."""

import json
import os
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import onnx

import ingot
import llama
from jobs import Row
from trial import Array, Trial, check, repeat, spread
from with_llama_cpp import GENERATED_TOKENS, SIZES, STEPS


class Variant(NamedTuple):
    precision: Literal["model", "fp16"] = "fp16"
    on_device: bool = True
    disable: int = 0
    fixed: bool = False


VARIANTS = {
    "ingot": Variant(),
    "ingot_fixed": Variant(fixed=True),
    "ingot_host": Variant(on_device=False),
    "ingot_fp32": Variant("model"),
    "ingot_no_matrix": Variant(disable=ingot.Feature.MATRIX),
}
PROMPT_TOKENS, CHECKED_TOKENS = 16, 16
PROFILED_KERNELS = 24


def describe() -> Row:
    info = ingot.Device().info
    return {"name": info.name, "driver": info.driver, "kind": info.kind, "ingot": ingot.__version__}


def run_models(trial: Trial) -> None:
    feed, expected = trial.arrays()
    sessions: dict[Variant, ingot.InferenceSession] = {}
    for entry in trial.entries:
        variant = VARIANTS[entry]
        with trial.row(entry) as row:
            key = variant._replace(on_device=True)
            if key not in sessions:
                sessions[key] = _open(trial, variant, feed)
            row |= _measure(trial, sessions[key], variant, feed, expected)


def _open(trial: Trial, variant: Variant, feed: Row) -> ingot.InferenceSession:
    os.environ["INGOT_BACKGROUND"] = "0"  # Other sizes would be compiled while this one is timed.
    options = ingot.SessionOptions()
    if variant.fixed:
        for name, size in trial.case.sizes([array.shape for array in feed.values()]).items():
            options.add_free_dimension_override_by_name(name, size)
    device = ingot.Device(disable=variant.disable) if variant.disable else None
    return ingot.InferenceSession(trial.file("onnx"), options, device=device, precision=variant.precision)


def _profile(trial: Trial, session: ingot.InferenceSession, feed: Row) -> list[str]:
    """The kernels that take longest, each with the microseconds of all its dispatches, and their number."""
    with trial.link.alone():
        dispatches = session.profile(feed)
    counts, seconds = Counter(dispatch.kernel for dispatch in dispatches), dict[str, float]()
    for dispatch in dispatches:
        seconds[dispatch.kernel] = seconds.get(dispatch.kernel, 0) + dispatch.seconds
    longest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:PROFILED_KERNELS]
    return [f"{1e6 * seconds[kernel]:.0f} us in {counts[kernel]}: {kernel}" for kernel in longest]


def _measure(trial: Trial, session: ingot.InferenceSession, variant: Variant, feed: Row, expected: Array) -> Row:
    if variant.on_device:
        feed = {name: ingot.Tensor(array, session.device) for name, array in feed.items()}
    [output] = session.run(None, feed, on_device=variant.on_device)
    row: Row = {"error": check(np.asarray(output), expected, variant.precision)} | session.statistics()._asdict()
    row |= trial.time(lambda: session.run(None, feed, on_device=variant.on_device))
    if variant.on_device:
        return row | {"profile": _profile(trial, session, feed)}
    return row | {"bytes": output.nbytes + sum(array.nbytes for array in feed.values())}


def export_llama(trial: Trial) -> None:
    trial.file("folder").mkdir(exist_ok=True)
    llama.write(SIZES[trial.label], trial.file("folder") / "model.onnx")


def run_llama(trial: Trial) -> None:
    [entry] = trial.entries
    generator = ingot.Generator(trial.file("folder"), device=ingot.Device(disable=VARIANTS[entry].disable))
    # As in llama-bench, the tokens after a short context start from an empty one.
    cases = {"token": (1, GENERATED_TOKENS), "late_token": (STEPS["late_token"][1], GENERATED_TOKENS)}
    cases["prompt"] = STEPS["prompt"]
    for case in cases.values():
        llama.generated(generator, 1, *case, runs=1)
    with trial.link.alone():
        row = {name: 1e3 * llama.generated(generator, 1, *case) for name, case in cases.items()}
    trial.link.record(entry, row | {"ms": row["token"]})


def start_up(trial: Trial) -> None:
    """From an open device to the first result. The driver's own cache stays off, so only Ingot's can be warm."""
    [entry] = trial.entries
    cache = trial.file("cache")
    if entry == "cold_start":
        shutil.rmtree(cache, ignore_errors=True)
    os.environ.update(__GL_SHADER_DISK_CACHE="0", MESA_SHADER_CACHE_DISABLE="true")
    feed, expected = trial.arrays()
    device = ingot.Device(cache_dir=cache)
    with trial.link.alone():
        start = time.perf_counter()
        session = ingot.InferenceSession(trial.file("onnx"), device=device, precision="fp16")
        loaded = time.perf_counter()
        [output] = session.run(None, feed)
        row = {"ms": 1e3 * (time.perf_counter() - start), "load_ms": 1e3 * (loaded - start)}
    row |= {"error": check(output, expected, "fp16"), "kernels_compiled": device.statistics().kernels_compiled}
    trial.link.record(entry, row)


def decode(trial: Trial) -> None:
    """Each token is a shape never seen before. The cache stays on the device, and the logits come to the host."""
    arrays, expected = trial.arrays()
    session = ingot.InferenceSession(trial.file("onnx"), precision="fp16")
    pasts = session.get_inputs()[1:]
    cache = [ingot.OrtValue(np.zeros([n if isinstance(n, int) else 0 for n in p.shape], np.float32)) for p in pasts]
    binding = session.io_binding()
    for port in session.get_outputs():
        binding.bind_output(port.name, "cpu" if port.name == "logits" else "gpu")

    def step(tokens: Array) -> Array:
        binding.bind_cpu_input("tokens", tokens)
        for port, value in zip(pasts, cache, strict=True):
            binding.bind_ortvalue_input(port.name, value)
        session.run_with_iobinding(binding)
        logits, *cache[:] = binding.get_outputs()
        return logits.numpy()

    steps = iter(np.split(arrays["tokens"], range(PROMPT_TOKENS, len(arrays["tokens"]))))
    error = max(check(step(next(steps)), logits, "fp16") for logits in expected[:CHECKED_TOKENS])
    with trial.link.alone():
        times = repeat(lambda: step(next(steps)).argmax(), 0, len(expected) - CHECKED_TOKENS)
    error = max(error, check(binding.get_outputs()[0].numpy(), expected[-1], "fp16"))
    row = spread(times) | {"mean_ms": 1e3 * float(np.mean(times)), "error": error}
    trial.link.record("decode", row | session.statistics()._asdict())


def plan(trial: Trial) -> None:
    """What a length that has not run before takes more than one that has, once the model is prepared."""
    feed, expected = trial.arrays()
    session = ingot.InferenceSession(trial.file("onnx"), precision="fp16")
    session.prepare({"batch": 1, "length": (1, 128)})
    error = check(session.run(None, feed)[0], expected, "fp16")

    def extra_seconds(length: int) -> float:
        shorter = {name: np.ascontiguousarray(array[:, :length]) for name, array in feed.items()}
        times = repeat(lambda: session.run(None, shorter), 0, 4)
        return times[0] - times[-1]

    with trial.link.alone():
        row = spread([extra_seconds(length) for length in range(123, 10, -5)])
    trial.link.record("plan", row | {"kernels": session.device.statistics().kernels_created, "error": error})


def overhead(trial: Trial) -> None:
    """One small operator, host to host: from Python, and from C through the ingot command."""
    path, runs = trial.file("onnx"), 2000
    graph = '<ir_version: 8, opset_import: ["": 17]> small (float[16] x) => (float[16] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(graph), path)
    session, feed = ingot.InferenceSession(path), {"x": np.arange(16, dtype=np.float32)}
    check(session.run(None, feed)[0], -feed["x"], "model")
    command = Path(ingot.__file__).parents[2] / "ingot"
    with trial.link.alone():
        printed = subprocess.check_output([command, "bench", path, "--json", "--runs", str(runs)])
        row = spread(repeat(lambda: session.run(None, feed), 0, 2 * runs)[runs:])
    trial.link.record("overhead", row | {"c_ms": json.loads(printed)["median_ms"]})
