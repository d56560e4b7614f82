"""Where bfloat16 is used, and where it is kept out."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ..errors import require_choice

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
    abilities = torch.cpu.get_capabilities()
    return allowed and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    require_choice("precision", precision, "auto", "bf16", "float32")
    return precision != "float32" and has_bf16(device)


def autocast(device: torch.device, bf16: bool) -> AbstractContextManager[Any]:
    """Run a block in bfloat16, or else in full precision whatever encloses it."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    # The cache would hand a weight that was cast for an attack, without a gradient, to the loss.
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16, cache_enabled=False)


class ProductErrors(NamedTuple):
    """The relative error of a float32 product whose two operands are shortened first."""

    matrices: float = 0.0
    convolutions: float = 0.0


class Float32Flags(NamedTuple):
    """torch's settings that let float32 products run in TF32 or bfloat16.

    There is an older and a newer kind of flag, and torch refuses to read the older if the two
    disagree. So both are kept in step.

    Attributes:
        newer: For matrix products, convolutions and recurrent layers: on CUDA, then on a CPU.
    """

    matmul_precision: str
    cudnn_tf32: bool
    newer: tuple[str, ...]

    @classmethod
    def current(cls) -> "Float32Flags":
        older = _older(torch.get_float32_matmul_precision, "highest"), _older(_cudnn_tf32, True)
        return cls(*older, tuple(kind.fp32_precision for kind in _backends()))

    def errors(self, device: torch.device) -> ProductErrors:
        modes = {"cuda": self.newer[:2], "cpu": self.newer[3:5]}.get(device.type, ())
        # Hardware may cut an operand short, where rounding it would err by half as much.
        lost = {"tf32": 2.0**-10, "bf16": 2.0**-7}
        return ProductErrors(*((1 + lost.get(mode, 0)) ** 2 - 1 for mode in modes))

    @contextmanager
    def applied(self) -> Iterator[None]:
        before = self.current()
        try:
            self._set()
            yield
        finally:
            before._set()

    def _set(self) -> None:
        torch.set_float32_matmul_precision(self.matmul_precision)
        torch.backends.cudnn.allow_tf32 = self.cudnn_tf32
        for kind, value in zip(_backends(), self.newer, strict=True):
            kind.fp32_precision = value


def tf32(allowed: bool) -> AbstractContextManager[None]:
    """Whether CUDA may round float32 products in a block. By default its convolutions do."""
    if allowed and not torch.cuda.is_available():
        return nullcontext()
    on_cuda = "tf32" if allowed else "ieee"
    newer = (on_cuda, on_cuda, on_cuda, "ieee", "ieee", "ieee")
    return Float32Flags("high" if allowed else "highest", allowed, newer).applied()


def _backends() -> tuple[Any, ...]:
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    return backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn


def _cudnn_tf32() -> bool:
    return torch.backends.cudnn.allow_tf32


def _older(read: Callable[[], Any], default: object) -> Any:
    """A caller who has set only the newer flags has left the older one at its default."""
    try:
        return read()
    except RuntimeError:
        return default


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
