"""Data that could be misread without a word is read rightly, or refused with its true cause."""

import numpy as np
import pandas
import pytest
import torch
from layouts import audio, image, lines, record

from toughen.adapters.audio import Audio
from toughen.adapters.image import Image
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.core import ToughenError


def everything(samples):
    return samples.batch(torch.arange(len(samples)))


def images(root, count, name="f{}.png"):
    for n in range(count):
        image(root / name.format(n))
    return [name.format(n) for n in range(count)]


def series_and_labels(root, header, rows, name="id"):
    """Series n is constant at n."""
    lines(root / "X_train.csv", [f"{name},t0,t1", *(f"{n},{n},{n}" for n in range(6))])
    lines(root / "y_train.csv", [header, *rows])
    return TimeSeries(root)


def test_labels_are_joined_to_their_series_by_id(tmp_path):
    order = (4, 1, 0, 5, 3, 2)
    rows = [f"{n},{n // 3},s{n // 2}" for n in order]
    splits = series_and_labels(tmp_path, "id,label,subject", rows).read()
    assert splits.train.labels.tolist() == [0, 0, 0, 1, 1, 1] and "column id" in str(splits.notes)
    assert splits.train.groups.tolist() == [0, 0, 1, 1, 2, 2]
    with pytest.raises(ToughenError, match="no row for the id 2"):
        series_and_labels(tmp_path, "id,label,subject", rows[:-1]).read()
    with pytest.raises(ToughenError, match="numbers its rows otherwise"):
        series_and_labels(tmp_path, ",label,subject", rows, name="").read()


def test_the_header_that_pandas_numbers_is_no_label(tmp_path):
    pandas.DataFrame(np.eye(12)).to_csv(tmp_path / "X_train.csv", index=False)
    pandas.DataFrame([1, 2] * 6).to_csv(tmp_path / "y_train.csv", index=False)
    assert TimeSeries(tmp_path).read().train.labels.tolist() == [0, 1] * 6


def test_subjects_on_both_sides_are_named(tmp_path):
    parts = {"x": np.eye(4), "y": [0, 1] * 2, "subject": [1, 1, 2, 2]}
    np.savez(
        tmp_path / "a.npz", **{f"{k}_{s}": v for k, v in parts.items() for s in ("train", "test")}
    )
    assert "4 test series share a source" in TimeSeries(tmp_path).read().warnings[0].message


@pytest.mark.parametrize("masks", ["{}/masks/{}.png", "{}/images/{}_mask.png"])
def test_masks_are_no_samples(tmp_path, masks):
    for name, n in np.ndindex(2, 3):
        image(tmp_path / f"{name}/images/{n}.png")
        image(tmp_path / masks.format(name, n))
    splits = Image(tmp_path).read()
    assert len(splits.train) == 6 and "6 files such as 0/" in str(splits.notes)
    assert len(Image(tmp_path, label="folder").read().train) == 12


def test_splits_within_class_folders_are_kept(tmp_path):
    for name in ("cat", "dog"):
        images(tmp_path / "a" / name / "train", 3), images(tmp_path / "a" / name / "test", 1)
        images(tmp_path / "b" / f"train_{name}", 2), images(tmp_path / "b" / f"test_{name}", 2)
    splits = Image(tmp_path / "a").read()
    assert list(splits.test.places()["file"]) == ["cat/test/f0.png", "dog/test/f0.png"]
    with pytest.raises(ToughenError, match="look like splits"):
        Image(tmp_path / "b").read()


def test_rows_for_the_objects_in_a_file_are_joined_or_refused(tmp_path):
    images(tmp_path, 3)
    lines(tmp_path / "t.csv", ["file,label", "f0.png,a", "f0.png,b", "f1.png,a", "f2.png,b"])
    with pytest.raises(ToughenError, match=r"gives f0\.png different labels"):
        (reader := Image(tmp_path)).read()
    reader.target_kind = "sets"
    assert reader.read().train.labels.tolist() == [[1, 1], [1, 0], [0, 1]]


def test_other_tables_add_folds_and_true_labels_but_no_predictions(tmp_path):
    rows = [f"{name},{n % 2}" for n, name in enumerate(images(tmp_path, 8))]
    lines(tmp_path / "train.csv", ["file,label", *rows[:6]])
    lines(tmp_path / "test.csv", ["file", "f6.png", "f7.png"])
    lines(tmp_path / "guesses.csv", ["file,label", *rows[6:]])
    assert Image(tmp_path).read().test is None
    (tmp_path / "guesses.csv").rename(tmp_path / "test_labels.csv")
    assert Image(tmp_path).read().test.labels.tolist() == [0, 1]
    lines(tmp_path / "folds.csv", ["file,fold", *(f"f{n}.png,{n // 2}" for n in range(6))])
    assert list(Image(tmp_path, fold=1).read().test.places()["file"]) == ["f2.png", "f3.png"]
    lines(tmp_path / "test.csv", ["file,label", rows[6], "f7.png,"])
    with pytest.raises(ToughenError, match=r"test\.csv, line 3 lacks a path or a label"):
        Image(tmp_path).read()


