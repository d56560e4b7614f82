"""The layouts in which users keep data of their own. `layouts.py` has the well-known data sets."""

import json
import pickle
import shutil

import numpy as np
import pandas
from layouts import RANDOM, audio, image, lines, placed
from scipy.io import savemat
from targets import daily, series, written

import media
from corpora import reviews, write_table
from helpers import recordings, write_ucr

# By name: the adapter, what writes the data into a folder, and the `data` keys that it needs.
PLAIN = {}
TAGS = ["a", "b", "a;b", "b;c", "c", "a;c"]


def plain(adapter, **keys):
    def registered(write):
        PLAIN[write.__name__] = (adapter, write, keys)
        return write

    return registered


def values(*shape):
    return RANDOM.normal(size=shape).round(3)


def wide(n=4):
    return pandas.DataFrame(values(n, 5)).add_prefix("t").assign(label=["up", "down"] * (n // 2))


def joined(row):
    return ",".join(map(str, row))


@plain("timeseries")
def ucr(root):
    write_ucr(root, n=4, steps=8)


@plain("timeseries")
def series_with_a_header(root):
    written(wide(), root)


@plain("timeseries")
def series_with_the_label_last(root):
    written(wide().assign(label=[1, 2, 1, 2]), root, header=False)


@plain("timeseries")
def series_with_decimal_commas(root):
    written(wide(), root, sep=";", decimal=",")


@plain("timeseries")
def series_with_ids_under_a_title(root):
    table = wide().set_axis(range(101, 105)).rename_axis("ID").to_csv().splitlines()
    lines(root / "a.csv", ["Sensor export 2024,,,", "", *table])


@plain("timeseries")
def series_with_gaps_and_padding(root):
    lines(root / "a.csv", ["a,1,,3,4", "b,?,5,NaN,", "a,2,1,0,7"])


@plain("timeseries")
def series_whose_header_names_channels(root):
    lines(root / "a.csv", ["label,x1,y1,x2,y2,x3,y3", "a,1,4,2,5,3,6", "b,0,2,9,1,3,3"])


@plain("timeseries")
def series_with_a_column_of_splits(root):
    written(wide(6).assign(split=np.repeat(["train", "val", "test"], 2)), root)


@plain("timeseries", group="source", fold=2)
def series_with_folds_and_groups(root):
    written(wide(8).assign(source=[*"aabbccdd"], fold=[1, 1, 1, 1, 2, 2, 3, 3]), root)


@plain("timeseries")
def series_with_a_validation_table(root):
    written(wide(), root, "train.csv")
    written(wide(2), root, "val.csv")


@plain("timeseries")
def series_with_labels_by_id(root):
    lines(root / "X_train.csv", ["id,t0,t1", *(f"{n},{n},{-n}" for n in range(6))])
    rows = [f"{n},{n // 3},s{n // 2}" for n in (4, 1, 0, 5, 3, 2)]
    lines(root / "y_train.csv", ["id,label,subject", *rows])


@plain("timeseries")
def ts(root):
    head = ["@problemName p", "@timeStamps false", "@univariate false", "@classLabel true 1 2"]
    rows = [":".join([*map(joined, values(2, 4 + n)), str(1 + n % 2)]) for n in range(4)]
    lines(root / "p_TRAIN.ts", [*head, "@data", *rows])


@plain("timeseries")
def arff(root):
    head = [
        "@relation p",
        *(f"@attribute t{n} numeric" for n in range(5)),
        "@attribute y {up,down}",
    ]
    lines(root / "p.arff", [*head, "@data", *map(joined, wide().to_numpy())])


@plain("timeseries")
def npz(root):
    train = {"X_train": values(4, 2, 6), "y_train": [*"baba"]}
    np.savez(placed(root / "a.npz"), **train, X_test=values(2, 2, 6), y_test=[*"ab"])


@plain("timeseries", axes="TC")
def npz_with_subjects_and_channels_last(root):
    np.savez(placed(root / "a.npz"), x=values(4, 6, 2), y=[0, 1, 0, 1], subject=[7, 7, 9, 9])


@plain("timeseries")
def npy_beside_its_labels(root):
    np.save(placed(root / "signals.npy"), values(4, 6))
    lines(root / "labels.csv", ["label", *"abab"])


@plain("timeseries")
def matlab_file_for_each_subject(root):
    for n in (1, 2, 3):
        savemat(placed(root / f"S{n}.mat"), {"X": values(2, 6), "y": [1, 0]})


@plain("timeseries")
def hdf5(root):
    import h5py

    with h5py.File(placed(root / "a.h5"), "w") as file:
        file["train/x"], file["train/y"] = values(4, 6), np.array([*"abab"], "S")


@plain("timeseries")
def sheets_named_after_splits(root):
    with pandas.ExcelWriter(placed(root / "a.xlsx")) as book:
        wide().to_excel(book, sheet_name="Train", index=False)
        wide(2).to_excel(book, sheet_name="Test", index=False)


@plain("timeseries")
def class_folders_of_series(root):
    for n in range(4):
        frame = pandas.DataFrame({"time": range(8 - n), "level": values(8 - n)})
        written(frame, root / "ab"[n % 2], f"{n}.csv")


@plain("timeseries", window=10, stride=5, group="machine")
def recording(root):
    written(recordings(2, 25), root)


@plain("timeseries", window=10, group="machine")
def recording_interleaved_in_parquet(root):
    recordings(3, 20).sort_values("time", kind="stable").to_parquet(placed(root / "log.parquet"))


@plain("timeseries", window=10, group="machine")
def recording_newest_first_in_german(root):
    form = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M:%S"}
    written(
        recordings(2, 20).sort_values(["machine", "time"], ascending=[True, False]), root, **form
    )


@plain("timeseries", window=10)
def recording_with_a_pause_and_a_gap(root):
    frame = recordings(1, 45).drop(columns="machine")
    frame.loc[22:, "time"] += pandas.Timedelta("1h")
    frame.loc[3, "heat"] = np.nan
    written(frame, root)


@plain("timeseries", window=10)
def recording_in_each_file(root):
    for name, rows in recordings(5, 20).groupby("machine"):
        written(rows[["heat", "flow", "label"]], root, f"{name}.csv")


@plain("timeseries", window=10, group="machine")
def recordings_of_each_split(root):
    written(recordings(3, 20)[:40], root, "train.csv")
    written(recordings(3, 20)[40:], root, "test.csv")


@plain("timeseries", window=10, path="a.npz")
def recording_in_arrays(root):
    np.savez(placed(root / "a.npz"), a=values(40), b=values(40), label=np.repeat([1, 2], 20))


@plain("timeseries")
def regression(root):
    frame, life, _ = series(24, 4)
    written(frame.assign(target=["NA", *life[1:]]), root)


@plain("timeseries", label=["slope", "life"])
def regression_of_two_columns(root):
    frame, life, slope = series(6, 4)
    written(frame.assign(life=life, slope=slope), root)


@plain("timeseries")
def regression_in_a_ts_file(root):
    head = ["@problemName p", "@timeStamps false", "@univariate true", "@targetLabel true", "@data"]
    for split in ("TRAIN", "TEST"):
        lines(root / f"p_{split}.ts", [*head, *(f"{joined(values(4))}:{n}" for n in (3, 8, 5))])


@plain("timeseries")
def arrays_of_targets(root):
    np.savez(placed(root / "a.npz"), x=values(6, 4), y=values(6, 2))


@plain("timeseries")
def series_with_tags(root):
    written(wide(6).assign(label=TAGS), root)


@plain("timeseries", label=["hot", "worn"])
def series_with_flags(root):
    written(wide().drop(columns="label").assign(hot=[1, 1, 0, 0], worn=[1, 0, 1, 0]), root)


@plain("timeseries", window=8, stride=4, horizon=2)
def forecast(root):
    written(daily(40), root)


@plain("timeseries", window=4, stride=3, horizon=2, group=["store", "item"])
def forecast_for_each_item_of_each_store(root):
    days = pandas.date_range("2024-01-01", periods=12).strftime("%Y-%m-%d")
    rows = [f"{day},{s},{i},{RANDOM.integers(99)}" for day in days for s, i in np.ndindex(2, 2)]
    lines(root / "a.csv", ["Trade Day,store,item,sales", *rows])


@plain(
    "timeseries",
    window=5,
    group="unit",
    time=["cycle"],
    label="rul",
    channels=["s2"],
    cap=8,
    last=True,
)
def cmapss(root):
    for split in ("train", "test"):
        table = np.c_[np.repeat([1, 2], 15), np.tile(np.arange(1, 16), 2), values(30, 24)]
        np.savetxt(placed(root / f"{split}_FD001.txt"), table, "%g")
    lines(root / "RUL_FD001.txt", [3, 20])


@plain("text")
def texts_of_each_split(root):
    write_table(root / "train.csv", reviews(6))
    write_table(root / "test.csv", reviews(2, 1))


@plain("text")
def texts_with_awkward_cells(root):
    rows = ['he said "no and left\tneg', '"never closed\tpos', "null\tneg", "one; two, three\tpos"]
    lines(root / "a.tsv", ["sentence\tlabel", *rows])


@plain("text")
def texts_in_json_lines(root):
    lines(root / "a.jsonl", [json.dumps({"label": y, "text": text}) for text, y in reviews(4)])


@plain("text")
def texts_in_parquet(root):
    pandas.DataFrame(reviews(4), columns=["text", "label"]).to_parquet(placed(root / "a.parquet"))


@plain("text")
def pairs_of_texts(root):
    rows = [("the film", "was good", "yes"), ("the plot was", "the film", "no")]
    write_table(root / "a.csv", rows, ("premise", "hypothesis", "label"))


@plain("text", group="author", fold=1)
def texts_with_folds_and_groups(root):
    rows = [(*row, f"a{n // 2}", n // 2) for n, row in enumerate(reviews(6))]
    write_table(root / "a.csv", rows, ("text", "label", "author", "fold"))


@plain("text")
def glue(root):
    for split, n in (("train", 4), ("dev", 2)):
        rows = [f"{text}\t{int(label == 'pos')}" for text, label in reviews(n, n)]
        lines(root / f"{split}.tsv", ["sentence\tlabel", *rows])
    lines(root / "test.tsv", ["index\tsentence", "0\tthe film", "1\tthe plot"])


@plain("text")
def imdb(root):
    for seed, split in enumerate(("train", "test")):
        for n, (text, label) in enumerate([*reviews(4, seed), ("no label", "unsup")]):
            lines(root / split / label / f"{n}_7.txt", [text])


@plain("text")
def texts_and_labels_by_line(root):
    for seed, split in enumerate(("train", "test")):
        lines(root / f"{split}_text.txt", [text for text, _ in reviews(3, seed)])
        lines(root / f"{split}_labels.txt", [0, 1, 0])


@plain("text")
def texts_in_files_that_a_table_names(root):
    for n, (text, _) in enumerate(reviews(4)):
        lines(root / f"files/doc{n}.txt", [text])
    lines(root / "labels.csv", ["id,label", *(f"doc{n},{'ab'[n % 2]}" for n in range(4))])


@plain("text")
def texts_with_tags(root):
    write_table(root / "a.csv", zip((text for text, _ in reviews(6)), TAGS, strict=True))


@plain("text")
def texts_with_scores(root):
    write_table(root / "a.csv", zip((text for text, _ in reviews(24)), values(24), strict=True))


def images(root, names):
    for name in names:
        image(root / f"{name}.png")


@plain("image")
def class_folders_of_images(root):
    images(root, ["cat/0", "cat/1", "dog/0", "dog/1"])
    shutil.copy(root / "cat/0.png", root / "cat/copy.png")


@plain("image")
def images_of_each_split(root):
    images(root, [f"{split}/{c}/0" for split in ("train", "val", "test") for c in ("cat", "dog")])


@plain("image")
def splits_within_class_folders(root):
    images(
        root, [f"{c}/{name}" for c in ("cat", "dog") for name in ("train/0", "train/1", "test/0")]
    )


@plain("image")
def images_beside_masks(root):
    images(root, [f"{c}/{kind}/{n}" for c in "ab" for kind in ("images", "masks") for n in (0, 1)])


@plain("image")
def images_with_a_table_of_splits_and_groups(root):
    images(root, range(6))
    rows = [f"{n}.png,{'ab'[n % 2]},{'train' if n < 4 else 'TEST'},g{n // 2}" for n in range(6)]
    lines(root / "list.csv", ["file,label,split,group", *rows])


@plain("image")
def images_whose_test_labels_lie_apart(root):
    images(root, range(6))
    lines(root / "train.csv", ["file,label", *(f"{n}.png,{n % 2}" for n in range(4))])
    lines(root / "test.csv", ["file", "4.png", "5.png"])
    lines(root / "test_labels.csv", ["file,label", "5.png,0", "4.png,1"])


@plain("image")
def images_with_tags(root):
    images(root, range(6))
    lines(root / "t.csv", ["path,label", *(f"{n}.png,{tags}" for n, tags in enumerate(TAGS))])


@plain("image")
def images_with_scores(root):
    images(root, range(24))
    lines(root / "t.csv", ["path,label", *(f"{n}.png,{y}" for n, y in enumerate(values(24)))])


@plain("image", path="a.npz")
def medmnist(root):
    splits = ("train", "val", "test")
    arrays = {f"{split}_images": RANDOM.integers(0, 255, (2, 8, 8), np.uint8) for split in splits}
    np.savez(placed(root / "a.npz"), **arrays, **{f"{s}_labels": [[1], [0]] for s in splits})


CIFAR = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]


@plain("image")
def cifar_binary(root):
    for n, name in enumerate(CIFAR):
        rows = np.c_[[n, 9 - n], RANDOM.integers(0, 256, (2, 3072))].astype(np.uint8)
        rows.tofile(placed(root / f"cifar-10-batches-bin/{name}.bin"))


@plain("image")
def cifar_pickled(root):
    for n, name in enumerate(CIFAR):
        batch = {"data": RANDOM.integers(0, 256, (2, 3072), np.uint8), "labels": [n, 9 - n]}
        placed(root / "cifar-10-batches-py" / name).write_bytes(pickle.dumps(batch, 4))


@plain("audio")
def class_folders_of_audio(root):
    media.write_sounds(root, 2)


@plain("audio", label="word", group="folder")
def folders_of_speakers(root):
    names = [(speaker, n) for speaker in ("anna", "bob") for n in range(2)]
    for speaker, n in names:
        audio(root / speaker / f"{speaker}{n}.wav")
    rows = [f"{speaker}{n},{('yes', 'no')[n]}" for speaker, n in names]
    lines(root / "metadata/said.csv", ["file,word", *rows])


@plain("audio")
def spoken_digits(root):
    for digit, take in ((digit, take) for digit in (3, 7) for take in (4, 5, 12)):
        audio(root / f"recordings/{digit}_anna_{take}.wav")


def clips(root, names):
    for n, name in enumerate(names):
        media.write_clip(root / name, frames=4, level=20 + 25 * n)


@plain("video")
def class_folders_of_clips(root):
    clips(root, ["run/0.avi", "run/1.mp4", "sit/0.avi", "sit/1.mkv"])


@plain("video")
def folders_of_frames(root):
    images(root, [f"{clip}/img_{n}" for clip in ("a/one", "a/two", "b/six") for n in (1, 2, 9, 10)])


@plain("video", fold=2)
def ucf101(root):
    takes = ("g01_c01", "g02_c01", "g02_c02")
    names = [f"{action}/v_{action}_{take}.avi" for action in ("Jump", "Run") for take in takes]
    clips(root / "UCF-101", names)
    train = [f"{name} {1 + ('Run' in name)}" for name in names if "g02" in name]
    lines(root / "ucfTrainTestlist/trainlist02.txt", train)
    lines(root / "ucfTrainTestlist/testlist02.txt", names[::3])


@plain("video")
def hmdb51(root):
    uses = [("park", 1), ("park", 1), ("yard", 2), ("hall", 0)]
    rows = {
        action: {
            f"{place}{action}_{action}_f_cm_np1_fr_med_{n}.avi": use
            for n, (place, use) in enumerate(uses)
        }
        for action in ("clap", "wave")
    }
    clips(root / "hmdb51_org", [f"{action}/{name}" for action in rows for name in rows[action]])
    for action, own in rows.items():
        listed = (f"{name} {use}" for name, use in own.items())
        lines(root / f"testTrainMulti_7030_splits/{action}_test_split1.txt", listed)
