"""out(m, n) = a(m, k) @ b(k, n), with a row-major output. A batch adds a leading axis, b."""

from machmeter.core import Case, Layout, Operation
from machmeter.core.errors import check_choice
from machmeter.operations import product_probes, products
from machmeter.operations.equations import terms_of


def matmul_case(
    m: int, k: int, n: int, precision: str, layout: str = "NN", *, batch: int = 1, name: str = ""
) -> Case:
    """`layout` has a letter for a and one for b: N is row-major, T a transposed view.

    `name` goes before the rest of the label.
    """
    check_choice("matmul layout", layout, ("NN", "NT", "TN", "TT"))
    batched = batch != 1
    prefixes = [name] * bool(name) + [f"batch{batch}"] * batched
    return Case(
        operation="matmul",
        label="-".join([*prefixes, f"{m}x{k}x{n}", precision, layout]),
        extents=({"b": batch} if batched else {}) | {"m": m, "k": k, "n": n},
        precision=precision,
        layout=layout,
        equation="bmk,bkn->bmn" if batched else "mk,kn->mn",
    )


def _layouts(case: Case) -> list[Layout]:
    layouts = []
    letters = f"{case.layout}N"
    for name, term, letter in zip(("a", "b", "out"), terms_of(case.equation), letters, strict=True):
        *batch, rows, columns = shape = tuple(case.extents[index] for index in term)
        strides = (rows * columns,) * len(batch) + ((columns, 1) if letter == "N" else (1, rows))
        layouts.append(Layout(name, shape, strides))
    return layouts


MATMUL = Operation(
    name="matmul",
    revision=1,
    usual_layouts=_layouts,
    fill_exact=products.fill_small_integers,
    reference=products.reference,
    bound=products.bound,
    flops=products.flops,
    accuracy=products.accuracy,
    probes=product_probes.probes,
)
