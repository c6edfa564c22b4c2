"""Turns a column-major GEMM, as BLAS libraries log it, into a row-major case."""

from collections.abc import Iterable
from typing import NamedTuple

from machmeter.core import COMPLEX, FLOAT8S, Case
from machmeter.core.errors import BadInput
from machmeter.operations import matmul_case


class Matrix(NamedTuple):
    dtype: str
    transposed: str = "N"
    leading: int = 0
    """0 is the least that it can be."""
    batch_stride: int | None = None
    offset: int = 0


def gemm_case(
    extents: Iterable[int],
    a: Matrix,
    b: Matrix,
    d: Matrix,
    *,
    batch: int = 1,
    tf32: bool = False,
    alpha: float = 1,
    beta: float = 0,
    c: Matrix | None = None,
    bias: bool = False,
    scales: str = "",
) -> Case:
    """D(m, n) = op(A) · op(B) is Dᵀ = op(B)ᵀ · op(A)ᵀ to a row-major reader, so A and B swap.

    `extents` are m, n and k. A matrix keeps its letter, as reading it by rows transposes it.
    """
    m, n, k = extents
    letters = (b.transposed + a.transposed).upper()
    if "C" in letters and a.dtype in COMPLEX:
        raise BadInput("a conjugate transpose cannot be a case")
    if beta and c and c._replace(offset=0) != d._replace(offset=0):
        raise BadInput("C has another type or layout than D")
    if a.dtype != b.dtype and not {a.dtype, b.dtype} <= {*FLOAT8S}:
        raise BadInput(f"A is {a.dtype} and B is {b.dtype}")
    precision = "tf32" if tf32 and b.dtype == "float32" else b.dtype
    return matmul_case(
        n, k, m, precision, letters.replace("C", "T"), batch=batch,
        lda=b.leading, stride_a=b.batch_stride, offset_a=b.offset,
        ldb=a.leading, stride_b=a.batch_stride, offset_b=a.offset,
        ldc=d.leading, stride_out=d.batch_stride, offset_out=d.offset,
        alpha=alpha, beta=beta, bias=bias, scales=scales,
        b_dtype="" if a.dtype == b.dtype else a.dtype, out_dtype=d.dtype,
    )  # fmt: skip
