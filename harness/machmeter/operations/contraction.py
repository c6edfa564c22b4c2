"""out = einsum(equation, a, b), on row-major tensors."""

import re

from machmeter.core import Case, Operation
from machmeter.errors import BadInput
from machmeter.operations import products
from machmeter.operations.equations import equation_case, row_major_layouts


def contraction_case(equation: str, precision: str, *, name: str = "", **extents: int) -> Case:
    """`name` replaces the equation and the extents in the label."""
    equation = equation.replace(" ", "")
    if not re.fullmatch("[a-zA-Z]+,[a-zA-Z]+->[a-zA-Z]*", equation):
        raise BadInput(f"equation {equation!r} is not of the form 'ik,kj->ij'")
    return equation_case("contraction", equation, precision, name, extents)


CONTRACTION = Operation(
    name="contraction",
    revision=1,
    layouts=lambda case: row_major_layouts(case, ("a", "b", "out")),
    fill_exact=products.fill_small_integers,
    reference=products.reference,
    bound=products.bound,
    flops=products.flops,
)
