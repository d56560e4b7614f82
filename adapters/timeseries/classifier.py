"""A robust classifier for sktime's panels, pipelines and searches."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils import check_random_state
from sktime.classification.base import BaseClassifier

from toughen.core import (
    Evaluation,
    InMemory,
    LInf,
    Method,
    Samples,
    Threat,
    ToughenError,
    evaluate,
    fit,
    logits,
)

from .adapter import TimeSeries
from .defaults import suggestions
from .series import facts_of, padded


class RobustClassifier(BaseClassifier):
    """Trains a 1D ResNet or an LSTM to withstand small changes to its series.

    Parameters
    ----------
    method : str, mapping or Method, default "auto"
        As for `toughen.core.fit`.
    eps : float or list of float, optional
        The L∞ budget, in the data's units. By default a tenth of each channel's deviation.
    model : "resnet", "wide-kernel" or "lstm", default "resnet"
    model_params : mapping, optional
        The network's arguments, such as `widths`.
    epochs, batch_size : int, optional
        By default they follow the size of the data.
    train_params : mapping, optional
        Any other `train` keys of a recipe, such as `lr` or `balance`.
    random_state : int, RandomState or None, default 0

    Attributes
    ----------
    model_ : torch.nn.Module
    threat_ : Threat

    Examples
    --------
    >>> from sktime.datasets import load_unit_test
    >>> from toughen.adapters.timeseries import RobustClassifier
    >>> X, y = load_unit_test(split="train")
    >>> RobustClassifier(epochs=1).fit(X, y).predict(X).shape
    (20,)
    """

    _tags: ClassVar = {
        "authors": "toughen",
        "maintainers": "toughen",
        "X_inner_mtype": "df-list",
        "capability:multivariate": True,
        "capability:unequal_length": True,
        "capability:missing_values": True,
        "capability:predict_proba": True,
        "capability:categorical_in_X": False,
        "capability:random_state": True,
        "property:randomness": "derandomized",
    }

    def __init__(
        self,
        method: str | Mapping[str, Any] | Method = "auto",
        eps: float | Sequence[float] | None = None,
        model: str = "resnet",
        model_params: Mapping[str, Any] | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        train_params: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.method, self.eps, self.model, self.model_params = method, eps, model, model_params
        self.epochs, self.batch_size, self.train_params = epochs, batch_size, train_params
        self.random_state = random_state
        super().__init__()

    def attack(self, X: Any, y: Any, threat: Threat | None = None, **options: Any) -> Evaluation:
        """`toughen.core.evaluate` on a panel, by default under the threat of training."""
        self.check_is_fitted()
        if self.n_classes_ < 2:
            raise ToughenError("Training saw only one class, so there is no model to attack.")
        labels = np.asarray(y).ravel().tolist()
        if unseen := [label for label in labels if label not in self._class_dictionary]:
            raise ToughenError(f"y holds {unseen[0]!r}, which the training labels lack.")
        numbers = [self._class_dictionary[label] for label in labels]
        samples = self._samples(self._check_convert_X_for_predict(X), numbers)
        return evaluate(self.model_, samples, threat or self.threat_, **options)

    def _fit(self, X: Any, y: np.ndarray) -> Self:
        if self.model not in TimeSeries.models:
            raise ToughenError(f"model must be resnet, wide-kernel or lstm, not {self.model!r}.")
        samples = _padded(X, [self._class_dictionary[label] for label in y])
        facts = facts_of(samples) | {"classes": self.n_classes_}
        usual = suggestions(len(samples), facts, self.model)
        sizes = {"epochs": self.epochs, "batch_size": self.batch_size}
        training: dict[str, Any] = {**usual["train"], "eps_warmup": 0.3}
        if self.model != "wide-kernel":
            del training["augment"]
        training |= self.train_params or {}
        training |= {key: value for key, value in sizes.items() if value is not None}
        kind, arguments = TimeSeries.models[self.model], dict(self.model_params or {})
        arguments = usual["model"] | arguments if self.model == "resnet" else arguments
        keys = inspect.signature(kind).parameters.values()
        known = [key.name for key in keys if key.kind is key.KEYWORD_ONLY]
        if unknown := arguments.keys() - set(known):
            raise ToughenError(f"model_params has {min(unknown)}; choose from {', '.join(known)}.")
        seed = int(check_random_state(copy.deepcopy(self.random_state)).randint(2**31))
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            net = kind(**{k.name: facts[k.name] for k in keys if k.name in facts}, **arguments)
        self.channels_ = list(X[0].columns)
        self.threat_ = LInf(usual["threat"]["eps"] if self.eps is None else self.eps)
        method = copy.deepcopy(self.method)
        self.model_ = fit(net, samples, method=method, threat=self.threat_, seed=seed, **training)
        return self

    def _predict_proba(self, X: Any) -> np.ndarray:
        device, samples = next(self.model_.parameters()).device, self._samples(X, [0] * len(X))
        with torch.no_grad():
            scores = [logits(self.model_, batch.to(device)) for batch in samples.batches(256)]
        return torch.cat(scores).double().softmax(1).cpu().numpy()

    def _predict(self, X: Any) -> np.ndarray:
        return self.classes_[self._predict_proba(X).argmax(1)]

    def _samples(self, X: Any, y: Sequence[int]) -> Samples:
        given, own = list(X[0].columns), self.channels_
        if (len(X), len(given)) != (len(y), len(own)):
            raise ToughenError(
                f"X has {len(X)} series of {len(given)} channels, where {len(y)} series of "
                f"{len(own)} are expected."
            )
        X = [frame[own] for frame in X] if set(given) == set(own) else X
        return _padded(X, y)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Small settings, for sktime's estimator checks."""
        return [
            {"epochs": 1, "model_params": {"widths": [2]}},
            {"method": "standard", "epochs": 1, "model": "lstm", "model_params": {"width": 2}},
        ]


def _padded(X: Any, y: Sequence[int]) -> InMemory:
    return padded([frame.to_numpy(float).T for frame in X], y, lambda at: f"Series {at + 1} of X")[
        0
    ]
