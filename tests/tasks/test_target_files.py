"""Numeric targets, sets of labels and forecasts, from the files that users have."""

import numpy as np
import pandas
import pytest
import torch
from targets import daily, series, written

from toughen.core import Progress, ToughenError
from toughen.core.runs.workflow import read_plan


def read(path, *keys, recipe="timeseries/folder"):
    return read_plan(recipe, [f"data.path={path}", *keys], Progress())


def targets(plan):
    return sorted(torch.cat([plan.train.labels, plan.test.labels]).tolist())


def name(plan):
    return plan.train.task.name


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
def test_quantities_are_regression(tmp_path, options):
    frame, life, _ = series()
    plan = read(written(frame.assign(target=life), tmp_path, **options))
    assert name(plan) == "regression" and targets(plan) == pytest.approx(sorted(life))
    assert plan.facts["targets"]["mean"] == pytest.approx([float(plan.train.labels.mean())])


def test_several_columns_are_several_outputs_and_no_inputs(tmp_path):
    frame, life, slope = series()
    plan = read(written(frame.assign(life=life, slope=slope), tmp_path), "data.label=[slope,life]")
    assert plan.classes == ["slope", "life"] and plan.facts["steps"] == 16
    assert np.allclose(targets(plan), sorted(zip(slope, life, strict=True)))


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (np.arange(60) % 3, "classification"),
        (np.arange(60) % 3 / 2, "classification"),
        (np.arange(120) % 30, "classification"),
        (np.arange(60) / 7, "regression"),
        (["a;b", "a", "b", "c;a"] * 15, "multi-label"),
        (["['a', 'b']", "['a']", "[]"] * 20, "multi-label"),
        (["Paris, France", "Rome, Italy"] * 30, "classification"),
    ],
)
def test_the_task_follows_from_the_labels(tmp_path, values, task):
    assert name(read(written(series(len(values))[0].assign(label=values), tmp_path))) == task


def test_many_whole_numbers_are_asked_about(tmp_path):
    file = written(series()[0].assign(label=100 + 3 * np.arange(60)), tmp_path)
    with pytest.raises(ToughenError, match=r"60 different whole numbers.*task=regression"):
        read(file)
    assert targets(read(file, "task=regression")) == [*range(100, 280, 3)]


@pytest.mark.parametrize("gap", ["", "NA", "nan", "?"])
def test_missing_targets_are_left_out_and_counted(tmp_path, gap):
    frame, life, _ = series()
    plan = read(written(frame.assign(target=[gap] * 3 + [*life[3:]]), tmp_path))
    assert targets(plan) == pytest.approx(sorted(life[3:]))
    assert any("3 samples have no label" in note for note in plan.notes)


@pytest.mark.parametrize("cell", ["broken", "inf", "12 h"])
def test_text_among_numbers_is_an_error_with_its_row(tmp_path, cell):
    frame, life, _ = series()
    with pytest.raises(ToughenError, match=r"(line|row) 7\b.*target"):
        read(written(frame.assign(target=[*life[:5], cell, *life[6:]]), tmp_path))


def test_columns_of_flags_are_labels(tmp_path):
    frame, life, slope = series()
    frame = frame.assign(hot=life > 100, worn=(slope > 0).astype(int))
    plan = read(written(frame, tmp_path), "data.label=[hot,worn]")
    assert name(plan) == "multi-label" and plan.classes == ["hot", "worn"]
    assert targets(plan) == sorted(frame[["hot", "worn"]].to_numpy(float).tolist())
    with pytest.raises(ToughenError, match="one-hot"):
        read(written(frame.assign(worn=~frame.hot), tmp_path), "data.label=[hot,worn]")


def test_a_regression_ts_file(tmp_path):
    frame, life, _ = series()
    life = life.round()
    rows = [f"{','.join(map(str, x))}:{y}" for x, y in zip(frame.values, life, strict=True)]
    head = ["@problemName p", "@timeStamps false", "@univariate true", "@targetLabel true", "@data"]
    for split, own in {"TRAIN": rows[:40], "TEST": rows[40:]}.items():
        (tmp_path / f"p_{split}.ts").write_text("\n".join(head + own))
    plan = read(tmp_path)
    assert name(plan) == "regression" and plan.test.labels.tolist() == life[40:].tolist()


