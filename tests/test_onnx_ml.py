"""Single nodes of ai.onnx.ml against ONNX Runtime. tests/integration/test_scikit_learn.py has real exports."""

import pickle

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import ingot
from node_tests import run_ingot, run_onnxruntime
from oracle import assert_agrees, assert_close, case, generator, ints, real, run, single, whole

X = real(9, 4)
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]

# Few values, so that features meet thresholds, and their neighbours.
LEVELS = np.float32([-np.inf, -70000.5, -1, -0.0, 0, 1e-42, 0.1, 1, 70000.5, np.inf])
EDGES = np.concatenate([LEVELS, np.nextafter(LEVELS, -np.inf), np.nextafter(LEVELS, np.inf), np.float32([np.nan] * 3)])
SAMPLES = generator("samples").choice(EDGES, (200, 4))


def numbers(*shape, seed=0):
    return real(*shape, seed=seed).ravel().tolist()


def forest(role, trees, depth, targets, modes=MODES, per_leaf=None, positive=False):
    """Attributes for full trees, with ids that are not places. Each leaf has weights for `per_leaf` of the targets."""
    random, size, first = generator(trees, depth), 2 ** (depth + 1) - 1, 2**depth - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    leaves = np.repeat(np.flatnonzero(node >= first), per_leaf or targets)
    weights = random.uniform(0 if positive else -1, 1, len(leaves)) / trees
    lists = {
        "nodes_treeids": 7 * tree,
        "nodes_nodeids": 3 * node,
        "nodes_modes": np.where(node < first, random.choice(modes, len(node)), "LEAF"),
        "nodes_featureids": random.integers(0, 4, len(node)),
        "nodes_values": random.choice(LEVELS, len(node)),
        "nodes_truenodeids": 3 * (2 * node + 1) * (node < first),
        "nodes_falsenodeids": 3 * (2 * node + 2) * (node < first),
        "nodes_missing_value_tracks_true": random.integers(0, 2, len(node)),
        f"{role}_treeids": 7 * tree[leaves],
        f"{role}_nodeids": 3 * node[leaves],
        f"{role}_ids": np.arange(len(leaves)) % targets,
        f"{role}_weights": weights,
    }
    return {name: values.tolist() for name, values in lists.items()}


def regressor(x=SAMPLES, trees=6, depth=3, targets=2, per_leaf=None, **more):
    attributes = forest("target", trees, depth, targets, per_leaf=per_leaf) | more
    return case("ml.TreeEnsembleRegressor", x, n_targets=targets, **attributes)


def classifier(targets, classes, positive=False, per_leaf=None, **more):
    attributes = forest("class", 5, 3, targets, per_leaf=per_leaf, positive=positive) | more
    labels = list(range(10, 10 + classes))
    return case("ml.TreeEnsembleClassifier", SAMPLES, classlabels_int64s=labels, outputs=2, **attributes)


def in_doubles():
    """Tensors that are too large to be kept on the host as weights."""
    attributes = forest("target", 40, 4, 1) | {"base_values": [0.5]}
    for name in ("nodes_values", "target_weights", "base_values"):
        attributes[f"{name}_as_tensor"] = from_array(np.float64(attributes.pop(name)))
    x = np.where(real(*SAMPLES.shape) > 0, np.nextafter(SAMPLES.astype(np.float64), 0), SAMPLES)
    return case("ml.TreeEnsembleRegressor", x, n_targets=1, **attributes)


WHOLE = generator("whole").choice([-1, 0, 1, 2, 70000, np.nan], (200, 4))


def ensemble(dtype, x=WHOLE, **more):
    attributes = {
        "tree_roots": [0, 3],
        "nodes_modes": from_array(np.uint8([6, 1, 6, 2])),
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_splits": from_array(np.array([0, 1, 0, -1], dtype)),
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "nodes_missing_value_tracks_true": [0, 1, 0, 1],
        "membership_values": from_array(np.array([1, -1, 70000, 0, np.nan, 1, np.nan], dtype)),
        "leaf_targetids": [0, 1, 0, 1, 0, 1],
        "leaf_weights": from_array(real(6, dtype=dtype)),
    }
    return case("ml.TreeEnsemble", x.astype(dtype), n_targets=2, **attributes, **more)


def svc(sizes, kernel="RBF", probabilities=False):
    classes, pairs = len(sizes), len(sizes) * (len(sizes) - 1) // 2
    attributes = {"support_vectors": numbers(sum(sizes), 4), "coefficients": numbers(classes - 1, sum(sizes))}
    attributes |= {"prob_a": numbers(pairs, seed=1), "prob_b": numbers(pairs, seed=2)} if probabilities else {}
    attributes |= {"rho": numbers(pairs), "kernel_type": kernel, "kernel_params": [0.25, 0.5, 3.0], "outputs": 2}
    return case(
        "ml.SVMClassifier", X, classlabels_ints=list(range(5, 5 + classes)), vectors_per_class=sizes, **attributes
    )


