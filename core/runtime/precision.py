"""Where bfloat16 is used, and where it is kept out."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import torch
from torch import Tensor

from ..errors import require_choice
from .patching import changed

Precision = Literal["auto", "bf16", "float32"]


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    # These variables hold the convolution library below what the processor could do.
    cap = (os.getenv("ONEDNN_MAX_CPU_ISA") or os.getenv("DNNL_MAX_CPU_ISA") or "ALL").upper()
    allowed = any(level in cap for level in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
    return allowed and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    require_choice("precision", precision, "auto", "bf16", "float32")
    return precision != "float32" and has_bf16(device)


def autocast(device: torch.device, bf16: bool) -> AbstractContextManager[Any]:
    """Run a block in bfloat16, or else in full precision whatever encloses it."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    # The cache would hand a weight that was cast for an attack, without a gradient, to the loss.
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16, cache_enabled=False)


def tf32(allowed: bool) -> AbstractContextManager[None]:
    """Whether CUDA may round float32 products in a block. By default its convolutions do."""
    cudnn: Any = torch.backends.cudnn
    kinds = (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn) if torch.cuda.is_available() else ()
    return changed([(kind, "fp32_precision", "tf32" if allowed else "ieee") for kind in kinds])


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
