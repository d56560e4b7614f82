"""No reader splits a source in two, and each doubts a test split that shares data with training."""

import shutil

import datasets
import numpy as np
import pandas
import pytest
import torch
from layouts import audio, image, lines, placed

from toughen.adapters.audio import Audio
from toughen.adapters.image import Image
from toughen.adapters.shared.splits import cut_split
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.core import ToughenError
from toughen.core.data.samples import split

COUNT = 40
PATIENTS, SIDES = np.arange(COUNT) // 4, np.array(["train", "train", "train", "test"] * 10)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def written(kind, root, marks, **keys):
    """An adapter for 40 samples of two classes, with these further columns or arrays."""
    frame = pandas.DataFrame({**marks, "label": PATIENTS % 2})
    root.mkdir(exist_ok=True)
    if kind in ("arrays", "pixels"):
        arrays = {name: np.array(cells.tolist()) for name, cells in frame.items()}
        x = noise(COUNT, 6) if kind == "arrays" else (99 * noise(COUNT, 8, 8)).astype("uint8")
        np.savez(root / "a.npz", x=x, y=arrays.pop("label"), **arrays)
        return (TimeSeries if kind == "arrays" else Image)(root / "a.npz", **keys)
    if kind == "images":
        frame["file"] = [f"{n}.png" for n in range(COUNT)]
        for name in frame.file:
            image(root / name)
    elif kind == "texts":
        frame["text"] = [f"remark w{n} w{n}" for n in range(COUNT)]
    else:
        frame[["t0", "t1", "t2"]] = noise(COUNT, 3)
    frame.to_csv(root / "a.csv", index=False)
    return {"images": Image, "texts": Text, "table": TimeSeries}[kind](root / "a.csv", **keys)


KINDS = ["table", "arrays", "texts", "images", "pixels"]


def audited(adapter, test_only=True):
    return adapter.read_all("lstm" if isinstance(adapter, Text) else "net.py:Net", None, test_only)


def doubts(splits):
    return [warning.code for warning in splits.warnings if warning.doubt]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["patient_id", "speaker", "device", "subject#"])
def test_a_source_is_found_by_its_name_and_kept_whole(tmp_path, kind, name):
    samples = written(kind, tmp_path, {"trial": np.arange(COUNT) % 4, name: PATIENTS}).read().train
    rest, held_out = (set(PATIENTS[part.positions()]) for part in split(samples, 0.2, 0))
    assert len(held_out) == 2 and not rest & held_out


@pytest.mark.parametrize("kind", KINDS)
def test_a_source_on_both_sides_is_a_doubt_unless_that_is_meant(tmp_path, kind):
    marks = {"patient": PATIENTS, "split": SIDES}
    adapter = written(kind, tmp_path, marks)
    assert doubts(adapter.read()) == doubts(audited(adapter)) == ["shared-groups"]
    assert len(audited(adapter).test) == 10 and not len(audited(adapter).train)
    assert "The test split is attacked." in audited(adapter).notes
    assert not doubts(written(kind, tmp_path, marks, same_groups=True).read())
    assert doubts(audited(written(kind, tmp_path, marks, split="test"))) == ["shared-groups"]
    assert len(audited(written(kind, tmp_path, marks, split="all")).test) == COUNT
    apart = written(kind, tmp_path, marks | {"split": np.where(PATIENTS < 8, "train", "test")})
    assert not apart.read().warnings and not audited(apart).warnings


@pytest.mark.parametrize("kind", KINDS)
def test_an_audit_attacks_one_fold_or_else_the_validation_split(tmp_path, kind):
    folded = audited(written(kind, tmp_path, {"fold": np.arange(COUNT) % 5}))
    assert len(folded.test) == 8 and "Fold 1 of 5" in str(folded.notes)
    sides = np.where(SIDES == "test", "val", "train")
    assert len(audited(written(kind, tmp_path, {"split": sides})).test) == 10


