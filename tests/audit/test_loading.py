"""Only a head may keep its random weights."""

from types import SimpleNamespace

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision import models

from toughen.adapters.image import Published
from toughen.adapters.shared.networks.hub import load_pretrained
from toughen.adapters.shared.networks.libraries import load_torchvision
from toughen.core import ToughenError
from toughen.core.runs.weights import load_weights

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


def vit(classes=5):
    return models.VisionTransformer(16, 8, 1, 2, 8, 16, num_classes=classes)


def with_older_names(state):
    return {
        key.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): value
        for key, value in state.items()
    }


def published(state):
    return SimpleNamespace(url="a.pth", get_state_dict=lambda **_: state)


def differing(model, state):
    return {key for key, value in model.state_dict().items() if not value.equal(state[key])}


def drop(file, part):
    save_file({k: v for k, v in load_file(file).items() if part not in k}, file)


def test_torchvisions_older_names_load_beside_a_new_head():
    state, model = vit().state_dict(), vit(2)
    load_torchvision(model, published(with_older_names(state)), "")
    assert differing(model, state) == {"heads.head.weight", "heads.head.bias"}
    del state["class_token"]
    with pytest.raises(ToughenError, match="class_token"):
        load_torchvision(model, published(state), "")


def test_a_layer_that_asks_for_its_version_is_given_it(tmp_path):
    state = models.MNASNet(0.1, 3).state_dict()
    torch.save({"model": state}, tmp_path / "w.pt")
    load_torchvision(first := models.MNASNet(0.1, 3), published(state), "")
    load_weights(second := models.MNASNet(0.1, 3), tmp_path / "w.pt")
    assert not differing(first, state) and not differing(second, state)


def test_a_checkpoint_may_have_older_names_but_no_gaps(tmp_path):
    state = vit().state_dict()
    torch.save({"state_dict": with_older_names(state)}, tmp_path / "w.pt")
    load_weights(wrapped := nn.Sequential(vit()), tmp_path / "w.pt")
    assert not differing(wrapped[0], state)
    del state["class_token"]
    torch.save(with_older_names(state), tmp_path / "w.pt")
    with pytest.raises(ToughenError, match="lacks class_token"):
        load_weights(vit(), tmp_path / "w.pt")


def test_transformers_may_lack_a_pooler_and_a_head_and_no_more(tmp_path):
    config = transformers.BertConfig(vocab_size=9, **SMALL)
    transformers.BertForMaskedLM(config).save_pretrained(tmp_path)
    network = transformers.BertForSequenceClassification(config)
    assert load_pretrained(network, str(tmp_path), "") is False
    drop(tmp_path / "model.safetensors", "intermediate")
    with pytest.raises(ToughenError, match=r"no weights that fit .*intermediate"):
        load_pretrained(network, str(tmp_path), "")


def test_timm_may_lack_no_weight_beside_a_new_head(tmp_path):
    theirs = timm.create_model("test_resnet", num_classes=3)
    timm.models.save_for_hf(theirs, tmp_path, safe_serialization=True)
    model = Published(Published.describe(str(tmp_path), ["a", "b"]))
    model.initialise()
    assert differing(model.network, theirs.state_dict()) == {"fc.weight", "fc.bias"}
    drop(tmp_path / "model.safetensors", "layer2")
    with pytest.raises(ToughenError, match="Can't load"):
        model.initialise()
