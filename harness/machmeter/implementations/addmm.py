"""The array libraries' implementations of addmm."""

import torch

from machmeter.core import Call, Case
from machmeter.implementations.registry import implementation


@implementation("addmm", name="torch")
def with_torch(
    case: Case, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, out: torch.Tensor
) -> Call:
    return lambda: torch.addmm(c, a, b, out=out)
