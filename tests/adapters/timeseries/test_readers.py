import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from toughen.adapters.timeseries import TimeSeries
from toughen.core import ToughenError

X = [[0.5, -1.25, 2.0], [1500.5, 0.0, 3.0], [0.25, 4.0, -2.0], [1.0, 2.5, 0.75]]
ROWS = "1,0.5,-1.25,2\n2,1500.5,0,3\n1,0.25,4,-2\n2,1,2.5,0.75\n"
LAST = "0.5,-1.25,2,1\n1500.5,0,3,2\n0.25,4,-2,1\n1,2.5,0.75,2\n"
TS = "@problemName x\n@timeStamps false\n@univariate true\n@classLabel true 1 2\n@data\n"
TS_ROWS = "0.5,-1.25,2:1\n1500.5,0,3:2\n0.25,4,-2:1\n1,2.5,0.75:2\n"
ARFF = "@relation x\n@attribute a numeric\n@attribute b numeric\n@attribute c numeric\n"
ARFF += "@attribute target {1,2}\n@data\n"
GERMAN = ROWS.replace(",", ";").replace(".", ",")


def read(tmp_path, name, text, encode="utf-8", **settings):
    path = tmp_path / name
    path.write_bytes(text.encode(encode))
    splits = TimeSeries(path, **settings).read()
    return splits, splits.train.batch(torch.arange(len(splits.train)))


def each_line(text, change):
    return "".join(f"{change(n, line)}\n" for n, line in enumerate(text.splitlines()))


SAME = {
    "plain.csv": ROWS,
    "tabs.tsv": ROWS.replace(",", "\t"),
    "spaces.txt": each_line(
        ROWS, lambda _, line: "  " + "  ".join(f"{float(v):.7e}" for v in line.split(","))
    ),
    "UPPER.CSV": ROWS,
    "windows é.csv": "\ufeff" + ROWS.replace("\n", "\r\n"),
    "old mac.csv": ROWS.replace("\n", "\r"),
    "blank rows.csv": "\n" + ROWS.replace("\n", "\n,,,\n\n"),
    "spaced.csv": ROWS.replace(",", " , "),
    "quoted.csv": each_line(ROWS, lambda _, line: '"' + line.replace(",", '","') + '"'),
    "trailing.csv": "label,a,b,c\n" + ROWS.replace("\n", ",\n"),
    "header.csv": "Label,t0,t1,t2\n" + ROWS,
    "numbered.csv": "CLASS,0,1,2\n" + ROWS,
    "times.csv": "target,0.0,0.5,1.0\n" + ROWS,
    "unknown name.csv": "species,1,2,3\n" + ROWS,
    "pandas default.csv": "0,1,2,3\n" + ROWS,
    "pandas index.csv": ",0,1,2,label\n" + each_line(LAST, lambda n, line: f"{n},{line}"),
    "ids.csv": "ID,label,t0,t1,t2\n" + each_line(ROWS, lambda n, line: f"{n + 101},{line}"),
    "savetxt.csv": "# label,t0,t1,t2\n" + ROWS,
    "months.csv": "label,Nov-24,Dec-24,Jan-25\n" + ROWS,
    "title.csv": "Sensor export 2024,,,\nBy: line 3\n\nlabel,t0,t1,t2\n" + ROWS,
    "label last.csv": "t0,t1,t2,label\n" + LAST,
    "label last unnamed.csv": LAST,
    "shuffled.csv": "t2,label,t0,t1\n2,1,0.5,-1.25\n3,2,1500.5,0\n-2,1,0.25,4\n0.75,2,1,2.5\n",
    "german.csv": "sep=;\n" + GERMAN,
    "german thousands.csv": GERMAN.replace("1500", "1.500"),
    "thousands.csv": ROWS.replace("1500.5", '"1,500.5"'),
    "minus.csv": ROWS.replace("-", "−"),
    "plain.ts": TS + TS_ROWS,
    "shouting.ts": "\ufeff# A comment\n" + TS.upper() + TS_ROWS.replace("\n", "\r\n"),
    "wrong header.ts": "@equalLength true\n@seriesLength 99\n" + TS + TS_ROWS,
    "few tags.ts": "@classLabel true 1 2\n@data\n" + TS_ROWS,
    "plain.arff": ARFF + LAST,
    "comments.arff": "% See @data below\n" + ARFF.upper() + "% Rows\n" + LAST,
}


