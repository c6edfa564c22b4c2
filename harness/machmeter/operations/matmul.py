"""out(m, n) = a(m, k) @ b(k, n), with a row-major output."""

from machmeter.core import Case, Layout, Operation
from machmeter.errors import check_choice
from machmeter.operations import products


def matmul_case(m: int, k: int, n: int, precision: str, layout: str = "NN") -> Case:
    """`layout` has a letter for a and one for b: N is row-major, T a transposed view."""
    check_choice("matmul layout", layout, ("NN", "NT", "TN", "TT"))
    return Case(
        operation="matmul",
        label=f"{m}x{k}x{n}-{precision}-{layout}",
        extents={"m": m, "k": k, "n": n},
        precision=precision,
        layout=layout,
        equation="mk,kn->mn",
    )


def _layouts(case: Case) -> list[Layout]:
    m, k, n = (case.extents[index] for index in "mkn")
    a, b = (Layout.row_major if letter == "N" else Layout.column_major for letter in case.layout)
    return [a("a", m, k), b("b", k, n), Layout.row_major("out", m, n)]


MATMUL = Operation(
    name="matmul",
    revision=1,
    layouts=_layouts,
    fill_exact=products.fill_small_integers,
    reference=products.reference,
    bound=products.bound,
    flops=products.flops,
)
