"""Data as it is published is read rightly, or every doubt about it is named at once."""

import io
import zipfile

import datasets
import numpy as np
import pandas
import PIL.Image
import pytest
import torch
from layouts import clip, image, lines, record

from toughen.adapters.image import Image
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.adapters.video import Video
from toughen.core import ToughenError

MONTHS = pandas.date_range("1998-01", periods=30, freq="MS")
QUARTERS = pandas.period_range("1996Q1", periods=30, freq="Q")
WEEKS = pandas.date_range("2020-11-02", periods=30, freq="7D").isocalendar()
HOURS = pandas.date_range("2011-12-31 12:00", periods=30, freq="h")
TIMES = {
    "1996Q1": {"period": QUARTERS.astype(str)},
    "Q1 1996": {"period": QUARTERS.strftime("Q%q %Y")},
    "1998M01": {"period": MONTHS.strftime("%YM%m")},
    "Jan 1998": {"month": MONTHS.strftime("%b %Y")},
    "1998-01": {"month": MONTHS.strftime("%Y-%m")},
    "2020-W45": {"week": WEEKS.year.astype(str) + "-W" + WEEKS.week.astype(str).str.zfill(2)},
    "year and month": {"year": MONTHS.year, "month": MONTHS.strftime("%B")},
    "year and quarter": {"year": QUARTERS.year, "quarter": QUARTERS.quarter},
    "year to hour": {part: getattr(HOURS, part) for part in ("year", "month", "day", "hour")},
}


def forecast(frame, root, **keys):
    frame.to_csv(root / "a.csv", index=False)
    return TimeSeries(root / "a.csv", window=3, horizon=1, **keys).read()


def following(splits):
    return splits.train.batch(torch.arange(len(splits.train))).y.flatten().tolist()


@pytest.mark.parametrize("spelling", TIMES)
def test_periods_put_a_forecast_in_order_and_are_no_channels(tmp_path, spelling):
    frame = pandas.DataFrame({name: list(cells) for name, cells in TIMES[spelling].items()})
    splits = forecast(frame.assign(sales=range(30)).sample(frac=1, random_state=0), tmp_path)
    assert splits.facts["names"] == ["sales"] and following(splits) == list(range(3, 30))


@pytest.mark.parametrize(
    "others",
    [
        {"month": [f"{1 + n // 12}-{1 + n % 12:02}" for n in range(30)]},
        {"quarter": list(QUARTERS.strftime("Q%q_%y"))},
        {"instant": range(1, 31), "date": MONTHS},
    ],
)
def test_what_only_counts_the_steps_is_no_channel(tmp_path, others):
    splits = forecast(pandas.DataFrame(others | {"sales": np.arange(30) % 7}), tmp_path)
    assert splits.facts["names"] == ["sales"] and following(splits)[:5] == [3, 4, 5, 6, 0]


@pytest.mark.parametrize("titles", [[f"V{n}" for n in range(2, 12)], MONTHS[:10].astype(str)])
def test_each_row_may_be_a_series_to_forecast(tmp_path, titles):
    frame = pandas.DataFrame([range(10), [*range(100, 107), None, None, None]], columns=titles)
    frame.insert(0, "V1", ["north", "south"])
    splits = forecast(frame, tmp_path)
    assert splits.manifest.layout == "series-in-rows"
    assert following(splits) == [*range(3, 10), *range(103, 107)]
    assert [row.group for row in splits.manifest.rows] == ["north"] * 7 + ["south"] * 4


def test_columns_of_two_eras_are_named(tmp_path):
    old, new = np.arange(30.0) % 7, np.arange(30.0) % 5
    old[18:], new[:12] = np.nan, np.nan
    with pytest.raises(ToughenError, match=r"data\.ignore=\[old, new\]"):
        forecast(pandas.DataFrame({"date": MONTHS, "old": old, "new": new}), tmp_path)


def series_with(targets, root, title="target"):
    values = np.random.default_rng(0).normal(size=(len(targets), 3))
    frame = pandas.DataFrame(values, columns=["t0", "t1", "t2"]).assign(**{title: targets})
    frame.to_csv(root / "a.csv", index=False)
    return TimeSeries(root / "a.csv", label=title)


@pytest.mark.parametrize("form", ["{:.1f} kg", "${:,.0f}", "{:.1f}%"])
def test_numbers_with_a_unit_are_a_regression(tmp_path, form):
    amounts = [1000.0 + 37 * n for n in range(30)]
    splits = series_with([form.format(amount) for amount in amounts], tmp_path).read()
    assert splits.target_kind == "numbers" and splits.train.labels.tolist() == amounts


@pytest.mark.parametrize(
    ("title", "targets"), [("target", [3.37 + n % 20 for n in range(200)]), ("cycles", range(200))]
)
def test_numbers_that_may_be_classes_or_quantities_are_asked_about(tmp_path, title, targets):
    with pytest.raises(ToughenError, match=r"task=classification.*task=regression"):
        series_with(list(targets), tmp_path, title).read()