def test_an_identifier_that_gives_the_label_away_is_a_source(tmp_path):
    marks = {"annotator_id": np.arange(COUNT) % 7, "thread_id": PATIENTS}
    assert written("texts", tmp_path, marks).read().train.groups.tolist() == PATIENTS.tolist()


def test_a_topic_and_ids_that_start_anew_in_each_file_are_no_sources(tmp_path):
    marks = {"subject": np.where(PATIENTS < 5, "world news", "sport"), "split": SIDES}
    assert not written("texts", tmp_path / "a", marks).read().warnings
    marks = {"user_id": [*range(1, 31), *range(1, 11)], "split": np.sort(SIDES)[::-1]}
    assert not written("table", tmp_path / "b", marks).read().warnings


def test_one_source_for_each_class_is_asked_about(tmp_path):
    with pytest.raises(ToughenError, match=r"only one patient for each label.*same_groups"):
        written("texts", tmp_path, {"patient": PATIENTS % 2}).read()
    facts = written("texts", tmp_path / "old", {"patient": PATIENTS}).read().facts
    other = written("texts", tmp_path / "new", {"patient": 10 + PATIENTS % 2})
    assert len(other.read_for("lstm", facts).train) == COUNT  # No split is made of other data.


@pytest.mark.parametrize("path", ["{0}/patient{1:02}/{2}.png", "{0}/sub-{1}_slice{2}.png"])
def test_paths_name_sources(tmp_path, path):
    for patient, number in np.ndindex(6, 2):
        image(tmp_path / path.format(patient % 2, patient, number))
    assert Image(tmp_path).read().train.groups.bincount().tolist() == [2] * 6


def test_a_table_of_patients_beside_class_folders_gives_groups_and_no_labels(tmp_path):
    for number in range(12):
        image(tmp_path / f"{('ill', 'well')[number // 6]}/{number}.png")
    lines(tmp_path / "metadata.csv", ["file,patient", *(f"{n}.png,{n // 3}" for n in range(12))])
    splits = Image(tmp_path).read()
    assert splits.classes == ["ill", "well"] and len(splits.train.groups.unique()) == 4
    lines(tmp_path / "metadata.csv", ["file,patient", "0.png,1", "1.png,1,2,3", "2.png,1"])
    with pytest.raises(ToughenError, match=r"metadata\.csv.*data\.label=folder"):
        Image(tmp_path).read()


def test_the_spoken_digits_share_their_speakers(tmp_path):
    for digit, take in np.ndindex(2, 2):
        for speaker in ("ann", "bo"):
            audio(tmp_path / f"{digit}_{speaker}_{5 * take}.wav")
    assert doubts(Audio(tmp_path).read()) == ["shared-groups"]
    assert not doubts(Audio(tmp_path, same_groups=True).read())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, (None, name)) for name in ("device", "strain", "values", "latest")),
        *((name, ("train", "x")) for name in ("Xtrain", "trainX", "x_train", "XTRAIN")),
        ("strain_test", ("test", "strain")),
        ("val_device", ("validation", "device")),
    ],
)
def test_a_split_is_no_part_of_another_word(name, expected):
    assert cut_split(name) == expected


def test_an_audit_doubts_copies_beyond_a_handful(tmp_path):
    for number in range(4):
        image(tmp_path / f"images/train/{number % 2}/{number}.png")
    image(tmp_path / "images/test/0/new.png")
    assert not audited(Image(tmp_path / "images")).warnings
    shutil.copy(tmp_path / "images/train/1/1.png", placed(tmp_path / "images/test/1/other.png"))
    assert doubts(audited(Image(tmp_path / "images"))) == ["shared-samples"]
    for copies, expected in ((1, []), (2, ["shared-samples"])):
        for name, first in (("train", 0), ("test", 100 - copies)):
            numbers = range(first, first + 100)
            lines(tmp_path / f"t/{name}.csv", ["text,label", *(f"no {n},{n % 2}" for n in numbers)])
            lines(tmp_path / f"s/{name}.csv", ["label,a,b", *(f"{n % 2},{n}.5,1" for n in numbers)])
        assert doubts(audited(Text(tmp_path / "t"))) == expected
        assert doubts(audited(TimeSeries(tmp_path / "s"))) == expected


