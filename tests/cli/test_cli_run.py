"""`ingot run`: names, output files and classes."""

import json
import os
import resource
import select
import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from PIL import Image

import tiny

SUBTRACT = "(float[n] a, float[n] b) => (float[n] d, float[n] m) { d = Sub(a, b) m = Neg(a) }"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.float32([1, 4, 2]))
    np.save("k=v.npy", np.float32([1, 1, 5]))


def test_named_inputs_and_chosen_output(cli, tmp_path):
    model = tiny.save(tmp_path, SUBTRACT)
    result = cli(
        "run", model, "--input", "b=k=v.npy", "--input=a=a.npy", "--output", "d", "--output-dir", "p/q", "--json"
    )
    assert json.loads(result.stdout)["outputs"] == [{"name": "d", "type": "float32", "shape": [3], "file": "p/q/d.npy"}]
    assert [path.name for path in (tmp_path / "p/q").iterdir()] == ["d.npy"]
    assert np.load("p/q/d.npy").tolist() == [0, 3, -3]


def test_file_with_an_equals_sign(cli, tmp_path):
    cli("run", tiny.save(tmp_path, tiny.identity("float[3]")), "--input", "k=v.npy", "--output-dir", ".")
    assert np.load("y.npy").tolist() == [1, 1, 5]


def test_sequences(cli, tmp_path):
    model = tiny.save(tmp_path, tiny.identity("seq(float[3])"))
    cli("run", model, "--input", "a.npy", "--input", "k=v.npy", "--output-dir", ".")
    assert [np.load(f"y[{i}].npy").tolist() for i in (0, 1)] == [[1, 4, 2], [1, 1, 5]]


@pytest.mark.parametrize(
    ("inputs", "status", "cause"),
    [
        (["a=a.npy"], 1, '"b" is missing'),
        (["a=a.npy", "c=a.npy"], 1, 'no input "c"; it has "a", "b"'),
        (["a=a.npy", "b=none.npy"], 1, "none.npy: No such file"),
        (["a=a.npy", "b=."], 1, "Is a directory"),
        (["a.npy"], 2, "put NAME= in front"),
        (["a=a.npy", "a=a.npy"], 2, "given twice"),
    ],
)
def test_wrong_inputs(cli, tmp_path, inputs, status, cause):
    assert cause in cli("run", tiny.save(tmp_path, SUBTRACT), *(f"--input={i}" for i in inputs), status=status).stderr


def test_names_that_the_file_system_confuses_stay_apart(cli, tmp_path):
    """A link stands in for a file system that ignores case."""
    tiny.save(tmp_path, "(float[3] x) => (float[3] y, float[3] Y) { y = Identity(x) Y = Neg(x) }")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "Y.npy").symlink_to("y.npy")
    result = cli("run", "model.onnx", "--input", "a.npy", "--output-dir", "out", "--json")
    assert [output["file"] for output in json.loads(result.stdout)["outputs"]] == ["out/y.npy", "out/Y%~1.npy"]