def test_a_container_is_not_the_class_where_a_table_could_give_it(tmp_path):
    for name in ("train_audio/a/0.wav", "train_audio/b/1.wav", "test_soundscapes/2.wav"):
        audio(tmp_path / name)
    lines(tmp_path / "meta.csv", ["species,author,filename", "a,x,a/0.wav", "b,y,b/1.wav"])
    with pytest.raises(ToughenError, match="one of species, author"):
        Audio(tmp_path).read()


def test_flags_quantities_and_tags_are_told_from_classes(tmp_path):
    tags = ["clear", "clear road", "haze road", "clear haze road"]
    rows = [
        f"{name},{n % 2 * 2 - 1},{1 - n % 3 // 2 * 2},{n % 3 - 1},{n + 1},{tags[n % 4]}"
        for n, name in enumerate(images(tmp_path, 24))
    ]
    lines(tmp_path / "t.csv", ["file,a,b,unsure,age,tags", *rows])
    flags = Image(tmp_path, label=["a", "b"]).read()
    assert flags.target_kind == "sets" and flags.train.labels[:3].tolist() == [
        [0, 1],
        [1, 1],
        [0, 0],
    ]
    asked = {"age": "task=regression", "tags": "task=multi-label"}
    for label, message in ((["a", "unsure"], "1, 0 and -1"), *asked.items()):
        with pytest.raises(ToughenError, match=message):
            Image(tmp_path, label=label).read()


def test_a_truncated_record_is_refused_and_far_steps_have_no_label(tmp_path):
    beats = {"sample": np.arange(10, 200, 20), "symbol": [*"NNNNNVVVVV"]}
    record(tmp_path / "r", 600, ["i", "ii"], **beats)
    with pytest.raises(ToughenError, match=r"have no label, so only 25 of 60.*skip_bad"):
        TimeSeries(tmp_path, window=10).read()
    notes = TimeSeries(tmp_path, window=10, skip_bad=True).read().notes
    assert "35 samples have no label" in str(notes)
    for suffix, cut in ((".atr", 6), (".hea", 4)):
        whole = (file := tmp_path / f"r{suffix}").read_bytes()
        file.write_bytes(whole[:-cut])
        with pytest.raises(ToughenError, match="isn't a whole WFDB record"):
            TimeSeries(tmp_path, window=10).read()
        file.write_bytes(whole)


def test_each_item_of_each_store_is_a_series_of_its_own(tmp_path):
    days = pandas.date_range("2024-01-01", periods=20).strftime("%Y-%m-%d")[::-1]
    rows = [
        f"{day},{s},{i},{100 * s + 1000 * i + int(day[-2:])}"
        for day in days
        for s, i in np.ndindex(2, 2)
    ]
    lines(tmp_path / "a.csv", ["Trade Day,store,item,sales", *rows])
    splits = TimeSeries(tmp_path, window=4, horizon=2, group=["store", "item"]).read()
    batch = everything(splits.train)
    assert len(batch) == 4 * 15 and (torch.cat([batch.x, batch.y], 2).diff() == 1).all()
    with pytest.raises(ToughenError, match=r"data\.group=\[store,item\]"):
        TimeSeries(tmp_path, window=4, horizon=2, group="store", ignore=["item"]).read()


def test_sheets_named_after_splits_are_the_splits(tmp_path):
    table = pandas.DataFrame(np.eye(6)).add_prefix("t").assign(label=[*"ababab"])
    with pandas.ExcelWriter(tmp_path / "a.xlsx") as book:
        table[:2].to_excel(book, sheet_name="Train", index=False)
        table[2:].to_excel(book, sheet_name="Test", index=False)
    splits = TimeSeries(tmp_path).read()
    assert everything(splits.test).x[:, 0].argmax(1).tolist() == [2, 3, 4, 5]


def test_images_come_from_arrays(tmp_path):
    pixels, sizes = np.full((4, 8, 8), 51, np.uint8), {"train": 4, "val": 2, "test": 3}
    arrays = {f"{split}_images": pixels[:n] for split, n in sizes.items()}
    arrays |= {f"{split}_labels": np.arange(n)[:, None] % 2 for split, n in sizes.items()}
    np.savez(file := tmp_path / "a.npz", **arrays)
    splits = Image(file).read()
    assert splits.train.labels.tolist() == [0, 1] * 3 and (everything(splits.test).x == 0.2).all()
    np.savez(file, x=pixels / 255, y=[0, 1, 0, 1])
    with pytest.raises(ToughenError, match="Give uint8"):
        Image(file).read()


def test_texts_take_their_labels_from_the_same_line_of_another_file(tmp_path):
    for split in ("train", "test"):
        lines(tmp_path / f"{split}_text.txt", ["1 fine, film", "0 dull film", "good"])
        lines(tmp_path / f"{split}_labels.txt", [1, 0, 1])
    assert Text(tmp_path).read().test.labels.tolist() == [1, 0, 1]
    lines(tmp_path / "test_labels.txt", [1, 0])
    with pytest.raises(ToughenError, match="has 3 lines"):
        Text(tmp_path).read()
