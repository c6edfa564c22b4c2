"""An operation that a user declares with a reference and a function that makes its inputs."""

import importlib
import inspect
import itertools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from machmeter.core.case import Case
from machmeter.core.errors import BadInput, check_choice
from machmeter.core.text import format_shape

PLAIN = (bool, int, float, str, type(None))


@dataclass(frozen=True, kw_only=True, eq=False)
class Declaration:
    """Calling it calls the reference."""

    name: str
    reference: Callable[..., Any]
    inputs: Callable[..., Any]
    flops: Callable[..., float] | None = None
    bytes: Callable[..., float] | None = None
    fixed: Collection[str] = ()
    compare: Callable[..., object] | None = None
    revision: int = 1

    def __post_init__(self) -> None:
        for role in ("reference", "inputs", "flops", "bytes", "compare"):
            given = getattr(self, role)
            if not (callable(given) or (given is None and role not in ("reference", "inputs"))):
                raise BadInput(f"{self.name}: {role} must be a function, and not {given!r}")
        for name in self.fixed:
            check_choice(f"input of {self.name}", name, self.input_names(len(self.fixed) + 16))
        for counter in filter(None, (self.flops, self.bytes)):
            for name in _named_parameters(counter):
                check_choice(f"setting of {self.name}", name, self.settings)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.reference(*arguments, **options)

    @property
    def settings(self) -> dict[str, Any]:
        """Each setting's default, or `inspect.Parameter.empty` if it has none."""
        return {name: each.default for name, each in _named_parameters(self.inputs).items()}

    def input_names(self, count: int) -> list[str]:
        """Some of torch's own functions have no signature, and then their inputs are numbered."""
        named = list(_named_parameters(self.reference))[:count]
        return named + [f"input{place}" for place in range(len(named), count)]

    def cases(self, **settings: Any) -> tuple[Case, ...]:
        """A list or a range gives a case for each of its values. A tuple is one value."""
        axes = [each if isinstance(each, list | range) else [each] for each in settings.values()]
        if empty := [name for name, axis in zip(settings, axes, strict=True) if not axis]:
            raise BadInput(f"{self.name}: the list for {empty[0]} is empty")
        chosen = (dict(zip(settings, values, strict=True)) for values in itertools.product(*axes))
        return tuple(map(self.case, chosen))

    def case(self, given: Mapping[str, Any]) -> Case:
        """The label leaves defaults out, so a new setting with a default renames no series."""
        for name in given:
            check_choice(f"setting of {self.name}", name, self.settings)
        values = self.settings | dict(given)
        if missing := [name for name, each in values.items() if each is inspect.Parameter.empty]:
            raise BadInput(f"{self.name} needs a value for {' and '.join(missing)}")
        settings = {name: _storable(name, value) for name, value in values.items()}
        words = [
            value if name == "dtype" else f"{name}={_spelled(value)}"
            for name, value in settings.items()
            if name == "dtype" or not _is_default(name, value, self.settings[name])
        ]
        return Case(
            operation=self.name,
            label="-".join(words) or "default",
            extents={name: n for name, n in settings.items() if type(n) is int and n > 0},
            precision=settings.get("dtype", ""),
            layout="",
            settings=settings,
        )

    def call_with_settings(self, function: Callable[..., Any], case: Case) -> Any:
        """The function gets those settings that it names, and a dtype as torch's own."""
        parameters = inspect.signature(function).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        settings = {
            name: _torch_dtype(value) if is_dtype_setting(name) and value else value
            for name, value in (case.settings or {}).items()
            if takes_all or name in parameters
        }
        return function(**settings)


def is_dtype_setting(name: str) -> bool:
    return name == "dtype" or name.endswith("_dtype")


def _named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return {}
    return {n: p for n, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _torch_dtype(name: str) -> Any:
    torch = importlib.import_module("torch")
    dtype = getattr(
        torch, {"tf32": "float32", "float8_e4m3": "float8_e4m3fn"}.get(name, name), None
    )
    if not isinstance(dtype, torch.dtype):
        raise BadInput(f"unknown dtype {name!r}; name one of torch's, such as bfloat16, or tf32")
    return dtype


def _storable(name: str, value: Any) -> Any:
    if is_dtype_setting(name) and (value is not None or name == "dtype"):
        if (spelling := str(value).lower().removeprefix("torch.")) == "tf32":
            return spelling
        return str(_torch_dtype(spelling)).removeprefix("torch.").replace("e4m3fn", "e4m3")
    if not all(isinstance(each, PLAIN) for each in (value if type(value) is tuple else [value])):
        raise BadInput(f"setting {name}={value!r} must be a number, a text, or a tuple of those")
    return value


def _is_default(name: str, value: Any, default: Any) -> bool:
    return default is not inspect.Parameter.empty and value == _storable(name, default)


def _spelled(value: Any) -> str:
    return format_shape(value) if isinstance(value, tuple) else str(value)
