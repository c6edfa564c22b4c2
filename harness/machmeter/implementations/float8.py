"""What cuBLASLt, and so torch, asks of a float8 product."""

import torch

from machmeter.core import Case
from machmeter.errors import Unavailable

OLDEST_CARD = (8, 9)
ALIGNMENT = 16


def require_float8(case: Case, out: torch.Tensor) -> None:
    if out.is_cuda and torch.cuda.get_device_capability() < OLDEST_CARD:
        raise Unavailable("float8 needs compute capability 8.9 or later")
    if case.layout != "NT" or case.extents["k"] % ALIGNMENT or case.extents["n"] % ALIGNMENT:
        raise Unavailable(f"float8 needs the layout NT, and k and n in multiples of {ALIGNMENT}")
