"""Files as users have them, and files that are no good."""

import os
import re
import resource
import time

import ml_dtypes
import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import helper, numpy_helper

import ingot
import tiny
from node_tests import run_ingot
from oracle import real, whole

ADD = "(float[3000] x) => (float[3000] y) { y = Add(x, w) }"
X, W = real(3000), real(3000, seed=1)


def load(model, **options):
    return ingot.InferenceSession(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, **options)


def assert_adds(session, weights=W):
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X + weights)


def test_the_declared_fields_are_onnxs(root):
    known = {"Model": onnx.ModelProto.DESCRIPTOR}
    text = (root / "src/onnx/onnx.proto").read_text()
    messages = dict(re.findall(r"message (\w+) \{(.*?)\}", text, re.DOTALL))
    pending, checked = list(known), set()
    while pending:
        checked.add(message := pending.pop())
        for label, kind, name, number in re.findall(r"(optional|repeated) (\w+) (\w+) = (\d+)", messages[message]):
            field = known[message].fields_by_name[name]
            assert (field.number, field.is_repeated) == (int(number), label == "repeated"), name
            if kind in messages and kind not in known:
                known[kind] = field.message_type
                pending.append(kind)
            elif kind not in messages:
                same_wire = {"int32": ["ENUM"], "string": ["BYTES"]}.get(kind, [])
                assert field.type in [getattr(FieldDescriptor, f"TYPE_{t}") for t in [kind.upper(), *same_wire]], name
    assert checked == set(messages)


