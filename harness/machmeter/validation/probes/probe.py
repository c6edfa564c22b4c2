"""What a probe is, and the loop that runs a list of them."""

import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from machmeter.core import Call
from machmeter.core.errors import (
    BadDeclaration,
    Failed,
    LeftOut,
    MayBeMeant,
    Rejected,
    Unavailable,
    WrongResult,
    one_line,
)
from machmeter.core.implementation import calling
from machmeter.gpu.device import synchronise
from machmeter.validation.buffers import Buffers
from machmeter.validation.nesting import copied
from machmeter.validation.perturb import SEED
from machmeter.validation.problem import Judge
from machmeter.validation.regions import Places
from machmeter.validation.report import Entry
from machmeter.validation.validator import Validator, is_the_implementations

OF_MEMORY = ("layouts", "state")
"""These families change no value, so the reference has not yet shown that they are legal."""


class Probe(NamedTuple):
    family: str
    name: str
    """A failure's message begins with it."""
    run: Callable[[Validator], float | None]
    """It raises WrongResult or LeftOut, or gives the worst error as a share of what is allowed."""
    hint: str = ""
    """How to declare a failure that is meant."""
    parts: Sequence["Probe"] = ()
    """Each makes one of its changes alone. They run unless it passes."""
    is_essential: bool = False
    """An error in the implementation is then no refusal, and is raised."""
    can_shrink: bool = True
    """It is quick and safe to run on smaller inputs."""

    def __call__(self, validator: Validator) -> float:
        problem, name = validator.problem, validator.within + self.name
        problem.generator.manual_seed(SEED + zlib.crc32(name.encode()))  # so it can run alone
        try:
            worst = self.run(validator)
        except Rejected:
            raise
        except WrongResult as wrong:
            hints = [wrong.hint] if isinstance(wrong, MayBeMeant) else []
            raise Rejected(
                problem.case.label,
                name,
                str(wrong),
                [*hints, self.hint],
                can_shrink=self.can_shrink,
            ) from None
        problem.report.passed.append(Entry(self.family, name))
        return worst or 0.0


def run_probes(validator: Validator, probes: Iterable[Probe]) -> None:
    problem, within = validator.problem, validator.within
    only = problem.operation.only
    for probe in probes:
        if probe.family in problem.operation.skip:
            problem.report.left_out.append(Entry(probe.family, "", "given in skip"))
        elif only is None or f"{only}, ".startswith(f"{within}{probe.name}, "):
            with warnings.catch_warnings(action="ignore"):  # they are about our inputs
                _run_with_parts(validator, probe)
        else:
            run_probes(validator, probe.parts)


def run_all_probes(validator: Validator) -> None:
    """Those that a timed row gets. The one in dirty memory comes before any value changes."""
    first, *others = validator.problem.operation.probes(validator.problem)
    try:
        first(validator)
    except Rejected as rejected:
        if _fails_the_reference(validator, first):
            raise BadDeclaration(
                "the reference fails against itself in guarded memory, so it may depend on where "
                f"its inputs lie in their storage, as as_strided can: {one_line(rejected)}"
            ) from None
        raise
    run_probes(validator, others[:1])
    hint = 'If it keeps something that it made from the parameters, give fixed=["parameters"].'
    drawn = on_new_values("on other values")._replace(
        hint=hint * bool(validator.problem.inputs.held)
    )
    drawn(validator)
    run_probes(validator, [*others[1:], REPEATED_CALLS])


def _run_with_parts(validator: Validator, probe: Probe) -> None:
    report = validator.problem.report
    try:
        outcome = _outcome(validator, probe)
    except Rejected as rejected:
        if rejected.can_shrink:
            for part in probe.parts:  # one of them may name the cause
                _outcome(validator, part)
        raise
    if outcome and probe.parts:
        for part in probe.parts:
            _run_with_parts(validator, part)
    elif outcome:
        is_refusal, reason = outcome
        name = probe.name and validator.within + probe.name
        (report.refused if is_refusal else report.left_out).append(
            Entry(probe.family, name, reason)
        )


def _outcome(validator: Validator, probe: Probe) -> tuple[bool, str] | None:
    """Unless it passes, gives whether the implementation refused, and the reason."""
    try:
        probe(validator)
    except WrongResult:
        if probe.family in OF_MEMORY and _fails_the_reference(validator, probe):
            return False, "the reference itself fails it"
        raise
    except Exception as error:
        is_refusal = is_the_implementations(error)
        _require_a_live_gpu(validator, probe)
        is_foreseen = isinstance(error, LeftOut | BadDeclaration | Failed | Unavailable)
        if probe.is_essential if is_refusal else not is_foreseen:
            advice = probe.hint if is_refusal else "The error is machmeter's, and not the kernel's."
            error.add_note(f"This happened {validator.within}{probe.name}. {advice}".rstrip())
            raise
        return is_refusal, one_line(error)
    return None


def _fails_the_reference(validator: Validator, probe: Probe) -> bool:
    problem = validator.problem
    prepare = calling(copied(problem.operation.reference))
    subject = replace(validator.implementation, prepare=prepare, arrays="torch")
    try:
        with closing(Validator(problem, subject, lambda x: x, Buffers(problem, 1))) as itself:
            probe.run(itself)
    except Exception as error:
        return isinstance(error, WrongResult)
    return False


def _require_a_live_gpu(validator: Validator, probe: Probe) -> None:
    try:
        synchronise(validator.problem.device)
    except RuntimeError as error:
        label, name = validator.problem.case.label, validator.within + probe.name
        cause = f"the CUDA context has ended: {one_line(error)}"
        raise Rejected(label, name, cause, [probe.hint], can_shrink=False) from None


def left_out(family: str, reason: str, name: str = "") -> Probe:
    def run(validator: Validator) -> None:
        raise LeftOut(reason)

    return Probe(family, name, run)


def on_values(
    name: str,
    changes: Callable[[], Places],
    judge: Judge | None = None,
    *,
    family: str = "values",
    hint: str = "",
) -> Probe:
    """The inputs keep their memory, and some get other values."""

    def run(validator: Validator) -> float:
        problem = validator.problem
        with problem.within_memory():
            values = problem.inputs.with_changes(problem.values, changes())
        return validator.check(values, judge)

    return Probe(family, name, run, hint)


def on_new_values(name: str, run: Call | None = None, *, repeatedly: bool = False) -> Probe:
    def check(validator: Validator) -> float:
        with validator.problem.within_memory():
            values = validator.problem.draw()
        return validator.check(values, run=run, repeatedly=repeatedly)

    return Probe("repeats", name, check, is_essential=True)


def skip_hint(family: str, condition: str) -> str:
    return f'If {condition}, give skip=["{family}"].'


AS_MADE = on_values("on the inputs as made", dict)
BEFORE_TIMING = on_new_values("on random inputs before timing")
REPEATED_CALLS = on_new_values("in repeated calls", repeatedly=True)
"""It finds a fault that only some calls have, such as a race."""
