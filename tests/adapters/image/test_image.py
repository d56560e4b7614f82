import json
import os
import pickle
import struct
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image as Picture
from torchvision import models

import media
from helpers import table
from toughen.adapters.image import Image, PreActResNet, Published, ResNet, WideResNet
from toughen.adapters.shared.files.images import decode
from toughen.core import ToughenError, load

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]


@pytest.mark.parametrize(
    ("network", "count"),
    [(ResNet, 11_173_962), (PreActResNet, 11_172_170), (WideResNet, 36_479_194)],
)
def test_parameter_counts_are_the_published_ones(network, count):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in network(10).parameters()) == count
        assert network(10, side=224)(torch.rand(2, 3, 224, 224)).shape == (2, 10)


@pytest.mark.parametrize(
    "picture",
    [
        Picture.fromarray(GREY),
        Picture.fromarray(GREY).convert("P"),
        Picture.fromarray(GREY).convert("LA"),
        Picture.fromarray(GREY).convert("RGBA"),
        Picture.fromarray(GREY).convert("CMYK"),
        Picture.fromarray(GREY.astype(np.uint16) * 257),
        Picture.fromarray(GREY.astype(np.float32) / 255),
    ],
    ids=lambda picture: picture.mode,
)
def test_every_mode_gives_the_same_pixels(tmp_path, picture):
    picture.save(file := tmp_path / ("a.tif" if picture.mode in ("CMYK", "F") else "a.png"))
    assert (decode(file, 8) == GREY[..., None]).all()


def test_pictures_are_upright_centred_and_opaque(tmp_path):
    exif = Picture.Exif()
    exif[0x0112] = 6
    Picture.fromarray(np.rot90(PIXELS)).save(tmp_path / "turned.png", exif=exif)
    Picture.fromarray(np.pad(PIXELS, ((0, 0), (3, 3), (0, 0)))).save(tmp_path / "wide.png")
    Picture.fromarray(np.dstack([PIXELS, 0 * GREY])).save(tmp_path / "clear.png")
    assert (decode(tmp_path / "turned.png", 8) == PIXELS).all()
    assert (decode(tmp_path / "wide.png", 8) == PIXELS).all()
    assert (decode(tmp_path / "clear.png", 8) == 255).all()


def test_litter_is_ignored_and_bad_files_are_named_together(tmp_path):
    folder = media.write_pictures(tmp_path / "data") / "blue"
    for name in (".DS_Store", "._0.png", "Thumbs.db"):
        (folder / name).write_bytes(b"litter")
    (folder / "0.png").rename(folder / "0.PNG")
    splits = Image(folder.parent).read()
    assert (len(splits.train), splits.facts["side"], splits.notes) == (16, 16, [])
    (folder / "1.png").write_bytes((folder / "1.png").read_bytes()[:200])
    (folder / "2.png").write_bytes(b"")
    (folder / "3.png").write_bytes(b"%!PS-Adobe-3.0")
    with pytest.raises(
        ToughenError, match=r"1\.png: .*truncated.*\n.*2\.png: empty\n.*not an image"
    ):
        Image(folder.parent).read()
    assert "3 missing or unreadable" in Image(folder.parent, skip_bad=True).read().notes[0]


@pytest.mark.parametrize("held", [0, 2**20])
def test_training_shifts_by_whole_pixels_and_flips(tmp_path, monkeypatch, held):
    monkeypatch.setattr("toughen.adapters.image.samples.MOST_HELD_BYTES", held)
    samples = Image(media.write_pictures(tmp_path / "data")).read().train
    padded = torch.nn.functional.pad(samples.batch(torch.tensor([0])).x[0], [2] * 4)
    crops = [padded[:, top : top + 16, left : left + 16] for top in range(5) for left in range(5)]
    crops = torch.stack([*crops, *(crop.flip(2) for crop in crops)])
    x = samples.training_batch(torch.zeros(600).long()).x
    matches = (x[:, None] == crops).flatten(2).all(2)
    assert matches.any(1).all() and matches.any(0).all()


