"""What a trial asks of validation, whatever the operation."""

import abc
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from machmeter.core import Call

SEED = 2026
# A slow call is repeated for about a second, but never fewer times than this.
FEWEST_REPEATS, MOST_REPEATS, REPEAT_SECONDS = 20, 100, 1.0


class Work(NamedTuple):
    """That of one call."""

    flops: int
    bytes: int


class Checker(abc.ABC):
    """Owns a case's inputs, in one or more copies. Each check gives them new values.

    In every check, `run` must make each copy's call. A failure raises WrongResult.
    """

    copies: int
    work: Work
    least_work: Work
    """No right call can do less than this."""
    flags: tuple[str, ...]
    reset: Call | None = None
    """This restores the inputs that a call changes."""

    @abc.abstractmethod
    def arguments(self, copy: int) -> list[Any]:
        """Each tensor has a version counter of its own, so a cache cannot see new values by it."""

    def named_arguments(self, copy: int) -> dict[str, Any]:
        return {}

    def watching(self, copy: int, call: Call) -> Call:
        """Returns a call that also keeps whatever a check needs of its result."""
        return call

    def keep_results(self) -> Call:
        """After a capture, returns a call that makes the graph's results the ones to check."""
        return lambda: None

    @abc.abstractmethod
    def check_first(self, run: Call) -> None: ...

    @abc.abstractmethod
    def check_random(self, run: Call, when: str) -> float:
        """Also returns the worst error, as a share of what is allowed."""

    @abc.abstractmethod
    def check_hard_inputs(self, run: Call) -> None: ...

    @abc.abstractmethod
    def check_many_calls(self, run: Call) -> None:
        """Finds a fault that only some calls have, such as a race."""

    def _laps(self) -> Iterator[int]:
        deadline = time.monotonic() + REPEAT_SECONDS
        for lap in range(math.ceil(MOST_REPEATS / self.copies)):
            if lap * self.copies < FEWEST_REPEATS or time.monotonic() < deadline:
                yield lap
