"""Chooses the layout and the precision that a model trains in, and applies them for a while."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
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
from ..runtime.patching import changed
from ..runtime.precision import autocast, tf32, uses_bf16
from ..runtime.seeding import rewound
from ..speedups.bfloat16 import BF16_PAYS_FROM, convolves_in_bf16
from ..speedups.checkpointing import checkpointed
from ..speedups.folding import foldable
from ..speedups.layout import channels_last
from ..speedups.tracing import trace
from ..threats.norms import LInf
from .settings import TrainConfig

# Up to this many tokens, a CPU's fused attention is the slower kind in bfloat16.
PLAIN_ATTENTION_UP_TO = 128


@dataclass(frozen=True)
class Choice:
    channels_last: bool
    bf16: bool


@contextmanager
def tuned(
    model: nn.Module, example: Batch, batch: Batch, settings: TrainConfig, progress: Progress
) -> Iterator[bool]:
    """Gives whether to use bfloat16. `example` is small, and `batch` is of the usual size."""
    choice = _by_rule(model, example, settings)
    if settings.tuning == "timed":
        choice = on_first(partial(_by_timing, model, batch, choice, settings))
    if settings.precision == "bf16" and not choice.bf16:
        progress.say("This hardware or model can't run in bfloat16; using float32.")
    with ExitStack() as stack:
        if choice.channels_last:
            stack.enter_context(channels_last(model, example))
        if choice.bf16 and not convolves_in_bf16(model, example):
            progress.say("In bfloat16 this hardware gets a convolution wrong; using float32.")
            choice = replace(choice, bf16=False)
        # A step that fails in bfloat16 is repeated, which all processes must do together.
        choice = replace(choice, bf16=all(from_each(choice.bf16)))
        if settings.tuning != "off" and not settings.compile:
            stack.enter_context(foldable(model, example))
        short = holds_tokens(model, batch) and batch.x.shape[1] <= PLAIN_ATTENTION_UP_TO
        if short and choice.bf16 and batch.x.is_cpu and settings.tuning != "off":
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(tf32(settings.precision != "float32"))
        if example.x.is_cuda and settings.tuning == "timed":
            stack.enter_context(changed([(torch.backends.cudnn, "benchmark", True)]))
        if settings.checkpointing:
            stack.enter_context(checkpointed(model))
        if settings.compile:
            stack.enter_context(changed([(model, "_compiled_call_impl", None)]))
            model.compile()
        yield choice.bf16


def _by_rule(model: nn.Module, example: Batch, settings: TrainConfig) -> Choice:
    """From the hardware and the model alone, so that a run can be repeated bit for bit."""
    device, precision = example.x.device, settings.precision
    bf16 = uses_bf16(precision, device) and placement(model)[1] == torch.float32
    if bf16 and precision == "auto":
        bf16 = settings.tuning != "off" and trace(model, example).work >= BF16_PAYS_FROM
    return Choice(settings.tuning != "off", bf16)


def _by_timing(model: nn.Module, batch: Batch, usual: Choice, settings: TrainConfig) -> Choice:
    device = batch.x.device

    def seconds(choice: Choice) -> float:
        with ExitStack() as stack, rewound(device), autocast(device, choice.bf16):
            if choice.channels_last:
                stack.enter_context(channels_last(model, batch[:2]))
            PGD(1)(model, batch, LInf(0)).cpu()  # The first passes prepare their kernels.
            began = time.perf_counter()
            PGD(3)(model, batch, LInf(0)).cpu()
            return time.perf_counter() - began

    able = uses_bf16("auto", device) and placement(model)[1] == torch.float32
    precisions = {False, able} if settings.precision == "auto" else {usual.bf16}
    return min((Choice(last, bf16) for last in (False, True) for bf16 in precisions), key=seconds)
