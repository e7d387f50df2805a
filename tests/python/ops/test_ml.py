"""The domain `ai.onnx.ml`, from real exporters and by hand."""

import json
import pickle

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pytest
import skl2onnx
import xgboost
from onnx import TensorProto, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import compose, ensemble, impute, linear_model, preprocessing, svm
from sklearn.pipeline import make_pipeline
from support.models import Net, ints, noise
from support.oracle import assert_same, compile_guarded, reference
from support.text_models import EXECUTIONS

import tenon

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

X = 2 * noise(400, 6)
SCORE = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + noise(400)
TWO, FOUR = (SCORE > 0).astype(np.int64), np.digitize(SCORE, [-1, 0, 1])
NAMES = np.array(["cat", "dög", "*/", "NaN"])[FOUR]
ROWS = 2 * noise(150, 6, seed=1)


def comparable(results):
    """Splits a list of dicts into its keys and its values."""
    for result in results:
        if isinstance(result, list):
            yield np.array([sorted(row) for row in result])
            yield np.array([[row[key] for key in sorted(row)] for row in result])
        else:
            yield result


def assert_agrees(model, *feeds, tolerance=1e-4, **options):
    compiled = compile_guarded(model, **options)
    for feed in feeds:
        found, expected = compiled.run(feed), reference(model, feed)
        assert_same([*comparable(found)], [*comparable(expected)], tolerance)


def assert_scores(model, rows=ROWS, **options):
    name = model.graph.input[0].name
    assert_agrees(model, *({name: rows[:count]} for count in (len(rows), 1, 5)), **options)


SKLEARN = {
    "logistic": (linear_model.LogisticRegression(), NAMES),
    "logistic of two": (linear_model.LogisticRegression(), 5 * TWO + 1),
    "ridge": (linear_model.Ridge(), np.c_[SCORE, FOUR]),
    "linear svc": (svm.LinearSVC(), FOUR),
    "svc": (svm.SVC(), NAMES),
    "svc of two": (svm.SVC(kernel="poly", coef0=1), TWO),
    "svc with probabilities": (svm.SVC(probability=True, random_state=0), FOUR),
    "svc of two with probabilities": (
        svm.SVC(kernel="linear", probability=True, random_state=0),
        TWO,
    ),
    "svr": (svm.SVR(kernel="sigmoid", gamma=0.01), SCORE),
    "one class": (svm.OneClassSVM(), None),
    "forest": (ensemble.RandomForestClassifier(9, min_samples_leaf=2, random_state=0), NAMES),
    "forest of two": (ensemble.ExtraTreesClassifier(9, random_state=0), TWO),
    "forest of values": (ensemble.RandomForestRegressor(5, random_state=0), np.c_[SCORE, FOUR]),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=7, random_state=0), FOUR),
    "boosting of two": (ensemble.GradientBoostingClassifier(n_estimators=7, random_state=0), TWO),
    "isolation": (ensemble.IsolationForest(n_estimators=2, max_samples=32, random_state=0), None),
    "scalers": (
        make_pipeline(
            preprocessing.StandardScaler(),
            preprocessing.Normalizer(),
            preprocessing.Binarizer(threshold=0.2),
        ),
        None,
    ),
}
# The operators that only these models test.
CONVERTED_TO = {
    "logistic": {"LinearClassifier", "ZipMap"},
    "svc": {"SVMClassifier"},
    "svr": {"SVMRegressor"},
    "scalers": {"Binarizer"},
}


@pytest.mark.parametrize("name", SKLEARN)
def test_scikit_learn(name):
    estimator, wanted = SKLEARN[name]
    fitted = estimator.fit(X, wanted)
    model = skl2onnx.to_onnx(fitted, X[:1], target_opset={"": 20, "ai.onnx.ml": 3})
    assert CONVERTED_TO.get(name, set()) <= {node.op_type for node in model.graph.node}
    assert_scores(model)


def test_picking_features():
    net = Net()
    x = net.input("x", ["rows", 6])
    picked = net.ArrayFeatureExtractor(x, np.int64([5, 0, 5]), domain="ai.onnx.ml")
    assert_scores(net.model(picked))


