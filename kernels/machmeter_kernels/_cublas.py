"""A batch of matmuls by cuBLAS, with the precision that our own kernels have."""

import contextlib
from collections.abc import Iterator

import torch


def multiply_in_cublas(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, tf32: bool) -> None:
    with torch.no_grad(), _full_precision_sums(tf32):
        torch.bmm(a, b, out=out)


@contextlib.contextmanager
def _full_precision_sums(tf32: bool) -> Iterator[None]:
    """torch takes these choices only from settings of the whole process."""
    flags = torch.backends.cuda.matmul
    wanted = {"allow_fp16_accumulation": False}
    before = {name: getattr(flags, name) for name in wanted}
    for name in (f"allow_{half}_reduced_precision_reduction" for half in ("fp16", "bf16")):
        wanted[name] = False
        before[name] = getattr(flags, name), getattr(flags, f"{name}_split_k")  # set as a pair
    try:
        for name, value in wanted.items():
            setattr(flags, name, value)
        is_set = (flags.fp32_precision == "tf32") == tf32
        with contextlib.nullcontext() if is_set else _tf32_switched(tf32):
            yield
    finally:
        for name, value in before.items():
            setattr(flags, name, value)


@contextlib.contextmanager
def _tf32_switched(allowed: bool) -> Iterator[None]:
    """torch has an old and a new setting, and raises if one is read while they disagree."""
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    new, old = [backend.fp32_precision for backend in backends], "highest"
    with contextlib.suppress(RuntimeError):
        old = torch.get_float32_matmul_precision()
    try:
        torch.set_float32_matmul_precision("high" if allowed else "highest")  # it changes both
        yield
    finally:
        torch.set_float32_matmul_precision(old)
        for backend, precision in zip(backends, new, strict=True):
            backend.fp32_precision = precision
