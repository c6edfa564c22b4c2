"""Decides whether a call computed the right answer and touched nothing else."""

from collections.abc import Callable

import torch

from machmeter.core import Call, Case, Operation
from machmeter.core.errors import WrongResult
from machmeter.gpu.device import synchronise
from machmeter.validation.operands import INPUT_POISON, OUTPUT_POISON, Operand, bits_of

SEED = 2026
Fill = Callable[[torch.Tensor, torch.Generator], object]


def fill_random(tensor: torch.Tensor, generator: torch.Generator) -> None:
    tensor.normal_(generator=generator)


class Validator:
    """Owns a case's operands. Each check gives them values that no earlier call has seen."""

    def __init__(self, operation: Operation, case: Case, device: str, copies: int = 1) -> None:
        self._operation, self._case, self._device = operation, case, device
        self._generator = torch.Generator(device).manual_seed(SEED)
        *inputs, out = operation.layouts(case)
        self._inputs = [Operand(i, case.torch_dtype, device, copies, INPUT_POISON) for i in inputs]
        self._out = Operand(out, case.output_dtype, device, copies, OUTPUT_POISON)
        self._refill(fill_random)

    def tensors(self, copy: int) -> list[torch.Tensor]:
        """Returns one set of arguments, with the inputs first and the output last."""
        return [operand.values[copy] for operand in (*self._inputs, self._out)]

    def check_exact(self, run: Call, *, with_nans: bool = True) -> None:
        """`run` must write the output of every copy. Raises WrongResult."""

        def fill(tensor: torch.Tensor, generator: torch.Generator) -> None:
            self._operation.fill_exact(tensor, generator)
            if not with_nans:
                tensor.masked_fill_(tensor.isnan(), 1)

        self._check(run, fill, "the exact check")

    def check_random(self, run: Call, when: str) -> float:
        """Also returns the worst element's error, as a share of its bound."""
        return self._check(run, fill_random, f"random inputs {when}")

    def _check(self, run: Call, fill: Fill, name: str) -> float:
        self._refill(fill)
        self._out.fill_with_poison()
        snapshots = [operand.memory.clone() for operand in self._inputs]
        synchronise(self._device)
        run()
        synchronise(self._device)
        try:
            for operand, snapshot in zip(self._inputs, snapshots, strict=True):
                if (offset := operand.first_change(snapshot)) is not None:
                    raise WrongResult(f"input {operand.layout.name} changed at offset {offset}")
            del snapshots
            error = self._compare(exact=fill is not fill_random)
            self._check_surroundings()
        except WrongResult as wrong:
            raise WrongResult(f"{self._case.label}, {name}: {wrong}") from None
        return error

    def _refill(self, fill: Fill) -> None:
        for operand in self._inputs:
            operand.fill(lambda tensor: fill(tensor, self._generator))

    def _compare(self, exact: bool) -> float:
        inputs = [operand.values[0] for operand in self._inputs]
        reference = self._operation.reference(self._case, inputs)
        out = self._out.values
        if self._operation.bound is None:
            _require_equal(out, reference, differs=bits_of(out) != bits_of(reference))
            return 0.0
        if exact:
            rounded = reference.to(out.dtype)
            _require_equal(out, rounded, differs=out != rounded)
            return 0.0
        bound = self._operation.bound(self._case, inputs, reference)
        shares = (out - reference).abs_().div_(bound)
        worst = float(shares.max())
        if not worst <= 1:  # NaN fails too
            raise _describe_worst(out, reference, bound, shares, wrong=~(shares <= 1))
        return worst

    def _check_surroundings(self) -> None:
        bits_of(self._out.values).fill_(OUTPUT_POISON)
        if (offset := self._out.first_change(OUTPUT_POISON)) is not None:
            layout = self._out.layout
            raise WrongResult(
                f"memory outside the output was written, at offset {offset} from its start "
                f"(shape {layout.shape}, strides {layout.strides})"
            )


def _require_equal(out: torch.Tensor, expected: torch.Tensor, differs: torch.Tensor) -> None:
    if differs.any():
        errors = (out.double() - expected).abs_()
        raise _describe_worst(out, expected, errors.new_zeros(()), errors, differs)


def _describe_worst(
    out: torch.Tensor,
    expected: torch.Tensor,
    bound: torch.Tensor,
    badness: torch.Tensor,
    wrong: torch.Tensor,
) -> WrongResult:
    position = badness.nan_to_num(nan=torch.inf).masked_fill(~wrong, -1).argmax()
    copy, *index = (int(i) for i in torch.unravel_index(position, out.shape))
    element, wanted = out[copy, *index], float(expected[tuple(index)])
    unwritten = " (never written)" if bits_of(element) == OUTPUT_POISON else ""
    return WrongResult(
        f"worst element out{index} is {float(element)!r}{unwritten}, expected {wanted!r}; "
        f"error {abs(float(element) - wanted):.3g}, "
        f"bound {float(bound.expand_as(expected)[tuple(index)]):.3g}; "
        f"{int(wrong[copy].sum())} of {expected.numel()} elements are wrong"
    )
