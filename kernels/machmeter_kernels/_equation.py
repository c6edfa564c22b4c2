"""Reads a contraction as a batched matmul whose four indices are each a group of modes."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from machmeter_kernels._modes import Group, Mode, reach, size

A, B, OUT = TENSORS = range(3)
OWNERS = {"batch": (A, B, OUT), "m": (A, OUT), "n": (B, OUT), "k": (A, B)}
# As a matrix of its own, each tensor is best with the first of these along its rows.
GROUPS_OF = (("k", "m", "batch"), ("k", "n", "batch"), ("n", "m", "batch"))

Groups = dict[str, Group]
"""By the names in OWNERS. No mode has an extent of 1."""


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def group_modes(equation: str, layouts: Sequence[Layout]) -> Groups:
    terms = _parse(equation)
    extents: dict[str, int] = {}
    strides = []
    for term, (shape, steps) in zip(terms, layouts, strict=True):
        if len(term) != len(shape):
            raise ValueError(f"{term!r} does not fit a tensor of shape {tuple(shape)}")
        for index, extent in zip(term, shape, strict=True):
            if extents.setdefault(index, extent) != extent:
                raise ValueError(f"index {index!r} has extents {extents[index]} and {extent}")
        strides.append(dict(zip(term, steps, strict=True)))
    return {
        name: tuple(
            Mode(extent, tuple(steps.get(index, 0) for steps in strides))
            for index, extent in extents.items()
            if extent != 1 and owners == tuple(t for t in TENSORS if index in terms[t])
        )
        for name, owners in OWNERS.items()
    }


def modes_of(groups: Groups, tensor: int) -> Group:
    return tuple(mode for name in GROUPS_OF[tensor] for mode in groups[name])


def element_count(groups: Groups, tensor: int) -> int:
    """What is broadcast counts once."""
    return size(tuple(mode for mode in modes_of(groups, tensor) if mode.strides[tensor]))


def flops_and_bytes(groups: Groups, item_bytes: int) -> tuple[int, int]:
    """The bytes are those of moving each tensor once."""
    elements = sum(element_count(groups, tensor) for tensor in TENSORS)
    return 2 * math.prod(map(size, groups.values())), elements * item_bytes


def farthest_reach(groups: Groups) -> int:
    return max(reach(modes_of(groups, tensor), tensor) for tensor in TENSORS)


def with_inputs_swapped(groups: Groups) -> Groups:
    return {
        {"m": "n", "n": "m"}.get(name, name): tuple(
            Mode(extent, (in_b, in_a, in_out)) for extent, (in_a, in_b, in_out) in group
        )
        for name, group in groups.items()
    }


def _parse(equation: str) -> tuple[str, ...]:
    match = re.fullmatch(r"([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)", equation.replace(" ", ""))
    if match is None:
        raise ValueError(f"{equation!r} is not of the form 'ik,kj->ij'")
    terms = match.groups()
    for index in "".join(terms):
        counts = [term.count(index) for term in terms]
        if max(counts) > 1 or sum(counts) < 2:
            raise ValueError(f"index {index!r} of {equation!r} must be once in two or three terms")
    return terms
