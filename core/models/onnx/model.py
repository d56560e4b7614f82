"""An ONNX file as a module: onnxruntime gives its answers, and torch their gradients."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import ToughenError
from ...runtime.patching import changed
from ..black_box import label_name
from ..endpoints import as_array
from .batching import Batching
from .declared import model_of
from .network import Network
from .operators.base import Unsupported
from .ports import Feed
from .session import Onnx, as_table
from .steps import untraced
from .tokens import TokenTable

CHECKED = 3
# How far two forms' outputs may differ, for their size. Rounding to 8 or 16 bits needs more room.
TOLERANCE, ROUNDED_TOLERANCE = 1e-3, 0.5
# onnxruntime would go on answering with the file's weights.
UNTRAINABLE = (
    "An ONNX model can't be trained in place. `toughen harden` writes a new file with trained "
    "weights."
)


class NoTorchForm(ToughenError):
    """The file can't be run in torch, for this `reason`."""

    def __init__(self, reason: object) -> None:
        super().__init__(
            f"The ONNX model has no gradients, because {reason}. Attack it by "
            "queries: set model.queries=10000 or, in Python, pass open_model(…, queries=10_000)."
        )
        self.reason = reason


class OnnxModel(nn.Module):
    """Runs in onnxruntime, unless a gradient or a graph is wanted or it is `in_torch`.

    Before its first pass in torch, it checks that form against onnxruntime on the samples given.

    Attributes:
        network: The torch form, whose parameters are the file's weights.
        table: The embeddings of a model that takes tokens.
        way: How `Batching` runs a batch, once the check has found out.
    """

    labels_are_names = True

    def __init__(self, judge: Onnx, class_names: Sequence[Any] | None = None) -> None:
        super().__init__()
        if (model := model_of(judge.inner, weights=True)) is None:
            raise Unsupported("the session's file is unknown")
        ports, names = judge.ports, class_names or judge.names
        self.table = TokenTable(model, ports.first) if ports.whole else None
        given = [*ports.types, *([self.table.output] if self.table else [])]
        self.network = Network(model, given, [str(judge.declared.scores)])
        self.judge, self.batching = judge, Batching(self.network, ports.batch or 1)
        self.class_names = list(map(label_name, names)) if names else None
        self.trained_task, self.in_torch = judge.task, False
        self.way: str | None = None
        if self.network.quantises_batch:
            judge.size = judge.size or 1
        self.eval()

    @property
    def embed(self) -> Callable[[Tensor], Tensor] | None:
        return self.table and self.table.forward

    @property
    def rounds(self) -> bool:
        """Whether the file rounds to fewer bits than float32 has, as the torch form doesn't."""
        return self.network.rounds or self.judge.ports.rounds

    def forward(self, x: Tensor, mask: Tensor | None = None, **extras: Tensor) -> Tensor:
        for name in extras:
            if not self.judge.takes(name):
                raise TypeError(f"unexpected keyword argument '{name}'")
        extras = extras if mask is None else {"mask": mask, **extras}
        if self.training and torch.is_grad_enabled() and not self.network.learns:
            raise ToughenError(UNTRAINABLE)
        if torch.compiler.is_exporting():
            return _squeezed(self._traced(x, extras))
        if not (self.in_torch or (x.requires_grad and torch.is_grad_enabled())):
            return _squeezed(self._judged(x, extras).to(x.device))
        try:
            if self.way is None:
                with untraced(), torch.inference_mode(False), torch.no_grad():
                    self.way = self._checked(x, extras)
            found = _squeezed(self.batching.run(self.way, self._feed(x, extras)[0]))
        except Unsupported as error:
            raise NoTorchForm(error) from error
        is_judged = self.rounds and found.ndim == 2 and not self.network.learns
        return self._overruled(found, x, extras) if is_judged else found

    def _overruled(self, scores: Tensor, x: Tensor, extras: Feed) -> Tensor:
        """Where rounding changes the top class, the file's own is put just ahead.

        So a search sees every step at which the file errs, and goes on where it doesn't.
        """
        with untraced():
            decided, ours = as_array(self._judged(x, extras).flatten(1).argmax(1)), as_array(scores)
        shift = _put_ahead(ours, decided) - ours
        return scores + torch.from_numpy(shift).to(scores.device) if shift.any() else scores

    def _feed(self, x: Tensor, extras: Feed) -> tuple[Feed, bool]:
        """The inputs of the torch form, and whether the file's own inputs say as much."""
        if self.table is None:
            return self.judge.ports.feed(x, extras), True
        x = x if x.is_floating_point() else self.table(x)
        with untraced():
            ids, exact = self.table.ids_of(x)
        feed = self.judge.ports.feed(ids, extras)
        shape = (*feed[self.judge.ports.first].shape, x.shape[-1])
        return {self.table.output: x.reshape(shape), **feed}, exact

    def _judged(self, x: Tensor, extras: Feed) -> Tensor:
        feed, exact = self._feed(x, extras)
        arrays, session = self.judge.ports.arrays(feed), None
        if self.table is not None:
            embeddings, rest = arrays.pop(self.table.output), self.table.remainder
            if not exact:
                arrays[self.table.output], session = embeddings.astype(rest.type), rest.session
        try:
            scores, labels = self.judge.run(arrays, session)
        except Exception as error:  # The runtime has a class of its own for each cause.
            raise RuntimeError(f"onnxruntime failed: {error}") from error
        scores = as_table(scores)
        scores = scores.astype(np.promote_types(scores.dtype, np.float32))
        if labels is not None:  # Saturated scores may tie where the file's own decision doesn't.
            columns = {name: at for at, name in enumerate(self.judge.names or ())}
            decided = [columns.get(label, label) for label in labels.ravel().tolist()]
            scores = _put_ahead(scores.reshape(len(x), -1), np.array(decided))
        return torch.from_numpy(scores)

    def _traced(self, x: Tensor, extras: Feed) -> Tensor:
        if self.rounds or self.table is not None:
            raise ToughenError(
                "An ONNX model that takes tokens, is quantised or runs in half precision has no "
                "exact graph in torch, so it can't be bounded or exported. Attack it with the "
                "suite fast."
            )
        return self.batching.run(self.way or "looped", self._feed(x, extras)[0])

    def _few(self, x: Tensor, extras: Feed) -> tuple[Tensor, Feed]:
        """Samples for the check, in another number than the file declares."""
        count = CHECKED + 2 if self.batching.unit == CHECKED else CHECKED
        rows = torch.arange(count, device=x.device) % len(x)
        few = (self.table(x) if self.table and not x.is_floating_point() else x).detach()[rows]
        for at in range(len(x), count):  # Copies would hide a graph that mixes its samples.
            if self.table is None:
                few[at] = few[at].roll(at, -1)
            else:
                few[at, 0] = self.table(rows.new_tensor([self.table.size // 2 - at]))[0]
        return few, {name: value[rows] for name, value in extras.items()}

    def _checked(self, x: Tensor, extras: Feed) -> str:
        """The quickest way to run a batch that gives each sample onnxruntime's answer."""
        few, extras = self._few(x, extras)
        with changed([(self.judge, "size", self.batching.unit)]):
            expected = self._judged(few, extras)
        if _errors(self._judged(few, extras), expected).max() > TOLERANCE:
            self.judge.size = 1
        with torch.enable_grad():
            feed = self._feed(few.requires_grad_(), extras)[0]
            alone = self.batching.looped(feed)
        if not alone.requires_grad:
            raise Unsupported("only discrete steps lead from its input to its output")
        errors = _errors(alone, expected)
        if np.median(errors) > ROUNDED_TOLERANCE if self.rounds else errors.max() > TOLERANCE:
            raise Unsupported("its outputs in torch differ from onnxruntime's on these samples")
        for way in Batching.WAYS:
            with suppress(Unsupported, RuntimeError, ValueError):
                if _errors(getattr(self.batching, way)(feed), alone).max() <= TOLERANCE / 10:
                    return way
        return "looped"


def _put_ahead(scores: np.ndarray, decided: np.ndarray) -> np.ndarray:
    """With these columns raised just above the others. Probabilities still add up to 1."""
    rows, lifted = np.flatnonzero(scores.argmax(1) != decided), scores.copy()
    top = scores[rows].max(1)
    lifted[rows, decided[rows]] = top + 1e-6 * np.maximum(np.abs(top), 1e-3)
    if (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-4):
        lifted[rows] /= lifted[rows].sum(1, keepdims=True)
    return lifted


def _errors(found: Tensor, expected: Tensor) -> np.ndarray:
    """How far each sample's outputs lie from those expected, for the size of those."""
    if found.shape != expected.shape:
        return np.array([np.inf])
    ours, theirs = (np.nan_to_num(as_array(t), posinf=0, neginf=0) for t in (found, expected))
    gaps, sizes = (np.linalg.norm(a.reshape(len(a), -1), axis=1) for a in (ours - theirs, theirs))
    return gaps / max(sizes.mean(), 1e-2)


def _squeezed(outputs: Tensor) -> Tensor:
    """Scores shaped like (N, 10, 1, 1) become a row for each sample."""
    is_row = outputs.ndim > 2 and max(outputs.shape[1:]) == outputs.shape[1:].numel()
    return outputs.flatten(1) if is_row else outputs


def onnx_in(model: nn.Module) -> list[OnnxModel]:
    return [module for module in model.modules() if isinstance(module, OnnxModel)]


def in_torch(model: nn.Module) -> AbstractContextManager[None]:
    """For a block in which every ONNX file in the model runs in torch."""
    return changed([(module, "in_torch", True) for module in onnx_in(model)])
