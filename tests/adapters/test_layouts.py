"""Data sets in their own layouts load rightly, or are refused with the true cause."""

import numpy as np
import pytest
import torch
from layouts import LAYOUTS, audio, image, lines, written

from toughen.adapters.audio import Audio
from toughen.adapters.image import Image
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.adapters.video import Video
from toughen.core import ToughenError
from toughen.core.data.samples import split

ADAPTERS = {"image": Image, "audio": Audio, "text": Text, "timeseries": TimeSeries}
ADAPTERS["video"] = lambda path, **keys: Video(path, frames=2, size=8, **keys)


def sizes(splits):
    return len(splits.train), len(splits.test or ())


def labels_by_file(samples, classes):
    pairs = zip(samples.places()["file"], samples.labels.tolist(), strict=True)
    return {file: classes[label] for file, label in pairs}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_well_known_data_set_loads_with_two_keys_at_most(name, tmp_path):
    adapter, _, keys, classes, expected, said = LAYOUTS[name]
    reader = ADAPTERS[adapter](written(name, tmp_path), **keys)
    splits = reader.read()
    assert len(keys) <= 2 and (splits.classes, sizes(splits)) == (classes, expected)
    assert said in " ".join(splits.notes)
    assert splits.train.batch(torch.arange(2)).x.isfinite().all()
    audited = reader.read_all("lstm" if adapter == "text" else "x.py:Net", None)
    assert audited.classes == classes
    assert len(audited.test) == (expected[1] if "fold" in keys else sum(expected))


def test_each_file_gets_the_label_of_its_own_row(tmp_path):
    splits = Image(written("tiny_imagenet", tmp_path)).read()
    expected = {f"val/images/val_{n}.JPEG": f"n0{1 + n % 2}" for n in range(4)}
    assert labels_by_file(splits.test, splits.classes) == expected
    splits = Image(written("a_competition", tmp_path / "b")).read()
    expected = {f"train/{n}.png": ("dog", "cat")[n % 2] for n in range(1, 5)}
    assert labels_by_file(splits.train, splits.classes) == expected


def test_a_table_in_a_folder_of_metadata_may_be_the_path(tmp_path):
    root = written("esc_50", tmp_path)
    by_table = Audio(root / "meta/esc50.csv", fold=2, label="target").read()
    assert by_table.classes == ["0", "1"]
    assert [file[-13:-8] for file in by_table.test.places()["file"]] == ["2-102", "2-103"]
    with pytest.raises(ToughenError, match=r"no fold 6; set data\.fold to one of 1, 2, 3, 4, 5"):
        Audio(root, fold=6).read()


def test_signals_and_subjects_come_from_their_own_files(tmp_path):
    root = written("uci_har", tmp_path)
    splits, folder = TimeSeries(root).read(), root / "UCI HAR Dataset/test/Inertial Signals"
    stored = np.stack([np.loadtxt(folder / f"body_acc_{axis}_test.txt") for axis in "xyz"], 1)
    np.testing.assert_allclose(splits.test.batch(torch.arange(4)).x, stored, rtol=1e-6)
    assert splits.train.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert TimeSeries(root, channels=["body_acc_z"]).read().facts["names"] == ["body_acc_z"]


def test_speakers_stay_on_one_side(tmp_path):
    rest, held_out = split(Audio(written("speech_commands", tmp_path)).read().train, 0.3, 0)
    assert len(held_out) and not {*rest.places()["group"]} & {*held_out.places()["group"]}


def speakers(root, names=("anna", "bob")):
    rows = ["file,word"]
    for name, n in ((name, n) for name in names for n in range(4)):
        audio(root / name / f"{name}{n}.wav")
        rows.append(f"{name}{n},{('yes', 'no')[n % 2]}")
    lines(root / "metadata/words.csv", rows)
    return (root / "metadata/words.csv").rename(root / "metadata/said.csv").parents[1]


def test_folders_and_a_table_that_disagree_are_asked_about(tmp_path):
    root = speakers(tmp_path / "a")
    with pytest.raises(
        ToughenError,
        match=r"layout=class-folders.*layout=file-table.*said\.csv gives anna/anna0\.wav",
    ):
        Audio(root).read()
    assert Audio(root, label="folder").read().classes == ["anna", "bob"]
    assert Audio(root, layout="class-folders").read().classes == ["anna", "bob"]
    assert Audio(root, layout="file-table").read().classes == ["no", "yes"]
    splits = Audio(root, label="word", group="folder").read()
    assert (splits.classes, splits.train.groups.tolist()) == (["no", "yes"], [0] * 4 + [1] * 4)
    for names in (("fold1", "fold2"), ("Actor_01", "Actor_02")):
        assert Audio(speakers(tmp_path / names[0], names)).read().classes == ["no", "yes"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            ["fold1/a", "fold2/b"],
            "such as fold2/b.png. It has no class folders",
        ),
        (["train/cat.0", "train/dog.0", "test1/1"], "only a part of the files' names aren't read"),
        (["images/a", "masks/a"], "no class folders"),
        (["train/a", "test/b", "extra/c"], "look like splits of the data"),
        (["train/cat/a", "train/dog/a", "test/bird/a"], "the training data lacks: 'bird'"),
    ],
)
def test_what_is_no_class_never_becomes_one(tmp_path, files, message):
    for file in files:
        image(tmp_path / f"{file}.png")
    with pytest.raises(ToughenError, match=message):
        Image(tmp_path).read()


