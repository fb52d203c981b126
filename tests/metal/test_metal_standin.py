"""The stand-in has teeth: with one of the back end's calls taken away or changed, a suite fails on it."""

import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.metal, pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has no stand-in")]


@pytest.mark.parametrize(
    "variable, value, test, message",
    [
        ("STANDIN_IGNORE", "useResources:count:usage:", "device shapes_fold_*", "page fault"),
        ("STANDIN_SWAP", "1", "metal msl_runs_*", "word 0 is 0, not 7"),
        ("STANDIN_IGNORE", "setTexture:atIndex:", "device every_kind_of_argument_*", "texture 0 is not bound"),
        ("STANDIN_IGNORE", "memoryBarrierWithScope:", "metal launches_in_one_*", "word 0 is 7, not 5"),
        ("STANDIN_IGNORE", "endEncoding", "device every_kind_of_argument_*", "stand-in: a command buffer"),
        ("STANDIN_IGNORE", "setFastMathEnabled:", "device strict_floats_*", "isnan"),
        ("STANDIN_IGNORE", "setUsage:", "device kernels_read_*", "lacks the usage"),
    ],
)
def test_a_broken_back_end_fails(build, tmp_path, variable, value, test, message):
    # With the optional features off, there is no check of known answers to fail first.
    disabled = "float16,narrow_storage,subgroups"
    settings = {
        "INGOT_DEVICE": "metal",
        "INGOT_CACHE_DIR": tmp_path,
        "INGOT_DISABLE": disabled,
    }
    suite, pattern = test.split()
    command = [build / "tests" / suite / f"test_{suite}", pattern]
    subprocess.run(command, env=os.environ | settings, check=True, capture_output=True)
    result = subprocess.run(command, env=os.environ | settings | {variable: value}, capture_output=True, text=True)
    assert result.returncode
    assert message in result.stdout + result.stderr
