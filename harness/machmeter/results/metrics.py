"""Turns seconds into rates, shares of the measured peak and ratios to the vendor."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field, replace

from machmeter.results.history import Series, Track, with_changes
from machmeter.results.record import Record

OTHER_TIMER = "not the vendor's timer"
HOST_BOUND = "bound by the host"  # in eager use, the GPU would wait for each launch


@dataclass
class Ceilings:
    """The best rates that a GPU has been seen to reach."""

    bytes_per_second: float | None = None
    flops_per_second: dict[str, float] = field(default_factory=dict)

    def raise_to(self, record: Record) -> None:
        assert record.seconds
        if record.flops:
            best = self.flops_per_second.get(precision := record.job.case.precision, 0)
            self.flops_per_second[precision] = max(best, record.flops / record.seconds)
        else:
            self.bytes_per_second = max(self.bytes_per_second or 0, record.bytes / record.seconds)

    def least_seconds(self, flops: int, moved: int, precision: str) -> float | None:
        """The roofline, in which the scarcer resource sets the time."""
        if not self.bytes_per_second or (flops and precision not in self.flops_per_second):
            return None
        return max(
            flops and flops / self.flops_per_second[precision], moved / self.bytes_per_second
        )


def rated(record: Record, ceilings: Ceilings, vendor: Record | None) -> Record:
    """The record with its rates, its share of the ceiling and its ratio to the vendor."""
    if not (seconds := record.seconds):
        return record
    if vendor and vendor.seconds and _are_comparable(record, vendor):
        flags = record.flags + (OTHER_TIMER,) * (record.method != vendor.method)
        record = replace(record, vendor_ratio=vendor.seconds / seconds, flags=flags)
    if (record.host_seconds or 0) > seconds:
        record = replace(record, flags=(*record.flags, HOST_BOUND))
    if record.job.overhead or not record.bytes:
        return record
    least = ceilings.least_seconds(record.flops, record.bytes, record.job.case.precision)
    return replace(
        record,
        tflops=record.flops / seconds / 1e12 or None,
        gb_per_s=record.bytes / seconds / 1e9,
        ceiling_share=least / seconds if least and record.job.device == "cuda" else None,
    )


def model_of(record: Record) -> str:
    return record.versions.get("gpu", "")


class Rater:
    """Rates a track's records against its own ceilings and its own vendor rows."""

    def __init__(self, track: Track) -> None:
        self.track = track
        self.places = {commit.hash: place for place, commit in enumerate(track.commits)}
        # These are the best ever stored for each model, so a slow library cannot lower them.
        self.ceilings: dict[str, Ceilings] = defaultdict(Ceilings)
        timed = [r for r in itertools.chain(*track.series.values()) if r.seconds and r.bytes]
        for record in timed:
            if record.job.benchmark.startswith("ceilings."):
                self.ceilings[model_of(record)].raise_to(record)
        # A cold copy shows what the memory can do, but not that it can do no more.
        for record in timed:
            job = record.job  # a declared operation may touch fewer bytes than it is given
            is_cold = job.cache == "cold" and job.case.settings is None
            is_cold_copy = is_cold and not (record.flops or job.overhead)
            if is_cold_copy and self.ceilings[model_of(record)].bytes_per_second:
                self.ceilings[model_of(record)].raise_to(record)

    def records(self, series: Series, *, history: bool = False, commit: str = "") -> list[Record]:
        """The newest point, or every point, or that of one commit."""
        job = series[-1].job
        vendors = self.track.series.get((job.benchmark, job.case.label, job.vendor), [])
        beside = {each.commit: each for each in vendors}

        def rate(record: Record) -> Record:
            vendor = beside.get(record.commit)
            if vendors and not (vendor or history):  # a run may have selected this row alone
                place = self.places[record.commit]
                vendor = min(vendors, key=lambda each: abs(self.places[each.commit] - place))
            return rated(record, self.ceilings[model_of(record)], vendor)

        chosen = [record for record in with_changes(series) if commit in ("", record.commit)]
        return list(map(rate, chosen if history else chosen[-1:]))


def _are_comparable(one: Record, other: Record) -> bool:
    same_clock = (one.method == "host") == (other.method == "host")
    return same_clock and (one.version, one.versions) == (other.version, other.versions)
