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
    # DataParallel draws on every GPU.
    devices = range(torch.cuda.device_count()) if device.type == "cuda" else [device]
    return torch.random.fork_rng(devices, device_type=device.type)


@contextmanager
def seeded(device: torch.device, *keys: int | str) -> Iterator[None]:
    seed = zlib.crc32(repr(keys).encode())
    with rewound(device):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


@contextmanager
def following_cpu(device: torch.device) -> Iterator[None]:
    """The block's draws on `device` depend on the CPU's generator, and advance that instead.

    Seeding, rewinding or watching the CPU's generator then covers them too.
    """
    module, seed = torch.get_device_module(device), zlib.crc32(torch.get_rng_state().numpy().data)
    before = module.get_rng_state(device)
    module.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
    start = module.get_rng_state(device)
    try:
        yield
    finally:
        if not torch.equal(start, module.get_rng_state(device)):
            torch.rand((), device="cpu")
        module.set_rng_state(before, device)
