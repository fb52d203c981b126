"""A pickled session is the model that was loaded, whatever happens to its files."""

import copy
import pickle

import numpy as np
import onnx
import pytest

import ingot
import tiny

X = np.arange(2000, dtype=np.float32)


def write(folder, external, op="Mul", weight=2):
    """In place, and always at the same size."""
    model = tiny.model(f"(float[2000] x) => (float[2000] y) {{ y = {op}(x, w) }}", w=np.full_like(X, weight))
    if external:
        (folder / "weights").write_bytes(model.graph.initializer[0].raw_data)
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights")
        model.graph.initializer[0].ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


CHANGES = {
    "graph": lambda folder, external: write(folder, external, op="Add"),
    "weights": lambda folder, external: write(folder, external, weight=3),
    "removal": lambda folder, external: [path.unlink() for path in folder.iterdir()],
}


def assert_doubles(session):
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], 2 * X)


@pytest.fixture
def all_files_are_large(monkeypatch):
    monkeypatch.setattr(ingot._files, "KEPT_BYTES", 0)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_small_files_may_change_at_any_time(tmp_path, external, change):
    session = ingot.InferenceSession(write(tmp_path, external))
    CHANGES[change](tmp_path, external)
    assert_doubles(copy.deepcopy(pickle.loads(pickle.dumps(session))))


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_large_files_are_carried_or_refused(tmp_path, external, change, all_files_are_large):
    session = ingot.InferenceSession(write(tmp_path, external))
    write(tmp_path, external)
    pickled = pickle.dumps(session)
    CHANGES[change](tmp_path, external)
    assert_doubles(pickle.loads(pickled))
    with pytest.raises(ingot.FileError, match=r"cannot pickle .*(model\.onnx|weights)"):
        pickle.dumps(session)


@pytest.mark.parametrize("change", ["graph", "weights"])
def test_a_change_that_leaves_no_trace_on_the_disk(tmp_path, change, all_files_are_large, monkeypatch):
    monkeypatch.setattr(ingot._files, "_stamp", lambda path: (1,))
    session = ingot.InferenceSession(write(tmp_path, True))
    CHANGES[change](tmp_path, True)
    with pytest.raises(ingot.FileError, match="changed"):
        pickle.loads(pickle.dumps(session))


def test_bytes_with_external_data(tmp_path):
    session = ingot.InferenceSession(write(tmp_path, True).read_bytes(), data_dir=tmp_path)
    write(tmp_path, True, weight=3)
    assert_doubles(pickle.loads(pickle.dumps(session)))


class Named(ingot.InferenceSession):
    pass


def test_settings_and_subclasses_travel(tmp_path):
    options = ingot.SessionOptions()
    options.add_initializer("w", ingot.OrtValue.ortvalue_from_numpy(np.full_like(X, 2)))
    session = Named(write(tmp_path, False, weight=5), options, precision="fp16")
    session.name = "doubler"
    options.add_initializer("w", ingot.OrtValue.ortvalue_from_numpy(X))
    session = pickle.loads(pickle.dumps(session))
    assert_doubles(session)
    assert (type(session), session.name, session.statistics().precision) == (Named, "doubler", "fp16")
