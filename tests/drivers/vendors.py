"""Runs the ingot command on the drivers that setup.sh unpacks, each with Debian's own C library."""

import os
import resource
import subprocess
from pathlib import Path
from typing import NamedTuple

DRIVERS = Path(__file__).resolve().parents[2] / ".deps" / "drivers"


class Target(NamedTuple):
    driver: str
    shim: str
    variable: str
    device: str
    suites: tuple[str, ...] = ("trixie", "sid")
    matrix_units: bool = False


def radv(device, **more):
    return Target("radeon", "amdgpu", "AMDGPU_GPU_ID", device, **more)


def anv(device, **more):
    return Target("intel", "intel", "INTEL_STUB_GPU_PLATFORM", device, **more)


def turnip(device):
    return Target("freedreno", "freedreno", "FD_GPU_ID", device, ("sid",))


TARGETS = {
    "polaris": radv("polaris10"),
    "rdna2": radv("navi21"),
    "rdna3": radv("navi31", matrix_units=True),
    "rdna4": radv("gfx1201", suites=("sid",), matrix_units=True),
    "tigerlake": anv("tgl"),
    "alchemist": anv("dg2"),
    "battlemage": anv("bmg", matrix_units=True),
    "adreno660": turnip("660"),
    "adreno750": turnip("750"),
    "mali": Target("panfrost", "panfrost", "PAN_GPU_ID", "a867", ("sid-arm64",)),
}


class Kernel(NamedTuple):
    name: str
    registers: int
    spills: int
    waves: int
    statistics: str


class Outcome(NamedTuple):
    status: int
    output: str
    kernels: list[Kernel]  # those that were used
    compiled: int
    seconds: float  # of CPU time in glslang and the driver


def libraries(suite):
    return DRIVERS / suite / "root/usr/lib" / ("aarch64-linux-gnu" if suite.endswith("arm64") else "x86_64-linux-gnu")


def run(suite, program, arguments, environment, first=(), preload=()):
    folder = libraries(suite)
    emulator = ["qemu-aarch64"] if suite.endswith("arm64") else []
    command = [*emulator, next(folder.glob("ld-linux-*")), "--library-path", ":".join(map(str, [*first, folder]))]
    command += ["--preload", ":".join(map(str, preload))] if preload else []

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 6 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (600, 600))

    environment = os.environ | {"VK_INSTANCE_LAYERS": "", "MESA_SHADER_CACHE_DISABLE": "true"} | environment
    command += [program, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, preexec_fn=limit)


def compile_for(name, suite, build, cache, *arguments, program=None):
    target, folder = TARGETS[name], libraries(suite)
    environment = {
        "VK_DRIVER_FILES": next(folder.parents[1].glob(f"share/vulkan/icd.d/{target.driver}_icd*.json")),
        "INGOT_CACHE_DIR": cache,
        target.variable: target.device,
    }
    shim = libraries("trixie" if target.shim == "intel" else suite) / f"lib{target.shim}_noop_drm_shim.so"
    # Python's own search path may hold another libdrm.
    preload = [shim, *(folder.glob("libdrm*.so.?") if program else [])]
    result = run(suite, program or build / "ingot", arguments, environment, [build / "tests/drivers/standin"], preload)
    lines = [line.split("\t") for line in result.stderr.splitlines()]
    kernels = {Kernel(row[1], *map(int, row[2:5]), row[5]): None for row in lines if row[0] == "kernel"}
    batches = [row for row in lines if row[0] == "compiled"]
    output = result.stdout + "\n".join("\t".join(row) for row in lines if row[0] not in ("kernel", "compiled"))
    compiled, seconds = sum(int(row[1]) for row in batches), sum(float(row[2]) for row in batches)
    return Outcome(result.returncode, output, list(kernels), compiled, seconds)
