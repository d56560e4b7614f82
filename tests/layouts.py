"""Well-known data sets in miniature, each in its own layout, with the keys that it needs."""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from PIL import Image
from scipy.io import savemat

import media

RANDOM = np.random.default_rng(0)


class Layout(NamedTuple):
    """`sizes` are those of the training and the test split, and `said` is in a note."""

    adapter: str
    write: object
    keys: dict
    classes: list
    sizes: tuple
    said: str = ""


LAYOUTS = {}


def layout(adapter, classes, sizes, said="", **keys):
    def registered(write):
        LAYOUTS[write.__name__] = Layout(adapter, write, keys, classes, sizes, said)
        return write

    return registered


def reseed():
    """So that what is written next doesn't depend on the tests that ran before."""
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def placed(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def lines(path, rows):
    placed(path).write_text("".join(f"{row}\n" for row in rows), "utf-8")


def image(path, level=0):
    pixels = RANDOM.integers(0, 60, (8, 8, 3)) + level
    Image.fromarray(pixels.astype("uint8")).save(placed(path))


def audio(path):
    soundfile.write(placed(path), RANDOM.normal(0, 0.1, 400), 8000)


def clip(path):
    frames = list(RANDOM.integers(0, 255, (2, 16, 16, 3), np.uint8))
    media.write_clip(path, frames, codec="libvpx-vp9" if path.suffix == ".webm" else "mpeg4")


def record(path, steps, channels, **annotations):
    import wfdb

    folder, count = str(placed(path).parent), len(channels)
    signal = RANDOM.normal(size=(steps, count))
    wfdb.wrsamp(
        path.name, 100, ["mV"] * count, channels, signal, fmt=["16"] * count, write_dir=folder
    )
    if annotations:
        wfdb.wrann(path.name, "atr", **annotations, write_dir=folder)


@layout("image", ["n01", "n02"], (6, 4), "The 2 test samples have no labels")
def tiny_imagenet(root):
    for name in ("n01", "n02"):
        for n in range(3):
            image(root / f"train/{name}/images/{name}_{n}.JPEG")
        lines(root / f"train/{name}/{name}_boxes.txt", [f"{name}_0.JPEG\t0\t1\t6\t7"])
    for n in range(4):
        image(root / f"val/images/val_{n}.JPEG")
        image(root / f"test/images/test_{n % 2}.JPEG")
    rows = (f"val_{n}.JPEG\tn0{1 + n % 2}\t{n}\t1\t6\t7" for n in range(4))
    lines(root / "val/val_annotations.txt", rows)
    lines(root / "wnids.txt", ["n01", "n02"])
    lines(root / "words.txt", ["n01\tgoldfish, Carassius auratus", "n02\ttench"])


@layout("image", ["apple_pie", "waffles"], (6, 2))
def food_101(root):
    names = [
        f"{food}/{1000 + 7 * n + len(food)}" for food in ("apple_pie", "waffles") for n in range(4)
    ]
    for name in names:
        image(root / f"images/{name}.jpg")
    for split, own in {"train": names[1:4] + names[5:], "test": names[::4]}.items():
        lines(root / f"meta/{split}.txt", own)
        (root / f"meta/{split}.json").write_text(json.dumps({"apple_pie": own}))
    lines(root / "meta/classes.txt", ["apple_pie", "waffles"])
    lines(root / "meta/labels.txt", ["Apple pie", "Waffles"])


@layout("image", ["1", "2"], (4, 2), "annotations is taken for no class", label="2")
def oxford_pets(root):
    rows = [f"{b}_{n} {k} {k} 1" for k, b in ((1, "Abyssinian"), (2, "boxer")) for n in (1, 2, 3)]
    for name in (row.split()[0] for row in rows):
        image(root / f"images/{name}.jpg")
        image(root / f"annotations/trimaps/{name}.png")
    lines(root / "annotations/list.txt", ["#Image CLASS-ID SPECIES BREED ID", *rows])
    lines(root / "annotations/trainval.txt", rows[:2] + rows[3:5])
    lines(root / "annotations/test.txt", rows[2::3])


@layout("image", ["mel", "nv"], (6, 0), label="dx", group="lesion_id")
def ham10000(root):
    rows = ["lesion_id,image_id,dx,dx_type,age,sex,localization"]
    for n in range(6):
        image(root / f"HAM10000_images_part_{1 + n // 3}/ISIC_00{n}.jpg")
        rows.append(
            f"HAM_{n // 2},ISIC_00{n},{'nv' if n < 4 else 'mel'},histo,{40 + n}.0,male,back"
        )
    lines(root / "HAM10000_metadata.csv", rows)


@layout("image", ["0", "1"], (4, 3))
def gtsrb(root):
    header = "Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path"
    train = {f"Train/{n % 2}/0000{n}.png": n % 2 for n in range(4)}
    for split, files in {
        "Train": train,
        "Test": {f"Test/0000{n}.png": n % 2 for n in range(3)},
    }.items():
        lines(root / f"{split}.csv", [header, *(f"8,8,1,1,7,7,{y},{f}" for f, y in files.items())])
        for file in files:
            image(root / file)
    image(root / "Meta/0.png")
    lines(root / "Meta.csv", ["Path,ClassId,ShapeId,ColorId,SignId", "Meta/0.png,0,1,0,3.29"])


@layout("image", ["banded", "woven"], (4, 2), "lists of fold 2", fold=2)
def dtd(root):
    names = [[f"{kind}/{kind}_{n}.jpg" for kind in ("banded", "woven")] for n in range(3)]
    for at, own in enumerate(names):
        for name in own:
            image(root / "images" / name)
        for step, split in enumerate(("train", "val", "test")):
            lines(root / f"labels/{split}{at + 1}.txt", names[(at + step) % 3])


@layout("image", ["cat", "dog"], (4, 0), "sample_submission.csv")
def a_competition(root):
    for n in range(1, 5):
        image(root / f"train/{n}.png")
        image(root / f"test/{n}.png")
    lines(root / "trainLabels.csv", ["id,label", "1,cat", "2,dog", "3,cat", "4,dog"])
    lines(root / "sample_submission.csv", ["id,label", "1,cat", "2,cat", "3,cat", "4,cat"])


@layout("image", ["3", "7"], (4, 2), "aren't mirrored")
def mnist(root):
    for name, n in (("train", 4), ("t10k", 2)):
        sizes = np.array([2051, n, 8, 8], ">u4").tobytes()
        content = sizes + RANDOM.integers(0, 255, 64 * n, np.uint8).tobytes()
        placed(root / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
        labels = np.array([2049, n], ">u4").tobytes() + bytes([3, 7] * (n // 2))
        (root / f"{name}-labels-idx1-ubyte").write_bytes(labels)


@layout("audio", ["dog", "rain"], (8, 2), "Fold 1 of 5")
def esc_50(root):
    rows = ["filename,fold,target,category,esc10,src_file,take"]
    for n in range(10):
        audio(root / "audio" / (name := f"{1 + n // 2}-{100 + n}-A-{n % 2}.wav"))
        rows.append(f"{name},{1 + n // 2},{n % 2},{('dog', 'rain')[n % 2]},True,{100 + n},A")
    lines(root / "meta/esc50.csv", rows)


@layout("audio", ["dog_bark", "siren"], (4, 2), "Fold 3 of 3", fold=3, group="fsID")
def urbansound8k(root):
    rows = ["slice_file_name,fsID,start,end,salience,fold,classID,class"]
    for n in range(6):
        audio(root / f"audio/fold{1 + n // 2}" / (name := f"{n}0-{3 + n % 2}-0-0.wav"))
        kind = ("dog_bark", "siren")[n % 2]
        rows.append(f"{name},{n}0,0.0,0.31,1,{1 + n // 2},{3 + n % 2},{kind}")
    lines(root / "metadata/UrbanSound8K.csv", rows)


@layout("audio", ["no", "yes"], (6, 2), "_background_noise_ is taken for no class")
def speech_commands(root):
    names = [
        [f"{word}/{speaker:08x}_nohash_0.wav" for word in ("yes", "no")] for speaker in range(4)
    ]
    for name in ("_background_noise_/pink.wav", *np.ravel(names)):
        audio(root / name)
    lines(root / "testing_list.txt", names[0])
    lines(root / "validation_list.txt", names[1])


@layout("audio", ["blues", "rock"], (6, 0))
def gtzan(root):
    names = [f"{genre}.0000{n}" for genre in ("blues", "rock") for n in range(3)]
    for name in names:
        audio(root / f"Data/genres_original/{name[:-6]}/{name}.wav")
        image(root / f"Data/images_original/{name[:-6]}/{name.replace('.', '')}.png")
    for seconds, part in ((30, ""), (3, ".0")):
        rows = (f"{name}{part}.wav,661794,0.35,{name[:-6]}" for name in names)
        lines(root / f"Data/features_{seconds}_sec.csv", ["filename,length,rms_mean,label", *rows])


@layout("audio", ["Bark", "Dog", "Rain"], (4, 2))
def fsd50k(root):
    tags = ['"Bark,Dog"', "Dog", "Rain", '"Dog,Rain"', "Rain", '"Bark,Dog"']
    for n in range(6):
        audio(root / f"FSD50K.{'dev' if n < 4 else 'eval'}_audio/{60 + n}.wav")
    rows = [f"{60 + n},{tag},/m/0{n}" for n, tag in enumerate(tags)]
    dev = (f"{row},{'val' if n == 3 else 'train'}" for n, row in enumerate(rows[:4]))
    lines(root / "FSD50K.ground_truth/dev.csv", ["fname,labels,mids,split", *dev])
    lines(root / "FSD50K.ground_truth/eval.csv", ["fname,labels,mids", *rows[4:]])


@layout("video", ["Swiping Left", "Thumb Up"], (4, 2), "test samples have no labels")
def jester(root):
    for n in range(1, 8):
        for frame in (1, 2, 3):
            image(root / f"20bn-jester-v1/{n}/{frame:05}.jpg")
    rows = [f"{n};{('Swiping Left', 'Thumb Up')[n % 2]}" for n in range(1, 7)]
    lines(root / "jester-v1-train.csv", rows[:4])
    lines(root / "jester-v1-validation.csv", rows[4:])
    lines(root / "jester-v1-test.csv", [7])
    lines(root / "jester-v1-labels.csv", ["Swiping Left", "Thumb Up"])


@layout("video", ["Holding [something]", "Spinning [something]"], (4, 2), label="template")
def something_something(root):
    rows = []
    for n in range(1, 8):
        clip(root / f"20bn-something-something-v2/{n}.webm")
        verb = ("Holding", "Spinning")[n % 2]
        rows.append({"id": str(n), "label": f"{verb} cup {n}", "template": f"{verb} [something]"})
        rows[-1]["placeholders"] = [f"cup {n}"]
    parts = {"train": rows[:4], "validation": rows[4:6], "test": [{"id": "7"}]}
    for name, content in (parts | {"labels": {"Holding something": "0"}}).items():
        placed(root / f"labels/{name}.json").write_text(json.dumps(content))


@layout("video", ["abseiling", "air drumming"], (4, 2), "6 of the 6 clips")
def kinetics(root):
    for split, count in (("train", 2), ("val", 1)):
        rows = ["label,youtube_id,time_start,time_end,split,is_cc"]
        for label in ("abseiling", "air drumming"):
            for video in (f"{split}{label[:2]}{n}" for n in range(count)):
                clip(root / f"{split}/{label}/{video}_000010_000020.mp4")
                rows.append(f"{label},{video},10,20,{split},0")
        lines(root / f"annotations/{split}.csv", rows)


@layout("timeseries", ["MOVING", "STILL"], (8, 4), "with the channels body_acc_x")
def uci_har(root):
    root /= "UCI HAR Dataset"
    for split, n, first in (("train", 8, 1), ("test", 4, 9)):
        for name, width in (("X", 5), *((f"Inertial Signals/body_acc_{a}", 16) for a in "xyz")):
            file = placed(root / split / f"{name}_{split}.txt")
            np.savetxt(file, RANDOM.normal(size=(n, width)), "%16.7e", "")
        lines(root / split / f"y_{split}.txt", np.arange(n) % 2 + 1)
        lines(root / split / f"subject_{split}.txt", np.arange(n) // 2 + first)
    lines(root / "activity_labels.txt", ["1 MOVING", "2 STILL"])
    lines(root / "features.txt", [f"{n} tBodyAcc-{n}" for n in range(1, 6)])


@layout("timeseries", ["97", "105"], (40, 0), "Not every file has ba_time", window=16, label="file")
def cwru(root):
    for number, places in ((97, ("DE", "FE")), (105, ("DE", "FE", "BA"))):
        signals = {f"X{number:03}_{at}_time": RANDOM.normal(size=(320, 1)) for at in places}
        savemat(placed(root / f"{number}.mat"), {**signals, f"X{number:03}RPM": 1797})


@layout("timeseries", ["N", "V"], (20, 0), window=20)
def mit_bih(root):
    for number in range(100, 105):
        beats = {"sample": np.array([1, 10, 30, 50, 70]), "symbol": list("+NVNV")}
        record(root / str(number), 80, ["MLII", "V5" if number % 2 else "V1"], **beats)
    lines(root / "RECORDS", range(100, 105))
    lines(root / "SHA256SUMS.txt", [f"{n:064x} {100 + n}.hea" for n in range(5)])


@layout("timeseries", ["A", "N"], (6, 0), "Each file is one series")
def physionet_2017(root):
    for n in range(6):
        record(root / f"A0000{n}", 30 + n, ["ECG"])
    lines(root / "REFERENCE.csv", [f"A0000{n},{'NA'[n % 2]}" for n in range(6)])


@layout("timeseries", ["0", "1"], (4, 2), "Fold 10 of 3", label="sex", fold=10)
def ptb_xl(root):
    rows = ["ecg_id,patient_id,age,sex,scp_codes,strat_fold,filename_lr,filename_hr"]
    for n in range(6):
        files = [f"records{rate}00/00000/0000{n}_{end}" for rate, end in ((1, "lr"), (5, "hr"))]
        for file, steps in zip(files, (20, 100), strict=True):
            record(root / file, steps, ["I", "II"])
        codes = "\"{'NORM': 100.0, 'SR': 0.0}\""
        rows.append(f"{n},{70 + n}.0,56.0,{n % 2},{codes},{8 + n // 2},{','.join(files)}")
    lines(root / "ptbxl_database.csv", rows)
    lines(root / "scp_statements.csv", [",description,diagnostic", "NORM,normal ECG,1.0"])


@layout("text", ["DESC:manner", "NUM:date"], (6, 0))
def trec(root):
    kinds = ["DESC:manner How did serfdom develop , and", "NUM:date When was Ozzy born in"]
    lines(root / "train_5500.label", [f"{kinds[n % 2]} {n} ?" for n in range(6)])


@layout("text", ["1", "2"], (4, 2))
def amazon_for_fasttext(root):
    rows = [f"__label__{1 + n % 2} Great CD: good, and {n} stars" for n in range(6)]
    lines(root / "train.ft.txt", rows[:4])
    lines(root / "test.ft.txt", rows[4:])


@layout("text", ["alt.atheism", "sci.space"], (4, 2))
def twenty_newsgroups(root):
    for split, count in (("train", 2), ("test", 1)):
        for group in ("alt.atheism", "sci.space"):
            for n in range(count):
                file = root / f"20news-bydate-{split}/{group}/{49960 + n}"
                lines(file, [f"Subject: {group}", "", f"Text {n} for {split}."])


@layout("text", ["1", "2"], (4, 2), text="3", label="1")
def ag_news(root):
    rows = [f'"{1 + n % 2}","Title {n}","Reuters - Short-sellers, again {n}."' for n in range(6)]
    lines(root / "train.csv", rows[:4])
    lines(root / "test.csv", rows[4:])
    lines(root / "classes.txt", ["World", "Sports"])


def written(name, folder):
    LAYOUTS[name].write(root := Path(folder) / "data")
    return root