@pytest.mark.parametrize("name", SAME)
def test_every_way_of_saving_gives_the_same_data(tmp_path, name):
    splits, batch = read(tmp_path, name, SAME[name])
    assert batch.x[:, 0].tolist() == X
    assert (splits.classes, batch.y.tolist(), batch.mask) == (["1", "2"], [0, 1, 0, 1], None)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", ROWS + "1,2,3\n", "line 5 has 3 cells where 4 are expected.*NaN"),
        ("a.csv", ROWS.replace("-1.25", "-1,25"), "line 1 has 5 cells"),
        ("a.csv", ROWS.replace("1500.5", "oops"), "line 2, column 2: 'oops' isn't a number"),
        ("a.csv", ROWS.replace("1500.5", "inf"), "line 2 holds an infinite"),
        ("a.csv", "label,a,b,c\n" + ROWS + ",1,2,3\n", "line 6 has no label"),
        ("a.csv", ROWS + "1,NaN,NaN,NaN\n", "line 5 has a channel without any value"),
        ("a.csv", "1;1,500;2\n2;3;4,250\n", "1,500 could hold.*data.decimal"),
        ("a.csv", "0.5,1,0.5\n0.7,2,0.1\n", "neither the first column nor the last.*data.label"),
        ("a.csv", "label,class,a,b\n" + ROWS, "could both hold the labels"),
        ("a.csv", "label,age,t0,t1,t2,t3\n1,30,1,2,3,4\n", r"data.ignore=\[age\]"),
        ("a.csv", "label,t0,t1,t2,fold1\n1,1,2,3,4\n", r"data.ignore=\[fold1\]"),
        ("a.csv", "id,time,value,label\n1,0,5,a\n1,1,6,a\n", "a time step in each row"),
        ("a.csv", "label,x0,x1,x2,y0,y1\na,1,2,3,4,5\n", "different steps"),
        ("a.csv", "2,err,err,err\n" + ROWS, "line 1, column 2"),
        ("a.csv", "1,5,7,0\n1,6,3,0\n2,5,7,1\n", "first column and the last could both"),
        ("a.csv", ROWS + "NA,1,2,3\n", "line 5 has no label"),
        ("a.csv", "a,1000000001,1000000002\nb,1000000003,1000000001\n", "common offset"),
        ("a.arff", ARFF.replace("@attribute a ", "@attribute id ") + LAST, "first attribute"),
        ("a.csv", "walk,1,2.5\n" * 3 + "Walk.,1,2.5\n", "3 samples of 'walk' and 1 of 'Walk.'"),
        ("a.csv", ROWS + "Total,4,5,6.5\n", "ends with a row Total"),
        ("a.csv", "", "no rows"),
        ("a.csv", "heat,label\n20.5,ok\n21,ok\n", "set data.window"),
        ("a.ts", TS, "no series"),
        ("a.ts", TS + TS_ROWS + "1,2,3\n", "series 5 has no label"),
        ("a.ts", TS + TS_ROWS + "1,x:1\n", "isn't a valid .ts file"),
        ("a.ts", TS + TS_ROWS + "1,2:3,4:1\n", "same channels"),
        ("a.arff", ARFF + LAST + "1,2,1\n", "ragged"),
        ("a.npz", "not a zip", "damaged"),
        ("a.xlsx", "PK", "isn't a whole spreadsheet"),
    ],
)
def test_a_faulty_or_ambiguous_file_is_explained(tmp_path, name, text, message):
    with pytest.raises(ToughenError, match=message):
        read(tmp_path, name, text)


