"""The parsers of file formats, called directly."""

import csv
import json
import struct
from functools import partial

import h5py
import layouts
import numpy as np
import openpyxl
import pandas
import pyarrow.parquet
import pytest
import scipy.io

from toughen.adapters.choosing import audit_settings
from toughen.adapters.shared.arrays import read_arrays
from toughen.adapters.shared.class_files import read_classes
from toughen.adapters.shared.tables.formats import read_table
from toughen.adapters.shared.tables.header import LABEL_NAMES, Schema, numbers_the_steps
from toughen.adapters.shared.tables.numbers import is_number
from toughen.adapters.shared.tables.table import Dialect
from toughen.adapters.timeseries.archives import parse_archive
from toughen.adapters.timeseries.signals import read_labels, read_signals
from toughen.core import ToughenError

SCHEMAS = {
    "wide": Schema(
        LABEL_NAMES,
        is_number,
        is_header=partial(numbers_the_steps, label_names=LABEL_NAMES),
        wide=True,
    ),
    "long": Schema(LABEL_NAMES, is_number),
    "text": Schema({"text", *LABEL_NAMES}),
    "files": Schema({"path", *LABEL_NAMES}, lambda cell: cell.endswith(".png"), ragged=True),
}
HEADERS = {"wide": "t0 t1 label", "long": "time heat label", "text": "text label"}
HEADERS["files"] = "path label"
CELLS = {
    "wide": [[f"{n}.5", f"-{n}", "ab"[n % 2]] for n in range(8)],
    "long": [[f"2024-01-01 10:0{n}", f"{n},5", "ab"[n % 2]] for n in range(8)],
    "text": [[f'so, "so"; part {n}', "ab"[n % 2]] for n in range(8)],
    "files": [[f"my photos/{n}.png", "ab"[n % 2]] for n in range(8)],
}
# What comes above the header, between it and the rows, and below them.
AROUND = {
    "plain": ("", "", ""),
    "title": ("Export of May\n\n", "", ""),
    "metadata": ("Author,Ann\nVersion,2\nSite,North\n", "", ""),
    "comment and blanks": ("\n", "# checked\n\n", "\n  \n"),
    "code fence": ("```csv\n", "", "```\n"),
}


def cells_of(table):
    return [list(row) for row in zip(*map(table.texts, range(len(table.columns))), strict=True)]


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def read_twice(path, schema, **keys):
    """Reading with the dialect that was found must give the same table."""
    table = read_table(path, Dialect(**keys), schema)
    again = read_table(path, table.dialect, schema)
    assert (again.names, cells_of(again)) == (table.names, cells_of(table))
    assert (list(again.lines), again.dialect) == (list(table.lines), table.dialect)
    return table


