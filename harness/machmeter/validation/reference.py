"""Runs a reference, plainly and in float64."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from machmeter.core import Operation
from machmeter.core.errors import BadDeclaration, Unavailable, WrongResult, one_line
from machmeter.gpu.torch_private import DispatchMode, pytree, writes_its_arguments
from machmeter.validation.arrays import oddity
from machmeter.validation.effects import Effects
from machmeter.validation.indices import IndexGuard
from machmeter.validation.inputs import Inputs, Values
from machmeter.validation.nesting import Nest, copied, in_place_of
from machmeter.validation.outputs import Outputs, lasting, returned_outputs
from machmeter.validation.perturb import is_exact

NUDGE = 2.0**-30  # far above float64's own rounding, and too small to change a maximum
WIDER = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
}
MOST_KEPT_BYTES = 2**26


class InFloat64(DispatchMode):
    """A reference's own `.float()` must not round the truth. A cast to float8 is meant to."""

    def __init__(self, guard: IndexGuard) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._guard = guard

    def __enter__(self) -> Any:
        self._default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)  # for torch.zeros(n), or an integer divided by one
        return super().__enter__()  # type: ignore[no-untyped-call]

    def __exit__(self, *details: Any) -> None:
        torch.set_default_dtype(self._default)
        super().__exit__(*details)  # type: ignore[no-untyped-call]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if options.get("dtype") in WIDER:
            options = options | {"dtype": WIDER[options["dtype"]]}
        if not (func.is_view or writes_its_arguments(func)):  # constants that the reference holds
            args = self._operands(args)
        self._guard.check(func, args, options)
        return func(*args, **options)

    def _operands(self, value: Any) -> Any:
        """It runs for each operator, and `pytree` would take most of a small reference's time."""
        if isinstance(value, torch.Tensor):
            return self._operand(value)
        return [*map(self._operands, value)] if type(value) in (list, tuple) else value

    def _operand(self, tensor: torch.Tensor) -> torch.Tensor:
        return _widened(tensor)


class Nudged(InFloat64):
    """Each step's operands are off by up to NUDGE, as if all were rounded in a finer type."""

    def __init__(self, guard: IndexGuard, seed: int) -> None:
        super().__init__(guard)
        self._seeds = itertools.count(seed << 20)

    def _operand(self, tensor: torch.Tensor) -> torch.Tensor:
        wide = super()._operand(tensor)
        if wide.dtype not in WIDER.values() or oddity(wide) or is_exact(wide):
            return wide
        generator = torch.Generator(wide.device).manual_seed(next(self._seeds))
        factors = torch.empty_like(wide, dtype=torch.float64)
        return wide * factors.uniform_(1 - NUDGE, 1, generator=generator)


class Widening(torch.overrides.TorchFunctionMode):
    """Some functions, such as a convolution, refuse mixed dtypes before they reach an operator."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = args, kwargs or {}
        is_mixed = any(
            getattr(x, "dtype", None) == torch.float64 for x in pytree.tree_leaves(given)
        )
        if is_mixed and not (func.__name__.endswith("_") or "out" in given[1]):
            given = pytree.tree_map_only(torch.Tensor, _widened, given)
        return func(*given[0], **given[1])


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(WIDER[tensor.dtype]) if tensor.dtype in WIDER else tensor


def _while_widening(function: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
    with Widening():
        return function(*inputs, **options)


class Reference:
    def __init__(
        self, operation: Operation, effects: Effects, inputs: Inputs, guard: IndexGuard
    ) -> None:
        self._name, self._function = operation.name, copied(operation.reference)
        self._effects, self._inputs, self._guard = effects, inputs, guard
        self._wide_function: Callable[..., Any] | None = None
        self._kept: dict[type, Outputs] = {}

    def plain(self, values: Values) -> Outputs:
        return self._once(values, nullcontext())

    def truth(self, values: Values) -> Outputs:
        try:
            return self._once(values, InFloat64(self._guard))
        except BadDeclaration as error:
            if self._wide_function or "type" not in str(error.__cause__).lower():
                raise
        nest = Nest(self._function)  # tensors of its own do not match the inputs
        tensors = [in_place_of(x, _widened(x)) if torch.is_tensor(x) else x for x in nest.arrays]
        self._wide_function = functools.partial(_while_widening, nest.holding(tensors))
        return self.truth(values)

    def _once(self, values: Values, mode: AbstractContextManager[object]) -> Outputs:
        """Many probes have the inputs as made, and only read these outputs."""
        if not all(map(operator.is_, values, self._inputs.arrays)):
            return self.under(values, mode)
        outputs = self._kept.get(type(mode)) or self.under(values, mode)
        if sum(each.nbytes for each in outputs.values()) <= MOST_KEPT_BYTES:
            self._kept[type(mode)] = outputs
        return outputs

    def nudged(self, values: Values, seed: int) -> Outputs:
        return self.under(values, Nudged(self._guard, seed))

    def run(self, arguments: Mapping[str, Any], mode: AbstractContextManager[object]) -> object:
        is_wide = isinstance(mode, InFloat64)
        try:
            with mode:
                function = (self._wide_function if is_wide else None) or self._function
                return self._inputs.call(function, arguments)
        except Unavailable:
            raise
        except Exception as error:
            is_about_types = is_wide and self._guard.is_trusting
            how = (
                " in float64, so write it with operations that have that type"
                if is_about_types
                else ""
            )
            message = f"the reference of {self._name} fails{how}: {one_line(error)}"
            raise BadDeclaration(message) from error

    @contextmanager
    def judgeable(self) -> Iterator[None]:
        try:
            yield
        except WrongResult as wrong:
            raise BadDeclaration(f"the reference of {self._name} cannot serve: {wrong}") from None

    def under(self, values: Values, mode: AbstractContextManager[object]) -> Outputs:
        effects, own = self._effects, self._inputs.copies(values, wide=isinstance(mode, InFloat64))
        arguments = self._inputs.holding(own)
        before = [each.data for each in own]
        result = self.run(arguments, mode)
        outputs = effects.as_outputs(before, effects.left_behind(arguments, own))
        with self.judgeable():
            outputs.take_result(returned_outputs(result) if effects.returned else Outputs())
        del own, before, arguments, result
        return lasting(outputs)
