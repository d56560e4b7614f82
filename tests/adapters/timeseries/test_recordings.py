import json
import re

import numpy as np
import pandas
import pytest
import torch

from helpers import recordings, table
from toughen.adapters.timeseries import TimeSeries
from toughen.core import Progress, ToughenError
from toughen.core.data.samples import split
from toughen.core.runs.workflow import read_plan

FRAME = recordings()
KEYS = {"window": 10, "stride": 5, "group": "machine"}


def read(folder, content=FRAME, name="log.csv", **keys):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    if name.endswith(".parquet"):
        content.to_parquet(path)
    else:
        text = content if isinstance(content, str) else content.to_csv(index=False)
        path.write_bytes(text.encode(keys.get("encoding", "utf-8")))
    splits = TimeSeries(path, **(KEYS | keys)).read()
    return splits, splits.train.batch(torch.arange(len(splits.train)))


def windows_of(frame, starts=range(0, 51, 5)):
    """Each machine has 60 rows."""
    values = frame[["heat", "flow"]].to_numpy(np.float32).reshape(-1, 60, 2)
    return torch.tensor(np.array([rows[at : at + 10].T for rows in values for at in starts]))


def dated(form):
    return FRAME.assign(time=FRAME.time.dt.strftime(form))


CSV = FRAME.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)
SAVED = {
    "plain": CSV,
    "german": dated("%d.%m.%Y %H:%M:%S").to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "spaces": dated("%Y-%m-%dT%H:%M:%S").to_string(index=False),
    "quoted": FRAME.to_csv(index=False, quoting=1, decimal=","),
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "title": f"Pump export,2024,,,\n\n{HEADER.upper()}\n,,°C,l/s,\n{BODY}",
    "blank rows": CSV.replace("\n", "\n,,,,\n  \n", 70),
    "trailing separators": CSV.replace("\n", ",\n"),
    "index": FRAME.to_csv(),
    "interleaved": FRAME.sort_values("time", kind="stable"),
    "newest first": FRAME.sort_values(["machine", "time"], ascending=[True, False]),
    "shuffled": FRAME.sample(frac=1, random_state=0).sort_values("machine", kind="stable"),
    "american": dated("%m/%d/%Y %I:%M:%S %p"),
    "british": dated("%d/%m/%y %H:%M:%S"),
    "words": dated("%d %b %Y, %H:%M:%S"),
    "zoned": dated("%Y-%m-%dT%H:%M:%S+02:00"),
    "without seconds": dated("%Y/%m/%d %H:%M"),
    "seconds": FRAME.assign(time=FRAME.index % 60 / 4),
    "date and time": dated("%H:%M:%S").assign(date=FRAME.time.dt.strftime("%d/%m/%Y")),
    "dates as the index": FRAME.sample(frac=1, random_state=0)
    .sort_values("machine", kind="stable")
    .set_index("time")
    .rename_axis(None)
    .to_csv(),
    "digits": dated("%Y%m%d%H%M%S"),
    "digits apart": dated("%H%M%S").assign(date=20240314),
    "no time": FRAME.drop(columns="time"),
}


@pytest.mark.parametrize("way", [*SAVED, "parquet"])
def test_every_way_of_saving_gives_the_same_windows(tmp_path, way):
    name = "año 1/log é.parquet" if way == "parquet" else "año 1/log é.csv"
    splits, batch = read(tmp_path, SAVED.get(way, FRAME), name)
    assert torch.equal(batch.x, windows_of(FRAME)) and batch.axes == "CT"
    assert splits.classes == ["ok", "worn"] and splits.facts["names"] == ["heat", "flow"]
    # The label changes at row 32, so the window from 25 has seven rows of the first.
    assert batch.y.tolist() == ([0] * 6 + [1] * 5) * 6
    assert splits.train.groups.tolist() == [n for n in range(6) for _ in range(11)]


def with_cell(row, column, value):
    frame = FRAME.astype(object)
    frame.loc[row, column] = value
    return frame


