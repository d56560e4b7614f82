"""A new run takes val or testset for its test split, and a stored run reads as it was trained."""

import numpy as np
import pytest

from toughen.adapters.timeseries import TimeSeries

VALUES = np.random.default_rng(0).normal(size=(2, 12, 8)).round(3)
LABELS = np.arange(12) % 2


def wide(folder, second):
    for name, rows in zip(("train", second), VALUES, strict=True):
        np.savetxt(folder / f"{name}.tsv", np.c_[LABELS, rows], "%g", "\t")
    return TimeSeries(folder)


def arrays(folder, second):
    named = {"x_train": VALUES[0], f"x_{second}": VALUES[1], f"y_{second}": LABELS}
    np.savez(folder / "data.npz", y_train=LABELS, **named)
    return TimeSeries(folder / "data.npz")


def recordings(folder, second):
    for name, rows in zip(("train", second), VALUES, strict=True):
        table = np.c_[rows.ravel(), LABELS.repeat(8)]
        np.savetxt(folder / f"{name}.csv", table, "%g", ",", header="x,label", comments="")
    return TimeSeries(folder, window=8)


@pytest.mark.parametrize(
    ("layout", "second", "trained_on"),
    [
        (wide, "val", 12),
        (wide, "testset", 12),
        (arrays, "val", 12),
        (recordings, "dev", 24),
        (recordings, "testdata", 24),
    ],
)
def test_only_a_run_that_used_an_alias_reads_by_it(tmp_path, layout, second, trained_on):
    adapter = layout(tmp_path, second)
    new = adapter.read()
    assert (len(new.train), len(new.test)) == (12, 12)
    assert adapter.read_for("resnet", new.facts).test.digest() == new.test.digest()

    stored = {key: value for key, value in new.facts.items() if key != "split_aliases"}
    old = adapter.read_for("resnet", stored)
    assert (len(old.train), old.test) == (trained_on, None)


@pytest.mark.parametrize("layout", [wide, arrays, recordings])
def test_the_usual_names_add_no_fact(tmp_path, layout):
    assert "split_aliases" not in layout(tmp_path, "test").read().facts


def test_validation_arrays_yield_to_a_test_file(tmp_path):
    arrays(tmp_path, "val").path.rename(tmp_path / "train.npz")
    np.savez(tmp_path / "test.npz", x=VALUES[1, :4], y=LABELS[:4])
    splits = TimeSeries(tmp_path).read()
    assert len(splits.test) == 4
    assert splits.notes == ["train.npz: x_val, y_val went unread."]
