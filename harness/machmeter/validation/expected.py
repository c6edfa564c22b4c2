"""Judges outputs by the reference's own error on the same inputs."""

import copy
import functools
import operator
from collections.abc import Iterator, Mapping
from contextlib import suppress

import torch

from machmeter.core.errors import BadDeclaration, Failed, LeftOut, MayBeMeant, WrongResult, one_line
from machmeter.validation.arrays import is_real_or_complex, same_bits
from machmeter.validation.constant import constant_outputs
from machmeter.validation.discrete import explained, has_ties
from machmeter.validation.float8 import is_float8, require_nearest
from machmeter.validation.inputs import Values
from machmeter.validation.outputs import Outputs
from machmeter.validation.perturb import SEED, TILT, changed, jitter, tilted
from machmeter.validation.problem import Problem, Verdict
from machmeter.validation.reference import NUDGE
from machmeter.validation.report import CONSTANT
from machmeter.validation.ties import Ties
from machmeter.validation.yardstick import ROUNDINGS_OF_A_SUM, Miss, Sizes, Yardstick, sum_roundoff

TF32_ROUNDOFF = 2.0**-10
ROUNDINGS_OF_A_NARROW_SUM = 16
NEARBY_RUNS = 8
FAR = 64  # beyond an ordinary input, and within float8's range
# This share of a jitter's effect is allowed, as a kernel may scale an input and round it again.
OF_A_JITTER = 1 / 32
OF_A_PARTIAL_SUM = 2  # times the usual allowance for a sum
WORST_USEFUL_ERROR = 0.2  # beyond this, an output of zeros would pass
# A shift by 8 cancels out of attention's true gradients, but magnifies FlashAttention's roundings.
MAGNIFIED = 8
BLOW_UP = 2**24  # times an output's usual size; the square of an input times 1024 is below this
REMEDY_FOR_COARSE = (
    "let the reference compute in float32, or give compare= if it draws random numbers or has a "
    "free choice, such as an eigenvector's sign"
)


def on_usual_inputs(problem: Problem, values: Values) -> Verdict:
    return Expected(problem, values, as_made=True).judge


def on_changed_inputs(problem: Problem, values: Values) -> Verdict:
    """Only finite values are judged, as right kernels overflow at different points."""
    return Expected(problem, values, as_made=False).judge


def at_other_sizes(problem: Problem, values: Values) -> Verdict:
    return Expected(problem, values, as_made=False, resized=True).judge


def only_if_finite(problem: Problem, values: Values) -> Verdict:
    """Any finite value will do wherever the reference has one."""
    truth, plain = problem.reference.truth(values), problem.reference.plain(values)
    return functools.partial(_require_alike, truth, plain, finite=True)


def with_the_same_nans(problem: Problem, values: Values) -> Verdict:
    """A reference may multiply a NaN by a mask's zero, where a kernel need not read it at all."""
    expected = Expected(problem, values, as_made=False)
    truth, plain = expected.runs
    low, high = (
        problem.reference.truth(_with_in_place_of_nans(problem, values, each))
        for each in (-FAR, FAR)
    )
    reached = copy.copy(truth)
    for name in truth.keys() & low.keys() & high.keys():
        if truth[name].shape == low[name].shape == high[name].shape:
            is_unread = _computable(low[name]) == _computable(high[name])
            reached[name] = _computable(truth[name]).masked_fill(is_unread, 0)

    def verdict(given: Outputs) -> float:
        return max(_require_alike(reached, plain, given, finite=False), expected.judge(given))

    return verdict


def _computable(tensor: torch.Tensor) -> torch.Tensor:
    """torch has few operators for float8."""
    return tensor.float() if is_float8(tensor.dtype) else tensor


def _with_in_place_of_nans(problem: Problem, values: Values, number: float) -> Values:
    changes = {}
    for place in problem.free:
        new, old = (each[place].detach().to(torch.complex64) for each in (values, problem.values))
        planted = old.isfinite() & ~new.isfinite()
        changes[place] = torch.where(planted, values[place].new_full((), number), values[place])
    return problem.inputs.with_changes(values, changes)


