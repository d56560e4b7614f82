"""Every adapter reads its tables by one reader, so all are held to the same variants."""

import csv
import gzip
import json

import numpy as np
import pandas
import pytest

import media
from corpora import reviews
from helpers import recordings
from toughen.adapters.image import Image
from toughen.adapters.shared.splits import split_among_words, split_of
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.core import ToughenError

VALUES = np.random.default_rng(0).normal(0, 2000, (8, 3)).round(2)
FILES = [(f"{name}/{n}.png", name[:3]) for n in range(2) for name in ("blue", "red <b>")]
FRAMES = {
    "wide": pandas.DataFrame(VALUES, columns=["t0", "t1", "t2"]).assign(label=["a b", "c"] * 4),
    "long": recordings(2, 10).astype({"time": str}),
    "text": pandas.DataFrame([*reviews(5), ('so, "so"; fine', "pos")], columns=["text", "label"]),
    "files": pandas.DataFrame(FILES, columns=["path", "label"]),
}
READERS = {
    "wide": TimeSeries,
    "long": lambda path, **keys: TimeSeries(path, window=5, group="machine", **keys),
    "text": Text,
    "files": Image,
}
NUMERIC = ["wide", "long"]


@pytest.fixture
def read(kind, tmp_path):
    if kind == "files":
        media.write_pictures(tmp_path, n=2, side=8)

    def read(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return READERS[kind](tmp_path / name).read()

    return read


def saved(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def summary(splits):
    return splits.train.digest(), splits.classes, splits.test


def spelt(frame, spell):
    return saved(frame.map(lambda v: spell(v) if isinstance(v, float) else v), sep=";")


def with_line(frame, at, line):
    lines = saved(frame).splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]])


