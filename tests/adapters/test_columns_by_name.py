"""Other files than the training data are read by its names, or refused with the name."""

import joblib
import numpy as np
import pandas
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.core import ToughenError

VALUES = np.random.default_rng(0).normal(size=(12, 4)).astype("f").round(3)
LABELS = ["ok", "worn"] * 6
HEADERS = {
    "features": ["heat", "flow", "load", "wear"],
    "numbered": ["f1", "f2", "f3", "f4"],
    "channels": ["x_0", "x_1", "y_0", "y_1"],
}


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def readers(adapter, facts, path, **keys):
    """The samples of a file, as predict, eval and audit read them."""
    other, model = adapter(path, **keys), "lstm"
    return [
        lambda: other.read_new(path, ["ok", "worn"], facts).samples,
        lambda: other.read_for(model, facts).train,
        lambda: other.read_all(model, facts, test_only=True).test,
    ]


def inputs(samples):
    return samples.batch(torch.arange(len(samples))).x


@pytest.mark.parametrize("header", [*HEADERS, "recording"])
def test_values_are_read_by_name(tmp_path, header):
    names, keys = HEADERS.get(header, HEADERS["features"]), {}
    keys |= {"window": 3} if header == "recording" else {}
    frame = pandas.DataFrame(VALUES, columns=names).assign(label=LABELS)
    trained = TimeSeries(saved(frame, tmp_path / "a.csv"), **keys).read()
    moved = frame.assign(pump_no=7).iloc[:, ::-1]
    for read in readers(TimeSeries, trained.facts, saved(moved, tmp_path / "b.csv"), **keys):
        assert inputs(read()).equal(inputs(trained.train))
    for faulty in (moved.drop(columns=names[1]), moved.rename(columns={names[1]: "other"})):
        for read in readers(TimeSeries, trained.facts, saved(faulty, tmp_path / "b.csv"), **keys):
            with pytest.raises(ToughenError, match=f"no column {names[1]}"):
                read()


def test_a_run_without_a_stored_header_goes_by_its_names(tmp_path):
    frame = pandas.DataFrame(VALUES, columns=HEADERS["features"]).assign(label=LABELS)
    trained = TimeSeries(saved(frame, tmp_path / "a.csv")).read()
    facts = {key: value for key, value in trained.facts.items() if key != "header"}
    predicted = readers(TimeSeries, facts, saved(frame.iloc[:, ::-1], tmp_path / "b.csv"))[0]
    assert inputs(predicted()).equal(inputs(trained.train))
    for read in readers(TimeSeries, facts, saved(frame.drop(columns="flow"), tmp_path / "b.csv")):
        with pytest.raises(ToughenError, match="no column flow"):
            read()


def test_features_without_a_header_must_all_be_there(tmp_path):
    frame = pandas.DataFrame(VALUES, columns=HEADERS["features"])
    adapter = TimeSeries(saved(frame.assign(label=LABELS), tmp_path / "a.csv"))
    facts, new = adapter.read().facts, tmp_path / "b.csv"
    frame.to_csv(new, header=False, index=False)
    assert np.allclose(inputs(adapter.read_new(new, LABELS[:2], facts).samples)[:, 0], VALUES)
    frame.iloc[:, 1:].to_csv(new, header=False, index=False)
    with pytest.raises(ToughenError, match="takes 4: heat, flow"):
        adapter.read_new(new, LABELS[:2], facts)


def test_an_estimator_takes_its_features_and_the_test_rows(tmp_path):
    frame = pandas.DataFrame(VALUES, columns=HEADERS["features"])
    joblib.dump(LogisticRegression().fit(frame, LABELS), model := tmp_path / "m.joblib")
    frame = frame.assign(label=LABELS, split=["train"] * 8 + ["test"] * 4).iloc[:, ::-1]
    splits = TimeSeries(saved(frame, tmp_path / "a.csv")).read_all(str(model), None, True)
    assert np.allclose(inputs(splits.test)[:, :, 0], VALUES[8:])
    saved(frame.rename(columns={"load": "load_kw"}), tmp_path / "a.csv")
    with pytest.raises(ToughenError, match="no column load, which the model takes"):
        TimeSeries(tmp_path / "a.csv").read_all(str(model), None, True)


def test_arrays_are_read_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", strain=VALUES, y=LABELS)
    facts = TimeSeries(tmp_path / "a.npz").read().facts
    np.savez(tmp_path / "b.npz", data=-VALUES, strain=VALUES, y=LABELS)
    for read in readers(TimeSeries, facts, tmp_path / "b.npz"):
        assert np.allclose(inputs(read())[:, 0], VALUES)
    np.savez(tmp_path / "b.npz", gyro=VALUES, y=LABELS)
    for read in readers(TimeSeries, facts, tmp_path / "b.npz"):
        with pytest.raises(ToughenError, match="no array strain"):
            read()


@pytest.mark.parametrize("keys", [{"text": "1"}, {"text": "claim", "pair": "evidence"}])
def test_texts_are_read_by_name(tmp_path, keys):
    columns = {"claim": ["it runs", "it squeals"] * 6, "evidence": ["we heard it"] * 12}
    frame = pandas.DataFrame(columns).assign(label=LABELS)
    trained = Text(saved(frame, tmp_path / "a.csv"), **keys).read()
    moved = frame[["evidence", "label", "claim"]]
    for read in readers(Text, trained.facts, saved(moved, tmp_path / "b.csv"), **keys):
        assert inputs(read()).equal(inputs(trained.train))
    for faulty in (moved.drop(columns="claim"), moved.rename(columns={"claim": "title"})):
        for read in readers(Text, trained.facts, saved(faulty, tmp_path / "b.csv"), **keys):
            with pytest.raises(ToughenError, match="no column claim"):
                read()
