"""The types that every other part of the harness passes around."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, Self

import torch

from machmeter.card import CardState
from machmeter.errors import BadInput, check_choice

Call = Callable[[], object]
Prepare = Callable[..., Call | AbstractContextManager[Call]]
Cache = Literal["hot", "cold"]
Method = Literal["graph", "gated", "host"]
Details = Mapping[str, int | str]
"""What a library found or chose, such as its number of solutions. Stored with the result."""

PRECISIONS = ("float16", "bfloat16", "tf32", "float32", "float64")
FLOAT8 = "float8_e4m3"
"""A further precision, for the factors of a matmul only."""
_STORED_AS = {"tf32": "float32", FLOAT8: "float8_e4m3fn"}


@dataclass(frozen=True, kw_only=True)
class Case:
    """One problem. The label names its series in stored results, so it never changes."""

    operation: str
    label: str
    extents: Mapping[str, int]
    precision: str
    layout: str
    equation: str = ""
    strides: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """By operand, for those that do not follow the layout."""

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, (*PRECISIONS, FLOAT8))
        if self.precision == FLOAT8 and self.operation != "matmul":
            raise BadInput(f"{FLOAT8} is for matmul only, not for {self.operation}")
        for index, extent in self.extents.items():
            if not isinstance(extent, int) or extent < 1:
                raise BadInput(f"extent {index}={extent!r} is not a positive integer")

    @property
    def dtype(self) -> str:
        """How the inputs are stored. TF32 is a way of multiplying float32 values."""
        return _STORED_AS.get(self.precision, self.precision)

    @property
    def torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    @property
    def output_dtype(self) -> torch.dtype:
        """Float8 is too narrow to hold a sum."""
        return torch.bfloat16 if self.precision == FLOAT8 else self.torch_dtype


@dataclass(frozen=True)
class Layout:
    """Where a tensor's elements lie. Strides count elements."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def row_major(cls, name: str, *shape: int) -> Self:
        return cls(name, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @classmethod
    def column_major(cls, name: str, *shape: int) -> Self:
        return cls(name, shape, tuple(math.prod(shape[:axis]) for axis in range(len(shape))))

    @property
    def span(self) -> int:
        """Elements from the first to the last, padding included."""
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))


@dataclass(frozen=True, kw_only=True)
class Operation:
    """What a family of cases means, and what counts as a right answer."""

    name: str
    revision: int
    """Part of every series' version: a change cuts the series off from its stored history."""
    layouts: Callable[[Case], Sequence[Layout]]
    """The inputs, then the output."""
    fill_exact: Callable[[torch.Tensor, torch.Generator], object]
    """Fills an input with values for which only one answer is right."""
    reference: Callable[[Case, Sequence[torch.Tensor]], torch.Tensor]
    bound: Callable[[Case, Sequence[torch.Tensor], torch.Tensor], torch.Tensor] | None
    """Each element's allowed error, from the inputs and the reference. None: equal bit for bit."""
    flops: Callable[[Case], int]

    def bytes_moved(self, case: Case) -> int:
        """The least traffic: each input read once and the output written once."""
        *inputs, out = (math.prod(layout.shape) for layout in self.layouts(case))
        return sum(inputs) * case.torch_dtype.itemsize + out * case.output_dtype.itemsize


@dataclass(frozen=True, kw_only=True)
class Implementation:
    """`prepare(case, *inputs, out)` returns the call to time, or a context manager that does."""

    name: str
    operation: str
    arrays: str
    prepare: Prepare
    synchronises: bool = False
    """The call waits for the GPU, so its series is on the host clock."""
    build_seconds: float = 0
    """Allowed for a first build, on top of any timeout. `bench` runs such a one only by name."""
    keeps_nans: bool = True
    """False for a copy that multiplies by one, which gives every NaN the same bits."""


@dataclass(frozen=True)
class Stage:
    """A call to time, where there is more to say about it."""

    call: Call
    finish: Call = lambda: None
    """If the call writes no output, the untimed rest that shows whether it was right."""
    details: Details = field(default_factory=dict)

    def __call__(self) -> object:
        return self.call()


@dataclass(frozen=True, kw_only=True)
class Measurement:
    samples: list[float]
    """Seconds a call."""
    number: int
    """Calls in each sample."""
    method: Method
    card: CardState | None = None
    error: float | None = None
    """The worst element's error as a share of its bound; None where nothing was validated."""
    flags: tuple[str, ...] = ()
    """What a reader must know about the figure: "throttled", "shared" or "fits in L2"."""
    details: Details = field(default_factory=dict)

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a share of the median."""
        if len(self.samples) < 2:
            return 0.0
        lower, _, upper = statistics.quantiles(self.samples, n=4)
        return (upper - lower) / 2 / self.median