def test_arrays_of_targets(tmp_path):
    frame, life, slope = series()
    np.savez(tmp_path / "a.npz", x=frame.to_numpy(), y=np.stack([life, slope], 1))
    assert np.allclose(targets(read(tmp_path / "a.npz")), sorted(zip(life, slope, strict=True)))


def test_a_window_takes_the_target_at_its_end(tmp_path):
    cycle = np.tile(np.arange(30), 8)
    columns = {"unit": np.arange(240) // 30, "wear": cycle / 10, "rul": 29 - cycle}
    keys = ["data.window=5", "data.stride=1", "data.group=unit", "data.label=rul", "data.cap=20"]
    keys.append("data.channels=[wear]")
    plan = read(written(pandas.DataFrame(columns), tmp_path), *keys)
    batch = plan.train.batch(torch.arange(len(plan.train)))
    assert batch.x.shape[1:] == (1, 5)
    assert batch.y.equal((29 - 10 * batch.x[:, 0, -1]).round().clamp_max(20))


def test_a_forecast_shares_and_measures_nothing_across_its_split(tmp_path):
    frame = daily().assign(load=np.arange(400.0))
    plan = read(written(frame, tmp_path), "data.window=16", "data.horizon=4", "data.label=load")
    train, test = (part.batch(torch.arange(len(part))) for part in (plan.train, plan.test))
    assert name(plan) == "forecast" and train.y.shape[1:] == (1, 4) and train.x.shape[1] == 2
    assert train.y[:, 0].equal(train.x[:, 0, -1:] + torch.arange(1, 5))
    assert train.y.max() < test.x[:, 0].min() and test.y.unique().numel() == test.y.numel()
    assert plan.facts["mean"][0] == pytest.approx(float(train.x[:, 0].mean()), rel=1e-4)
    assert plan.facts["targets"]["mean"] == pytest.approx([float(train.y.mean())])


def test_the_season_is_found_in_the_training_part(tmp_path):
    plan = read(written(daily(), tmp_path), "data.window=12", "data.horizon=4")
    assert plan.train.task.season == 8 and plan.classes == ["load", "heat"]


def test_a_gap_in_the_horizon_is_never_filled_in(tmp_path):
    frame = daily().assign(load=np.arange(400.0))
    frame.loc[100, "load"] = np.nan
    plan = read(written(frame, tmp_path), "data.window=16", "data.horizon=4")
    assert 100 not in plan.train.labels[:, 0] and 99 in plan.train.labels[:, 0]


def test_label_numbers_take_their_names_from_a_file_beside_them(tmp_path):
    rows = [f"{'so ' * n}many words\t{['0,2', '1', '2', '0'][n % 4]}\tid{n}" for n in range(40)]
    (tmp_path / "train.tsv").write_text("\n".join(rows))
    (tmp_path / "labels.txt").write_text("joy\nfear\nlove\n")
    plan = read(tmp_path, "model=lstm", recipe="text/goemotions-small")
    assert plan.classes == ["joy", "fear", "love"]
    assert torch.tensor(targets(plan)).sum(0).tolist() == [20, 10, 20]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["data.horizon=4"], "set data.window"),
        (["data.window=16", "data.horizon=4", "data.label=rain"], "no channel"),
        (["data.window=16", "data.horizon=4", "task=multi-label"], "forecast"),
        (["data.window=16", "data.horizon=4", "task.tolerance=-1"], "above 0"),
        (["data.window=300", "data.horizon=90"], "too (few|short)"),
    ],
)
def test_keys_that_cannot_work_are_named(tmp_path, keys, words):
    with pytest.raises(ToughenError, match=words):
        read(written(daily(), tmp_path), *keys)


def test_cmapss(real_data):
    plan = read(real_data / "cmapss", recipe="timeseries/cmapss")
    left = np.loadtxt(real_data / "cmapss" / "RUL_FD001.txt").clip(max=125)
    assert plan.test.labels.tolist() == left.tolist() and len(plan.train) == 20631 - 100 * 29
