"""Finds out what a reference does, by running it."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from machmeter.core.errors import BadDeclaration
from machmeter.gpu.torch_private import DispatchMode, family_of, version_of
from machmeter.validation.arrays import aliases, is_real_or_complex, same_bits
from machmeter.validation.indices import IndexGuard
from machmeter.validation.nesting import is_shared, position_of, walk
from machmeter.validation.outputs import (
    Outputs,
    form_of,
    leaves_of,
    name_of,
    require_visible,
    returned_outputs,
)
from machmeter.validation.problem import Problem
from machmeter.validation.reference import WIDER
from machmeter.validation.structure import is_numeric


class CountingFlops(DispatchMode):
    """It has the formulas of torch's FlopCounterMode, which would itself import the compiler."""

    def __init__(self, guard: IndexGuard) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops, self._guard = 0, guard

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._guard.check(func, args, kwargs or {})
        result = func(*args, **(kwargs or {}))
        if (
            re.search("mm|conv|attention", str(family := family_of(func)))
            or func.namespace != "aten"
        ):
            # This imports Triton, which is slow and reads TRITON_INTERPRET once and for all.
            from torch.utils.flop_counter import flop_registry

            if formula := flop_registry.get(family):
                self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result


def survey(problem: Problem) -> None:
    """Fills in the problem's effects, and refuses a reference that cannot serve."""
    reference, effects, values = problem.reference, problem.effects, problem.values
    _watch_a_run(problem)
    truth = reference.truth(values)
    again = [each.detach() for each in values]  # for the same objects, it keeps its answer
    if not problem.operation.compare and not agree(truth, reference.truth(again)):
        raise BadDeclaration(
            f"the reference of {problem.operation.name} gives different answers for the same "
            "inputs. If it draws random numbers, even from a generator, make them a tensor among "
            "its inputs or give compare=. If it keeps state between calls, make that an argument"
        )
    # Each takes a run of the reference, and a model has hundreds of running statistics.
    changed = [place for place in effects.changed if place not in problem.inputs.held]
    effects.write_only = [place for place in changed if _is_write_only(problem, place, truth)]
    effects.bytes -= sum(values[place].nbytes for place in effects.write_only)


def agree(one: Mapping[str, torch.Tensor], other: Mapping[str, torch.Tensor]) -> bool:
    """For two runs in float64. Sums by atomics differ in their last bits."""

    def is_close(x: torch.Tensor, y: torch.Tensor) -> bool:
        if same_bits(x, y) or not (x.shape == y.shape and x.dtype in WIDER.values()):
            return same_bits(x, y)
        slack = 1e-9 * float(x.abs().nan_to_num(0, 0).max())
        return torch.allclose(x, y, rtol=0, atol=slack, equal_nan=True)

    return one.keys() == other.keys() and all(is_close(one[name], other[name]) for name in one)


def _watch_a_run(problem: Problem) -> None:
    inputs, effects, reference = problem.inputs, problem.effects, problem.reference
    own = inputs.copies(problem.values)
    arguments, versions = inputs.holding(own), [version_of(each) for each in own]
    before, contents = [each.data for each in own], dict(walk(arguments))
    reached: list[bool] = []  # by a backward pass
    for leaf in (each for each in own if each.requires_grad):
        leaf.register_hook(lambda _: reached.append(True))
    result = reference.run(arguments, counter := CountingFlops(problem.guard))
    effects.flops = counter.flops

    moved = [position_of(old) != position_of(new) for old, new in zip(before, own, strict=True)]
    effects.changed = [
        place
        for place, (old, new) in enumerate(zip(problem.values, own, strict=True))
        if version_of(new) != versions[place] or moved[place] or not same_bits(old, new)
        if place not in inputs.scratch
    ]
    changes = effects.left_behind(arguments, own).changes
    effects.assigned = [path for path, each in changes.items() if is_numeric(each)]
    replaced = {p for p, x in walk(arguments) if x is not contents.get(p) and not is_shared(x)}
    effects.moves = any(moved) or bool((changes.keys() | replaced) - effects.first_gradients)

    effects.form = form_of(result)
    with reference.judgeable():
        returned = returned_outputs(result)
        require_visible(result)
    side_effects = effects.as_outputs(before, effects.left_behind(arguments, own))
    if not (returned or side_effects or side_effects.changes):
        name = problem.operation.name
        raise BadDeclaration(f"the reference of {name} returns no tensor and changes no input")
    leaves = leaves_of(result, effects.form)
    forward = {name_of(path): x for path, x in leaves if torch.is_tensor(x) and x.requires_grad}
    effects.gradients = {*returned, *side_effects} - {*forward} if reached else set()
    effects.differentiable = {name: (x.shape, x.dtype, x.device) for name, x in forward.items()}
    in_place = {position_of(own[place]): inputs.names[place] for place in effects.changed}
    effects.returned = {name: in_place.get(position_of(x)) for name, x in returned.items()}
    effects.aliases = {*aliases(returned, dict(zip(inputs.names, own, strict=True)))}

    starts = {own[place].data_ptr() for place in effects.changed}
    new = [x for x in returned.values() if x.data_ptr() not in starts]
    effects.bytes = sum(x.nbytes for x in (*problem.values, *new, *side_effects.values()))


def _is_write_only(problem: Problem, place: int, truth: Outputs) -> bool:
    if not is_real_or_complex(old := problem.values[place]):
        return False
    poisoned = problem.inputs.with_changes(problem.values, {place: torch.full_like(old, torch.nan)})
    try:
        return agree(truth, problem.reference.truth(poisoned))
    except BadDeclaration:
        return False
