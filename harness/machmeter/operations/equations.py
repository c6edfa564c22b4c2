"""Cases that an einsum equation describes, on row-major tensors."""

import re
from collections.abc import Mapping, Sequence

from machmeter.core import Case, Layout
from machmeter.errors import BadInput


def terms_of(equation: str) -> list[str]:
    """The inputs' indices, then the output's."""
    return re.split(",|->", equation)


def equation_case(
    operation: str, equation: str, precision: str, name: str, extents: Mapping[str, int]
) -> Case:
    """`name` replaces the equation and the extents in the label."""
    terms = terms_of(equation)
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
        operation=operation,
        label=f"{name}-{precision}",
        extents=extents,
        precision=precision,
        layout="row",
        equation=equation,
    )


def row_major_layouts(case: Case, names: Sequence[str]) -> list[Layout]:
    return [
        Layout.row_major(name, *(case.extents[index] for index in term))
        for name, term in zip(names, terms_of(case.equation), strict=True)
    ]
