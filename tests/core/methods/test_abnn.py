import json
import shutil

import pytest
import torch
from torch import nn

import media
from helpers import codes, same_weights, small_cnn, table, waves
from toughen.adapters.image import ResNet as PictureNet
from toughen.adapters.timeseries import ResNet
from toughen.adapters.video import ResNet3D, ResNeXt3D
from toughen.core import ABNN, Batch, LInf, OUDefend, ToughenError, evaluate, fit, load, logits
from toughen.core.methods.adaptive import AdaptiveNorm, Statistics

NETWORKS = {
    "CT": (lambda: ResNet(3, 2, widths=[4, 6], stride=2), (3, 17)),
    "CHW": (lambda: PictureNet(2, width=4, blocks=[1, 1]), (3, 9, 9)),
    "CTHW": (lambda: ResNet3D(2, width=2, blocks=[1, 1], stem=(3, 3, 3)), (3, 4, 12, 12)),
}


def test_the_adaptive_layer_by_hand():
    layer, theirs = AdaptiveNorm(1, 1, 2), torch.tensor([[[0.0, 2.0], [4.0, 6.0]]])
    layer.map.weight.data = torch.tensor([[1.0, 0.0], [0.0, 2.0]])
    # The channels' means are 1 and 5, so γ = 2 and β = 10. μ = 3, σ = √5, and BN gives ∓1.
    adapted = layer(Statistics.of(theirs, None, False), torch.tensor([[[10.0, 30.0]]]), None)
    expected = [2 * (5**0.5 * side + 3) + 10 for side in (-1, 1)]
    assert adapted.flatten().tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("axes", NETWORKS)
def test_input_gradients_run_through_both_networks(axes):
    build, shape = NETWORKS[axes]
    batch = Batch(torch.rand(2, *shape), torch.arange(2), axes=axes)
    model = ABNN(substitute=build()).prepare(build(), batch).double().eval()
    x = batch.x.double().requires_grad_()
    assert len(model.grafts) == 2 and torch.autograd.gradcheck(model, x, eps=1e-7, fast_mode=True)
    hidden = model.attackers()["substitute hidden"]
    assert torch.equal(hidden(x), model(x))
    assert not torch.allclose(*(torch.autograd.grad(m(x).sum(), x)[0] for m in (model, hidden)))


def test_the_authors_network_gets_five_layers():
    batch = Batch(torch.rand(1, 3, 4, 16, 16), torch.arange(1), axes="CTHW")
    target = ResNeXt3D(2, width=4, groups=2, blocks=[1, 1, 2, 1])
    design = ABNN(substitute=ResNet3D(2, width=2)).design(target, batch)
    assert [site["width"] for site in design["sites"]] == [4, 16, 32, 64, 128]
    (site,) = OUDefend().design(target, batch)["sites"]
    assert site["width"] == 64


def test_oudefends_depth_follows_the_stage_whichever_are_named():
    batch = Batch(torch.rand(1, 3, 16, 16), torch.arange(1), axes="CHW")
    target = PictureNet(2, width=2)
    stages = ["early.0", "early.1", "late.0", "late.1"]
    assert OUDefend(layers=stages).design(target, batch)["depths"] == [3, 2, 1, 0]
    assert OUDefend(layers=["early.1"]).design(target, batch)["depths"] == [2]


@pytest.mark.slow
def test_what_a_run_builds_on_counts_as_seen(toughen, tmp_path):
    data, first = media.write_pictures(tmp_path / "data", n=10), tmp_path / "first"
    keys = ["image/folder", f"data.path={data}", "model.width=2", "threat.eps=0"]
    quick = [*keys, "train.epochs=1"]
    toughen("run", *quick, "method=standard", "--out", first)
    substitute = ["method=abnn", f"method.substitute={first}"]
    assert (
        "training data too"
        not in toughen("run", *quick, *substitute, "--out", tmp_path / "a").stdout
    )
    # Another seed's test split lies among the first run's training samples.
    shown = toughen("run", *quick, *substitute, "seed=1", "data.size=12", "--out", tmp_path / "b")
    assert "training data too" in shown.stdout
    weights = f"model.weights={first}/model.safetensors"
    assert (
        "training data too"
        in toughen("eval", *keys, weights, "seed=1", "--out", tmp_path / "c").stdout
    )
    assert "With data.size changed" in toughen("eval", first, "data.size=12", code=2).stderr