TAKING_TURNS = recordings(40, 12).sort_values("time", kind="stable")
ACROSS_MIDNIGHT = FRAME.assign(time=FRAME.time - pandas.Timedelta("11 days 9h 5min"))


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (with_cell(7, "heat", "hot"), {}, "line 9, column heat: 'hot' isn't a number"),
        ("Title\n\n" + with_cell(7, "flow", "inf").to_csv(), {}, "line 11: flow is infinite"),
        (with_cell(3, "machine", ""), {}, "line 5 has no group"),
        (with_cell(3, "time", ""), {}, "line 5 has no time"),
        (with_cell(3, "time", "soon"), {}, "data.date_format"),
        (CSV + "m5,2024-03-14", {}, "line 362 has 2 cells where 5 are expected"),
        (BODY, {}, "needs a header"),
        (CSV, {"group": None, "same_groups": True}, "set data.group=machine"),
        (CSV, {"group": "machnie"}, "no column machnie. Set data.group to one of machine"),
        (
            FRAME.assign(machine=FRAME.index // 60).rename(columns={"machine": "pump"}),
            {"group": None},
            "data.group=pump",
        ),
        (TAKING_TURNS.rename(columns={"machine": "id"}), {"group": None}, "data.group=id"),
        (
            TAKING_TURNS.rename(columns={"machine": "k"}),
            {"group": None, "channels": ["heat"]},
            "data.group=k",
        ),
        (FRAME.assign(cycle=FRAME.index % 60), {}, "the column cycle rises"),
        (FRAME.rename(columns={"flow": "y", "label": "activity"}), {}, "Set data.label"),
        (CSV, {"window": 61}, "the longest has 60"),
        (CSV, {"window": None}, "set data.window"),
        (CSV, {"channels": ["heat", "label"]}, "column label: 'ok' isn't a number"),
        (CSV.replace("flow", "heat"), {}, "two columns named heat"),
        (CSV.replace("label", "state"), {}, "Set data.label"),
        (FRAME.assign(label=""), {}, "has no labels"),
        (FRAME.assign(flow=""), {}, "flow has no value"),
        (FRAME.assign(time=FRAME.index % 7), {}, "sort the rows by time"),
        (FRAME.assign(heat="1,234", flow="2,500"), {}, "data.decimal"),
        (
            ACROSS_MIDNIGHT.to_csv(index=False, date_format="%d/%m/%Y %H:%M:%S"),
            {},
            "the day or the month may come first",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_faulty_or_ambiguous_recording_is_explained(tmp_path, content, keys, message):
    with pytest.raises(ToughenError, match=re.escape(message)):
        read(tmp_path, content, **keys)


def test_settings_settle_what_a_file_leaves_open(tmp_path):
    form = "%d/%m/%Y %H:%M:%S"
    text = ACROSS_MIDNIGHT.to_csv(index=False, date_format=form).replace("worn", "usé")
    keys = {"date_format": form, "encoding": "cp1252", "channels": ["Flow", "3"]}
    splits, batch = read(tmp_path, text, **keys)
    assert torch.equal(batch.x, windows_of(FRAME).flip(1)) and splits.classes == ["ok", "usé"]
    with pytest.raises(ToughenError, match=r"data\.encoding"):
        TimeSeries(tmp_path / "log.csv", **KEYS).read()


def test_no_window_crosses_a_pause_and_gaps_are_filled_and_counted(tmp_path):
    paused = FRAME.assign(
        time=FRAME.time + pandas.Timedelta("1h") * (FRAME.index % 60 >= 22).astype(int)
    )
    splits, batch = read(tmp_path, paused)
    assert torch.equal(batch.x, windows_of(FRAME, [0, 5, 10, 22, 27, 32, 37, 42, 47]))
    assert "go back at 6 places" in " ".join(splits.notes)

    holed = with_cell([3, *range(80, 90)], "heat", "NA")
    splits, batch = read(tmp_path, holed)
    assert len(batch) == 65 and batch.x[0, 0, 3] == pytest.approx(FRAME.heat[[2, 4]].mean())
    assert "11 missing values" in " ".join(splits.notes)


def sides(samples):
    """The distinct values in each part of a split; the recordings' flow never repeats."""
    parts = split(samples, 0.3, seed=1)
    return [set(part.batch(torch.arange(len(part))).x[:, 1].flatten().tolist()) for part in parts]


def test_no_machine_and_no_step_is_on_both_sides(tmp_path):
    counting = FRAME.assign(flow=FRAME.index)
    train, test = sides(read(tmp_path, counting, channels=["heat", "flow"])[0].train)
    assert test and not {row // 60 for row in train} & {row // 60 for row in test}

    one = counting.drop(columns=["machine", "time"])
    splits, _ = read(tmp_path, one, group=None, stride=2, channels=["heat", "flow"])
    train, test = sides(splits.train)
    assert test and not train & test and "blocks of time" in " ".join(splits.notes)


def test_a_folder_has_a_recording_in_each_file_and_splits_share_no_group(tmp_path):
    for name, rows in FRAME.groupby("machine"):
        columns = ["heat", "flow", "label"] if name == "m0" else ["label", "flow", "heat"]
        rows[columns].to_csv(tmp_path / f"{name}.csv", index=False)
    samples = TimeSeries(tmp_path, window=10, stride=5).read().train
    assert torch.equal(samples.batch(torch.arange(66)).x, windows_of(FRAME))
    assert len(samples.groups.unique()) == 6

    (parts := tmp_path / "parts").mkdir()
    FRAME[:240].to_parquet(parts / "train.parquet")
    FRAME[240:].to_csv(parts / "test.csv", index=False)
    assert len(TimeSeries(parts, **KEYS).read().test) == 22
    FRAME[210:].to_csv(parts / "test.csv", index=False)
    with pytest.raises(ToughenError, match="group m3 is in the training and in the test"):
        TimeSeries(parts, **KEYS).read()
    assert len(TimeSeries(parts, **KEYS, same_groups=True).read().test) == 27


def test_a_file_for_each_class_is_split_in_time(tmp_path):
    for name, rows in FRAME.groupby("machine"):
        rows.assign(label=name).drop(columns="machine").to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    plan = read_plan("timeseries/folder", [f"data.path={tmp_path}", "data.window=5"], Progress())
    assert len(plan.test.labels.unique()) == len(plan.train.labels.unique()) == 6


def test_sources_with_offset_clocks_are_not_sorted_into_each_other(tmp_path):
    offset = FRAME.assign(time=FRAME.time + pandas.to_timedelta(FRAME.index // 60, "s"))
    _, batch = read(tmp_path, offset.drop(columns="machine"), group=None)
    assert torch.equal(batch.x, windows_of(FRAME))


def test_the_test_split_sets_no_statistic_and_its_windows_do_not_overlap(tmp_path):
    def planned(frame):
        frame.to_csv(tmp_path / "log.csv", index=False)
        keys = [f"data.path={tmp_path}", "data.window=10", "data.stride=1", "data.group=machine"]
        return read_plan("timeseries/folder", keys, Progress())

    plan = planned(FRAME)
    assert plan.test.positions().diff().tolist() == [10] * 5 and len(plan.train) == 5 * 51
    scaled = FRAME.assign(
        heat=FRAME.heat * (1 + 99 * (FRAME.index // 60 == int(plan.test.groups[0])))
    )
    assert planned(scaled).facts == plan.facts


@pytest.mark.slow
def test_training_rows_are_known_in_other_windows(toughen, tmp_path):
    long, run = recordings(4, 300), tmp_path / "run"
    long.to_csv(tmp_path / "log.csv", index=False)
    long[7:].to_csv(tmp_path / "again.csv", index=False)
    recordings(4, 300, seed=1).to_csv(tmp_path / "new.csv", index=False)
    keys = ["data.window=40", "data.group=1", "model.widths=[8]", "train.epochs=30", "eval.eps=[]"]
    toughen("run", "timeseries/folder", f"data.path={tmp_path / 'log.csv'}", *keys, "--out", run)
    gate = ["data.window=45", "--require", "clean=0.1"]
    # Its rows are new, but its machines have the names of those in training.
    new = ["eval", run, f"data.path={tmp_path / 'new.csv'}", *gate]
    assert "Failed: shared-groups" in toughen(*new, code=1).stderr
    toughen(*new, "data.same_groups=true")
    said = toughen("eval", run, f"data.path={tmp_path / 'again.csv'}", *gate, code=1).stderr
    assert "in the model's training data" in said

    turns = long.sort_values("time", kind="stable")
    turns.to_csv(tmp_path / "turns.csv", index=False)
    assert table(toughen("predict", run, tmp_path / "turns.csv").stdout)[0]["last_row"] == "157"
    turns.rename(columns={"machine": "Pump"}).to_csv(tmp_path / "turns.csv", index=False)
    assert (
        "If pump is that column" in toughen("predict", run, tmp_path / "turns.csv", code=2).stderr
    )


@pytest.mark.slow
def test_a_run_learns_from_a_recording_and_predicts_each_window(toughen, tmp_path):
    FRAME.to_csv(tmp_path / "log.csv", index=False)
    keys = [f"data.path={tmp_path / 'log.csv'}", "data.window=10", "data.group=machine"]
    keys += ["data.stride=5", "model.widths=[8]", "train.epochs=10", "train.lr=0.02", "eval.eps=[]"]
    toughen("run", "timeseries/folder", *keys, "--out", tmp_path / "run")
    assert json.loads((tmp_path / "run" / "results.json").read_text())["clean"]["accuracy"] > 0.9
    assert len(read_plan("timeseries/folder", keys, Progress()).test.groups.unique()) == 1
    toughen("eval", tmp_path / "run", "eval.suite=pgd")

    new = recordings(seed=1)[60:120]
    new[["flow", "machine", "time", "heat"]].to_parquet(tmp_path / "new.parquet")
    rows = table(toughen("predict", tmp_path / "run", tmp_path / "new.parquet").stdout)
    assert [(row["first_row"], row["last_row"]) for row in rows[:2]] == [("1", "10"), ("6", "15")]
    assert rows[1]["group"] == "m1" and rows[1]["time"].startswith("2024-03-14 09:00:50")
    assert [row["label"] for row in rows[:5] + rows[7:]] == ["ok"] * 5 + ["worn"] * 4
    (tmp_path / "less.csv").write_text(FRAME[["heat", "time"]].to_csv())
    said = toughen("predict", tmp_path / "run", tmp_path / "less.csv", code=2).stderr
    assert "no column flow" in said
