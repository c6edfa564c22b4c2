"""A matmul of float8 operands, each with one scale or with a scale for each row or column."""

import torch

from machmeter_kernels._checks import check_output
from machmeter_kernels._launches import run_planned
from machmeter_kernels._multiply import check_shapes, multiply
from machmeter_kernels._scales import Scales

FLOAT8_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2)
Scale = torch.Tensor | None


def scaled_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    scale_a: Scale = None,
    scale_b: Scale = None,
) -> None:
    """Set `out = (a @ b) * scale_a * scale_b`, for any strides.

    A scale is float32, with one element or with the shape (m, 1) for a and (1, n) for b.
    """
    if (scale_a is None) != (scale_b is None):
        raise ValueError("give both scales, or neither")
    scales = [each for each in (scale_a, scale_b) if each is not None]
    if torch.compiler.is_compiling():
        _operator(a, b, out, scales)
    else:
        run_planned(_scaled_matmul, [a, b, out, *scales])


@torch.library.custom_op("machmeter_kernels::scaled_matmul", mutates_args=["out"])
def _operator(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, scales: list[torch.Tensor]
) -> None:
    run_planned(_scaled_matmul, [a, b, out, *scales])


def _scaled_matmul(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, *scales: torch.Tensor
) -> None:
    for operand in (a, b):
        if operand.dtype not in FLOAT8_TYPES:
            raise TypeError(f"an input is {operand.dtype}; use one of {FLOAT8_TYPES}")
    if out.dtype == torch.float64:
        raise TypeError("sums are kept in float32, so the output cannot be float64")
    check_output(out, a, b, *scales)
    check_shapes(a, b, out)
    shapes = (len(out), 1), (1, out.shape[1])
    multiply(a, b, out, Scales(*map(_as_vector, scales, shapes)), tf32=False)


def _as_vector(scale: torch.Tensor, shape: tuple[int, int]) -> torch.Tensor:
    if scale.dtype != torch.float32:
        raise TypeError(f"a scale is {scale.dtype}, and not torch.float32")
    if scale.numel() == 1:
        return scale.as_strided((1,), (0,))
    if scale.shape != shape:
        given = tuple(scale.shape)
        raise ValueError(f"a scale needs one element or the shape {shape}, and not {given}")
    return scale[:, 0] if shape[1] == 1 else scale[0]
