"""State that a method keeps for each training sample."""

import torch
from torch import Tensor, distributed, nn

from ..arguments import Checked
from ..attacks.base import require_positive
from ..batch import SPACE, Batch, per_sample
from ..errors import ToughenError
from ..threats.base import Threat
from .base import Method, Stage


class Memory(Checked, nn.Module):
    """A tensor for each sample, by its index, in bfloat16. One that was never written is zero.

    It is checkpointed, but it is no buffer: those are overwritten with the first process's.

    Args:
        side: For values shaped as the inputs: the most pixels to keep along each of H and W.
            These are kept as they lie before the batch's crop or flip, its `affine`.
    """

    def __init__(self, side: int | None = None) -> None:
        super().__init__()
        self.side, self.samples = side, 0
        self.values, self.written = torch.zeros(0), torch.zeros(0)

    def read(self, batch: Batch, like: Tensor) -> Tensor:
        """The batch's values, shaped as `like`."""
        values = self._held(batch, like)[batch.index].to(like.dtype)
        if not self._is_planar(batch):
            return values
        return _warped(values, _affine(batch), like.shape[-2:])

    def write(self, batch: Batch, values: Tensor) -> None:
        """A value that isn't finite, or a pixel that the crop left out, stays as it was."""
        held = self._held(batch, values)
        old, new = held[batch.index].to(values.dtype), values.detach()
        if self._is_planar(batch):
            back = _inverse(_affine(batch))
            covered = _warped(torch.ones_like(new), back, old.shape[-2:], "zeros")
            new = torch.where(covered > 0.5, _warped(new, back, old.shape[-2:]), old)
        assert batch.index is not None
        # A sample that is drawn twice keeps its first value; two writes to one row would race.
        first = (batch.index[:, None] == batch.index).int().argmax(1)
        held[batch.index] = torch.where(new.isfinite(), new, old)[first].to(held.dtype)
        self.written.index_fill_(0, batch.index, 1)

    def forget(self) -> None:
        self.values.zero_()

    def share(self) -> None:
        """Give each process what the others wrote since the last time."""
        if distributed.is_initialized() and distributed.get_world_size() > 1:
            shape = torch.tensor(self.values.shape, device=self.values.device)
            distributed.all_reduce(shape, distributed.ReduceOp.MAX)
            self._grow(shape.tolist())
            total = self.values * per_sample(self.written > 0, self.values)
            distributed.all_reduce(total)
            distributed.all_reduce(self.written)
            writers = per_sample(self.written, total).to(total.dtype)
            self.values = torch.where(writers > 0, total / writers, self.values)
        self.written.zero_()

    def get_extra_state(self) -> Tensor:
        return self.values

    def set_extra_state(self, state: Tensor) -> None:
        self.values, self.written = state, torch.zeros(len(state))

    def _is_planar(self, batch: Batch) -> bool:
        flat = sum(letter in SPACE for letter in (batch.axes or "")[-2:]) == 2
        return self.side is not None and (flat or "affine" in batch.augmentation)

    def _held(self, batch: Batch, like: Tensor) -> Tensor:
        """A view of all samples' values, as far as this batch's shape reaches."""
        if batch.index is None:
            raise ToughenError(
                "This method keeps state for each sample, so it needs each one's position in the "
                "data; pass Batch(x, y, index=positions)."
            )
        shape = list(like.shape[1:])
        if self.side is not None and self._is_planar(batch):
            shape[-2:] = (min(size, self.side) for size in shape[-2:])
        if not len(self.values):
            self.values = like.new_zeros(0, *shape, dtype=torch.bfloat16)
        self.values, self.written = self.values.to(like.device), self.written.to(like.device)
        # Outside the training loop the number of samples isn't known, and finding it has to wait.
        self._grow([self.samples or int(batch.index.max()) + 1, *shape])
        return self.values[(slice(None), *map(slice, shape))]

    def _grow(self, shape: list[int]) -> None:
        gaps = [max(0, new - old) for new, old in zip(shape, self.values.shape, strict=True)]
        if any(gaps):
            self.values = nn.functional.pad(self.values, [n for g in gaps[::-1] for n in (0, g)])
            self.written = nn.functional.pad(self.written, (0, gaps[0]))


class WarmStart(Method):
    """Each sample starts from where its last epoch left it, and afresh every few epochs."""

    single_step = True

    def __init__(self, threat: Threat | None, reset: int, side: int) -> None:
        super().__init__(threat)
        require_positive(reset=reset, side=side)
        self.reset, self.starts = reset, Memory(side)

    def resets(self, stage: Stage) -> bool:
        return stage.epoch % self.reset == 1 % self.reset


def recalled(stored: Tensor, fresh: Tensor) -> Tensor:
    """What was stored, or `fresh` for the samples that have nothing."""
    return torch.where(per_sample(stored.flatten(1).any(1), stored), stored, fresh)


def _affine(batch: Batch) -> Tensor:
    same = torch.eye(2, 3, device=batch.x.device).expand(len(batch), 2, 3)
    return batch.augmentation.get("affine", same).float()


def _inverse(affine: Tensor) -> Tensor:
    with torch.autocast(affine.device.type, enabled=False):
        linear = torch.linalg.inv_ex(affine[..., :2]).inverse
        return torch.cat([linear, -linear @ affine[..., 2:]], 2)


def _warped(x: Tensor, affine: Tensor, size: torch.Size, padding: str = "border") -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        grid = nn.functional.affine_grid(affine.to(x.dtype), [len(x), 1, *size], False)
        planes = x.reshape(len(x), -1, *x.shape[-2:])
        warped = nn.functional.grid_sample(planes, grid, padding_mode=padding, align_corners=False)
    return warped.reshape(*x.shape[:-2], *size)
