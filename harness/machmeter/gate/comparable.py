"""Chooses the processes whose times the gate compares."""

from collections.abc import Sequence

from machmeter.results.clocks import is_steady
from machmeter.results.compare import FEWEST_PROCESSES
from machmeter.results.record import Record


def comparable(base: Sequence[Record], head: Sequence[Record]) -> list[list[Record]]:
    """Each side's processes that gave a time, without disturbed ones if enough are left."""
    timed = [[each for each in side if each.seconds] for side in (base, head)]
    clean = list(map(_steady, timed))
    return _by_one_timer(clean if _are_enough(clean) else timed)


def _are_enough(sides: Sequence[Sequence[Record]]) -> bool:
    return min(map(len, sides)) >= FEWEST_PROCESSES


def _by_one_timer(sides: list[list[Record]]) -> list[list[Record]]:
    """A call near a limit of the cross-check gets any timer, and does so at the base too."""
    base, head = ({each.timer for each in side} for side in sides)
    parts = [[[x for x in side if x.timer == timer] for side in sides] for timer in sorted(base)]
    best = max(parts, key=lambda part: min(map(len, part)), default=sides)
    return best if (head <= base or len(base) > 1) and _are_enough(best) else sides


def _steady(records: Sequence[Record]) -> list[Record]:
    best = min((each.pace_seconds or 0 for each in records), default=0)
    return [each for each in records if is_steady(each, best)]
