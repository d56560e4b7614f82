import json
import pickle

import numpy as np
import pandas
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ensembles import brittle_rows, encoded, fitted, loans
from toughen.adapters.choosing import audit_settings
from toughen.adapters.tabular import Tabular
from toughen.adapters.tabular.telling import holds_features
from toughen.core import ToughenError, check_adapter, load

ONLY_EPS = "eval.eps=[]"


def results(run):
    return json.loads((run / "results.json").read_text("utf-8"))


def saved(model, file):
    file.write_bytes(pickle.dumps(model))
    return file


def write_splits(folder, train, test):
    folder.mkdir()
    for name, (x, y) in {"train": train, "test": test}.items():
        x.assign(label=y).to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    """A folder with a table of loans and a forest for it."""
    folder, (x, y) = tmp_path_factory.mktemp("bank"), loans(260, seed=1)
    x["rate"] += np.random.default_rng(0).uniform(0, 0.5, len(x))
    labels = np.array(["honest", "fraud"])[y]
    model = encoded(RandomForestClassifier(10, max_depth=5, random_state=0))
    saved(model.fit(x[:200], labels[:200]), folder / "forest.pkl")
    x[200:].assign(label=labels[200:]).to_csv(folder / "loans.csv", index=False)
    return folder, model, x[200:].reset_index(drop=True)


def test_an_audit_is_exact_and_each_adversarial_row_is_valid(toughen, bank, tmp_path):
    folder, model, x = bank
    keys = ["threat.eps={debt: 1, income: 2, rate: 0.25}", "threat.fixed=[town]", ONLY_EPS]
    keys += ["threat.increasing=[income]", "threat.relations=['debt <= income + 1']"]
    said = toughen("audit", folder / "forest.pkl", folder / "loans.csv", *keys, "--out", tmp_path)
    assert "Rows of 5 columns" in said.output and "exactly" in said.output
    rows, found = pandas.read_csv(tmp_path / "adversarial.csv"), results(tmp_path)
    before = rows[[f"original({name})" for name in x]].set_axis(x.columns, axis=1)
    pandas.testing.assert_frame_equal(before, x.loc[rows["index"]].reset_index(drop=True))
    assert len(rows) == found["clean"]["correct"] - found["robust"]["correct"] > 5
    assert (model.predict(rows[x.columns]) == rows.attacked).all()
    assert (rows.attacked != rows.label).all() and rows.town.equals(before.town)
    assert (rows.debt - before.debt).isin([-1, 0, 1]).all() and (rows.debt <= rows.income + 1).all()
    assert (rows.income - before.income).isin([0, 1, 2]).all()
    assert (rows.rate - before.rate).abs().max() <= 0.25 + 1e-9
    assert rows[x.columns].isna().equals(before.isna())
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "threat.fixed" in page and "Series" not in page


def test_a_one_sided_audit_gives_the_share_caught_and_the_false_alarms(toughen, bank, tmp_path):
    folder, model, x = bank
    keys = ["eval.target=honest", "threat.eps=0.3", ONLY_EPS, "--out", tmp_path]
    said = toughen("audit", folder / "forest.pkl", folder / "loans.csv", *keys).output
    is_honest = pandas.read_csv(folder / "loans.csv").label == "honest"
    alarms = (model.predict(x[is_honest]) == "fraud").mean()
    assert set(pandas.read_csv(tmp_path / "adversarial.csv").label) == {"fraud"}
    assert "caught" in said and f"{alarms:.1%}" in said


@pytest.mark.parametrize("fitted_on", ["frame", "array"])
def test_each_column_has_a_budget_of_its_own(toughen, tmp_path, fitted_on):
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    x = pandas.DataFrame({"salary": rng.normal(5e4, 1e4, 40), "ratio": y + rng.normal(0, 0.1, 40)})
    x.assign(label=y).to_csv(tmp_path / "rows.csv", index=False)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    file = saved(model.fit(x if fitted_on == "frame" else x.to_numpy(), y), tmp_path / "model.pkl")
    keys = ["model.queries=200", ONLY_EPS, "--out", tmp_path / "run"]
    toughen("audit", file, tmp_path / "rows.csv", *keys)
    assert results(tmp_path / "run")["robust"]["accuracy"] == 1


