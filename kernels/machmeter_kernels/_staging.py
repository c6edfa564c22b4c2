"""Runs a contraction with some of its tensors replaced by copies that are plain matrices."""

from collections.abc import Callable, Collection

import torch
import triton

from machmeter_kernels._alignment import ACCESS_BYTES
from machmeter_kernels._equation import GROUPS_OF, OUT, Groups
from machmeter_kernels._gpu import limits
from machmeter_kernels._modes import Mode
from machmeter_kernels._permutation import Permutation, plan_permutation

Contraction = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], None]
"""Takes a, b and the output, and uses only the address of each."""


def staged(
    groups: Groups,
    copied: Collection[int],
    dtype: torch.dtype,
    device: torch.device,
    plan: Callable[[Groups], Contraction],
) -> Contraction:
    """`plan` is given the groups with the copies' strides. Each group keeps its order."""
    copies: dict[int, tuple[int, Permutation]] = {}
    for tensor in copied:
        groups, length, moves = _laid_out_afresh(groups, tensor, ACCESS_BYTES // dtype.itemsize)
        early = tensor != OUT and limits(device).has_tma
        copies[tensor] = length, plan_permutation(moves, dtype, lets_next_start=early)
    contraction = plan(groups)
    if not copies:
        return contraction

    def run(*given: torch.Tensor) -> None:
        tensors = list(given)
        for tensor, (length, permute) in copies.items():
            tensors[tensor] = given[tensor].new_empty(length)
            if tensor != OUT:
                permute(given[tensor], tensors[tensor])
        contraction(*tensors)
        if OUT in copies:
            copies[OUT][1](tensors[OUT], given[OUT])

    return run


def _laid_out_afresh(
    groups: Groups, tensor: int, alignment: int
) -> tuple[Groups, int, tuple[Mode, ...]]:
    """The new groups, the copy's length in elements, and the modes that move the data."""
    groups, moves, length = dict(groups), [], 1
    for name in GROUPS_OF[tensor]:
        modes = []
        shared = name == "batch" and not any(mode.strides[tensor] for mode in groups[name])
        for extent, strides in groups[name]:
            old, new = strides[tensor], length
            if shared:  # one matrix serves the whole batch
                new = 0
            else:
                moves.append(Mode(extent, (new, old) if tensor == OUT else (old, new)))
                length *= extent
            modes.append(Mode(extent, (*strides[:tensor], new, *strides[tensor + 1 :])))
        groups[name] = tuple(modes)
        if length > alignment:  # padding anything shorter could multiply the memory
            length = triton.cdiv(length, alignment) * alignment
    return groups, length, tuple(moves)
