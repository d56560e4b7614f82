"""A data set that is drawn from a seed, and a writer for each way to lay it out.

A sample's content encodes its number, so that it is known again once it has been decoded.
"""

import io
import json
import os
import random
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import h5py
import numpy as np
import pandas
import soundfile
import torch
from layouts import lines, placed
from PIL import Image as Pillow
from scipy.io import savemat

import media
from toughen.adapters.audio import Audio
from toughen.adapters.image import Image
from toughen.adapters.image.layouts.cifar import CLASSES as CIFAR
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.adapters.video import Video
from toughen.core.progress import Progress
from toughen.core.runs.plan import Plan
from toughen.core.runs.workflow import read_recipe

ADAPTERS = {"image": Image, "audio": Audio, "video": Video, "text": Text, "timeseries": TimeSeries}
# These keys only make decoding quick.
SMALL = {"video": {"frames": 2, "size": 8}}
RECIPES = {
    "image": ["image/folder", "model=shallow"],
    "audio": ["audio/folder", "model=shallow"],
    "video": ["video/folder", "data.frames=2", "data.size=8"],
    "text": ["text/table", "model=lstm"],
    "timeseries": ["timeseries/folder", "model=linear"],
}
SUFFIXES = {"image": "png", "audio": "wav", "video": "avi", "text": "txt", "timeseries": "csv"}
MEDIA = ("image", "audio", "video")
NAMES = {
    "words": [
        "café",
        "sea lion",
        "Übung 2",
        "日本",
        "3d",
        "B-52",
        "no finding",
        "v1.5",
        "it's",
        "7",
    ],
    "tokens": ["café", "Übung2", "日本", "3d", "B-52", "ok"],
    "digits": list("0123456789"),
    "cifar": CIFAR,
}
# What a data set has. The first ones give every writer something that it can hold.
FIRST = [
    {"classes", "cifar", "test"},
    {"classes", "digits", "test", "group"},
    {"classes", "digits"},
    {"classes", "words", "fold", "group"},
    {"numbers", "words", "test", "validation", "group"},
    {"sets", "tokens"},
]
SPLITS = ((), ["test"], ["test", "validation"])
ALL = [
    {kind, names, *splits, *fold, *group}
    for kind, names, splits, fold, group in product(
        ["classes", "classes", "numbers", "sets"], NAMES, SPLITS, ((), ["fold"]), ((), ["group"])
    )
]


def seeds(count):
    """TOUGHEN_SEEDS asks for more than the few that every run of the tests tries."""
    return range(int(os.getenv("TOUGHEN_SEEDS", count)))


class Sample(NamedTuple):
    number: int
    target: object
    split: str
    fold: str
    group: str


def draw(seed, traits=None):
    """Its traits, and its samples. A group lies in one split and one fold, and has every class."""
    draws = random.Random(seed)
    traits = traits or (FIRST[seed] if seed < len(FIRST) else draws.choice(ALL))
    names = draws.sample(NAMES[min(traits & NAMES.keys())], draws.randint(2, 3))
    held_out, samples = sorted(traits & {"test", "validation"}), []
    splits = ["train" if held_out else ""] * draws.randint(4, 5) + held_out
    for at, split in enumerate(splits):
        fold, group = str(1 + at % 3) * ("fold" in traits), f"p{at + 11}" * ("group" in traits)
        for name in names + draws.sample(names, draws.randint(0, 1)):
            target = name
            if "numbers" in traits:
                target = (draws.randint(-99, 99) + 0.25,)
            elif "sets" in traits:
                target = tuple(sorted({name, *draws.sample(names, (at + len(samples)) % 3)}))
            samples.append((target, split, fold, group))
    draws.shuffle(samples)
    return traits, [Sample(number, *sample) for number, sample in enumerate(samples)]


def pixels(number, side=8):
    return np.full((side, side, 3), 24 + 7 * number, np.uint8)


def sentence(number):
    return " ".join(["la"] * (3 + number))


def series(number):
    return (number + 0.25 + np.sin(np.arange(12))).round(3)


