"""Ties the metrics of a `fit` to its model, without storing anything in the model."""

import copy
import weakref
from collections.abc import Sequence
from typing import Any

from torch import nn

from ..arguments import checked
from ..errors import ToughenError
from .validation import Epoch


class _History(weakref.ref):
    """It is found among the model's weak references, which no copy or pickle takes along."""

    epochs: Sequence[Epoch] = ()


def _history(model: nn.Module) -> _History | None:
    return next((ref for ref in weakref.getweakrefs(model) if isinstance(ref, _History)), None)


def record_history(model: nn.Module, epochs: Sequence[Epoch]) -> None:
    if (history := _history(model)) is None:
        history = _History(model)
        weakref.finalize(model, id, history)  # Keeps the history for as long as the model lives.
    history.epochs = epochs


@checked
def history_of(model: nn.Module) -> list[dict[str, Any]]:
    """The metrics of each epoch of the model's latest `fit`, even if that was interrupted.

    They are those of a run's `metrics.jsonl`, and `kept` marks the epoch whose weights it has.
    """
    if (history := _history(model)) is None:
        raise ToughenError(
            "This model hasn't been through fit in this process; pass the one that fit returned, "
            "not a copy. A run's history is in its metrics.jsonl."
        )
    return copy.deepcopy(list(history.epochs))
