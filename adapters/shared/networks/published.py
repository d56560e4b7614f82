"""Pretrained classifiers of images, from torchvision, timm or transformers.

Each library can `describe` a network (its `labels`, and the `mean`, `std` and `size` of its
inputs), `build` one from that, and `load` its weights.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toughen.core import ToughenError

from ..extras import first_line, needing
from .layers import Standardise

Description = Mapping[str, Any]

NAMING = (
    "Name a network as torchvision/resnet18, as timm/resnet18.a1_in1k, or by an image "
    "classifier's folder or name on the Hugging Face hub."
)


class Published(nn.Module):
    """Takes images shaped (N, 3, height, width), with values from 0 to 1.

    Args:
        network: What `describe` gave. Building needs nothing else, and downloads nothing.
        size: The side that images are scaled to; by default the one it was trained on.
        resize: Whether to scale them at all.
    """

    axes = "CHW"

    def __init__(
        self, network: Description, *, size: int | None = None, resize: bool = True
    ) -> None:
        super().__init__()
        if size is not None and size < 8:
            raise ToughenError(f"size must be 8 or more, not {size}.")
        self.description, self.library = network, _library(network["source"])
        self.size = (size or network["size"]) if resize else None
        self.standardise = Standardise(network["mean"], network["std"])
        with needing("image"):
            self.network = self.library.build(network)
        self.untrained = None
        if not network["columns"]:
            self.untrained = f"{network['source']} has no trained head for these classes."

    @staticmethod
    def describe(source: str, classes: Sequence[str] | None = None) -> Description:
        """JSON values for a network with a head for these classes: its own, if that names them."""
        with needing("image"):
            found = _library(source).describe(source)
        labels = found.pop("labels")
        known = classes is not None and all(labels.count(name) == 1 for name in classes)
        columns = [labels.index(name) for name in classes or ()] if known else None
        outputs = len(classes) if classes and not known else len(labels)
        return found | {"source": source, "outputs": outputs, "columns": columns}

    def initialise(self) -> None:
        self.library.load(self.network, self.description)

    def forward(self, x: Tensor) -> Tensor:
        if self.size and x.shape[-2:] != (self.size, self.size):
            shrinks = self.size < min(x.shape[-2:])
            x = nn.functional.interpolate(x, self.size, mode="bilinear", antialias=shrinks)
        scores = self.network(self.standardise(x))
        scores, columns = getattr(scores, "logits", scores), self.description["columns"]
        return scores[:, columns] if columns else scores


class TorchVision:
    def describe(self, source: str) -> dict[str, Any]:
        weights = torchvision_weights(source)
        steps, labels = weights.transforms(), list(weights.meta["categories"])
        return {"mean": steps.mean, "std": steps.std, "size": steps.crop_size[0], "labels": labels}

    def build(self, network: Description) -> nn.Module:
        from torchvision import models

        name, options = network["source"].partition("/")[2], {}
        torchvision_weights(name)  # Refuses an unknown name.
        if name in ("googlenet", "inception_v3"):
            options = {"transform_input": True, "aux_logits": False, "init_weights": False}
        return models.get_model(name, weights=None, num_classes=network["outputs"], **options)

    def load(self, built: nn.Module, network: Description) -> None:
        load_torchvision(built, torchvision_weights(network["source"]), "or name another network")


class Timm:
    def describe(self, source: str) -> dict[str, Any]:
        settings = self._settings(source)
        found = {"mean": list(settings.mean), "std": list(settings.std)}
        return found | {"size": settings.input_size[-1], "labels": [None] * settings.num_classes}

    def build(self, network: Description, pretrained: bool = False) -> nn.Module:
        import timm

        self._settings(network["source"])
        name = network["source"].partition("/")[2]
        return timm.create_model(name, pretrained=pretrained, num_classes=network["outputs"] or 1)

    def load(self, built: nn.Module, network: Description) -> None:
        try:
            built.load_state_dict(self.build(network, pretrained=True).state_dict())
        except Exception as error:  # The hub and the readers of weights raise many kinds.
            raise ToughenError(f"Can't load {network['source']}: {first_line(error)}") from error

    def _settings(self, source: str) -> Any:
        """Only a registered name passes, since timm would fetch the definition of any other."""
        import timm

        name = source.partition("/")[2]
        known = timm.list_pretrained()
        if name not in known and not any(other.startswith(f"{name}.") for other in known):
            raise ToughenError(f"timm has no pretrained network {name}. {NAMING}")
        return timm.get_pretrained_cfg(name)


class Transformers:
    def describe(self, source: str) -> dict[str, Any]:
        from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification

        from .hub import fetching, plain

        with fetching(source, NAMING), torch.device("meta"):
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
            AutoModelForImageClassification.from_config(config, trust_remote_code=False)
            steps = AutoImageProcessor.from_pretrained(source, trust_remote_code=False).to_dict()
        sizes = dict(steps.get("crop_size") if steps.get("do_center_crop") else steps["size"])
        scaled = steps.get("do_normalize", True)
        return {
            "config": plain(json.loads(config.to_json_string(use_diff=False)))
            | {"id2label": None, "label2id": None},
            "mean": list(steps["image_mean"]) if scaled else [0.0] * 3,
            "std": list(steps["image_std"]) if scaled else [1.0] * 3,
            "size": sizes.get("height") or sizes["shortest_edge"],
            "labels": [config.id2label[number] for number in range(config.num_labels)],
        }

    def build(self, network: Description) -> nn.Module:
        from transformers import AutoModelForImageClassification

        from .hub import from_settings, plain

        settings = plain(network["config"]) | {"num_labels": network["outputs"]}
        return from_settings(AutoModelForImageClassification, settings)

    def load(self, built: Any, network: Description) -> None:
        from .hub import load_pretrained

        load_pretrained(built, network["source"], NAMING)


def torchvision_weights(source: str, video: bool = False) -> Any:
    from torchvision import models

    name = source.removeprefix("torchvision/")
    if name not in (known := models.list_models(models.video if video else models)):
        raise ToughenError(f"torchvision has no network {name}; choose from {', '.join(known)}.")
    return models.get_model_weights(name)["DEFAULT"]


def load_torchvision(network: nn.Module, weights: Any, otherwise: str) -> None:
    try:
        state = weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except OSError as error:
        raise ToughenError(
            f"{weights.url} couldn't be downloaded ({error}). Put that file in torch's cache, "
            f"~/.cache/torch/hub/checkpoints, {otherwise}."
        ) from error
    # DenseNet's files spell their layers as norm.1, where the network has norm1.
    state = {re.sub(r"(denselayer\d+\.[a-z]+)\.", r"\1", key): v for key, v in state.items()}
    # Only the last layer differs in shape, and it keeps its fresh weights.
    own = network.state_dict()
    fitting = {key: v for key, v in state.items() if key in own and v.shape == own[key].shape}
    network.load_state_dict(own | fitting)


def _library(source: str) -> Any:
    return {"torchvision": TorchVision, "timm": Timm}.get(source.partition("/")[0], Transformers)()
