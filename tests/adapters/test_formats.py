"""Each format gives the same data, has its limits, and is refused when it is cut short."""

import io
import zipfile

import datasets
import h5py
import layouts
import numpy as np
import openpyxl
import pandas
import PIL.Image
import pytest
import soundfile
import torch
from scipy.io import savemat

import media
from toughen.adapters.audio import Audio
from toughen.adapters.image import Image
from toughen.adapters.shared import limits
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.adapters.timeseries.fetching import fetch
from toughen.adapters.video import Video
from toughen.adapters.video.decoding import decode
from toughen.core import ToughenError

X = np.random.default_rng(0).normal(size=(6, 40)).round(3)
Y = np.array(["up", "down"] * 3)
WIDE = pandas.DataFrame(X, columns=[f"t{n}" for n in range(40)]).assign(label=Y)
LONG = pandas.DataFrame({"a": X[0], "b": X[1], "label": np.repeat([1, 2], 20)})


def hdf5(path, header=0, **arrays):
    with h5py.File(path, "w", userblock_size=header) as file:
        for name, array in arrays.items():
            file[name] = array


def matlab_73(path):
    hdf5(path, 512, X=X.T, Y=np.array([[1, 0] * 3]))
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def npy(path):
    np.save(path, X)
    layouts.lines(path.with_name("labels.csv"), ["label", *Y])


def excel(path, frame):
    with pandas.ExcelWriter(path) as writer:
        pandas.DataFrame({"Measured in May": []}).to_excel(writer, sheet_name="Cover", index=False)
        frame.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)


SERIES = {
    "a.mat": lambda path: savemat(path, {"set": {"data": X.T, "labels": Y.astype(object)}}),
    "new.mat": matlab_73,
    "a.h5": lambda path: hdf5(path, **{"train/x": X, "train/y": Y.astype("S")}),
    "signals.npy": npy,
    "a.xlsx": lambda path: excel(path, WIDE),
}
RECORDINGS = {
    "a.mat": lambda path: savemat(path, {name: LONG[[name]].to_numpy() for name in LONG}),
    "a.hdf5": lambda path: hdf5(path, log=LONG.to_records(index=False)),
    "a.npz": lambda path: np.savez(path, **LONG),
    "a.xlsx": lambda path: excel(path, LONG),
}


def whole(samples):
    return samples.batch(torch.arange(len(samples)))


@pytest.mark.parametrize("name", SERIES)
def test_series_in_any_format(tmp_path, name, monkeypatch):
    SERIES[name](path := tmp_path / name)
    for given in (path, tmp_path):
        batch = whole(TimeSeries(given).read().train)
        np.testing.assert_allclose(batch.x[:, 0], X, rtol=1e-6)
        assert batch.y.tolist() == [1, 0] * 3
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MOST_VALUES", 100)
        with pytest.raises(ToughenError, match="the limit is 100"):
            TimeSeries(path).read()
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ToughenError, match=f"{name} (isn't a whole|is damaged)"):
        TimeSeries(path).read()


