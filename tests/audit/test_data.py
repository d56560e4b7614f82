import shutil

import numpy as np
import pytest
import torch

import media
from corpora import reviews, save_model, untrained, write_table
from helpers import recordings, write_ucr
from toughen.adapters.choosing import audit_settings
from toughen.core import Adapter, Batch, InMemory, Progress, Splits, ToughenError
from toughen.core.runs.workflow import read_plan


def summary(plan):
    return len(plan.test), plan.labelled, [warning.code for warning in plan.warnings]


def test_images_in_any_layout_are_attacked_whole(planned, net, tmp_path):
    for split, n in (("train", 3), ("test", 2)):
        media.write_pictures(tmp_path / "d" / split, n)
    test = tmp_path / "d" / "test"
    assert summary(planned(net, tmp_path / "d")[0]) == (10, True, ["training-split"])
    shutil.rmtree(tmp_path / "d" / "train")
    assert summary(planned(net, tmp_path / "d")[0]) == (4, True, [])
    assert summary(planned(net, test, "eval.classes=none")[0]) == (4, False, [])
    assert summary(planned(net, test / "blue")[0]) == (2, False, [])
    assert summary(planned(net, test / "blue" / "0.png")[0]) == (1, False, [])
    (tmp_path / "files.csv").write_text("path\nd/test/blue/0.png\nd/test/blue/1.png\n")
    assert summary(planned(net, tmp_path / "files.csv")[0]) == (2, False, [])
    shutil.rmtree(test / "red <b>")
    plan = planned(net, test, "eval.classes=[red, blue]", "data.grey=true", "data.size=8")[0]
    assert plan.test.labels.tolist() == [1, 1]
    assert plan.test.batch(torch.arange(2)).x.shape == (2, 1, 8, 8)


def test_series_in_any_layout_are_attacked_whole(planned, net, tmp_path):
    folder = write_ucr(tmp_path / "d")
    assert summary(planned(net, folder)[0]) == (48, True, ["training-split"])
    (folder / "Waves_TRAIN.tsv").unlink()
    assert summary(planned(net, folder)[0]) == (24, True, [])
    values = np.random.default_rng(0).normal(size=(5, 9))
    np.savetxt(tmp_path / "bare.csv", values, delimiter=",")
    plan = planned(net, tmp_path / "bare.csv")[0]
    assert summary(plan) == (5, False, []) and plan.facts["steps"] == 9
    arrays = {f"x_{split}": values for split in ("train", "val", "test")}
    np.savez(tmp_path / "all.npz", **arrays)
    assert summary(planned(net, tmp_path / "all.npz")[0]) == (15, False, ["training-split"])
    keys = ["data.window=20", "data.group=machine"]
    for table, labelled in ((recordings(), True), (recordings().drop(columns="label"), False)):
        table.to_csv(tmp_path / "log.csv", index=False)
        assert summary(planned(net, tmp_path / "log.csv", *keys)[0]) == (18, labelled, [])


@pytest.mark.slow
def test_texts_in_any_layout_are_attacked_whole(planned, tmp_path):
    model = save_model(tmp_path / "bert", *untrained(id2label={0: "POSITIVE", 1: "NEGATIVE"}))
    rows = reviews(6)
    (tmp_path / "d").mkdir()
    write_table(tmp_path / "d" / "test.csv", rows)
    plan = planned(model, tmp_path / "d")[0]
    assert plan.test.labels.tolist() == [int(label == "neg") for _, label in rows]
    assert plan.classes == ["POSITIVE", "NEGATIVE"]
    (tmp_path / "lines.txt").write_text("\n".join(f"{text}, really" for text, _ in rows))
    write_table(tmp_path / "bare.csv", [(text,) for text, _ in rows], ["text"])
    for name in ("lines.txt", "bare.csv"):
        assert summary(planned(model, tmp_path / name)[0]) == (6, False, [])
    with pytest.raises(ToughenError, match=r"a model for text, but .* holds image files"):
        planned(model, media.write_pictures(tmp_path / "photos", 1))


def test_the_adapter_follows_from_the_data(net, tmp_path):
    def found(path, adapter=None):
        return audit_settings(net, str(path), {"adapter": adapter} if adapter else {})["adapter"]

    assert found(media.write_sounds(tmp_path / "d", 1)) == "audio"
    assert found(write_table(tmp_path / "a.csv", reviews(4))) == "text"
    assert found(write_table(tmp_path / "b.csv", [("x.mp4", "run"), ("y.mp4", "sit")])) == "video"
    media.write_pictures(tmp_path / "d", 1)
    with pytest.raises(ToughenError, match=r"ambiguous.*adapter=audio or adapter=image"):
        found(tmp_path / "d")
    assert found(tmp_path / "d", "image") == "image"
    with pytest.raises(ToughenError, match="There is no file or folder"):
        found(tmp_path / "typo")


def test_any_adapter_reads_all_of_its_splits():
    parts = [
        Batch(torch.rand(n, 2, steps), torch.arange(n) % 2, axes="CT")
        for n, steps in ((3, 5), (2, 4))
    ]

    class Mine(Adapter):
        def read(self):
            return Splits(*map(InMemory, parts), ["a", "b"])

    splits = Mine().read_all("", None)
    batch = splits.test.batch(torch.tensor([4, 0, 3]))
    assert len(splits.train) == 3 and batch.lengths("").tolist() == [4, 5, 4]
    assert batch.x[0, :, :4].equal(parts[1].x[1]) and batch.x[1].equal(parts[0].x[0])
    assert batch.y.tolist() == [1, 0, 0] and len(Mine().read_all("", None, True).test) == 2


def test_a_budget_goes_by_the_names_of_the_channels(tmp_path):
    recordings().to_csv(tmp_path / "log.csv", index=False)
    keys = [f"data.path={tmp_path}/log.csv", "data.window=20", "data.group=machine"]

    def budget(written):
        plan = read_plan("timeseries/folder", [*keys, f"threat.eps={written}"], Progress())
        return plan.recipe.values["threat"]["eps"]

    assert budget("{Flow: 1/10, heat: 0.5}") == [0.5, 0.1]
    with pytest.raises(ToughenError, match=r"names haet, which is no channel\. Did you mean heat"):
        budget("{haet: 0.5, flow: 0.1}")
    with pytest.raises(ToughenError, match="no budget for flow"):
        budget("{heat: 0.5}")
