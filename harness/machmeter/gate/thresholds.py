"""The least change in each quantity that the gate looks for."""

import re
from typing import NamedTuple

from machmeter.core.errors import BadInput
from machmeter.results.compare import HOST_THRESHOLD, THRESHOLD


class Thresholds(NamedTuple):
    device: float = THRESHOLD
    host: float = HOST_THRESHOLD
    enqueue: float = 0.2
    memory: float = 0.05

    def of_time(self, method: str | None) -> float:
        return self.host if method == "host" else self.device

    @classmethod
    def parse(cls, device: str, host: str, enqueue: str, memory: str) -> "Thresholds":
        return cls(
            parse_threshold("--threshold", device),
            parse_threshold("--host-threshold", host),
            parse_threshold("--enqueue-threshold", enqueue),
            parse_threshold("--memory-threshold", memory),
        )


def parse_threshold(option: str, text: str) -> float:
    """Only a percentage is taken, since 0.5 could mean a half and 1.01 asv's factor."""
    found = re.fullmatch(r"\s*(\d+(?:[.,]\d+)?|\.\d+)\s*%\s*", text)
    if not found or not (value := float(found[1].replace(",", ".")) / 100):
        raise BadInput(f"{option} must be a percentage above zero, such as 1.5%, and not {text!r}")
    return value
