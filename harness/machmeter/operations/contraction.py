"""out = einsum(equation, a, b), on row-major tensors."""

import re

from machmeter.core import Case, Layout, Operation
from machmeter.errors import BadInput
from machmeter.operations import products


def contraction_case(equation: str, precision: str, *, name: str = "", **extents: int) -> Case:
    """`name` replaces the equation and the extents in the label."""
    equation = equation.replace(" ", "")
    terms = _terms(equation)
    indices = sorted(set("".join(terms)))
    for index in indices:
        counts = [term.count(index) for term in terms]
        if max(counts) > 1:
            raise BadInput(f"index {index!r} repeats within a term of {equation!r}")
        if sum(counts) < 2:
            raise BadInput(f"index {index!r} is in only one term of {equation!r}")
        if index not in extents:
            raise BadInput(f"index {index!r} of {equation!r} has no extent")
    if unused := sorted(extents.keys() - indices):
        raise BadInput(f"{equation!r} has no index {unused[0]!r}")
    name = name or "-".join([*terms, "".join(f"{index}{extents[index]}" for index in indices)])
    return Case(
        operation="contraction",
        label=f"{name}-{precision}",
        extents=extents,
        precision=precision,
        layout="row",
        equation=equation,
    )


def _terms(equation: str) -> tuple[str, ...]:
    match = re.fullmatch(r"([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]*)", equation)
    if match is None:
        raise BadInput(f"equation {equation!r} is not of the form 'ik,kj->ij'")
    return match.groups()


def _layouts(case: Case) -> list[Layout]:
    return [
        Layout.row_major(name, *(case.extents[index] for index in term))
        for name, term in zip(("a", "b", "out"), _terms(case.equation), strict=True)
    ]


CONTRACTION = Operation(
    name="contraction",
    revision=1,
    layouts=_layouts,
    fill_exact=products.fill_small_integers,
    reference=products.reference,
    bound=products.bound,
    flops=products.flops,
)