def test_doubtful_classes_and_unread_labels_are_named(tmp_path):
    for name in ("Actor_01/03-01-05.png", "Actor_02/03-01-04.png"):
        image(tmp_path / "a" / name)
    with pytest.raises(ToughenError, match=r"look like speakers.*data\.label=folder"):
        Image(tmp_path / "a").read()
    assert Image(tmp_path / "a", label="folder").read().classes == ["Actor_01", "Actor_02"]
    for name in ("001.Albatross/a.jpg", "002.Auklet/b.jpg"):
        image(tmp_path / "cub/images" / name)
    lines(tmp_path / "cub/train_test_split.txt", ["1 0", "2 1"])
    splits = Image(tmp_path / "cub").read()
    assert splits.classes == ["001.Albatross", "002.Auklet"]
    assert "may hold some: train_test_split.txt" in " ".join(splits.notes)


def test_a_name_that_two_files_have_is_refused(tmp_path):
    for name in ("part1/a.png", "part2/a.png", "part2/b.png"):
        image(tmp_path / name)
    lines(tmp_path / "labels.csv", ["file,label", "a.png,cat", "b.png,dog"])
    with pytest.raises(ToughenError, match=r"line 2: a\.png could be"):
        Image(tmp_path).read()
    lines(tmp_path / "labels.csv", ["file,label", "C:\\d\\part1\\A.PNG,cat", "b.png,dog"])
    splits = Image(tmp_path).read()
    assert labels_by_file(splits.train, splits.classes) == {
        "part1/a.png": "cat",
        "part2/b.png": "dog",
    }


ROWS = [
    (("a", "b")[n % 2], f"s{n // 2}", n // 4, ("train", "val", "test")[n // 4]) for n in range(12)
]


def table_for(kind, folder):
    """Twelve samples, with the columns kind, source, fold and stage."""
    folder.mkdir()
    cells = [",".join(map(str, row)) for row in ROWS]
    if kind == "recording":
        rows = [f"{np.sin(n * step)},{own}" for n, own in enumerate(cells) for step in range(4)]
        header, reader = "level", lambda path, **keys: TimeSeries(path, window=4, **keys)
    elif kind == "series":
        header, reader, rows = "t0,t1", TimeSeries, [f"{n}.5,0.5,{c}" for n, c in enumerate(cells)]
    elif kind == "text":
        header, reader, rows = "text", Text, [f"{'word ' * n}end,{c}" for n, c in enumerate(cells)]
    else:
        header, reader, rows = "path", Image, [f"{n}.png,{c}" for n, c in enumerate(cells)]
        for n in range(12):
            image(folder / f"{n}.png")
    lines(folder / "t.csv", [f"{header},kind,source,fold,stage", *rows])
    ignore = {"ignore": ["stage"]} if kind in ("series", "recording") else {}

    def read(**keys):
        extra = {} if keys.get("split") == "stage" else ignore
        return reader(
            folder / "t.csv", **{"label": "kind", "group": "source"} | extra | keys
        ).read()

    return read


@pytest.mark.parametrize("kind", ["files", "text", "series", "recording"])
def test_the_keys_mean_the_same_for_every_adapter(kind, tmp_path):
    read = table_for(kind, tmp_path / "data")

    def tested(**keys):
        return sorted(set(read(**keys).test.places()["group"]))

    assert tested(fold=1) == ["s2", "s3"] and tested(fold=2) == tested(split="stage") == [
        "s4",
        "s5",
    ]
    assert read(fold=2).train.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    for keys, message in (({"fold": 7}, "no fold 7"), ({"split": "other"}, "no .*other")):
        with pytest.raises(ToughenError, match=message):
            read(**keys)
    with pytest.raises(ToughenError, match=r"column (nobody|source)"):
        read(group="nobody")
    table = tmp_path / "data/t.csv"
    table.write_text(table.read_text().replace("stage", "split"))
    assert tested(split="val", **({"ignore": []} if kind in ("series", "recording") else {})) == [
        "s2",
        "s3",
    ]


def test_a_fold_is_read_however_it_is_written_or_else_refused(tmp_path):
    root = written("esc_50", tmp_path)
    text, table = (root / "meta/esc50.csv").read_text(), root / "meta/esc50.csv"
    for spelling in ("\uff11", "Fold 01", "1.0"):
        table.write_text(text.replace(".wav,1,", f".wav,{spelling},", 1), "utf-8")
        assert sizes(Audio(root).read()) == (8, 2)
    table.write_text(text.replace(".wav,1,", ".wav,n/a,", 1))
    with pytest.raises(ToughenError, match="line 2: the fold is 'n/a'"):
        Audio(root).read()


def test_labels_beside_an_array_are_never_matched_by_luck(tmp_path):
    np.save(tmp_path / "X.npy", np.eye(3))
    lines(tmp_path / "y.csv", ["id,label,remark", "0,a,", "1,b,seen", "2,a,"])
    assert TimeSeries(tmp_path).read().train.labels.tolist() == [0, 1, 0]
    for rows, message in (
        (["id,label", "2,a", "0,b", "1,a"], "out of order"),
        (["id", 0, 1, 2], "only"),
    ):
        lines(tmp_path / "y.csv", rows)
        with pytest.raises(ToughenError, match=message):
            TimeSeries(tmp_path).read()