@pytest.mark.parametrize("name", ["forest", "histogram", "lightgbm", "xgboost"])
def test_an_audit_gives_a_model_its_own_columns_and_its_own_spelling(toughen, tmp_path, name):
    x, y = loans(gaps=False)
    if name == "forest":  # As pandas reads a file that has a space after each comma.
        x["job"] = " " + x.job.replace("cook", "?")
    model, x = fitted(name, x, y)
    rows = x.assign(note=np.arange(len(x)) % 7, label=y)
    rows[rows.columns[::-1]].to_csv(tmp_path / "rows.csv", index=False)
    file, keys = saved(model, tmp_path / "model.pkl"), [ONLY_EPS, "--out", tmp_path / "run"]
    toughen("audit", file, tmp_path / "rows.csv", *keys)
    assert results(tmp_path / "run")["clean"]["correct"] == (model.predict(x) == y).sum()


def test_a_boosters_file_takes_a_table_though_its_columns_look_like_steps(tmp_path):
    import xgboost

    x, y = np.random.default_rng(0).normal(size=(30, 20)), np.arange(30) % 2
    np.savetxt(tmp_path / "rows.tsv", np.c_[y, x], "%g", "\t")
    model = xgboost.XGBClassifier(n_estimators=2).fit(x, y)
    model.save_model(tmp_path / "model.json")
    chosen = [
        audit_settings(str(file), str(tmp_path / "rows.tsv"), {})["adapter"]
        for file in (tmp_path / "model.json", saved(model, tmp_path / "model.pkl"))
    ]
    assert chosen == ["tabular", "timeseries"]


def columns_of(text):
    names, *rows = (line.split(",") for line in text.split())
    return names, [list(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize(
    ("text", "takes_rows", "is_table"),
    [
        ("age,job,amount,label 31,cook,2.5,a 45,clerk,9.5,b", False, True),
        ("t0,t1,t2,t3,label 0.1,0.4,0.2,0.3,a 0.5,0.1,0.7,0.9,b", True, False),
        ("x0,x1,x2,x3,label 0.1,4000,0.2,1,a 0.5,1000,0.7,0,b", True, True),
        ("x0,x1,x2,x3,label 0.1,4000,0.2,1,a 0.5,1000,0.7,0,b", False, False),
        ("id,review,label 1,good,a 2,bad,b", True, False),
    ],
)
def test_a_table_of_features_is_told_from_series_and_texts(text, takes_rows, is_table):
    assert holds_features(*columns_of(text), takes_rows) == is_table


def schema_of(path, **keys):
    return {c["name"]: c for c in Tabular(path=path, **keys).read().facts["schema"]}


def test_the_adapter_conforms(bank):
    check_adapter(Tabular(path=bank[0] / "loans.csv"))
    assert list(schema_of(bank[0] / "loans.csv", ignore=["*o*"])) == ["debt", "rate"]


def test_tickets_that_are_mostly_numbers_name_the_rows(tmp_path):
    tickets = [f"PC {at}" if at % 4 == 0 else 1000 + 7 * at % 80 for at in range(80)]
    rows = pandas.DataFrame({"fare": np.arange(80) / 3, "ticket": tickets, "label": [0, 1] * 40})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert list(schema_of(tmp_path / "rows.csv")) == ["fare"]


def test_a_missing_space_after_a_colon_is_named(bank):
    with pytest.raises(ToughenError, match="space after the colon"):
        schema_of(bank[0] / "loans.csv", columns={"debt:number": None})


def test_a_mapping_or_a_file_overrules_the_types(bank, tmp_path):
    (file := tmp_path / "columns.csv").write_text("name,type,min,max\ndebt,real,0,50\nincome,cat,,")
    mapping = {"debt": {"type": "number", "max": 50}, "income": "category"}
    schema = schema_of(bank[0] / "loans.csv", columns=mapping)
    assert schema == schema_of(bank[0] / "loans.csv", columns=file)
    assert (schema["debt"]["type"], schema["debt"]["max"]) == ("number", 50)
    assert schema["income"]["categories"] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,label 1,2,x 3,oops,y 5,6,x 7,8,y", "oops"),
        ("a,a,label 1,2,x 3,4,y 5,6,x 7,8,y", "two columns named a"),
        ("a,b,c 1.5,2.5,3.5 3.5,4.5,1.5 5.5,6.5,0.5", "data.label"),
        ("a,b,label 1,inf,x 3,4,y 5,6,x 7,8,y", "inf"),
        ("1\t0:5.8\t3:0.2 0\t0:4.1\t2:7", "LIBSVM"),
    ],
)
def test_a_faulty_table_is_named(tmp_path, text, message):
    (file := tmp_path / "rows.csv").write_text(text.replace(" ", "\n"))
    with pytest.raises(ToughenError, match=message):
        schema_of(file)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["forest.pkl", "xgboost.json", "lightgbm.txt"])
