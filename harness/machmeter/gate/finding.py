"""What the gate says of one row."""

from dataclasses import dataclass
from typing import Literal

from machmeter.results.rows import SUFFIX, RowName

Outcome = Literal["unbuilt", "wrong", "gone", "slower", "unsure", "faster", "new", "same"]
BLOCKING = ("unbuilt", "wrong", "gone", "slower")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The fields are those of the gate's JSON."""

    benchmark: str
    case: str
    implementation: str
    environment: str
    verdict: Outcome
    base_seconds: float | None
    head_seconds: float | None
    processes: int
    """This many processes on each side are behind the figures."""
    change: float | None = None
    """0.01 means that the head takes 1% longer."""
    threshold: float | None = None
    note: str = ""
    flags: tuple[str, ...] = ()
    """These say how the head's row was validated or timed, where that is not the usual way."""
    head_status: str = "ok"
    base_fails: bool = False
    host_verdict: str | None = None
    base_host_seconds: float | None = None
    head_host_seconds: float | None = None
    memory_verdict: str | None = None
    base_extra_bytes: float | None = None
    head_extra_bytes: float | None = None
    kernels: str = ""
    """This says what differs in the kernels of a row that may have moved."""
    own: bool = True
    """The implementation is the project's, and not a library that it is compared with."""
    blind_spot: str = ""
    """This says why a regression could be hidden in the row, so that the gate cannot pass."""

    @staticmethod
    def unbuilt(environment: str, cause: str) -> "Finding":
        """It stands for the whole head, and so names no row."""
        return Finding(
            benchmark="", case="", implementation="", environment=environment, verdict="unbuilt",
            base_seconds=None, head_seconds=None, processes=0, note=cause, head_status="error",
        )  # fmt: skip

    @property
    def faults(self) -> set[str]:
        """The reasons for which it blocks."""
        kind = self.head_status if self.verdict == "wrong" else self.verdict
        costs = {"host time": self.host_verdict, "memory": self.memory_verdict}
        more = {name for name, verdict in costs.items() if verdict == "more"}
        return more | ({kind} if self.verdict in BLOCKING else set())

    @property
    def is_unsure(self) -> bool:
        return "unsure" in (self.verdict, self.host_verdict, self.memory_verdict)

    @property
    def row(self) -> str:
        return f"{self.benchmark} {self.case} {self.implementation}"

    @property
    def pattern(self) -> str:
        return RowName.of((self.benchmark + SUFFIX, self.case, self.implementation)).pattern

    def rules_out(self, faults: set[str]) -> bool:
        """A row that gave a time was right, however noisy that time."""
        own = {
            "slower": self.verdict,
            "host time": self.host_verdict,
            "memory": self.memory_verdict,
        }
        verdicts = {own.get(fault, "same") for fault in faults}
        return self.head_seconds is not None and verdicts <= {"same", "faster", "less"}
