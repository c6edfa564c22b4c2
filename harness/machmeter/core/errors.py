"""The outcomes that callers tell apart."""

import re
from collections.abc import Collection

from machmeter.core.text import printable


class WrongResult(Exception):
    """An implementation failed validation. It gets no time."""


class MayBeMeant(WrongResult):
    """`hint` gives the argument that declares the difference."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


class Rejected(WrongResult):
    """A wrong result, with the probe that found it. It may be safe to try on smaller inputs."""

    def __init__(
        self, label: str, probe: str, cause: str, hints: Collection[str], *, can_shrink: bool
    ) -> None:
        super().__init__(". ".join([f"{label}, {probe}: {cause}", *[*filter(None, hints)][:1]]))
        self.probe, self.cause, self.can_shrink = probe, cause, can_shrink


class LeftOut(Exception):
    """A probe does not apply, for the reason given."""


class Unavailable(Exception):
    """A device, library or kernel is absent. This alone skips a benchmark."""


class NotInCommit(Unavailable):
    """The commit that is being measured lacks the function."""


class Failed(RuntimeError):
    """There is no result, for the reason given."""


class GpuUnusable(Failed):
    """A GPU is present, but work cannot run on it."""


class TooLarge(Failed):
    """The case would not fit in memory. Nothing has been allocated."""


class ImpossibleRate(Failed):
    """The time is too short to be true."""


class BadInput(ValueError):
    """Something that the user typed or saved cannot be used."""


class BadDeclaration(BadInput):
    """An operation's inputs or reference cannot serve, whatever the implementation."""


OUTCOMES = (WrongResult, LeftOut, Unavailable, Failed, BadInput)


def is_a_misfit(error: BaseException) -> bool:
    """Whether a call's arguments did not fit the function's signature, in Python or pybind11."""
    # Python has no error of its own for this.
    signs = "unexpected keyword|positional argument|required keyword|multiple values for"
    found = re.search(f"{signs}|incompatible function arguments", str(error))
    return isinstance(error, TypeError) and bool(found)


def one_line(error: BaseException) -> str:
    """CUDA errors run on with paragraphs of general advice."""
    first = printable(str(error).strip().partition("\n")[0])
    return first if isinstance(error, OUTCOMES) else f"{type(error).__name__}: {first}"


def check_choice(kind: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise BadInput(f"unknown {kind} {value!r}; choose from {', '.join(choices)}")
