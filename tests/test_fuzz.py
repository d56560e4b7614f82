"""Damaged copies of good files are read, or refused with a ToughenError. Nothing else may happen.

TOUGHEN_PROFILE=fuzz makes the run long and unseeded, with a deadline for each input.
"""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import media
from helpers import recordings
from toughen.adapters.audio import Audio
from toughen.adapters.image import Image
from toughen.adapters.text import Text
from toughen.adapters.timeseries import TimeSeries
from toughen.adapters.video import Video
from toughen.core import ToughenError
from toughen.core.config import catalogue, document, yaml_text
from toughen.core.runs.recipe import Recipe
from toughen.core.runs.trust import Consent

pytestmark = pytest.mark.slow
PIECES = [
    *(bytes([byte]) for byte in b",;\t|\n\r \"'\\:.-#@?[]{}&*!%/0e\0\xff"),
    *(b"", b"nan", b"inf", b"1e999", b"9" * 30, b"9" * 5000, b"null", b"label", b"train", b"\n\n"),
    *(text.encode() for text in ("\ufeff", "−", "²", "٣", "\u2028", "\x85", "é", "<<: ", "../")),
    b"\xff\xff\xff\x7f",
]
# Where, as a share of the file; how many bytes go; and what comes, or how many are repeated.
EDITS = st.lists(
    st.tuples(
        st.integers(0, 9999),
        st.sampled_from([0, 0, 1, 1, 4, 20, 10**6]),
        st.sampled_from(PIECES) | st.binary(max_size=4) | st.integers(1, 60),
    ),
    min_size=1,
    max_size=4,
)


def edited(content, edits):
    for place, gone, new in edits:
        at = int(len(content) * (place / 10_000) ** 2)  # Headers get more than their share.
        new = content[at : at + new] if isinstance(new, int) else new
        content = content[:at] + new + content[at + gone :]
    return content


def text(content):
    return lambda path: path.write_text(content, encoding="utf-8")


def ucf_lists(path):
    for name in ("A/v_A_g01_c01", "B/v_B_g01_c01", "A/v_A_g02_c01"):
        media.write_clip(path.parent.parent / "UCF-101" / f"{name}.avi")
    (path.parent / "classInd.txt").write_text("1 A\n2 B\n")
    (path.parent / "testlist01.txt").write_text("A/v_A_g02_c01.avi\n")
    path.write_text("A/v_A_g01_c01.avi 1\nB/v_B_g01_c01.avi 2\n")


def hmdb_lists(path):
    for name in ("a", "b"):
        for number in range(3):
            media.write_clip(path.parent.parent / name / f"{name}{number}.avi")
        rows = "".join(f"{name}{number}.avi {number} \n" for number in range(3))
        path.with_name(f"{name}_test_split1.txt").write_text(rows)


