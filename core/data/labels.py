"""Reads labels that are class numbers, class names, or a probability for each class."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset

from ..errors import ToughenError, did_you_mean, listing
from .arrays import as_tensor, is_frame
from .classes import ClassNames
from .parts import LABELS


@dataclass
class Labels:
    """The labels of one data set, a batch at a time.

    Attributes:
        names: The model's classes, if it names them.
        numbers_are_names: Whether a label such as −1 or 2 is looked up among those. It turns false
            for good on labels that aren't among them, and so must be class numbers.
        renumbered: The model's number for each of the data's, if the data names its own otherwise.
    """

    names: Sequence[str] | None = None
    numbers_are_names: bool = False
    renumbered: Sequence[int] | None = None
    _looked_up_any: bool = False

    def __call__(self, given: Any) -> tuple[Tensor, Tensor | None]:
        """The class numbers and, unless each sample is all of one class, the probabilities."""
        if (words := _words(given)) is not None:
            return torch.tensor([self._number(word) for word in words], dtype=torch.long), None
        y = as_tensor(given, "The labels")
        if y.ndim == 2 and y.shape[1] == 1:
            y = y[:, 0]
        if y.ndim != 1:
            return _likeliest(y)
        if self.renumbered is not None:
            return torch.tensor(self.renumbered, device=y.device)[_class_numbers(y)], None
        return _class_numbers(self._looked_up(y) if self.numbers_are_names else y), None

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        """Each class by its value, if that is a number, and by each label that has matched it."""
        found: dict[Any, int] = {}
        for number, name in enumerate(self.names or ()):
            with suppress(ValueError):
                found[float({"True": 1, "False": 0}.get(name, name))] = number
        return found

    def _number(self, word: str) -> int:
        if word not in self._numbers:
            self._numbers.update(ClassNames(self.names or ()).named([word]))
        if word in self._numbers:
            return self._numbers[word]
        if word.isdecimal() and not any(name.isdecimal() for name in self.names or ()):
            return int(word)
        if not self.names:
            raise ToughenError(
                f"A label is {word!r}, but the model doesn't name its classes. List them in the "
                "order of its outputs, as in model.class_names = [...], or give class numbers."
            )
        raise ToughenError(
            f"A label is {word!r}, but the model's classes are {listing(self.names)}."
            f"{did_you_mean(word, self.names)} Rename the label, or set the model's class_names."
        )

    def _looked_up(self, y: Tensor) -> Tensor:
        values = y.tolist()
        unknown = [value for value in values if value not in self._numbers]
        if not unknown:
            numbers = torch.tensor([self._numbers[v] for v in values], device=y.device).long()
            self._looked_up_any |= bool((numbers != y).any())
            return numbers
        if self._looked_up_any or not set(values) <= set(range(len(self.names or ()))):
            raise ToughenError(
                f"A label is {unknown[0]}, but the model's classes are "
                f"{listing(self.names or ())}; give labels from among those."
            )
        self.numbers_are_names = False
        return y


def renumbering(data: Any, names: Sequence[str]) -> list[int] | None:
    """The model's number for each class of a data set that names its own in another order.

    Such are a `datasets.Dataset` with a ClassLabel, and torchvision's with their `classes`.
    """
    while isinstance(data, DataLoader | Subset):
        data = data.dataset
    features = getattr(data, "features", None)
    columns: list[Any] = []
    if isinstance(features, Mapping):
        columns = [features.get(key) for key in LABELS]
    own = next((column.names for column in columns if hasattr(column, "names")), None)
    if hasattr(data, "class_to_idx") and getattr(data, "target_transform", None) is None:
        own = sorted(data.class_to_idx, key=data.class_to_idx.get)
    own = [str(name) for name in own or ()]
    found = ClassNames(names).named(own)
    numbers = [found[name] for name in own if name in found]
    if len(numbers) < len(own) or numbers == list(range(len(own))):
        return None
    warnings.warn(
        f"The data numbers its classes as {listing(own)}, and the model as {listing(names)}. The "
        "labels are renumbered to the model's order.",
        stacklevel=1,
    )
    return numbers


def in_order_of(names: Sequence[str] | None, data: Any) -> Any:
    """(x, y) with a data frame's columns of targets in the order of the outputs that they name."""
    if not (names and isinstance(data, tuple | list) and len(data) > 1 and is_frame(data[1])):
        return data
    columns = [str(column) for column in data[1].columns]
    found = ClassNames(names).named(columns)
    if len(set(found.values())) < len(columns):
        return data
    order = sorted(range(len(columns)), key=lambda at: found[columns[at]])
    return (data[0], data[1].iloc[:, order], *data[2:])


def _words(given: Any) -> list[str] | None:
    if isinstance(given, Tensor):
        return None
    values = given if isinstance(given, list | tuple) else np.asarray(given)
    if isinstance(values, np.ndarray):
        values = values.ravel().tolist() if values.dtype.kind in "OUT" else []
    return list(map(str, values)) if any(isinstance(value, str) for value in values) else None


def _likeliest(y: Tensor) -> tuple[Tensor, Tensor | None]:
    shares = y.float()
    if y.ndim != 2 or (shares < 0).any() or not ((shares.sum(1) - 1).abs() < 0.02).all():
        raise ToughenError(
            f"Labels are shaped {tuple(y.shape)}; give one class number per sample, or a row of "
            "probabilities that add up to 1. For several labels a sample, pass task=MultiLabel(), "
            "and for numeric targets task=Regression()."
        )
    return shares.argmax(1), None if (shares.amax(1) == 1).all() else shares


def _class_numbers(y: Tensor) -> Tensor:
    numbers = y.long()
    wrong = (numbers != y) | (numbers < 0)
    if wrong.any():
        raise ToughenError(
            f"Labels must be class numbers from 0 up, but one is {y[wrong][0].item()}; "
            "renumber them, for example with y.unique(return_inverse=True). Soft labels need a "
            "column for each class, and numeric targets task=Regression()."
        )
    return numbers
