"""Tables as pandas writes them, and its data frames themselves."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import command
from lightgbm import LGBMClassifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import cer

SOURCE = 'input x: secret[2] in -9000 .. 9000 columns ["income", "debts"]\noutput y = x @ [1, 0.001] within 1e-2'
PEOPLE = pd.DataFrame(
    {"debts": [2000, -7, 0], "name": ["Ana", "Li, Wei", "Åsa"], "income": [1.234, 1e-7, 5000.5]}, index=[7, 3, 5]
)
EXPECTED = PEOPLE["income"] + PEOPLE["debts"] / 1000

WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path),
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "t.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1),
    "t.json": lambda frame, path: frame.to_json(path, orient="records"),
    "t.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "zstd.parquet": lambda frame, path: frame.to_parquet(path, compression="zstd", row_group_size=2),
    "gzip.parquet": lambda frame, path: frame.to_parquet(path, compression="gzip"),
}


@pytest.fixture(autouse=True)
def programs(tmp_path):
    (tmp_path / "named.cer").write_text(SOURCE)
    (tmp_path / "plain.cer").write_text("input x: secret[2] in -9000 .. 9000\noutput y = x")


def evaluate(program, data):
    return json.loads(command(f"eval {program}.cer --json --input x={data}").stdout)["outputs"]["y"]


def refusal(program, data):
    return command(f"eval {program}.cer --input x={data}", status=1).stderr


@pytest.mark.parametrize("path", WRITERS)
def test_columns_are_found_by_name(path):
    WRITERS[path](PEOPLE, path)
    np.testing.assert_allclose(evaluate("named", path), EXPECTED)
    assert evaluate("plain", f"{path}:income,debts") == PEOPLE[["income", "debts"]].values.tolist()
    assert "`Ana` is not a number" in refusal("plain", path) or "no name" in refusal("plain", path)


@pytest.mark.parametrize("path", WRITERS)
def test_a_missing_value_is_refused(path):
    WRITERS[path](PEOPLE.assign(income=[1, None, 3]), path)
    assert "(`income`): this cell is empty" in refusal("named", path)


def test_an_index_is_no_column():
    PEOPLE[["debts", "income"]].to_parquet("t.parquet")
    assert evaluate("plain", "t.parquet") == PEOPLE[["debts", "income"]].values.tolist()


def test_one_of_several_sheets_must_be_named():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"notes": ["for the audit"]}).to_excel(book, sheet_name="About", index=False)
        PEOPLE.to_excel(book, sheet_name="Old", index=False)
        PEOPLE.assign(income=0, since=pd.Timestamp("2020-01-01")).to_excel(book, sheet_name="New", index=False)
    assert "several sheets have numbers (`Old`, `New`)" in refusal("named", "t.xlsx")
    np.testing.assert_allclose(evaluate("named", "t.xlsx:Old"), EXPECTED)
    assert evaluate("plain", "t.xlsx:New!income,debts") == [[0, 2000], [0, -7], [0, 0]]
    assert "a date" in refusal("plain", "t.xlsx:New!income,since")


def test_a_data_frame_goes_by_name():
    program = cer.Program.from_source(SOURCE)
    numbers = PEOPLE.drop(columns="name")
    np.testing.assert_allclose(program.eval(x=numbers)["y"], EXPECTED)
    np.testing.assert_allclose(program.eval(x=numbers.iloc[0])["y"], EXPECTED.iloc[0])
    assert program.eval(x=pd.DataFrame([[1, 1000]]))["y"] == 2
    with pytest.raises(cer.Error, match="there is no column `debts`"):
        program.eval(x=numbers.rename(columns={"debts": "age"}))


STAFF = pd.DataFrame(
    {
        "team": ["ops", "r&d", "ops", "sales"] * 10,
        "years here": np.arange(40) % 13,
        "pay": np.where(np.arange(40) % 7, np.arange(40) * 1.25 + 20.1, np.nan),
        "name": [f"person {number}" for number in range(40)],
    }
)
STAYS = np.where((STAFF["years here"] > 5) | (STAFF["team"] == "sales"), "stays", "goes")


def predicted(program, table, **flags):
    bundle = program.compile(insecure_test_ring=True, **flags)
    keys = bundle.client.keygen()
    return bundle.client.decrypt(
        keys.secret, cer.Server(bundle, keys.eval).run(bundle.client.encrypt(keys.public, table))
    )


def test_a_pipeline_takes_a_data_frame_with_text_and_gaps():
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = ColumnTransformer([("team", OneHotEncoder(), ["team"]), ("rest", numbers, ["years here", "pay"])])
    pipeline = make_pipeline(columns, LogisticRegression()).fit(STAFF, STAYS)
    with pytest.warns(UserWarning):
        program = cer.Program.from_sklearn(pipeline, STAFF)
    found = predicted(program, STAFF[STAFF.columns[::-1]], batch=40)
    np.testing.assert_allclose(found["y"], pipeline.predict_proba(STAFF), atol=1e-3)
    assert list(pipeline.classes_[found["label"].astype(int)]) == list(pipeline.predict(STAFF))
    with pytest.raises(cer.Error, match="`legal` is not one of the declared names"):
        program.eval(x=STAFF.assign(team="legal"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [XGBClassifier, LGBMClassifier, RandomForestClassifier, LinearSVC])
def test_other_models_of_a_data_frame(kind):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=["a b", "c", "d"])
    model = kind(random_state=0).fit(table, (table["a b"] > table["d"]) * 1)
    program = cer.Program.from_sklearn(model, table.assign(other=1))
    assert list(program.eval(x=table)["label"]) == list(model.predict(table))


@pytest.mark.filterwarnings("ignore")
def test_a_wrong_export_is_refused():
    rows = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.raises(cer.Error, match="exports this pipeline wrongly"):
        cer.Program.from_sklearn(KNeighborsClassifier(weights="distance").fit(rows, np.arange(50) % 2), rows)


def test_a_general_client_encrypts_a_table_for_later_questions():
    table = 'input team: secret[40] in ["ops", "r&d", "sales"]\ninput pay: secret[40] in 0 .. 99 missing 0\n'
    client = cer.Program.from_source(table).general(depth=8, insecure_test_ring=True)
    keys = client.keygen()
    query = client.encrypt(keys.public, STAFF)
    question = cer.Program.from_source(table + 'output paid = sum(pay * (team == "ops")) within 0.1')
    result = cer.Server(question.compile(compatible=client, insecure_test_ring=True), keys.eval).run(query)
    assert client.decrypt(keys.secret, result)["paid"] == pytest.approx(STAFF.query("team == 'ops'").pay.sum(), abs=0.1)
