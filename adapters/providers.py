"""Picks the modality for data that came without an adapter. Each is imported only when used."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from toughen.core import Corruption, Lexicon, Samples, Site, Task, ToughenError

from .shared.attacks import unseen_attacks as unseen_attacks
from .shared.augmentations import augmentations as augmentations
from .shared.extras import needing
from .shared.manifest.leaks import count_rows as count_rows
from .shared.networks.scaled import with_head as with_head
from .shared.outside.choosing import audit_settings as audit_settings
from .shared.outside.declarations import published_head as published_head
from .shared.outside.declarations import with_outputs as with_outputs
from .shared.outside.files import model_file as model_file
from .shared.outside.matching import count_classes as count_classes
from .shared.outside.matching import match_classes as match_classes
from .shared.outside.names import named_outputs as named_outputs
from .shared.outside.names import titles as titles
from .shared.outside.purposes import onnx_meaning as onnx_meaning
from .shared.outside.purposes import refuse as refuse
from .shared.outside.purposes import require_classifier as require_classifier
from .shared.outside.wrapping import as_module as as_module
from .shared.outside.wrapping import file_factory as file_factory
from .shared.outside.wrapping import object_factory as object_factory
from .shared.pipelines import pipeline as pipeline

BY_AXES = {"CT": "TimeSeries", "T": "Audio", "CHW": "Image", "CTHW": "Video"}


def tokenized(model: nn.Module, data: Any, tokenizer: Any, task: Task) -> tuple[nn.Module, Samples]:
    return _text("adoption").adopt(model, data, tokenizer, task)


def own_tokenizer(model: nn.Module) -> Any:
    return _text("adoption").own_tokenizer(model)


def labels_of(data: Any, tokenizer: Any) -> tuple[Samples, Sequence[str]]:
    return _text("adoption").labels_of(data, tokenizer)


def strings(x: Tensor) -> list[Any]:
    return _text("encoder").strings(x)


def synonyms(source: Any, senses: int, most: int) -> Callable[[str], Sequence[Site]]:
    """What finds a text's synonyms: in the user's own table, or else in WordNet."""
    is_table = isinstance(source, Path) and source.is_file() and source.suffix.lower() != ".zip"
    if is_table or isinstance(source, Mapping):
        return _text("substitutes").from_source(source, most)
    if source is not None and not source.exists():
        raise ToughenError(f"There is no file or folder {source.absolute()}; fix threat.source.")
    wordnet = _text("wordnet")
    return _text("english").English(wordnet.opened(source or wordnet.located()), senses, most)


def in_english(samples: Samples) -> bool:
    texts = getattr(samples.lexicon, "samples", ())
    return _text("language").is_english(text for row in texts for text in row)


def typos(text: str) -> Sequence[Site]:
    return _text("typos").sites(text)


def corruptions(axes: str, lexicon: Lexicon | None) -> Mapping[str, Corruption]:
    name = "Text" if lexicon else BY_AXES.get(axes)
    return _adapter(name)().corruptions(lexicon) if name else {}


def input_names(tokens: bool) -> tuple[str, str]:
    return ("input_ids", "attention_mask") if tokens else ("x", "mask")


def _adapter(name: str) -> Any:
    return getattr(import_module(f".{name.lower()}", __package__), name)


def _text(module: str) -> Any:
    with needing("text"):
        return import_module(f".text.{module}", __package__)