def test_output_names_stay_in_the_folder_and_apart(cli, tmp_path):
    names = ["../up", f"{tmp_path}/root", "..", "a/b", "a_b", "a%2Fb", 'q"\\\n\x1b', "é" * 300, "é" * 301, "ünï:0"]
    model = tiny.model(tiny.identity("float[3]"))
    del model.graph.node[:], model.graph.output[:]
    for i, name in enumerate(names):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(i), f"c{i}"))
        model.graph.node.append(onnx.helper.make_node("Add", ["x", f"c{i}"], [name]))
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [3]))
    onnx.save(model, "model.onnx")
    outputs = json.loads(cli("run", "model.onnx", "--input", "a.npy", "--output-dir", "out", "--json").stdout)[
        "outputs"
    ]
    assert [output["name"] for output in outputs] == names
    assert [np.load(output["file"])[0] for output in outputs] == list(range(1, len(names) + 1))
    assert {path.name for path in tmp_path.iterdir()} == {"a.npy", "k=v.npy", "model.onnx", "out"}
    assert {unquote(path.stem) for path in (tmp_path / "out").iterdir()} > {n for n in names if len(n) < 200}


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_failed_write_keeps_the_old_file(build, tmp_path):
    np.save("large.npy", np.ones(1 << 20, np.float32))
    (out := tmp_path / "out").mkdir()
    os.mkfifo(out / "d.npy")
    (out / "m.npy").write_text("old")
    options = ["--input=a=large.npy", "--input=b=large.npy", "--output-dir=out"]
    with subprocess.Popen(
        [build / "ingot", "run", tiny.save(tmp_path, SUBTRACT), *options], stderr=subprocess.PIPE
    ) as run:
        # The pipe holds the command back, so that the limit comes after the run: it would break lavapipe too.
        with open(os.open(out / "d.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
            assert select.select([pipe], [], [], 60)[0]
            os.set_blocking(pipe.fileno(), True)
            resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
            pipe.read()
        assert b"cannot write out/m.npy: File too large" in run.stderr.read()
    assert run.returncode == 1
    assert sorted(os.listdir(out)) == ["d.npy", "m.npy"]
    assert (out / "m.npy").read_text() == "old"


@pytest.mark.parametrize("port", ["float[1, 3, h, w]", "uint8[h, w, 3]"])
def test_png_output(cli, tmp_path, port):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    Image.fromarray(pixels).save("in.png")
    cli("run", tiny.save(tmp_path, tiny.identity(port)), "--input", "in.png", "--output-dir", ".", "--png")
    np.testing.assert_array_equal(Image.open("y.png"), pixels)


@pytest.mark.parametrize(
    "labels", ["ant\nbée\ncat\n", "ant\nbée\ncat", "\ufeffant\r\nbée\r\ncat\r\n\r\n", "ant \rbée\t\rcat\r"]
)
@pytest.mark.parametrize("op", ["Identity", "Softmax"])
def test_top_classes(cli, tmp_path, labels, op):
    (tmp_path / "labels").write_bytes(labels.encode())
    model = tiny.save(tmp_path, f"(float[3] x) => (float[3] y) {{ y = {op}(x) }}")
    result = cli("run", model, "--input", "a.npy", "--top", 9, "--labels", "labels")
    assert result.stdout.splitlines() == [" 84.38%      1  bée", " 11.42%      2  cat", "  4.20%      0  ant"]


def test_top_classes_of_a_batch(cli, tmp_path):
    np.save("batch.npy", np.float32([[0, 3, 1], [np.nan, -1, 2]]).reshape(2, 3, 1, 1))
    model = tiny.save(tmp_path, tiny.identity("float[2, 3, 1, 1]"))
    top = json.loads(cli("run", model, "--input", "batch.npy", "--top", 2, "--json").stdout)["top"]
    assert [[(c["index"], c["score"]) for c in row] for row in top] == [[(1, 3), (2, 1)], [(2, 2), (1, -1)]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_labels_with_a_byte_order_mark(cli, tmp_path, encoding):
    (tmp_path / "labels").write_bytes("\ufeff蟻\r\nbée\r\n\ufeff🐈 cat\r\n".encode(encoding))
    model = tiny.save(tmp_path, tiny.identity("float[3]"))
    [top] = json.loads(cli("run", model, "--input", "a.npy", "--labels", "labels", "--json").stdout)["top"]
    assert [entry["label"] for entry in top] == ["bée", "🐈 cat", "蟻"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (b"a\nb\n", "2 labels"),
        ("a\nb\nc".encode("utf-16-le"), "UTF-16 without"),
        ("a\r\nbée\r\nc".encode("cp1252"), "not UTF-8 text: line 2 has the byte 0xe9"),
        ("a\nb\n猫".encode("shift-jis"), "not UTF-8 text: line 3"),
        ("a\nb\né".encode("utf-8-sig")[:-1], "not UTF-8 text: line 3"),
        ("a\nb\nc".encode("utf-16")[:-1], "UTF-16, and ends within"),
        ("a\nb\n🐈".encode("utf-16")[:-2], "UTF-16, and has no valid character at byte 10"),
        ("a\nb\n".encode("utf-32") + b"\0\0\x11\0", "UTF-32, and has no valid character"),
    ],
)
def test_wrong_labels(cli, tmp_path, labels, cause):
    (tmp_path / "labels").write_bytes(labels)
    model = tiny.save(tmp_path, tiny.identity("float[3]"))
    assert cause in cli("run", model, "--input", "a.npy", "--labels", "labels", status=1).stderr
