"""Decides the device, and works around what Apple's MPS lacks."""

import re
from typing import Any

import torch
from torch import Tensor

from ..errors import ToughenError
from . import distributed

Device = str | torch.device | None

CPU = torch.device("cpu")
NAME = re.compile(r"cpu(:0)?|(cuda|mps)(:(0|[1-9]\d?))?")


def choose_device(asked: Any) -> torch.device:
    """What the key `device` names, with its index. None and "auto" are CUDA if there is one.

    Under a launcher, they and "cuda" are the GPU of this process.
    """
    usual = distributed.state().device
    if asked is None or asked == "auto":
        return _usable(usual)
    if not isinstance(asked, str | torch.device) or not NAME.fullmatch(str(asked)):
        raise ToughenError(
            f"device must be auto, cpu, cuda, a GPU's number such as cuda:1, or mps, not {asked!r}."
        )
    return _usable(torch.device(asked))


def _usable(device: torch.device) -> torch.device:
    if device.type == "cpu":
        return CPU
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        found = ", ".join(f"cuda:{n}" for n in range(count)) or "no CUDA device"
        raise ToughenError(f"device is {device}, but torch finds {found} here; set device=auto.")
    try:
        return torch.empty(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ToughenError(
            f"device is {device}, which torch can't use on this machine; set device=cpu."
        ) from error


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def working_device(device: torch.device) -> torch.device:
    """Where inputs are searched and scored for a model on `device`. That needs float64."""
    return device if has_float64(device) else CPU


def as_float64(tensor: Tensor) -> Tensor:
    """On the CPU, if its own device has no float64."""
    return tensor.to(working_device(tensor.device)).double()


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float64 if has_float64(device) else torch.float32
