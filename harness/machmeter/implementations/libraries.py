"""Imports optional libraries: an absent one skips its benchmarks, and a broken one fails them."""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType

from machmeter.core.errors import Unavailable


def require(module: str) -> ModuleType:
    package = module.partition(".")[0]
    if importlib.util.find_spec(package) is None:
        raise Unavailable(f"{package} is not installed")
    return importlib.import_module(module)


def require_gpu(on_gpu: bool, library: str) -> None:
    if not on_gpu:
        raise Unavailable(f"{library} needs a GPU")


@functools.cache
def require_cutensor() -> ModuleType:
    """nvmath has the bindings whether or not the library is there."""
    bindings, finder = require("nvmath.bindings.cutensor"), require("cuda.pathfinder")
    # The finder looks in this environment alone, but under asv the wheel is in the caller's.
    wheel = importlib.util.find_spec("cutensor")
    for folder in (wheel and wheel.submodule_search_locations) or ():
        if (library := Path(folder, "lib", "libcutensor.so.2")).exists():
            ctypes.CDLL(str(library))
            return bindings
    try:
        finder.load_nvidia_dynamic_lib("cutensor")
    except finder.DynamicLibNotFoundError as error:
        if "libcutensor" not in str(error):  # it is something that cuTENSOR needs
            raise
        raise Unavailable("cuTENSOR is not installed") from None
    return bindings


def require_nvcc() -> str:
    if nvcc := shutil.which("nvcc"):
        return nvcc
    raise Unavailable("nvcc is not on PATH")


def require_triton(on_gpu: bool) -> None:
    if not on_gpu and os.environ.get("TRITON_INTERPRET") != "1":
        raise Unavailable("Triton kernels need a GPU")
    require("triton")


def preload() -> None:
    """Does once, before forking, what each worker would repeat. It makes no CUDA call."""
    # A library that is absent or broken is reported by the rows that need it.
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
    # CuPy loads these at their first use, as when torch looks for a custom operator's source.
    for module in ("cupy.testing", "cupyx"):
        with contextlib.suppress(Exception):
            dir(sys.modules[module])
    with contextlib.suppress(Exception):
        importlib.import_module("triton.runtime.cache").triton_key()  # hashes all of Triton
