"""Pretrained classifiers of audio from transformers, with their feature extraction inside."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toughen.core import ToughenError

from ..shared.extras import needing
from ..shared.networks.heads import Description, Headed, with_head
from .features import EXTRACTORS, Waveform

NAMING = "Name mel-resnet, or an audio network's folder or its name on the Hugging Face hub."
# SpecAugment draws from NumPy's generator, which no run seeds, and fails on short recordings.
# Dropping layers leaves weights without a gradient, which DDP refuses.
OFF = {"apply_spec_augment": False, "layerdrop": 0.0, "encoder_layerdrop": 0.0}
# With layer norms in their convolutions, these ignore whatever their attention mask hides.
MASKING = ("wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat")


class PretrainedAudio(Headed):
    """Takes waveforms shaped (N, steps) at its own sample rate, with a mask for padding.

    Each answer is the one that the recording would get alone.
    """

    def __init__(self, network: Description, *, classes: int | None = None) -> None:
        super().__init__(network, classes)
        with needing("audio"):
            from transformers import AutoModelForAudioClassification

            from ..shared.networks.hub import from_settings, plain

        config = plain(network["config"])
        config |= {key: value for key, value in OFF.items() if key in config}
        config["num_labels"] = self.description["outputs"]
        self.features = EXTRACTORS[network["extractor"]["class"]](network["extractor"])
        self.network = from_settings(AutoModelForAudioClassification, config)
        for module in self.network.modules():
            if getattr(module, "_requires_grad", False):
                module._requires_grad = (
                    False  # It would set the flag of its input, which is no leaf.
                )
        self.shortest = _shortest(config)
        self.masks = config["model_type"] in MASKING and config["feat_extract_norm"] == "layer"
        self.masks &= not config.get("conv_pos_batch_norm")

    def initialise(self) -> None:
        from ..shared.networks.hub import load_pretrained

        self._loaded(load_pretrained(self.network, self.description["source"], NAMING))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        lengths = [x.shape[1]] * len(x) if mask is None else mask.sum(1).clamp_min(1).tolist()
        with torch.autocast(x.device.type, enabled=False):
            inputs = [self._extracted(row[None, :n])[0] for row, n in zip(x, lengths, strict=True)]
        if self.masks:
            padded = nn.utils.rnn.pad_sequence(inputs, batch_first=True)
            ends = torch.tensor([len(row) for row in inputs], device=x.device)
            valid = torch.arange(padded.shape[1], device=x.device) < ends[:, None]
            return self._chosen(self.network(padded, attention_mask=valid.long()))
        # Padding would reach a group norm or a convolution, so only equal lengths share a pass.
        passes: dict[int, list[int]] = {}
        for row, features in enumerate(inputs):
            passes.setdefault(len(features), []).append(row)
        batches = (torch.stack([inputs[row] for row in rows]) for rows in passes.values())
        scores = torch.cat([self._chosen(self.network(batch)) for batch in batches])
        return scores[torch.tensor([row for rows in passes.values() for row in rows]).argsort()]

    def _extracted(self, x: Tensor) -> Tensor:
        x = self.features(x)
        if not isinstance(self.features, Waveform):
            return x
        return nn.functional.pad(x, (0, max(0, self.shortest - x.shape[1])))


def describe(source: str, classes: Sequence[str] | None) -> Description:
    """JSON values for a network with a head for these classes, or without any with its own."""
    with needing("audio"):
        from transformers import AutoFeatureExtractor, AutoModelForAudioClassification

        from ..shared.networks.hub import described, fetching

    found = described(AutoModelForAudioClassification, source, NAMING)
    with fetching(source, "Save its feature extractor beside it, with save_pretrained."):
        extractor = AutoFeatureExtractor.from_pretrained(source, trust_remote_code=False)
    if (kind := type(extractor).__name__) not in EXTRACTORS:
        raise ToughenError(
            f"{source} needs a {kind}, which no gradient passes. Choose a network of the Wav2Vec2 "
            "family, AST or Whisper, or give a function that classifies waveforms as file.py:name."
        )
    settings = {k: v for k, v in vars(extractor).items() if isinstance(v, int | float)}
    return with_head(found | {"extractor": settings | {"class": kind}}, source, classes)


def _shortest(config: dict[str, Any]) -> int:
    """The fewest steps from which the convolutions make a frame."""
    kernels, strides = config.get("conv_kernel", ()), config.get("conv_stride", ())
    reach = 1 + sum((size - 1) * math.prod(strides[:at]) for at, size in enumerate(kernels))
    return reach + (config.get("squeeze_factor", 1) - 1) * math.prod(strides)
