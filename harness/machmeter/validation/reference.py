"""Runs a declared reference, plainly and in float64, and finds out what it does."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from machmeter.core import Declaration
from machmeter.core.errors import BadDeclaration, Unavailable, one_line
from machmeter.gpu.torch_private import (
    DispatchMode,
    family_of,
    pytree,
    version_of,
    writes_its_arguments,
)
from machmeter.validation.perturb import is_real_or_complex

Outputs = dict[str, torch.Tensor]  # by the name that a message gives each
WIDER = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
}


class InFloat64(DispatchMode):
    """A reference's own `.float()` must not round the truth. A cast to float8 is meant to."""

    def __enter__(self) -> Any:
        self._default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)  # for torch.zeros(n), or an integer divided by one
        return super().__enter__()  # type: ignore[no-untyped-call]

    def __exit__(self, *details: Any) -> None:
        torch.set_default_dtype(self._default)
        super().__exit__(*details)  # type: ignore[no-untyped-call]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        if options.get("dtype") in WIDER:
            options["dtype"] = WIDER[options["dtype"]]
        if not (func.is_view or writes_its_arguments(func)):  # constants that the reference holds
            args = pytree.tree_map_only(
                torch.Tensor, lambda x: x.to(WIDER.get(x.dtype, x.dtype)), args
            )
        return func(*args, **options)


class CountingFlops(DispatchMode):
    """It has the formulas of torch's FlopCounterMode, which would itself import the compiler."""

    flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # This imports Triton, which is slow and reads TRITON_INTERPRET once and for all.
        from torch.utils.flop_counter import flop_registry

        if formula := flop_registry.get(family_of(func)):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result


def as_tensor(value: object) -> torch.Tensor | None:
    """Gives None for what is neither an array nor a number."""
    if isinstance(value, torch.Tensor):
        return value.detach()
    if isinstance(value, np.ndarray):
        is_sharable = value.flags.writeable and min(value.strides, default=0) >= 0
        return torch.from_numpy(value if is_sharable else value.copy())
    if isinstance(value, bool | int | float | complex | np.generic):
        return torch.from_numpy(np.array(value))
    return from_dlpack(value) if hasattr(value, "__dlpack__") else None


def returned_outputs(result: object) -> Outputs:
    if isinstance(result, tuple | list):  # named tuples too, as a kernel may return a plain one
        result = list(result)
    leaves = pytree.tree_flatten_with_path(result)[0]
    found = {f"output{pytree.keystr(path)}": as_tensor(leaf) for path, leaf in leaves}
    return {name: tensor for name, tensor in found.items() if tensor is not None}


def _tensors_in(values: object) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(values) if torch.is_tensor(each)]


