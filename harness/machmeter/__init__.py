"""Times GPU tensor operations, and never a wrong answer. This module is the whole public API."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from machmeter.core import Case, Implementation, Measurement, Stage
from machmeter.core.errors import Unavailable, WrongResult

if TYPE_CHECKING:
    from machmeter.cases.files import read_cases
    from machmeter.cases.recording import record_cases
    from machmeter.cases.sweeps import sweep
    from machmeter.direct import check, compare
    from machmeter.implementations import implementation
    from machmeter.implementations.libraries import preload
    from machmeter.implementations.subject import load
    from machmeter.operations import (
        addmm_case,
        contraction_case,
        copy2d_case,
        matmul_case,
        operation,
        transpose_case,
    )
    from machmeter.results.compare import judge, process_medians
    from machmeter.runner.suite import Suite
    from machmeter.timing.do_bench import do_bench
    from machmeter.timing.measure import measure

__version__ = "0.1.0"
__all__ = [
    "Case", "Implementation", "Measurement", "Stage", "Suite", "Unavailable", "WrongResult",
    "__version__", "addmm_case", "check", "compare", "contraction_case", "copy2d_case", "do_bench",
    "implementation", "judge", "load", "matmul_case", "measure", "operation", "preload",
    "process_medians", "read_cases", "record_cases", "sweep", "transpose_case",
]  # fmt: skip

# Every asv command imports this package for its plugin, and most need not wait for torch or SciPy.
_LOADED_ON_USE = {
    "Suite": "runner.suite",
    "check": "direct",
    "compare": "direct",
    "do_bench": "timing.do_bench",
    "read_cases": "cases.files",
    "record_cases": "cases.recording",
    "sweep": "cases.sweeps",
    "operation": "operations",
    "implementation": "implementations",
    "judge": "results.compare",
    "load": "implementations.subject",
    "measure": "timing.measure",
    "preload": "implementations.libraries",
    "process_medians": "results.compare",
} | {name: "operations" for name in __all__ if name.endswith("_case")}


def __getattr__(name: str) -> Any:
    if name in _LOADED_ON_USE:
        return getattr(importlib.import_module(f"machmeter.{_LOADED_ON_USE[name]}"), name)
    if name.isidentifier() and importlib.util.find_spec(f"machmeter.{name}"):
        return importlib.import_module(f"machmeter.{name}")  # as in machmeter.errors.Unavailable
    raise AttributeError(f"module 'machmeter' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
