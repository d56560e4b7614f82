"""One random data set gives one manifest, in whichever layout it is written."""

from pathlib import Path

import drawn
import numpy as np
import pandas
import pytest
import torch
from drawn import ADAPTERS, FIRST, SMALL, TABLES, Sample, numbers_in, save_table, seeds, writers_for
from layouts import lines

from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries

# The layouts of unlabelled texts and of long recordings have the tests at the end.
OTHERS = {("text", "lines"), ("timeseries", "c-mapss"), ("timeseries", "series-in-rows")}


def final_split(sample, adapter):
    """Without a test split, the first fold is one."""
    if sample.split == "validation":
        return "train" if ADAPTERS[adapter].use_validation else "unused"
    return sample.split or ("test" if sample.fold == "1" else "train")


def targets_in(samples, splits):
    if splits.target_kind == "classes":
        return [splits.classes[y] for y in samples.labels.tolist()]
    if splits.target_kind == "numbers":
        return [(y,) for y in samples.labels.tolist()]
    return [tuple(sorted(np.compress(y, splits.classes))) for y in samples.labels.tolist()]


def read(adapter, path):
    """The layout, and the samples that are used: by their content, and as the manifest has them."""
    splits = ADAPTERS[adapter](path=path, **SMALL.get(adapter, {})).read()
    parts = [part for part in (splits.train, splits.test) if part is not None]
    numbers = [number for part in parts for number in numbers_in(adapter, part)]
    targets = [target for part in parts for target in targets_in(part, splits)]
    rows = [row for row in splits.manifest.rows if row.split != "unused"]
    assert [set(row.target) for row in rows] == list(map(set, targets))
    found = zip(numbers, targets, rows, strict=True)
    samples = [Sample(n, target, row.split, row.fold, row.group) for n, target, row in found]
    return splits.manifest.guesses["layout"], sorted(samples)


def cases():
    for seed in seeds(len(FIRST)):
        for writer in writers_for(drawn.draw(seed)[0], seed):
            yield pytest.param(seed, writer, id=f"{writer.adapter}-{writer.name}-{seed}")


@pytest.mark.parametrize(("seed", "writer"), list(cases()))
def test_each_layout_gives_the_samples_that_were_drawn(seed, writer, tmp_path):
    samples = drawn.draw(seed)[1]
    expected = [sample._replace(split=final_split(sample, writer.adapter)) for sample in samples]
    found = read(writer.adapter, writer(samples, tmp_path / "data"))
    assert found == (writer.layout, [sample for sample in expected if sample.split != "unused"])


def test_every_layout_is_written_with_the_usual_seeds():
    folders = Path(__file__).parents[2].glob("adapters/*/adapter.py")
    assert {file.parent.name for file in folders} == {*ADAPTERS, "tabular"}  # See tests/tables.
    known = {
        (name, layout.name)
        for name, adapter in ADAPTERS.items()
        for rank in adapter.layouts
        for layout in rank
    }
    used = [writer for seed, traits in enumerate(FIRST) for writer in writers_for(traits, seed)]
    written = {(writer.adapter, writer.layout) for writer in used}
    assert written | OTHERS == known | {(name, "manifest") for name in ADAPTERS}


@pytest.mark.parametrize("seed", seeds(1))
def test_texts_without_labels_are_the_same_on_lines_and_in_a_table(seed, tmp_path):
    texts = [drawn.sentence(n) for n in np.random.default_rng(seed).permutation(9)]
    lines(tmp_path / "new.txt", texts)
    save_table({"text": texts}, tmp_path / "new.csv")
    for name, layout in (("new.txt", "lines"), ("new.csv", "table")):
        found = Text(path=tmp_path / name).read_all("lstm", None).manifest
        assert found.layout == layout
        assert [(row.content, row.target) for row in found.rows] == [((t,), None) for t in texts]


def windows_in(path, **keys):
    """The layout, and each window's split, group, first channel and target."""
    adapter = TimeSeries(path=path, **keys)
    adapter.target_kind = "numbers"  # So few whole numbers could be classes.
    splits = adapter.read()
    batches = [part.batch(torch.arange(len(part))) for part in (splits.train, splits.test) if part]
    pairs = [pair for b in batches for pair in zip(b.x[:, 0].tolist(), b.y.tolist(), strict=True)]
    rows = zip(splits.manifest.rows, pairs, strict=True)
    return splits.manifest.layout, sorted((row.split, row.group, *pair) for row, pair in rows)


@pytest.mark.parametrize("seed", seeds(1))
def test_series_to_forecast_are_the_same_in_rows_and_in_a_long_table(seed, tmp_path):
    draws = np.random.default_rng(seed)
    window, horizon, steps = draws.integers((2, 1, 12), (6, 4, 30)).tolist()
    values = {f"shop {name}": draws.integers(0, 999, steps) + 0.5 for name in "aébc"}
    expected = sorted(
        ("train", name, x[at - window : at].tolist(), [x[at : at + horizon].tolist()])
        for name, x in values.items()
        for at in range(window, steps - horizon + 1)
    )
    days = pandas.date_range("2024-01-20", periods=steps).strftime("%Y-%m-%d")
    wide = pandas.DataFrame(values, days).T.reset_index(names="group")
    long = wide.melt("group", var_name="date").sample(frac=1, random_state=seed)
    for form in TABLES:
        for layout, frame in {"series-in-rows": wide, "files": long}.items():
            save_table(frame, path := tmp_path / f"{layout}.{form}")
            assert windows_in(path, window=window, horizon=horizon) == (layout, expected), form


@pytest.mark.parametrize("seed", seeds(1))
def test_remaining_lives_are_the_same_as_c_mapss_and_in_a_table(seed, tmp_path):
    draws = np.random.default_rng(seed)
    window, expected, frames = int(draws.integers(3, 7)), [], []
    for split, left in {"train": [0, 0, 0], "test": draws.integers(1, 90, 2)}.items():
        rows = []
        for unit, rest in enumerate(left, 1):
            cycles = np.arange(1, draws.integers(15, 30))
            x, lives = draws.integers(0, 999, (len(cycles), 24)) + 0.5, rest + cycles[::-1] - 1
            rows += np.c_[np.full(len(x), unit), cycles, x].tolist()
            name = str(unit) if split == "train" else f"test {unit}"
            frames.append(pandas.DataFrame(x).add_prefix("s"))
            frames[-1] = frames[-1].assign(unit=name, split=split, target=lives)
            ends = range(window, len(x) + 1, window)
            expected += [(split, name, x[n - window : n, 0].tolist(), lives[n - 1]) for n in ends]
        written = (" ".join(f"{value:g}" for value in row) for row in rows)
        lines(tmp_path / "nasa" / f"{split}_FD001.txt", written)
    lines(tmp_path / "nasa" / "RUL_FD001.txt", left)
    save_table(pandas.concat(frames), tmp_path / "log.csv")
    keys = {"window": window, "label": "rul", "time": ["cycle"]}
    assert windows_in(tmp_path / "nasa", **keys) == ("c-mapss", sorted(expected))
    assert windows_in(tmp_path / "log.csv", window=window) == ("files", sorted(expected))


def test_a_label_that_ends_in_a_number_leaves_tabs_the_separator(tmp_path):
    samples = [Sample(n, ("idle", "sensor 2")[n % 2], "train", "", "") for n in range(8)]
    path = drawn.one_table("timeseries", samples[::-1], tmp_path, "tsv")
    assert read("timeseries", path) == ("files", samples)
