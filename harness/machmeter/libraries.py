"""Imports optional libraries: an absent one skips its benchmarks, and a broken one fails them."""

import contextlib
import importlib
import importlib.util
import os
from types import ModuleType

from machmeter.errors import Unavailable


def require(module: str) -> ModuleType:
    package = module.partition(".")[0]
    if importlib.util.find_spec(package) is None:
        raise Unavailable(f"{package} is not installed")
    return importlib.import_module(module)


def require_triton(on_gpu: bool) -> None:
    if not on_gpu and os.environ.get("TRITON_INTERPRET") != "1":
        raise Unavailable("Triton kernels need a GPU")
    require("triton")


def preload() -> None:
    """Do once, before forking, what each measuring process would repeat. No CUDA calls."""
    # A library that is absent or broken gets its say in the set-up of the rows that need it.
    for module in (
        "cuda.bindings.driver",
        "cupy",
        "ml_dtypes",
        "nvmath.bindings.cublasLt",
        "triton",
        "triton.experimental.gluon.nvidia.hopper",  # Triton imports it at a kernel's first launch
    ):
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    with contextlib.suppress(Exception):
        importlib.import_module("triton.runtime.cache").triton_key()  # hashes all of Triton
