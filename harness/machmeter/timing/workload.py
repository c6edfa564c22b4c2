"""What a timer is given, and what it gives back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from machmeter.core import Call, Measurement

METHOD_VERSION = 1
"""Part of every series' version: a change cuts all series off from their stored history."""

SAMPLES = 12  # asv finds no difference significant with 6 against 6
SAMPLE_SECONDS = 1e-3


def nothing() -> None:
    pass


@dataclass(frozen=True)
class Workload:
    """Calls that do the same work, each on buffers of its own. A lap makes each call once."""

    calls: Sequence[Call]
    before_sample: Call = nothing
    one_lap: bool = False
    """A second lap would find in the cache what `before_sample` had evicted."""

    def batch(self, lap_seconds: float, most_calls: int) -> list[Call]:
        """Whole laps that fill a sample: a power of two, so that most processes choose alike."""
        wanted = 2 ** round(math.log2(SAMPLE_SECONDS / max(lap_seconds, 1e-9)))
        laps = 1 if self.one_lap else max(1, min(wanted, most_calls // len(self.calls)))
        return list(self.calls) * int(laps)


class Iterations(NamedTuple):
    """Counts of calls that the user sets, in place of the timer's own choice."""

    warm_up: int
    timed: int


class Timed(NamedTuple):
    measurement: Measurement
    replay: Call
    """Runs one more sample's work in the way that it was timed, for validation."""


def run_all(calls: Sequence[Call]) -> None:
    for call in calls:
        call()
