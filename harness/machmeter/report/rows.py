"""One line of `bench` or `report`. The fields are those of their JSON and CSV, in order."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["ok", "wrong", "skipped", "error"]


@dataclass(frozen=True)
class Row:
    operation: str
    case: str
    implementation: str
    device: str
    cache: str
    status: Status
    seconds: float | None = None
    spread: float | None = None
    tflops: float | None = None
    gb_per_s: float | None = None
    ceiling_share: float | None = None
    vendor_ratio: float | None = None
    """The vendor library's time over this one's: above 1 is faster."""
    error: float | None = None
    method: str | None = None
    flags: tuple[str, ...] = ()
    message: str = ""
    mean_seconds: float | None = None
    best_seconds: float | None = None
    details: Mapping[str, int | str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class StoredRow(Row):
    benchmark: str
    machine: str
    environment: str
    commit: str
    subject: str
    card: str
    """Its UUID."""
    changes: tuple[str, ...]
    """Of card, driver, library or method, since the series' previous point."""
