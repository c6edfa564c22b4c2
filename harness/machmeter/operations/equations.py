"""Contractions and transposes, which an einsum equation describes on row-major tensors."""

import re
from collections.abc import Mapping, Sequence

from machmeter.core import Case, Layout, Operation
from machmeter.core.errors import BadInput
from machmeter.operations import product_probes, products
from machmeter.operations.copy2d import fill_any_bits

FORMS = {
    "contraction": ("[a-zA-Z]+,[a-zA-Z]+->[a-zA-Z]*", "ik,kj->ij"),
    "transpose": ("[a-zA-Z]+->[a-zA-Z]+", "ijk->kij"),
}


def terms_of(equation: str) -> list[str]:
    """Returns the indices of each input, and then those of the output."""
    return re.split(",|->", equation)


def equation_case(
    operation: str, equation: str, precision: str, name: str, extents: Mapping[str, int]
) -> Case:
    pattern, example = FORMS[operation]
    if not re.fullmatch(pattern, equation := equation.replace(" ", "")):
        raise BadInput(f"equation {equation!r} is not of the form {example!r}")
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


def contraction_case(equation: str, precision: str, *, name: str = "", **extents: int) -> Case:
    """`name` replaces the equation and the extents in the label."""
    return equation_case("contraction", equation, precision, name, extents)


CONTRACTION = Operation(
    name="contraction",
    revision=1,
    usual_layouts=lambda case: row_major_layouts(case, ("a", "b", "out")),
    fill_exact=products.fill_small_integers,
    reference=products.reference,
    bound=products.bound,
    flops=products.flops,
    accuracy=products.accuracy,
    probes=product_probes.probes,
)


def transpose_case(equation: str, precision: str, *, name: str = "", **extents: int) -> Case:
    """`name` replaces the equation and the extents in the label."""
    return equation_case("transpose", equation, precision, name, extents)


def axes_of(case: Case) -> tuple[int, ...]:
    """The source's axis for each of the output's, as `numpy.transpose` takes them."""
    src, out = terms_of(case.equation)
    return tuple(map(src.index, out))


TRANSPOSE = Operation(
    name="transpose",
    revision=1,
    usual_layouts=lambda case: row_major_layouts(case, ("src", "out")),
    fill_exact=fill_any_bits,
    reference=lambda case, inputs: inputs[0].permute(axes_of(case)),
    bound=None,
    flops=lambda case: 0,
)
