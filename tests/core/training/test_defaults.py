"""The schedules, augmentations and networks that the defaults are made of."""

import itertools
import json

import pytest
import torch
from torch import nn

import media
from helpers import small_cnn, waves
from toughen.adapters.image import Published, ResNet
from toughen.adapters.timeseries.wide_kernel import WideKernel
from toughen.adapters.video import Video
from toughen.core import FDCR, Batch, HiddenSequence, LInf, LowBand, Progress, ToughenError, fit
from toughen.core.data.augmentations import augmentations
from toughen.core.speedups import sizing
from toughen.core.training import clock
from toughen.core.training.augmentation import winner
from toughen.core.training.settings import TrainConfig


class Watch(Progress):
    def __init__(self, model=None):
        self.model, self.epochs, self.weights, self.said = model, [], [], []

    def epoch(self, metrics):
        self.epochs.append(metrics)
        self.weights.append([weight.detach().clone() for weight in self.model.parameters()])

    def say(self, text):
        self.said.append(text)


def trained(data=None, threat=0.1, **keys):
    watch = Watch(model := small_cnn())
    keys = {"method": "fast-at", "epochs": 4, "batch_size": 16, "validation": 0, **keys}
    fit(model, data or waves(64), threat=LInf(threat), progress=watch, axes="CT", **keys)
    return watch


def test_the_budget_is_held_then_ramped_and_scaled():
    settings = TrainConfig(eps_hold=0.2, eps_warmup=0.4, eps_scale=1.5)
    assert [settings.budget(t) for t in (0.1, 0.4, 0.6, 1)] == pytest.approx([0, 0.75, 1.5, 1.5])
    epochs = trained(eps_hold=0.5, eps_scale=2).epochs
    assert [epoch["eps"] for epoch in epochs] == pytest.approx([0, 0, 0.2, 0.2])
    assert [epoch["backward"] for epoch in epochs] == [64, 64, 128, 128]


def test_the_head_learns_first():
    first, second, third, _ = trained(head_first=0.5).weights
    assert first[0].equal(second[0]) and not first[-1].equal(second[-1])
    assert not second[0].equal(third[0])


def test_a_time_limit_ends_the_schedules_early(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(clock, "time", type("Time", (), {"perf_counter": lambda: next(ticks)}))
    epochs = trained(epochs=1000, minutes=1).epochs
    assert 5 < len(epochs) < 15 and epochs[-1]["out_of_time"] and epochs[-1]["lr"] < 1e-5


def test_a_budget_that_joins_the_classes_is_named_before_training():
    x, y = 0.01 * torch.randn(64, 2, 32), torch.arange(64) % 2
    with pytest.warns(UserWarning, match=r"stay well apart at threat\.eps=0\.2"):
        said = trained((x + y[:, None, None], y), threat=1, epochs=1).said
    assert "no model is robust on both" in said[0]
    assert not trained((x + y[:, None, None], y), threat=0.2, epochs=1).said


def test_trials_drop_an_augmentation_that_destroys_the_label():
    y = torch.arange(200) % 2
    x = (2 * y[:, None, None] - 1) * torch.linspace(-1, 1, 32) + 0.1 * torch.randn(200, 2, 32)
    found = trained((x, y), epochs=20, lr=0.02, augment=[["reverse"], ["scale"]]).epochs[0][
        "trials"
    ]
    assert found["chosen"] == 1 and found["scores"]["scale"] > found["scores"]["reverse"] + 0.05
    noise = torch.randn(3, 50)
    assert winner([noise[0], noise[0] + 0.01 * (noise[1] - noise[1].mean()) + 1e-4], 2) == 0
    assert [winner([noise[0], noise[0] + lead], 2, 0.05) for lead in (0.04, 0.06)] == [0, 1]
    with pytest.raises(ToughenError, match="Did you mean warp"):
        trained(augment=["wrap"])


def test_augmentations_of_series_keep_to_the_valid_steps():
    mask = torch.arange(20) < torch.tensor([20, 7, 1] * 10)[:, None]
    x = torch.randn(30, 2, 20).where(mask[:, None], 1e6)
    batch = Batch(x, torch.zeros(30).long(), mask, axes="CT")
    for name, change in augmentations(batch).items():
        new = change(batch).x
        assert not new.equal(x) and new.where(mask[:, None], 0).abs().max() < 10
        assert new.masked_select(~mask[:, None]).eq(1e6).all()
        assert name not in ("roll", "reverse") or new.sort().values.equal(x.sort().values)


def test_augmented_images_stay_within_the_bounds():
    seen, model = [], nn.Sequential(nn.Flatten(), nn.Linear(192, 2))
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach().flatten()))
    data, threat = (torch.rand(32, 3, 8, 8).round(), torch.arange(32) % 2), LInf(0, (0, 1))
    fit(model, data, threat=threat, axes="CHW", epochs=1, validation=0, augment=["colour", "erase"])
    values = torch.cat(seen)
    assert (values.min(), values.max()) == (0, 1) and ((values > 0) & (values < 1)).any()


