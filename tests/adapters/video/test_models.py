import importlib
import sys

import pytest
import torch
from torchvision import models

from toughen.adapters.video import PreActResNet3D, ResNet3D, ResNeXt3D, SwinT, TorchVision
from toughen.core import FDCR, FGSM, VFATWS, Batch, LInf, ToughenError

THREAT = LInf(8 / 255, (0, 1))


@pytest.mark.parametrize(
    ("network", "count"),
    [(ResNet3D, 33_255_717), (PreActResNet3D, 33_254_821), (ResNeXt3D, 47_728_165)],
)
def test_parameter_counts(network, count):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in network(101).parameters()) == count


@pytest.mark.parametrize("network", [ResNet3D, PreActResNet3D])
def test_input_gradients_match_finite_differences(network):
    model = network(5, width=4).double().eval()
    x = torch.rand(1, 3, 8, 24, 24, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(model, x, eps=1e-7, fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize("network", [ResNet3D, PreActResNet3D, SwinT])
def test_a_paper_scale_network_trains_a_step_and_is_attacked(network):
    model = network(101).eval()
    with torch.no_grad():
        assert model(torch.rand(1, 3, 16, 112, 112)).shape == (1, 101)
    model.train()
    # Frames of this size still fill several of Swin's windows, and pad them in later stages.
    batch = Batch(torch.rand(1, 3, 16, 40, 40), torch.tensor([7]), axes="CTHW")
    VFATWS(THREAT)(model, batch).loss.backward()
    assert all(
        weight.grad.isfinite().all() and weight.grad.any()
        for weight in list(model.parameters())[:2]
    )
    delta = FGSM()(model, batch, THREAT)
    with torch.no_grad():
        before, after = model.eval()(torch.cat([batch.x, batch.x + delta])).log_softmax(1)[:, 7]
    assert after < before and delta.abs().max().item() == pytest.approx(8 / 255)


@pytest.mark.slow
@pytest.mark.parametrize("build", [lambda: ResNet3D(2, width=4), lambda: SwinT(2)])
def test_fdcr_transforms_the_hidden_maps_along_time(build):
    model, batch = build().eval(), Batch(torch.rand(2, 3, 16, 16, 16), torch.arange(2), axes="CTHW")
    drifts = []
    for weighting in ("uniform", "low-pass", "high-pass"):
        torch.manual_seed(0)
        drifts.append(
            FDCR(THREAT, steps=1, weighting=weighting)(model, batch).metrics["consistency"]
        )
    assert min(drifts) > 0
    torch.testing.assert_close(drifts[1] + drifts[2], drifts[0])


def test_pretrained_weights_are_fetched_only_by_initialise(monkeypatch):
    published = models.video.mc3_18().state_dict()
    answers = [published, OSError("offline")]

    def fetch(*_, **__):
        if isinstance(answer := answers.pop(0), OSError):
            raise answer
        return answer

    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", fetch)
    model = TorchVision(3, network="mc3_18", pretrained=True)
    assert len(answers) == 2
    model.initialise()
    assert torch.equal(model.network.stem[0].weight, published["stem.0.weight"])
    assert model(torch.rand(2, 3, 4, 16, 16)).shape == (2, 3)
    with pytest.raises(ToughenError, match=r"mc3_18.*couldn't be downloaded"):
        model.initialise()


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("toughen.adapters.video")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ToughenError, match=r'needs av.*pip install "\.\[video\]"'):
        importlib.import_module("toughen.adapters.video").Video()
