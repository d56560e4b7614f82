import copy
import re
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import forking
from corpora import RobustTrainer, numbered, plain_logits, train_two_ranks, trainer_of, untrained
from helpers import METHODS, same_weights
from toughen.adapters.text import LSTM
from toughen.adapters.text.adoption import adopt
from toughen.core import FDCR, L2, PGDAT, FreeLB, LInf, Standard, ToughenError, evaluate, fit
from toughen.core.config.components import find
from toughen.core.data.tokens import with_steps
from toughen.core.models.embedding import embedded


def adopted(kind="bert", n=8):
    network, tokenizer = untrained("gpt2" if kind == "gpt2" else "bert")
    model, samples = adopt(network, numbered(n), tokenizer)
    if kind == "lstm":
        model = LSTM(asdict(model.encoder), 2, width=8, embedding=8)
    return model, samples.batch(torch.arange(n))


def gradients(model, loss):
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("kind", ["bert", "gpt2", "lstm"])
@pytest.mark.parametrize("name", sorted(set(METHODS) - {"abnn", "oudefend", "ibp", "mtl-ibp"}))
def test_every_method_teaches_the_table_and_ignores_padding(kind, name):
    (model, batch), losses = adopted(kind), []
    for steps in (batch.x.shape[1], 30):
        method = find(name, METHODS, "method")(LInf(0.05))
        torch.manual_seed(1)
        losses.append(method(model.train(), with_steps(batch, steps)).loss)
    assert losses[0].isfinite() and losses[0] == losses[1]
    losses[0].backward()
    table = model.table if kind == "lstm" else model.network.get_input_embeddings()
    used = torch.isin(torch.arange(len(table.weight)), batch.x[batch.mask])
    assert table.weight.grad.any(1).equal(used)


@pytest.mark.parametrize("kind", ["bert", "gpt2", "lstm"])
def test_padding_inside_a_batch_changes_no_logit_and_no_consistency(kind):
    model, batch = adopted(kind)
    method = FDCR(LInf(0.05), weighting="low-pass")
    method.perturb = lambda _, batch, __: batch.with_inputs(1.1 * batch.x)
    alone = [method(model.eval(), batch[row : row + 1]).loss for row in range(len(batch))]
    torch.testing.assert_close(method(model, batch).loss, torch.stack(alone).mean())


def test_freelb_with_one_step_from_zero_is_standard_training():
    model, batch = adopted()
    ours, theirs = (m(model, batch).loss for m in (FreeLB(L2(0.1), steps=1, start=0), Standard()))
    torch.testing.assert_close(gradients(model, ours), gradients(model, theirs))


def test_freelb_averages_the_gradients_of_its_iterates():
    model, batch = adopted("lstm")
    x = embedded(model.eval(), batch).x
    budget = 0.2 * x.detach().norm(dim=2, keepdim=True) * (batch.mask & ~batch.fixed)[..., None]
    delta, losses = torch.zeros_like(x), []
    for _ in range(3):
        delta.requires_grad_()
        losses.append(torch.nn.functional.cross_entropy(model(x + delta, batch.mask), batch.y))
        (slope,) = torch.autograd.grad(losses[-1], delta, retain_graph=True)
        slope = slope * (budget > 0)
        longest = (slope.norm(dim=2, keepdim=True) / budget).nan_to_num().amax(1, keepdim=True)
        delta = (delta + 0.4 * slope / longest).detach()
    expected, ours = sum(losses) / 3, FreeLB(L2(0.2), step_size=0.4, start=0)(model, batch).loss
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(gradients(model, ours), gradients(model, expected))