def test_copies_of_a_row_stay_on_one_side(tmp_path):
    lines(tmp_path / "a.csv", ["label,a,b", *(f"{n % 2},{n % 20}.5,1" for n in range(60))])
    parts = split(TimeSeries(tmp_path).read().train, 0.2, 0)
    rest, held_out = ({row % 20 for row in part.positions().tolist()} for part in parts)
    assert len(held_out) == 4 and not rest & held_out
    lines(tmp_path / "a.csv", ["label,a,b", *(f"{n % 2},{max(n, 30)}.5,1" for n in range(60))])
    assert len(split(TimeSeries(tmp_path).read().train, 0.2, 0)[1]) == 12


@pytest.mark.parametrize("kind", ["texts", "table", "recording", "images"])
def test_a_test_split_without_labels_is_attacked_unless_validation_has_some(tmp_path, kind):
    def write(name, first, labelled):
        numbers = range(first, first + 12)
        for n in numbers if kind == "images" else ():
            image(tmp_path / name / (f"{n // 2 % 2}/{n}.png" if labelled else f"{n}.png"))
        columns = {"text": [f"no {n}" for n in numbers]}
        if kind != "texts":
            columns = {"heat": noise(99)[numbers], "open": np.arange(12) % 3}
        columns |= {"state": np.array(numbers) // 2 % 2} if labelled else {}
        if kind != "images":
            pandas.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)

    adapter = {
        "texts": Text(tmp_path, label="state"),
        "table": TimeSeries(tmp_path, label="state"),
        "recording": TimeSeries(tmp_path, label="state", window=2),
        "images": Image(tmp_path),
    }[kind]
    count = 6 if kind == "recording" else 12
    write("train", 0, labelled=True), write("test", 20, labelled=False)
    splits = audited(adapter)
    assert (len(splits.train), len(splits.test), splits.classes) == (0, count, [])
    write("val", 40, labelled=True)
    splits = audited(adapter)
    assert (len(splits.train), len(splits.test), splits.classes) == (0, count, ["0", "1"])
    assert "The validation split is attacked, as the test split has no labels." in splits.notes


def test_a_hubs_splits_may_have_longer_names(tmp_path):
    parts = {
        name: datasets.Dataset.from_dict({"text": [f"{name} a", f"{name} b"], "label": [0, 1]})
        for name in ("train", "validation_matched", "validation_mismatched")
    }
    datasets.DatasetDict(parts).save_to_disk(tmp_path)
    splits = audited(Text(tmp_path))
    assert (len(splits.train), len(splits.test)) == (0, 4)


def test_identifiers_are_no_features(tmp_path):
    columns = {"CustomerId": np.arange(COUNT)[::-1] * 7, "ref": 3 * np.arange(COUNT)}
    columns |= {"acid": np.arange(COUNT) * 7 % COUNT, "age": np.arange(COUNT) % 9 + 20}
    frame = pandas.DataFrame(columns).assign(label=PATIENTS % 2)
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert TimeSeries(tmp_path).read().facts["names"] == ["acid", "age"]
    assert TimeSeries(tmp_path, channels=["ref", "age"]).read().facts["names"] == ["ref", "age"]
    frame.assign(shop_id=np.arange(COUNT) % 3).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ToughenError, match=r"data\.group=shop_id"):
        TimeSeries(tmp_path).read()
    frame[["age", "acid", "label"]].to_csv(tmp_path / "a.csv", header=False)
    with pytest.raises(ToughenError, match=r"counts the rows.*data\.ignore=\[1\]"):
        TimeSeries(tmp_path).read()


