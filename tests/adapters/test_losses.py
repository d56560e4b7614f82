"""Labels are read as what they are, and most of the data is never left out with only a note."""

import h5py
import numpy as np
import pandas
import pytest
import wfdb
from layouts import image, lines

from toughen.adapters.image import Image
from toughen.adapters.shared.arrays import read_arrays
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.core import ToughenError

AMOUNTS = 1000 + 137 * np.random.default_rng(0).permutation(60)


def series(count, seed=0):
    return pandas.DataFrame(np.random.default_rng(seed).normal(size=(count, 2)), columns=["a", "b"])


def read(folder, name, cells, kind=None, **keys):
    series(len(cells)).assign(**{name: cells}).to_csv(folder / "a.csv", index=False)
    adapter = TimeSeries(folder / "a.csv", label=name, **keys)
    adapter.target_kind = kind
    return adapter.read()


@pytest.mark.parametrize("form", ["{:.1f} kg", "${:,}", "{:.1f}%", "{:,}", "{} €", "{}km/h"])
def test_numbers_with_a_unit_are_quantities(tmp_path, form):
    splits = read(tmp_path, "target", list(map(form.format, AMOUNTS)))
    assert splits.target_kind == "numbers" and splits.train.labels.tolist() == AMOUNTS.tolist()


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("cycles", np.arange(120) % 40 + 1),
        ("target", np.arange(60)),
        ("target", np.arange(200) % 20 + 0.37),
        ("target", [f"{amount} {('g', 'kg')[amount % 2]}" for amount in AMOUNTS]),
        ("label", [f"part {amount}" for amount in AMOUNTS]),
    ],
    ids=["counts", "distinct", "fractions", "two units", "names"],
)
def test_labels_that_may_be_no_classes_are_asked_about(tmp_path, name, cells):
    with pytest.raises(ToughenError, match=r"task=classification.*task=regression"):
        read(tmp_path, name, cells)
    assert len(read(tmp_path, name, cells, "classes").classes) == len(set(cells))


@pytest.mark.parametrize("names", [["24,000", "48,000"], ["30 km/h", "50 km/h"]])
def test_a_few_amounts_are_classes_as_they_are_spelt(tmp_path, names):
    assert read(tmp_path, "label", names * 5).classes == names


def test_a_count_in_the_first_column_is_not_taken_for_the_labels(tmp_path):
    frame = series(12).assign(age=[30, 40, 50] * 4)[["age", "a", "b"]]
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ToughenError, match=r"data\.label"):
        TimeSeries(tmp_path).read()


def test_an_axis_named_y_is_not_taken_for_the_labels(tmp_path):
    np.savez(tmp_path / "a.npz", x=series(4), y=series(4, 1), label=[0, 1, 0, 1])
    with pytest.raises(ToughenError, match="label and y could both"):
        TimeSeries(tmp_path).read()


def test_tags_may_have_a_row_each_or_be_ticked(tmp_path):
    lines(tmp_path / "a.csv", ["text,label", "one,log in", "one,bill", "two,bill", "three,log in"])
    adapter = Text(tmp_path / "a.csv")
    adapter.target_kind = "sets"
    splits = adapter.read()
    assert splits.classes == ["bill", "log in"]
    assert splits.train.labels.tolist() == [[1, 1], [1, 0], [0, 1]]
    lines(tmp_path / "a.csv", ["text,a,b", "one,1,1", "two,,1", "three,,"])
    splits = Text(tmp_path / "a.csv", label=["a", "b"]).read()
    assert splits.train.labels.tolist() == [[1, 1], [0, 1], [0, 0]]


def test_matlabs_characters_are_texts(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["y"] = np.array([list(b"ok  "), list(b"worn")], "u2").T
        file["y"].attrs["MATLAB_class"] = np.bytes_("char")
    assert read_arrays(tmp_path / "a.h5")["y"].tolist() == ["ok", "worn"]


def test_annotations_at_their_own_rate_label_the_right_steps(tmp_path):
    where = {"write_dir": str(tmp_path)}
    wfdb.wrsamp("r", 100, ["mV"] * 2, ["i", "ii"], series(200).to_numpy(), fmt=["16"] * 2, **where)
    wfdb.wrann("r", "atr", np.arange(100, 800, 200), [*"NNVV"], fs=400, **where)
    splits = TimeSeries(tmp_path / "r.hea", window=50).read()
    assert splits.train.labels.tolist() == [0, 0, 1, 1]


def test_losing_most_windows_names_the_columns(tmp_path):
    frame = series(200).assign(early=[1.5, 2] * 55 + [None] * 90, late=[None] * 90 + [1.5, 2] * 55)
    frame.to_csv(tmp_path / "a.csv", index=False)
    keys = {"window": 8, "horizon": 2, "channels": ["a", "early", "late"]}
    with pytest.raises(ToughenError, match=r"only 18 of 191.*data\.ignore=\[early, late\]"):
        TimeSeries(tmp_path, **keys).read()
    assert len(TimeSeries(tmp_path, **keys, skip_bad=True).read().train) == 18


def test_losing_most_rows_or_files_stops(tmp_path):
    cells = [*AMOUNTS[:25] / 7, *[None] * 35]
    with pytest.raises(ToughenError, match=r"only 25 of 60.*skip_bad"):
        read(tmp_path, "target", cells)
    assert len(read(tmp_path, "target", cells, skip_bad=True).train) == 25
    for number in range(5):
        image(tmp_path / f"images/{number}.png")
    lines(tmp_path / "images/labels.csv", ["file,label", "0.png,cat", "1.png,dog"])
    with pytest.raises(ToughenError, match="only 2 of 5"):
        Image(tmp_path / "images").read()
    assert len(Image(tmp_path / "images/labels.csv").read().train) == 2


def test_sheets_with_one_header_are_joined(tmp_path):
    def book(**sheets):
        with pandas.ExcelWriter(tmp_path / "a.xlsx") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False)
        return TimeSeries(tmp_path / "a.xlsx")

    first, second = (
        series(count, count).assign(label=["ok", "worn"] * (count // 2)) for count in (6, 8)
    )
    notes = pandas.DataFrame({"remark": ["from the pumps"]})
    adapter = book(old=first.iloc[:, ::-1], new=second, view=second[:4], notes=notes)
    samples = adapter.read().train
    assert np.allclose(samples.whole.x[:, 0], pandas.concat([first, second])[["a", "b"]])
    assert len(book(data=second, test=first).read().test) == 6
    with pytest.raises(ToughenError, match="differ in the columns c"):
        book(old=first, new=second.assign(c=1.5)).read()
