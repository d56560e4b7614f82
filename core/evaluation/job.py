"""A model and its test data, as every kind of evaluation takes them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ..attacks.goal import Target
from ..batch import Batch
from ..data.adapter import Adapter
from ..data.inputs import Data, count, stream, task_of
from ..data.samples import Samples, by_length, length_order
from ..data.tokens import Lexicon
from ..errors import ToughenError
from ..models.calling import first_pass, placement
from ..models.embedding import embedded, holds_tokens
from ..models.modes import evaluating, modes_of
from ..progress import Progress
from ..runtime import distributed
from ..runtime.patching import changed
from ..runtime.precision import Precision
from ..runtime.seeding import seeded
from ..task import Task, is_classification
from ..tasks.views import as_classes
from ..threats.base import Threat
from ..threats.discrete import require_embeddings
from .probing.box_under_test import under_test
from .probing.isolation import isolated

Value = TypeVar("Value")

# Attacks work on a chunk at a time, which bounds their memory whatever the size of the data.
CHUNK_SAMPLES, CHUNK_ELEMENTS = 2048, 2**22


class Chunk(NamedTuple):
    """Samples that are attacked together. `rows` are their places in the order of the data."""

    number: int
    rows: Tensor
    batch: Batch


class Opened(NamedTuple):
    """The isolated model, the first chunk, all chunks, and where to report progress."""

    model: nn.Module
    first: Batch
    chunks: Iterator[Chunk]
    advance: Callable[[float], None]


@dataclass(frozen=True)
class EvalJob:
    """The arguments of `evaluate` and, in a run, the adapter that read the data.

    Attributes:
        labelled: If false, the model's clean answers take the place of the data's labels.
        whole_curve: Whether to find each sample's distance, even beyond the threat's budget.
        scratch: A folder for unfinished work, from which the same suite resumes on this job.
        findings: A folder for proofs, on which later evaluations of the same model build.
    """

    model: nn.Module
    data: Data
    threat: Threat
    batch_size: int = 128
    mask: Tensor | None = None
    axes: str | None = None
    precision: Precision = "auto"
    seed: int = 0
    progress: Progress = Progress()  # noqa: RUF009
    keep_adversarial: bool = False
    shard: bool = False
    adapter: Adapter | None = None
    target: Target | None = None
    effort: float = 1.0
    labelled: bool = True
    whole_curve: bool = False
    scratch: Path | None = None
    findings: Path | None = None
    transfer: nn.Module | None = None
    attacker: nn.Module | None = None

    @property
    def lexicon(self) -> Lexicon | None:
        return self.data.lexicon if isinstance(self.data, Samples) else None

    @property
    def task(self) -> Task:
        return task_of(self.data)

    @property
    def described(self) -> dict[str, Any]:
        """The threat with its target, which tells these results from others."""
        return self.threat.describe() | ({"target": self.target.name} if self.target else {})

    @cached_property
    def example(self) -> Batch:
        """A few of the samples, as attacks meet them."""
        with seeded(torch.device("cpu"), self.seed, "data"):
            return self._first(self._batches())

    @contextmanager
    def opened(self, label: str, singly: bool = False) -> Iterator[Opened]:
        """The job under way, on this process's chunks or single samples.

        Whatever the task, the chunks present it as classes. Long samples come first. Processes
        take whole chunks in turn, so that each sample has the same neighbours as in one process,
        and with them the same verdict.
        """
        rank, among = self.place
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(seeded(torch.device("cpu"), self.seed, "data"))
            self.progress.start(label, (total := count(self.data)) and total / among)
            chunks = _chunks(self._batches())
            first = self._first(chunks)
            modes = modes_of(self.model)

            def advance(amount: float) -> None:
                with changed(modes):  # A callback that copies the model gets it as it was.
                    self.progress.advance(amount)

            model = stack.enter_context(isolated(self.model, first.x.device, self.seed))
            if not self.labelled and not is_classification(self.task):
                # Its raw answers show what shape the targets have.
                with torch.no_grad():
                    y = self.task.predict(first_pass(model, first[:1]))
                shaped = (
                    replace(c, y=y.expand(len(c), *y.shape[1:])) for c in chain([first], chunks)
                )
                first, chunks = next(shaped), shaped
            first, chunks = as_classes(first), map(as_classes, chunks)
            if not self.labelled:
                answered = under_test(model, first, None, self.batch_size).answered
                first, chunks = answered(first), map(answered, chunks)
            chunks = chain([first], chunks)
            if singly:
                chunks = (chunk[row : row + 1] for chunk in chunks for row in range(len(chunk)))
            yield Opened(model, first, islice(self._numbered(chunks), rank, None, among), advance)

    def from_others(self, value: Value) -> list[Value]:
        rank, among = self.place
        values = distributed.from_each(value) if among > 1 else [value]
        return values[:rank] + values[rank + 1 :]

    @property
    def place(self) -> tuple[int, int]:
        """This process's rank, and how many share the work."""
        return distributed.state()[1:] if self.shard else (0, 1)

    def _numbered(self, batches: Iterator[Batch]) -> Iterator[Chunk]:
        ragged = isinstance(self.data, Samples) and self.data.lengths is not None
        order, done = length_order(self.data) if ragged else None, 0
        for number, batch in enumerate(batches):
            rows, done = torch.arange(done, done + len(batch)), done + len(batch)
            yield Chunk(number, rows if order is None else order[rows], batch)

    def _batches(self) -> Iterator[Batch]:
        data = by_length(self.data) if isinstance(self.data, Samples) else self.data
        return map(self._placed, stream(data, self.batch_size, self.mask, self.axes))

    def _first(self, batches: Iterator[Batch]) -> Batch:
        if (first := next(batches, None)) is None:
            raise ToughenError("The data holds no samples.")
        return first

    def _placed(self, batch: Batch) -> Batch:
        """The checked batch, on the model's device, in its precision or float32 if that is more."""
        device, dtype = placement(self.model)
        if holds_tokens(self.model, batch):
            with torch.no_grad(), evaluating(self.model):
                batch = embedded(self.model, batch.to(device or batch.x.device))
        require_embeddings(self.threat, batch)
        self.threat.check(batch)
        batch = batch.to(device or batch.x.device)
        precise = torch.promote_types(dtype or batch.x.dtype, torch.float32)
        return replace(batch, x=batch.x.to(precise))


def _chunks(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Neighbouring batches of one shape, joined up to the size of a chunk."""
    held: list[Batch] = []
    samples = 0
    for batch in batches:
        most = min(CHUNK_SAMPLES, CHUNK_ELEMENTS // max(1, batch.x.shape[1:].numel()))
        if held and (samples + len(batch) > most or batch.x.shape[1:] != held[0].x.shape[1:]):
            yield Batch.join(held)
            held, samples = [], 0
        held.append(batch)
        samples += len(batch)
    if held:
        yield Batch.join(held)