@pytest.mark.parametrize("kind", SCHEMAS)
@pytest.mark.parametrize("separator", ",;|\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_the_dialect_is_found_and_reads_the_same_table_again(tmp_path, kind, separator, quoting):
    path, names = tmp_path / "a.csv", HEADERS[kind].split()
    for headed, (above, between, below) in [
        (False, AROUND["plain"]),
        *((True, a) for a in AROUND.values()),
    ]:
        with path.open("w", newline="") as file:
            writer = csv.writer(file, delimiter=separator, quoting=quoting)
            file.write(above)
            writer.writerows([names] if headed else [])
            file.write(between)
            writer.writerows(CELLS[kind])
            file.write(below)
        table = read_twice(path, SCHEMAS[kind])
        assert (table.names, cells_of(table)) == (names if headed else [], CELLS[kind])
        assert table.dialect == Dialect("utf-8", separator, above.count("\n") + 1 if headed else 0)


def test_a_title_above_no_header_and_runs_of_blanks(write):
    table = read_twice(write("Export of May\n1,2.5,3\n2,0.5,1\n1,7,2\n"), SCHEMAS["wide"])
    assert (table.dialect.header, list(table.lines)) == (0, [2, 3, 4])
    table = read_twice(write("  1   2.5\t3\n 2 0.5  1 \n"), SCHEMAS["wide"])
    assert (table.dialect.separator, cells_of(table)[1]) == (" ", ["2", "0.5", "1"])


def test_keys_overrule_the_guesses(write):
    path, text = write("said:mood\na, b:good\nc, d:bad\n"), SCHEMAS["text"]
    table = read_twice(path, text, separator=":", header=1)
    assert (table.names, table.texts(0)) == (["said", "mood"], ["a, b", "c, d"])
    assert read_twice(write("text,label\nfine,a\n"), text, header=0).texts(0) == ["text", "fine"]
    for spelling in ("\t", "\\t", "TAB"):
        assert cells_of(read_twice(write("a,b\tc\n"), text, separator=spelling)) == [["a,b", "c"]]
    path = write("a;b;c\n" * 1500 + "x,y\n1,2\n")
    assert read_twice(path, SCHEMAS["long"], header=1501).names == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("a,b\n", {"separator": "||"}, "data.separator"),
        ("a,b\n", {"separator": ""}, "data.separator"),
        ("a,b\n", {"separator": '"'}, "data.separator"),
        ("a,b\n", {"header": 3}, "no line 3; set data.header"),
        ("a,b\n", {"header": -1}, "set data.header"),
        ("text,label\n" + "a,b\n" * 1500 + "c,d,e\n", {}, "line 1502 .*separator.*data.header=1"),
        ('text,label\n"a, b",c\n"so" good,d\n', {}, "line 3 has a quote"),
        ('text,label\n"a, b"\nc,d\n', {}, "line 2 has 1 cells"),
    ],
    ids=range(8),
)
def test_a_wrong_key_or_a_faulty_row_is_named(write, text, keys, message):
    with pytest.raises(ToughenError, match=message):
        read_table(write(text), Dialect(**keys), SCHEMAS["text"])


@pytest.mark.parametrize(
    ("kind", "header", "first"),
    [
        ("wide", "t0,t1,label\n", "err,1,rare"),
        ("wide", "t0,t1,label\n", "err,err,a"),
        ("wide", "t0,t1,label\n", "0,1,rare"),
        ("wide", "", "1.5,err,rare"),
        ("long", "time,heat,label\n", "2024-01-01 09:59,err,rare"),
        ("long", "", "2024-01-01 09:59,err,a"),
        ("files", "path,label\n", "gone,0.5"),
    ],
)
def test_a_faulty_first_row_is_a_sample(write, kind, header, first):
    rows = "".join(",".join(cell.replace(",", ".") for cell in row) + "\n" for row in CELLS[kind])
    table = read_twice(write(f"{header}{first}\n{rows}"), SCHEMAS[kind])
    assert (cells_of(table)[0], table.rows, table.notes) == (first.split(","), 9, [])


def test_a_quote_that_is_never_closed_swallows_no_file(write):
    table = read_twice(write('path,label\na.png,"x\nb.png,y\nc.png,z\n'), SCHEMAS["files"])
    assert table.texts(0) == ["a.png", "b.png", "c.png"]


@pytest.mark.parametrize("header", ["0,1,2,3", "date,0,1,OT", ",0,1,2"])
def test_a_header_of_numbers_names_a_recording_s_columns(write, header):
    stamp = "2016-07-01 0{}:00:00" if "date" in header else "{}"
    rows = "".join(f"{stamp.format(n)},{n}.5,7,{n}\n" for n in range(5))
    for headed in (True, False):
        table = read_signals(write(f"{header}\n{rows}"), Dialect(), (), headed)
        assert (table.names, table.rows) == (header.lower().split(","), 5)
    with pytest.raises(ToughenError, match=r"data\.header"):
        read_signals(write(rows), Dialect(), (), headed=True)