def tagged(root, train, test):
    for split, tags in {"train": train, "test": test}.items():
        lines(root / f"{split}.csv", ["text,a,b", *(f"w{n},{t}" for n, t in enumerate(tags))])
    return Text(root, label=["a", "b"]).read()


def test_rows_that_were_not_scored_are_left_out_and_counted(tmp_path):
    splits = tagged(tmp_path, ["1,1", "0,1", "0,0"], ["1,0", "-1,-1", "1,1"])
    assert splits.test.labels.tolist() == [[1, 0], [1, 1]]
    assert "1 samples have no label" in str(splits.notes)


def test_a_rare_tag_may_occur_only_in_the_test_split(tmp_path):
    lines(tmp_path / "a.train", [f"__label__x __label__y text {n}" for n in range(9)])
    tested = [f"__label__x __label__y other {n}" for n in range(30)]
    lines(tmp_path / "a.test", [*tested, "__label__rare last"])
    splits = Text(tmp_path).read()
    assert splits.classes == ["rare", "x", "y"] and splits.test.labels[-1].tolist() == [1, 0, 0]
    lines(tmp_path / "a.test", [*tested[:3], "__label__rare last"])
    with pytest.raises(ToughenError, match="lacks: 'rare'"):
        Text(tmp_path).read()


def test_a_list_may_give_each_clip_several_class_numbers(tmp_path):
    for name in "abc":
        clip(tmp_path / f"videos/{name}.mp4")
    lines(tmp_path / "train_list.txt", ["a.mp4 0 2", "b.mp4 1", "c.mp4 0 1 2"])
    (adapter := Video(tmp_path)).target_kind = "sets"
    assert [row.target for row in adapter.rows()] == [("0", "2"), ("1",), ("0", "1", "2")]


def test_kinetics_takes_labels_splits_and_groups_from_its_tables(tmp_path):
    header = "label,youtube_id,time_start,time_end,split"
    lines(tmp_path / "train.csv", [header, "yoga,-a_b,3,13,train", "gone,c,0,10,train"])
    lines(tmp_path / "val.csv", [header, "judo,d,20,30,val"])
    for name in ("train/-a_b_000003_000013", "val/d_000020_000030"):
        clip(tmp_path / f"{name}.mp4")
    found = [(row.target, row.split, row.group) for row in Video(tmp_path).rows()]
    assert found == [("yoga", "train", "-a_b"), ("judo", "validation", "d")]


def test_a_data_set_may_leave_its_images_in_an_archive(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "set").mkdir()
    with zipfile.ZipFile(tmp_path / "set" / "train.zip", "w") as archive:
        for shade in (0, 51):
            PIL.Image.new("RGB", (8, 8), (shade,) * 3).save(file := io.BytesIO(), "png")
            archive.writestr(f"{shade}.png", file.getvalue())
        archive.writestr("metadata.csv", "file_name,label\n0.png,black\n51.png,grey\n")
    splits = Image(name=str(tmp_path / "set")).read()
    assert splits.classes == ["black", "grey"]
    assert splits.train.batch(torch.arange(2)).x.mean((1, 2, 3)).tolist() == pytest.approx([0, 0.2])


def test_a_folder_of_classes_beside_other_pictures_is_asked_about(tmp_path):
    for name in ("Dataset/0/a", "Dataset/1/b", "Examples/c"):
        image(tmp_path / f"{name}.png")
    with pytest.raises(ToughenError, match=r"The folder Dataset .* has folders of its own"):
        Image(tmp_path).read()
    assert Image(tmp_path, label="folder").read().classes == ["Dataset", "Examples"]


def test_two_layouts_are_both_named_and_a_key_chooses(tmp_path):
    for name in ("cat/a", "dog/b"):
        image(tmp_path / f"{name}.png")
    lines(tmp_path / "labels.csv", ["file,label", "cat/a.png,tame", "dog/b.png,wild"])
    with pytest.raises(ToughenError, match=r"layout=class-folders .* data\.layout=file-table"):
        Image(tmp_path).read()
    assert Image(tmp_path, layout="file-table").read().classes == ["tame", "wild"]
    assert Image(tmp_path, layout="class-folders").read().classes == ["cat", "dog"]


@pytest.mark.parametrize("name", ["S0{}R0{}", "0000000{}-1a2b-4c3d-8e4f-0123456789ab-{}"])
def test_a_files_name_may_begin_with_its_source(tmp_path, name):
    for source, take in np.ndindex(4, 3):
        image(tmp_path / f"class{source % 2}" / f"{name.format(source, take)}.png")
    assert Image(tmp_path).read().train.groups.bincount().tolist() == [3] * 4


def test_the_segments_of_a_record_are_read_once(tmp_path):
    for name in ("first", "second"):
        record(tmp_path / name, 20, ["I"])
    lines(tmp_path / "whole.hea", ["whole/2 1 100 40", "first 20", "second 20"])
    rows = TimeSeries(tmp_path, window=4, horizon=1).rows()
    assert {row.source for row in rows} == {"whole.hea"} and len(rows) == 36