def test_the_steps_of_a_recording_are_not_split_at_random(tmp_path):
    frame = pandas.DataFrame(noise(300, 2), columns=["heat", "flow"])
    frame.assign(label=np.arange(300) // 150).to_csv(tmp_path / "a.csv", index=False)
    assert len(TimeSeries(tmp_path).read().train) == 300
    frame.cumsum().assign(label=np.arange(300) // 150).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ToughenError, match=r"much like the one before.*data\.window"):
        TimeSeries(tmp_path).read()


def test_a_recording_for_each_class_is_a_doubt(tmp_path):
    for number, values in enumerate(noise(6, 100)):
        lines(tmp_path / f"{number % 2}/{number}.csv", ["heat", *values])
        if number:
            expected = ["shared-groups"] if number < 4 else []
            assert doubts(TimeSeries(tmp_path, window=5).read()) == expected


def hourly(path, hours, **columns):
    hours = np.array(hours)
    times = pandas.Timestamp("2024-01-01") + pandas.to_timedelta(hours, "h")
    frame = pandas.DataFrame({"date": times, "load": hours + 0.5, **columns})
    frame.to_csv(placed(path), index=False)
    return TimeSeries(path.parent, window=8, horizon=4, channels=["load", *columns])


def steps(samples):
    batch = samples.batch(torch.arange(len(samples)))
    return torch.cat([batch.x, batch.y], 2)[:, 0]


@pytest.mark.parametrize(
    "files",
    [
        [[*range(200), *range(150, 200)]],
        [[*range(100, 200), *range(100)]],
        [sorted([*range(200), *range(0, 200, 3)])],
        [[hour for hour in range(200) if hour not in (50, 51, 120)]],
        [range(120, 200), range(140)],
    ],
    ids=["overlapping", "newer first", "repeats", "gaps", "two files"],
)
def test_a_forecast_has_even_steps_and_is_tested_on_the_latest(tmp_path, files):
    for name, hours in zip("ab", files, strict=False):
        adapter = hourly(tmp_path / f"{name}.csv", hours)
    train, test = map(steps, split(adapter.read().train, 0.2, 0))
    assert (torch.cat([train, test]).diff() == 1).all()
    assert train.max() < test.min() and test.max() == 199.5 and len(train) > 110


def test_working_days_have_no_gaps_and_a_count_may_start_anew(tmp_path):
    days = pandas.bdate_range("2024-01-01", periods=61).delete(30)
    for name, time in {"date": days, "step": np.arange(60) % 30}.items():
        pandas.DataFrame({name: time, "price": noise(60)}).to_csv(tmp_path / "a.csv", index=False)
        samples = TimeSeries(tmp_path, window=8, horizon=4).read().train
        assert len(samples) == (49 if name == "date" else 38)


def test_a_forecast_asks_about_times_with_two_values_and_about_an_old_end(tmp_path):
    with pytest.raises(ToughenError, match=r"line 102 has the timestamp of an earlier row"):
        hourly(tmp_path / "a.csv", [*range(100), *range(80, 100)], heat=noise(120)).read()
    adapter = hourly(tmp_path / "a.csv", [*range(100), 200, 201])
    with pytest.raises(ToughenError, match="ends at row 100"):
        adapter.read_new(tmp_path / "a.csv", [], adapter.read().facts)


@pytest.mark.parametrize(
    ("test", "expected"),
    [(range(192, 260), []), (range(150, 260), ["shared-times"]), (range(-99, 0), ["shared-times"])],
)
def test_a_test_file_must_follow_the_training_file(tmp_path, test, expected):
    hourly(tmp_path / "test.csv", test)
    adapter = hourly(tmp_path / "train.csv", range(200))
    assert doubts(adapter.read()) == doubts(audited(adapter)) == expected


@pytest.mark.parametrize(("first", "expected"), [(200, []), (153, ["shared-samples"])])
def test_shifted_windows_of_training_steps_are_a_doubt(tmp_path, first, expected):
    frame = pandas.DataFrame({"heat": noise(300), "label": np.arange(300) // 50 % 2})
    frame[:200].to_csv(tmp_path / "train.csv", index=False)
    frame[first:].to_csv(tmp_path / "test.csv", index=False)
    assert doubts(audited(TimeSeries(tmp_path, window=10))) == expected
