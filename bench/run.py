"""Times Ingot and its peers on seeded models, and writes results.json, results.md and results.svg.

New results join those that the output folder already holds, so a run can be made in parts.
"""

import argparse
import datetime
import fnmatch
import json
import math
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(ROOT / "scripts"), str(Path(os.environ.get("INGOT_BUILD", ROOT / "build")).resolve() / "python")]
# Many jobs share the cores, so none may take them all or spin on them.
os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"], str(min(4, os.cpu_count() or 1)))
os.environ["OMP_WAIT_POLICY"] = "passive"
# Asked in CUDA's own way, the question whether there is a GPU would keep every fork from using it.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import report
import sweep
import with_ggml
import with_ingot
import with_llama_cpp
import with_pytorch
import with_vulkan
from jobs import Job, Link, Row, Scheduler
from models import CASES, SUITES
from report import PEERS
from trial import Trial

Work = Callable[[Trial], None]
SUITE_LABELS = {name: [case.label for case in suite] for name, suite in SUITES.items()}
SUITE_LABELS |= {"sweep": [*sweep.WIDTHS], "llamas": [*with_llama_cpp.SIZES], "costs": ["gpt2", "python"]}
SWEEPS, LLAMAS = SUITE_LABELS["sweep"], SUITE_LABELS["llamas"]
KERNELS = SUITE_LABELS["kernels"]
MODELS = [label for label in CASES if label not in KERNELS]
SINGLES = [label for label in MODELS if CASES[label].batch == 1]
PRODUCTS = [label for label in KERNELS if with_ggml.family(label) in with_ggml.KERNELS]
STARTS = ["resnet50@1", "bert_base@1"]
EXPORTS: dict[str, Work] = dict.fromkeys(CASES, with_pytorch.export)
EXPORTS |= dict.fromkeys(LLAMAS, with_ingot.export_llama) | {"gpt2": with_pytorch.export_gpt2}


class Contestant(NamedTuple):
    """`entries` has the cases that each of its rows applies to. It starts after the job named `after`."""

    work: Work
    entries: dict[str, list[str]]
    after: str | None = "export"


# The earlier ones matter more, in case time runs out. torch.compile takes longest, and so must not start late.
CONTESTANTS = {
    "ingot": Contestant(with_ingot.run_models, {"ingot": [*CASES], "ingot_host": MODELS}),
    "compile": Contestant(with_pytorch.run, {"compile": MODELS}, None),
    "sweep": Contestant(sweep.run_ingot, {"ingot": SWEEPS}),
    "cublas": Contestant(sweep.run_cublas, {"cublas": SWEEPS}),
    "llama": Contestant(with_ingot.run_llama, {"ingot": LLAMAS}),
    "llama_cpp": Contestant(with_llama_cpp.run, {"llama_cpp": LLAMAS}, None),
    "fixed": Contestant(with_ingot.run_models, {"ingot_fixed": MODELS}),
    "no_matrix": Contestant(with_ingot.run_models, {"ingot_no_matrix": MODELS + PRODUCTS}),
    "llama_no_matrix": Contestant(with_ingot.run_llama, {"ingot_no_matrix": LLAMAS}),
    "llama_cpp_no_matrix": Contestant(with_llama_cpp.run, {"llama_cpp_no_matrix": LLAMAS}, None),
    "ggml": Contestant(with_ggml.run, {"ggml": PRODUCTS}),
    "ggml_no_matrix": Contestant(with_ggml.run, {"ggml_no_matrix": PRODUCTS}),
    "fp32": Contestant(with_ingot.run_models, {"ingot_fp32": SINGLES}),
    "cold": Contestant(with_ingot.start_up, {"cold_start": STARTS}),
    "warm": Contestant(with_ingot.start_up, {"warm_start": STARTS}, "cold"),
    "decode": Contestant(with_ingot.decode, {"decode": ["gpt2"]}),
    "plan": Contestant(with_ingot.plan, {"plan": ["bert_base@1"]}),
    "overhead": Contestant(with_ingot.overhead, {"overhead": ["python"]}),
    "ncnn": Contestant(with_vulkan.run_ncnn, {"ncnn": SINGLES}),
    "webgpu": Contestant(with_vulkan.run_webgpu, {"webgpu": MODELS}),
    "eager": Contestant(with_pytorch.run, {"eager": [*CASES], "eager_fp32": SINGLES}, None),
}
ENTRIES = list(dict.fromkeys(entry for contestant in CONTESTANTS.values() for entry in contestant.entries))


def select(patterns: list[str], groups: dict[str, list[str]]) -> list[str]:
    """Each pattern is the name of a group, or matches names in the groups as a shell would."""
    names = [name for group in groups.values() for name in group]
    chosen: list[str] = []
    for pattern in patterns:
        if not (matches := groups.get(pattern) or fnmatch.filter(names, pattern)):
            raise SystemExit(f"{pattern} is none of: {' '.join(dict.fromkeys([*groups, *names]))}")
        chosen += matches
    return list(dict.fromkeys(chosen))


