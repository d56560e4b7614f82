"""Models of transformers for any modality: in `fit`, and in a Trainer with the mixin."""

import copy
import re
from pathlib import Path

import pytest
import torch
import transformers as hf
from torch import nn

from corpora import untrained
from helpers import same_weights
from toughen.adapters.trainer import RobustTrainerMixin
from toughen.core import PGDAT, VFATW, Batch, LInf, Standard, ToughenError, fit, logits

SMALL = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
Y = torch.arange(4) % 2
MASK = (torch.arange(64) < torch.tensor([[64], [40], [50], [64]])).long()


def wav2vec2():
    rates = ("hidden", "activation", "attention", "final")
    config = hf.Wav2Vec2Config(
        **SMALL,
        **{f"{rate}_dropout": 0.0 for rate in rates},
        conv_dim=[4],
        conv_stride=[4],
        conv_kernel=[4],
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        feat_extract_norm="layer",
        mask_time_prob=0.0,
        layerdrop=0.0,
    )
    inputs = {"input_values": torch.randn(4, 64), "attention_mask": MASK, "labels": Y}
    return hf.Wav2Vec2ForSequenceClassification(config), inputs


def vit():
    model = hf.ViTForImageClassification(hf.ViTConfig(image_size=8, patch_size=4, **SMALL))
    return model, {"pixel_values": torch.rand(4, 3, 8, 8), "labels": Y}


def videomae():
    config = hf.VideoMAEConfig(image_size=8, patch_size=4, num_frames=2, **SMALL)
    inputs = {"pixel_values": torch.rand(4, 2, 3, 8, 8), "labels": Y}
    return hf.VideoMAEForVideoClassification(config), inputs


def patchtst():
    sizes = {"d_model": 8, "ffn_dim": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.PatchTSTConfig(num_input_channels=2, context_length=16, num_targets=2, **sizes)
    config.init_std, config.use_cls_token = 0.5, False  # Or its answers hardly follow its input.
    inputs = {"past_values": torch.randn(4, 16, 2), "target_values": Y}
    return hf.PatchTSTForClassification(config), inputs


class Plain(nn.Linear):
    def forward(self, series, labels=None):
        scores = super().forward(series)
        if labels is None:
            return scores
        return {"loss": nn.functional.cross_entropy(scores, labels), "logits": scores}


def plain():
    return Plain(16, 2), {"series": torch.randn(4, 16), "labels": torch.eye(2)[Y] * 0.8 + 0.1}


class RobustTrainer(RobustTrainerMixin, hf.Trainer):
    pass


def arguments(folder):
    keys = {"max_steps": 1, "learning_rate": 0.1, "optim": "sgd", "save_strategy": "no"}
    return hf.TrainingArguments(folder, use_cpu=True, report_to=[], disable_tqdm=True, **keys)


def rows_of(inputs):
    return [{key: value[row] for key, value in inputs.items()} for row in range(4)]


@pytest.mark.parametrize("make", [vit, wav2vec2, videomae, patchtst, plain])
def test_the_mixin_trains_on_the_methods_loss(make, tmp_path):
    torch.manual_seed(0)
    start, inputs = make()

    def loss_of(method, **keys):
        model, rows = copy.deepcopy(start), rows_of(inputs)
        trainer = RobustTrainer(
            model, arguments(tmp_path), train_dataset=rows, method=method, **keys
        )
        loss = trainer.train().training_loss
        assert not same_weights(model, start)
        return loss

    *given, y = inputs.values()
    scores = copy.deepcopy(start).train()(**dict(zip(inputs, given, strict=False)))
    scores = scores if make is plain else scores[0]
    clean = nn.functional.cross_entropy(scores, y).item()
    assert loss_of(Standard()) == pytest.approx(clean, abs=1e-5)
    assert loss_of(PGDAT(LInf(0.5), steps=2)) > clean + 1e-4
    # This method needs the axes, which only the plain module's input doesn't tell by its name.
    assert loss_of(VFATW(LInf(0.1)), **({"axes": "T"} if make is plain else {})) > 0


class TwoReplicas(nn.DataParallel):
    """As on two GPUs, each half of a batch goes through a pass of its own."""

    passes = 0

    def forward(self, x, **others):
        self.passes += 1
        halves = (slice(None, 2), slice(2, None))
        found = [self.module(x[h], **{k: v[h] for k, v in others.items()}) for h in halves]
        return torch.cat([getattr(scores, "logits", scores) for scores in found])


@pytest.mark.parametrize("make", [vit, "text"])
def test_the_mixin_sends_every_pass_through_data_parallel(make, tmp_path):
    keys = {"method": PGDAT(LInf(0.1), steps=2)}
    if make == "text":
        model, keys["processing_class"] = untrained("gpt2")
        inputs = dict(keys["processing_class"](["a good film"] * 4, return_tensors="pt"), labels=Y)
    else:
        model, inputs = make()
    trainer, losses = RobustTrainer(model, arguments(tmp_path), **keys), []
    for given in (model.eval(), parallel := TwoReplicas(model)):
        torch.manual_seed(0)
        given.training = True  # Its layers stay without dropout.
        losses.append(trainer.compute_loss(given, inputs).item())
    assert parallel.passes == 3 and parallel.module is model
    assert losses[1] == pytest.approx(losses[0], abs=1e-4)


def test_the_mixin_checks_the_threat_against_the_data(tmp_path):
    model, inputs = vit()
    trainer = RobustTrainer(model.train(), arguments(tmp_path), method=PGDAT(LInf(0.1, (0, 0.5))))
    with pytest.raises(ToughenError, match="the bounds are"):
        trainer.compute_loss(model, inputs)


def test_wav2vec2_gets_its_mask_and_trains():
    model, inputs = wav2vec2()
    x, start = inputs["input_values"], copy.deepcopy(model.eval())
    masked = logits(model, Batch(x, Y, MASK.bool()))
    assert masked.equal(model(x, MASK).logits) and not masked.equal(model(x).logits)
    fit(model, (x, Y), mask=MASK, threat=LInf(0.01), epochs=1)
    encoder = model.wav2vec2.feature_extractor
    assert not same_weights(encoder, start.wav2vec2.feature_extractor) and encoder._requires_grad


def test_the_trainer_of_the_page_runs(tmp_path):
    (model, inputs), page = vit(), Path(__file__).parents[2] / "docs" / "training.md"
    start = copy.deepcopy(model)
    scope = {"model": model, "arguments": arguments(tmp_path), "dataset": rows_of(inputs)}
    exec(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)[1], scope)
    assert not same_weights(model, start)