def write_cifar(folder, binary):
    folder.mkdir()
    planes = np.random.default_rng(0).integers(0, 256, (10, 3072), dtype=np.uint8)
    for name in (*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"):
        if binary:
            np.column_stack([np.arange(10, dtype=np.uint8), planes]).tofile(folder / f"{name}.bin")
        else:
            (folder / name).write_bytes(
                pickle.dumps({"data": planes, "labels": list(range(10))}, 4)
            )
    return torch.from_numpy(planes).view(10, 3, 32, 32) / 255


@pytest.mark.parametrize("version", ["bin", "py"])
def test_cifars_own_files(tmp_path, version):
    expected = write_cifar(folder := tmp_path / f"cifar-10-batches-{version}", version == "bin")
    splits = Image(tmp_path).read()
    assert len(splits.train) == 50 and splits.classes[splits.test.labels[3]] == "cat"
    assert torch.equal(splits.test.batch(torch.arange(10)).x, expected)
    (last,) = folder.glob("test_batch*")
    last.write_bytes(last.read_bytes()[:-99])
    with pytest.raises(ToughenError, match=r"test_batch.* isn't a whole batch"):
        Image(folder).read()
    last.unlink()
    with pytest.raises(ToughenError, match="lacks test_batch"):
        Image(folder).read()


def test_a_batch_file_can_run_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_cifar(tmp_path / "data", binary=False)
    (tmp_path / "data" / "test_batch").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(ToughenError, match=r"asks for \w+\.mkdir"):
        Image(tmp_path / "data").read()
    assert not (tmp_path / "made").exists()


@pytest.mark.slow
def test_a_run_learns_predicts_and_shows_its_pictures(toughen, tmp_path):
    data, run = media.write_pictures(tmp_path / "data", n=15), tmp_path / "run"
    keys = [f"data.path={data}", "model.width=4", "model.blocks=[1, 1]", "train.epochs=20"]
    toughen("run", "image/folder", *keys, "eval.eps=[]", "eval.effort=0.05", "--out", run)
    assert json.loads((run / "results.json").read_text("utf-8"))["robust"]["accuracy"] == 1
    page = (run / "report.html").read_text("utf-8")
    assert page.count("data:image/webp") == 4 * 3 + 3  # Four examples, and the saliency.
    assert "red <b>" not in page
    Picture.new("RGB", (50, 70), (210, 50, 50)).save(tmp_path / "new.jpg")
    assert table(toughen("predict", run, tmp_path / "new.jpg").stdout)[0]["label"] == "red <b>"
    said = toughen("eval", run, "threat=rectangle", "eval.suite=pgd").stdout
    assert "a rectangle of 27%" in " ".join(said.split())


@pytest.mark.slow
def test_a_pretrained_network_is_fine_tuned_and_opens_offline(toughen, tmp_path, monkeypatch):
    keys = [f"data.path={media.write_pictures(tmp_path / 'data')}", "threat.eps=0"]
    keys += ["model=timm/resnet18.a1_in1k", "model.size=32"]
    assert (
        "none of its 1,000 outputs is blue" in toughen("eval", "image/folder", *keys, code=2).stderr
    )
    toughen(
        "run", "image/folder", *keys, "train.epochs=1", "method=standard", "--out", tmp_path / "run"
    )
    monkeypatch.delattr(Published, "initialise")
    monkeypatch.delattr(Published, "describe")
    assert load(tmp_path / "run")(torch.rand(1, 3, 16, 16)).shape == (1, 2)


def test_a_transformers_network_keeps_its_head_where_it_names_the_classes(tmp_path):
    import transformers

    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], id2label=dict(enumerate("cab"))
    )
    theirs = transformers.ResNetForImageClassification(config).eval()
    steps = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    for part in (theirs, steps):
        part.save_pretrained(tmp_path)
    ours = Published(json.loads(json.dumps(Published.describe(str(tmp_path), ["a", "b", "c"]))))
    ours.initialise()
    x = torch.rand(2, 3, 16, 16)
    torch.testing.assert_close(ours.eval()(x), theirs(2 * x - 1).logits[:, [1, 2, 0]])
    other = Published(Published.describe(str(tmp_path), ["a", "z"]))
    other.initialise()
    assert ours.untrained is None and other.untrained and other(x).shape == (2, 2)


def test_torchvisions_weights_are_loaded_but_for_the_head(monkeypatch):
    published = models.squeezenet1_1().state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: published)
    model = Published(Published.describe("torchvision/squeezenet1_1", ["x", "y"]), size=32)
    model.initialise()
    assert torch.equal(model.network.features[0].weight, published["features.0.weight"])
    assert model(torch.rand(1, 3, 8, 8)).shape == (1, 2)


