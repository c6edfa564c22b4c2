"""Decides whether a call computed the right answer and touched nothing else."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from machmeter.core import Accuracy, Call, Case, Operation, Probe
from machmeter.core.errors import WrongResult
from machmeter.gpu.device import synchronise
from machmeter.validation.checker import SEED, Checker, Work
from machmeter.validation.operands import INPUT_POISON, OUTPUT_POISON, Operand, bits_of


def fill_random(tensor: torch.Tensor, generator: torch.Generator) -> None:
    tensor.normal_(generator=generator)


class Validator(Checker):
    """For a built-in operation, which has a proven bound and writes to its last argument."""

    def __init__(
        self, operation: Operation, case: Case, device: str, copies: int, accuracy: Accuracy
    ) -> None:
        self._operation, self._case, self._device = operation, case, device
        self.accuracy = operation.accuracy(case, accuracy)
        self.copies, self.flags = copies, self.accuracy.flags
        self.work = self.least_work = Work(operation.flops(case), operation.bytes_moved(case))
        self._generator = torch.Generator(device).manual_seed(SEED)
        *inputs, out = operation.operands(case)
        self._inputs = [Operand(*each, device, copies, INPUT_POISON) for each in inputs]
        self._out = Operand(*out, device, copies, OUTPUT_POISON)
        self._refill(_random("at first"))

    def arguments(self, copy: int) -> list[torch.Tensor]:
        operands = (*self._inputs, self._out)
        return [each.values[copy].data for each in operands if not each.layout.by_name]

    def named_arguments(self, copy: int) -> dict[str, torch.Tensor]:
        return {i.layout.name: i.values[copy].data for i in self._inputs if i.layout.by_name}

    def check_first(self, run: Call) -> None:
        def fill(place: int, tensor: torch.Tensor, generator: torch.Generator) -> None:
            self._operation.fill_exact(tensor, generator)
            if not self.accuracy.keeps_nans:
                tensor.masked_fill_(tensor.isnan(), 1)

        must_equal = self.accuracy.exact and self._operation.rounds_once(self._case)
        self._check(run, Probe("the exact check", fill), must_equal=must_equal)

    def check_random(self, run: Call, when: str) -> float:
        return self._check(run, _random(when))

    def check_hard_inputs(self, run: Call) -> None:
        for probe in self._operation.probes(self._case, self.accuracy):
            self._check(run, probe)

    def check_many_calls(self, run: Call) -> None:
        probe, out, accepted = _random("in repeated calls"), bits_of(self._out.values), None
        with self._on_inputs(probe):
            for _ in self._laps():
                self._run(run)
                if accepted is None or not torch.equal(out, accepted):
                    self._compare(probe, must_equal=False)
                    accepted = out.clone()

    def _check(self, run: Call, probe: Probe, *, must_equal: bool = False) -> float:
        with self._on_inputs(probe):
            self._run(run)
            return self._compare(probe, must_equal)

    @contextmanager
    def _on_inputs(self, probe: Probe) -> Iterator[None]:
        self._refill(probe)
        self._out.fill_with_poison()
        snapshots = [operand.memory.clone() for operand in self._inputs]
        try:
            try:
                yield
            finally:  # a changed input spoils the reference too, so it is the cause to name
                for operand, snapshot in zip(self._inputs, snapshots, strict=True):
                    if (offset := operand.first_change(snapshot)) is not None:
                        raise WrongResult(f"input {operand.layout.name} changed at offset {offset}")
            self._check_surroundings()
        except WrongResult as wrong:
            raise WrongResult(f"{self._case.label}, {probe.name}: {wrong}") from None

    def _run(self, run: Call) -> None:
        bits_of(self._out.values).fill_(OUTPUT_POISON)
        synchronise(self._device)
        run()
        synchronise(self._device)

    def _refill(self, probe: Probe) -> None:
        for place, operand in enumerate(self._inputs):
            with operand.filling() as tensor:
                fill = operand.layout.fill or functools.partial(probe.fill, place)
                fill(tensor, self._generator)

    def _compare(self, probe: Probe, must_equal: bool) -> float:
        inputs = [operand.values[0] for operand in self._inputs]
        reference = self._operation.reference(self._case, inputs)
        if not (out := self._out.values).numel():
            return 0.0
        if self._operation.bound is None:
            _require_equal(out, reference, differs=bits_of(out) != bits_of(reference))
            return 0.0
        if must_equal or out.dtype == torch.int32:
            rounded = reference.to(out.dtype)
            _require_equal(out, rounded, differs=out != rounded)
            return 0.0
        accumulator = probe.accumulator or self.accuracy.accumulates
        bound = self._operation.bound(self._case, inputs, reference, accumulator)
        shares = _distance(out, reference).div_(bound)
        if not shares.max() <= 1:
            # NaN may stand for an infinity, since a kernel's padding may multiply one by zero.
            # Complex parts, and sums that are taken in several steps, may do the reverse too.
            is_simple = self._operation.rounds_once(self._case) and not out.is_complex()
            agrees = out.isnan() | (out == reference) if is_simple else ~out.isfinite()
            shares.masked_fill_(~reference.isfinite() & agrees, 0)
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


def _random(when: str) -> Probe:
    return Probe(f"random inputs {when}", lambda place, *arguments: fill_random(*arguments))


def _distance(out: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    difference = out - reference
    return difference.abs() if difference.is_complex() else difference.abs_()


def _require_equal(out: torch.Tensor, expected: torch.Tensor, differs: torch.Tensor) -> None:
    if differs.any():
        errors = _distance(
            out, expected.to(torch.complex128 if out.is_complex() else torch.float64)
        )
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
    found, wanted = out[copy, *index].item(), expected[tuple(index)].item()
    unwritten = " (never written)" if (bits_of(out[copy, *index]) == OUTPUT_POISON).all() else ""
    return WrongResult(
        f"worst element out{index} is {found!r}{unwritten}, expected {wanted!r}; "
        f"error {abs(found - wanted):.3g}, "
        f"bound {float(bound.expand_as(expected)[tuple(index)]):.3g}; "
        f"{int(wrong[copy].sum())} of {expected.numel()} elements are wrong"
    )
