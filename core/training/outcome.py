"""How training ends: which weights are kept, and what is worth a warning."""

from dataclasses import dataclass

from torch import nn

from ..errors import ToughenError
from ..warnings import Caution
from .anchor import CleanLimit
from .ema import snapshot
from .feasibility import CODE
from .state import TrainState
from .validation import Epoch, best, choose


@dataclass(frozen=True)
class TrainResult:
    """`learnable` is the level of a smaller budget, if this one was too large."""

    history: list[Epoch]
    kept_epoch: int
    warnings: list[Caution]
    precision: str
    learnable: float | None = None


def conclude(
    model: nn.Module,
    state: TrainState,
    defends: bool,
    keep: str,
    bf16: bool,
    limit: CleanLimit | None = None,
) -> TrainResult:
    """Leave the model in eval mode with the chosen weights."""
    history = state.history
    if not any("loss" in epoch for epoch in history):
        raise diverged("at every step")
    kept, cautions = choose(history, defends, keep)
    if too_large := state.too_large:
        cautions.append(Caution(CODE, too_large.message))
    if limit and history[-1]["validation"]["over_limit"]:
        kept, caution = _within(limit, state, defends)
        cautions.append(caution)
    elif kept != history[-1]["epoch"]:
        model.load_state_dict(state.best)
    elif state.average:
        model.load_state_dict(state.average.state)
    if skipped := sum(epoch["skipped"] for epoch in history):
        message = f"{skipped} steps were skipped because their loss or gradient wasn't finite."
        cautions.append(Caution("skipped-steps", message))
    if pieces := history[-1].get("pieces"):
        message = (
            f"Batches didn't fit in memory, and ran in {pieces} pieces. BatchNorm then sees "
            "fewer samples at a time."
        )
        cautions.append(Caution("batches-split", message))
    model.eval()
    learnable = too_large.level if too_large else None
    return TrainResult(history, kept, cautions, "bf16" if bf16 else "float32", learnable)


def _within(limit: CleanLimit, state: TrainState, defends: bool) -> tuple[int, Caution]:
    """Move back from the last weights, toward the best that lost little enough."""
    last, top = state.history[-1], best(state.history, defends)
    start = top["epoch"] if top and not top["validation"]["over_limit"] else 0
    weights = state.average.state if state.average else snapshot(limit.model)
    share = limit.enforce(weights, state.best if start else None)
    goal = f"those of epoch {start}" if start else "the original's"
    message = (
        f"The last weights had lost {100 * last['validation']['clean_drop']:.1f} points on the "
        f"validation split, over train.max_clean_drop, and were moved {1 - share:.0%} of the way "
        f"back to {goal}. If the original had learnt those samples by heart, that loss is "
        "overstated; give the data a validation split that it never saw."
    )
    return last["epoch"] if share else start, Caution("clean-limit", message)


def diverged(when: str) -> ToughenError:
    return ToughenError(
        f"Training stopped: the loss or its gradient wasn't finite {when}. Any checkpoint of an "
        "earlier epoch is intact. Try a lower train.lr, train.clip=1 or train.precision=float32."
    )
