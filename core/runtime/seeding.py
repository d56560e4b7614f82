"""Seeds torch's global generators for a block, and leaves the caller's draws undisturbed."""

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch


def rewound(device: torch.device) -> AbstractContextManager[Any]:
    """After the block, the generators of the CPU and of `device` are where they were before it."""
    if device.type == "cpu":
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device], device_type=device.type)


@contextmanager
def seeded(device: torch.device, *keys: int | str) -> Iterator[None]:
    seed = zlib.crc32(repr(keys).encode())
    with rewound(device):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield
