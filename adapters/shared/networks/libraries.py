"""The libraries that publish classifiers of images and clips.

Each can `describe` a network as JSON values, and from those alone give its preprocessing `steps`
and `build` it. `load` fetches its weights, and tells whether there were some for the head.
Every other weight must be there.
"""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from toughen.core import ClassNames, ToughenError

from .configs import cannot_load, published_config
from .heads import last_layer
from .preparing import Steps

Description = Mapping[str, Any]

NAMING = (
    "Name a network as torchvision/resnet18, as timm/resnet18.a1_in1k, or by a classifier's folder "
    "or name on the Hugging Face hub."
)
TIMM_INPUTS = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
# A stored description is data. These arguments would make timm read or fetch a file.
TIMM_UNSAFE = re.compile(r"pretrained|checkpoint|cache|file|url|^num_classes$")
# The side heads of GoogLeNet and Inception, which only their original training used.
AUXILIARY = re.compile(r"(aux\d|AuxLogits)\.")


class TorchVisionLibrary:
    def __init__(self, video: bool) -> None:
        self.video = video

    def describe(self, source: str) -> dict[str, Any]:
        weights = torchvision_weights(source, self.video)
        found = {"labels": list(weights.meta["categories"])}
        return found | ({"frames": 32 if "swin" in source else 16} if self.video else {})

    def steps(self, network: Description) -> Steps:
        own = torchvision_weights(network["source"], self.video).transforms()
        if not self.video:
            return lambda images: own(images[0])[None]
        return lambda frames: own(torch.tensor(np.array(frames)).movedim(3, 1)).transpose(0, 1)

    def build(self, network: Description) -> nn.Module:
        from torchvision import models

        name, options = network["source"].partition("/")[2], dict[str, Any]()
        weights = torchvision_weights(name, self.video)
        if name in ("googlenet", "inception_v3"):
            options = {"transform_input": True, "aux_logits": False, "init_weights": False}
        if name.startswith("vit_"):  # Its table of positions is as large as its weights' images.
            options = {"image_size": weights.meta["min_size"][0]}
        return models.get_model(name, weights=None, num_classes=network["outputs"], **options)

    def load(self, built: nn.Module, network: Description) -> bool:
        weights = torchvision_weights(network["source"], self.video)
        load_torchvision(built, weights, "or name another network")
        return True


class Timm:
    """A name in timm's registry needs no download to be described. Any other has a config.json."""

    def describe(self, source: str) -> dict[str, Any]:
        import timm

        found: dict[str, Any] = {}
        if self.registered(source):
            settings = timm.get_pretrained_cfg(source.partition("/")[2]).to_dict()
            outputs, names = settings["num_classes"], settings.get("label_names")
            if outputs and not names and not ClassNames.imagenet(outputs):
                names = published_config(settings["hf_hub_id"] or source, NAMING).get("label_names")
        else:
            config = published_config(source, NAMING)
            settings = config.get("pretrained_cfg", config)
            outputs = config.get("num_classes", settings.get("num_classes", 0))
            names = config.get("label_names") or settings.get("label_names") or config.get("labels")
            found = {
                "architecture": config.get("architecture"),
                "arguments": config.get("model_args"),
            }
        inputs = {key: settings[key] for key in TIMM_INPUTS if settings.get(key) is not None}
        # timm itself takes a head of ImageNet's size for ImageNet's.
        names = names or ClassNames.imagenet(outputs) or [None] * outputs
        return found | {"inputs": inputs, "labels": list(names)}

    def steps(self, network: Description) -> Steps:
        from timm.data import create_transform, resolve_data_config

        inputs = resolve_data_config(pretrained_cfg=network["inputs"])
        own, mode = create_transform(**inputs), "L" if inputs["input_size"][0] == 1 else "RGB"
        return lambda images: own(images[0].convert(mode))[None]

    def build(self, network: Description) -> nn.Module:
        import timm

        name = network.get("architecture") or network["source"].partition("/")[2]
        if ":" in name or not timm.is_model(name):  # It would fetch the definition of any other.
            raise ToughenError(f"timm has no network {name}. {NAMING}")
        given = network.get("arguments") or {}
        options = {key: value for key, value in given.items() if not TIMM_UNSAFE.search(key)}
        if "architecture" in network:
            options["pretrained_cfg_overlay"] = {"input_size": network["inputs"]["input_size"]}
            options.setdefault("in_chans", len(network["mean"]))
        return timm.create_model(name, num_classes=network["outputs"] or 1, **options)

    def load(self, built: nn.Module, network: Description) -> bool:
        import timm

        source = network["source"]
        name = source.partition("/")[2]
        if "architecture" in network:
            name = f"{'local-dir' if Path(source).is_dir() else 'hf-hub'}:{source}"
        try:
            # With its own head, since timm would pass over any missing weight beside another.
            loaded = timm.create_model(name, pretrained=True).state_dict()
        except Exception as error:  # The hub and the readers of weights raise many kinds.
            raise cannot_load(source, error, NAMING) from error
        # The two networks differ only in their number of classes, so what differs is the head.
        own = built.state_dict()
        fitting = {k: v for k, v in loaded.items() if k in own and v.shape == own[k].shape}
        built.load_state_dict(own | fitting)
        return len(fitting) == len(own)

    @staticmethod
    def on_the_hub(source: str) -> str:
        import timm

        return str(timm.get_pretrained_cfg(source.partition("/")[2]).hf_hub_id or source)

    @staticmethod
    def registered(source: str) -> bool:
        import timm

        owner, _, name = source.partition("/")
        known = timm.list_pretrained() if owner == "timm" else ()
        return any(other == name or other.startswith(f"{name}.") for other in known)


