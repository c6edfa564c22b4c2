"""The one form that a result takes, from the runner to the store and on to every report."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from machmeter.core import Case, Job
from machmeter.core.flags import NO_GPU, OVERLAP, TOO_LARGE
from machmeter.core.measurement import Reading

FORMAT = 1
SINGLE_CALLS = "single-call graph"
NO_CAUSE = "no result: the build failed, or the process died"
BUILD_FAILED = "the build failed: "  # the line that matters follows
Status = Literal["ok", "wrong", "skipped", "error"]

_DERIVED = (
    "quartiles",
    "subject",
    "tflops",
    "gb_per_s",
    "ceiling_share",
    "vendor_ratio",
    "changes",
    "winner",
    "earlier",
)
_NOT_OF_THE_SERIES = ("allow_graph", "iterations", "timeout")
READ_OF_SOME = (
    "clock_mhz",
    "wall_seconds",
    "joules",
    "pace_seconds",
    "average_seconds",
    "instructions",
)
_ONLY_IF_ANY = (
    *("message", "residue", "borrowed", "reference", "build", "passes", "sustained"),
    *("configuration", "files", "fetched"),
    *READ_OF_SOME,
)
_ONLY_IF_OK = {"seconds", *(each.name for each in fields(Reading))} - {"flags", "card", "kernels"}
_VARYING = (
    *("time", "run", "commit", "files", "seconds", "samples", "number", "error"),
    *("host_seconds", "host_reference_seconds", *READ_OF_SOME),
)


@dataclass(kw_only=True, slots=True)
class Record(Reading):
    """What became of one job. docs/reference/results.md describes the stored fields."""

    job: Job
    status: Status
    message: str = ""
    flops: int = 0
    bytes: int = 0
    seconds: float | None = None
    quartiles: tuple[float, float] | None = None
    residue: str = ""
    """What the job left in its worker, which was therefore replaced."""
    borrowed: tuple[str, ...] = ()
    """The row imported or read these files of the working tree, beside the benchmarks."""
    reference: str = ""
    """Under the gate, a digest of any code of the commit's that the reference ran."""
    build: str = ""
    """Outside asv, the packages that the call ran, each with its version and its folder."""
    configuration: Mapping[str, Any] = field(default_factory=dict)
    """The implementation's own settings, if any was chosen."""

    # These say where a stored record comes from.
    fetched: Mapping[str, str] = field(default_factory=dict)
    """The commit needed these versions of libraries, so a change of them is the commit's."""
    time: str = ""
    run: str = ""
    """The time of the first round whose samples this one's join. Release 0.1 stored none."""
    commit: str = ""
    files: str = ""
    """A digest of the project's installed files, or empty if that is unknown."""
    subject: str = ""
    machine: str = ""
    environment: str = ""
    host: str = ""
    version: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)

    # These depend on other records too, so `metrics` derives them and they are never stored.
    tflops: float | None = None
    gb_per_s: float | None = None
    ceiling_share: float | None = None
    vendor_ratio: float | None = None
    changes: tuple[str, ...] = ()
    winner: Mapping[str, Any] = field(default_factory=dict)
    earlier: tuple["Record", ...] = field(default=(), compare=False, repr=False)
    """The records of this commit's earlier runs that gave a time, on this GPU or another."""

    @property
    def implementation(self) -> str:
        return self.job.implementation

    @property
    def gpu(self) -> str:
        """Its UUID, or empty if there was none or it is unknown."""
        return self.card.uuid if self.card else ""

    @property
    def timer(self) -> str:
        """Only the times of one timer compare. A graph of one call has a bias of its own."""
        is_alone = self.method == "graph" and OVERLAP in self.flags
        return SINGLE_CALLS if is_alone else self.method or ""

    @property
    def has_failed(self) -> bool:
        return self.status in ("wrong", "error")

    @property
    def is_lost(self) -> bool:
        """It failed with its whole commit or process, which says nothing of this row."""
        return self.message == NO_CAUSE or self.message.startswith(BUILD_FAILED)

    @property
    def is_put_off(self) -> bool:
        """It was skipped for want of a GPU or of memory, which says nothing of the commit."""
        return self.status == "skipped" and (TOO_LARGE in self.flags or self.message == NO_GPU)

    @property
    def spread(self) -> float | None:
        if not (self.seconds and self.quartiles):
            return None
        return (self.quartiles[1] - self.quartiles[0]) / 2 / self.seconds

    @property
    def asv_version(self) -> str:
        return asv_version(self.version.partition(".")[2])

    def to_json(self) -> dict[str, Any]:
        """The job's fields and the case's lie beside the record's own."""
        own = plain(replace(self, earlier=()))
        case = (job := own.pop("job")).pop("case")
        flat = {
            "format": FORMAT,
            "time": self.time,
            "case": case.pop("label"),
            "precision": self.job.case.precision,
            **job,
            **case,
            **own,
        }
        left_out = {*_DERIVED, *_NOT_OF_THE_SERIES, *(n for n in _ONLY_IF_ANY if not flat.get(n))}
        left_out |= set() if self.status == "ok" else _ONLY_IF_OK
        return {name: value for name, value in flat.items() if name not in left_out}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Record":
        """A field that is absent keeps its default."""
        # A row's records mostly repeat all but a few fields, and a history has millions of them.
        row = stored["benchmark"], stored["case"], stored["implementation"]
        steady, (last, model) = {**stored, **_BLANKS}, _last_read.get(row, ({}, None))
        if not model or steady != last:
            _last_read[row] = steady, (model := _sharing(_converted(stored), model))
        if stored.get("run") and model.status == "ok" and not stored["samples"]:
            raise ValueError("a time with no samples")
        record = copy.copy(model)
        for name in _VARYING:
            setattr(record, name, stored.get(name, _DEFAULTS[name]))
        return record


_BLANKS = dict.fromkeys(_VARYING)
_DEFAULTS = {each.name: each.default for each in fields(Record)}
_last_read: dict[tuple[str, str, str], tuple[dict[str, Any], Record | None]] = {}


def asv_version(revision: object) -> str:
    """asv hides results of another version, so this leaves the timing method out."""
    return f"1.{revision}"


def now() -> str:
    """A record's time. Such texts sort in order of time, with or without their microseconds."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def plain(value: object) -> Any:
    """What JSON can hold. A user's own type, as among a Stage's details, becomes its text."""
    return msgspec.to_builtins(
        value, enc_hook=lambda v: float(v) if isinstance(v, float) else str(v)
    )


def _converted(stored: Mapping[str, Any]) -> Record:
    settings = {n: tuple(v) if type(v) is list else v for n, v in stored["settings"].items()}
    case = {**stored, "label": stored["case"], "settings": settings}
    return msgspec.convert({**stored, "job": {**stored, "case": case}}, Record, strict=False)


def _sharing(record: Record, last: Record | None) -> Record:
    """What is as it was in the row's last record is shared with that, to save memory."""
    if last and last.job.own == record.job.own:  # jobs are equal whatever this is
        for name in _DEFAULTS:
            if getattr(last, name) == getattr(record, name):
                setattr(record, name, getattr(last, name))
    return record


@functools.cache
def job_named(benchmark: str, label: str, implementation: str) -> Job:
    """All that is known of a row that has no record."""
    case = Case(operation="", label=label)
    return Job(case=case, implementation=implementation, benchmark=benchmark, device="")
