"""Turns the benchmark's results into tables, the list of targets and a chart."""

import json
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from jobs import Row

TITLES = {
    "ingot": "Ingot",
    "ingot_fixed": "Ingot, fixed sizes",
    "ingot_no_matrix": "Ingot, no matrix units",
    "compile": "torch.compile + CUDA graph",
    "eager": "PyTorch eager",
    "ingot_host": "Ingot",
    "ncnn": "ncnn",
    "webgpu": "ONNX Runtime WebGPU",
    "ingot_fp32": "Ingot",
    "eager_fp32": "PyTorch eager",
    "ggml": "ggml",
    "ggml_no_matrix": "ggml, no matrix units",
    "cublas": "cuBLAS",
    "llama_cpp": "llama.cpp",
    "llama_cpp_no_matrix": "llama.cpp, no matrix units",
}
PEERS = [entry for entry in TITLES if not entry.startswith("ingot")]
STEPS = {"token": "a token, short context", "late_token": "a token after 4,096", "prompt": "a prompt of 512"}
# Each comparison is like with like, and starts with Ingot.
COMPARISONS = {
    "fp16, device to device": ["ingot", "compile", "ingot_fixed", "ingot_no_matrix", "eager"],
    "fp16, host to host": ["ingot_host", "ncnn", "webgpu"],
    "fp32, device to device": ["ingot_fp32", "eager_fp32"],
}
COLOURS = {"ingot": "#d9730d", "ingot_host": "#d9730d", "compile": "#2f6fb3", "ncnn": "#3d9970", "webgpu": "#8e6bbf"}
TIMES = "\N{MULTIPLICATION SIGN}"


class Results:
    """A figure that was not measured is NaN, and so is all that follows from it."""

    def __init__(self, results: Row, suites: dict[str, list[str]]) -> None:
        self.cases: dict[str, dict[str, Row]] = results["cases"]
        self.suites = suites
        self.models = suites["batch1"] + suites["batch32"] + suites["unseen"] + suites["tasks"]
        self.device = results["runs"][-1]["device"]
        self.runs = len(results["runs"])
        self.fp32_peak = results.get("fp32_peak_tflops", math.nan)
        self.bus_rate = results.get("bus_gb_per_second", math.nan)

    def get(self, label: str, entry: str, key: str = "ms") -> float:
        return float(self.cases.get(label, {}).get(entry, {}).get(key, math.nan))

    def best(self, label: str, *entries: str) -> float:
        return min((ms for entry in entries if (ms := self.get(label, entry)) > 0), default=math.nan)

    def speedups(self, labels: Iterable[str], ours: str, *peers: str) -> dict[str, float]:
        return {label: self.best(label, *peers) / self.get(label, ours) for label in labels}

    def parts(self, suite: str, keys: Iterable[str], ours: str, peer: str) -> dict[str, float]:
        """The speed-ups of rows that hold several times."""
        pairs = product(self.suites[suite], keys)
        return {f"{label} at {key}": self.get(label, peer, key) / self.get(label, ours, key) for label, key in pairs}

    def swept_rows(self) -> list[str]:
        rows = [row for label in self.suites["sweep"] for row in self.cases.get(label, {}).values()]
        return sorted({key for row in rows for key in row if key.isdigit()}, key=int)

    def tflops(self, label: str, ms: float) -> float:
        return self.get(label, "work", "flops") / ms / 1e9

    def copy_share(self, label: str, entry: str) -> float:
        """In percent of the faster of Ingot's and PyTorch's copy."""
        copy = self.get("copy@1", "work", "bytes") / self.best("copy@1", "ingot", "eager")
        return 100 * self.get(label, "work", "bytes") / self.get(label, entry) / copy

    def transfer_share(self, label: str) -> float:
        """What a run from host to host adds, over 50 us and its bytes at 70% of the bus's rate."""
        allowed = 0.05 + self.get(label, "ingot_host", "bytes") / (0.7e6 * float(self.bus_rate))
        return max(self.get(label, "ingot_host") - self.get(label, "ingot"), 0.001) / allowed

    def is_product(self, label: str) -> bool:
        """Whether arithmetic bounds the kernel, rather than memory."""
        return self.get(label, "work", "flops") > 50 * self.get(label, "work", "bytes")

    def cell(self, label: str, entry: str, key: str = "ms", scale: float = 1) -> str:
        row = self.cases.get(label, {}).get(entry, {})
        return "failed" if "failed" in row else number(scale * self.get(label, entry, key))


