"""Validates an implementation of a declared operation, on its inputs as made and as perturbed."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from machmeter.core import Accuracy, Call, Case, Declaration
from machmeter.core.errors import BadDeclaration, TooLarge, Unavailable, WrongResult, one_line
from machmeter.core.flags import OWN_COMPARISON
from machmeter.gpu.device import synchronise
from machmeter.gpu.torch_private import pytree
from machmeter.validation.checker import SEED, Checker, Work
from machmeter.validation.expected import Expected
from machmeter.validation.operands import INPUT_POISON, Operand, poison
from machmeter.validation.perturb import CHANGES, changed, is_fair
from machmeter.validation.reference import Outputs, Reference, returned_outputs, same_bits

TF32_ROUNDOFF = 2.0**-10
ROUNDINGS_OF_A_NARROW_SUM = 16


class DeclaredValidator(Checker):
    """`copies_for` gives the number of copies from the bytes of one call."""

    def __init__(
        self,
        declaration: Declaration,
        case: Case,
        device: str,
        copies_for: Callable[[int], int],
        accuracy: Accuracy,
    ) -> None:
        self._declaration, self._case, self._device = declaration, case, device
        self._seeds = itertools.count(SEED)
        self._least = TF32_ROUNDOFF if case.precision == "tf32" else 0
        if accuracy.accumulates:
            narrow = torch.finfo(getattr(torch, accuracy.accumulates)).eps / 2
            self._least = max(self._least, ROUNDINGS_OF_A_NARROW_SUM * narrow)
        self.flags = Accuracy(accumulates=accuracy.accumulates).flags
        self.flags += (OWN_COMPARISON,) * bool(declaration.compare)

        with self._within_memory():
            self._reference = reference = Reference(declaration, self._make_inputs())
            counters = declaration.flops, declaration.bytes
            given = [c and int(declaration.call_with_settings(c, case)) for c in counters]
            estimates = reference.flops, reference.bytes
            self.work = Work(
                *(e if g is None else g for g, e in zip(given, estimates, strict=True))
            )
            self.least_work = Work(*(each or 0 for each in given))  # an estimate may be too high
            self.copies = copies_for(max(self.work.bytes, 1))
            self._operands = {
                place: Operand.like(value, reference.names[place], self.copies, INPUT_POISON)
                for place, value in enumerate(reference.values)
                if torch.is_tensor(value)
            }
        self._leaves = [self._leaves_of(copy) for copy in range(self.copies)]
        self._usual_sizes: dict[str, float] = {}
        self._results: list[Any] = [None] * self.copies
        self._load(reference.values)
        if {*reference.changed} - {*reference.write_only}:
            self.reset = self._restore

    def arguments(self, copy: int) -> list[Any]:
        return self._reference.nested(self._leaves[copy])

    def watching(self, copy: int, call: Call) -> Call:
        results, leaves = self._results, [self._leaves[copy][p] for p in self._reference.with_grad]

        def watched() -> None:
            results[copy] = None  # so that the call can take the same memory again
            for leaf in leaves:
                leaf.grad = None
            results[copy] = call(), [leaf.grad for leaf in leaves]

        return watched

    def keep_results(self) -> Call:
        kept = list(self._results)

        def restore() -> None:
            self._results[:] = kept
            self._poison_results()

        return restore

    def check_first(self, run: Call) -> None:
        with self._naming("on the inputs as made"):
            self._check(run, self._reference.values, as_made=True)

    def check_random(self, run: Call, when: str) -> float:
        with self._naming(f"on new inputs {when}"):
            return self._check(run, self._draw(), as_made=True)

    def check_hard_inputs(self, run: Call) -> None:
        values, generator = self._reference.values, torch.Generator(self._device).manual_seed(SEED)
        free, names = self._reference.free, self._reference.names
        groups = {names[place]: [place] for place in free}
        if free[1:]:  # an input that is added to another has little effect when it alone shrinks
            groups["every input"] = free
        for (which, places), how in itertools.product(groups.items(), CHANGES):
            if is_fair(how, [values[place].dtype for place in places]):
                with self._naming(f"on {which} {how}"):
                    hard = list(values)
                    for place in places:
                        hard[place] = changed(values[place], CHANGES[how], generator)
                    self._check(run, hard, as_made=False)

    def check_many_calls(self, run: Call) -> None:
        with self._naming("in repeated calls"):
            self._check(run, self._draw(), as_made=True, laps=self._laps())

    def _check(
        self, run: Call, values: Sequence[Any], *, as_made: bool, laps: Iterator[int] | None = None
    ) -> float:
        self._load(values)
        expected, worst, accepted = None, 0.0, Outputs()
        for _ in laps or [0]:
            for outputs in self._outputs_of(run):
                # The references run last, or the call could find their answer in recycled memory.
                with self._within_memory():
                    problem = self._declaration, self._reference, self._values, self._least
                    expected = expected or Expected(*problem, {} if as_made else self._usual_sizes)
                    self._usual_sizes = self._usual_sizes or expected.sizes
                    if not (accepted and _same(outputs, accepted)):
                        worst = max(worst, expected.judge(outputs, as_made=as_made))
                        accepted = {name: each.clone() for name, each in outputs.items()}
        return worst

    def _outputs_of(self, run: Call) -> list[Outputs]:
        self._poison_results()
        snapshots = {place: operand.memory.clone() for place, operand in self._operands.items()}
        synchronise(self._device)
        run()
        synchronise(self._device)
        found = [self._collect(copy) for copy in range(self.copies)]
        if self._reference.changed:
            found = [{name: x.clone() for name, x in outputs.items()} for outputs in found]
            self._restore()
        for place, operand in self._operands.items():
            if (offset := operand.first_change(snapshots[place])) is not None:
                is_inside = (
                    0 <= offset < operand.layout.span and place not in self._reference.changed
                )
                what = "changed, which the reference leaves alone," if is_inside else "was overrun"
                raise WrongResult(f"input {operand.layout.name} {what} at offset {offset}")
        return found

    def _collect(self, copy: int) -> Outputs:
        (result, grads), reference = self._results[copy], self._reference
        for leaf in pytree.tree_leaves(result):
            if torch.is_tensor(leaf) and type(leaf) not in (torch.Tensor, torch.nn.Parameter):
                raise WrongResult(
                    f"it returned a {type(leaf).__name__}, which may put its work off"
                )
        returned = returned_outputs(result) if reference.returned else {}
        effects = reference.side_effects(self._leaves[copy], grads)
        if not returned and all(reference.returned.values()) and len(reference.changed) == 1:
            (only,) = reference.changed  # the reference returns what it changed, and this need not
            returned = dict.fromkeys(reference.returned, effects[reference.names[only]])
        if len(returned) != len(reference.returned):
            counts = f"{len(returned)} outputs, and the reference returns {len(reference.returned)}"
            raise WrongResult(f"it returned {counts}")
        if returned.keys() != reference.returned.keys():  # a tuple of one, say
            returned = dict(zip(reference.returned, returned.values(), strict=True))
        return returned | effects

    def _poison_results(self) -> None:
        """The next call is likely to get the same memory, and must not find an answer in it."""
        if self._reference.returned or self._reference.with_grad:
            for output in returned_outputs(self._results).values():
                if not any(operand.holds(output) for operand in self._operands.values()):
                    poison(output)

    def _leaves_of(self, copy: int) -> list[Any]:
        leaves = list(self._reference.values)
        for place, operand in self._operands.items():
            needs_grad = place in self._reference.with_grad
            leaves[place] = operand.values[copy].data.requires_grad_(needs_grad)
        return leaves

    def _load(self, values: Sequence[Any]) -> None:
        self._values = list(values)
        for place, operand in self._operands.items():
            if place in self._reference.write_only:
                self._values[place] = torch.full_like(values[place], torch.nan)
            self._values[place] = operand.load(self._values[place])

    def _restore(self) -> None:
        for place in self._reference.changed:
            self._operands[place].load(self._values[place])

    def _make_inputs(self) -> Sequence[Any]:
        gpus = [torch.cuda.current_device()] if self._device == "cuda" else []
        with torch.random.fork_rng(gpus), torch.device(self._device):
            torch.default_generator.manual_seed(seed := next(self._seeds))
            if gpus:
                torch.cuda.manual_seed(seed)
            try:
                made = self._declaration.call_with_settings(self._declaration.inputs, self._case)
            except Unavailable:
                raise
            except Exception as error:
                name = self._declaration.name
                raise BadDeclaration(
                    f"the inputs of {name} cannot be made: {one_line(error)}"
                ) from error
        return made if isinstance(made, tuple | list) else [made]

    def _draw(self) -> Sequence[Any]:
        """The call is bound to the first draw's shapes and plain values, so those must stay."""
        first, new = self._reference.values, pytree.tree_leaves(tuple(self._make_inputs()))
        described = (
            [x.shape if torch.is_tensor(x) else repr(x) for x in xs] for xs in (first, new)
        )
        values = list(new if next(described) == next(described) else first)
        for place in self._reference.free:
            if same_bits(values[place], first[place]):  # a remembered answer must still be wrong
                values[place] = changed(first[place], self._shuffled, torch.default_generator)
        return values

    def _shuffled(self, values: torch.Tensor, _: torch.Generator) -> torch.Tensor:
        return values.roll(next(self._seeds) - SEED) * 0.75

    @contextmanager
    def _naming(self, check: str) -> Iterator[None]:
        try:
            yield
        except WrongResult as wrong:
            raise WrongResult(f"{self._case.label}, {check}: {wrong}") from None

    @contextmanager
    def _within_memory(self) -> Iterator[None]:
        """This is for the harness's own work. A call that runs out of memory has failed."""
        try:
            yield
        except (RuntimeError, BadDeclaration) as error:
            cause = error.__cause__ or error
            if not (isinstance(cause, torch.OutOfMemoryError) or "can't allocate" in str(cause)):
                raise
            size = re.search(r"(?i)tried to allocate [\d.]+ \w+|$", str(cause))
            raise TooLarge(
                f"{self._case.label} is too large to validate: its inputs and its reference in "
                f"float64 do not fit in memory. {size and size[0]}"
            ) from None


def _same(one: Outputs, other: Outputs) -> bool:
    return one.keys() == other.keys() and all(same_bits(one[name], other[name]) for name in one)
