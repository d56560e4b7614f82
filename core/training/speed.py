"""Chooses the layout and the precision that a model trains in, and applies them for a while."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..attacks.pgd import PGD
from ..batch import Batch
from ..models.calling import placement
from ..models.embedding import holds_tokens
from ..progress import Progress
from ..runtime.distributed import from_each, on_first
from ..runtime.patching import Settings, changed
from ..runtime.precision import autocast, tf32, uses_bf16
from ..runtime.seeding import rewound
from ..speedups.bfloat16 import BF16_PAYS_FROM, convolves_in_bf16, falls_to_float16
from ..speedups.checkpointing import checkpointed
from ..speedups.folding import foldable
from ..speedups.layout import channels_last, laid_out, stand_ins
from ..speedups.tracing import trace
from ..threats.norms import LInf
from .settings import TrainConfig

# Up to this many tokens, a CPU's fused attention is the slower kind in bfloat16.
PLAIN_ATTENTION_UP_TO = 128


@dataclass(frozen=True)
class TuningChoice:
    channels_last: bool
    bf16: bool


@dataclass(frozen=True)
class Tuning:
    """How one model is sped up. Between steps the model is the user's own, for their callbacks.

    Attributes:
        settings: For `changed`, during each step.
    """

    model: nn.Module
    choice: TuningChoice
    config: TrainConfig
    settings: Settings
    plain_attention: bool

    def epoch(self) -> AbstractContextManager[None]:
        return laid_out(self.model) if self.choice.channels_last else nullcontext()

    @contextmanager
    def step(self) -> Iterator[None]:
        with (
            changed(self.settings),
            tf32(self.config.precision != "float32"),
            sdpa_kernel(SDPBackend.MATH) if self.plain_attention else nullcontext(),
            checkpointed(self.model) if self.config.checkpointing else nullcontext(),
        ):
            yield


@contextmanager
def tuned(
    model: nn.Module, example: Batch, batch: Batch, config: TrainConfig, progress: Progress
) -> Iterator[Tuning]:
    """`example` is small, and `batch` is of the usual size."""
    wanted, on = _by_rule(model, example, config), config.tuning != "off"
    if config.tuning == "timed":
        wanted = on_first(partial(_by_timing, model, batch, wanted, config))
    with ExitStack() as stack:
        with channels_last(model, example) if wanted.channels_last else nullcontext(False) as last:
            bf16 = wanted.bf16 and convolves_in_bf16(model, example)
            if on and not config.compile:
                stack.enter_context(foldable(model, example))
        if wanted.bf16 and not bf16:
            progress.say("In bfloat16 this hardware gets a convolution wrong; using float32.")
        elif config.precision == "bf16" and not bf16:
            progress.say("This hardware or model can't run in bfloat16; using float32.")
        # A step that fails in bfloat16 is repeated, which all processes must do together.
        choice = TuningChoice(last, all(from_each(bf16)))
        settings = stand_ins(model, learning=True) if last else []
        if example.x.is_cuda and config.tuning == "timed":
            settings.append((torch.backends.cudnn, "benchmark", True))
        if config.compile:
            settings.append((model, "_compiled_call_impl", torch.compile(model._call_impl)))
        short = holds_tokens(model, batch) and batch.x.shape[1] <= PLAIN_ATTENTION_UP_TO
        plain_attention = short and choice.bf16 and batch.x.is_cpu and on
        yield Tuning(model, choice, config, settings, plain_attention)


def _by_rule(model: nn.Module, example: Batch, settings: TrainConfig) -> TuningChoice:
    """From the hardware and the model alone, so that a run can be repeated bit for bit."""
    device, precision = example.x.device, settings.precision
    bf16 = uses_bf16(precision, device) and _takes_bf16(model, device)
    if bf16 and precision == "auto":
        bf16 = settings.tuning != "off" and trace(model, example).work >= BF16_PAYS_FROM
    return TuningChoice(settings.tuning != "off", bf16)


def _takes_bf16(model: nn.Module, device: torch.device) -> bool:
    return placement(model)[1] == torch.float32 and not falls_to_float16(model, device)


def _by_timing(
    model: nn.Module, batch: Batch, usual: TuningChoice, settings: TrainConfig
) -> TuningChoice:
    device = batch.x.device

    def seconds(choice: TuningChoice) -> float:
        with ExitStack() as stack, rewound(device), autocast(device, choice.bf16):
            if choice.channels_last:
                stack.enter_context(channels_last(model, batch[:2]))
            PGD(1)(model, batch, LInf(0)).cpu()  # The first passes prepare their kernels.
            began = time.perf_counter()
            PGD(3)(model, batch, LInf(0)).cpu()
            return time.perf_counter() - began

    able = uses_bf16("auto", device) and _takes_bf16(model, device)
    precisions = {False, able} if settings.precision == "auto" else {usual.bf16}
    return min(
        (TuningChoice(last, bf16) for last in (False, True) for bf16 in precisions), key=seconds
    )
