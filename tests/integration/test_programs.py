"""Programs that were written for ONNX Runtime, with only the module swapped; and Ray."""

import json
import re
import shutil
import sys
from importlib.resources import files

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

pytestmark = pytest.mark.integration

OCR = """
import json, pathlib, rapidocr
folder = pathlib.Path(rapidocr.__file__).with_name("models")
models = {f"{stage}.model_path": str(next(folder.glob(f"*_{stage.lower()}_*.onnx"))) for stage in ("Det", "Cls", "Rec")}
result = rapidocr.RapidOCR(params=models)(sys.argv[1])
print(json.dumps([result.txts, result.scores, result.boxes.tolist()]))
"""

SPEECH = """
import json, piper
voice = piper.PiperVoice.load(*sys.argv[1:])
[chunk] = voice.synthesize("An ingot is a bar of metal.", piper.SynthesisConfig(noise_scale=0, noise_w_scale=0))
print(json.dumps(chunk.audio_float_array.tolist()))
"""


@pytest.fixture
def with_both(shell):
    def run(program, *arguments):
        swap = "import sys, ingot\nsys.modules['onnxruntime'] = ingot\n"
        proof = "assert ingot.Tensor(0.0).device.statistics().kernels_created > 10"
        scripts = swap + program + proof, "import sys\n" + program
        return [json.loads(shell(sys.executable, "-c", script, *arguments)) for script in scripts]

    return run


def test_rapidocr(with_both):
    ours, theirs = with_both(OCR, files("skimage") / "data" / "page.png")
    assert ours[0] == theirs[0]
    assert "segmentation" in ours[0][0]
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-3)
    assert ours[2] == theirs[2]


def test_piper(with_both):
    path = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ours, theirs = with_both(
        SPEECH, *(hf_hub_download("rhasspy/piper-voices", name) for name in (path, f"{path}.json"))
    )
    assert len(ours) > 20000
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_ray(shell, root, demo, tmp_path):
    for name in "coffee.png", "chelsea.png":
        shutil.copy(files("skimage") / "data" / name, tmp_path)
    # These keep Ray on the loopback address. Without a cluster's file, it would ask the clouds' metadata services.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    local = {
        "HOME": tmp_path,
        "RAY_ADDRESS": "local",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
        "RAY_USAGE_STATS_ENABLED": 0,
    }
    script = root / "examples/python/ray_batches.py"
    printed = shell(sys.executable, script, demo / "resnet18.onnx", demo / "labels.txt", tmp_path, env=local)
    assert "coffee.png: espresso" in printed
    assert re.search("chelsea.png: (tabby|.* cat)", printed)
