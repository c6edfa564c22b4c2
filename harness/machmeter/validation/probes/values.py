"""Gives the inputs the values on which kernels go wrong."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import torch

from machmeter.validation.arrays import is_index
from machmeter.validation.expected import (
    on_changed_inputs,
    on_usual_inputs,
    only_if_finite,
    with_the_same_nans,
)
from machmeter.validation.perturb import CHANGES, applies, changed
from machmeter.validation.probes.probe import Probe, left_out, on_values, skip_hint
from machmeter.validation.problem import Judge, Problem
from machmeter.validation.regions import Places

MOST_VARIED, MOST_PAIRED = 4, 3
IGNORED_LABELS = (-1, -100)
Change = Callable[[torch.Tensor], torch.Tensor]


def probes(problem: Problem) -> Iterator[Probe]:
    values, free = problem.values, problem.free
    largest = max((values[place].numel() for place in free), default=0)
    for which, places in _groups(problem).items():
        for how in CHANGES:
            if applies(how, [values[place].dtype for place in places], largest):
                yield _changing(problem, f"{which} {how}", places, _by(problem, how))
        if any(values[place].ndim > 1 for place in places):
            # At zero, right kernels choose different slopes for a kink.
            judge = only_if_finite if problem.effects.gradients else on_changed_inputs
            yield _changing(problem, f"{which} with rows of zeros", places, _rows_of(0), judge)
        if masks := [place for place in places if values[place].real.float().isneginf().any()]:
            yield _changing(problem, f"{which} with rows of -inf", places, _rows_of(-torch.inf))
            padded = functools.partial(_left_padded, value=-torch.inf)
            yield _changing(problem, f"{which} with rows that start with -inf", masks, padded)
    if free[1:]:  # an input that is added to another has little effect when it alone shrinks
        how = "times 2^-9"
        if torch.float16 not in [values[place].dtype for place in free]:  # a product underflows
            yield _changing(problem, f"every input {how}", free, _by(problem, how))
    for pair in itertools.combinations(free[:MOST_PAIRED], 2):
        both = " and ".join(problem.inputs.names[place] for place in pair)
        yield _changing(problem, f"{both} both times 32", pair, _by(problem, "times 32"))
    if statistics := [p for p in problem.inputs.pinned if "running_" in problem.inputs.names[p]]:
        moved = functools.partial(_with_other_statistics, problem, statistics)
        yield on_values("on other running statistics", moved, on_changed_inputs)
    for place in sorted({*range(len(values))} - problem.inputs.pinned):
        yield from _of_masks_and_labels(problem, place)


def nan_probes(problem: Problem) -> Iterator[Probe]:
    def planted(places: Sequence[int], value: float) -> Places:
        made = {place: problem.values[place].detach().clone() for place in places}
        for each in made.values():
            each[tuple(extent // 3 for extent in each.shape)] = value
        return made

    hint = skip_hint("nans", "it need not pass those on")
    for which, places in _groups(problem).items():
        for what, value in (("a NaN", torch.nan), ("an infinity", torch.inf)):
            make = functools.partial(planted, places, value)
            name = f"on {which} with {what}"
            yield on_values(name, make, with_the_same_nans, family="nans", hint=hint)


def _groups(problem: Problem) -> dict[str, list[int]]:
    """Each input is changed alone. A large module's tensors are changed in runs, to save time."""
    names, held = problem.inputs.names, [p for p in problem.free if p in problem.inputs.held]
    groups = [[place] for place in problem.free if place not in held]
    length = -(-len(held) // MOST_VARIED) or 1
    groups += [held[start : start + length] for start in range(0, len(held), length)]
    return {" to ".join(dict.fromkeys((names[g[0]], names[g[-1]]))): g for g in groups}


def _changing(
    problem: Problem,
    name: str,
    places: Sequence[int],
    change: Change,
    judge: Judge = on_changed_inputs,
) -> Probe:
    def changes() -> Places:
        return {p: change(problem.values[p]) for p in places}

    return on_values(f"on {name}", changes, judge, hint=_fixed_hint(problem, places))


def _by(problem: Problem, how: str) -> Change:
    return lambda tensor: changed(tensor, CHANGES[how], problem.generator)


def _rows_of(value: float) -> Change:
    return lambda tensor: _with_rows_of(tensor, value) if tensor.ndim > 1 else tensor


def _with_rows_of(tensor: torch.Tensor, value: float) -> torch.Tensor:
    rows = tensor.detach().reshape(-1, tensor.shape[-1]).clone()
    rows[len(rows) // 2].fill_(value)
    rows[-1].fill_(value)
    return rows.view(tensor.shape)


def _left_padded(mask: torch.Tensor, value: float) -> torch.Tensor:
    """Each row keeps the last quarter of its other values, so an online softmax starts on none."""
    others = mask.detach().real.float() != value
    is_early = others.cumsum(-1) <= others.sum(-1, keepdim=True) * 3 // 4
    return torch.where(is_early, mask.new_full((), value), mask.detach())


def _with_other_statistics(problem: Problem, places: Sequence[int]) -> Places:
    """A new module's are 0 and 1, and a kernel that ignores them would pass."""
    return {place: problem.values[place].detach() * 1.5 + 0.25 for place in places}


def _of_masks_and_labels(problem: Problem, place: int) -> Iterator[Probe]:
    tensor, name = problem.values[place], problem.inputs.names[place]

    def probe(
        what: str, make: Callable[[], torch.Tensor], judge: Judge = on_changed_inputs
    ) -> Probe:
        hint = _fixed_hint(problem, [place])
        return on_values(f"on {name} {what}", lambda: {place: make()}, judge, hint=hint)

    def with_label(label: int) -> torch.Tensor:
        labels = tensor.flatten().clone()
        labels[1::5] = label
        return labels.view(tensor.shape)

    if tensor.dtype == torch.bool and tensor.ndim and tensor.numel():
        for flag in (False, True):  # some masks say what to keep, and others what to hide
            yield probe(f"with rows all {flag}", functools.partial(_with_rows_of, tensor, flag))
            padded = functools.partial(_left_padded, tensor, flag)
            yield probe(f"with rows that start with {flag}", padded)
    # Offsets and positions rise, and a kernel would follow a negative one out of its memory.
    elif is_index(tensor) and tensor.numel() > 2 and tensor.ndim and (tensor.diff() < 0).any():
        for label in IGNORED_LABELS:  # what leaks into an ignored row is small, so all of it counts
            make = functools.partial(with_label, label)
            yield probe(f"with labels of {label}", make, on_usual_inputs)
    elif is_index(tensor) and tensor.numel():
        yield left_out("values", "they may be offsets or lengths", f"on other values of {name}")


def _fixed_hint(problem: Problem, places: Sequence[int]) -> str:
    title = problem.inputs.paths[places[0]][0][0].name
    return f'If {title} cannot have such values, give fixed=["{title}"].'