def linear(rows, labels, x=X, **more):
    attributes = {"coefficients": numbers(rows, 4), "intercepts": numbers(rows), "classlabels_ints": labels}
    return case("ml.LinearClassifier", x, outputs=2, **attributes, **more)


TREES = [
    *(regressor(aggregate_function=how, base_values=[1.0, 2.0]) for how in ("SUM", "AVERAGE", "MIN", "MAX")),
    *(regressor(targets=41, per_leaf=2, aggregate_function=how) for how in ("SUM", "MAX")),
    regressor(targets=11, per_leaf=1, post_transform="SOFTMAX_ZERO"),
    regressor(depth=0),
    in_doubles(),
    classifier(3, 3, post_transform="SOFTMAX", base_values=[0.1, 0.0, -0.1]),
    classifier(13, 13, positive=True, per_leaf=1),
    classifier(1, 2, positive=True),
    classifier(1, 2, post_transform="LOGISTIC", base_values=[0.1]),
    classifier(1, 2),
    ensemble(np.float32),
    ensemble(np.float32, aggregate_function=0),
    ensemble(np.float64, aggregate_function=3),
]
SVR = {"n_supports": 5, "support_vectors": numbers(5, 4), "coefficients": numbers(5), "kernel_params": [0.25, 0.5, 2.0]}
LINEAR = [
    *(linear(3, [4, 2, 9], post_transform=how) for how in ("NONE", "SOFTMAX", "LOGISTIC")),
    linear(1, [4, 2], whole(-3, 3, 9, 4)),
    linear(2, [0, 1], X[0]),
    case("ml.LinearRegressor", X, coefficients=numbers(2, 4), intercepts=[1.0, 2.0], targets=2),
    case("ml.LinearRegressor", np.float32([[0.01], [0.3], [0.9]]), coefficients=[1.0], post_transform="PROBIT"),
    *(svc([2, 3, 1, 2], kernel) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    svc([2, 3]),
    svc([2, 3], probabilities=True),
    svc([2, 3, 2], probabilities=True),
    case(
        "ml.SVMClassifier",
        X,
        classlabels_ints=[3, 4, 5],
        coefficients=numbers(3, 4),
        rho=[0.5],
        kernel_params=[0.0] * 3,
        outputs=2,
    ),
    case("ml.SVMRegressor", X, rho=[0.5], kernel_type="POLY", **SVR),
    case("ml.SVMRegressor", X, rho=[0.1], kernel_type="RBF", one_class=1, **SVR),
    case("ml.SVMRegressor", X, rho=[0.5], coefficients=numbers(4), n_supports=0, kernel_params=[0.0] * 3),
]
CODES = whole(0, 4, 5, 3)
GRAMS = {
    "pool_int64s": [1, 2, 0, 1, 3, 3],
    "ngram_counts": [0, 2],
    "ngram_indexes": [2, 0, 3, 1],
    "weights": numbers(4),
}
FEATURES = [
    case("ml.Scaler", X, offset=numbers(4), scale=numbers(4, seed=1)),
    case("ml.Scaler", CODES, offset=[1.5], scale=[2.0]),
    *(case("ml.Normalizer", X * (np.arange(9) > 0)[:, None], norm=norm) for norm in ("MAX", "L1", "L2")),
    case("ml.Imputer", SAMPLES, imputed_value_floats=numbers(4), replaced_value_float=np.nan),
    case("ml.Imputer", CODES, imputed_value_int64s=[2**40 + 1], replaced_value_int64=2),
    case("ml.Binarizer", X, threshold=float(X[0, 0])),
    case("ml.ArrayFeatureExtractor", X, ints(3, 0)),
    case("ml.ArrayFeatureExtractor", X[0], CODES),
    case("ml.FeatureVectorizer", X, X, inputdimensions=[2, 6]),
    *(case("ml.OneHotEncoder", CODES, cats_int64s=cats, zeros=z) for cats, z in [([3, 1], 1), ([3, 1, 0, 2], 0)]),
    case("ml.LabelEncoder", CODES, keys_int64s=[3, 1], values_floats=[0.5, 7.0], default_float=-2.0),
    case("ml.LabelEncoder", SAMPLES, keys_floats=[1.0, np.nan], values_int64s=[5, 6], default_int64=9),
    *(
        case(
            "TfIdfVectorizer",
            whole(0, 4, 3, 20),
            mode=mode,
            min_gram_length=1,
            max_gram_length=2,
            max_skip_count=2,
            **GRAMS,
        )
        for mode in ("IDF", "TFIDF")
    ),
]
MAPS = [
    case("ml.ZipMap", X, classlabels_int64s=[5, 3, -1, 2**40]),
    case("ml.ZipMap", X[0], classlabels_strings=[*"abcé"]),
]
GROUPS = [TREES, LINEAR, FEATURES, MAPS]


@pytest.mark.parametrize(("model", "feed"), [*TREES, *LINEAR, *FEATURES])
def test_agrees_with_onnx_runtime(model, feed):
    assert_agrees(model, feed)


@pytest.mark.parametrize(("model", "feed"), MAPS)
def test_zip_map_gives_dictionaries(model, feed):
    session = ingot.InferenceSession(model)
    [expected] = run_onnxruntime(model, feed)
    assert session.run(None, feed) == pickle.loads(pickle.dumps(session)).run(["out0"], feed) == [expected]
    assert session.get_outputs()[0].type == f"seq(map({'string' if 'a' in expected[0] else 'int64'},tensor(float)))"
    assert_close(session.run(None, feed, on_device=True)[0].numpy(), np.atleast_2d(feed["in0"]))


def test_where_onnx_runtime_departs_from_the_schema():
    """It cuts features to integers for a test of membership, and transforms some scores otherwise or not at all."""
    [plain] = run_ingot(*ensemble(np.float64).values)
    logistic, softmax = 1 / (1 + np.exp(-plain)), np.exp(plain) / np.exp(plain).sum(1, keepdims=True)
    assert_close(
        [run_ingot(*ensemble(np.float64, post_transform=how).values)[0] for how in (1, 2)], [softmax, logistic]
    )
    [outsiders] = run_ingot(*ensemble(np.float32, np.array([[0.5, 0, 1.5, 0], [5, 0, 5, 0]])).values)
    assert_close(outsiders[0], outsiders[1])
    assert_close(
        run("ml.LinearRegressor", X[:, :1], coefficients=[1.0], post_transform="LOGISTIC"), 1 / (1 + np.exp(-X[:, :1]))
    )


def test_trees_are_exact_with_fp16():
    model, feed = regressor(depth=6).values
    session = ingot.InferenceSession(model, precision="fp16")
    assert_close(session.run(None, feed), run_onnxruntime(model, feed))
    assert session.statistics().precision == "fp16"


def test_dispatches_do_not_grow_with_the_trees():
    counts = []
    for trees in (8, 400):
        attributes = forest("target", trees, 5, 1, modes=MODES[:4])
        model, feed = single("ml.TreeEnsembleRegressor", SAMPLES, n_targets=1, **attributes)
        session = ingot.InferenceSession(model)
        assert_close(session.run(None, feed), run_onnxruntime(model, feed))
        counts.append(session.statistics().dispatches)
    assert counts[1] <= counts[0] <= 5 + 3  # One for each level, and three around them.


def test_a_tied_vote_goes_to_the_first_class():
    """Each class has the same weights in another order, in which floats add up to another sum."""
    count, attributes = 300, forest("class", 300, 0, 3)
    votes = generator("votes").random(count)
    weights = np.stack([generator(i).permutation(votes) for i in range(3)], 1).ravel().tolist()
    attributes |= {"class_weights": weights, "classlabels_int64s": [0, 1, 2], "outputs": 2}
    labels, scores = run_ingot(*single("ml.TreeEnsembleClassifier", X, **attributes))
    assert not labels.any()
    assert (scores == np.float32(votes.astype(np.float32).sum(dtype=np.float64))).all()


def test_trees_whose_attributes_come_from_a_function_s_caller():
    model, feed = regressor().values
    outer = onnx.load_from_string(model)
    call = outer.graph.node[0]
    node = onnx.helper.make_node(call.op_type, call.input, call.output, domain=call.domain)
    node.attribute.extend(onnx.helper.make_attribute_ref(a.name, a.type, ref_attr_name=a.name) for a in call.attribute)
    outer.functions.append(onnx.helper.make_function("my", "F", call.input, call.output, [node], outer.opset_import))
    call.domain, call.op_type = "my", "F"
    assert_close(run_ingot(outer.SerializeToString(), feed), run_onnxruntime(model, feed))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "a tree has a cycle"),
        ({"nodes_truenodeids": [5, 0, 0]}, "the tree 0 has no node 5"),
        ({"nodes_nodeids": [0, 3, 3]}, "has the node 3 twice"),
        ({"nodes_featureids": [4, 0, 0]}, "has 4 features, and the trees read 5"),
        ({"nodes_featureids": [-1, 0, 0]}, "the feature -1 is out of range"),
        ({"nodes_values": [1.0]}, "'nodes_values' has 1 entries, and must have 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "'BRANCH' is not a supported value"),
        ({"target_ids": [0, 1]}, "the target 1 is out of range"),
    ],
)
def test_a_malformed_tree_is_refused_at_load(change, message):
    model, _ = single("ml.TreeEnsembleRegressor", X, n_targets=1, **forest("target", 1, 1, 1) | change)
    with pytest.raises(ingot.Error, match=f"TreeEnsembleRegressor node.*{message}"):
        ingot.InferenceSession(model)


def test_an_unknown_category_fails_the_run_if_the_node_says_so():
    with pytest.raises(ingot.Error, match="out of range"):
        run("ml.OneHotEncoder", CODES, cats_int64s=[0, 1], zeros=0)
