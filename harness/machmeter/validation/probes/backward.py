"""Checks the gradients, as the outputs of a call that runs both passes."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import torch

from machmeter.core import Arguments, Call, Case, Implementation, Operation, Stage
from machmeter.core.errors import LeftOut, WrongResult, one_line
from machmeter.validation.expected import on_changed_inputs
from machmeter.validation.nesting import in_place_of, walk
from machmeter.validation.outputs import Form, leaves_of, name_of
from machmeter.validation.probes.probe import Probe, left_out, run_probes, skip_hint
from machmeter.validation.problem import Judge, Problem
from machmeter.validation.validator import Validator, stage_of

Tensors = Sequence[torch.Tensor]
Backward = Callable[[Tensors, Tensors, Tensors], None]
"""It takes outputs, their upstream gradients and the leaves, and sets each leaf's `.grad`."""
UPSTREAM = "upstream gradient"
MOST_FROZEN = 4
HINT = 'To check the forward pass alone, give skip=["backward"], or call it under torch.no_grad().'


def probes(problem: Problem, within: Callable[[Problem], Iterable[Probe]]) -> Iterator[Probe]:
    """`within` gives the probes that are run on the backward pass of all the outputs."""
    if reason := why_not(problem):
        yield left_out("backward", reason)
        return

    def probe(
        name: str, outputs: Collection[str], inner: Callable[[Problem], Iterable[Probe]]
    ) -> Probe:
        def run(validator: Validator) -> float:
            with closing(of_the_gradients(validator, outputs, f"{name}, ")) as both:
                # For one output, a kernel may still add up terms of the others' size that cancel.
                is_alone = len(outputs) < len(problem.effects.differentiable)
                worst = both.check(both.problem.values, on_changed_inputs if is_alone else None)
                run_probes(both, inner(both.problem))
                return worst

        return Probe("backward", name, run, HINT, is_essential=True)

    for place in problem.free:
        if not (problem.values[place].requires_grad or place in problem.inputs.held):
            name = f"the gradient of {problem.inputs.names[place]}"
            yield left_out("backward", "it requires none", name)
    outputs = problem.effects.differentiable
    yield probe("in the backward pass", outputs, within)
    for name in outputs if len(outputs) > 1 else ():
        yield probe(f"in the backward pass of {name} alone", [name], lambda _: ())
    hint = skip_hint("state", "it keeps a workspace from one pass to the next on purpose")
    yield Probe("state", "in the backward pass, with another call in between", _interrupted, hint)
    # torch.compile builds a graph for each, and a model's first layer is the usual case.
    leaves = [place for place, each in enumerate(problem.values) if each.requires_grad]
    for place in leaves[: MOST_FROZEN if problem.operation.thorough else 1] if leaves[1:] else ():
        name = f"in the backward pass, when {problem.inputs.names[place]} needs no gradient"
        yield Probe("backward", name, functools.partial(_with_one_frozen, place), HINT)


def _with_one_frozen(place: int, validator: Validator) -> None:
    inputs = validator.problem.inputs
    tensors = [in_place_of(each, each) for each in inputs.arrays]
    tensors[place].requires_grad_(False)
    problem = validator.problem.with_arguments(Arguments(inputs.holding(tensors), inputs.keywords))
    if reason := why_not(problem):
        raise LeftOut(reason)
    with closing(validator.varied(problem)) as other:
        check_once(other, on_changed_inputs)


def _interrupted(validator: Validator) -> float:
    """A second layer runs between the first's passes, and again before its gradients are used."""
    outputs = validator.problem.effects.differentiable
    with closing(of_the_gradients(validator, outputs)) as second:
        other = second.problem.draw()

        def between() -> None:
            second.load(other)
            second.call()

        def interrupted(roots: Tensors, upstream: Tensors, leaves: Tensors) -> None:
            between()
            given = torch.autograd.grad(roots, leaves, upstream, materialize_grads=True)
            between()
            _accumulate_gradients(leaves, given, leaves)

        operation, subject = posed(validator, outputs, _accumulate_gradients, own=interrupted)
        problem = validator.problem.varied(operation)
        with closing(validator.varied(problem, implementation=subject)) as first:
            return first.check(first.problem.values)