def with_gaps(x):
    return np.where(noise(*x.shape, seed=2) > 0.7, np.nan, x).astype(np.float32)


@pytest.mark.parametrize("wanted", [SCORE, TWO, FOUR], ids=["values", "two", "four"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosting_with_missing_values(library, wanted):
    kind, types = (
        "Regressor" if wanted is SCORE else "Classifier",
        [("x", FloatTensorType([None, 6]))],
    )
    x, rows = with_gaps(X), with_gaps(ROWS)
    if library == "xgboost":
        fitted = getattr(xgboost, f"XGB{kind}")(n_estimators=9, max_depth=7, n_jobs=1).fit(
            x, wanted
        )
        model = onnxmltools.convert_xgboost(fitted, initial_types=types)
    else:
        x[:, 1], rows[:, 1] = np.floor(3 * x[:, 1] + 6), np.floor(3 * rows[:, 1] + 7)
        fitted = getattr(lightgbm, f"LGBM{kind}")(
            n_estimators=9, min_data_per_group=5, verbose=-1, n_jobs=1
        )
        model = onnxmltools.convert_lightgbm(
            fitted.fit(x, wanted, categorical_feature=[1]), initial_types=types
        )
    assert_scores(model, rows)


def table_model():
    frame = pd.DataFrame({"pet": NAMES.astype(object), "kind": FOUR, "size": with_gaps(X)[:, 0]})
    steps = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["pet", "kind"]),
        (preprocessing.OrdinalEncoder(), ["kind"]),
        (impute.SimpleImputer(), ["size"]),
    )
    fitted = make_pipeline(steps, linear_model.LogisticRegression()).fit(frame, NAMES)
    feed = {"pet": np.array([["cat"], ["yak"], ["NaN"]], object), "kind": ints([0], [3], [1])}
    return skl2onnx.to_onnx(fitted, frame[:1]), feed | {"size": np.float32([[1], [np.nan], [0]])}


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
def test_a_table_with_strings(options):
    assert_agrees(*table_model(), **options)


def test_strings_and_maps_survive_saving_and_pickling(tmp_path, command):
    model, feed = table_model()
    expected, compiled = [*comparable(reference(model, feed))], tenon.compile(model)
    assert [str(x) for x in compiled.outputs][1] == "list of dicts"
    compiled.save("m.so")
    for copy in (tenon.load("m.so"), pickle.loads(pickle.dumps(compiled))):
        assert_same([*comparable(copy.run(feed))], expected)
    assert_same([*comparable(compiled.session().run(feed))], expected)
    with pytest.raises(tenon.InputError, match="'pet' holds 0, but the model takes strings"):
        compiled.run(feed | {"pet": feed["kind"]})

    onnx.save(model, "m.onnx")
    np.savez("in.npz", **feed | {"pet": feed["pet"].astype(str)})
    assert "agree" in command("check m.onnx --inputs in.npz").out
    lists = {name: x.tolist() for name, x in feed.items()} | {"size": [[1], ["NaN"], [0]]}
    (tmp_path / "in.json").write_text(json.dumps(lists))
    command("run m.so --inputs in.json -o out.json")
    labels, chances = json.loads((tmp_path / "out.json").read_text()).values()
    assert labels == expected[0].tolist()
    assert_same([*comparable([chances])], expected[1:])
    assert "cannot be made up" in command("run m.so", status=1).err


def ml_model(op_type, dtype=np.float32, shape=("n", 3), outputs=1, version=3, **attributes):
    net = Net()
    x = net.input("x", shape, dtype)
    results = net.node(op_type, x, outputs=outputs, domain="ai.onnx.ml", **attributes)
    model = net.model(*([results] if outputs == 1 else results))
    model.opset_import[1].version = version
    return model


