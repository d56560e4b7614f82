"""What each layout is read as, so that a change to the readers can't alter that unnoticed.

    python tests/readings.py [NAME ...]

records the layouts that fixtures/readings.json lacks, and those that are named anew. Name one only
if its reading is meant to change, and say why in the commit.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import layouts
import torch
from plain_layouts import PLAIN

from toughen.adapters.audio import Audio
from toughen.adapters.image import Image
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.adapters.video import Video

FILE = Path(__file__).parent / "fixtures" / "readings.json"
ADAPTERS = {"image": Image, "audio": Audio, "text": Text, "timeseries": TimeSeries}
ADAPTERS["video"] = lambda path, **keys: Video(path, frames=2, size=8, **keys)
EVERY = {name: layout[:3] for name, layout in layouts.LAYOUTS.items()} | PLAIN
# The columns of samples.csv that lead back to a sample.
SOURCE = ("file", "row", "first_row", "last_row")


def rounded(values):
    return [float(f"{value:.5g}") for value in values.flatten().tolist()]


def digest(x):
    """The mean, and a sum under fixed weights that changes when values move or swap places."""
    x = x.flatten().double()
    weights = torch.arange(1, len(x) + 1).double().square().sin()
    return rounded(torch.stack([x.mean(), x @ weights / len(x) ** 0.5]))


def rows_of(samples, classes):
    """Each sample's source, label, group, shape and digest. Groups are renumbered in order."""
    places, numbers = samples.places(), {}
    groups = range(len(samples)) if samples.groups is None else samples.groups.tolist()
    for row, group in enumerate(groups):
        batch = samples.batch(torch.tensor([row]))
        x, y = batch.x[0], samples.labels[row]
        if batch.mask is not None:
            x = x.narrow(batch.axes.index("T"), 0, int(batch.mask.sum()))
        source = " ".join(str(places[column][row]) for column in SOURCE if column in places)
        label = rounded(y) if y.is_floating_point() or y.ndim else classes[y]
        yield [source, label, numbers.setdefault(group, len(numbers)), [*x.shape], digest(x)]


def reading(name, folder):
    adapter, write, keys = EVERY[name]
    layouts.reseed()
    write(root := folder / "data")
    keys = {**keys, "path": root / keys.get("path", "")}
    reader = ADAPTERS[adapter](**keys)
    if name == "cmapss":  # Its recipe names the task, since whole numbers may be classes.
        reader.target_kind = "numbers"
    splits = reader.read()
    found = {"classes": list(splits.classes), "targets": splits.target_kind}
    found["target_shape"] = [*splits.train.labels.shape[1:]]
    found["axes"] = splits.train.batch(torch.tensor([0])).axes
    for split, samples in (("train", splits.train), ("test", splits.test)):
        found[split] = [] if samples is None else list(rows_of(samples, splits.classes))
    return found


def recorded():
    return json.loads(FILE.read_text("utf-8")) if FILE.exists() else {}


def written(name, found):
    """An entry with a line for each sample, so that a change shows in a diff."""
    head = json.dumps({key: found[key] for key in found if key not in ("train", "test")})
    splits = [
        f'"{split}": [' + ",".join(f"\n  {json.dumps(row)}" for row in found[split]) + "]"
        for split in ("train", "test")
    ]
    return f'"{name}": ' + ",\n ".join([head.removesuffix("}"), *splits]) + "}"


if __name__ == "__main__":
    entries = recorded()
    for name in {*sys.argv[1:], *EVERY.keys() - entries.keys()}:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            entries[name] = reading(name, Path(scratch))
    text = ",\n".join(written(name, entries[name]) for name in sorted(entries))
    FILE.write_text(f"{{\n{text}\n}}\n", "utf-8")
