"""Allows for the SMs' clock, which on some GPUs wanders by 0.75% from one process to the next."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from machmeter.results.record import Record

USUAL_DEVIATION = 0.001  # between processes at one clock


class Levelled(NamedTuple):
    base: list[float]
    head: list[float]
    doubt: float = 0
    """The clock may still account for this much of a change between them."""


def at_one_clock(base: Sequence[Record], head: Sequence[Record]) -> Levelled:
    """Gives the records' seconds as they would be at their mean clock.

    A time goes as the clock to a power between -1, if the SMs bound it, and 0, if the memory does.
    That power is fitted within each side, so that the commit's own change cannot bias it.
    """
    before, after = ([each.seconds or 0 for each in side] for side in (base, head))
    if not (base and head and all(each.clock_mhz for each in (*base, *head))):
        return Levelled(before, after)
    clocks = [np.log([each.clock_mhz or 0 for each in side]) for side in (base, head)]
    x, y = (
        np.concatenate([side - side.mean() for side in sides])
        for sides in (clocks, (np.log(before), np.log(after)))
    )
    prior = USUAL_DEVIATION**2  # where the clock has not varied, this leaves the power at -0.5
    power = np.clip((x @ y - 0.5 * prior) / (x @ x + prior), -1, 0)
    deviation = max(USUAL_DEVIATION, np.std(y - power * x, ddof=min(3, len(x) - 1)))
    error = min(2 * deviation / math.sqrt(x @ x + prior), max(-power, 1 + power))
    mean = np.concatenate(clocks).mean()
    before, after = (
        (times * np.exp(power * (mean - own))).tolist()
        for times, own in zip((before, after), clocks, strict=True)
    )
    return Levelled(before, after, float(error * abs(clocks[1].mean() - clocks[0].mean())))
