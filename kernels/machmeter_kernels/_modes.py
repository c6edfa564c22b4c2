"""Reads a contraction as a batched matrix product whose four indices are each a group of modes."""

import math
import re
from typing import NamedTuple

import torch

A, B, OUT = range(3)


class Group(NamedTuple):
    """Modes that one flat index runs over, fastest first, with their strides in each tensor."""

    extents: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]  # by A, B, OUT; 0 where the tensor lacks the mode

    @property
    def size(self) -> int:
        return math.prod(self.extents)


class Groups(NamedTuple):
    batch: Group
    m: Group
    n: Group
    k: Group


def group_modes(equation: str, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Groups:
    tensors = (a, b, out)
    terms = _parse(equation)
    extents: dict[str, int] = {}
    for term, tensor in zip(terms, tensors, strict=True):
        if len(term) != tensor.ndim:
            raise ValueError(f"{term!r} does not fit a tensor of shape {tuple(tensor.shape)}")
        for index, extent in zip(term, tensor.shape, strict=True):
            if extents.setdefault(index, extent) != extent:
                raise ValueError(f"index {index!r} has extents {extents[index]} and {extent}")
    strides = [dict(zip(terms[t], tensors[t].stride(), strict=True)) for t in (A, B, OUT)]

    def group(*owners: int) -> Group:
        indices = [
            index
            for index, extent in extents.items()
            if extent != 1 and owners == tuple(t for t in (A, B, OUT) if index in terms[t])
        ]

        def need_for_order(t: int) -> tuple[bool, int]:
            # A tensor is read or written in whole lines only if its unit-stride mode leads.
            return any(strides[t][index] == 1 for index in indices), tensors[t].numel()

        indices.sort(key=strides[max(owners, key=need_for_order)].__getitem__)
        return _fuse([(extents[i], tuple(s.get(i, 0) for s in strides)) for i in indices])

    return Groups(batch=group(A, B, OUT), m=group(A, OUT), n=group(B, OUT), k=group(A, B))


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


def _fuse(modes: list[tuple[int, tuple[int, ...]]]) -> Group:
    """Join neighbours that are neighbours in every tensor: each mode costs a division."""
    fused = modes[:1] or [(1, (0, 0, 0))]
    for extent, steps in modes[1:]:
        last_extent, last_steps = fused[-1]
        if steps == tuple(last_extent * step for step in last_steps):
            fused[-1] = (last_extent * extent, last_steps)
        else:
            fused.append((extent, steps))
    extents, steps_by_mode = zip(*fused, strict=True)
    return Group(extents, tuple(zip(*steps_by_mode, strict=True)))