def why_not(problem: Problem) -> str:
    effects = problem.effects
    reasons = {
        "given in skip": "backward" in problem.operation.skip,
        "the call has a backward pass of its own, which is checked": effects.gradients,
        "grad mode is off": not torch.is_grad_enabled(),
        "no input requires a gradient": not any(each.requires_grad for each in problem.values),
        "no output of the reference has a gradient": not effects.differentiable,
        "compare= judges only the outputs": problem.operation.compare,
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def check_once(validator: Validator, judge: Judge) -> None:
    problem = validator.problem
    if not why_not(problem):
        with closing(of_the_gradients(validator, problem.effects.differentiable)) as both:
            both.check(both.problem.values, judge)


def of_the_gradients(validator: Validator, outputs: Collection[str], within: str = "") -> Validator:
    operation, subject = posed(validator, outputs, _accumulate_gradients)
    problem = validator.problem.varied(operation)
    return validator.varied(problem, implementation=subject, within=within)


def posed(
    validator: Validator,
    outputs: Collection[str],
    backward: Backward,
    *,
    own: Backward | None = None,
    is_alone: bool = False,
) -> tuple[Operation, Implementation]:
    """The upstream gradients are one more input, which a kernel may overwrite, as many do.

    The implementation may have its `own` way to go back. If that `is_alone`, its forward pass
    comes before each call.
    """
    problem = validator.problem
    operation, form, inputs = problem.operation, problem.effects.form, problem.inputs
    upstream = {}
    for name in outputs:
        shape, dtype, device = problem.effects.differentiable[name]
        drawn = torch.randn(
            shape,
            dtype=dtype if dtype.itemsize > 1 else torch.float32,
            generator=problem.generator,
            device=problem.device,
        )
        upstream[name] = drawn.to(device, dtype)
    arguments = Arguments({**inputs.contents[()], UPSTREAM: upstream}, (*inputs.keywords, UPSTREAM))
    both = replace(
        operation,
        inputs=lambda case: arguments,
        reference=functools.partial(_both_passes, operation.reference, form, backward),
        scratch=(*(operation.scratch or ()), UPSTREAM),
    )
    prepare = functools.partial(_prepare, validator.implementation, form, own or backward, is_alone)
    return both, replace(validator.implementation, prepare=prepare)


def assign_gradients(roots: Tensors, upstream: Tensors, leaves: Tensors) -> None:
    """This is for timing. To accumulate them, torch would copy some."""
    given = torch.autograd.grad(roots, leaves, upstream, materialize_grads=True)
    for leaf, gradient in zip(leaves, given, strict=True):
        leaf.grad = gradient


def _accumulate_gradients(roots: Tensors, upstream: Tensors, leaves: Tensors) -> None:
    # With `inputs`, a parameter that the function holds in a closure gets no `.grad`.
    torch.autograd.backward(roots, upstream, inputs=leaves)
    for leaf in leaves:
        if leaf.grad is None:
            leaf.grad = torch.zeros_like(leaf)


def _both_passes(
    function: Callable[..., Any], form: Form, backward: Backward, /, *inputs: Any, **options: Any
) -> Any:
    go_back = _going_back(form, backward, options.pop(UPSTREAM), (inputs, options))
    return go_back(function(*inputs, **options))


@contextmanager
def _prepare(
    implementation: Implementation,
    form: Form,
    backward: Backward,
    is_alone: bool,
    case: Case,
    /,
    *inputs: Any,
    **options: Any,
) -> Iterator[Call]:
    go_back = _going_back(form, backward, options.pop(UPSTREAM), (inputs, options))
    results: list[object] = []

    def go_forward() -> None:
        results.clear()
        results.append(forward())

    with ExitStack() as undo:
        forward = stage_of(implementation, implementation.prepare(case, *inputs, **options), undo)
        if is_alone:
            yield Stage(lambda: go_back(results.pop()), before=go_forward)
        else:
            yield lambda: go_back(forward())


def _going_back(
    form: Form, backward: Backward, upstream: Mapping[str, torch.Tensor], arguments: object
) -> Callable[[object], object]:
    """That takes the forward pass's result, which it must leave alone, and returns it."""
    found = {id(x): x for _, x in walk(arguments) if torch.is_tensor(x) and x.requires_grad}
    leaves = [each for each in found.values() if each.is_leaf]

    def go_back(result: object) -> object:
        if torch.is_tensor(result) and form.is_leaf:  # the host's time here is in the figure
            outputs = dict.fromkeys(upstream, result)
        else:
            outputs = {name_of(path): each for path, each in leaves_of(result, form)}
        for name in upstream:
            if not getattr(outputs[name], "requires_grad", False):
                raise WrongResult(f"{name} has no gradient, and the reference's has one")
        try:
            backward([outputs[name] for name in upstream], [*upstream.values()], leaves)
        except RuntimeError as error:
            if "returned an invalid gradient" in str(error):  # autograd's verdict, and no refusal
                raise WrongResult(one_line(error)) from None
            raise
        return result

    return go_back
