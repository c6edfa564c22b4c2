"""An implementation is one way to compute an operation."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

Call = Callable[[], object]
Prepare = Callable[..., Call | AbstractContextManager[Call]]
Details = Mapping[str, int | str]  # what a library found or chose, such as its number of solutions


@dataclass(frozen=True, kw_only=True)
class Implementation:
    """`prepare(case, *inputs, out)` returns the call to time, or a context manager that does."""

    name: str
    operation: str
    arrays: str = "torch"
    prepare: Prepare
    synchronises: bool = False
    """The call waits for the GPU, so its series is on the host clock."""
    build_seconds: float = 0
    """A first build may take this long beyond the timeout. `bench` then runs it only by name."""
    keeps_nans: bool = True
    """This is false for a copy that multiplies by one, which gives every NaN the same bits."""


@dataclass(frozen=True)
class Stage:
    """A call to time, with details to store or with work that follows off the clock."""

    call: Call
    finish: Call = lambda: None
    """If the call writes no output, this does the rest of the work so that it can be validated."""
    details: Details = field(default_factory=dict)

    def __call__(self) -> object:
        return self.call()