EDGES = [np.nan, np.inf, -np.inf, 0, -0.0, 1e-45, 1, np.nextafter(np.float32(1), 2), -1, 0.1, 2]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def random_trees(depth, seed, prefix="target"):
    """Five trees with every mode, whose thresholds are among the features' values."""
    random, nodes, leaves = np.random.default_rng(seed), [], []

    def grow(tree, left):
        number = sum(node[0] == tree for node in nodes)
        nodes.append(node := [tree, number, "LEAF", 0, 0.0, 0, 0, 0])
        if left and (left == depth or random.random() < 0.8):
            split = (
                str(random.choice(MODES)),
                int(random.integers(3)),
                float(np.float32(random.choice(EDGES[1:]))),
            )
            node[2:] = *split, int(random.integers(2)), grow(tree, left - 1), grow(tree, left - 1)
        else:
            leaves.extend(
                [tree, number, target, random.normal()] for target in range(random.integers(1, 4))
            )
        return number

    for tree in range(5):
        grow(tree, depth)
    names = (
        "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    )
    keys = [f"nodes_{name}" for name in names.split()]
    keys += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(keys, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)], strict=True))


@pytest.mark.parametrize(
    ("depth", "aggregate", "dtype", "options"),
    [
        (0, "SUM", np.float32, {}),
        (2, "MIN", np.float32, {"opt_level": 0}),
        (3, "SUM", np.float64, {}),
        (3, "AVERAGE", np.float32, {"executor": "interpreter"}),
        (7, "MAX", np.float64, {"executor": "vm"}),
        (9, "SUM", np.float32, {}),
    ],
    ids=str,
)
def test_every_comparison_at_its_edges(depth, aggregate, dtype, options):
    trees = random_trees(depth, seed=depth) | {"n_targets": 3, "base_values": [1.0, 2.0, 3.0]}
    model = ml_model("TreeEnsembleRegressor", dtype, aggregate_function=aggregate, **trees)
    rows = np.random.default_rng(0).choice(np.float32(EDGES), (700, 3)).astype(dtype)
    assert_scores(model, rows, **options)


@pytest.mark.parametrize("rows", [1, 20])
def test_trees_of_a_fixed_size_as_c(rows):
    trees = random_trees(4, 0, "class") | {"classlabels_int64s": [4, 5, 6]}
    model = ml_model("TreeEnsembleClassifier", shape=(rows, 3), outputs=2, **trees)
    feed = {"x": noise(rows, 3)}
    assert_same(tenon.compile(model, target="c").run(feed), reference(model, feed))


def test_many_rows_go_in_blocks():
    model = ml_model("TreeEnsembleRegressor", n_targets=3, **random_trees(6, 1))
    assert_agrees(model, {"x": noise(30_000, 3)})
    assert tenon.compile(model)(noise(0, 3)).shape == (0, 3)


def newer_ensemble(post_transform):
    tensor = numpy_helper.from_array
    return ml_model(
        "TreeEnsemble", version=5, n_targets=2, tree_roots=[0], post_transform=post_transform,
        nodes_modes=tensor(np.uint8([6, 0, 6])), nodes_splits=tensor(np.float32([0, 1, 0])),
        nodes_featureids=[0, 1, 2], nodes_missing_value_tracks_true=[1, 0, 0],
        nodes_truenodeids=[1, 0, 2], nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 3], nodes_falseleafs=[0, 1, 1],
        membership_values=tensor(np.float32([2, -1, 0, np.nan, 1, np.nan])),
        leaf_targetids=[0, 1, 0, 1], leaf_weights=tensor(np.float32([1, 2, 3, 4])),
    )  # fmt: skip


def test_the_newer_ensemble_with_sets():
    rows = np.random.default_rng(0).choice(np.float32(EDGES), (300, 3))
    # This follows the specification. ONNX Runtime takes 0.1 for a member of a set that has 0, and
    # the transform 1 for the logistic function.
    first = np.isin(rows[:, 0], [2, -1, 0]) | np.isnan(rows[:, 0])
    leaves = np.where(first, ~(rows[:, 1] <= 1), 2 + (rows[:, 2] != 1))
    scores = np.float32([[1, 0], [0, 2], [3, 0], [0, 4]])[leaves]
    assert_same(compile_guarded(newer_ensemble(0)).run({"x": rows}), [scores])
    powers = np.exp(scores)
    assert_same([tenon.compile(newer_ensemble(1))(rows)], [powers / powers.sum(1, keepdims=True)])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "no node 9"),
        ({"nodes_featureids": [3, 0, 0]}, "reads 4 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "no feature"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"target_ids": [0, 1]}, "no target 1"),
        ({"base_values": [0.0, 1.0]}, "2 base values"),
    ],
)
def test_damaged_trees_are_named(changes, cause):
    tree = {
        "nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "n_targets": 1,
        "target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
    }  # fmt: skip
    with pytest.raises(tenon.ModelError, match=cause):
        tenon.compile(ml_model("TreeEnsembleRegressor", **tree | changes))


