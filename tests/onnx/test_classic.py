"""Models of scikit-learn, XGBoost and LightGBM, exported with default options, against their own predictions."""

import json

import numpy as np
import onnxmltools
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from onnx import helper
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, naive_bayes, neighbors, preprocessing, svm
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

pytestmark = pytest.mark.filterwarnings("ignore")

# With one decimal, many values lie just on a threshold.
ROWS = (np.random.default_rng(0).normal(size=(120, 4)) * [1, 30, 1, 0.5] + [0, 100, 0, 2]).round(1)
LEAD = ROWS[:, 0] + (ROWS[:, 1] - 100) / 30 * ROWS[:, 2]


def scaled(*steps):
    return make_pipeline(preprocessing.StandardScaler(), *steps)


MODELS = {
    "pca": lambda: scaled(PCA(3), linear_model.LogisticRegression()),
    "mlp": lambda: scaled(MLPClassifier(8, random_state=0)),
    "svm": lambda: scaled(svm.SVC()),
    "polynomial svm": lambda: scaled(svm.SVC(kernel="poly")),
    "neighbours": lambda: scaled(neighbors.KNeighborsClassifier()),
    "gaussian": naive_bayes.GaussianNB,
    "bernoulli": lambda: scaled(naive_bayes.BernoulliNB()),
    "forest": lambda: ensemble.RandomForestClassifier(5, max_depth=4, random_state=0),
    "boosted": lambda: ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
    "stumps": lambda: ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
    "xgboost": lambda: XGBClassifier(n_estimators=5),
    "lightgbm": lambda: LGBMClassifier(n_estimators=5, min_child_samples=5, verbose=-1),
}


def imported(desk, name, classes):
    model = MODELS[name]().fit(ROWS[::2], np.digitize(LEAD, [0, 0.8][: classes - 1])[::2])
    convert = getattr(onnxmltools, f"convert_{name}", None)
    types = [("X", FloatTensorType([None, 4]))]
    np.save(desk.folder / "samples.npy", ROWS[::2])
    np.save(desk.folder / "rows.npy", ROWS)
    desk.load(
        convert(model, initial_types=types) if convert else to_onnx(model, ROWS[:1].astype("f4")),
        "--samples samples.npy",
    )
    return model


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_a_classifier_gives_its_own_labels_and_probabilities(desk, name, classes):
    model = imported(desk, name, classes)
    found = desk.json("eval model.cer --input x=rows.npy")["outputs"]
    assert found["label"] == list(model.predict(ROWS))
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(found["y"], model.predict_proba(ROWS), atol=1e-4)


@pytest.mark.parametrize("name", ["xgboost", "svm"])
def test_no_row_is_flagged_under_encryption(desk, name):
    model = imported(desk, name, 2)
    found = desk.json("try model.cer --input x=rows.npy --limit 24 --insecure-test-ring")
    assert found["outputs"]["label"] == list(model.predict(ROWS[:24]))


def test_a_regressor_gives_its_own_values(desk):
    np.save(desk.folder / "rows.npy", ROWS)
    for model in ensemble.RandomForestRegressor(3, random_state=0), scaled(neighbors.KNeighborsRegressor(3)):
        desk.load(to_onnx(model.fit(ROWS[::2], LEAD[::2]), ROWS[:1].astype("f4")), "--range -9..300")
        found = desk.json("eval model.cer --input x=rows.npy")["outputs"]["y"]
        np.testing.assert_allclose(np.ravel(found), model.predict(ROWS), atol=1e-5)


def test_an_input_for_each_column_becomes_one_table(desk):
    teams = np.array(["ops", "r{d}", "sales, east"], object)[np.arange(120) % 3]
    table = pd.DataFrame({"pay": ROWS[:, 1].astype("f4"), "team": teams, "grade": np.arange(120) % 4, "unused": 1})
    table.loc[::9, "pay"] = np.nan
    numbers = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    columns = ColumnTransformer([("pay", numbers, ["pay"]), ("kinds", preprocessing.OneHotEncoder(), ["team"])])
    columns.transformers.append(("grades", preprocessing.OneHotEncoder(), ["grade"]))
    model = make_pipeline(columns, linear_model.LogisticRegression()).fit(table, LEAD > 0)
    table.to_csv(desk.folder / "t.csv", index=False)
    desk.load(to_onnx(model, table[:1]), "--samples t.csv")
    table[["grade", "team", "pay"]].to_excel(desk.folder / "t.xlsx", index=False)
    np.testing.assert_allclose(
        desk.json("eval model.cer --input x=t.xlsx")["outputs"]["y"], model.predict_proba(table), atol=1e-5
    )
    for change, words in [({"team": "legal"}, "`legal`"), ({"grade": 4}, "4.0"), ({"grade": None}, "empty")]:
        table.assign(**change).to_csv(desk.folder / "bad.csv", index=False)
        desk.refuses(None, words, line="eval model.cer --input x=bad.csv", flags="")
    desk.refuses(None, "the samples of `x`", flags="--samples bad.csv")


def test_a_value_whose_absence_is_a_feature_must_be_given(desk):
    rows = np.where(np.arange(480).reshape(120, 4) % 11, ROWS, np.nan)
    model = make_pipeline(SimpleImputer(), preprocessing.StandardScaler()).fit(rows)
    desk.load(to_onnx(model, ROWS[:1].astype("f4")), "--range -9..300")
    assert " missing " in desk.source
    text = """(float[N, 2] x) => (float[N, 2] y) {
        f = ai.onnx.ml.Imputer <imputed_value_floats = [1.0, 2.0]> (x) n = IsNaN(x) y = Where(n, w, f)
    }"""
    tested = desk.model(text, w=(2,))
    tested.graph.node[0].attribute.append(helper.make_attribute("replaced_value_float", np.nan))
    desk.load(tested)
    assert " missing " not in desk.source


def test_a_row_that_the_model_cannot_decide_is_flagged(desk):
    known = np.array([[1], [5], [9], [2]])
    neighbours = neighbors.KNeighborsRegressor(2).fit(known, [10.0, 20.0, 30.0, 40.0])
    encoder = preprocessing.OneHotEncoder().fit(known)
    np.save(desk.folder / "known.npy", known)
    # 3 is no category, and its second neighbour is 1 or 5.
    for model, example, expected in (encoder, known, [0, 0, 1, 0]), (neighbours, known.astype("f4"), [30]):
        desk.load(to_onnx(model, example[:1]), "--samples known.npy --margin 0 --within 0.1")
        done = desk.run("try model.cer --input x=[[5],[3]] --batch 1 --insecure-test-ring --json")
        assert done.returncode == 3, done.stderr
        found = json.loads(done.stdout)["outputs"]["y"]
        np.testing.assert_allclose(found[0], expected, atol=0.1)
        assert found[1] == [None] * len(expected)
