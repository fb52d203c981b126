"""What a run from Python costs beyond the C call, on a model of one small node. Usage: python_call.py INGOT_COMMAND"""

import json
import statistics
import subprocess
import sys
import tempfile
import timeit

import numpy as np
import onnx

import ingot

RUNS, ROUNDS = 2000, 15
MODEL = '<ir_version: 10, opset_import: ["": 21]> negate (float[16] x) => (float[16] y) { y = Neg(x) }'

with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
    onnx.save(onnx.parser.parse_model(MODEL), file.name)
    session, feed = ingot.InferenceSession(file.name), {"x": np.ones(16, np.float32)}
    command = [sys.argv[1], "bench", file.name, "--json", "--runs", str(RUNS)]
    in_python, in_c = [], []
    for _ in range(ROUNDS):
        in_python.append(1e6 * statistics.median(timeit.repeat(lambda: session.run(None, feed), repeat=RUNS, number=1)))
        in_c.append(1e3 * json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["median_ms"])

# The best round of each is the one that the rest of the machine disturbed least.
python, c = min(in_python), min(in_c)
print(f"{session.device.info.name}: Python {python:.1f} us, C {c:.1f} us, difference {python - c:.1f} us")
