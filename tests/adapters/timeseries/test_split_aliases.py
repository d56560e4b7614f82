"""Files and arrays named val or testset are splits too."""

import numpy as np
import pytest
import torch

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
    ("layout", "second"),
    [
        (wide, "val"),
        (wide, "testset"),
        (arrays, "val"),
        (recordings, "dev"),
        (recordings, "testdata"),
    ],
)
def test_another_name_gives_the_test_split(tmp_path, layout, second):
    splits = layout(tmp_path, second).read()
    assert len(splits.train) == 12
    np.testing.assert_allclose(splits.test.batch(torch.arange(12)).x[:, 0], VALUES[1], rtol=1e-6)


@pytest.mark.parametrize(("used", "trained_on"), [(True, 24), (False, 12)])
def test_validation_arrays_join_the_training_data_beside_a_test_file(tmp_path, used, trained_on):
    arrays(tmp_path, "val").path.rename(tmp_path / "train.npz")
    np.savez(tmp_path / "test.npz", x=VALUES[1, :4], y=LABELS[:4])
    splits = TimeSeries(tmp_path, use_validation=used).read()
    assert (len(splits.train), len(splits.test)) == (trained_on, 4)