def test_settings_settle_what_a_file_leaves_open(tmp_path):
    assert read(tmp_path, "a.csv", "1;1,500;2\n2;3;4\n", decimal=",")[1].x[0].tolist() == [[1.5, 2]]
    text = "Größe,Kind,t0,t1\n3,süß,1,2\n4,süß,3,4\n"
    with pytest.raises(ToughenError, match=r"data\.encoding"):
        read(tmp_path, "a.csv", text, "cp1252")
    splits, batch = read(
        tmp_path, "a.csv", text, "cp1252", encoding="cp1252", label="kind", ignore=["1"]
    )
    assert (splits.classes, batch.x.shape) == (["süß"], (2, 1, 2))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "-1", "1.0", "-1.0000e+00"], ["-1", "1"]),
        (["é", "e\u0301", "x", "x"], ["x", "é"]),
        (["10", "9", "2", "9"], ["2", "9", "10"]),
        (["007", "7", "1.10", "1.1"], ["1.1", "1.10", "007", "7"]),
        (["target", "NA", "None", "target"], ["NA", "None", "target"]),
        (["Walk", "walk", "Run fast", "Walk"], ["Run fast", "Walk", "walk"]),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "ts", "arff"])
def test_labels_keep_their_spelling(tmp_path, labels, classes, suffix):
    form = {"csv": "{1},{0}", "ts": "{0}:{1}", "arff": "{0},'{1}'"}[suffix]
    rows = "".join(
        form.format(",".join(map(str, x)), y) + "\n" for x, y in zip(X, labels, strict=True)
    )
    head = {"csv": "label,a,b,c\n", "ts": TS, "arff": ARFF}[suffix]
    (path := tmp_path / f"a.{suffix}").write_text(head + rows, "utf-8")
    adapter = TimeSeries(path)
    if "walk" in labels:
        with pytest.raises(ToughenError, match=r"'Walk' and 'walk'.*task=classification"):
            adapter.read()
        adapter.target_kind = "classes"
    assert adapter.read().classes == classes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "a,1,,3,4\nb,?,5,NaN,\n"),
        ("a.ts", TS + "1,?,3,4:a\nNaN,5:b\n"),
        ("a.arff", "@attribute z numeric\n" + ARFF + "1,?,3,4,a\n?,5,?,?,b\n"),
    ],
)
def test_gaps_are_filled_and_counted_and_padding_is_masked(tmp_path, name, text):
    splits, batch = read(tmp_path, name, text)
    assert batch.x[:, 0].tolist() == [[1, 2, 3, 4], [5, 5, 0, 0]]
    assert batch.mask.sum(1).tolist() == [4, 2]
    assert "2 missing values in 2 series" in splits.notes[0]
    assert splits.facts["mean"] == pytest.approx([20 / 6])


@pytest.mark.parametrize(
    "text",
    [
        "label,x_0,x_1,x_2,y_0,y_1,y_2\na,1,2,3,4,5,6\n",
        "label,x1,y1,x2,y2,x3,y3\na,1,4,2,5,3,6\n",
        "label,t0_c1,t0_c2,t1_c1,t1_c2,t2_c1,t2_c2\na,1,4,2,5,3,6\n",
    ],
)
def test_a_header_can_name_channels(tmp_path, text):
    assert read(tmp_path, "a.csv", text)[1].x[0].tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("header", ["species,400,410,425,470", "kind,0.0,0.1,0.2,0.3", "0,1,2,3,4"])
def test_a_header_of_numbers_is_no_series_and_a_short_first_series_is_no_header(tmp_path, header):
    rows = "a,0.5,NaN,NaN,NaN\nb,4,3,2,1.5\na,2,1,4,3.5\n"
    for text in (rows, f"{header}\n{rows}"):
        splits, batch = read(tmp_path, "a.csv", text, label="1")
        assert (splits.classes, batch.mask.sum(1).tolist()) == (["a", "b"], [1, 4, 4])


def test_a_column_to_ignore_must_exist(tmp_path):
    with pytest.raises(ToughenError, match="no column subject"):
        read(tmp_path, "a.csv", ROWS, ignore=["subject"])


def test_columns_must_be_named_alike_in_both_splits(tmp_path):
    for part, names in (("train", "acc0,acc1,gyro0,gyro1"), ("test", "imu0,imu1,gyro0,gyro1")):
        (tmp_path / f"{part}.csv").write_text(f"label,{names}\na,1,2,3,4\n")
    with pytest.raises(ToughenError, match="no column acc0, acc1"):
        TimeSeries(tmp_path).read()


