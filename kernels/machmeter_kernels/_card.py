"""The sizes of the card that the rules for tiles and strategies depend on."""

import functools
from typing import NamedTuple

import torch


class Limits(NamedTuple):
    multiprocessors: int
    shared_bytes: int


WITHOUT_A_CARD = Limits(132, 227 * 1024)  # Hopper's, so that the interpreter takes its paths


def limits(device: torch.device) -> Limits:
    return _ask(device) if device.type == "cuda" else WITHOUT_A_CARD


@functools.cache
def _ask(device: torch.device) -> Limits:
    card = torch.cuda.get_device_properties(device)
    return Limits(card.multi_processor_count, card.shared_memory_per_block_optin)  # type: ignore
