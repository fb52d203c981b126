"""The examples with real models."""

import sys


def test_classify(shell, root, demo):
    files = [demo / name for name in ("resnet18.onnx", "labels.txt", "coffee.png")]
    assert shell(sys.executable, root / "examples/python/classify.py", *files).split()[1] == "espresso"


def test_search(shell, root):
    assert (
        shell(sys.executable, root / "examples/python/search.py", "What should I feed my cat?").split()[1] == "Kittens"
    )


def test_generate(shell, root, tmp_path):
    shell(sys.executable, root / "scripts/gpt2.py", tmp_path / "gpt2.onnx")
    text = shell(
        sys.executable, root / "examples/python/generate.py", tmp_path / "gpt2.onnx", "The best thing about the sea is"
    )
    (tmp_path / "gpt2.onnx").unlink()
    assert text.startswith("The best thing about the sea is that it's not a place where you can go")
