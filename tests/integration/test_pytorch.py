"""torch.compile, and kernels on PyTorch's tensors."""

import importlib.metadata
import runpy
import tomllib

import pytest

import ingot

pytestmark = pytest.mark.integration


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    return torch


@pytest.fixture
def compiled(torch, root):
    """torch.compile with the backend that the distribution's entry point names."""
    group = "torch_dynamo_backends"
    value = tomllib.loads((root / "pyproject.toml").read_text())["project"]["entry-points"][group]["ingot"]
    backend = importlib.metadata.EntryPoint("ingot", value, group).load()
    return lambda model, **options: torch.compile(model, backend=backend, **options)


def submissions():
    return ingot.Tensor.empty([]).device.statistics().submissions


def test_resnet(torch, compiled):
    import torchvision

    model, x = torchvision.models.resnet18().eval(), torch.randn(1, 3, 64, 64)
    with torch.inference_mode():
        before = submissions()
        torch.testing.assert_close(compiled(model, fullgraph=True)(x), model(x), rtol=0, atol=1e-4)
    assert submissions() > before


def test_changing_shapes_are_exported_once(torch, compiled, monkeypatch):
    exports, export = [], torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", lambda *args, **options: exports.append(1) or export(*args, **options))
    model = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    fast = compiled(lambda x: (model(x).reshape(x.shape[0] * x.shape[1], -1), x.shape[1] + 1))
    for length in 5, 9, 17, 6:
        x = torch.randn(2, length, 32)
        y, number = fast(x)
        torch.testing.assert_close(y, model(x).flatten(0, 1), rtol=0, atol=1e-4)
        assert number == length + 1
    assert len(exports) == 2


def test_weights_that_change_and_modules_that_share_a_graph(torch, compiled):
    models, x = [torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()) for _ in range(2)], torch.randn(3, 8)
    fast = compiled(lambda model, x: model(x))
    with torch.no_grad():
        for change in lambda w: w, lambda w: w[1, 1].add_(1), lambda w: w.data[2, 1].add_(2):
            change(models[0][0].weight)
            for model in models:
                torch.testing.assert_close(fast(model, x), model(x))


def test_writes_and_graph_breaks(torch, compiled):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total += x.mul_(2)
            return self.total.bfloat16() + 1 if self.total.sum() > 10 else self.total > 0

    model, reference = Counter(), Counter()
    fast, x, y = compiled(model), torch.ones(3), torch.ones(3)
    for _ in range(3):
        torch.testing.assert_close((fast(x), x, model.total), (reference(y), y, reference.total))


def test_no_backward_pass(torch, compiled):
    with pytest.raises(NotImplementedError, match="inference only"):
        compiled(torch.nn.Linear(4, 4), options={"precision": "fp16"})(torch.ones(4)).sum().backward()


def test_box_overlap_example(torch, root):
    import torchvision

    runpy.run_path(root / "examples/python/torch_box_iou.py")
    boxes = torch.rand(70, 2, 2).cumsum(1).flatten(1)
    torch.testing.assert_close(torch.ops.example.box_iou(boxes, boxes[::3]), torchvision.ops.box_iou(boxes, boxes[::3]))


def test_exchange(torch):
    x = torch.randn(3, 4, requires_grad=True).T
    assert torch.equal(torch.from_dlpack(ingot.Tensor(x)), x)
    assert ingot.Tensor(x.bfloat16()).numpy().astype("f4").tolist() == x.bfloat16().tolist()