def number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.0f}" if abs(value) >= 99.5 else f"{value:#.3g}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *(row for row in rows if any(row[1:]))]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if len(lines) > 2 else ""


class Target(NamedTuple):
    """The worst of `figures` counts, or else their geometric mean."""

    measure: str
    figures: dict[str, float]
    bound: float
    unit: str = TIMES
    at_most: bool = False
    mean: bool = False

    def row(self) -> list[str]:
        goal = f"at {'most' if self.at_most else 'least'} {self.bound:g}{self.unit}"
        known = {label: figure for label, figure in self.figures.items() if not math.isnan(figure)}
        if not known:
            return [self.measure, goal, "not measured", "", ""]
        worst = (max if self.at_most else min)(known, key=known.__getitem__)
        figure = statistics.geometric_mean(known.values()) if self.mean else known[worst]
        which = "geometric mean" if self.mean else f"worst: {worst}"
        basis = f"{len(known)} of {len(self.figures)} cases, {which}" if len(self.figures) > 1 else ""
        met = figure <= self.bound if self.at_most else figure >= self.bound
        return [self.measure, goal, number(figure) + self.unit, "met" if met else "missed", basis]


def targets(r: Results) -> Iterator[Target]:
    one, many, kernels = (r.suites[name] for name in ("batch1", "batch32", "kernels"))
    if r.device["kind"] == "software":
        speedups = r.speedups(["resnet18@1", "mobilenet_v2@1"], "ingot_host", "ncnn")
        yield Target("Against ncnn, which runs in fp32 on this driver", speedups, 2)
        return

    def cost(measure: str, labels: list[str], entry: str, bound: float) -> Target:
        return Target(measure, {label: r.get(label, entry) for label in labels}, bound, " ms", at_most=True)

    yield Target("Batch 1 against torch.compile", r.speedups(one, "ingot", "compile"), 1.5, mean=True)
    yield Target("Batch 32 against torch.compile", r.speedups(many, "ingot", "compile"), 1.1, mean=True)
    others = r.speedups(r.suites["unseen"] + r.suites["tasks"], "ingot", "compile")
    yield Target("Other models against torch.compile", others, 1.25, mean=True)
    yield Target("The worst of those", others, 0.75)
    yield Target("Free sizes against fixed ones", r.speedups(r.models, "ingot", "ingot_fixed"), 0.97, mean=True)
    yield Target("The worst of those", r.speedups(r.models, "ingot", "ingot_fixed"), 0.85)
    swept = r.parts("sweep", r.swept_rows(), "ingot", "cublas")
    yield Target("Products with free rows against cuBLAS", swept, 0.75, mean=True)
    yield Target("The worst of those", swept, 0.6)
    for name, label, bound in ("GEMM", "gemm_4096@1", 450), ("Attention", "attention@4", 300):
        yield Target(name, {"": r.tflops(label, r.get(label, "ingot"))}, bound, " TFLOP/s")
    convolutions = [label for label in kernels if label.startswith("conv")]
    for name, labels, bound in (
        ("GEMM", ["gemm_4096@1"], 1),
        ("Attention", ["attention@4"], 2),
        ("Convolutions", convolutions, 2),
    ):
        speedups = r.speedups(labels, "ingot_no_matrix", "ggml_no_matrix")
        yield Target(f"{name} against ggml, no matrix units", speedups, bound)
    shares = {label: r.transfer_share(label) for label in r.models}
    yield Target("Host to host beyond the device, against 50 µs and 70% of the bus", shares, 1, at_most=True)
    tokens = ["token", "late_token"]
    yield Target("A token against llama.cpp", r.parts("llamas", tokens, "ingot", "llama_cpp"), 2)
    yield Target("A prompt against llama.cpp", r.parts("llamas", ["prompt"], "ingot", "llama_cpp"), 1.5)
    speedups = r.parts("llamas", tokens, "ingot_no_matrix", "llama_cpp_no_matrix")
    yield Target("A token against llama.cpp, no matrix units", speedups, 1.5)
    yield Target("Against ncnn", r.speedups(one, "ingot_host", "ncnn"), 8, mean=True)
    yield Target("Against the best Vulkan peer", r.speedups(r.models, "ingot_host", "ncnn", "webgpu"), 2)
    texts_and_classifiers = [label for label in one if not label.startswith(("whisper", "upscaler"))]
    yield Target("fp32 against PyTorch eager", r.speedups(texts_and_classifiers, "ingot_fp32", "eager_fp32"), 2)
    yield Target("GEMM and attention against ggml", r.speedups(["gemm_4096@1", "attention@4"], "ingot", "ggml"), 1.2)
    streams = [label for label in kernels if not label.startswith(("gemm", "attention", "conv", "copy"))]
    yield Target("Convolutions against ggml", r.speedups(convolutions, "ingot", "ggml"), 4)
    yield Target("Share of the copy bandwidth", {label: r.copy_share(label, "ingot") for label in streams}, 70, "%")
    plain = r.tflops("gemm_4096@1", r.get("gemm_4096@1", "ingot_no_matrix"))
    yield Target("GEMM without matrix units, share of the fp32 peak", {"": 100 * plain / r.fp32_peak}, 50, "%")
    yield cost("ResNet-50, host to host", ["resnet50@1"], "ingot_host", 1)
    yield cost("BERT-base, host to host", ["bert_base@1"], "ingot_host", 1.2)
    yield cost("GPT-2, a token of a new shape", ["gpt2"], "decode", 1)
    yield cost("First result, empty caches", ["resnet50@1", "bert_base@1"], "cold_start", 3000)
    yield cost("First result, warm cache", ["resnet50@1", "bert_base@1"], "warm_start", 500)
    yield cost("BERT-base at a new length, over a known one", ["bert_base@1"], "plan", 0.1)
    memory = {m: r.get(m, "ingot", "activation_bytes") / r.get(m, "ingot", "live_bytes") for m in r.models}
    yield Target("Activation memory against the live set", memory, 1.2, at_most=True)
    extra = 1e3 * (r.get("python", "overhead") - r.get("python", "overhead", "c_ms"))
    yield Target("Python's time over the C call", {"": extra}, 10, " µs", at_most=True)


def kernel_table(r: Results) -> str:
    def cell(label: str, entry: str) -> str:
        if math.isnan(ms := r.get(label, entry)):
            return r.cell(label, entry)
        rate, unit = (
            (r.tflops(label, ms), " TFLOP/s") if r.is_product(label) else (r.copy_share(label, entry), "% of copy")
        )
        return number(ms) + ("" if math.isnan(rate) else f" ({number(rate)}{unit})")

    entries = ["ingot", "ggml", "eager", "ingot_no_matrix", "ggml_no_matrix"]
    rows = ([label, *(cell(label, entry) for entry in entries)] for label in r.suites["kernels"])
    return table(["Kernel", *(TITLES[entry] for entry in entries)], rows)


def sweep_table(r: Results) -> str:
    pairs, sizes = product(r.suites["sweep"], ["ingot", "cublas"]), r.swept_rows()
    rows = ([f"{label}, {TITLES[entry]}", *(r.cell(label, entry, m, 1e3) for m in sizes)] for label, entry in pairs)
    return table(["Rows", *sizes], rows)


def llama_table(r: Results) -> str:
    pairs, entries = (
        product(r.suites["llamas"], STEPS),
        ["ingot", "llama_cpp", "ingot_no_matrix", "llama_cpp_no_matrix"],
    )
    rows = ([f"{label}, {STEPS[step]}", *(r.cell(label, entry, step) for entry in entries)] for label, step in pairs)
    return table(["Step", *(TITLES[entry] for entry in entries)], rows)


def sections(r: Results) -> Iterator[tuple[str, str]]:
    yield "Targets", table(["Measure", "Target", "Measured", "", "Basis"], (target.row() for target in targets(r)))
    for title, entries in COMPARISONS.items():
        rows = ([label, *(r.cell(label, entry) for entry in entries)] for label in r.models)
        yield f"Models in {title}", table(["Model@batch", *(TITLES[entry] for entry in entries)], rows)
    yield "Products with free rows, in microseconds for a pair", sweep_table(r)
    yield "Single kernels in fp16", kernel_table(r)
    yield "Language models", llama_table(r)
    starts = ([label, r.cell(label, "cold_start"), r.cell(label, "warm_start")] for label in r.models)
    yield "From an open device to the first result", table(["Model@batch", "Empty caches", "Warm cache"], starts)
    every = [(label, entry, row) for label, case in r.cases.items() for entry, row in case.items()]
    failures = ([label, entry, row["failed"].replace("|", "/")] for label, entry, row in every if "failed" in row)
    yield "What did not run, or gave a wrong result", table(["Case", "Row", "Reason"], failures)
    versions = {(TITLES[entry], row["version"]) for _, entry, row in every if "version" in row}
    yield "Versions", table(["Library", "Version"], [("Ingot", r.device["ingot"]), *sorted(versions)])


def chart(r: Results, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    panels = {title: [entry for entry in entries if entry in COLOURS] for title, entries in COMPARISONS.items()}
    panels = {title: entries for title, entries in panels.items() if entries}
    labels = [label for label in r.suites["batch1"] if label in r.cases]
    if not labels:
        return
    figure = Figure((10, 1.6 + 0.48 * len(labels)), layout="constrained")
    figure.suptitle(f"Milliseconds at batch 1 on {r.device['name']} (shorter is better)")
    for axes, (title, entries) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        # Each model has its own scale, on which its slowest bar is 1: their times differ too much to share one.
        slowest = [max((ms for e in entries if (ms := r.get(label, e)) > 0), default=1) for label in labels]
        for i, entry in enumerate(entries):
            places = [row + (i - (len(entries) - 1) / 2) * 0.28 for row in range(len(labels))]
            widths = [
                r.get(m, entry) / top if r.get(m, entry) > 0 else 0 for m, top in zip(labels, slowest, strict=True)
            ]
            bars = axes.barh(places, widths, 0.26, color=COLOURS[entry], label=TITLES[entry])
            axes.bar_label(bars, [r.cell(label, entry) for label in labels], padding=3, fontsize=8)
        axes.set(title=title, xlim=(0, 1.15), xticks=[], ylim=(len(labels) - 0.5, -0.5))
        axes.set_yticks(range(len(labels)), [label.removesuffix("@1") for label in labels])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=len(entries), frameon=False, fontsize=9)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ingot"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def write(results: Row, suites: dict[str, list[str]], folder: Path) -> str:
    """Writes results.md and results.svg, and gives the table of targets."""
    r = Results(results, suites)
    parts = {title: text for title, text in sections(r) if text}
    runs = "one run" if r.runs == 1 else f"{r.runs} runs"
    head = f"# Benchmark results\n\n{r.device['name']}, driver {r.device['driver']}. Medians in ms, from {runs}.\n"
    (folder / "results.md").write_text(head + "".join(f"\n## {title}\n\n{text}" for title, text in parts.items()))
    chart(r, folder / "results.svg")
    return parts["Targets"]


def peers_of(results: Row) -> Row:
    cases = {label: {e: row for e, row in case.items() if e in PEERS} for label, case in results["cases"].items()}
    return results | {"cases": cases}


def joined(earlier: Row, later: Row) -> Row:
    """Where both have a row, the later one counts. Each row keeps the number of its run."""
    rows: dict[tuple[str, str], tuple[Row, Row]] = {}
    runs: list[Row] = []
    for results in earlier, later:
        for label, case in results["cases"].items():
            rows |= {(label, entry): (row, results["runs"][row["run"]]) for entry, row in case.items()}
        runs += [run for run in results["runs"] if run not in runs]
    runs = [run for run in runs if any(run == used for _, used in rows.values())]
    if len(devices := {run["device"]["name"] for run in runs}) > 1:
        raise SystemExit(f"The results are of different devices: {', '.join(sorted(devices))}")
    cases: dict[str, Row] = {}
    for (label, entry), (row, run) in rows.items():
        cases.setdefault(label, {})[entry] = row | {"run": runs.index(run)}
    return earlier | later | {"runs": runs, "cases": cases}


def publish(results: Row, suites: dict[str, list[str]], page: Path) -> None:
    """Replaces the first table under each of the page's headings that the report has too."""
    r, text = Results(results, suites), page.read_text()
    for title, rows in sections(r):
        if found := re.search(rf"^## {re.escape(title)}\n(?:(?!## |\|).*\n)*((?:\|.*\n)*)", text, re.MULTILINE):
            text = text[: found.start(1)] + rows + text[found.end(1) :]
    page.write_text(text)
    chart(r, page.with_suffix(".svg"))
    kept = peers_of(results)
    page.with_suffix(".json").write_text(json.dumps(joined(kept, kept), indent=1) + "\n")
