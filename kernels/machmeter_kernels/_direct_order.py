"""Orders a direct contraction's modes so that its tiles follow each tensor's fastest index."""

import itertools
import math

import torch

from machmeter_kernels._alignment import ACCESS_BYTES
from machmeter_kernels._equation import GROUPS_OF, OUT, OWNERS, TENSORS, A, B, Groups, element_count
from machmeter_kernels._modes import Group, by_stride, size, walk

LEAST_BYTES_FOR_COPIES = 16 * 2**20  # a smaller contraction takes as long as launching them
SMALL_SHARE = 1 / 16  # of all the elements; such an input is cheap to copy
SECTOR_BYTES, LINE_BYTES = 32, 128
# A tile with few columns has room in its registers for more rows.
ROWS_FOR_COLUMNS = (32, 512), (64, 256), (math.inf, 128)
MOST_COLUMN_BYTES = 1024
LEAST_ROWS_FOR_WHOLE_LINES = 2**17  # tiles of 1,024 rows must still fill the GPU

Weave = tuple[int, int]
"""A tile's rows are so many steps along the other modes of m, by so many along its last one."""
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
        groups["m"] = _woven(groups["m"])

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
    *along_a, _ = _woven(groups["m"])
    k, n, a_run = size(groups["k"]), size(groups["n"]), walk(tuple(along_a), A)[0]
    item = dtype.itemsize

    def requests(weave: Weave) -> float:
        sides = zip((size(tuple(along_a)), written.extent), weave, strict=True)
        covered = math.prod(math.ceil(extent / run) * run for extent, run in sides)
        # Half a sector takes two writes to L2, and they may be far apart in time.
        writes = n / min(weave[1], written.extent) * (1 + (weave[1] * item < SECTOR_BYTES))
        return covered * (k / min(weave[0], a_run) + writes)

    rows = next(rows for columns, rows in ROWS_FOR_COLUMNS if n <= columns)
    rows = min(rows, MOST_COLUMN_BYTES // item)
    runs = [2**power for power in range(1, (LINE_BYTES // item).bit_length())]
    fitting = [(p, q) for p, q in itertools.product(reversed(runs), runs) if p * q <= rows]
    line, sector = LINE_BYTES // item, SECTOR_BYTES // item
    is_thin = n <= ROWS_FOR_COLUMNS[0][0] and size(groups["m"]) >= LEAST_ROWS_FOR_WHOLE_LINES
    if is_thin and a_run >= line and a_run * item % ACCESS_BYTES == 0:
        fitting.append((line, sector))  # in half precision, this is taller than the others may be
    return min(fitting, key=requests)


def _woven(m: Group) -> Group:
    """The modes in a's order, but with the output's fastest one last."""
    written, *others = by_stride(m, OUT)
    return *by_stride(others, A), written


def _leads(groups: Groups, tensor: int) -> bool:
    """Whether a tile's neighbours include the input's nearest elements."""
    sides = [groups[name] for name in GROUPS_OF[tensor][:2] if groups[name]]
    fastest = by_stride(itertools.chain(*sides), tensor)
    return not sides or any(side[0] == fastest[0] for side in sides)


def loads_whole(groups: Groups, tensor: int, dtype: torch.dtype) -> bool:
    """TF32 tensor cores read b along k only. The other input can pass through registers."""
    names = GROUPS_OF[tensor]
    walks = {name: walk(groups[name], tensor) for name in names}
    for name in names[: 1 if dtype.itemsize == 4 and tensor == B else 2]:
        length, step, *others = walks[name]
        strides = [*others[1::2], *(s for n in names if n != name for s in walks[n][1::2])]
        if step == 1 and not any(v * dtype.itemsize % ACCESS_BYTES for v in (length, *strides)):
            return True
    return False
