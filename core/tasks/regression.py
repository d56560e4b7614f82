"""Regression, and forecasts as one kind of it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from ..batch import Batch
from ..errors import ToughenError, require_choice
from ..task import Task
from .shapes import like_targets

Direction = Literal["both", "over", "under"]
SIGNS = {"both": (1, -1), "over": (1,), "under": (-1,)}
# An output that isn't a number counts as an error of this size.
ENORMOUS = 1e18
# In standard deviations, for targets that a trivial answer gets exactly.
LEAST_TOLERANCE = 0.01
MOST_WINDOWS = 512
MOST_STRATA, FEWEST_IN_A_STRATUM = 5, 25


class Regression(Task):
    """Targets are numbers shaped (N,), (N, outputs) or (N, outputs, …).

    The loss is the mean squared error, with each output in units of its targets' deviation.

    Args:
        tolerance: A sample holds if no error is larger; a number, or one for each output. By
            default half of each output's standard deviation, or less if the mean would then hold
            on over half of the samples.
        direction: "over" counts only overestimates as failures, and attacks toward them alone.
            "under" is its opposite.
    """

    higher_is_better = frozenset()
    baseline_title, merit_title = "the mean", "R²"
    usual_tolerance: ClassVar[float] = 0.5
    channels_last: bool | None = None
    mean: list[float] | None = None
    scale: list[float] | None = None

    def __init__(
        self, tolerance: float | Sequence[float] | None = None, *, direction: Direction = "both"
    ) -> None:
        require_choice("direction", direction, *SIGNS)
        self.tolerance, self.direction = None if tolerance is None else _sizes(tolerance), direction

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self._scaled(outputs - y).square().mean((1, 2))

    def margins(self, outputs: Tensor, y: Tensor) -> Tensor:
        errors = self._by_output(outputs - y)
        allowed = self._allowed(errors)
        return torch.cat([(s * errors - allowed).flatten(1) for s in SIGNS[self.direction]], 1)

    def targets(self, y: Tensor) -> Tensor:
        if y.is_complex() or not (y := y.float()).isfinite().all():
            raise ToughenError(
                "Some targets are NaN, infinite or complex; leave those samples out, as with "
                "y.isfinite()."
            )
        return y

    def read(self, outputs: Tensor, batch: Batch) -> Tensor:
        return like_targets(outputs, batch.y)

    def aims(self, outputs: Tensor, y: Tensor) -> Tensor:
        """One output's worst error is its highest or its lowest. Several can also pull apart."""
        errors = (outputs - y).reshape(len(y), -1)
        aims = [sign * errors.mean(1) for sign in SIGNS[self.direction]]
        if errors.shape[1] > 1 and self.direction == "both":
            aims.append(errors.square().mean(1).add(1e-30).sqrt())
        return torch.stack(aims, 1)

    def harm(self, outputs: Tensor, y: Tensor) -> Tensor:
        errors = self._errors(outputs, y).flatten(1)
        if self.direction == "both":
            return errors.square().mean(1)
        return SIGNS[self.direction][0] * errors.mean(1)

    def measures(self, outputs: Tensor, y: Tensor) -> dict[str, Tensor]:
        errors = self._errors(outputs, y)
        return {"mse": errors.square().mean(2), "mae": errors.abs().mean(2), "bias": errors.mean(2)}

    def figures(self, means: Mapping[str, Tensor]) -> dict[str, Tensor]:
        found = super().figures(means)
        return {"rmse": found.pop("mse").sqrt(), **found}

    def merit(self, outputs: Tensor, y: Tensor) -> float:
        return float((1 - self.loss(outputs, y).mean()).nan_to_num(0).clamp_min(0))

    def divergence(self, first: Tensor, second: Tensor) -> Tensor:
        """Half the loss between them: the KL divergence of two Gaussians as wide as the targets."""
        return self.loss(first, second) / 2

    def limits(self, y: Tensor) -> tuple[Tensor, Tensor]:
        allowed = self._like(self._allowed(own := self._by_output(y)).expand_as(own), y)
        below, above = (allowed if s in SIGNS[self.direction] else torch.inf for s in (-1, 1))
        return y - below, y + above

    def baseline(self, batch: Batch) -> Tensor | None:
        return None if self.mean is None else self._constant(self.mean, batch.y)

    def constant_answers(self, y: Tensor) -> dict[str, Tensor]:
        return {"the mean": self._constant(self.mean or self.defaults(y)["mean"], y)}

    def strata(self, y: Tensor) -> Tensor:
        """Ranges of the mean target that hold equally many samples."""
        count = max(1, min(MOST_STRATA, len(y) // FEWEST_IN_A_STRATUM))
        ranks = y.reshape(len(y), y.shape[1:].numel()).mean(1).argsort(stable=True).argsort()
        return ranks * count // max(1, len(y))

    def defaults(self, y: Tensor) -> dict[str, Any]:
        spread, mean = torch.std_mean(self._by_output(y).double(), (0, 2), correction=0)
        scale = [value or 1.0 for value in spread.tolist()]
        tolerance = self._tolerance(scale, [self._by_output(y).double() - mean[:, None]])
        return {"mean": mean.tolist(), "scale": scale, "tolerance": tolerance}

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "tolerance": self.tolerance, "direction": self.direction}

    def _by_output(self, values: Tensor) -> Tensor:
        """Shaped (N, outputs, the values of each)."""
        values = values.movedim(-1, 1) if self.channels_last and values.ndim > 2 else values
        outputs = values.shape[1] if values.ndim > 1 else 1
        return values.reshape(len(values), outputs, values.shape[2:].numel())

    def _like(self, values: Tensor, y: Tensor) -> Tensor:
        """The inverse of `_by_output`."""
        return (values.transpose(1, 2) if self.channels_last else values).reshape(y.shape)

    def _constant(self, values: list[float], y: Tensor) -> Tensor:
        """Each output's value, for every sample and step."""
        return self._like(y.new_tensor(values)[:, None].expand_as(self._by_output(y)), y)

    def _tolerance(self, scale: list[float], trivial: Iterable[Tensor]) -> float | list[float]:
        """The usual one, narrowed until none of these errors holds on over half of the samples."""
        spread = torch.tensor(scale, dtype=torch.float64)
        share = self.usual_tolerance
        for errors in trivial:
            worst = (errors.cpu().abs().amax(2) / spread).amax(1)
            # A little less, so that rounding to two digits can't lift it past the median.
            share = min(share, max(0.95 * float(worst.median()), LEAST_TOLERANCE))
        return _sizes([float(f"{share * value:.2g}") for value in scale])

    def _errors(self, outputs: Tensor, y: Tensor) -> Tensor:
        worst = ENORMOUS * SIGNS[self.direction][0]
        return self._by_output((outputs.double() - y).nan_to_num(worst, ENORMOUS, -ENORMOUS))

    def _scaled(self, errors: Tensor) -> Tensor:
        errors = self._by_output(errors)
        return errors if self.scale is None else errors / errors.new_tensor(self.scale)[:, None]

    def _allowed(self, errors: Tensor) -> Tensor:
        if self.tolerance is None:
            raise ToughenError(
                "No tolerance follows from a stream, or from data without targets. Give the error "
                "that is still acceptable, as in Regression(tolerance=5) or task.tolerance=5."
            )
        allowed = errors.new_tensor(self.tolerance).view(-1, 1)
        if len(allowed) not in (1, errors.shape[1]):
            raise ToughenError(
                f"tolerance lists {len(allowed)} numbers for {errors.shape[1]} outputs; give one "
                "number, or one for each."
            )
        return allowed


class Forecast(Regression):
    """Regression of the steps that follow a window. Targets are shaped (N, channels, horizon).

    Args:
        tolerance: It holds for every step. By default it is two standard deviations, or less if a
            trivial forecast would then hold on over half of the windows.
        season: The baseline repeats so many of the window's last steps; by default one.
        channels: The inputs' channels that are forecast, from 0; by default all.
        channels_last: Whether targets and outputs are shaped (N, horizon, channels) instead. It
            must be given if the inputs' channels come last, and the targets' may.
    """

    usual_tolerance = 2.0

    def __init__(
        self,
        tolerance: float | Sequence[float] | None = None,
        *,
        direction: Direction = "both",
        season: int | None = None,
        channels: Sequence[int] | None = None,
        channels_last: bool | None = None,
    ) -> None:
        super().__init__(tolerance, direction=direction)
        if season is not None and season < 1:
            raise ToughenError(f"season counts steps, so it must be 1 or more, not {season}.")
        self.season, self.channels, self.channels_last = season, channels, channels_last

    @property
    def baseline_title(self) -> str:  # type: ignore[override]
        return _repeating(self.season or 1)

    def describe(self) -> dict[str, Any]:
        channels = None if self.channels is None else list(self.channels)
        return super().describe() | {"season": self.season, "channels": channels}

    def read(self, outputs: Tensor, batch: Batch) -> Tensor:
        is_open = self.channels_last is None and (batch.axes or "").startswith("T")
        if is_open and batch.y.shape[2:] == self._window(batch).shape[1:2] != (1,):
            raise ToughenError(
                f"The inputs have their channels last, and targets shaped {tuple(batch.y.shape)} "
                "may too. If so, pass Forecast(channels_last=True). If the targets and the outputs "
                "have their channels first, pass channels_last=False."
            )
        return super().read(outputs, batch)

    def baseline(self, batch: Batch) -> Tensor:
        return self._repeated(batch, self.season or 1)

    def trivial_answers(self, batch: Batch) -> dict[str, Tensor]:
        found = {_repeating(n): self._repeated(batch, n) for n in (1, self.season or 1)}
        level = self._window(batch).mean(2, keepdim=True)
        horizon = batch.y[0].numel() // level.shape[1]
        found["the window's mean"] = self._like(level.expand(-1, -1, horizon), batch.y)
        return found

    def defaults_from_inputs(self, read: Callable[[Tensor], Batch], n: int) -> dict[str, Any]:
        batch = read(torch.linspace(0, n - 1, min(n, MOST_WINDOWS)).long())
        try:
            answers = (self.trivial_answers(batch) | self.constant_answers(batch.y)).values()
        except ToughenError:  # The axes may be named only later. If not, the evaluation says so.
            return {}
        errors = [self._by_output(answer.double() - batch.y) for answer in answers]
        return {"tolerance": self._tolerance(self.scale, errors)} if self.scale else {}

    def _window(self, batch: Batch) -> Tensor:
        """The channels that are forecast, shaped (N, channels, steps)."""
        time = batch.x.ndim - 1 if batch.axes is None else batch.dim("T", "A forecast")
        window = batch.x.movedim(time, -1).reshape(len(batch), -1, batch.x.shape[time])
        return window if self.channels is None else window[:, list(self.channels)]

    def _repeated(self, batch: Batch, season: int) -> Tensor:
        window, is_last = self._window(batch), self.channels_last and batch.y.ndim > 2
        horizon = batch.y.shape[1 if is_last else -1] if batch.y.ndim > 1 else 1
        if season > window.shape[2] or window.shape[1] * horizon != batch.y[0].numel():
            raise ToughenError(
                f"The last {season} steps of inputs shaped {tuple(batch.x.shape[1:])} don't give "
                f"targets shaped {tuple(batch.y.shape[1:])}. Check the task's season and channels, "
                "or use Regression."
            )
        steps = torch.arange(horizon, device=window.device) % season - season
        return self._like(window[..., steps], batch.y)


def _repeating(season: int) -> str:
    return f"repeating the last {f'{season} steps' if season > 1 else 'step'}"


def _sizes(given: Any) -> float | list[float]:
    values = torch.as_tensor(given, dtype=torch.float64).flatten().tolist()
    if not values or not all(0 < value < math.inf for value in values):
        raise ToughenError(f"tolerance must be above 0, in the targets' own units, not {given}.")
    return values[0] if len(values) == 1 else values
