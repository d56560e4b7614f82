"""A view or a consistency term, added to any method."""

from functools import partial
from typing import Literal

from torch import Tensor, nn

from ..batch import Batch
from ..errors import ToughenError
from ..frequency.views import View
from ..frequency.weightings import BandWeights
from ..models.calling import in_step, logits
from ..models.hidden import Tap
from ..models.modes import statistics_held
from ..threats.base import Threat
from .adversarial import one_step
from .awp import AWP
from .base import Loss, Method, require_weight
from .consistency import (
    Distance,
    distance,
    in_proportion,
    require_angle,
    require_frequencies,
    spectral,
)
from .wrapper import MethodWrapper


class _Part(MethodWrapper):
    def __init__(self, method: Method) -> None:
        if isinstance(method, AWP):
            raise ToughenError(f"AWP must come last; write AWP({type(self).__name__}(method, …)).")
        super().__init__(method)

    def require_threat(self, threat: Threat | None, batch: Batch) -> None:
        if threat is not None and threat.attack_family == "discrete":
            raise ToughenError(
                "A view or a consistency term moves the inputs in small steps, which this threat "
                "doesn't allow. Leave out train.view and train.consistency."
            )
        super().require_threat(threat, batch)


class OnView(_Part):
    """The method's loss on a view of each batch. Tokens have become embeddings by then."""

    def __init__(self, method: Method, view: View) -> None:
        super().__init__(method)
        self.view = view

    def check(self, model: nn.Module, batch: Batch) -> None:
        super().check(model, self.viewed(batch, self.view))

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        return self.method.loss(model, self.viewed(batch, self.view))


class Consistency(_Part):
    """The method's loss + λ·D(x, adv(v)), where v is a view of x and adv is VFAT's single step.

    Args:
        term: D. "jsd", "kl" and "cosine" compare the outputs. "spectral" is FDCR's distance
            between the hidden sequences, scaled to the size of the outputs' KL.
        weight: λ.
        view: By default v is x itself.
        band: For "spectral", the frequencies that count, as shares of the Nyquist frequency.
        layer: For "spectral", as for `FDCR`; likewise `layer_axes`.
    """

    def __init__(
        self,
        method: Method,
        term: Distance | Literal["spectral"] = "jsd",
        *,
        weight: float = 3.0,
        view: View | None = None,
        band: tuple[float, float] | None = None,
        layer: str | None = None,
        layer_axes: str | None = None,
    ) -> None:
        super().__init__(method)
        if term != "spectral" and (band or layer or layer_axes):
            raise ToughenError(f"band and layer are for the term spectral; {term} reads outputs.")
        self.term, self.weight, self.view = term, require_weight("weight", weight), view
        self.weights, self.tap = BandWeights(*band) if band else None, Tap(layer, layer_axes)
        self.attack = one_step(1.25)
        self.defends, self.single_step = True, method.single_step or not method.defends

    def check(self, model: nn.Module, batch: Batch) -> None:
        super().check(model, batch)
        require_angle(self.term, model, self._seen(batch))
        if self.term == "spectral":
            require_frequencies(self.weights, self.tap(model, batch)[1])

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        loss, metrics = self.method.loss(model, batch)
        attacked = self.perturb(model, self._seen(batch), self.attack)
        with statistics_held(model):
            drift = self._drift(model, [batch, attacked])
        return Loss(loss + self.weight * drift, metrics | {self.term: drift.detach()})

    def _seen(self, batch: Batch) -> Batch:
        return batch if self.view is None else self.viewed(batch, self.view)

    def _drift(self, model: nn.Module, pair: list[Batch]) -> Tensor:
        task = pair[0].task
        if self.term != "spectral":
            (clean,), (moved,) = in_step(model, pair, lambda batch: (logits(model, batch),))
            return distance(self.term, task)(clean, moved).mean()
        (clean, hidden), (moved, drifted) = in_step(model, pair, partial(self.tap, model))
        drift = spectral(hidden, drifted, self.weights).mean()
        return in_proportion(drift, hidden, task.divergence(clean, moved).mean())
