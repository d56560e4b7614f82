"""Answers, verdicts and proofs are those of the model in the precision that it runs in."""

import itertools
import json

import pytest
import torch
from PIL import Image
from torch import nn

from toughen.core import L2, PGD, Batch, Certify, LInf, Verify, evaluate
from toughen.core.evaluation.probing.isolation import isolated
from toughen.core.verification.graph import Graph

EPS = 1 / 128


class Mixed(nn.Sequential):
    def forward(self, x):
        return self[2](self[1](self[0](x)).bfloat16())


class Autocasting(nn.Sequential):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x)


def network(kind=nn.Sequential, width=3, offset=4):
    """Its logits are large beside their gaps, so rounding decides many answers."""
    torch.manual_seed(0)
    model = kind(nn.Linear(width, 16), nn.ReLU(), nn.Linear(16, 2)).requires_grad_(False)
    x = (0.5 + torch.rand(150, width) / 2).bfloat16()
    model[2].weight *= 8
    model[2].bias -= nn.Sequential(*model)(x.float()).median(0).values - offset
    return model, x


def low(name):
    """A model, and inputs in the type that it takes."""
    model, x = network({"mixed": Mixed, "autocast": Autocasting}.get(name, nn.Sequential))
    if name == "mixed":
        model[2].bfloat16()
    elif name != "autocast":
        return model.to(getattr(torch, name)), x.to(getattr(torch, name))
    return model, x.float()


@pytest.mark.parametrize("name", ["bfloat16", "mixed", "autocast"])
def test_verdicts_and_proofs_are_those_of_trying_the_inputs_on_the_model(name):
    model, x = low(name)
    types = [weight.dtype for weight in model.parameters()]
    y = model(x).argmax(1)
    keys = {"suite": Verify(0, 0), "keep_adversarial": True, "effort": 0.1, "eps": [4 * EPS]}
    result = evaluate(model, (x, y), LInf(EPS), **keys)
    # In bfloat16, these are all the inputs within the budget.
    moves = torch.tensor([*itertools.product([-1, -0.5, 0, 0.5, 1], repeat=3)]) * EPS
    tried = (x.float() + moves[:, None]).to(x.dtype)
    legal = (tried.float() - x.float()).abs().amax(2) <= EPS
    robust = ~((model(tried).argmax(2) != y) & legal).any(0)
    worst = result.adversarial.to(x.dtype)
    assert result.predicted.equal(y) and [w.dtype for w in model.parameters()] == types
    assert (model(worst).argmax(1) == y).equal(result.survived)
    assert (worst.double() - x.double()).abs().max() <= EPS * 1.0001
    # A search at random may miss a lone input on which rounding tips the model.
    assert (result.survived & ~robust).sum() <= (~robust).sum() / 4 and not robust.all()
    assert result.proved.any() and not (result.proved & ~robust).any()
    assert not [warning.code for warning in result.warnings if warning.doubt]


def test_float32_data_reaches_a_half_model_through_a_cast():
    model, x = low("bfloat16")
    x = x.float() + torch.rand(x.shape) / 300
    result = evaluate(model, x, LInf(EPS), keep_adversarial=True, effort=0.1)
    assert result.labels.equal(model(x.bfloat16()).argmax(1)) and not result.survived.all()
    assert (model(result.adversarial.bfloat16()).argmax(1) == result.labels).equal(result.survived)


def test_an_l2_budget_is_spent_though_each_share_is_below_one_step():
    model, x = network(width=400, offset=0)
    model, eps = model.bfloat16(), 0.03
    y = model(x).argmax(1)
    result = evaluate(model, (x, y), L2(eps), suite="pgd", keep_adversarial=True)
    assert result.adversarial.bfloat16().float().equal(result.adversarial)
    sizes = (result.adversarial - x).norm(dim=1)
    assert sizes.max() <= eps * 1.0001 and sizes[result.survived].median() > 0.9 * eps


@pytest.mark.parametrize("threat", [LInf(0.03), L2(0.03)], ids=["linf", "l2"])
def test_an_attack_alone_gives_what_can_be_added_in_half_precision(threat):
    model, x = low("bfloat16")
    x = x - 0.5
    moved = x + PGD(5)(model, x, threat)
    sizes = (moved.double() - x.double()).norm(torch.inf if type(threat) is LInf else 2, 1)
    assert moved.dtype == x.dtype and sizes.median() > 0.025 and sizes.max() <= 0.03


