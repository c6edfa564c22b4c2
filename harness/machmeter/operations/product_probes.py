"""Inputs that expose what standard-normal ones hide in a sum of products."""

import math
from collections.abc import Iterator

import torch

from machmeter.core import FLOAT8, Accuracy, Case, Probe
from machmeter.operations.products import EXACT, depth, fill_integers

WIDE_EXPONENT = 20  # beyond float16's range, while a product stays far within float32's
FLOAT16_OUTPUT = 2048  # the largest of many outputs is then still finite
INTEGER_SUM = 4096  # float16 rounds such an integer, and float32 does not


def probes(case: Case, accuracy: Accuracy) -> Iterator[Probe]:
    for exponents in _exponents(case, accuracy):
        yield _scaled(*exponents)
    if accuracy.keeps_nans:
        yield Probe("inputs with a NaN and an infinity", _fill_with_specials)
    if case.torch_dtype.itemsize == 2 and accuracy.exact and not accuracy.accumulates:
        yield large_integers(case)


def large_integers(case: Case) -> Probe:
    """The bound for a long sum is wide enough to hide split-K in half precision. This has none."""
    largest = max(2, round(math.sqrt(3 * INTEGER_SUM / math.sqrt(depth(case)))))
    return Probe(
        f"integers up to {largest}, whose sums are exact in float32",
        lambda place, tensor, generator: fill_integers(tensor, generator, largest),
        accumulator=EXACT,
    )


def _exponents(case: Case, accuracy: Accuracy) -> list[tuple[int, int]]:
    """Powers of two change no rounding, so a right kernel is as right as before."""
    if "float16" in (case.dtype, accuracy.accumulates):
        both = math.floor(math.log2(FLOAT16_OUTPUT / math.sqrt(depth(case))))
        return [(both // 2, both - both // 2), (-5, 5)]
    large, small = (5, -4) if case.precision == FLOAT8 else (WIDE_EXPONENT, -WIDE_EXPONENT)
    return [(large, large), (small, small)]


def _scaled(first: int, second: int) -> Probe:
    exponents = first, second, first + second  # an addend is scaled as the product is

    def fill(place: int, tensor: torch.Tensor, generator: torch.Generator) -> None:
        tensor.normal_(0, 2.0 ** exponents[place], generator=generator)

    return Probe(f"random factors times 2^{first} and 2^{second}", fill)


def _fill_with_specials(place: int, tensor: torch.Tensor, generator: torch.Generator) -> None:
    """Each spoils a row, a column or an element of the output. The rest must stay right."""
    tensor.normal_(generator=generator)
    for thirds, value in ((1, math.nan), (2, -math.inf if place else math.inf)):
        tensor[tuple(extent * thirds // 3 for extent in tensor.shape)] = value