class Reference:
    """`values` are always the leaves of the inputs, which are never changed."""

    def __init__(self, declaration: Declaration, inputs: Sequence[Any]) -> None:
        self._declaration = declaration
        with_paths, self._structure = pytree.tree_flatten_with_path(tuple(inputs))
        titles = declaration.input_names(len(inputs))
        self.names = [titles[path[0].idx] + pytree.keystr(path[1:]) for path, _ in with_paths]
        self.values = values = [leaf for _, leaf in with_paths]
        self.with_grad = [p for p, x in enumerate(values) if getattr(x, "requires_grad", False)]
        self.changed: list[int] = []
        self._survey()
        fixed = {
            p for p, (path, _) in enumerate(with_paths) if titles[path[0].idx] in declaration.fixed
        }
        floats = {p for p, x in enumerate(values) if is_real_or_complex(x) and x.numel()}
        self.free = sorted(floats - fixed - {*self.write_only})
        """These are the places of the inputs that may be scaled, shifted and spiked."""

    def nested(self, values: Sequence[Any]) -> list[Any]:
        return list(pytree.tree_unflatten(values, self._structure))

    def plain(self, values: Sequence[Any]) -> Outputs:
        return self._outputs(*self._run(values, wide=False)[1:])

    def truth(self, values: Sequence[Any]) -> Outputs:
        return self._outputs(*self._run(values, wide=True)[1:])

    def side_effects(self, values: Sequence[Any], grads: Sequence[Any]) -> Outputs:
        """`grads` has one for each of `with_grad`."""
        of_inputs = zip(self.with_grad, grads, strict=True)
        return {self.names[place]: values[place].detach() for place in self.changed} | {
            f"{self.names[place]}.grad": grad for place, grad in of_inputs if grad is not None
        }

    def _outputs(self, result: object, values: Sequence[Any]) -> Outputs:
        grads = [values[place].grad for place in self.with_grad]
        return returned_outputs(result) | self.side_effects(values, grads)

    def _run(self, values: Sequence[Any], wide: bool) -> tuple[Collection[int], object, list[Any]]:
        """Also returns the places of the inputs that it wrote to."""
        own = [_copy(each, wide) if torch.is_tensor(each) else each for each in values]
        for place in self.with_grad:
            own[place].requires_grad_()
        versions = {p: version_of(x) for p, x in enumerate(own) if torch.is_tensor(x)}
        try:
            with InFloat64() if wide else nullcontext():  # type: ignore[no-untyped-call]
                result = self._declaration.reference(*self.nested(own))
        except Unavailable:
            raise
        except Exception as error:
            how = " in float64, so write it with operations that have that type" if wide else ""
            name = self._declaration.name
            raise BadDeclaration(
                f"the reference of {name} fails{how}: {one_line(error)}"
            ) from error
        return [p for p, version in versions.items() if version_of(own[p]) != version], result, own

    def _survey(self) -> None:
        name, values = self._declaration.name, self.values
        with CountingFlops() as counter:  # type: ignore[no-untyped-call]
            written, result, after = self._run(values, wide=False)
        self.flops: int = counter.flops
        self.changed = [
            place
            for place, (old, new) in enumerate(zip(values, after, strict=True))
            if place in written or (torch.is_tensor(old) and not same_bits(old, new))
        ]
        if not (outputs := self._outputs(result, after)):
            raise BadDeclaration(f"the reference of {name} returns no tensor and changes no input")
        in_place = {after[place].data_ptr() for place in self.changed}
        self.returned = {n: x.data_ptr() in in_place for n, x in returned_outputs(result).items()}
        """For each output that is returned, whether it is only a changed input."""
        new = [x for n, x in outputs.items() if not self.returned.get(n)]
        self.bytes = sum(x.numel() * x.element_size() for x in (*_tensors_in(values), *new))
        del result, after, outputs, new

        truth = self.truth(values)
        if not self._declaration.compare and not _agree(truth, self.truth(values)):
            raise BadDeclaration(
                f"the reference of {name} gives different answers for the same inputs; make its "
                "random numbers an input, or give compare="
            )
        self.write_only = [p for p in self.changed if self._is_write_only(p, truth)]
        self.bytes -= sum(values[place].nbytes for place in self.write_only)

    def _is_write_only(self, place: int, truth: Outputs) -> bool:
        if not is_real_or_complex(old := self.values[place]):
            return False
        poisoned = [
            *self.values[:place],
            torch.full_like(old, torch.nan),
            *self.values[place + 1 :],
        ]
        try:
            return _agree(truth, self.truth(poisoned))
        except BadDeclaration:
            return False


def same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    alike = (one.shape, one.dtype) == (other.shape, other.dtype)
    return alike and torch.equal(*(_bytes_of(each) for each in (one, other)))


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)


def _copy(tensor: torch.Tensor, wide: bool) -> torch.Tensor:
    dtype = tensor.dtype
    if wide and is_real_or_complex(tensor):
        dtype = torch.complex128 if tensor.is_complex() else torch.float64
    return tensor.detach().to(dtype, copy=True)


def _agree(one: Outputs, other: Outputs) -> bool:
    """Sums by atomics differ in their last bits."""

    def is_close(x: torch.Tensor, y: torch.Tensor) -> bool:
        if same_bits(x, y) or not (x.shape == y.shape and x.dtype in WIDER.values()):
            return same_bits(x, y)
        slack = 1e-9 * float(x.abs().nan_to_num(0, 0).max())
        return torch.allclose(x, y, rtol=0, atol=slack, equal_nan=True)

    return one.keys() == other.keys() and all(is_close(one[name], other[name]) for name in one)