@pytest.mark.slow
def test_fit_trains_a_transformers_model_in_place():
    model, tokenizer = untrained()
    keys = {"method": "fast-at", "threat": LInf(0.05), "epochs": 15, "batch_size": 16, "lr": 0.01}
    assert fit(model, numbered(128), tokenizer=tokenizer, **keys) is model
    assert evaluate(model, numbered(40, 1), LInf(0.05), tokenizer=tokenizer).robust.accuracy > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_mixin_with_no_attack_trains_as_the_trainer_does(tmp_path, accumulate):
    plain, tokenizer = untrained(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    ours, start = copy.deepcopy(plain), copy.deepcopy(plain)
    settings = {"per_device_train_batch_size": 8 * accumulate, "max_grad_norm": 0}
    trainer_of(transformers.Trainer, plain, tokenizer, tmp_path, settings).train()
    settings = {"gradient_accumulation_steps": accumulate, "max_grad_norm": 0}
    trainer_of(RobustTrainer, ours, tokenizer, tmp_path, settings, method=Standard()).train()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())
    assert not same_weights(ours, start)


@pytest.mark.slow
@pytest.mark.parametrize("method", [PGDAT, FDCR, FreeLB])
def test_the_mixin_trains_on_the_method_s_loss_and_evaluates_on_the_clean_one(tmp_path, method):
    model, tokenizer = untrained(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    texts, labels = numbered(32)
    clean = torch.nn.functional.cross_entropy(
        plain_logits(model, tokenizer, texts), torch.tensor(labels)
    )
    settings = {"per_device_train_batch_size": 32}
    trainer = trainer_of(
        RobustTrainer, model, tokenizer, tmp_path, settings, method=method(LInf(0.2))
    )
    assert trainer.evaluate()["eval_loss"] == pytest.approx(clean.item(), abs=1e-5)
    assert trainer.train().training_loss > clean + 0.003


def test_the_mixin_passes_on_further_inputs_or_names_them(tmp_path):
    model, tokenizer = untrained(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    trainer = trainer_of(RobustTrainer, model.train(), tokenizer, tmp_path, method=Standard())
    texts, labels = numbered(4)
    inputs = dict(tokenizer(texts, padding=True, return_tensors="pt"), labels=torch.tensor(labels))
    usual = model(**inputs).loss
    inputs["position_ids"] = 9 + torch.zeros_like(inputs["input_ids"])
    torch.testing.assert_close(trainer.compute_loss(model, inputs), model(**inputs).loss)
    assert not torch.isclose(model(**inputs).loss, usual)
    with pytest.warns(UserWarning, match="weight doesn't have a value for each token"):
        trainer.compute_loss(model, inputs | {"weight": torch.ones(4)})


def test_a_column_that_the_model_would_take_is_named():
    (model, tokenizer), (texts, labels) = untrained(), numbered(4)
    data = {**tokenizer(texts), "label": labels, "source": labels}
    with pytest.warns(UserWarning, match="takes position_ids, but only"):
        adopt(model, data | {"position_ids": data["token_type_ids"]}, tokenizer)


def test_the_mixin_refuses_a_method_with_state(tmp_path):
    method = FDCR(LInf(0.1), weighting="learned")
    with pytest.raises(ToughenError, match="state"):
        trainer_of(RobustTrainer, *untrained(), tmp_path, method=method)


@pytest.mark.slow
def test_the_guide_s_examples_run(tmp_path):
    model, tokenizer = untrained()
    trainer, start = (
        trainer_of(transformers.Trainer, model, tokenizer, tmp_path),
        copy.deepcopy(model),
    )
    scope = {"model": model, "tokenizer": tokenizer, "dataset": numbered(8)}
    scope |= {"arguments": trainer.args, "tokenised": trainer.train_dataset}
    guide = (Path(__file__).parents[3] / "docs" / "text.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)), scope)
    assert len(scope["swapped"].sentences) == 8 and not same_weights(model, start)


@pytest.mark.slow(first=True)
def test_the_mixin_shares_its_gradients_between_processes(tmp_path):
    assert forking.finish(forking.start(train_two_ranks, tmp_path)) == [0]
    first, second = (load_file(tmp_path / str(rank)) for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not first["classifier.weight"].equal(untrained()[0].classifier.weight)


def test_a_trainer_refuses_a_loss_that_it_would_ignore(tmp_path):
    settings = {"label_smoothing_factor": 0.1}
    with pytest.raises(ToughenError, match="label_smoothing_factor"):
        trainer_of(RobustTrainer, *untrained(), tmp_path, settings, method=PGDAT(LInf(0.1)))