def cifar_batches(path):
    record = bytes([1]) + bytes(3072)
    for name in (*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"):
        path.with_name(f"{name}.bin").write_bytes(record * 2)


def listing(path):
    media.write_pictures(path.parent, n=2, side=8)
    rows = ("blue/0.png,b,train,1", "red <b>/0.png,r,train,2", "blue/1.png,b,test,3")
    path.write_text("\n".join(["path,label,split,group", *rows]))


def series(path):
    return TimeSeries(path).read()


def windows(path):
    return TimeSeries(path, window=4, group="machine").read()


def texts(path):
    return Text(path).read_for("lstm", None)


def clips(path):
    return Video(path.parent.parent, frames=2, size=8).read()


def sounds(path):
    return Audio(path.parent.parent).read()


def pictures(path):
    return Image(path.parent.parent).read()


LOG = recordings(2, 8)
ROWS = [{"text": f'a "fine", film {n}', "label": "ab"[n % 2]} for n in range(4)]
ATTRIBUTES = "@attribute t1 numeric\n@attribute t2 numeric\n@attribute class {a,b}\n"
READERS = {
    "wide.csv": (text("id;x_0;x_1;y_0;y_1;label\n1;1,5;2;3;4;a\n2;5;6,25;;8;b\n"), series),
    "wide.txt": (text(" 1.0e+00  0.5 -2.5 3\n 2.0e+00  0.25 1 NaN\n 1.0e+00 1 2 3\n"), series),
    "series.ts": (
        text("@timeStamps false\n@classLabel true a b\n@data\n1,2:3,?:a\n5:6:b\n"),
        series,
    ),
    "series.arff": (text(f"@relation r\n{ATTRIBUTES}@data\n1,2,a\n3,?,'b'\n"), series),
    "series.npz": (lambda path: np.savez_compressed(path, x=np.eye(3), y=[0, 1, 1]), series),
    "log.csv": (text(LOG.to_csv(index=False)), windows),
    "log.tsv": (text(LOG.to_csv(sep="\t", decimal=",", date_format="%d/%m/%y %H:%M:%S")), windows),
    "log.parquet": (LOG.to_parquet, windows),
    "texts.csv": (text('text,label\n"a fine, film",a\ndull,b\n"so ""so""",a\n'), texts),
    "texts.tsv": (text('fine "film\t1\ndull film\t0\nfine\t1\n'), texts),
    "texts.jsonl": (text("\n".join(map(json.dumps, ROWS))), texts),
    "listing.csv": (listing, lambda path: Image(path).read()),
    "data_batch_1.bin": (cifar_batches, lambda path: Image(path.parent).read()),
    "ucfTrainTestlist/trainlist01.txt": (ucf_lists, clips),
    "testTrainMulti_7030_splits/a_test_split1.txt": (hmdb_lists, clips),
    "dark/a.avi": (media.write_clip, clips),
    "dark/a.mp4": (media.write_clip, clips),
    "blue/0.png": (lambda path: media.write_pictures(path.parent.parent, 1, 8), pictures),
    "low/0.wav": (lambda path: media.write_sounds(path.parent.parent, 1), sounds),
}


@pytest.fixture(scope="module", params=READERS)
def reader(request, tmp_path_factory):
    folder, (write, read) = tmp_path_factory.mktemp("fuzz"), READERS[request.param]
    path = folder / request.param
    if path.suffix not in (".png", ".wav"):
        path.parent.mkdir(exist_ok=True)
    write(path)
    assert len(read(path).train)
    yield path, path.read_bytes(), read
    shutil.rmtree(folder)


@given(edits=EDITS)
@example(edits=[(2748, 0, b"9" * 5000)])
@example(edits=[(5774, 0, b"9" * 5000)])
def test_a_damaged_file_is_read_or_explained(reader, edits):
    path, content, read = reader
    path.write_bytes(edited(content, edits))
    with suppress(ToughenError):
        splits = read(path)
        batch = splits.train.batch(torch.arange(len(splits.train)))
        assert batch.x.isfinite().all() and 0 <= batch.y.min() <= batch.y.max() < len(
            splits.classes
        )


def built(written):
    recipe = Recipe.resolve(written, facts={"classes": 2}, admit=Consent().admit)
    return (
        recipe.adapter(),
        recipe.threat(),
        recipe.method(),
        recipe.train_config,
        recipe.eval_config,
    )


@given(name=st.sampled_from(list(catalogue.shipped())), edits=EDITS)
def test_a_damaged_recipe_is_read_or_explained(tmp_path_factory, name, edits):
    path = tmp_path_factory.getbasetemp() / "fuzzed.yaml"
    path.write_bytes(edited(catalogue.locate(name).read_bytes(), edits))
    with suppress(ToughenError):
        assert built(document.overridden(document.read(str(path)), []))[3].epochs >= 1


KEYS = st.sampled_from(
    [
        *document.KEYS,
        *("method.name", "method.presets", "method.steps", "method.step_size", "model.weights"),
        *("threat.eps", "threat.bounds", "threat.height", "threat.band", "train.lr", "eval.suite"),
        *("data.path", "data.window", "data.ignore", "data.encoding", "train.epochs.x", "eval.eps"),
    ]
)
WORDS = st.sampled_from(["", "0", "-1", "8/255", "1/0", "nan", "1e400", "9" * 5000, "null", "~x"])
WORDS |= st.sampled_from(["trades", "vfat-ws", "l2", "burst", "band", "a.b", "x:y", "a\0"])
VALUES = st.recursive(
    WORDS | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.tuples(st.sampled_from(["name", "eps", "train"]), inner).map(
            "{{{0[0]}: {0[1]}}}".format
        )
    ),
    max_leaves=4,
)


@given(pairs=st.lists(st.tuples(KEYS, VALUES), min_size=1, max_size=3))
@example(pairs=[("train.epochs.x", "9" * 5000), ("data.label", "9" * 5000)])
@example(pairs=[("model.weights", "a\0")])
@example(pairs=[("model.weights", "~x"), ("data.path", "~x/data"), ("model", "~x/a.py:B")])
def test_any_overrides_are_taken_or_explained(pairs):
    with suppress(ToughenError):
        written = document.read("timeseries/forda-small")
        assert built(document.overridden(written, [f"{k}={v}" for k, v in pairs]))[1].level >= 0


@given(
    order=st.permutations(range(5)),
    epochs=st.integers(1, 10**6),
    eps=st.fractions(0, 1, max_denominator=999),
    label=st.text(min_size=1).filter(lambda t: t == t.strip() and t[0] not in "[{~nN"),
)
@example(order=range(5), epochs=1, eps=0, label="a\x85b")
def test_overrides_mean_what_was_typed_in_any_order_and_survive_storing(order, epochs, eps, label):
    typed = ["method=trades", "method.beta=3", f"train.epochs={epochs}", f"threat.eps={eps}"]
    typed.append(f"data.label={label}")
    written = document.overridden(
        document.read("timeseries/forda-small"), (typed[n] for n in order)
    )
    values = Recipe.resolve(written).values
    assert (values["method"]["name"], values["method"]["beta"]) == ("trades", 3)
    assert (values["train"]["epochs"], values["threat"]["eps"]) == (epochs, float(eps))
    assert values["data"]["label"] == label
    assert Recipe.resolve(yaml_text.parse(yaml_text.dump(values), "stored")).values == values
