"""Small models in ONNX's text form."""

import onnx


def model(graph, opset=21, **weights):
    """`graph` is like "(float[2] x) => (float[2] y) { y = Neg(x) }"."""
    result = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": {opset}, "my": 1]> tiny {graph}')
    result.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return result


def data(graph, opset=21, **weights):
    return model(graph, opset, **weights).SerializeToString()


def identity(port):
    return f"({port} x) => ({port} y) {{ y = Identity(x) }}"


def save(folder, graph, opset=21, **weights):
    path = folder / "model.onnx"
    path.write_bytes(data(graph, opset, **weights))
    return path
