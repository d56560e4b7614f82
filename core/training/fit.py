"""Training from Python."""

import warnings
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..config.components import METHODS, find
from ..config.schema import Errors, validate
from ..data.inputs import Data, adopted, as_samples
from ..errors import ToughenError
from ..methods.base import Method
from ..progress import Progress
from ..threats.base import Threat, require_threat
from ..threats.norms import LInf
from .loop import Trainer
from .settings import TrainConfig

Model = TypeVar("Model", bound=nn.Module)


def fit(
    model: Model,
    data: Data,
    *,
    method: str | Mapping[str, Any] | Method | type[Method] = "auto",
    threat: Threat | None = None,
    mask: Tensor | None = None,
    axes: str | None = None,
    tokenizer: Any = None,
    seed: int = 0,
    progress: Progress | None = None,
    **settings: Any,
) -> Model:
    """Train a model in place, and return it in eval mode.

    ABNN and OUDefend add layers around the model, so go on with the one that is returned.

    Whatever went wrong in training, such as catastrophic overfitting, is issued as a warning.

    Args:
        data: (x, y), a Dataset or a DataLoader. Labels are class numbers from 0.
        method: A name such as "trades", a mapping such as {"name": "trades", "beta": 3}, or a
            Method.
        threat: What to train against; by default the method's own.
        mask: True where the inputs hold data. Nothing else is perturbed.
        axes: The inputs' axes after the first, such as "CT", for methods that need them.
        tokenizer: As for `evaluate`.
        settings: Any `train` key of a recipe, such as `epochs`, `batch_size` or `lr`.
    """
    errors = Errors()
    if isinstance(method, type) and issubclass(method, Method):
        method = method()
    if not isinstance(method, Method | str | Mapping):
        raise ToughenError(f"method must be a name, such as 'trades', or a Method, not {method!r}.")
    if not isinstance(method, Method):
        given = {"name": method} if isinstance(method, str) else dict(method)
        factory = find(given.pop("name", ""), METHODS, "method")
        given = validate(factory, given, "method.", errors, supplied=["threat"])
        errors.report()
        method = factory(**given)
    assert isinstance(method, Method)
    checked = validate(TrainConfig, {**method.preferred, **settings}, "", errors)
    errors.report()
    config = TrainConfig(**checked)
    for note in config.ignored(settings):
        warnings.warn(note, stacklevel=2)
    if threat is not None:
        require_threat(threat)
    threat = threat or method.threat
    if threat is None and method.defends:
        raise ToughenError("Say what to train against, as in fit(…, threat=LInf(0.1)).")
    with torch.inference_mode(False):
        learner, data = adopted(model, data, tokenizer)
        trainer = Trainer(learner, method, threat or LInf(0), config, seed, progress)
        outcome = trainer.run(as_samples(data, mask, axes))
    for caution in outcome.warnings:
        warnings.warn(caution.message, stacklevel=2)
    return model if trainer.design is None else trainer.model  # type: ignore[return-value]
