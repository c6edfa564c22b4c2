"""out = einsum(equation, src): a row-major tensor copied into another order of its axes."""

import re

from machmeter.core import Case, Operation
from machmeter.errors import BadInput
from machmeter.operations.copy2d import fill_any_bits
from machmeter.operations.equations import equation_case, row_major_layouts, terms_of


def transpose_case(equation: str, precision: str, *, name: str = "", **extents: int) -> Case:
    """`name` replaces the equation and the extents in the label."""
    equation = equation.replace(" ", "")
    if not re.fullmatch("[a-zA-Z]+->[a-zA-Z]+", equation):
        raise BadInput(f"equation {equation!r} is not of the form 'ijk->kij'")
    return equation_case("transpose", equation, precision, name, extents)


def axes_of(case: Case) -> tuple[int, ...]:
    """The source's axis for each of the output's, as `numpy.transpose` takes them."""
    src, out = terms_of(case.equation)
    return tuple(map(src.index, out))


TRANSPOSE = Operation(
    name="transpose",
    revision=1,
    layouts=lambda case: row_major_layouts(case, ("src", "out")),
    fill_exact=fill_any_bits,
    reference=lambda case, inputs: inputs[0].permute(axes_of(case)),
    bound=None,
    flops=lambda case: 0,
)