TYPES = [
    "float32",
    "float64",
    "float16",
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
]
TYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float4_e2m1fn]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("count", [5, 20001])
def test_weights_in_typed_fields(dtype, count):
    values = whole(0, 4, count).astype(dtype)
    model = tiny.model("() => (float[N] y) { y = Cast<to = 1>(w) }", 25)
    model.graph.initializer.append(
        helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [count], values)
    )
    assert not model.graph.initializer[0].raw_data
    np.testing.assert_array_equal(load(model).run(None, {})[0], values.astype(np.float32))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    model = tiny.model("() => (float[2, 3] y) { y = Neg(w) }")
    parts = numpy_helper.from_array(np.float32([7, 8]), "w"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    np.testing.assert_array_equal(load(model).run(None, {})[0], [[0, -7, 0], [0, 0, -8]])


def test_an_initialiser_that_is_an_input_is_a_default():
    session = load(tiny.model("(float[3000] w, float[3000] x) => (float[3000] y) { y = Add(x, w) }", w=W))
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert_adds(session)
    np.testing.assert_array_equal(session.run(None, {"x": X, "w": X})[0], X + X)


def test_the_last_of_a_repeated_initialiser_counts():
    model = tiny.model(ADD, w=X)
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    assert_adds(load(model))


def test_nodes_out_of_order_and_names_of_any_kind():
    odd = '*/ "; }\n#error ../ %s %n é'
    nodes = [
        helper.make_node("Add", [odd, "w"], ["y"], odd),
        helper.make_node("Identity", ["x"], [odd], domain="ai.onnx"),
    ]
    model = tiny.model(ADD, w=W)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    assert_adds(load(model))


def test_outputs_that_are_inputs_weights_or_repeated():
    model = tiny.data("(float[3000] x) => (float[3000] x, float[3000] w, float[3000] x) {}", w=W)
    np.testing.assert_array_equal(run_ingot(model, {"x": X}), [X, W, X])


def test_all_unsupported_operators_are_listed_at_once():
    graph = """(bool c, string[1] s) => (string[1] y) {
        t = StringConcat(s, s)
        y = If(c) <then_branch = a() => (string[1] u) { u = my.Odd(t) },
                   else_branch = b() => (string[1] v) { v = my.Odd(s) }>
    }"""
    with pytest.raises(ingot.Unsupported, match=r"not supported: StringConcat, my\.Odd$"):
        load(tiny.model(graph))


def nested(depth):
    """Serialised by hand, since protobuf's own library would refuse."""

    def field(number, payload):
        size, prefix = len(payload), [number << 3 | 2]
        while size >= 128:
            prefix.append(size & 127 | 128)
            size >>= 7
        return bytes([*prefix, size]) + payload

    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return field(7, graph) + field(8, b"\x10\x15")


def with_weight(**fields):
    model = tiny.model(ADD)
    model.graph.initializer.add(name="w", **{"data_type": 1} | fields)
    return model.SerializeToString()


def doubling(depth):
    """Each function calls the one before it twice."""
    head = '<domain: "my", opset_import: ["": 21, "my": 1]>'
    functions = [f"{head} F{i + 1}(x) => (y) {{ t = my.F{i}(x) y = my.F{i}(t) }}" for i in range(depth)]
    return f"{head} F0(x) => (y) {{ y = Identity(x) }}" + "".join(functions)


def unary(body, functions=""):
    return tiny.data(f"(float[3000] x) => (float[3000] y) {{ {body} }} {functions}")


BAD = {
    "empty": b"",
    "truncated": tiny.data(ADD, w=W)[:-100],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "HTML page": b"\xef\xbb\xbf\n\n<!DOCTYPE html><html></html>",
    "PyTorch checkpoint": b"PK\x03\x04" + bytes(26) + b"archive/data.pkl",
    "safetensors": b'\x10\0\0\0\0\0\0\0{"w":{"dtype":1}}',
    "cycle": unary("a = Neg(b) b = Neg(a) y = Add(a, x)"),
    "'ghost' is used": unary("y = Add(x, ghost)"),
    "'y' is defined twice": unary("y = Neg(x) y = Abs(x)"),
    "calls itself": unary("y = my.F(x)", '<domain: "my", opset_import: ["my": 1]> F(x) => (y) { y = my.F(x) }'),
    "steps, which is the limit": unary("y = my.F40(x)", doubling(40)),
    "nest over 64 deep": nested(3000),
    "names no opset": tiny.data(ADD, w=W).partition(b"\x42\x04\x0a\x00")[0],
    "opset 99": tiny.data(ADD, 99, w=W),
    "string type": tiny.data(tiny.identity("string[1]")),
    "holds 8 bytes": with_weight(dims=[3000], raw_data=bytes(8)),
    "negative size": with_weight(dims=[-1]),
    "elements or more": with_weight(dims=[2**32, 2**32]),
    "13 axes": with_weight(dims=[1] * 13),
    r"2\^48 elements": unary("s = Constant<value_ints = [1000000000, 1000000000]>() y = ConstantOfShape(s)"),
    "far more memory": b"\x3a\x80\xad\xe2\x04" + b"\x0a\x00" * 5_000_000,
    "the input B is missing": unary("y = Add(x)"),
    "'axis' must be an integer": unary('y = Softmax<axis = "last">(x)'),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_quickly_with_its_cause(cause):
    start = time.process_time()
    with pytest.raises((ingot.InvalidModel, ingot.Unsupported), match=cause):
        run_ingot(BAD[cause], {"x": X})
    assert time.process_time() - start < 5


def test_load_time_is_linear():
    """In user time: the allocator keeps a small load's pages for the next one, and not a large one's."""

    def seconds(count):
        model = tiny.model(f"(float[1] t0) => (float[1] t{count}) {{}}")
        for i in reversed(range(count)):
            model.graph.node.add(op_type="Neg", input=[f"t{i}"], output=[f"t{i + 1}"])
        data, repeats = model.SerializeToString(), 300_000 // count
        start = os.times().user
        for _ in range(repeats):
            load(data)
        return (os.times().user - start) / repeats

    assert seconds(100_000) < 40 * seconds(10_000)


def test_weights_are_not_copied_to_the_heap(tmp_path, cli):
    """They lie in a branch, and the process may not write to half as much memory."""
    branch = helper.make_graph([], "branch", [], [onnx.ValueInfoProto(name="w")])
    branch.initializer.add(name="w", data_type=1, dims=[2**25], raw_data=bytes(2**27))
    model = tiny.model("(bool c) => (float[N] y) { y = If(c) }")
    model.graph.node[0].attribute.append(helper.make_attribute("then_branch", branch))
    path = write(tmp_path / "large.onnx", model.SerializeToString())
    result = cli("info", path, "--json", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**26, 2**26)))
    assert str(2**27) in result.stdout


