"""Replays a training step as a CUDA graph, once it has been seen to equal the plain step."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..batch import Batch
from ..runtime.patching import changed
from ..runtime.seeding import rewound
from ..threats.base import Threat
from .optimizers import skips_on_device
from .passes import PassCounter
from .stepping import Metrics, Stepper

# Each shape of batch needs a graph of its own. Further shapes take the plain step.
MOST_GRAPHS = 8
# How far two steps may differ, as a share of what they change. Kernels aren't deterministic.
TOLERANCE = 0.05

# Takes a step and the graphs so far. Gives a graph that has `replay()`, and the step's outputs.
Capture = Callable[[Callable[[], Metrics], Sequence[Any]], tuple[Any, Metrics]]


def capture_cuda(step: Callable[[], Metrics], others: Sequence[Any]) -> tuple[Any, Metrics]:
    """Graphs share their memory, since each one's outputs are read before the next runs."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    pool = others[0].pool() if others else None
    try:
        # If a capture fails, torch.cuda.graph doesn't give the earlier stream back. This does.
        with torch.cuda.stream(stream):
            step()  # Libraries prepare each stream on first use, which can't be captured.
            # Another thread may be loading the next batch.
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                return graph, step()
    finally:
        torch.cuda.current_stream().wait_stream(stream)


CAPTURES: dict[str, Capture] = {"cuda": capture_cuda}


class _Inputs(NamedTuple):
    """All that changes from step to step, in tensors that keep their addresses."""

    batches: list[Batch]
    number: Tensor
    budget: Tensor
    rates: list[Tensor]


class _CapturedStep(NamedTuple):
    graph: Any
    outputs: Metrics
    passes: Counter[str]


