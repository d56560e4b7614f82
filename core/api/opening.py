"""The one way in for a model."""

from functools import partial
from os import PathLike, fspath
from typing import Any

from torch import nn

from ..arguments import checked
from ..config import document
from ..config.components import adapter_for, name_for
from ..config.schema import Errors, validate
from ..errors import ToughenError
from ..models.declarations import refuse
from ..models.files import ModelFile
from ..models.hooks import Hooks
from ..models.opening import opened
from ..runs import heads
from ..runs.folder import RunFolder
from ..runs.loading import load
from ..runs.recipe import Recipe


@checked
def open_model(model: Any, /, *, trust: bool = False, **keys: Any) -> nn.Module:
    """A module that gives logits, for anything that `toughen audit` takes.

    `evaluate` and `fit` call it themselves. Call it to give keys, or to open a model only once.

    Args:
        model: A module, a fitted estimator, a pipeline, an ONNX session or a function; or else the
            path of a model's file, a run or an export, a published network's name or folder, or
            an import path such as "net.py:Net". A file that isn't ONNX can run code.
        trust: As for `load`, if it is a run.
        keys: The `model` keys of an audit. `queries` or `gives` make it a black box.
            `class_names` names its outputs, and `output` chooses one of an ONNX file's. It is given
            (x − `input_mean`) / `input_std`, and `channels_last` moves that axis. A class takes
            its constructor's keys, and `weights`.
    """
    if not isinstance(model, str | PathLike):
        return model if isinstance(model, nn.Module) and not keys else _opened(model, keys)
    name = fspath(model)
    if RunFolder(name).recipe_file.exists():
        return open_model(load(name, trust=trust), **keys)
    return _opened(name, keys) if ModelFile.named(name) else _built(name, keys)


def opened_if_named(model: Any) -> Any:
    """An object stays as it is, since it may bring more than a model, such as a tokenizer."""
    return open_model(model) if isinstance(model, str | PathLike) else model


def _opened(model: Any, keys: dict[str, Any]) -> nn.Module:
    errors = Errors()
    typed = validate(partial(opened, model), keys, "", errors)
    errors.report()
    return opened(model, **typed)


def _built(name: str, keys: dict[str, Any]) -> nn.Module:
    """As a recipe builds it. Code needs no particular adapter."""
    adapter, facts = name_for("CT"), dict[str, Any]()
    if ":" not in name:
        hub = adapter_for("CHW").hub
        if (head := hub.head(name := hub.located(name))) and head.purpose:
            refuse(name, head.purpose)
        adapter, found = hub.as_published(name)
        facts = dict(found)
    written = document.empty() | {"adapter": adapter, "model": {"name": name, **keys}}
    recipe = Recipe.resolve(written | {"threat": {"eps": 0}}, facts=facts)
    model = heads.new_model(recipe, facts)[0].eval()
    if (reason := Hooks.of(model).untrained) and "weights" not in keys:
        raise ToughenError(f"{reason} Its answers would be random; name a fine-tuned model.")
    return model
