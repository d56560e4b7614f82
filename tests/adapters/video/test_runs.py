import base64
import io
import json
import re

import onnxruntime
import pytest
import torch
from PIL import Image

from helpers import table
from toughen.core import load

TINY = ["data.frames=4", "data.size=16", "model.width=4", "model.blocks=[1,1]", "eval.eps=[]"]
TINY += ["eval.effort=0.05"]


@pytest.mark.slow
def test_from_a_folder_of_clips_to_a_report_and_predictions(
    toughen, class_folders, write_clip, tmp_path
):
    out = tmp_path / "run"
    command = [
        "run",
        "video/folder",
        f"data.path={class_folders}",
        *TINY,
        "method=vfat-ws",
        "train.lr=0.02",
    ]
    assert "Decoding 10 files" in toughen(*command, "--out", out).stderr
    assert json.loads((out / "results.json").read_text("utf-8"))["clean"]["accuracy"] == 1
    assert "Decoding" not in toughen("eval", out).stderr

    page = (out / "report.html").read_text("utf-8")
    rows = [
        "clean",
        "low band",
        "high band",
        "weak view",
        "strong view",
        "attacked",
        "perturbation",
    ]
    assert re.findall(r'alt="Frames: ([a-z ]+)', page) == rows * 2
    first = Image.open(
        io.BytesIO(base64.b64decode(re.search(r'image/webp;base64,([^"]+)', page)[1]))
    )
    assert (first.n_frames, first.size) == (4, (33, 16))

    new = [
        write_clip(tmp_path / f"{level}.mp4", level=level, size=(64, 48), codec="libx264")
        for level in (170, 25)
    ]
    assert [row["label"] for row in table(toughen("predict", out, *new).stdout)] == [
        "light é",
        "dark",
    ]
    assert "recipe.yaml has no clips" in toughen("predict", out, out / "recipe.yaml", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fdcr", "trades"])
def test_methods_of_other_papers_run_on_video(toughen, class_folders, tmp_path, method):
    command = ["run", "video/folder", f"data.path={class_folders}", *TINY, f"method={method}"]
    toughen(
        *command,
        "method.steps=2",
        "train.epochs=2",
        "eval.eps=[]",
        "eval.suite=pgd",
        "--out",
        tmp_path / "run",
    )
    last = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["consistency"] > 0


def test_a_corrupt_clip_stops_the_run_before_it_starts(toughen, class_folders, tmp_path):
    (class_folders / "dark" / "broken.mp4").write_text("no")
    errors = toughen(
        "run", "video/folder", f"data.path={class_folders}", "--out", tmp_path / "run", code=2
    ).stderr
    assert "broken.mp4" in errors and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_video_model_is_exported(toughen, class_folders, tmp_path):
    out = tmp_path / "run"
    toughen(
        "run",
        "video/folder",
        f"data.path={class_folders}",
        *TINY,
        "train.epochs=1",
        "threat.eps=0",
        "--out",
        out,
    )
    toughen("export", out, "--format", "onnx")
    clips = torch.rand(3, 3, 4, 16, 16)
    (answers,) = onnxruntime.InferenceSession(out / "onnx" / "model.onnx").run(
        None, {"x": clips.numpy()}
    )
    torch.testing.assert_close(torch.tensor(answers), load(out)(clips), atol=1e-4, rtol=1e-4)
