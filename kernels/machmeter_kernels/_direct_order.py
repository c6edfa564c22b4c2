"""Orders a direct contraction's modes so that its tiles follow each tensor's fastest index."""

import itertools
import math

import torch

from machmeter_kernels._alignment import ACCESS_BYTES
from machmeter_kernels._equation import GROUPS_OF, OUT, OWNERS, TENSORS, A, B, Groups, element_count
from machmeter_kernels._modes import Group, Mode, by_stride, size, walk

LEAST_BYTES_FOR_COPIES = 16 * 2**20  # a smaller contraction takes as long as launching them
SMALL_SHARE = 1 / 16  # of all the elements; such an input is cheap to copy
LINE_BYTES = 128
# A tile with few columns has room in its registers for more rows.
THIN_COLUMNS, THIN_ROWS, USUAL_ROWS = 64, 256, 128

Weave = tuple[int, int]
"""Steps along a's fastest mode and along the output's, in each block of a tile's rows."""
NO_WEAVE = (1, 1)


def order_modes(
    groups: Groups, dtype: torch.dtype, tf32: bool = False
) -> tuple[Groups, list[int], Weave]:
    """The groups in order, the inputs to copy first, and the weave of m."""
    counts = [element_count(groups, tensor) for tensor in TENSORS]
    may_copy = sum(counts) * dtype.itemsize >= LEAST_BYTES_FOR_COPIES
    small = [t for t in (A, B) if may_copy and counts[t] <= SMALL_SHARE * sum(counts)]

    def ordered(name: str) -> Group:
        def claim(tensor: int) -> tuple[bool, bool, int]:
            # A tensor is read or written in whole lines only if its unit-stride mode leads.
            has_unit_stride = any(mode.strides[tensor] == 1 for mode in groups[name])
            return tensor not in small, has_unit_stride, counts[tensor]

        return by_stride(groups[name], max(OWNERS[name], key=claim))

    groups = {name: ordered(name) for name in groups}
    weave = NO_WEAVE if A in small else _choose_weave(groups, dtype)
    if weave != NO_WEAVE:
        groups["m"] = _woven(groups["m"], weave)

    def is_well_laid(tensor: int) -> bool:
        if tensor in small:
            return loads_whole(groups, tensor, dtype)
        if tf32 and tensor == B and groups["k"]:  # unlike a, it cannot come through registers
            return groups["k"][0].strides[B] == 1
        return _leads(groups, tensor)

    return groups, [t for t in (A, B) if may_copy and not is_well_laid(t)], weave


def _choose_weave(groups: Groups, dtype: torch.dtype) -> Weave:
    """Where a and the output are fastest along different modes of m, no order suits both.

    A tile then takes a block of the two. Its shape is the one with the fewest memory requests.
    """
    if not groups["m"]:
        return NO_WEAVE
    read, written = (by_stride(groups["m"], tensor)[0] for tensor in (A, OUT))
    if read == written or (read.strides[A], written.strides[OUT]) != (1, 1):
        return NO_WEAVE
    k, n = size(groups["k"]), size(groups["n"])
    rows = THIN_ROWS if n <= THIN_COLUMNS else USUAL_ROWS
    longest = (math.gcd(mode.extent, LINE_BYTES // dtype.itemsize) for mode in (read, written))
    runs = ([2**power for power in range(1, run.bit_length())] for run in longest)
    fitting = [(p, q) for p, q in itertools.product(*runs) if p * q <= rows]
    return min(fitting, key=lambda weave: k / weave[0] + n / weave[1], default=NO_WEAVE)


def _woven(m: Group, weave: Weave) -> Group:
    """The block's two modes, then the rest. Blocks that complete each other's lines come next."""
    pair = [by_stride(m, tensor)[0] for tensor in (A, OUT)]
    within = [Mode(run, mode.strides) for mode, run in zip(pair, weave, strict=True)]
    between = [
        Mode(mode.extent // run, tuple(run * stride for stride in mode.strides))
        for mode, run in zip(pair, weave, strict=True)
        if mode.extent > run
    ]
    return (*within, *between, *(mode for mode in m if mode not in pair))


def _leads(groups: Groups, tensor: int) -> bool:
    """Whether a tile's neighbours include the input's nearest elements."""
    sides = [groups[name] for name in GROUPS_OF[tensor][:2] if groups[name]]
    fastest = by_stride(itertools.chain(*sides), tensor)
    return not sides or any(side[0] == fastest[0] for side in sides)


def loads_whole(groups: Groups, tensor: int, dtype: torch.dtype) -> bool:
    """TF32 tensor cores read along k only, so four-byte elements must lie that way."""
    names = GROUPS_OF[tensor]
    walks = {name: walk(groups[name], tensor) for name in names}
    for name in names[: 1 if dtype.itemsize == 4 else 2]:
        length, step, *others = walks[name]
        strides = [*others[1::2], *(s for n in names if n != name for s in walks[n][1::2])]
        if step == 1 and not any(v * dtype.itemsize % ACCESS_BYTES for v in (length, *strides)):
            return True
    return False