@pytest.mark.parametrize("name", ["timm/local-dir:elsewhere", "torchvision/resnet19"])
def test_only_a_registered_name_is_built(name):
    stored = Published.describe("torchvision/resnet18") | {"source": name}
    with pytest.raises(ToughenError, match="has no"):
        Published(stored)


@pytest.mark.slow
def test_the_real_pictures(real_data, monkeypatch):
    adapter = Image(real_data / "cifar10")
    assert Counter(row.split for row in adapter.rows()) == {"train": 5000, "test": 1000}
    monkeypatch.setattr(adapter, "load", lambda rows, reading: rows[::20])
    splits = adapter.read()
    assert (len(splits.train), len(splits.test), splits.facts["side"]) == (250, 50, 32)


@pytest.mark.parametrize("mode", ["L", "RGBA", "RGB"])
def test_a_turned_uncompressed_tiff_comes_upright(tmp_path, mode):
    wide = np.pad(GREY, ((0, 0), (3, 3)))
    Picture.fromarray(np.rot90(wide)).convert(mode).save(tmp_path / "a.tif", tiffinfo={0x0112: 6})
    assert (decode(tmp_path / "a.tif", 8) == GREY[..., None]).all()


def test_a_mistyped_tag_beside_the_orientation_is_harmless(tmp_path):
    # Orientation 6, and an XResolution that is stored as text.
    tags = struct.pack("<HHHII", 2, 0x0112, 3, 1, 6) + struct.pack(
        "<HHI4sI", 0x011A, 2, 3, b"72", 0
    )
    Picture.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=b"II*\0\x08\0\0\0" + tags)
    assert (decode(tmp_path / "a.png", 8) == PIXELS).all()


def test_nearly_blank_pictures_are_noted(tmp_path):
    folder = media.write_pictures(tmp_path / "data")
    Picture.fromarray(GREY.astype(np.uint16) * 16).save(folder / "blue" / "0.png")
    assert Image(folder).read().notes[0].startswith("1 of 16 images looked at are nearly blank")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("path,label\nblue/0.png,cat", r"labels\.csv gives blue/0\.png another label"),
        ("path,label,split\nblue/0.png,blue,test", "only 2 of 16 would be used"),
        ("path,label,group\nblue/0.png,blue,a", "only 1 of 16 files a group"),
    ],
)
def test_a_table_that_contradicts_the_folders_is_not_ignored(tmp_path, rows, message):
    folder = media.write_pictures(tmp_path / "data")
    (folder / "labels.csv").write_text("path,label\nblue/0.png,blue")
    assert len(Image(folder).read().train) == 16
    (folder / "labels.csv").write_text(rows + "\nblue/1.png,blue" + ",train" * ("split" in rows))
    with pytest.raises(ToughenError, match=message):
        Image(folder).read()


def test_of_two_columns_of_files_the_header_picks_one(tmp_path):
    folder, rows = media.write_pictures(tmp_path / "data"), "\nmask.png,blue/0.png,a"
    (folder / "t.csv").write_text("mask,image,label" + rows)
    assert len(Image(folder / "t.csv").read().train) == 1
    (folder / "t.csv").write_text("left,right,label" + rows)
    with pytest.raises(ToughenError, match="several columns of files"):
        Image(folder / "t.csv").read()
    (folder / "t.csv").write_text("mask,image,split\nmask.png,blue/0.png,train")
    with pytest.raises(ToughenError, match="no table that labels its files"):
        Image(folder / "t.csv").read()


def test_splits_with_a_prefix_do_not_become_classes(tmp_path):
    for name in ("seg_train", "seg_test"):
        media.write_pictures(tmp_path / name, n=1)
    splits = Image(tmp_path).read()
    assert (splits.classes, len(splits.train), len(splits.test)) == (["blue", "red <b>"], 2, 2)


def test_a_faulty_table_beside_the_folders_is_named(tmp_path):
    folder = media.write_pictures(tmp_path / "data")
    (folder / "labels.csv").write_text("path,label\nblue/0.png,cat\nblue/1.png,")
    (note,) = Image(folder).read().notes
    assert "a table was ignored" in note and "labels.csv, line 3 lacks" in note