SAME = {
    "semicolons": lambda f: saved(f, sep=";", decimal=","),
    "tabs": lambda f: saved(f, sep="\t"),
    "bars": lambda f: saved(f, sep="|"),
    "quoted": lambda f: saved(f, quoting=csv.QUOTE_ALL),
    "quoted with a decimal comma": lambda f: saved(f, quoting=csv.QUOTE_ALL, decimal=","),
    "windows": lambda f: "\ufeff" + saved(f, lineterminator="\r\n"),
    "old mac": lambda f: saved(f, lineterminator="\r"),
    "no last line end": lambda f: saved(f).rstrip(),
    "blank rows": lambda f: saved(f).replace("\n", "\n\n,,\n  \n"),
    "trailing separators": lambda f: saved(f).replace("\n", ",\n"),
    "header's case": lambda f: saved(f.rename(columns=lambda name: f" {name.upper()} ")),
    "label first": lambda f: saved(f[["label", *f.columns[:-1]]]),
    "index": lambda f: saved(f, index=True),
    "extra column": lambda f: saved(f.assign(remarks="checked")),
    "title": lambda f: "Export of May\n\n" + saved(f),
    "metadata": lambda f: "Author,Ann\nVersion,2\nSite,North\n" + saved(f),
    "separator for Excel": lambda f: "sep=;\n" + saved(f, sep=";"),
    "comment": lambda f: with_line(f, 3, "# checked by Ann"),
    "code fence": lambda f: f"```csv\n{saved(f)}```\n",
}
FORMATS = {
    "table.csv.gz": lambda f: gzip.compress(saved(f).encode()),
    "TABLE.TSV": lambda f: saved(f, sep="\t"),
    "table.parquet": lambda f: f.to_parquet(),
    "table.jsonl": lambda f: f.to_json(orient="records", lines=True),
    "table.json": lambda f: json.dumps(f.to_dict("records"), indent=1),
}
NUMBERS = {
    "thousands commas": lambda v: f"{v:,.4f}",
    "thousands points": lambda v: f"{v:,.4f}".translate(str.maketrans(",.", ".,")),
    "thousands spaces": lambda v: f"{v:,.4f}".translate(str.maketrans(",.", "\u00a0,")),
    "exponent": lambda v: f"{v:.8E}",
    "minus sign": lambda v: f"{v:.4f}".replace("-", "−"),
    "brackets": lambda v: f"({-v:.4f})" if v < 0 else f"{v:.4f}",
    "trailing minus": lambda v: f"{-v:.4f}-" if v < 0 else f"{v:.4f}",
    "full width": lambda v: "".join(chr(ord(c) + 0xFEE0) if c != "-" else c for c in f"{v:.4f}"),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_every_variant_gives_the_same_data(kind, read):
    frame = FRAMES[kind]
    clean = read(saved(frame))
    labels = frame.label[2::5] if kind == "long" else frame.label
    assert [clean.classes[y] for y in clean.train.labels] == list(labels)
    found = {name: read(write(frame)) for name, write in SAME.items()}
    found |= {name: read(write(frame), name) for name, write in FORMATS.items()}
    assert [name for name, splits in found.items() if summary(splits) != summary(clean)] == []
    assert "table.csv: the text on line 1, 2, 3 was skipped." in found["metadata"].notes
    assert "table.csv: the text on line 4 was skipped." in found["comment"].notes


@pytest.mark.parametrize("kind", NUMERIC)
@pytest.mark.parametrize("spelling", NUMBERS)
def test_every_spelling_gives_the_same_numbers(kind, read, spelling):
    frame = FRAMES[kind]
    assert summary(read(spelt(frame, NUMBERS[spelling]))) == summary(read(saved(frame)))


@pytest.mark.parametrize("kind", [*NUMERIC, "files"])
def test_units_are_skipped_and_totals_refused(kind, read):
    frame, rest = FRAMES[kind], len(FRAMES[kind].columns) - 1
    assert summary(read(with_line(frame, 1, "unit" + ",kg" * rest))) == summary(read(saved(frame)))
    with pytest.raises(ToughenError, match="ends with a row Total"):
        read(saved(frame) + "Total" + ",12" * rest)


@pytest.mark.parametrize("kind", NUMERIC)
def test_a_column_of_words_is_left_out_by_name(kind, read):
    notes = read(saved(FRAMES[kind].assign(remarks="checked"))).notes
    assert "table.csv: the column remarks has no numbers, and was left out." in notes


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize(
    ("damage", "name", "message"),
    [
        (lambda text: text + "a,1,2,3,4,5,6\n", "a.csv", "has 7 cells where . are expected"),
        (lambda text: text.partition("\n")[0], "a.csv", "has no rows"),
        (lambda text: "", "a.csv", "has no rows"),
        (lambda text: text.encode("utf-16"), "a.csv", r"set data\.encoding"),
        (lambda text: gzip.compress(text.encode())[:-9], "a.csv.gz", "isn't a whole gzip file"),
        (lambda text: text, "a.parquet", "isn't a whole Parquet file"),
        (lambda text: text, "a.xlsx", "isn't a whole spreadsheet"),
        (lambda text: text, "a.zip", "an archive; unpack it"),
    ],
)
def test_a_damaged_table_is_refused_with_its_cause(kind, read, damage, name, message):
    with pytest.raises(ToughenError, match=message):
        read(damage(saved(FRAMES[kind])), name)


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize("name", ["val", "Validation_set", "dev"])
def test_a_validation_table_stands_in_for_a_missing_test_split(kind, read, tmp_path, name):
    frame = FRAMES[kind]
    other = frame.assign(machine=frame.machine + "b") if kind == "long" else frame[::-1]
    train, test = read(saved(frame), "train.csv"), read(saved(other), f"{name}.csv")
    splits = READERS[kind](tmp_path).read()
    assert splits.train.digest() == train.train.digest()
    assert splits.test.labels.tolist() == test.train.labels.tolist()
    assert any("serves as the test split" in note for note in splits.notes)


@pytest.mark.parametrize(
    ("name", "whole", "among_words"),
    [
        ("Training set", "train", "train"),
        ("VAL", "validation", "validation"),
        ("FordA_TEST", None, "test"),
        ("train_dev1", None, "train"),
        ("contest", None, None),
        ("values", None, None),
    ],
)
def test_the_names_of_splits(name, whole, among_words):
    assert (split_of(name), split_among_words(name)) == (whole, among_words)


def test_validation_arrays_stand_in_for_a_missing_test_split(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=VALUES, y_train=[0, 1] * 4, x_val=VALUES[:1], y_val=[1])
    assert TimeSeries(tmp_path / "a.npz").read().test.labels.tolist() == [1]


def test_keys_that_a_reader_has_no_use_for_are_named(tmp_path):
    def notes(adapter):
        return " ".join(adapter.read().notes)

    np.savez(archive := tmp_path / "a.npz", x=VALUES, y=[0, 1] * 4)
    assert not notes(TimeSeries(archive, axes="CT"))
    said = notes(TimeSeries(archive, label="1", ignore=["2"]))
    assert "Ignored data.label:" in said and "Ignored data.ignore:" in said
    (table := tmp_path / "a.csv").write_text(saved(FRAMES["wide"]))
    said = notes(TimeSeries(table, "FordA", axes="TC"))
    assert all(f"Ignored data.{key}:" in said for key in ("name", "axes"))
    table.write_text(saved(FRAMES["long"].drop(columns="time")))
    assert "Ignored data.date_format:" in notes(READERS["long"](table, date_format="%Y"))
    for text, label in reviews(2):
        (tmp_path / "texts" / label).mkdir(parents=True)
        (tmp_path / "texts" / label / "a.txt").write_text(text)
    said = notes(Text(tmp_path / "texts", label="mood", config="small"))
    assert "Ignored data.label:" in said and "Ignored data.config:" in said
    images = media.write_pictures(tmp_path / "images", n=1, side=8)
    assert "Ignored data.encoding:" in notes(Image(images, encoding="cp1252"))