@cache
def content(adapter, number):
    """The bytes of the sample's own file."""
    file = io.BytesIO()
    if adapter == "image":
        Pillow.fromarray(pixels(number)).save(file, "png")
    elif adapter == "audio":
        soundfile.write(file, media.tone(2000, level=(number + 1) / 50), 8000, format="wav")
    elif adapter == "video":
        with media.av.open(file, "w", "avi") as container:
            stream = container.add_stream("mpeg4", 25, width=16, height=16, bit_rate=2_000_000)
            for frame in (pixels(number, 16), pixels(number, 16)):
                container.mux(stream.encode(media.av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())
    elif adapter == "text":
        file.write(sentence(number).encode())
    else:
        pandas.DataFrame({"value": series(number)}).to_csv(file, index=False)
    return file.getvalue()


def numbers_in(adapter, samples):
    """Each decoded sample's number."""
    if samples is None:
        return []
    if adapter == "text":
        return (samples.lengths - 3).tolist()
    x = samples.batch(torch.arange(len(samples))).x.flatten(1)
    by_adapter = {"audio": 50 * x.amax(1) - 1, "timeseries": x[:, 0]}
    return by_adapter.get(adapter, (255 * x.mean(1) - 23.5) / 7).round().int().tolist()


class Writer(NamedTuple):
    """`write` takes the adapter, the samples and a folder, and may give another `data.path`."""

    name: str
    layout: str
    adapter: str
    write: Callable

    def __call__(self, samples, folder):
        folder.mkdir(parents=True)
        return self.write(self.adapter, samples, folder) or folder


WRITERS = []
TABLES = ("csv", "tsv", "jsonl", "parquet", "xlsx")
ARRAYS = ("npz", "mat", "h5")


def writer(layout, adapters, lacks="", needs="", formats=()):
    """`lacks` are the traits that the layout can't hold, and `needs` those that it implies."""

    def registered(write):
        variants = {f"{write.__name__}-{form}": partial(write, form=form) for form in formats}
        variants = variants or {write.__name__: write}
        for adapter in adapters:
            named = layout[adapter] if isinstance(layout, dict) else layout
            own = [Writer(name, named, adapter, one) for name, one in variants.items()]
            WRITERS.append((set(lacks.split()), set(needs.split()), own))
        return write

    return registered


def writers_for(traits, seed):
    """Those that can hold such a data set. The formats of a layout take turns."""
    fitting = (own for lacks, needs, own in WRITERS if needs <= traits and not lacks & traits)
    return [own[seed % len(own)] for own in fitting]


def by(samples, field):
    found = {}
    for sample in samples:
        found.setdefault(getattr(sample, field), []).append(sample)
    return found.items()


def own_file(adapter, sample, folder, *parts, name=None):
    """Writes it, and gives its path from the folder."""
    name = f"{name or f'item{sample.number:03}'}.{SUFFIXES[adapter]}"
    file = placed(folder.joinpath(*parts, name))
    file.write_bytes(content(adapter, sample.number))
    return file.relative_to(folder).as_posix()


def cell(target, lists=False):
    if isinstance(target, str) or isinstance(target[0], float):
        return target if isinstance(target, str) else target[0]
    return list(target) if lists else ";".join(target)


def marks(samples, lists=False, without=()):
    """The columns that aren't empty."""
    columns = {
        "label": [cell(s.target, lists) for s in samples],
        "split": [s.split for s in samples],
        "fold": [s.fold and int(s.fold) for s in samples],
        "patient_id": [s.group for s in samples],
    }
    return {name: own for name, own in columns.items() if own[0] != "" and name not in without}


def save_table(columns, path):
    frame, form = pandas.DataFrame(columns), placed(path).suffix
    if form == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif form == ".parquet":
        frame.to_parquet(path)
    elif form == ".xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_csv(path, index=False, sep="\t" if form == ".tsv" else ",")


def inputs(adapter, samples):
    """The columns of a table that holds the samples themselves."""
    if adapter == "text":
        return {"text": [sentence(s.number) for s in samples]}
    return {f"t{step}": x for step, x in enumerate(stacked(adapter, samples).T)}


def stacked(adapter, samples):
    return np.stack([(pixels if adapter == "image" else series)(s.number) for s in samples])


def save_arrays(arrays, path):
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".mat":
        savemat(path, arrays)
    else:
        with h5py.File(path, "w") as file:
            for name, array in arrays.items():
                file[name] = array.tolist() if array.dtype.kind == "U" else array
    return path


@writer("class-folders", ADAPTERS, lacks="numbers sets")
def class_folders(adapter, samples, folder):
    """A table without labels has what the paths don't say."""
    places = [(s.split or (s.fold and f"fold{s.fold}"), s.target) for s in samples]
    files = [own_file(adapter, s, folder, *at) for s, at in zip(samples, places, strict=True)]
    if rest := marks(samples, without=("label", "split" if samples[0].split else "fold")):
        save_table({"path": files, **rest}, folder / "metadata.csv")


@writer("file-table", ADAPTERS, formats=TABLES)
def table_of_files(adapter, samples, folder, form):
    files = [own_file(adapter, sample, folder, "files") for sample in samples]
    columns = marks(samples, lists=form in ("jsonl", "parquet"))
    save_table({"path": files, **columns}, folder / f"metadata.{form}")


@writer("file-table", ADAPTERS, needs="test")
def table_of_files_for_each_split(adapter, samples, folder):
    for split, own in by(samples, "split"):
        names = [
            own_file(adapter, sample, folder, "files").removeprefix("files/") for sample in own
        ]
        save_table({"file": names, **marks(own, without=["split"])}, folder / f"{split}.csv")


@writer({"text": "table", "timeseries": "files"}, ["text", "timeseries"], formats=TABLES)
def one_table(adapter, samples, folder, form):
    columns = marks(samples, lists=form in ("jsonl", "parquet"))
    save_table(inputs(adapter, samples) | columns, path := folder / f"all.{form}")
    return path


@writer({"text": "table", "timeseries": "files"}, ["text", "timeseries"], needs="test")
def table_for_each_split(adapter, samples, folder):
    for split, own in by(samples, "split"):
        save_table(marks(own, without=["split"]) | inputs(adapter, own), folder / f"{split}.csv")


@writer("manifest", ADAPTERS)
def manifest(adapter, samples, folder):
    """Its targets overrule those of the table that has the texts or the series."""
    target = samples[0].target
    kind = {str: "sets", float: "numbers"}[type(target[0])] if type(target) is tuple else "classes"
    keys = {"path": ".", "targets": kind}
    if adapter in MEDIA:
        places = {"source": [own_file(adapter, sample, folder, "files") for sample in samples]}
    else:
        labels = {"label": [cell(sample.target) for sample in reversed(samples)]}
        save_table(inputs(adapter, samples) | labels, folder / "all.parquet")
        places, keys["path"] = {"source": "all.parquet"}, "all.parquet"
        places["first"] = range(1, len(samples) + 1)
    columns = {name: [getattr(s, name) for s in samples] for name in ("split", "fold", "group")}
    columns |= {"target": [cell(s.target) for s in samples], "keys": json.dumps(keys)}
    save_table(places | columns, folder / "rows.csv")
    return folder / "rows.csv"


@writer("datasets", [*MEDIA, "text"])
def saved_by_datasets(adapter, samples, folder):
    import datasets

    datasets.disable_progress_bars()
    parts = {}
    for split, own in by(samples, "split"):
        files = [{"bytes": content(adapter, s.number), "path": None} for s in own]
        columns = inputs(adapter, own) if adapter == "text" else {adapter: files}
        parts[split] = datasets.Dataset.from_dict(columns | marks(own, True, ["split"]))
    (parts[""] if "" in parts else datasets.DatasetDict(parts)).save_to_disk(str(folder))


@writer({"image": "arrays", "timeseries": "files"}, ["image", "timeseries"], "sets", "", ARRAYS)
def named_arrays(adapter, samples, folder, form):
    arrays = {}
    for split, own in by(samples, "split"):
        found = {"x": stacked(adapter, own), **marks(own, without=["split"])}
        arrays |= {f"{name}_{split}".strip("_"): array for name, array in found.items()}
    return save_arrays(arrays, folder / f"all.{form}")


@writer("cifar-10", ["image"], lacks="validation fold group", needs="classes cifar test")
def cifar(adapter, samples, folder):
    parts = dict(by(samples, "split"))
    batches = {f"data_batch_{n + 1}": parts["train"][n::5] for n in range(5)}
    for name, own in (batches | {"test_batch": parts["test"]}).items():
        rows = [bytes([CIFAR.index(s.target)]) + pixels(s.number, 32).tobytes() for s in own]
        (folder / f"{name}.bin").write_bytes(b"".join(rows))


@writer("idx", ["image"], lacks="fold group", needs="classes digits")
def idx(adapter, samples, folder):
    for split, own in by(samples, "split"):
        name = "t10k" if split == "test" else split or "train"
        labels = np.uint8([int(s.target) for s in own])
        for role, x in {"images": stacked(adapter, own)[..., 0], "labels": labels}.items():
            head = bytes([0, 0, 8, x.ndim]) + np.array(x.shape, ">u4").tobytes()
            (folder / f"{name}-{role}-idx{x.ndim}-ubyte").write_bytes(head + x.tobytes())


@writer("spoken-digits", ["audio"], lacks="validation fold", needs="classes digits test group")
def spoken_digits(adapter, samples, folder):
    for group, own in by(samples, "group"):
        for take, s in enumerate(own, 5 if own[0].split == "train" else 0):
            own_file(adapter, s, folder, "recordings", name=f"{s.target}_{group}_{take}")


@writer("ucf101", ["video"], lacks="validation fold group", needs="classes test")
def ucf101(adapter, samples, folder):
    for split, own in by(samples, "split"):
        files = [own_file(adapter, s, folder / "UCF-101", s.target) for s in own]
        lines(folder / "ucfTrainTestlist" / f"{split}list01.txt", files)


@writer("hmdb51", ["video"], lacks="validation fold group", needs="classes test")
def hmdb51(adapter, samples, folder):
    for name, own in by(samples, "target"):
        rows = [f"{own_file(adapter, s, folder / name)} {1 + (s.split == 'test')} " for s in own]
        lines(folder / "testTrainMulti_7030_splits" / f"{name}_test_split1.txt", rows)


@writer("kinetics", ["video"], needs="test group")
def kinetics(adapter, samples, folder):
    for split, own in by(samples, "split"):
        for s in own:
            own_file(adapter, s, folder, split, name=f"{s.group}_{s.number:06}_{s.number + 10:06}")
        columns = marks(own, without=["patient_id"]) | {"youtube_id": [s.group for s in own]}
        starts = np.array([s.number for s in own])
        columns |= {"time_start": starts, "time_end": starts + 10}
        save_table(columns, folder / "annotations" / f"{split}.csv")


@writer("line-pairs", ["text"], lacks="fold group")
def line_pairs(adapter, samples, folder):
    for split, own in by(samples, "split"):
        lines(folder / f"{split or 'train'}_text.txt", [sentence(s.number) for s in own])
        lines(folder / f"{split or 'train'}_labels.txt", [cell(s.target) for s in own])


@writer("labelled-lines", ["text"], lacks="numbers words fold group")
def fasttext(adapter, samples, folder):
    for split, own in by(samples, "split"):
        tags = ([s.target] if isinstance(s.target, str) else s.target for s in own)
        labels = ["".join(f"__label__{tag} " for tag in names) for names in tags]
        rows = [label + sentence(s.number) for label, s in zip(labels, own, strict=True)]
        lines(folder / f"{split or 'train'}.txt", rows)


@writer("files", ["timeseries"], lacks="validation fold group", needs="classes test")
def ucr(adapter, samples, folder):
    for split, own in by(samples, "split"):
        rows = ["\t".join([s.target, *map(str, series(s.number))]) for s in own]
        lines(folder / f"Drawn_{split.upper()}.tsv", rows)


@writer("x-and-y", ["timeseries"], lacks="sets", formats=["npy", "csv"])
def x_and_y(adapter, samples, folder, form):
    for split, own in by(samples, "split"):
        found = {"X": stacked(adapter, own), **marks(own, without=["split"])}
        for name, array in found.items():
            file = folder / f"{f'{name}_{split}'.strip('_')}.{form}"
            if form == "npy":
                np.save(file, array)
            else:
                save_table(inputs(adapter, own) if name == "X" else {name: array}, file)


@writer("shards", ["timeseries"], lacks="sets", needs="group", formats=ARRAYS)
def shards(adapter, samples, folder, form):
    for group, own in by(samples, "group"):
        arrays = {"x": stacked(adapter, own), **marks(own, without=["split", "patient_id"])}
        save_arrays(arrays, placed(folder / own[0].split / f"{group}.{form}"))


def plan_of(adapter, path, *keys):
    """Of the adapter's usual recipe, with a small model."""
    document = read_recipe(RECIPES[adapter][0], [*recipe_of(adapter, path)[1:], *keys], False)
    return Plan.of(document, Progress(), quiet=True)


def recipe_of(adapter, path):
    return [*RECIPES[adapter], f"data.path={path}"]
