"""Finds the elements of a gradient that depend on how a tie is broken, or a kink's slope chosen."""

import math
from collections.abc import Mapping
from contextlib import suppress

import torch

from machmeter.core.errors import BadDeclaration, LeftOut
from machmeter.validation.constant import FLOAT64_NOISE
from machmeter.validation.inputs import Values
from machmeter.validation.nesting import GRAD
from machmeter.validation.perturb import SEED
from machmeter.validation.problem import Problem

HAIR, JUMP = 2.0**-44, 2.0**-20  # inputs that move by the first move no smooth output by the second
MOST_ROUNDS = 16
OF_THEIR_NORM = 1 / 8  # far above rounding, and far below a gradient that is given twice
OF_THEIR_REACH = 4  # times the largest jump that the reference has shown
Gradients = Mapping[str, torch.Tensor]


class Ties:
    def __init__(self, problem: Problem, values: Values, truth: Gradients) -> None:
        self._truth, self._reach = truth, 0.0
        self._tied = {name: torch.zeros_like(x, dtype=torch.bool) for name, x in truth.items()}
        self._keep_their_sum = {*((name,) for name in truth), tuple(truth)}
        """In each of these groups of gradients, a tie only decides which element gets a value."""
        if truth:
            self._find(problem, values)

    def excusing(self, given: Gradients) -> dict[str, torch.Tensor]:
        """Puts the truth where a kernel had a choice, unless it has lost or repeated a gradient."""
        excused, errors, sizes = dict(given), {}, {}
        for name in (each for each in self._tied if each in given and self._tied[each].any()):
            ours = given[name].to((true := self._truth[name]).dtype)
            free = self._tied[name] & ((ours - true).abs() <= OF_THEIR_REACH * self._reach)
            errors[name] = (ours - true)[free].sum()
            sizes[name] = max(true[free].norm(), ours[free].norm() / 2)
            excused[name] = torch.where(free, true, ours)
        for group in self._keep_their_sum:
            names = [name for name in group if name in errors]
            size = math.hypot(*(sizes[name] for name in names))
            if abs(sum(errors[name].item() for name in names)) > OF_THEIR_NORM * size:
                excused |= {name: given[name] for name in names}
        return excused

    def unbroken(self, name: str, nearby: torch.Tensor) -> torch.Tensor:
        """A run on nearby inputs breaks the ties, and that jump is no rounding error."""
        if name not in self._tied or nearby.shape != self._tied[name].shape:
            return nearby
        true = self._truth[name]
        return torch.where(self._tied[name], true, nearby.to(true.dtype))

    def _find(self, problem: Problem, values: Values) -> None:
        generator = torch.Generator(problem.device).manual_seed(SEED)
        largest = max(float(true.abs().nan_to_num(0, 0).max()) for true in self._truth.values())
        for _ in range(MOST_ROUNDS):
            known, hairs = self._count(), {}
            for place, name in enumerate(problem.inputs.names):
                if problem.values[place].requires_grad and values[place].is_floating_point():
                    # The known ones stay, so another of each tie wins in one of the directions.
                    is_known = self._tied.get(name + GRAD.text, torch.tensor(False))
                    hairs[place] = _hair(values[place], generator) * ~is_known
            for sign in (-1, 1):
                moved = [
                    x.double() + sign * hairs[p] if p in hairs else x for p, x in enumerate(values)
                ]
                with suppress(BadDeclaration):  # it may insist on a symmetric matrix, say
                    self._note(problem.reference.truth(moved), JUMP * largest + FLOAT64_NOISE)
            if known == self._count():
                return
        raise LeftOut("those values make many ties, which a kernel may break in any way")

    def _note(self, other: Gradients, jump: float) -> None:
        sums = {}
        for name, true in self._truth.items():
            if name in other and other[name].shape == true.shape:
                change = other[name].to(true) - true
                if (jumps := change.isfinite() & (change.abs() > jump)).any():
                    self._tied[name] |= jumps
                    self._reach = max(self._reach, float(change[jumps].abs().max()))
                    sums[name] = change[jumps].sum().item()
        self._keep_their_sum = {
            group
            for group in self._keep_their_sum
            if abs(sum(sums.get(n, 0) for n in group)) <= jump
        }

    def _count(self) -> int:
        return sum(int(each.sum()) for each in self._tied.values())


def _hair(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    sizes = tensor.detach().double().abs().nan_to_num(0, 0)
    noise = torch.randn(tensor.shape, generator=generator, device=generator.device)
    return HAIR * (sizes + sizes.mean()) * noise.to(tensor.device)
