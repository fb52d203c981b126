"""One of the suite's models in both runtimes, and inputs for them."""

import numpy as np
import onnx
import onnxruntime
import skimage

import ingot
import zoo
from graphs import assert_agree

PRECISIONS = ["model", "fp16"]


def oracle(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options)


class Pair:
    """Ingot gets a device of its own, so that the device's statistics are this model's."""

    def __init__(self, name, precision="model"):
        self.path, self.precision, self.device = zoo.file(name), precision, ingot.Device()
        self.ours = ingot.InferenceSession(self.path, device=self.device, precision=precision)
        self.theirs = oracle(self.path)

    def check(self, feed):
        """Asserts that the two agree, and gives Ingot's outputs."""
        results = self.ours.run(None, feed)
        assert_agree(results, self.theirs.run(None, feed), self.precision)
        assert self.ours.statistics().precision == self.precision
        return results

    def check_in_stages(self, feed, cuts):
        """For models that magnify rounding: ONNX Runtime goes on from Ingot's values at the names `cuts`.

        Asserts that the outputs then agree, and gives both runtimes' values at the cuts.
        """
        outputs = [port.name for port in self.ours.get_outputs()]
        ours = self.ours.run(outputs + cuts, feed)
        given = dict(zip(cuts, ours[len(outputs) :], strict=True))
        model = onnx.load(self.path)
        for node in model.graph.node:
            node.output[:] = [f"{name} of the oracle" if name in given else name for name in node.output]
        for name, value in given.items():
            kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, None))
            model.graph.output.append(onnx.ValueInfoProto(name=f"{name} of the oracle"))
        theirs = oracle(model.SerializeToString()).run(None, feed | given)
        assert_agree(ours[: len(outputs)], theirs[: len(outputs)], self.precision)
        return ours[len(outputs) :], theirs[len(outputs) :]


def resized(image, height, width):
    """Channels first, from 0 to 1."""
    colour = image if image.ndim == 3 else skimage.color.gray2rgb(image)
    return skimage.transform.resize(colour, (height, width)).transpose(2, 0, 1).astype(np.float32)


def photographs(batch, height=224, width=224):
    """A cup of coffee, a cat and an astronaut, scaled as for ImageNet."""
    images = [skimage.data.coffee(), skimage.data.chelsea(), skimage.data.astronaut()]
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return {"image": np.stack([(resized(image, height, width) - mean) / deviation for image in images[:batch]])}


def sentences(batch, length):
    """Common words between BERT's start and end marks. All rows but the first are padded."""
    random = np.random.default_rng(length)
    ids = random.integers(1996, 3000, (batch, length))
    ends = np.append(length - 1, random.integers(1, length, batch - 1))
    ids[:, 0], ids[np.arange(batch), ends] = 101, 102
    mask = (np.arange(length) <= ends[:, None]).astype(np.int64)
    return dict(zip(zoo.TEXT_INPUTS, [ids * mask, mask, np.zeros_like(ids)], strict=True))