@dataclass
class Replayer:
    """Takes a Stepper's steps, from a graph where it can.

    A shape of batch is captured when it comes for the second time, with the inputs of the first.
    The replay is then compared with the plain step, so that a frozen value shows.

    Attributes:
        obstacle: Why it takes only plain steps, if it does.
    """

    stepper: Stepper
    threat: Threat
    obstacle: str | None = None
    _inputs: dict[object, _Inputs] = field(default_factory=dict)
    _graphs: dict[object, _CapturedStep] = field(default_factory=dict)

    def __post_init__(self) -> None:
        state = self.stepper.state
        obstacles = {
            "that needs a CUDA device": state.device.type not in CAPTURES,
            "there are several processes": state.num_processes > 1,
            "the optimiser isn't a fused one": not skips_on_device(self.stepper.optimizer),
            "the threat isn't a norm": self.threat._following(torch.ones(())) is None,
        }
        self.obstacle = next((reason for reason, holds in obstacles.items() if holds), None)

    def forget(self) -> None:
        """Between epochs weights move to other addresses, and a method may change its attack."""
        self._inputs.clear()
        self._graphs.clear()

    def step(
        self, batches: list[Batch], number: int, budget: float, passes: PassCounter
    ) -> Metrics:
        """`budget` is the share of ε, which the method's threat has already."""
        shape = tuple((t.shape, t.dtype) for batch in batches for t in batch._tensors())
        is_new = shape not in self._inputs
        if self.obstacle or (is_new and len(self._inputs) == MOST_GRAPHS):
            return self.stepper.step(batches, number)
        if is_new:
            one, groups = torch.ones((), device=batches[0].x.device), self._groups
            copies = [batch.map(torch.clone) for batch in batches]
            self._inputs[shape] = _Inputs(copies, one.clone(), one, [one.clone() for _ in groups])
            self._load(self._inputs[shape], batches, number, budget)
            return self.stepper.step(batches, number)
        if shape not in self._graphs:
            return self._first_replay(shape, batches, number, budget, passes)
        self._load(self._inputs[shape], batches, number, budget)
        graph, outputs, counts = self._graphs[shape]
        graph.replay()
        passes.counts.update(counts)
        return {name: value.clone() for name, value in outputs.items()}

    @property
    def _groups(self) -> list[dict[str, Any]]:
        return self.stepper.optimizer.param_groups

    def _load(self, inputs: _Inputs, batches: list[Batch], number: int, budget: float) -> None:
        old, new = ([t for b in some for t in b._tensors()] for some in (inputs.batches, batches))
        torch._foreach_copy_(old, new)
        inputs.number.fill_(number)
        inputs.budget.fill_(budget)
        for rate, group in zip(inputs.rates, self._groups, strict=True):
            rate.fill_(group["lr"])

    def _first_replay(
        self, shape: object, batches: list[Batch], number: int, budget: float, passes: PassCounter
    ) -> Metrics:
        """Try the graph, undo that, and take the plain step to compare it with."""
        inputs, device, parts = self._inputs[shape], batches[0].x.device, self._changing()
        before, counted = _copies(parts), Counter[str]()

        def step() -> Metrics:
            with changed([(passes, "counts", counted)]), self._reading(inputs):
                counted.clear()
                return self.stepper.step(inputs.batches, inputs.number)

        try:
            # Streams are made on the current GPU, which may be another than the model's.
            with rewound(device), torch.cuda.device(device if device.type == "cuda" else -1):
                others = [found.graph for found in self._graphs.values()]
                graph, outputs = CAPTURES[device.type](step, others)
            _restore(parts, before)
            self._load(inputs, batches, number, budget)
            with rewound(device):
                graph.replay()
            replayed = _copies(parts)
        except RuntimeError as error:
            self.obstacle = f"it can't be captured ({str(error).partition(chr(10))[0]})"
            self.stepper.optimizer.zero_grad()
        _restore(parts, before)
        host, earlier = torch.get_rng_state(), passes.counts.copy()
        metrics = self.stepper.step(batches, number)
        if self.obstacle:
            return metrics
        if device.type != "cpu" and not torch.equal(host, torch.get_rng_state()):
            self.obstacle = "it draws random numbers on the host"
        elif passes.counts - earlier != counted or not all(map(_agree, parts, replayed, before)):
            self.obstacle = "its replay differs from the plain step"
        else:
            self._graphs[shape] = _CapturedStep(graph, outputs, counted)
        return metrics

    @contextmanager
    def _reading(self, inputs: _Inputs) -> Iterator[None]:
        """For a block, the threat and the optimiser take their numbers from `inputs`."""
        usual = [dict(group) for group in self._groups]
        for group, rate in zip(self._groups, inputs.rates, strict=True):
            group.update(lr=rate, **({"capturable": True} if "capturable" in group else {}))
        try:
            threat = self.threat._following(inputs.budget)
            with changed([(self.stepper.learner.method, "threat", threat)]):
                yield
        finally:
            for group, settings in zip(self._groups, usual, strict=True):
                group.update(settings)

    def _changing(self) -> list[list[Tensor]]:
        """The weights, the other state of the model and the method, the moments, and the EMA."""
        learner, average = self.stepper.learner, self.stepper.average
        moments = (v for state in self.stepper.optimizer.state.values() for v in state.values())
        held = [*learner.buffers(), *learner.method.state_dict().values()]
        parts = learner.parameters(), held, moments, average.state.values() if average else ()
        return [[t.detach() for t in part if isinstance(t, Tensor)] for part in parts]


def _copies(parts: list[list[Tensor]]) -> list[list[Tensor]]:
    return [[tensor.clone() for tensor in part] for part in parts]


def _restore(parts: list[list[Tensor]], values: list[list[Tensor]]) -> None:
    for part, old in zip(parts, values, strict=True):
        if part:
            torch._foreach_copy_(part, old)


def _agree(plain: list[Tensor], replayed: list[Tensor], before: list[Tensor]) -> bool:
    def distance(others: list[Tensor]) -> float:
        pairs = zip(plain, others, strict=True)
        return sum(float((a.double() - b.double()).square().sum()) for a, b in pairs) ** 0.5

    return distance(replayed) <= TOLERANCE * distance(before)
