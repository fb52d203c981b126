"""Models that scikit-learn has fitted and skl2onnx has exported, against ONNX Runtime."""

from importlib import import_module

import numpy as np
import pytest

import ingot
from node_tests import run_onnxruntime
from oracle import assert_close, real

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore")]

X = real(300, 8) * np.float32(3)
SIGNAL = X[:, 0] * X[:, 1] / 3 + X[:, 2] + real(300)
TARGETS = {
    "two": (SIGNAL > 0) * 5 + 2,
    "four": np.digitize(SIGNAL, [-3, 0, 3]),
    "number": SIGNAL,
    "numbers": X[:, :3] ** 2,
}

# Each is a pipeline of the steps "module.Class", with their parameters, and a target.
MODELS = [
    ({"linear_model.LogisticRegression": {}}, "two"),
    ({"preprocessing.StandardScaler": {}, "linear_model.LogisticRegression": {}}, "four"),
    ({"impute.SimpleImputer": {}, "preprocessing.Normalizer": {}, "linear_model.Ridge": {}}, "numbers"),
    ({"preprocessing.Binarizer": {}, "naive_bayes.BernoulliNB": {}}, "four"),
    ({"svm.LinearSVC": {}}, "four"),
    ({"linear_model.SGDClassifier": {"loss": "log_loss"}}, "two"),
    ({"svm.SVC": {}}, "two"),
    ({"svm.SVC": {"kernel": "poly"}}, "four"),
    ({"svm.SVC": {"probability": True}}, "four"),
    ({"decomposition.PCA": {"n_components": 4}, "svm.SVR": {}}, "number"),
    ({"svm.OneClassSVM": {}}, "two"),
    ({"tree.DecisionTreeClassifier": {}}, "four"),
    ({"ensemble.RandomForestClassifier": {"n_estimators": 25}}, "two"),
    ({"ensemble.ExtraTreesClassifier": {"n_estimators": 32}}, "four"),
    ({"ensemble.RandomForestRegressor": {"n_estimators": 20}}, "numbers"),
    ({"ensemble.GradientBoostingClassifier": {"n_estimators": 20}}, "two"),
    ({"ensemble.GradientBoostingClassifier": {"n_estimators": 20}}, "four"),
    ({"ensemble.GradientBoostingRegressor": {"n_estimators": 20}}, "number"),
    ({"ensemble.AdaBoostClassifier": {"n_estimators": 4}}, "four"),
    ({"ensemble.IsolationForest": {"n_estimators": 3}}, "two"),
    ({"neighbors.KNeighborsClassifier": {}}, "four"),
    ({"neural_network.MLPClassifier": {"max_iter": 20}}, "four"),
]


def export(steps, target):
    from skl2onnx import to_onnx
    from sklearn.pipeline import make_pipeline

    np.random.seed(0)  # scikit-learn draws from this generator.
    made = [getattr(import_module(f"sklearn.{n.split('.')[0]}"), n.split(".")[1])(**more) for n, more in steps.items()]
    pipeline = (make_pipeline(*made) if made[1:] else made[0]).fit(X, TARGETS[target])
    return to_onnx(pipeline, X[:1], target_opset={"": 21, "ai.onnx.ml": 3}).SerializeToString()


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, list):
            assert [list(row) for row in ours] == [list(row) for row in theirs]
            assert_close(*(np.float32([list(row.values()) for row in rows]) for rows in (ours, theirs)))
        else:
            assert_close(ours, theirs)


@pytest.mark.parametrize(("steps", "target"), MODELS, ids=[f"{list(steps)[-1]}-{target}" for steps, target in MODELS])
def test_an_export_agrees_with_onnx_runtime(steps, target):
    model, x = export(steps, target), real(100, 8) * np.float32(3)
    if "impute.SimpleImputer" in steps:
        x[::3, 2] = np.nan
    session = ingot.InferenceSession(model)
    for rows in (x, x[:1]):
        assert_same(session.run(None, {"X": rows}), run_onnxruntime(model, {"X": rows}))


def test_a_forest_is_exact_with_fp16():
    model = export(
        {"preprocessing.StandardScaler": {}, "ensemble.RandomForestRegressor": {"n_estimators": 20}}, "number"
    )
    assert_same(ingot.InferenceSession(model, precision="fp16").run(None, {"X": X}), run_onnxruntime(model, {"X": X}))