class Transformers:
    def __init__(self, video: bool) -> None:
        self.video, self.kind = video, f"AutoModelFor{'Video' if video else 'Image'}Classification"

    def describe(self, source: str) -> dict[str, Any]:
        import transformers

        from .hub import described, fetching, plain

        found = described(getattr(transformers, self.kind), source, NAMING)
        auto = transformers.AutoVideoProcessor if self.video else transformers.AutoImageProcessor
        with fetching(source, "Save its processor beside it, with save_pretrained."):
            processor = auto.from_pretrained(source, trust_remote_code=False)
        settings = plain(json.loads(processor.to_json_string()))
        found["processor"] = {"class": type(processor).__name__, "settings": settings}
        if self.video:
            config = found["config"]
            found["frames"] = config.get("num_frames") or config.get("frames_per_clip") or 16
        return found

    def steps(self, network: Description) -> Steps:
        import transformers

        name, settings = network["processor"]["class"], dict(network["processor"]["settings"])
        if not re.search(r"(Image|Video)Processor", name) or not hasattr(transformers, name):
            raise ToughenError(f"transformers has no processor {name}; upgrade it.")
        if "data_config" in settings:  # That of a timm network takes it under another name.
            settings["pretrained_cfg"] = settings.pop("data_config")
            own = getattr(transformers, name)(**settings)
        else:
            own = getattr(transformers, name).from_dict(settings)

        def steps(frames: Sequence[Image.Image]) -> Tensor:
            if not self.video:
                return own(images=frames[0], return_tensors="pt")["pixel_values"]
            found = own([np.array(frames)], do_sample_frames=False, return_tensors="pt")
            return next(value for key, value in found.items() if key.startswith("pixel_values"))[0]

        return steps

    def build(self, network: Description) -> nn.Module:
        import transformers

        from .hub import from_settings, plain

        settings = plain(network["config"]) | {"num_labels": network["outputs"]}
        return from_settings(getattr(transformers, self.kind), settings)

    def load(self, built: Any, network: Description) -> bool:
        from .hub import load_pretrained

        return load_pretrained(built, network["source"], NAMING)


Library = TorchVisionLibrary | Timm | Transformers


def library_of(network: Description, video: bool) -> Library:
    owner = network["source"].partition("/")[0]
    if owner == "torchvision":
        return TorchVisionLibrary(video)
    return Transformers(video) if "config" in network else Timm()


def library_for(source: str, video: bool) -> Library:
    """As `library_of`, before there is a description."""
    if source.startswith(("torchvision/", "timm/")):
        return library_of({"source": source}, video)
    config = published_config(source, NAMING)
    return (
        Timm() if "architecture" in config and "model_type" not in config else Transformers(video)
    )


def takes_clips(source: str) -> bool:
    owner, _, name = source.partition("/")
    if owner == "torchvision":
        from torchvision import models

        return name in models.list_models(models.video)
    config = {} if owner == "timm" else published_config(source, NAMING)
    if "model_type" not in config:
        return False
    from transformers.models.auto.modeling_auto import MODEL_FOR_VIDEO_CLASSIFICATION_MAPPING_NAMES

    return config["model_type"] in MODEL_FOR_VIDEO_CLASSIFICATION_MAPPING_NAMES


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
    # The copy keeps the file's `_metadata`, by which layers translate the names of older versions.
    state, own = copy.copy(state), network.state_dict()
    for key in list(state):
        if AUXILIARY.match(key) and key not in own:
            del state[key]
        elif "denselayer" in key:  # Its files have norm.1, where the network has norm1.
            state[re.sub(r"(denselayer\d+\.[a-z]+)\.", r"\1", key)] = state.pop(key)
    head = f"{last_layer(network)}."
    for key in (key for key in own if key.startswith(head) and key in state):
        if len(state[key]) != len(own[key]):
            state[key] = own[key]
    try:
        network.load_state_dict(state)
    except (RuntimeError, ValueError) as error:
        raise ToughenError(
            f"{weights.url} doesn't fit its network: {' '.join(str(error).split())[:300]} Delete "
            f"it from ~/.cache/torch/hub/checkpoints, {otherwise}."
        ) from error