def test_hardening_gives_trees_back_in_their_own_form(toughen, tmp_path, name):
    import lightgbm
    import xgboost

    (x, y), (new, labels), file = brittle_rows(300, 0), brittle_rows(100, 1), tmp_path / name
    data, back = write_splits(tmp_path / "data", (x, y), (new, labels)), tmp_path / "run/hardened"
    if name == "forest.pkl":
        saved(
            RandomForestClassifier(10, max_depth=3, max_features=None, random_state=0).fit(x, y),
            file,
        )
    elif name == "xgboost.json":
        xgboost.XGBClassifier(n_estimators=10, max_depth=3).fit(x, y).save_model(file)
    else:
        lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit(x, y).booster_.save_model(file)
    toughen("harden", file, data, ONLY_EPS, "--out", back.parent)
    found = results(back.parent)
    assert found["robust"]["accuracy"] > 0.75 and found["before"]["robust"]["accuracy"] < 0.5
    if name == "forest.pkl":
        answers = pickle.loads((back / name).read_bytes()).predict(new)
    elif name == "xgboost.json":
        answers = xgboost.Booster(model_file=back / name).inplace_predict(new) > 0.5
    else:
        answers = lightgbm.Booster(model_file=back / name).predict(new) > 0.5
    assert (answers == labels).sum() == found["clean"]["correct"]


@pytest.mark.parametrize("name", ["histogram", "lightgbm", "xgboost", "forest"])
def test_trees_are_refitted_with_their_categories(toughen, tmp_path, name):
    x, y = loans(120)
    model, x = fitted(name, x, y)
    data = write_splits(tmp_path / "data", (x[:90], y[:90]), (x[90:], y[90:]))
    keys = ["method.rounds=1", ONLY_EPS, "--out", tmp_path / "run"]
    toughen("harden", saved(model, tmp_path / "m.pkl"), data, *keys)
    back = pickle.loads((tmp_path / "run/hardened/m.pkl").read_bytes())
    assert (back.predict(x[90:]) == y[90:]).sum() == results(tmp_path / "run")["clean"]["correct"]
    assert (back.predict_proba(x) != model.predict_proba(x)).any()


@pytest.mark.slow
def test_a_network_is_trained_on_a_table_and_predicts_by_the_columns_names(toughen, bank, tmp_path):
    folder, _, x = bank
    keys = [f"data.path={folder / 'loans.csv'}", "train.epochs=3", "model.widths=[8]", ONLY_EPS]
    toughen("run", "tabular/table", *keys, "--out", tmp_path / "run")
    x.to_csv(tmp_path / "new.csv", index=False)
    x[x.columns[::-1]].to_csv(tmp_path / "reversed.csv", index=False)
    first, second = (
        [line.split(",")[1:] for line in toughen("predict", tmp_path / "run", file).stdout.split()]
        for file in (tmp_path / "new.csv", tmp_path / "reversed.csv")
    )
    assert first == second and len(first) == len(x) + 1
    assert load(tmp_path / "run").class_names == ["fraud", "honest"]