def subjects(folder, names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(exist_ok=True)
        arrays = {"X": X + number, "y": [1, 0] * 3}
        savemat(folder / name, arrays) if "mat" in name else np.savez(folder / name, **arrays)
    return TimeSeries(folder)


def test_numbered_files_of_arrays_are_one_data_set_and_each_is_a_group(tmp_path):
    adapter = subjects(tmp_path, ["S1.mat", "S2.mat", "S3.mat"])
    splits = adapter.read()
    np.testing.assert_allclose(whole(splits.train).x[12:, 0], X + 2, rtol=1e-6)
    assert splits.train.labels.tolist() == [1, 0] * 9 and splits.test is None
    assert splits.train.groups.unique(return_counts=True)[1].tolist() == [6, 6, 6]
    assert len(adapter.read_all("", None).test) == 18


@pytest.mark.parametrize(
    "names",
    [
        ["train/p1.npz", "train/p2.npz", "test/p3.npz"],
        ["p1_train.npz", "p2_train.npz", "p3_test.npz"],
    ],
)
def test_numbered_files_of_arrays_keep_their_splits(tmp_path, names):
    splits = subjects(tmp_path, names).read()
    np.testing.assert_allclose(whole(splits.test).x[:, 0], X + 2, rtol=1e-6)
    assert len(splits.train) == 12


@pytest.mark.parametrize(
    ("third", "cause"),
    [
        ({"X": X, "y": Y}, "repeat each other's series"),
        ({"X": X[:, :20], "y": Y}, "several data sets"),
        ({"X": X + 5}, "S3.npz has no labels"),
        ({"X": X * np.inf, "y": Y}, "S3.npz, row 1 holds an infinite"),
    ],
)
def test_numbered_files_that_are_no_one_data_set_are_refused(tmp_path, third, cause):
    np.savez(tmp_path / "S3.npz", **third)
    with pytest.raises(ToughenError, match=cause):
        subjects(tmp_path, ["S1.npz", "S2.npz"]).read()


def test_numbered_files_with_one_label_each_are_single_series(tmp_path):
    for number in (1, 2, 3):
        np.savez(tmp_path / f"run{number}.npz", data=X.T + number, label=[1])
    assert whole(TimeSeries(tmp_path, label="file").read().train).x.shape == (3, 6, 40)


@pytest.mark.parametrize("name", RECORDINGS)
def test_recordings_in_any_format(tmp_path, name):
    RECORDINGS[name](path := tmp_path / name)
    splits = TimeSeries(path, window=10).read()
    np.testing.assert_allclose(whole(splits.train).x[:, 1].flatten(), X[1], rtol=1e-6)
    assert (splits.facts["names"], splits.train.labels.tolist()) == (["a", "b"], [0, 0, 1, 1])


def test_a_recording_without_a_window_names_that_key(tmp_path):
    savemat(tmp_path / "a.mat", {"X097_DE_time": X.reshape(-1, 1)})
    layouts.record(tmp_path / "b", 20, ["I"])
    stamps = pandas.date_range("2024-01-01", periods=40, freq="s")
    LONG.assign(when=stamps).to_csv(tmp_path / "c.csv", index=False)
    for name in ("a.mat", "b.hea", "c.csv"):
        with pytest.raises(ToughenError, match=r"set data\.window"):
            TimeSeries(tmp_path / name).read()
    pandas.concat([LONG] * 20).sort_values("label").to_csv(tmp_path / "d.csv", index=False)
    assert "set data.window" in TimeSeries(tmp_path / "d.csv").read().notes[0]


def test_class_folders_of_series(toughen, tmp_path):
    for n, (row, label) in enumerate(zip(X, Y, strict=True)):
        frame = pandas.DataFrame({"time": np.arange(40 - n), "level": row[n:]})
        frame.to_csv(layouts.placed(tmp_path / f"data/{label}/{n}.csv"), index=False)
    splits = TimeSeries(tmp_path / "data").read()
    assert whole(splits.train).mask.sum(1).tolist() == [39, 37, 35, 40, 38, 36]
    assert splits.train.places()["file"][0] == "down/1.csv" and splits.facts["names"] == ["level"]
    keys = [f"data.path={tmp_path / 'data'}", "train.epochs=1", "eval.eps=[]"]
    for window in ("null", "10"):
        toughen(
            "run", "timeseries/folder", *keys, f"data.window={window}", "--out", tmp_path / window
        )
        answers = toughen("predict", tmp_path / window, tmp_path / "data/up/0.csv").stdout
        assert len(answers.splitlines()) == (2 if window == "null" else 5)


def test_a_record_or_an_idx_file_that_was_cut_short_is_named(tmp_path, monkeypatch):
    cases = [("physionet_2017", TimeSeries, "A00002.dat", r"A00002\.hea isn't a whole WFDB")]
    cases += [("mnist", Image, "train-labels-idx1-ubyte", "train-labels-idx1-ubyte isn't whole")]
    for name, adapter, file, message in cases:
        root = layouts.written(name, tmp_path / name)
        with monkeypatch.context() as patch:
            patch.setattr(limits, "MOST_VALUES", 10)
            with pytest.raises(ToughenError, match="the limit is 10"):
                adapter(root).read()
        (root / file).write_bytes((root / file).read_bytes()[:-3])
        with pytest.raises(ToughenError, match=message):
            adapter(root).read()


def test_a_stray_cell_cannot_fill_the_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ToughenError, match="remove any stray cell"):
        TimeSeries(tmp_path / "a.xlsx").read()