def make_jobs(labels: list[str], wanted: list[str], folder: Path, device: Row, seconds: float) -> list[Job]:
    def job(label: str, name: str, entries: list[str], work: Work) -> Job:
        def start(link: Link) -> None:
            work(Trial(label, entries, folder, device, seconds, link))

        return Job(label, name, entries, start)

    def export(trial: Trial) -> None:
        EXPORTS[trial.label](trial)
        trial.file("exported").touch()

    exports: dict[tuple[str, str], Job] = {}
    jobs: dict[tuple[str, str | None], Job] = {}
    for name, (work, applies, after) in CONTESTANTS.items():
        for label in labels:
            if not (entries := [entry for entry in applies if entry in wanted and label in applies[entry]]):
                continue
            jobs[label, name] = new = job(label, name, entries, work)
            if after == "export" and label in EXPORTS and not (folder / f"{label}.exported").exists():
                new.after = exports.setdefault((label, after), job(label, after, [], export))
            else:
                new.after = jobs.get((label, after))
    return [*exports.values(), *jobs.values()]


def measure(options: argparse.Namespace, results: Row, path: Path, folder: Path) -> bool:
    """Adds to `results`. Tells whether all of Ingot's rows were measured."""
    labels = select(options.cases, SUITE_LABELS)
    wanted = select(options.only, {"own": [entry for entry in ENTRIES if entry not in PEERS], "peers": PEERS})
    if "warm_start" in wanted:
        wanted.append("cold_start")
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, context) as pool:
        device = pool.submit(with_ingot.describe).result()
    if any(run["device"]["name"] != device["name"] for run in results["runs"]):
        raise SystemExit(f"{path} holds the results of another device than {device['name']}")
    date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    results["runs"].append({"date": date, "device": device, "cores": os.cpu_count(), "arguments": sys.argv[1:]})
    start, failed = time.monotonic(), []

    def record(label: str, entry: str, row: Row) -> None:
        results["cases"].setdefault(label, {})[entry] = row | {"run": len(results["runs"]) - 1}
        path.with_suffix(".part").write_text(json.dumps(results, indent=1) + "\n")
        path.with_suffix(".part").rename(path)
        if "failed" in row:
            failed.append(entry)
        if entry in ENTRIES:
            outcome = row.get("failed") or f"{row['ms']:.3f} ms"
            print(f"{time.monotonic() - start:4.0f} s  {label} {entry}: {outcome}", flush=True)

    ready = context.Event()
    context.Process(target=with_pytorch.hold_clocks, args=(ready,), daemon=True).start()
    ready.wait(60)
    jobs = make_jobs(labels, wanted, folder, device, options.seconds)
    left = Scheduler(record, options.jobs, options.job_limit, folder).run(jobs, options.limit)
    if left:
        print("No time was left for", ", ".join(f"{job.label} {job.name}" for job in left))
    return all(entry in PEERS for entry in failed + [entry for job in left for entry in job.entries])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=["*"], help=f"suites ({', '.join(SUITE_LABELS)}) or cases, as resnet18@1 or '*@32'")
    add("--only", nargs="+", default=["*"], help=f"own (Ingot alone), peers, or some of: {', '.join(ENTRIES)}")
    add("--output", type=Path, default=ROOT / "build" / "results", help="the folder for the results")
    add("--files", type=Path, help="keep the exported models and the jobs' logs in this folder, and reuse the models")
    add("--seconds", type=float, default=0.3, help="how long each row is timed")
    add("--jobs", type=int, default=os.cpu_count(), help="how many jobs prepare at once")
    add("--job-limit", type=float, default=300, help="the seconds that one peer may take for one case")
    add("--limit", type=float, default=math.inf, help="stop after this many seconds, and report what there is")
    add("--fp32-peak", type=float, help="the device's TFLOP/s without matrix units, from its data sheet")
    add("--bus-rate", type=float, help="the GB/s that a copy from pinned memory to the device reaches")
    add("--report", nargs="*", type=Path, help="measure nothing; join these results files, and write the report again")
    add("--peers", type=Path, help="a results file from which the report takes the peers' rows that were not measured")
    add("--publish", action="store_true", help="also rewrite the tables, the chart and the results in docs/")
    options = parser.parse_args()

    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {"runs": [], "cases": {}}
    for other in options.report or []:
        results = report.joined(results, json.loads(other.read_text()))
    if options.fp32_peak:
        results["fp32_peak_tflops"] = options.fp32_peak
    if options.bus_rate:
        results["bus_gb_per_second"] = options.bus_rate
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.files or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        complete = options.report is not None or measure(options, results, path, folder)
    if options.peers:
        results = report.joined(report.peers_of(json.loads(options.peers.read_text())), results)
    if not results["runs"]:
        raise SystemExit(f"There are no results in {options.output}")
    print(report.write(results, SUITE_LABELS, options.output))
    if options.publish:
        report.publish(results, SUITE_LABELS, ROOT / "docs" / "performance.md")
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
