"""torch.compile, and kernels on PyTorch's tensors."""

import importlib.metadata
import logging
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


@pytest.fixture
def parts(monkeypatch):
    """The parts that have been translated for Ingot."""
    from ingot.torch._part import Part

    made, make = [], Part.__init__
    monkeypatch.setattr(Part, "__init__", lambda part, *arguments: made.append(part) or make(part, *arguments))
    return made


@pytest.fixture
def in_eager(caplog):
    """What the back end has said that it leaves to eager."""
    caplog.set_level(logging.INFO, "ingot")
    return lambda: " ".join(record.getMessage() for record in caplog.records if "eager" in record.getMessage())


def assert_same(torch, fast, model, *inputs):
    before = submissions()
    torch.testing.assert_close(fast(*inputs), model(*inputs), rtol=0, atol=1e-4, check_stride=True, equal_nan=True)
    assert submissions() > before


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "shufflenet_v2_x0_5"])
def test_vision_models_run_whole(torch, compiled, parts, in_eager, name):
    import torchvision

    model = torchvision.models.get_model(name).eval()
    with torch.inference_mode():
        assert_same(torch, compiled(model, fullgraph=True), model, torch.randn(1, 3, 64, 64))
    assert (len(parts), in_eager()) == (1, "")


def test_vgg_at_sizes_that_its_pooling_does_not_divide(torch, compiled, parts, in_eager):
    from torchvision.models import vgg

    model = vgg.VGG(vgg.make_layers([4, "M", 4, "M"]), init_weights=False).eval()
    model.classifier = torch.nn.Linear(4 * 7 * 7, 5)
    fast = compiled(model)
    for size in 28, 32, 36, 56, 12:
        assert_same(torch, fast, model, torch.randn(1, 3, size, size))
    assert (len(parts), in_eager()) == (2, "")


@pytest.mark.parametrize("gradients", [False, True], ids=["fused", "spelled"])
def test_changing_shapes_are_translated_once(torch, compiled, parts, in_eager, gradients):
    model = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()

    def flat(x):
        return model(x).reshape(x.shape[0] * x.shape[1], -1), x.shape[1] + 1

    fast = compiled(flat)
    with torch.set_grad_enabled(gradients):
        for length in 5, 9, 17, 6:
            assert_same(torch, fast, flat, torch.randn(2, length, 32))
    assert (len(parts), in_eager()) == (2, "")


@pytest.mark.parametrize("mask", ["src_mask", "src_key_padding_mask"])
def test_masks_of_an_encoder(torch, compiled, in_eager, mask):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 8, activation="gelu", batch_first=True, norm_first=True).eval()

    def model(x):
        return layer(x, **{mask: torch.ones(5, 5).triu(1).bool()})

    with torch.no_grad():
        assert_same(torch, compiled(model), model, torch.randn(5, 5, 16))
    assert not in_eager()


def test_dynamic_from_the_start(torch, compiled, parts, in_eager):
    model = torch.nn.LayerNorm(8)
    fast = compiled(model, dynamic=True)
    for shape in (3, 4, 8), (5, 2, 8), (7, 7, 8):
        assert_same(torch, fast, model, torch.randn(shape))
    assert (len(parts), in_eager()) == (1, "")


def test_numbers_that_change(torch, compiled):
    def model(x, factor, step):
        return (x[1::step] * factor + x.shape[0] // 3) / x.shape[0] ** 0.5, factor + step

    fast = compiled(model, dynamic=True)
    for length, factor, step in (7, 1.5, 2), (12, -3.0, 3), (30, 0.25, 4):
        assert_same(torch, fast, model, torch.randn(length), factor, step)


def test_operators_without_a_form_run_in_eager(torch, compiled, parts, in_eager):
    def model(x):
        y = torch.nn.functional.interpolate(x.sin(), scale_factor=1.5, mode="bicubic", antialias=True)
        z = torch.fft.rfft(y.cos().transpose(1, 3)).abs()
        return (z + 1)[z > 0.5].sum().tanh(), y[:, 1:], z.permute(3, 1, 2, 0) * 2

    fast = compiled(model)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for size in 6, 7, 11:
            assert_same(torch, fast, model, torch.randn(2, 3, size, size))
    assert "bicubic2d_aa" in in_eager() and "_fft_r2c" in in_eager() and "aten.cos" not in in_eager()


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_scales_that_sizes_do_not_follow(torch, compiled, mode):
    def model(x):
        return [
            torch.nn.functional.interpolate(x.tanh(), scale_factor=scale, mode=mode) for scale in (1.1, 2.1, 0.7, 2)
        ]

    fast = compiled(model)
    for shape in (9, 9), (10, 31), (7, 70), (23, 12):
        assert_same(torch, fast, model, torch.randn(1, 2, *shape))


def test_a_node_that_ingot_refuses_runs_in_eager(torch, compiled, in_eager, monkeypatch):
    from ingot.torch import OPERATORS

    def four_spatial_axes(g, x):
        return g.reshape(g.MaxPool(g.reshape(x, [1, 1, 1, 1, 1, -1]), kernel_shape=[1] * 4), x.shape)

    monkeypatch.setitem(OPERATORS, "tan.default", four_spatial_axes)
    linear = torch.nn.Linear(4, 4)

    def model(x):
        y = linear(x)
        return linear(y.T.tan().T).max(1)[0] + x.shape[0] // 2, y

    fast = compiled(model, dynamic=True)
    for rows in 3, 6:
        assert_same(torch, fast, model, torch.rand(rows, 4) / 4)
    assert in_eager().count("refused: MaxPool node 'tan'") == 1


def test_errors_are_pytorchs_own(torch, compiled):
    model = torch.nn.Embedding(4, 3)
    fast = compiled(model)
    for index in 4, -1:
        with pytest.raises(IndexError):
            fast(torch.tensor([0, index]))
    assert_same(torch, fast, model, torch.tensor([0, 3]))
    with pytest.raises(ingot.InvalidArgument, match="precision"):
        compiled(torch.nn.Tanh(), options={"precision": "fp7"})(torch.ones(2))


def test_views_and_strides_are_eagers(torch, compiled):
    def model(x):
        y = x.relu()
        return y, y[:, 1], x[0]

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_same(torch, compiled(model), model, x)
    y, of_y, of_x = compiled(model)(x)
    y.fill_(7), x.fill_(8)
    assert (of_y == 7).all() and (of_x == 8).all()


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


def test_results_can_be_written_while_gradients_are_on(torch, compiled):
    linear, x = torch.nn.Linear(4, 4), torch.ones(4)
    first, _ = compiled(lambda x: linear(x).chunk(2))(x)
    torch.testing.assert_close(first.add_(1), linear(x)[:2] + 1)


def test_box_overlap_example(torch, root):
    import torchvision

    runpy.run_path(root / "examples/python/torch_box_iou.py")
    boxes = torch.rand(70, 2, 2).cumsum(1).flatten(1)
    torch.testing.assert_close(torch.ops.example.box_iou(boxes, boxes[::3]), torchvision.ops.box_iou(boxes, boxes[::3]))


def test_exchange(torch):
    x = torch.randn(3, 4, requires_grad=True).T
    assert torch.equal(torch.from_dlpack(ingot.Tensor(x)), x)
    assert ingot.Tensor(x.bfloat16()).numpy().astype("f4").tolist() == x.bfloat16().tolist()