def test_training_leaves_the_substitute_unchanged():
    substitute, (x, y) = small_cnn(seed=1), waves()
    model = fit(
        small_cnn(), (x, y), method=ABNN(substitute=substitute), epochs=25, lr=0.02, validation=0
    )
    assert same_weights(model.substitute.network, substitute)
    assert (model(x).argmax(1) == y).float().mean() > 0.9


@pytest.mark.parametrize("statistics", ["sample", "batch"])
def test_only_the_batch_form_depends_on_the_batch(statistics):
    method = ABNN(substitute=small_cnn(seed=1), statistics=statistics)
    result = evaluate(method.prepare(small_cnn(), waves(8)), waves(8), LInf(0))
    assert ("batch-dependent" in codes(result)) == (statistics == "batch")


@pytest.mark.parametrize("method", [ABNN(substitute=NETWORKS["CT"][0]()), OUDefend(LInf(0.1))])
@pytest.mark.parametrize("training", [False, True])
def test_more_padding_changes_no_logit(method, training):
    x, mask = torch.randn(3, 3, 40), torch.arange(40) < torch.tensor([[21], [9], [16]])
    short, long = (Batch(x[..., :n], torch.arange(3), mask[:, :n], axes="CT") for n in (21, 40))
    model = method.prepare(NETWORKS["CT"][0](), short).train(training)
    torch.testing.assert_close(logits(model, short), logits(model, long), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_limited_attacker_gets_no_help_from_the_model():
    model, (x, y) = (
        fit(small_cnn(), waves(), method="standard", epochs=30, validation=0),
        waves(seed=1),
    )
    blind = nn.Sequential(nn.Flatten(), nn.Linear(48, 3))
    full, limited = (evaluate(model, (x, y), LInf(0.6), attacker=known) for known in (None, blind))
    assert full.trusted and not limited.trusted and codes(limited) >= {"limited-attacker"}
    assert limited.robust.accuracy > full.robust.accuracy + 0.3


@pytest.mark.slow
def test_a_run_has_both_attackers_and_opens_without_its_substitute(toughen, tiny, run, tmp_path):
    first = run.rename(tmp_path / "first")
    command = ["run", *tiny, "method=abnn", f"method.substitute={first}", "--out", run]
    command.append("eval.effort=0.05")
    assert "substitute hidden" in toughen(*command).stdout
    toughen(*command)
    results = json.loads((run / "results.json").read_text("utf-8"))
    marks = [(e["attacker"], e["headline"]) for e in results["evaluations"]]
    assert marks == [(None, True), ("substitute hidden", False)]
    assert results["robust"]["correct"] <= min(
        e["robust"]["correct"] for e in results["evaluations"]
    )
    assert "may be too high." not in (run / "report.html").read_text("utf-8").partition("</h1>")[0]
    substitute = load(first)
    shutil.rmtree(first)
    assert same_weights(load(run).substitute.network, substitute)
    predicted = table(toughen("predict", run, tmp_path / "data" / "Waves_TEST.tsv").stdout)
    stored = table((run / "samples.csv").read_text("utf-8"))
    assert [row["label"] for row in predicted] == [row["predicted"] for row in stored]
    toughen("export", run, "--format", "pt2")


@pytest.mark.slow
def test_a_picture_network_serves_each_frame_of_a_clip(toughen, tmp_path, monkeypatch):
    keys = ["data.frames=2", "data.size=16", "model.width=2", "train.epochs=1", "threat.eps=0"]
    data = media.write_clips(tmp_path / "clips")
    toughen(
        "run", "video/folder", f"data.path={data}", *keys, "method=abnn", "--out", tmp_path / "run"
    )
    monkeypatch.delattr("toughen.adapters.shared.networks.published.Published.initialise")
    model, x = load(tmp_path / "run"), torch.rand(3, 3, 2, 16, 16)
    torch.testing.assert_close(model(x)[1:2], model(x[1:2]), atol=1e-3, rtol=1e-3)


def test_what_does_not_fit_is_refused():
    series = Batch(*waves(4), axes="CT")
    with pytest.raises(ToughenError, match="finished run on data of this kind"):
        ABNN().prepare(small_cnn(), series)
    with pytest.raises(ToughenError, match="no layer 44"):
        ABNN(substitute=small_cnn(), layers=["44"]).prepare(small_cnn(), series)
    with pytest.raises(ToughenError, match=r"train on `method\.prepare"):
        ABNN(substitute=small_cnn())(small_cnn(), series)
