"""The sizes of the card that the rules for tiles and strategies depend on."""

import functools
from typing import NamedTuple

import torch

HOPPER = 9


class Limits(NamedTuple):
    multiprocessors: int
    shared_bytes: int
    has_tma: bool = False


WITHOUT_A_CARD = Limits(132, 227 * 1024, True)  # Hopper's, so that the interpreter takes its paths


def limits(device: torch.device) -> Limits:
    return _ask(device) if device.type == "cuda" else WITHOUT_A_CARD


@functools.cache
def _ask(device: torch.device) -> Limits:
    card = torch.cuda.get_device_properties(device)
    shared_bytes = card.shared_memory_per_block_optin  # type: ignore
    # Later cards have TMA too, but its tiles are sized for Hopper's shared memory and tensor cores.
    return Limits(card.multi_processor_count, shared_bytes, has_tma=card.major == HOPPER)
