"""Vendors' compilers on stand-in devices, which run nothing, and the schedules for small GPUs on devices that do run.

$SUITE names the drivers that setup.sh has unpacked."""

import functools
import json
import os
import sys

import numpy as np
import onnx
import pytest

import seeded
import vendors

pytestmark = pytest.mark.drivers

SUITE = os.environ.get("SUITE", "trixie")
TARGETS = [name for name, target in vendors.TARGETS.items() if SUITE in target.suites]
MOST_SECONDS = 5
pinned_only = pytest.mark.skipif(SUITE != "trixie", reason="does not depend on the suite")


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    """Those of `ingot run` for a seeded model."""

    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        model, inputs = getattr(seeded, name)()
        onnx.save(model, folder / "model.onnx")
        for key, array in inputs.items():
            np.save(folder / f"{key}.npy", array)
        return ["run", folder / "model.onnx", *(f"--input={key}={folder / key}.npy" for key in inputs)]

    return write


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    return tmp_path_factory.mktemp("caches")


def assert_kernels_fit(target, outcome):
    large = [kernel for kernel in outcome.kernels if kernel.name.startswith(("matmul", "attention"))]
    assert outcome.kernels and all(kernel.registers > 0 and kernel.spills >= 0 for kernel in outcome.kernels)
    assert not [kernel[:4] for kernel in large if kernel.spills]
    if vendors.TARGETS[target].driver == "radeon":
        assert not [kernel[:4] for kernel in outcome.kernels if kernel.waves < 2]


@pytest.mark.parametrize("precision", ["model", "fp16"])
@pytest.mark.parametrize("model", ["cnn", "encoder", "prompt", "token"])
@pytest.mark.parametrize("target", TARGETS)
def test_a_model_compiles_and_fits(build, arguments, caches, target, model, precision):
    outcome = vendors.compile_for(target, SUITE, build, caches / target, *arguments(model), "--precision", precision)
    assert outcome.status == 0, outcome.output
    assert_kernels_fit(target, outcome)
    if vendors.TARGETS[target].matrix_units and precision == "fp16" and model != "token":
        assert any(kernel.name.startswith("matmul matrix") for kernel in outcome.kernels)


@pytest.mark.parametrize("target", TARGETS)
def test_8_bit_products_compile_and_fit(build, arguments, caches, target):
    outcome = vendors.compile_for(target, SUITE, build, caches / target, *arguments("bytes_by_bytes"))
    assert outcome.status == 0, outcome.output
    assert_kernels_fit(target, outcome)
    if target in ("rdna2", "tigerlake"):
        assert sum(kernel.name.startswith("matmul dots") for kernel in outcome.kernels) == 2


@pytest.mark.parametrize("target", TARGETS)
def test_the_selftest_compiles_and_fits(build, caches, target):
    outcome = vendors.compile_for(target, SUITE, build, caches / target, "selftest", "--json")
    assert outcome.status == 1, outcome.output
    checks = json.JSONDecoder().raw_decode(outcome.output)[0]["checks"]
    assert len(checks) > 20 and not [check for check in checks if check["message"]]
    assert_kernels_fit(target, outcome)


@pytest.mark.parametrize("precision", ["model", "fp16"])
@pytest.mark.parametrize("target", TARGETS)
def test_resnet50_compiles_quickly_and_alike_from_the_cache(build, arguments, tmp_path, target, precision):
    command = [*arguments("resnet50"), "--precision", precision]
    cold, warm = (vendors.compile_for(target, SUITE, build, tmp_path, *command) for _ in range(2))
    assert cold.status == 0, cold.output
    print(f"{target} {precision}: {cold.compiled} kernels in {cold.seconds:.1f} s, {warm.seconds:.1f} s from the cache")
    assert_kernels_fit(target, cold)
    assert cold.kernels == warm.kernels
    assert cold.compiled <= 1.2 * len(cold.kernels), "many first schedules spilled"
    assert cold.seconds <= MOST_SECONDS or SUITE.endswith("arm64")


@pinned_only
def test_a_profile_has_the_drivers_statistics(build, arguments, caches):
    command = ["rdna2", SUITE, build, caches / "rdna2", "profile", *arguments("token")[1:]]
    table, report = vendors.compile_for(*command), vendors.compile_for(*command, "--json")
    assert "registers spills waves" in table.output
    for row in json.JSONDecoder().raw_decode(report.output)[0]["dispatches"]:
        assert row["registers"] > 0 and row["registers"] in row["statistics"].values() and row["spills"] is not None


@pytest.mark.parametrize("target", [name for name in TARGETS if not SUITE.endswith("arm64")])
def test_an_attention_that_writes_its_cache_fits(build, caches, target):
    program = f"""
import sys
sys.path[:] = {sys.path}
import ingot, seeded
for past in 100, 1000:
    model, inputs = seeded.decoder(1, past)
    ingot.InferenceSession(model.SerializeToString()).run(None, inputs, on_device=True)
"""
    python = os.path.realpath(sys.executable)
    outcome = vendors.compile_for(target, SUITE, build, caches / target, "-c", program, program=python)
    assert outcome.status == 0, outcome.output
    assert any(kernel.name.startswith("attention few appending") for kernel in outcome.kernels)
    assert_kernels_fit(target, outcome)


@pinned_only
def test_pythons_profile_has_them_too(build, caches):
    program = f"""
import sys
sys.path[:] = {sys.path}
import ingot, numpy, tiny
session = ingot.InferenceSession(tiny.data("(float[9] x) => (float[9] y) {{ y = Neg(x) }}"))
(row,) = session.profile({{"x": numpy.ones(9, "float32")}})
assert row.registers == row.statistics["VGPRs"] > 0 and row.spills == 0 and row.waves > 1, row
"""
    python = os.path.realpath(sys.executable)
    outcome = vendors.compile_for("rdna2", SUITE, build, caches / "rdna2", "-c", program, program=python)
    assert outcome.status == 0, outcome.output


@pinned_only
def test_swiftshader_passes_the_selftest(build, tmp_path):
    icd = vendors.libraries(SUITE).parent / "chromium/vk_swiftshader_icd.json"
    result = vendors.run(SUITE, build / "ingot", ["selftest"], {"VK_DRIVER_FILES": icd, "INGOT_CACHE_DIR": tmp_path})
    assert result.returncode == 0 and "SwiftShader" in result.stdout, result.stdout + result.stderr


@pinned_only
@pytest.mark.parametrize("spills", [{}, {"SPILLS": "1"}, {"SPILLS": "shared"}])
def test_schedules_for_few_registers_are_right_and_repeatable(cli, build, tmp_path, spills):
    environment = {"LD_LIBRARY_PATH": str(build / "tests/drivers/cramped"), "INGOT_SCHEDULE": "1"} | spills
    cold, warm = (cli("selftest", "--json", env=environment | {"INGOT_CACHE_DIR": str(tmp_path)}) for _ in range(2))
    assert json.loads(cold.stdout)["checks"] == json.loads(warm.stdout)["checks"]
    assert "switched off" not in cold.stderr
