"""Other spellings of sources, targets and times are read as the usual ones are."""

import numpy as np
import pandas
import pytest
from layouts import image, lines, placed

from toughen.adapters.image import Image
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.core import ToughenError

COUNT = 48
TEXTS, LABELS = [f"this is text {n}" for n in range(COUNT)], ["a", "b"] * (COUNT // 2)
PATIENTS = [str(n // 4) for n in range(COUNT)]
TAGS = [("art",), ("art", "world news"), ("sport",), ("sport", "art"), ("world news",), ("art",)]
STEPS = np.arange(120)
MONTHS = pandas.period_range("1990-01", periods=120, freq="M")
DAYS = pandas.date_range("2020-11-01", periods=120)


def saved(path, **columns):
    pandas.DataFrame(columns).to_csv(placed(path), index=False)
    return path


def texts(folder, **columns):
    return Text(saved(folder / "t.csv", text=TEXTS, **columns))


@pytest.mark.parametrize(
    "name", ["id_patient", "patient_nbr", "subjectKey", "device_serial_no", "user_hash", "mrn"]
)
def test_sources_by_other_names(tmp_path, name):
    assert [
        row.group for row in texts(tmp_path, label=LABELS, **{name: PATIENTS}).rows()
    ] == PATIENTS


@pytest.mark.parametrize("other", ["group", "user_id"])
def test_patients_go_before_arms_and_users(tmp_path, other):
    rows = texts(tmp_path, label=LABELS, **{other: [1, 2, 3] * 16}, patient=PATIENTS).rows()
    assert [row.group for row in rows] == PATIENTS


@pytest.mark.parametrize("name", ["labels.csv", "train.csv"])
@pytest.mark.parametrize("further", [{}, {"age": range(COUNT)}])
def test_patients_in_a_table_of_their_own(tmp_path, name, further):
    files = [f"{n:02}.png" for n in range(COUNT)]
    for file in files:
        image(tmp_path / "images" / file)
    saved(tmp_path / name, file=files, label=LABELS)
    saved(tmp_path / "patients.csv", file=files, patient_id=PATIENTS, **further)
    rows = Image(tmp_path).rows()
    assert [(row.target, row.group) for row in rows] == list(zip(LABELS, PATIENTS, strict=True))


def test_sheets_of_patients_are_groups_and_a_renamed_one_is_not_dropped(tmp_path):
    frame = pandas.DataFrame({"text": TEXTS, "label": LABELS})
    for name, titles in {"alike": ["text", "label"], "renamed": ["review", "class"]}.items():
        with pandas.ExcelWriter(tmp_path / f"{name}.xlsx") as book:
            frame[:28].to_excel(book, sheet_name="Patient 1", index=False)
            frame[28:].to_excel(book, sheet_name="Patient 2", index=False, header=titles)
    assert {row.group for row in Text(tmp_path / "alike.xlsx").rows()} == {"Patient 1", "Patient 2"}
    with pytest.raises(ToughenError, match="differ in the columns"):
        Text(tmp_path / "renamed.xlsx").rows()


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["[0, 1, 1]", "[1, 0, 0]"], ("1", "2")),
        (["[2 5]", "[3]"], ("2", "5")),
        (["[0.5, -1.25]", "[2.5, 3.0]"], (0.5, -1.25)),
        (["[4, 4]", "[2, 7]"], (4, 4)),
        ([str(np.array(tags)) for tags in TAGS[1:] + TAGS[:1]], TAGS[1]),
        ([f"{n} kilometre{'s' if n > 1 else ''}" for n in range(1, 25)], (1,)),
        ([f"{n} m2" for n in range(30, 54)], (30,)),
    ],
)
def test_targets_as_text(tmp_path, cells, first):
    assert texts(tmp_path, label=cells * (COUNT // len(cells))).rows()[0].target == first


@pytest.mark.parametrize("mark", ["/", " + ", "\n"])
def test_other_marks_between_tags_are_asked_about(tmp_path, mark):
    adapter = texts(tmp_path, label=[mark.join(tags) for tags in TAGS] * 8)
    with pytest.raises(ToughenError, match="one name or several"):
        adapter.rows()
    adapter.target_kind = "sets"
    assert [row.target for row in adapter.rows()] == TAGS * 8


@pytest.mark.parametrize(("on", "off"), [("x", ""), ("Yes", "No")])
def test_ticks(tmp_path, on, off):
    adapter = texts(tmp_path, a=[on, on] * 24, b=[off, on] * 24)
    adapter.label = ["a", "b"]
    assert [row.target for row in adapter.rows()[:2]] == [("a",), ("a", "b")]


def test_a_row_for_each_tag_is_asked_about(tmp_path):
    path = saved(tmp_path / "t.csv", text=TEXTS * 2, label=LABELS + LABELS[::-1])
    with pytest.raises(ToughenError, match="recur with another label"):
        Text(path).read()


def forecast(path, **keys):
    return TimeSeries(path, window=6, horizon=2, **keys)


@pytest.mark.parametrize(
    "times",
    [
        {"year": 2020 + STEPS // 52, "week": STEPS % 52 + 1},
        {"year": DAYS.year, "doy": DAYS.day_of_year},
        {"yyyy": MONTHS.year, "mm": MONTHS.month},
        {"date": MONTHS.strftime("%Y%m")},
        {"period": [f"{1900 + n // 2}-H{n % 2 + 1}" for n in STEPS]},
        {"period": [f"{n % 4 + 1}Q{1950 + n // 4}" for n in STEPS]},
        {"when": DAYS.strftime("%a, %d %b %Y")},
    ],
)
def test_pasted_exports_follow_time(tmp_path, times):
    frame = pandas.DataFrame({**times, "v": STEPS})
    (tmp_path / "t.csv").write_text(
        "".join(f.to_csv(index=False) for f in (frame[60:], frame[:60]))
    )
    rows = forecast(tmp_path / "t.csv").rows()
    assert len(rows) == 113 and rows[0].content.piece.tolist() == [STEPS.tolist()]


def test_files_with_unix_times_share_one_timeline(tmp_path):
    for name, own in {"a": STEPS[60:], "b": STEPS[:60]}.items():
        saved(tmp_path / f"{name}.csv", timestamp=1_700_000_000_000 + 500 * own, v=own)
    assert len(forecast(tmp_path).read().train.timelines.unique()) == 1


def test_two_columns_of_dates_are_asked_about(tmp_path):
    with pytest.raises(ToughenError, match="could each be the timestamp"):
        forecast(saved(tmp_path / "t.csv", ordered=DAYS[::-1], sent=DAYS[::-1], v=STEPS)).rows()


@pytest.mark.parametrize("title", ["{}", "{0} [YR{0}]"])
def test_a_column_for_each_year_newest_first(tmp_path, title):
    years = {title.format(year): [year % 100 / 2, 0.5] for year in range(2020, 2000, -1)}
    splits = forecast(saved(tmp_path / "t.csv", country=["Chad", "Peru"], **years)).read()
    first = splits.manifest.rows[0]
    assert (first.group, first.time, first.content.piece[0, 0]) == ("Chad", "2001", 0.5)
    assert "group" not in splits.manifest.guesses


def test_m4_as_published(tmp_path):
    for split, own in {"Train": STEPS[:20], "Test": STEPS[20:22]}.items():
        header = ",".join(f"V{n + 1}" for n in range(len(own) + 1))
        rows = (",".join([f"H{n}", *map(str, own + 100 * n)]) for n in (1, 2))
        lines(tmp_path / split / f"Hourly-{split.lower()}.csv", [header, *rows])
    splits = forecast(tmp_path).read()
    assert splits.test.labels.flatten().tolist() == [120, 121, 220, 221] and not splits.warnings
    assert splits.test.signal[0, :6].tolist() == list(range(114, 120))


def test_exports_that_overlap_without_times(tmp_path):
    values = np.random.default_rng(0).normal(size=1400)
    for n in range(6):
        own = slice(200 * n, 200 * n + 400)
        saved(tmp_path / f"{n}.csv", v=values[own], label=np.repeat(LABELS[:28], 50)[own])
    train = TimeSeries(tmp_path, window=50).read().train
    assert len(train) == len(train.fingerprints().unique()) == 28


def test_the_label_is_asked_for_though_no_window_is_left(tmp_path):
    path = saved(tmp_path / "t.csv", u=np.sin(STEPS), v=[1.5] + [None] * 119, w=[None] * 119 + [2])
    with pytest.raises(ToughenError, match=r"(?s)holds the labels.*Most windows"):
        TimeSeries(path, window=10).read()


def test_patients_dont_stand_in_for_blank_labels(tmp_path):
    for n in range(COUNT):
        image(tmp_path / f"{n}.png")
    files = [f"{n}.png" for n in range(COUNT)]
    path = saved(tmp_path / "t.csv", file=files, label="", patient_id=PATIENTS)
    with pytest.raises(ToughenError, match="has no labels"):
        Image(path).read()
