"""An operation says what is computed, and a case gives one problem of it."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from machmeter.core.errors import BadInput, check_choice
from machmeter.core.implementation import Accuracy

if TYPE_CHECKING:
    import torch

PRECISIONS = ("float16", "bfloat16", "tf32", "float32", "float64")
FLOAT8 = "float8_e4m3"  # only the inputs of a matmul can have this precision
_STORED_AS = {"tf32": "float32", FLOAT8: "float8_e4m3fn"}


@dataclass(frozen=True, kw_only=True)
class Case:
    """One problem. The label names its series in stored results, so it never changes."""

    operation: str
    """This is empty for a stored row whose record is lost, so that only its label is known."""
    label: str
    extents: Mapping[str, int]
    precision: str
    layout: str
    equation: str = ""
    strides: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The strides of any operand that does not follow the layout, by the operand's name."""
    settings: Mapping[str, Any] | None = None
    """Only a declared operation's case has these. Its precision is its `dtype`, if it has one."""

    def __post_init__(self) -> None:
        if self.settings is not None:
            return
        if self.operation:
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
        return _torch_dtype(self.dtype)

    @property
    def output_dtype(self) -> torch.dtype:
        """Float8 is too narrow to hold a sum, so its output is bfloat16."""
        return _torch_dtype("bfloat16" if self.precision == FLOAT8 else self.dtype)


def _torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(importlib.import_module("torch"), name)
    return dtype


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


@dataclass(frozen=True)
class Probe:
    """The inputs of one check."""

    name: str
    fill: Callable[[int, torch.Tensor, torch.Generator], object]
    """This fills the input at a given place among the arguments."""
    accumulator: str = ""
    """For these inputs, the bound assumes this in place of the implementation's."""


@dataclass(frozen=True, kw_only=True)
class Operation:
    """What a family of cases means, and what counts as a right answer."""

    name: str
    revision: int
    """This is part of each series' version, so a change cuts it off from its stored history."""
    usual_layouts: Callable[[Case], Sequence[Layout]]
    """This gives the layouts of the inputs, and then that of the output."""
    fill_exact: Callable[[torch.Tensor, torch.Generator], object]
    """This fills an input with values for which only one answer is right."""
    reference: Callable[[Case, Sequence[torch.Tensor]], torch.Tensor]
    bound: Callable[[Case, Sequence[torch.Tensor], torch.Tensor, str], torch.Tensor] | None
    """This gives each element's allowed error. With None, the output must match bit for bit."""
    flops: Callable[[Case], int]
    accuracy: Callable[[Case, Accuracy], Accuracy] = lambda case, declared: Accuracy(
        keeps_nans=declared.keeps_nans
    )
    """This gives the part of an implementation's declaration that applies to the case."""
    probes: Callable[[Case, Accuracy], Iterable[Probe]] = lambda case, accuracy: ()
    """These are further inputs, beyond the exact and the standard-normal ones."""

    def layouts(self, case: Case) -> list[Layout]:
        layouts = {layout.name: layout for layout in self.usual_layouts(case)}
        for name, strides in case.strides.items():
            check_choice(f"{self.name} operand", name, layouts)
            if len(strides) != (axes := len(layouts[name].shape)) or min(strides, default=0) < 0:
                raise BadInput(f"{name} needs {axes} strides, none negative, and not {strides}")
            layouts[name] = replace(layouts[name], strides=tuple(strides))
        return list(layouts.values())

    def bytes_moved(self, case: Case) -> int:
        """The least traffic is that of reading each input once and writing the output once."""
        *inputs, out = (math.prod(layout.shape) for layout in self.usual_layouts(case))
        return sum(inputs) * case.torch_dtype.itemsize + out * case.output_dtype.itemsize