def test_smoothing_counts_the_votes_of_the_model_itself():
    model = nn.Linear(1, 2).requires_grad_(False)
    model.weight[:], model.bias[:] = torch.tensor([[0.0], [1.0]]), 1024
    data = torch.ones(2, 1), torch.ones(2).long()
    exact, rounded = (
        evaluate(model.to(dtype), data, L2(0.1), suite=Certify(0.1, 100))
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert (exact.robust.correct, rounded.clean.correct) == (2, 0)


def test_a_float64_model_is_judged_on_digits_that_float32_lacks():
    model = nn.Linear(1, 1).double().requires_grad_(False)
    model.weight[:], model.bias[:] = 1e9, -1e9
    x = 1 + torch.tensor([[1e-9], [5e-9], [-1e-9], [-5e-9]], dtype=torch.float64)
    result = evaluate(model, (x, torch.tensor([1, 1, 0, 0])), LInf(2e-9), suite=Verify(0, 0))
    assert result.clean.correct == 4 and result.survived.tolist() == [False, True, False, True]
    assert not (result.proved & ~result.survived).any()


def test_shortened_products_reach_the_verdicts_and_the_bounds_but_not_the_search():
    (model, x), seen = network(), set()
    model[0].register_forward_hook(
        lambda *_: seen.add((torch.is_grad_enabled(), torch.backends.mkldnn.matmul.fp32_precision))
    )
    keys = {"threat": LInf(EPS), "suite": Verify(0, 0), "effort": 0.1}
    full = evaluate(model, x, **keys)
    torch.set_float32_matmul_precision("medium")
    try:
        shortened = evaluate(model, x, **keys)
        with isolated(model, x.device, 0) as running:
            assert Graph(running, Batch(x.float(), torch.zeros(150))).products.matrices > 2**-7
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert (False, "bf16") in seen and (True, "bf16") not in seen
    assert 0 < shortened.verified.correct < full.verified.correct


def test_a_budget_below_one_step_of_the_inputs_is_a_doubt():
    model, x = low("bfloat16")
    result = evaluate(model, x, LInf(0.7 / 256), suite="pgd")
    assert "budget-lost" in [warning.code for warning in result.warnings if warning.doubt]


TIED = """
import torch
def Net():
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, 2))
    model[1].weight.data, model[1].bias.data = torch.eye(2, 3), torch.full((2,), 1024.0)
    return model.bfloat16()
"""
QUICK = ["eval.suite={name: pgd, steps: 1}", "eval.eps=[]", "--out", "run"]


def clean_accuracy(run):
    return json.loads((run / "results.json").read_text("utf-8"))["clean"]["accuracy"]


@pytest.mark.slow
def test_an_audit_judges_a_module_in_its_own_type(toughen, tmp_path, monkeypatch):
    """In float32 it gets every row right. In bfloat16 its scores tie, so it answers 0."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tied.py").write_text(TIED)
    rows = (f"{n % 2}\t{1 - n % 2}\t{n % 2}\t{n}" for n in range(8))
    (tmp_path / "rows_TEST.tsv").write_text("\n".join(rows))
    toughen("audit", "./tied.py:Net", "rows_TEST.tsv", "threat.eps=0.1", *QUICK)
    assert clean_accuracy(tmp_path / "run") == 0.5


@pytest.mark.slow
def test_an_audit_judges_a_saved_folder_in_its_saved_type(toughen, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    config = transformers.ResNetConfig(
        embedding_size=2,
        hidden_sizes=[2],
        depths=[1],
        layer_type="basic",
        id2label={0: "a", 1: "b"},
    )
    model = transformers.ResNetForImageClassification(config).requires_grad_(False)
    # Class b leads by 0.5, which bfloat16 loses beside 1,024.
    model.resnet.encoder.stages[0].layers[0].layer[1].normalization.bias += 1
    model.resnet.embedder.embedder.convolution.weight.zero_()
    model.classifier[1].weight[:], model.classifier[1].bias[:] = torch.tensor([[0], [0.25]]), 1024
    model.bfloat16().save_pretrained("saved")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 16}).save_pretrained("saved")
    for n, label in enumerate("aaab"):
        (tmp_path / "images" / label).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), (40 * n, 9, 9)).save(f"images/{label}/{n}.png")
    toughen("audit", "saved", "images", *QUICK)
    assert clean_accuracy(tmp_path / "run") == 0.75