def _require_alike(truth: Outputs, plain: Outputs, given: Outputs, *, finite: bool) -> float:
    """Where both runs of the reference are finite, or both are not, the output must be so."""
    given.require_like(plain)
    for name in plain.keys() & truth.keys():
        device = plain[name].device
        one, other, ours = (_computable(run[name]).to(device) for run in (truth, plain, given))
        if is_real_or_complex(other) and one.shape == other.shape:
            agrees = [each.to(one.dtype).isfinite() == finite for each in (one, other, ours)]
            if (wrong := agrees[0] & agrees[1] & ~agrees[2]).any():
                index = tuple(wrong.nonzero()[0].tolist())
                got, true = ours[index].item(), one[index].item()
                raise WrongResult(f"{name}{list(index) or ''} is {got}, and {true} in float64")
    return 0.0


def _overflowing(name: str, truth: Outputs, plain: Outputs) -> torch.Tensor:
    """The true sizes of the elements that are infinite only in the plain run."""
    if name not in truth.keys() & plain.keys() or truth[name].shape != plain[name].shape:
        return torch.empty(0)
    exact, rounded = _computable(truth[name]), _computable(plain[name])
    return exact[exact.isfinite() & rounded.isinf().to(exact.device)].abs()


def _declared_error(problem: Problem) -> float:
    """A relative error that the case or the implementation has declared."""
    least = TF32_ROUNDOFF if problem.case.precision == "tf32" else 0
    if narrow := problem.accuracy.accumulates:
        return max(least, ROUNDINGS_OF_A_NARROW_SUM * torch.finfo(getattr(torch, narrow)).eps / 2)
    return least