@pytest.mark.parametrize(
    ("text", "names"),
    [("kind\n1\n2\n", ["kind"]), (",0\n0,ok\n1,worn\n", ["", "0"]), ("class 1\nclass 2\n", [])],
)
def test_the_header_of_a_file_of_labels(write, text, names):
    table = read_labels(write(text), Dialect(), ())
    assert (table.names, table.rows) == (names, text.count("\n") - bool(names))
    assert cells_of(read_labels(write(text), table.dialect, ())) == cells_of(table)


@pytest.mark.parametrize(
    ("text", "names", "steps"),
    [
        ("level\n1.5\n2\n", ["level"], 2),
        ("NA\n1.5\n2\n", ["channel_1"], 3),
        ("0,1\n1,5\n2,7\n", ["channel_1", "channel_2"], 3),
        ('"a","b"\n"1",2,3\n"2",4,5\n"3",6,7\n', ["", "a", "b"], 3),
    ],
)
def test_the_header_of_a_recording(write, text, names, steps):
    table = read_signals(write(text), Dialect(), (), headed=False)
    assert (table.names, table.rows) == (names, steps)


def workbook(path, merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(path)
    return path


def test_a_sheet_is_chosen_by_its_name_or_number(tmp_path):
    old, new = ([["heat", "label"], *([n + start, "ok"] for n in range(4))] for start in (0, 10))
    read = partial(read_twice, schema=SCHEMAS["long"])
    path = workbook(tmp_path / "a.xlsx", old=old, new=[["Title"], *new])
    assert (read(path).rows, read(path).dialect) == (8, Dialect())
    for sheet in ("new", "NEW", "2"):
        table = read(path, sheet=sheet)
        assert (table.texts(0)[0], table.dialect) == ("10", Dialect(header=2, sheet="new"))
    with pytest.raises(ToughenError, match=r"data\.sheet to one of old, new"):
        read(path, sheet="3")
    assert read(workbook(path, cover=[["Pumps"]], old=old)).dialect.sheet == "old"
    assert read(workbook(path, old=old)).dialect == Dialect(header=1)


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    rows = [[None, "Pumps"], [None, "heat", "label"], [None, "°C"]]
    rows += [[None, n + 0.5, {0: "ok", 3: "worn"}.get(n)] for n in range(6)]
    path = workbook(tmp_path / "a.xlsx", ["B1:C1", "C2:C3", "C4:C6", "C7:C8", "F1:F4"], log=rows)
    table = read_twice(path, SCHEMAS["long"])
    assert (table.names, table.texts(1)) == (["heat", "label"], [*["ok"] * 3, "worn", "worn", ""])


def test_strings_of_variable_length_in_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["label"] = ["ok", "usé"]
        file["log"] = np.array([(1.5, "p1")], [("heat", float), ("pump", h5py.string_dtype())])
    arrays = read_arrays(tmp_path / "a.h5")
    assert (arrays["label"].tolist(), arrays["pump"].tolist()) == (["ok", "usé"], ["p1"])
    assert arrays["label"].dtype.kind == "U"


def test_cells_of_matlab_7_3(tmp_path):
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:

        def stored(name, values, kind, **attributes):
            item = file.create_dataset(name, data=values)
            item.attrs.update(attributes, MATLAB_class=np.bytes_(kind))
            return item.ref

        worn = stored("#refs#/a", np.array([[*b"worn"]], "u2").T, "char")
        blank = stored("#refs#/b", np.zeros(2, "u8"), "char", MATLAB_empty=1)
        seven = stored("#refs#/c", [[7.0]], "double")
        stored("y", np.array([[worn, blank, worn]], h5py.ref_dtype), "cell")
        stored("subject", np.array([[seven], [seven]], h5py.ref_dtype), "cell")
        stored("when", np.ones((1, 6), "u4"), "datetime", MATLAB_object_decode=3)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    arrays = {name: array.tolist() for name, array in read_arrays(path).items()}
    assert arrays == {"y": ["worn", "", "worn"], "subject": [7, 7], "when": []}


def test_an_object_of_matlab_5_is_passed_over_unless_it_is_needed(tmp_path):
    def tagged(kind, *parts):
        body = b"".join(parts)
        return struct.pack("<2I", kind, len(body)) + body.ljust(-(-len(body) // 8) * 8, b"\0")

    def with_object(name):
        scipy.io.savemat(path := tmp_path / "a.mat", {"x": np.eye(2)})
        flags = [tagged(6, struct.pack("<2I", kind, 0)) for kind in (17, 13)]
        shape, number = tagged(5, struct.pack("<2i", 1, 1)), tagged(6, bytes(4))
        words = [tagged(1, word) for word in (name, b"MCOS", b"string")]
        inner = tagged(14, flags[1], shape, tagged(1), number)
        path.write_bytes(path.read_bytes() + tagged(14, flags[0], *words, inner))
        return read_arrays(path)

    assert with_object(b"remark")["x"].tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ToughenError, match=r"trainLabels is an object.*cellstr"):
        with_object(b"trainLabels")


def test_wfdb_signals_of_one_name_and_records_of_segments(tmp_path):
    for name in ("a", "b"):
        layouts.record(tmp_path / name, 20, ["I", "V5", "II"])
    layouts.lines(
        tmp_path / "both.hea",
        ["both/2 3 " + (tmp_path / "a.hea").read_text().split()[2] + " 40", "a 20", "b 20"],
    )
    read = partial(read_signals, dialect=Dialect(), names=(), headed=True)
    both, second = read(tmp_path / "both.hea"), read(tmp_path / "b.hea")
    assert both.names == ["i", "v5", "ii"] and cells_of(both)[20:] == cells_of(second)
    (header := tmp_path / "b.hea").write_text(header.read_text().replace(" II\n", " I\n"))
    assert read(header).names == ["i_1", "v5", "i_3"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ts", "@classLabel true a\n@data\n1,?,3:4,5:a"),
        ("a.ts", "@timeStamps true\n@data\n(10,3),(2,1),(9,?):(0,4),(1,5):a"),
        (
            "a.ts",
            "@timeStamps true\n@data\n(2007-01-01 09:00:00,1),(2007-01-02 00:00:00,3),"
            "(2007-01-01 10:00:00,?):(2007-01-01 09:00:00,4),(2007-01-01 10:00:00,5):a",
        ),
        ("a.arff", "@attribute x relational\n@attribute class {a}\n@data\n'1,?,3\\n4,5,?',a"),
    ],
)
def test_channels_of_the_archives(write, name, text):
    archive = parse_archive(write(text, name), "utf-8")
    np.testing.assert_array_equal(archive.series, [[[1, np.nan, 3], [4, 5, np.nan]]])
    assert archive.labels == ["a"]


def monash(write, frequency, rows, kinds=("string", "date")):
    tags = "".join(f"@attribute a{n} {kind}\n" for n, kind in enumerate(kinds))
    text = f"# Côte d’Ivoire\n@relation r\n{tags}@frequency {frequency}\n@data\n{rows}"
    return read_signals(write(text.encode("cp1252"), "a.tsf"), Dialect(), (), True)


@pytest.mark.parametrize(
    ("frequency", "last"),
    [
        ("4_seconds", "1600-01-31 06:00:08"),
        ("half_hourly", "1600-01-31 07:00:00"),
        ("weekly", "1600-02-14 06:00:00"),
        ("monthly", "1600-03-31 06:00:00"),
        ("quarterly", "1600-07-31 06:00:00"),
        ("yearly", "1602-01-31 06:00:00"),
    ],
)
def test_a_file_of_monash_is_a_long_table(write, frequency, last):
    table = monash(write, frequency, "T1:2000-01-01 00-00-00:5\nT2:1600-01-31 06-00-00:1,?,3\n")
    assert (table.names, table.texts(0)) == (["group", "time", "value"], ["T1", *["T2"] * 3])
    assert (table.texts(1)[-1], table.texts(2)) == (last, ["5", "1", "", "3"])


def test_monash_s_series_stay_apart_and_their_months_have_their_lengths(write):
    table = monash(write, "monthly", "2001-01-31 00-00-00:1,2\n" * 2, ["date"])
    assert (table.texts(0), table.texts(1)[1][:10]) == (["1", "1", "2", "2"], "2001-02-28")
    table = monash(write, "daily", "a:7:1\nb:7:2\n", ["string", "numeric"])
    assert cells_of(table) == [["a / 7", "1"], ["b / 7", "2"]]
    with pytest.raises(ToughenError, match=r"series 2 isn't in Monash's \.tsf format"):
        monash(write, "daily", "a:1\n2\n", ["string"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "ok\nworn\nbroken\n"),
        ("a.txt", "0 ok\n1 worn\n2 broken\n"),
        ("a.txt", "2\tbroken\n0\tok\n1\tworn\n"),
        ("a.csv", "worn,1\nok,0\nbroken,2\n"),
        ("a.csv", "ID;Class name;remark\n3;broken;x\n1;ok;y\n2;worn;z\n"),
        ("a.csv", ",label,output\n0,worn,1\n1,ok,0\n2,broken,2\n"),
        ("a.csv", "name\nok\nworn\nbroken\n"),
        ("a.csv", "ok,worn,broken\n"),
    ],
)
def test_a_file_of_classes(write, name, text):
    assert read_classes(write(text, name), 3) == ["ok", "worn", "broken"]


