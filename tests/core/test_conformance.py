from dataclasses import replace
from typing import ClassVar

import pytest
import torch
from torch import nn

from helpers import small_cnn, waves
from toughen.core import (
    ABNN,
    AWP,
    ELLE,
    L2,
    PGDAT,
    Adapter,
    Batch,
    FastAT,
    InMemory,
    LInf,
    Loss,
    Rectangle,
    Splits,
    Standard,
    ToughenError,
    WordSwaps,
    check_adapter,
    check_method,
    check_threat,
)
from toughen.core.threats.regions import LInfBall


@pytest.mark.parametrize(
    "threat",
    [
        LInf(0.1),
        LInf([0.1, 0.2, 0.3], (0, 1)),
        L2(0.5, (0, 1)),
        L2(0.1, relative=True),
        Rectangle(),
        WordSwaps(),
    ],
)
def test_the_built_in_threats_pass(threat):
    check_threat(threat)


@pytest.mark.parametrize(
    "method", [AWP(PGDAT(steps=2)), ELLE(FastAT(), adaptive=True), ABNN(substitute=small_cnn())]
)
def test_additions_and_a_given_substitute_pass(method):
    check_method(method)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"project": lambda self, d: d}, "`project` gives perturbations outside"),
        ({"project": lambda self, d: d.clamp(-self.eps, self.eps) / 2}, "`project` moves"),
        ({"direction": lambda self, g: -g.sign() * self.eps}, "doesn't ascend"),
        ({"direction": lambda self, g: g.sign()}, "one whole budget"),
        ({"start": lambda self, _: torch.full_like(self.x, 0.01)}, "changes padding.*\n.*of zero"),
        ({"contains": lambda self, x: torch.ones(len(x), dtype=bool)}, "accepts any input"),
        ({"project": lambda self, d: d / d.abs().max() * self.eps}, "rest of its batch"),
        ({"apply": lambda self, d: self.x.add_(d)}, "in place"),
        ({"size": lambda self, d: 1 / 0}, "fails with ZeroDivisionError"),
    ],
)
def test_a_broken_threat_is_told_why(changes, fault):
    class Mine(LInf):
        ball = type("Broken", (LInfBall,), changes)

    with pytest.raises(ToughenError, match=f"(?s)^Mine breaks its contract.*{fault}"):
        check_threat(Mine(0.1))


def counting(method, loss):
    method.calls = getattr(method, "calls", 0) + 1
    return Loss(loss * method.calls, {})


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda _, model, batch, loss: loss, "must be a Loss"),
        (lambda _, model, batch, loss: Loss(loss.detach(), {}), "no gradient reaches"),
        (lambda _, model, batch, loss: Loss(loss * torch.nan, {}), "isn't finite"),
        (lambda _, model, batch, loss: Loss(loss, {"y": batch.y}), "isn't one number"),
        (lambda _, model, batch, loss: model.eval() and Loss(loss, {}), "another mode"),
        (
            lambda _, model, batch, loss: loss.backward(retain_graph=True) or Loss(loss, {}),
            "itself",
        ),
        (lambda _, model, batch, loss: Loss(loss, {"x": batch.x.data.add_(1).sum()}), "in place"),
        (lambda method, model, batch, loss: counting(method, loss), "resumed run"),
    ],
)
def test_a_broken_method_is_told_why(spoil, fault):
    class Mine(Standard):
        def loss(self, model, batch):
            return spoil(self, model, batch, super().loss(model, batch).loss)

    with pytest.raises(ToughenError, match=fault):
        check_method(Mine())


def adapter(read=lambda batch: batch, first=nn.Identity, classes="abc", facts=(), masked=False):
    class Mine(InMemory):
        def batch(self, rows):
            return read(super().batch(rows))

    class Waves(Adapter):
        models: ClassVar = {"net": lambda classes: nn.Sequential(first(), small_cnn(classes))}

        def read(self):
            mask = (torch.arange(24) < 20).expand(48, -1) if masked else None
            return Splits(Mine(Batch(*waves(), mask, axes="CT")), None, list(classes), dict(facts))

        def suggest(self, splits):
            return {"threat": {"eps": 0.1}}

    return Waves()


def layer(function):
    return type("Layer", (nn.Module,), {"forward": lambda self, x: function(x)})


def test_a_sound_adapter_passes():
    check_adapter(adapter())


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"read": lambda b: replace(b, x=b.x + torch.rand(1))}, "`batch` is random"),
        ({"read": lambda b: replace(b, y=b.y.flip(0))}, "other labels"),
        ({"read": lambda b: replace(b, index=None)}, "doesn't set `index`"),
        ({"read": lambda b: replace(b, axes=None)}, "names no `axes`"),
        ({"classes": "ab"}, "positions in `classes`"),
        ({"classes": "aab"}, "distinct strings"),
        ({"facts": {"mean": torch.zeros(2)}}, "as JSON"),
        ({"first": layer(torch.round)}, "no finite gradient"),
        ({"first": layer(lambda x: x - x.mean(0))}, "depend on its batch"),
        ({"masked": True}, "marks as padding"),
    ],
)
def test_a_broken_adapter_is_told_why(settings, fault):
    with pytest.raises(ToughenError, match=fault):
        check_adapter(adapter(**settings))