def external(folder, location, **entries):
    """Saves a model whose weights are said to lie at `location`."""
    keys = [{"key": key, "value": str(value)} for key, value in {"location": location, **entries}.items()]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    path.write_bytes(with_weight(dims=[3000], data_location=onnx.TensorProto.EXTERNAL, external_data=keys))
    return path


def write(path, contents=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(W.tobytes() if contents is None else contents)
    return path


def test_external_data_as_onnx_saves_it(tmp_path, monkeypatch):
    onnx.save(tiny.model(ADD, w=W, other=X), tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    assert_adds(load(tmp_path / "m.onnx"))
    assert_adds(load((tmp_path / "m.onnx").read_bytes(), data_dir=tmp_path))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ingot.FileError, match="no data folder"):
        load((tmp_path / "m.onnx").read_bytes())


def test_external_data_at_an_odd_offset_beyond_4_gib(tmp_path):
    offset = 2**32 + 3
    with write(tmp_path / "parts/w.bin", b"").open("wb") as file:
        file.seek(offset)
        file.write(W.tobytes())
    (tmp_path / "alias").symlink_to(tmp_path)
    external(tmp_path, "./parts/w.bin", offset=offset)
    assert_adds(load(tmp_path / "alias/model.onnx"))


@pytest.mark.parametrize("store", ["models--a--b/blobs/12ab", "blobs/12/12ab"])
def test_external_data_in_the_hugging_face_cache(tmp_path, store):
    snapshot = tmp_path / "models--a--b/snapshots/0f/onnx"
    external(snapshot, "w.bin").rename(write(tmp_path / "models--a--b/blobs/34cd"))
    (snapshot / "model.onnx").symlink_to("../../../blobs/34cd")
    (snapshot / "w.bin").symlink_to(os.path.relpath(write(tmp_path / store), snapshot))
    assert_adds(load(snapshot / "model.onnx"))


@pytest.mark.parametrize("folder", ["model", "models--a--b/snapshots/0f"])
@pytest.mark.parametrize("location", ["../model-private/w", "a/../../w", "{outside}", "link", "door/w"])
def test_external_data_cannot_leave_the_folder(tmp_path, folder, location):
    outside = write((tmp_path / folder).parent / "model-private/w")
    path = external(tmp_path / folder, location.format(outside=outside))
    (path.parent / "link").symlink_to(outside)
    (path.parent / "door").symlink_to(outside.parent)
    with pytest.raises(ingot.InvalidModel, match="outside the model's folder"):
        load(path)


@pytest.mark.parametrize(
    ("contents", "entries", "cause"),
    [
        (bytes(100), {}, "truncated"),
        (BAD["Git LFS pointer"], {}, "Git LFS pointer"),
        (None, {"offset": -1}, "ends before"),
        (None, {"offset": "many"}, "wrong location, offset or length"),
        (None, {"length": 4}, "wrong location, offset or length"),
    ],
)
def test_bad_external_data(tmp_path, contents, entries, cause):
    write(tmp_path / "w.bin", contents)
    with pytest.raises(ingot.InvalidModel, match=cause):
        load(external(tmp_path, "w.bin", **entries))


def test_paths_that_are_no_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in [
        (tmp_path / "absent.onnx", "absent.onnx: No such file"),
        (tmp_path, "is a folder"),
        (tmp_path / "pipe", "not a regular file"),
        (external(tmp_path, "absent.bin"), "absent.bin: No such file"),
    ]:
        with pytest.raises(ingot.FileError, match=cause):
            load(path)