def test_hdf5_reads_no_other_file(tmp_path):
    hdf5(tmp_path / "other.h5", x=X)
    hdf5(tmp_path / "a.h5", x=h5py.ExternalLink("other.h5", "x"), y=np.arange(6))
    with pytest.raises(ToughenError, match="holds the arrays y;"):
        TimeSeries(tmp_path / "a.h5").read()


def test_a_comment_after_a_row_of_arff_is_no_part_of_its_label(tmp_path):
    header = [
        "@attribute t1 numeric % first",
        "@attribute t2 numeric",
        "@attribute class {a,'5% b'}",
    ]
    layouts.lines(tmp_path / "a.arff", [*header, "@data", "1,2,a % seen, twice", "3,4,'5% b'%x"])
    assert TimeSeries(tmp_path / "a.arff").read().classes == ["5% b", "a"]


def test_an_interrupted_download_is_tried_again(tmp_path, monkeypatch):
    def download(name, split, extract_path):
        folder = tmp_path / extract_path / name
        assert not folder.exists()
        for part in ("TRAIN", "TEST"):
            layouts.lines(folder / f"{name}_{part}.ts", ["@data", "1,2:a"])
            if not calls:
                calls.append(name)
                raise zipfile.BadZipFile

    calls = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("sktime.datasets.load_UCR_UEA_dataset", download)
    (tmp_path / "toughen/ucr/Pumps").mkdir(parents=True)
    with pytest.raises(ToughenError, match="couldn't be downloaded"):
        fetch("Pumps")
    assert len(list(fetch("Pumps").iterdir())) == 2


@pytest.mark.parametrize(
    ("form", "classes"),
    [
        ("__label__{1} {0}", ["neg", "pos"]),
        ("{0} __label__{1}", ["neg", "pos"]),
        ("__label__{1} __label__film {0}", ["film", "neg", "pos"]),
        ("{1} {0}", ["neg", "pos"]),
        ("{0}@{1}", ["neg", "pos"]),
    ],
)
def test_a_label_and_a_text_on_one_line(tmp_path, form, classes):
    rows = [(f"so, a film of {n} parts", ("pos", "neg")[n % 2]) for n in range(20)]
    layouts.lines(tmp_path / "a.txt", [form.format(*row) for row in rows])
    pandas.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "b.csv", index=False)
    lined, table = (Text(tmp_path / name).read() for name in ("a.txt", "b.csv"))
    assert lined.classes == classes and lined.train.fingerprints().equal(table.train.fingerprints())


def test_plain_sentences_get_no_labels_from_their_first_words(tmp_path):
    layouts.lines(
        tmp_path / "a.txt", [f"{word} film {n}" for n in range(4) for word in ("a", "the")]
    )
    assert Text(tmp_path / "a.txt").read_all("lstm", None).classes == []


def test_a_table_may_name_the_files_of_texts(tmp_path):
    for n in range(4):
        layouts.lines(tmp_path / f"files/doc{n}.txt", [f"word {n}"])
    layouts.lines(
        tmp_path / "labels.csv", ["id,label", *(f"doc{n},{'ab'[n % 2]}" for n in range(4))]
    )
    assert Text(tmp_path).read().train.labels.tolist() == [0, 1, 0, 1]


def encoded(kind, n):
    file = io.BytesIO()
    if kind == "image":
        PIL.Image.new("RGB", (8, 8), (40 * n, 0, 0)).save(file, "png")
    else:
        soundfile.write(file, media.tone(300 + 100 * n), 8000, format="wav")
    return {"bytes": file.getvalue(), "path": None}