def test_npz_archives(tmp_path):
    x, y, path = np.arange(24.0).reshape(2, 3, 4), np.array(["b", "a"]), tmp_path / "a.npz"
    np.savez(path, X_train=x, y_train=y, X_test=x[:1], y_test=y[:1])
    splits = TimeSeries(path).read()
    assert (splits.train.whole.x.tolist(), splits.test.labels.tolist()) == (x.tolist(), [1])
    np.savez(path, x=x.swapaxes(1, 2), y=np.array([1.0, 2.0]))
    with pytest.raises(ToughenError, match=r"data\.axes"):
        TimeSeries(path).read()
    splits = TimeSeries(path, axes="TC").read()
    assert (splits.train.whole.x.tolist(), splits.classes, splits.test) == (
        x.tolist(),
        ["1", "2"],
        None,
    )
    np.savez(path, x=np.array([[1], [1, 2]], dtype=object), y=y)
    with pytest.raises(ToughenError, match="Python objects"):
        TimeSeries(path).read()


def test_a_folder_has_one_class_map_and_ignores_clutter(tmp_path):
    for name in ("Contest_TRAIN.csv", "._Contest_TRAIN.csv", "README.txt", ".DS_Store"):
        (tmp_path / name).write_text(ROWS if name[0] == "C" else "clutter")
    (tmp_path / "Contest_test.CSV").write_text("2.0,1,2,3\n")
    assert TimeSeries(tmp_path).read().test.labels.tolist() == [1]
    (tmp_path / "Other_TRAIN.csv").write_text(ROWS)
    with pytest.raises(ToughenError, match="several data sets"):
        TimeSeries(tmp_path).read()


def test_a_test_table_of_another_length_is_refused_if_it_may_have_lost_its_labels(tmp_path):
    (tmp_path / "train.csv").write_text(ROWS)
    (tmp_path / "test.csv").write_text("0.5,1,2\n0.7,1,2\n")
    with pytest.raises(ToughenError, match=r"labels that the training data lacks: '0\.5'"):
        TimeSeries(tmp_path).read()


def test_a_failed_download_says_where_to_get_the_data(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def offline(*_, **__):
        raise RuntimeError("no mirror answered")

    monkeypatch.setattr("sktime.datasets.load_UCR_UEA_dataset", offline)
    with pytest.raises(ToughenError, match=r"timeseriesclassification\.com.*FordA.*data\.path"):
        TimeSeries(name="FordA").read()


PIECES = st.sampled_from(
    [
        "1",
        "2.5",
        "-3",
        "a",
        "label",
        "",
        "?",
        ",",
        ",",
        ";",
        "\t",
        " ",
        "\n",
        "\n",
        '"',
        ":",
        "1e999",
    ]
)


@given(
    pieces=st.lists(PIECES, max_size=40),
    head=st.sampled_from([("csv", ""), ("csv", ROWS), ("ts", TS), ("arff", ARFF)]),
)
def test_any_text_is_read_as_finite_series_or_explained(tmp_path_factory, pieces, head):
    try:
        _, batch = read(tmp_path_factory.mktemp("fuzz"), f"a.{head[0]}", head[1] + "".join(pieces))
    except ToughenError:
        return
    assert batch.x.isfinite().all()


@pytest.mark.parametrize(
    ("name", "formats"), [("GunPoint", ("txt", "ts")), ("BasicMotions", ("arff", "ts"))]
)
def test_the_archives_formats_agree(real_data, name, formats):
    first, second = (
        TimeSeries(real_data / "ucr" / name / f"{name}_TRAIN.{f}").read() for f in formats
    )
    fetched = TimeSeries(name=name).read()
    assert first.classes == second.classes == fetched.classes
    for other in (second, fetched):
        assert torch.equal(first.train.labels, other.train.labels)
        torch.testing.assert_close(first.train.whole.x, other.train.whole.x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "test", "classes"),
    [
        ("FordA", (3601, 1, 500), 1320, 2),
        ("ECG5000", (500, 1, 140), 4500, 5),
        ("JapaneseVowels", (270, 12, 26), 370, 9),
    ],
)
def test_real_sets_have_their_published_sizes(real_data, name, shape, test, classes):
    splits = TimeSeries(real_data / "ucr" / name).read()
    assert (splits.train.whole.x.shape, len(splits.test), len(splits.classes)) == (
        shape,
        test,
        classes,
    )
