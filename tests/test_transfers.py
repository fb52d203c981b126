"""Large host tensors: inputs cross in pieces, and outputs stay in the pinned memory that the device wrote."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import ingot
import tiny

MODEL = tiny.data("(float[n] x) => (float[n] y) { y = Neg(x) }")
MIB = 1 << 20


def negated(session, x):
    return session.run(None, {"x": x})[0]


@pytest.mark.parametrize("schedule", [0, 7])
def test_every_byte_of_a_large_input_arrives(schedule, monkeypatch):
    monkeypatch.setenv("INGOT_SCHEDULE", str(schedule))
    session = ingot.InferenceSession(tiny.data("(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }"))
    for count in MIB, MIB + 1, 3 * MIB - 7, MIB + 1:
        a, b = np.random.default_rng(count).random((2, count), np.float32)
        np.testing.assert_array_equal(session.run(None, {"a": a, "b": b})[0], a - b)


def test_kept_outputs_pin_a_bounded_amount_and_outlive_the_device():
    device = ingot.Device(memory_budget=160 * MIB)
    session, x = ingot.InferenceSession(MODEL, device=device), np.arange(MIB // 4, dtype=np.float32)
    negated(session, x)
    idle = device.statistics().bytes_in_use
    kept = [negated(session, x + i) for i in range(200)]
    assert 5 * MIB < device.statistics().bytes_in_use - idle < 13 * MIB
    del session, device
    gc.collect()
    for i, y in enumerate(kept):
        y += i
        np.testing.assert_array_equal(y, -x)


def test_a_released_output_gives_its_memory_to_the_next():
    device = ingot.Device()
    session, x = ingot.InferenceSession(MODEL, device=device), np.ones(MIB, np.float32)
    assert len({negated(session, x).ctypes.data for _ in range(8)}) <= 2
    del session
    gc.collect()
    assert device.statistics().bytes_in_use == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system has no fork")
def test_a_forked_child_has_its_own_outputs(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    program = """
import os, sys, numpy as np, ingot
session, x = ingot.InferenceSession(sys.argv[1]), np.arange(1 << 20, dtype="f")
[y], [z], (wait, go) = session.run(None, {"x": x}), session.run(None, {"x": x}), os.pipe()
if not os.fork():
    os.read(wait, 1)
    is_right, z[:] = (y == -x).all(), 0
    del y, z
    os._exit(not is_right)
del y
session.run(None, {"x": x + 1})
os.write(go, b".")
assert os.wait()[1] == 0 and (z == -x).all()
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "model.onnx"], check=True, timeout=120)
