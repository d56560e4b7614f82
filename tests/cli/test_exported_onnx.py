"""An ONNX export of each modality is attacked with gradients, as its run is."""

import pytest
import torch

import media
from corpora import write_reviews
from helpers import write_ucr
from toughen.core import load, open_model
from toughen.core.models.onnx.model import onnx_in

pytestmark = pytest.mark.slow
UNATTACKED = ["train.epochs=1", "method=standard", "threat.eps=0", "eval.eps=[]"]
CLIPS = ["data.frames=4", "data.size=16", "model.width=4", "model.blocks=[1,1]"]
# For each recipe, what writes its data, its keys, and the shape of a sample.
RUNS = {
    "timeseries/folder": (write_ucr, ["model.widths=[4]"], (1, 37)),
    "image/folder": (media.write_pictures, ["data.size=16", "model.width=4"], (3, 16, 16)),
    "audio/folder": (media.write_sounds, ["model.widths=[4]"], (800,)),
    "video/folder": (media.write_clips, CLIPS, (3, 4, 16, 16)),
    "text/table": (write_reviews, ["model=lstm", "eval.limit=8"], (7,)),
}


def answers_and_gradients(model, x):
    x = x.clone().requires_grad_()
    answers = model(x)
    return answers.detach(), torch.autograd.grad((answers[:, 0] - answers[:, 1]).sum(), x)[0]


@pytest.mark.parametrize("recipe", RUNS)
def test_an_export_has_the_answers_and_the_gradients_of_its_run(toughen, tmp_path, recipe):
    (write, keys, shape), run = RUNS[recipe], tmp_path / "run"
    keys = [f"data.path={write(tmp_path / 'data')}", *keys, *UNATTACKED]
    toughen("run", recipe, *keys, "--out", run)
    toughen("export", run, "--format", "onnx")
    module, file = load(run), open_model(run / "onnx")
    x = torch.rand(4, *shape, generator=torch.Generator().manual_seed(0))
    if recipe == "text/table":
        x = module.embed((2 + 8 * x).long()).detach()
    answers, gradients = answers_and_gradients(file, x)
    expected = answers_and_gradients(module, x)[1]
    assert onnx_in(file)
    torch.testing.assert_close(answers, file(x), atol=1e-4, rtol=0)
    assert (gradients - expected).norm() < 1e-3 * expected.norm()
