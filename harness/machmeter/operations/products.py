"""The reference for sums of products, and the bound that docs/reference/validation.md derives."""

import math
from collections.abc import Sequence

import torch

from machmeter.core import FLOAT8, Case

TF32_STEP = 2.0**-10
FLOAT8_SUM_STEP = 2.0**-13


def fill_small_integers(tensor: torch.Tensor, generator: torch.Generator) -> None:
    """With ±1 and ±2, sums are exact in any order, and with no zeros every term counts."""
    tensor.random_(-2, 2, generator=generator)
    tensor.masked_fill_(tensor == 0, 2)


def reference(case: Case, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.einsum(case.equation, *(tensor.double() for tensor in inputs))


def bound(case: Case, inputs: Sequence[torch.Tensor], reference: torch.Tensor) -> torch.Tensor:
    return bound_of_sum(case, squared_terms(case, inputs), reference)


def squared_terms(case: Case, factors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.einsum(case.equation, *(tensor.double().square() for tensor in factors))


def bound_of_sum(case: Case, squares: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """`squares` holds the sum of the squares of each element's terms, and is overwritten."""
    output_indices = case.equation.partition("->")[2]
    k = math.prod(n for index, n in case.extents.items() if index not in output_indices)
    stored = torch.finfo(case.output_dtype)
    roundoff = torch.finfo(torch.float64 if case.dtype == "float64" else torch.float32).eps / 2

    of_result = stored.eps  # the output's own rounding
    of_terms = 16 * math.sqrt(k) * roundoff  # rounded sums wander like a random walk
    if case.precision in (FLOAT8, "float16", "bfloat16", "tf32"):
        of_terms += k / 2 * roundoff  # tensor cores truncate, so their sums drift one way
    if case.precision == "tf32":  # both factors lose 13 bits
        of_result += 2 * TF32_STEP
        of_terms += 4 * TF32_STEP
    if case.precision == FLOAT8:  # sums keep 13 bits until they are handed on to float32
        of_terms += 32 * FLOAT8_SUM_STEP

    allowed = squares.sqrt_().mul_(of_terms)
    return allowed.add_(reference.abs(), alpha=of_result).add_(stored.tiny * stored.eps)


def flops(case: Case) -> int:
    return 2 * math.prod(case.extents.values())
