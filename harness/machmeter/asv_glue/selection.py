"""The patterns by which asv selects rows."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from machmeter.core.errors import BadInput
from machmeter.results.rows import RowName, rows_of

CORE_SET = r"^(?!(upstream|workloads|cliffs)\.)"


def checked_patterns(patterns: Sequence[str] | None) -> list[str]:
    for pattern in patterns or ():
        try:
            re.compile(pattern)
        except re.error as error:
            raise BadInput(f"-b {pattern!r} is not a regular expression: {error}") from None
    return list(patterns or [CORE_SET])


def selected_rows(benchmarks: Mapping[str, Any], patterns: Sequence[str]) -> list[RowName]:
    compiled = list(map(re.compile, patterns))
    return [
        row
        for name, benchmark in benchmarks.items()
        for row in rows_of(name, benchmark["params"])
        if any(pattern.search(row.text) for pattern in compiled)
    ]