def test_a_file_of_classes_may_map_some_labels_and_must_be_clear(write):
    assert read_classes(write("dog,5\ncat,2\ndog,6\n"), 9) == {"dog": [5, 6], "cat": [2]}
    assert read_classes(write("n01440764 tench, Tinca\n", "a.txt")) == ["tench, Tinca, n01440764"]
    assert read_classes(write("1 star\n2 stars\n", "a.txt")) == ["1 star", "2 stars"]
    for text in ("dog,puppy\ncat,kitten\n", "0,dog,1\n1,cat,0\n"):
        with pytest.raises(ToughenError, match="isn't clear which column"):
            read_classes(write(text), 2)


def test_the_adapter_follows_from_what_a_table_holds(tmp_path, write):
    def adapter(path, **keys):
        return audit_settings("net.py:Net", str(path), {"threat": "linf", **keys})["adapter"]

    for kind, expected in {"wide": "timeseries", "text": "text", "files": "image"}.items():
        frame = pandas.DataFrame(CELLS[kind], columns=HEADERS[kind].split())
        frame.to_excel(tmp_path / "a.xlsx", index=False)
        frame.to_parquet(tmp_path / "a.parquet")
        paths = [tmp_path / "a.xlsx", tmp_path / "a.parquet", write(frame.to_csv(sep=";"))]
        paths.append(write(frame.to_json(orient="records", lines=True), "a.jsonl"))
        assert list(map(adapter, paths)) == [expected] * 4
    described = json.dumps({"info": {"features": {"clip": {"_type": "Audio"}}}})
    stored = pyarrow.table({"clip": [b""]}, metadata={"huggingface": described})
    pyarrow.parquet.write_table(stored, tmp_path / "a.parquet")
    assert adapter(tmp_path / "a.parquet") == "audio"
    assert (
        adapter(write('source,target,keys\nx/0,a,"{""adapter"": ""video""}"\nx/1,b,\n')) == "video"
    )
    path = write("text,label\nun café très noir,bon\n".encode("utf-16"))
    assert adapter(path, **{"data.encoding": "utf-16"}) == "text"
    with pytest.raises(ToughenError, match=r"data\.encoding"):
        adapter(path)
