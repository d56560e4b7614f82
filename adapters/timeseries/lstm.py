"""An LSTM for series shaped (N, channels, steps), with a mask (N, steps) for padding."""

from collections.abc import Sequence

from torch import Tensor, nn

from toughen.core import HiddenSequence, Standardise, ToughenError

from ..shared.networks.layers import blank, mean_over_steps


class LSTM(nn.Module):
    """A forward LSTM, whose states are averaged over each series' valid steps."""

    def __init__(
        self,
        channels: int,
        classes: int,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        *,
        width: int = 64,
        layers: int = 2,
    ) -> None:
        super().__init__()
        if width < 1 or layers < 1:
            raise ToughenError(f"width and layers must be 1 or more, not {width} and {layers}.")
        self.standardise = Standardise(mean, std)
        self.lstm = nn.LSTM(channels, width, layers, batch_first=True)
        self.hidden = HiddenSequence("TC")
        self.head = nn.Linear(width, classes)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        steps = None if mask is None else mask.bool().reshape(x.shape[0], -1)
        x = blank(self.standardise(x).transpose(1, 2), None if steps is None else steps[..., None])
        # Padding comes last, so no valid state has seen it.
        return self.head(mean_over_steps(self.hidden(self.lstm(x)[0], steps), steps))