WORDS = np.array([["a", "b", "?"], ["", "a", "!"]], object)
NUMBERS = np.float32([[0, 1, np.nan], [-2, 0, 0.5], [0, 0, 0]])
KEYS = [*range(-3000, 3000, 7)]


@pytest.mark.parametrize(
    ("op_type", "x", "attributes"),
    [
        ("LabelEncoder", WORDS, {"keys_strings": ["b", "a", ""], "values_floats": [1.0, 2.0, 3.0]}),
        ("LabelEncoder", WORDS, {"keys_strings": ["b", "a"], "values_strings": ["a", "c"]}),
        (
            "LabelEncoder",
            NUMBERS,
            {"version": 4, "keys_floats": [np.nan, 0.5, 0], "values_int64s": [7, 8, 9]},
        ),
        (
            "LabelEncoder",
            np.arange(-3100, 3100),
            {"keys_int64s": KEYS[::-1], "values_int64s": KEYS},
        ),
        ("CategoryMapper", WORDS, {"cats_strings": ["b", "a"], "cats_int64s": [5, 6]}),
        ("CategoryMapper", ints(5, 6, 7), {"cats_strings": ["b", "a"], "cats_int64s": [5, 6]}),
        ("OneHotEncoder", NUMBERS[1:], {"cats_int64s": [0, -2]}),
        (
            "Imputer",
            ints([1, 2], [2, 1]),
            {"imputed_value_int64s": [7, 8], "replaced_value_int64": 2},
        ),
        ("Normalizer", NUMBERS[1:], {"norm": "MAX"}),
        ("Normalizer", NUMBERS[1], {"norm": "L1"}),
        ("FeatureVectorizer", NUMBERS, {"inputdimensions": [5]}),
        ("FeatureVectorizer", NUMBERS, {"inputdimensions": [2]}),
        ("Scaler", ints([1, 2]), {"offset": [0.5], "scale": [3.0]}),
        *(
            (
                "LinearRegressor",
                np.float32([[0.2, 0, 0.9]]),
                {
                    "targets": 3,
                    "coefficients": np.eye(3).ravel().tolist(),
                    "intercepts": [0.0] * 3,
                    "post_transform": transform,
                },
            )
            for transform in ("LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
        ),
    ],
)
def test_single_operators(op_type, x, attributes):
    assert_agrees(ml_model(op_type, x.dtype, ["n", *x.shape[1:]], **attributes), {"x": x})


def test_an_unknown_category_can_be_an_error():
    model = tenon.compile(ml_model("OneHotEncoder", object, cats_strings=["a", "b"], zeros=0))
    with pytest.raises(tenon.InputError, match="a category is unknown"):
        model(WORDS)


def test_strings_that_the_model_does_not_list_pass_through():
    net = Net()
    x, y = net.input("x", [2, 3], object), net.input("y", [3], object)
    is_same = net.Equal(x, y)
    chosen = net.Where(is_same, np.array(["same"] * 3, object), x)
    model = net.model(is_same, net.Gather(net.Transpose(chosen), ints(2, 0)))
    # ONNX Runtime's Where loses strings that it broadcasts, so NumPy is the oracle.
    expected = WORDS[1] == WORDS
    found = tenon.compile(model).run({"x": WORDS, "y": WORDS[1]})
    assert_same(found, [expected, np.where(expected, "same", WORDS).astype(object).T[[2, 0]]])


@pytest.mark.parametrize(
    "use", [lambda net, x: net.Cast(x, to=TensorProto.FLOAT), lambda net, x: net.Unique(x)]
)
def test_no_arithmetic_sees_the_codes_of_strings(use):
    net = Net()
    model = net.model(use(net, net.Flatten(net.input("x", [2, 3], object))))
    with pytest.raises(tenon.UnsupportedError, match="strings can only be moved"):
        tenon.compile(model)