@pytest.mark.parametrize("steps", [5, 150, 2000])
def test_padding_changes_no_answer_of_the_wide_kernel(steps):
    model, x = WideKernel(2, 3, steps).eval(), torch.randn(4, 2, steps)
    padded = torch.cat([x, torch.full((4, 2, 37), 9.0)], 2)
    mask = (torch.arange(steps + 37) < steps).expand(4, -1)
    torch.testing.assert_close(model(padded, mask), model(x), atol=1e-5, rtol=0)


def test_a_run_records_what_its_trials_chose(toughen, tiny, tmp_path):
    toughen("run", *tiny, "train.augment=auto", "--out", tmp_path / "run")
    trials = json.loads((tmp_path / "run" / "results.json").read_text("utf-8"))["training"][
        "trials"
    ]
    assert len(trials["scores"]) == 3 and ("+".join(trials["chosen"]) or "none") in trials["scores"]


def test_fdcrs_automatic_weight_ignores_the_hidden_states_scale():
    class Scaled(nn.Module):
        def __init__(self, scale):
            super().__init__()
            torch.manual_seed(0)
            self.scale, self.body, self.head = scale, nn.Conv1d(2, 4, 5), nn.Linear(4, 3)
            self.hidden = HiddenSequence("CT")

        def forward(self, x):
            return self.head(self.hidden(self.scale * self.body(x).tanh()).mean(2) / self.scale)

    def gradient(scale, weight):
        model, batch = Scaled(scale), Batch(*waves(8), axes="CT")
        FDCR(LInf(0.3), weight=weight, steps=2)(model, batch).loss.backward()
        return model.body.weight.grad

    torch.testing.assert_close(gradient(1, "auto"), gradient(100, "auto"))
    assert not torch.allclose(gradient(1, "auto"), gradient(1, 0))
    assert not torch.allclose(gradient(1, 1), gradient(100, 1))


def test_without_a_sigma_the_kernel_is_the_blurs_strength():
    assert [LowBand(k, None).sigma for k in (3, 5, 7)] == pytest.approx([0.8, 1.1, 1.4])


def test_clips_need_not_be_cropped_in_training(tmp_path):
    ramp = torch.arange(0, 256, 8).byte().view(1, 32, 1).expand(32, 32, 3).contiguous().numpy()
    media.write_clip(tmp_path / "a" / "ramp.avi", [ramp] * 2)
    clips, rows = (
        Video(tmp_path, frames=2, size=16, crop=False, flip=False).read().train,
        torch.zeros(5).long(),
    )
    torch.testing.assert_close(clips.training_batch(rows).x, clips.batch(rows).x)


def test_evaluation_batches_fit_the_device(monkeypatch):
    model = ResNet(2, width=4, blocks=[1], activation="silu")
    assert not any(isinstance(layer, nn.ReLU) for layer in model.modules())

    def size(side):
        return sizing.batch_size_for(
            model, Batch(torch.rand(2, 3, side, side), torch.zeros(2).long())
        )

    assert size(8) == 128
    monkeypatch.setattr(sizing, "_room", lambda device: (2**24, 4096))
    assert size(8) > 128 and size(16) == 4 * size(32)


def test_small_images_are_scaled_up_only_as_far_as_the_network_needs(tmp_path):
    import transformers as hub

    vit = hub.ViTConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    resnet = hub.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    sizes = []
    for config in (resnet, vit):
        hub.AutoModelForImageClassification.from_config(config).save_pretrained(
            tmp_path / config.model_type
        )
        hub.ViTImageProcessor().save_pretrained(tmp_path / config.model_type)
        network = Published.describe(str(tmp_path / config.model_type), ["a", "b"])
        sizes += [Published._least_size(network, side) for side in (32, 200)]
    assert sizes == [64, None, None, None]
