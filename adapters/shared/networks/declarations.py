"""Describes the networks of transformers, timm and torchvision, each imported when it is used."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from toughen.core import Batch, DeclaredHead, ToughenError

from ..extras import needing
from .configs import config_file, published_config
from .merging import merged

Facts = Mapping[str, Any]


class Libraries:
    """The `hub` of the built-in adapters."""

    def located(self, name: str) -> str:
        return merged(name)

    def files(self, name: str) -> Path:
        from .libraries import Timm, takes_clips, torchvision_weights

        if name.startswith("torchvision/"):
            url = torchvision_weights(name, takes_clips(name)).url
            return Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
        if name.startswith("timm/") and Timm.registered(name):
            name = Timm.on_the_hub(name)
        return config_file(name).parent

    def as_published(self, name: str) -> tuple[str, Facts]:
        from ...choosing import for_published

        return for_published(name)

    def head(self, source: str) -> DeclaredHead | None:
        try:
            is_named = source.startswith(("torchvision/", "timm/"))
            config = {} if is_named else published_config(source)
            if config and "architecture" not in config:
                return DeclaredHead.of(config)
            with needing("image"):
                from .libraries import Timm, library_for, takes_clips

                library = Timm() if config else library_for(source, takes_clips(source))
                return DeclaredHead.of_labels(library.describe(source)["labels"])
        except ToughenError:
            return None

    def with_outputs(self, facts: Facts, names: Sequence[str], stored: Facts) -> dict[str, Any]:
        """The outputs of the run that `stored` describes may be some columns of a wider head."""
        if "network" not in facts:
            return dict(facts)
        network = {**facts["network"], "names": list(names)}
        earlier = stored.get("network", {})
        if len(earlier.get("columns") or ()) == len(names):
            network |= {
                "outputs": earlier["outputs"],
                "columns": earlier["columns"],
                "whole": False,
            }
        elif "columns" in network:
            network |= {"outputs": len(names), "columns": None, "whole": True}
        else:
            labels = {
                "id2label": {str(number): name for number, name in enumerate(names)},
                "label2id": {name: number for number, name in enumerate(names)},
            }
            network |= {"config": network["config"] | labels, "misfit": None}
        return {**facts, "network": network}

    def describe(self, name: str, batch: Batch, size: int | None) -> dict[str, Any]:
        from .clips import PretrainedVideo
        from .libraries import takes_clips
        from .published import Published, describe

        if batch.axes not in ("CHW", "CTHW") or batch.x.shape[1] != 3:
            raise ToughenError(
                f"{name} isn't a run folder, and a published substitute takes colour images or "
                "video, which this data isn't. Set method.substitute to a finished run on data "
                "of this kind."
            )
        with needing("image"):
            kind = PretrainedVideo if batch.axes == "CTHW" and takes_clips(name) else Published
        network = describe(name, None, video=kind is PretrainedVideo)
        # A convolutional network takes the clip's own frames, as it takes its size.
        if kind is PretrainedVideo and name.startswith("torchvision/") and not size:
            network = {**network, "frames": batch.x.shape[2]}
        return {"network": network, "size": size, "axes": kind.axes}

    def build(self, design: Facts, fetch: bool) -> nn.Module:
        from .clips import PretrainedVideo
        from .published import Published

        kind = PretrainedVideo if design["axes"] == PretrainedVideo.axes else Published
        network = kind(design["network"], size=design["size"], resize=bool(design["size"]))
        if fetch:
            network.initialise()
        return network