class Expected:
    """Precision is judged on inputs like the user's. On changed ones, only gross faults count."""

    def __init__(
        self, problem: Problem, values: Values, *, as_made: bool, resized: bool = False
    ) -> None:
        self._problem, self._values, self._as_made = problem, values, as_made
        self._reference = reference = problem.reference
        self._compare = problem.operation.compare
        self.runs = self._truth, self._plain = reference.truth(values), reference.plain(values)
        floats = filter(is_real_or_complex, (*values, *self._plain.values()))
        is_double = all(torch.finfo(each.dtype).eps < 1e-10 for each in floats)
        self._of_sums = sum_roundoff(torch.float64 if is_double else torch.float32)
        steps = [torch.finfo(values[p].dtype).eps for p in problem.free if values[p].itemsize > 1]
        self._of_inputs = max(steps, default=0) / 2
        self._resized, self._nearby_runs = resized, 0
        self._measured = [
            name
            for name, plain in self._plain.items()
            if is_real_or_complex(plain) and plain.numel() and not self._compare
            if name in self._truth and plain.shape == self._truth[name].shape
        ]
        self._yardsticks: dict[str, Yardstick] = {}
        if as_made and not self._compare:
            self._learn_what_is_usual()

    def _yardstick(self, name: str) -> Yardstick:
        if name not in self._yardsticks:
            least, usual = _declared_error(self._problem), Sizes()
            if not self._as_made:  # a kernel may round a step's result to its inputs' type
                least = max(least, self._of_inputs)
                usual = self._problem.usual_sizes.get(name, usual)
            if self._resized:  # over one element, a softmax's logarithm is all cancellation
                terms = usual.typical * max(self._of_inputs / self._of_sums, 1)
                usual = Sizes(terms, max(usual.small, usual.typical))
            runs = self._truth[name], self._plain[name]
            self._yardsticks[name] = Yardstick(*runs, self._of_sums, least, usual)
        return self._yardsticks[name]

    def _learn_what_is_usual(self) -> None:
        problem = self._problem
        if not problem.report.passed:
            problem.constant |= constant_outputs(problem, *self.runs, self._of_sums)
            if problem.constant >= (problem.effects.returned or self._truth).keys():
                problem.report.note(CONSTANT)
        for name in self._measured:
            problem.usual_sizes.setdefault(name, self._yardstick(name).sizes)
            is_coarse = self._yardstick(name).relative_error > WORST_USEFUL_ERROR
            if is_coarse and name not in problem.constant:
                where, remedy = (
                    ("in the case's dtype", REMEDY_FOR_COARSE)
                    if all(map(operator.is_, self._values, problem.values))
                    else ("on new values", "if an input must stay as it is, name it in fixed=")
                )
                raise Failed(
                    f"{problem.operation.name} cannot be validated: {where}, the reference's own "
                    f"{name} is so far from float64 that a wrong one would pass; {remedy}"
                )

    def judge(self, given: Outputs) -> float:
        given.require_like(self._plain)
        outputs = {name: given[name].to(plain.device) for name, plain in self._plain.items()}
        if self._compare:
            self._by_own_comparison(outputs)
            return 0.0
        for name in outputs.keys() - self._measured:
            self._require_equal(name, outputs[name])
        for name in self._measured if self._as_made else ():
            if is_float8(outputs[name].dtype) and not same_bits(outputs[name], self._plain[name]):
                runs, error = (self._truth[name], outputs[name]), _declared_error(self._problem)
                require_nearest(self._reference, self._values, name, *runs, error)
        # A large module has hundreds of buffers, and most are the reference's to the bit.
        names = [
            n for n in self._measured if self._as_made or not same_bits(outputs[n], self._plain[n])
        ]
        is_excused = False
        while True:
            misses = {name: self._miss(name, outputs[name]) for name in names}
            name, miss = max(misses.items(), key=lambda item: item[1], default=("", Miss(0, "")))
            if miss.share <= 1:
                return miss.share
            if miss.share == torch.inf or (is_excused and self._nearby_runs == NEARBY_RUNS):
                raise self._failure(name, miss)
            if is_excused:
                self._widen()
            else:
                outputs, is_excused = self._ties.excusing(outputs), True

    @functools.cached_property
    def _ties(self) -> Ties:
        names = (name for name in self._measured if name in self._problem.effects.gradients)
        return Ties(self._problem, self._values, {n: _computable(self._truth[n]) for n in names})

    def _miss(self, name: str, output: torch.Tensor) -> Miss:
        is_gradient = name in self._problem.effects.gradients
        times = MAGNIFIED if self._is_magnified(name) else 1
        return self._yardstick(name).worst_miss(
            output, times, as_made=self._as_made, rows_cancel=is_gradient
        )

    def _is_magnified(self, name: str) -> bool:
        return name in self._problem.effects.gradients and not self._as_made

    def _failure(self, name: str, miss: Miss) -> Exception:
        """Changed inputs may lie outside the operation's domain, which is no fault of a kernel."""
        problem, message = self._problem, name + miss.description
        if not self._as_made:
            if any(map(self._blows_up, self._measured)):
                return LeftOut("the reference's output blows up")
            if miss.share == torch.inf and self._overflows(name):
                return LeftOut("the reference overflows there too")
            if miss.share < torch.inf and self._yardstick(name).relative_error > WORST_USEFUL_ERROR:
                return LeftOut("the reference is ill-conditioned there")
            if miss.share < torch.inf and has_ties(self._reference, self._values):
                return LeftOut("those values make ties, which a kernel may break in any way")
        could_be_tf32 = self._of_inputs == torch.finfo(torch.float32).eps / 2
        could_be_tf32 &= problem.device == "cuda" and problem.case.precision != "tf32"
        if could_be_tf32 and miss.share * self._of_sums < TF32_ROUNDOFF:
            argument = 'dtype="tf32"' if problem.case.extents else "tf32=True"
            return MayBeMeant(message, f"If it uses TF32 on purpose, give {argument}.")
        return WrongResult(message)

    def _blows_up(self, name: str) -> bool:
        usual = self._problem.usual_sizes.get(name, Sizes())
        return 0 < BLOW_UP * usual.typical < self._yardstick(name).sizes.typical

    def _overflows(self, name: str) -> bool:
        """A mask's constant, such as -1e9 in float16, overflows on any inputs, and is no excuse."""
        if not len(sizes := _overflowing(name, *self.runs)):
            return False
        usual, reference = self._problem.values, self._reference
        if not len(always := _overflowing(name, reference.truth(usual), reference.plain(usual))):
            return True
        return bool(sizes.min() < always.min() / 2 or sizes.max() > always.max() * 2)

    def _widen(self) -> None:
        self._nearby_runs += 1
        generator = torch.Generator(self._problem.device).manual_seed(SEED + self._nearby_runs)
        changes, largest = {}, self._of_sums
        for place in self._problem.free:
            if (value := self._values[place]).element_size() > 1:  # a step of float8 is not near
                size = max(torch.finfo(value.dtype).eps, self._of_sums)
                changes[place] = changed(value, jitter(size), generator)
                largest = max(size, largest)
        nearby = self._problem.inputs.with_changes(self._values, changes)
        truth, plain = self._reference.truth(nearby), self._reference.plain(nearby)
        for _, yardstick, runs in self._among(truth, plain):
            yardstick.widen(runs[0], runs[1], max(self._of_sums / largest, OF_A_JITTER))
            yardstick.note_terms(runs[0], largest)
        del changes, nearby, truth, plain
        of_a_step = max(2 * self._of_sums / ROUNDINGS_OF_A_SUM, self._of_inputs / MAGNIFIED)
        with suppress(BadDeclaration):  # it may insist on a symmetric matrix, say
            nudged = self._reference.nudged(self._values, self._nearby_runs)
            for name, yardstick, runs in self._among(nudged):
                yardstick.note_terms(runs[0], NUDGE)
                if self._is_magnified(name):  # a kernel may round steps that the reference does not
                    yardstick.note_change(runs[0], of_a_step / NUDGE)
            if self._nearby_runs == 1:
                self._allow_for_partial_sums(generator)

    def _allow_for_partial_sums(self, generator: torch.Generator) -> None:
        """A sum in order rounds its partial sums, which may be far larger than its end."""
        free = [place for place in self._problem.free if self._values[place].element_size() > 1]
        changes = {place: changed(self._values[place], tilted, generator) for place in free}
        truth = self._reference.truth(self._problem.inputs.with_changes(self._values, changes))
        for _, yardstick, runs in self._among(truth):
            yardstick.note_change(runs[0], OF_A_PARTIAL_SUM * self._of_sums / TILT)

    def _among(self, *runs: Outputs) -> Iterator[tuple[str, Yardstick, list[torch.Tensor]]]:
        """On other values, a reference may assign other things."""
        for name in self._measured:
            if all(name in run for run in runs):
                outputs = [self._ties.unbroken(name, run[name]) for run in runs]
                yield name, self._yardstick(name), outputs

    def _require_equal(self, name: str, output: torch.Tensor) -> None:
        """An integer may follow either run, as rounding can decide a maximum or a threshold."""
        truth, wrong = self._truth.get(name, self._plain[name]), output != self._plain[name]
        if truth.shape == output.shape:
            wrong &= output != truth
        excuses = explained(self._reference, self._values, name, output, self._of_inputs)
        while wrong.any() and (is_right := next(excuses, None)) is not None:
            wrong &= ~is_right
        if wrong.any():
            index = tuple(wrong.nonzero()[0].tolist())
            raise WrongResult(
                f"{name}{list(index) or ''} is {output[index].item()}, and must be exactly "
                f"{self._plain[name][index].item()}; "
                f"{int(wrong.sum())} of {wrong.numel()} elements are wrong"
            )

    def _by_own_comparison(self, outputs: Mapping[str, torch.Tensor]) -> None:
        assert self._compare
        sides = ([each[name].clone() for name in outputs] for each in (outputs, self._truth))
        actual, expected = (side[0] if len(side) == 1 else tuple(side) for side in sides)
        inputs = self._problem.inputs
        arguments = inputs.holding(inputs.copies(self._values))
        try:
            verdict = inputs.call(functools.partial(self._compare, actual, expected), arguments)
        except AssertionError as error:
            raise WrongResult(f"the operation's own comparison failed: {one_line(error)}") from None
        except Exception as error:
            raise BadDeclaration(
                f"the operation's own comparison raised {one_line(error)}"
            ) from error
        if verdict is not None and not torch.as_tensor(verdict).all():
            raise WrongResult("the operation's own comparison returned false")
