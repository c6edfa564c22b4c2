"""Chooses among a library's candidates with the timer that will measure the winner."""

from collections.abc import Mapping

from machmeter.core import Call
from machmeter.measuring import measure


def fastest(candidates: Mapping[int, Call]) -> int:
    """The key of the call that is fastest with a hot L2."""
    if len(candidates) == 1:
        return next(iter(candidates))
    return min(candidates, key=lambda key: measure(candidates[key]).median)
