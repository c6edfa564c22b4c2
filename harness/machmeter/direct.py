"""`check` and `compare` validate callables on given arguments, with no class or file."""

import contextlib
import io
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from machmeter.core import VENDOR, Cache, Case, Declaration, Implementation, Job
from machmeter.core.errors import BadInput, WrongResult
from machmeter.core.flags import BAD_DECLARATION
from machmeter.gpu.torch_private import pytree
from machmeter.implementations.libraries import require
from machmeter.report.tables import html_of, print_records
from machmeter.results.metrics import Ceilings, rated
from machmeter.results.record import Record
from machmeter.runner.attempt import attempt
from machmeter.runner.trial import Trial
from machmeter.timing.measure import check_cache
from machmeter.validation.reference import as_tensor

Function = Callable[..., Any]


class Rows(list[Record]):
    """A record for each callable. They print as a table in a terminal or a notebook."""

    def __repr__(self) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            print_records(self, "table")
        return printed.getvalue().rstrip()

    def _repr_html_(self) -> str:
        return html_of(self)


def check(
    fn: Function,
    *arguments: Any,
    reference: Function,
    fixed: Collection[str] = (),
    compare: Function | None = None,
    tf32: bool = False,
    accumulates: str = "",
) -> None:
    """Raises an AssertionError unless `fn(*arguments)` is as right as the reference allows."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    problem = _Problem(arguments, reference, fixed, compare, tf32)
    subject = problem.implementation(getattr(fn, "__name__", "fn"), fn, accumulates=accumulates)
    try:
        trial = Trial(problem.case, subject, device=problem.device, operation=problem.declaration)
        with contextlib.closing(trial):
            trial.check_hard_inputs()
            trial.check_many_calls()
    except WrongResult as wrong:
        raise AssertionError(str(wrong)) from None


def compare(
    functions: Mapping[str, Function],
    *arguments: Any,
    reference: Function,
    fixed: Collection[str] = (),
    compare: Function | None = None,
    tf32: bool = False,
    cache: Cache = "hot",
) -> Rows:
    """Validates and times each function in this process. The ratios are to the reference."""
    if not isinstance(functions, Mapping):
        raise TypeError('compare needs its functions by name, as in {"ours": ours}')
    problem = _Problem(arguments, reference, fixed, compare, tf32)
    check_cache(cache, problem.device)

    def record_of(subject: Implementation) -> Record:
        job = Job(
            case=problem.case, implementation=subject.name, device=problem.device, cache=cache
        )
        record = attempt(job, lambda: subject, problem.declaration)
        if BAD_DECLARATION in record.flags:
            raise BadInput(record.message)
        return record

    subjects = [problem.implementation(name, fn) for name, fn in functions.items()]
    vendor = record_of(problem.implementation(VENDOR, reference, arrays="torch"))
    return Rows(rated(record_of(subject), Ceilings(), vendor) for subject in subjects)


class _Problem:
    """The functions get arrays of the library that the arguments came from."""

    def __init__(
        self,
        arguments: Sequence[Any],
        reference: Function,
        fixed: Collection[str],
        compare: Function | None,
        tf32: bool,
    ) -> None:
        arrays = [each for each in pytree.tree_leaves(arguments) if hasattr(each, "__dlpack__")]
        if not arrays:
            raise BadInput("give the function's arguments, of which one at least is an array")
        is_numpy, is_torch = isinstance(arrays[0], np.ndarray), torch.is_tensor(arrays[0])
        self._arrays = "torch" if is_torch else "numpy" if is_numpy else "cupy"
        require(self._arrays)
        inputs = pytree.tree_map(_as_input, tuple(arguments))
        tensors = [each for each in pytree.tree_leaves(inputs) if torch.is_tensor(each)]
        self.device = "cuda" if any(each.is_cuda for each in tensors) else "cpu"

        if not isinstance(declared := reference, Declaration):
            name = getattr(reference, "__name__", "the reference")
            declared = Declaration(name=name, reference=reference, inputs=lambda: inputs)
        self.declaration = replace(
            declared,
            inputs=lambda: inputs,
            flops=None,
            bytes=None,
            fixed=(*declared.fixed, *([fixed] if isinstance(fixed, str) else fixed)),
            compare=compare or declared.compare,
        )
        dtype = "tf32" if tf32 else str(tensors[0].dtype).removeprefix("torch.")
        self.case = Case(
            operation=self.declaration.name,
            label="-".join([*("x".join(map(str, x.shape)) or "1" for x in tensors[:4]), dtype]),
            extents={},
            precision=dtype,
            layout="",
            settings={},
        )

    def implementation(
        self, name: str, fn: Function, arrays: str = "", accumulates: str = ""
    ) -> Implementation:
        if not callable(fn):
            raise TypeError(f"{name} must be a function, and not {type(fn).__name__}")
        return Implementation(
            name=name,
            operation=self.declaration.name,
            prepare=lambda case, *inputs: lambda: fn(*inputs),
            arrays=arrays or self._arrays,
            accumulates=accumulates,
        )


def _as_input(value: Any) -> Any:
    is_foreign = hasattr(value, "__dlpack__") and not torch.is_tensor(value)
    return as_tensor(value) if is_foreign else value
