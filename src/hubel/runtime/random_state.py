"""Seeding torch's default generators without changing the caller's random state."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def fork_generators(seed: int | None = None, device: torch.device | None = None) -> Iterator[None]:
    """Restore the generators of the CPU and of `device` on exit. With `seed`, seed them first."""
    with ExitStack() as cleanup:
        cleanup.callback(torch.set_rng_state, torch.get_rng_state())
        if device is not None and _is_accelerator(device):
            backend = torch.get_device_module(device.type)
            cleanup.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        if seed is not None:
            seed_generators(seed, device)
        yield


def seed_generators(seed: int, device: torch.device | None = None) -> None:
    """Seed the generators of the CPU and of `device`. Call it inside `fork_generators`.

    `torch.manual_seed` would also seed every other GPU, whose state is not restored.
    """
    torch.default_generator.manual_seed(seed)
    if device is None or not _is_accelerator(device):
        return
    backend = torch.get_device_module(device.type)
    if hasattr(backend, "device"):
        with backend.device(device):
            backend.manual_seed(seed)
    else:  # MPS has a single device.
        backend.manual_seed(seed)


def _is_accelerator(device: torch.device) -> bool:
    return device.type not in ("cpu", "meta")