@pytest.mark.parametrize(("kind", "adapter"), [("image", Image), ("audio", Audio)])
def test_data_sets_of_the_hub_by_name_saved_or_as_parquet(tmp_path, monkeypatch, kind, adapter):
    def part(labels):
        plain = datasets.Dataset.from_dict(
            {kind: [encoded(kind, n) for n in range(len(labels))], "y": labels}
        )
        own = datasets.Image() if kind == "image" else datasets.Audio()
        features = datasets.Features({kind: own, "y": datasets.ClassLabel(names=["zebra", "ant"])})
        return datasets.Dataset(plain.data.table.cast(features.arrow_schema))

    parts = datasets.DatasetDict(train=part([0, 1, 1]), validation=part([1, 0]), test=part([-1]))
    parts.save_to_disk(tmp_path / "saved")
    for name, own in parts.items():
        own.to_parquet(layouts.placed(tmp_path / f"repo/data/{name}-00000-of-00001.parquet"))
    monkeypatch.setattr(datasets, "load_dataset", lambda name, config: {"a/b": parts}[name])
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    for keys in ({"path": tmp_path / "saved"}, {"path": tmp_path / "repo"}, {"name": "a/b"}):
        splits = adapter(**keys).read()
        assert (splits.classes, splits.train.labels.tolist()) == (["zebra", "ant"], [0, 1, 1])
        assert splits.test.labels.tolist() == [1, 0] and "1 test samples have no label" in str(
            splits.notes
        )
    for file in (*tmp_path.glob("saved/train/*.arrow"), *tmp_path.glob("repo/data/val*")):
        file.write_bytes(file.read_bytes()[:300])
    for name in ("saved", "repo"):
        with pytest.raises(ToughenError, match=f"{name}.* isn't (a )?whole"):
            adapter(tmp_path / name).read()


@pytest.mark.parametrize("model", ["resnet18", "shallow"])
def test_grey_images_have_one_channel(toughen, tmp_path, model):
    keys = [f"data.path={layouts.written('mnist', tmp_path)}", f"model={model}", "train.epochs=1"]
    toughen(
        "run",
        "image/folder",
        *keys,
        "eval.eps=[]",
        "eval.suite=corruptions",
        "--out",
        tmp_path / "run",
    )
    layouts.image(tmp_path / "new.png")
    assert len(toughen("predict", tmp_path / "run", tmp_path / "new.png").stdout.splitlines()) == 2
    assert whole(Image(tmp_path / "data", size=12).read().test).x.shape == (2, 1, 12, 12)


def test_a_folder_of_frames_is_a_clip(tmp_path):
    for clip in ("a/one", "a/two", "b/three"):
        for n in range(1, 13):
            PIL.Image.new("L", (8, 8), 10 * n).save(
                layouts.placed(tmp_path / clip / f"img_{n}.png")
            )
    splits = Video(tmp_path, frames=4, size=8).read()
    levels = 25.5 * whole(splits.train).x[0].mean((0, 2, 3))
    assert (splits.classes, levels.round().tolist()) == (["a", "b"], [2, 5, 8, 11])
    (tmp_path / "a/two/img_5.png").write_bytes(b"")
    with pytest.raises(ToughenError, match=r"two: its frame img_5\.png: empty"):
        Video(tmp_path, frames=4, size=8).read()


def test_a_variable_frame_rate_is_sampled_by_time(tmp_path):
    times = [*range(30), *range(30, 300, 30)]
    frames = [np.full((16, 16, 3), 20 + time * 2 // 3, np.uint8) for time in times]
    path = media.write_clip(tmp_path / "a.mkv", frames, rate=30, times=times)
    seconds = (decode(path, 5, 8).mean((1, 2, 3)) - 19) / 20
    assert seconds.round().tolist() == [1, 3, 5, 7, 9]
    assert decode(path, 5, 8, timed=False)[3].mean() < 40


def test_hdr_is_named(tmp_path):
    media.write_clip(tmp_path / "a/plain.mp4", codec="libx264")
    assert not Video(tmp_path, frames=1, size=8).read().notes
    media.write_clip(tmp_path / "b/bright.mp4", codec="libx264", transfer=18)
    assert "1 of 2 clips looked at are HDR" in Video(tmp_path, frames=1, size=8).read().notes[0]
