"""What asv's result files have no place for: the method, the card's state and why a row failed.

Each benchmark process appends one line of JSON. docs/results.md describes the format.
"""

import dataclasses
import json
import os
import platform
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from machmeter.core import Measurement

FORMAT = 1
FOLDER_VARIABLE = "MACHMETER_RECORDS"
VERSIONS_VARIABLE = "MACHMETER_VERSIONS"
NO_CAUSE = "no result: the build failed, or the process died"
Record = dict[str, Any]


def folder(results_dir: str) -> Path:
    return Path(results_dir, "records", platform.node()).resolve()


def describe(measurement: "Measurement") -> dict[str, object]:
    return {"seconds": measurement.median, **dataclasses.asdict(measurement)}


def append(**fields: object) -> None:
    """Does nothing outside machmeter's asv environment, where no commit is being measured."""
    if FOLDER_VARIABLE not in os.environ:
        return
    commit, environment = os.environ["ASV_COMMIT"], os.environ["ASV_ENV_NAME"]
    record = {
        "format": FORMAT,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": commit,
        "environment": environment,
        "host": platform.node(),
        **fields,
        "versions": json.loads(os.environ[VERSIONS_VARIABLE]),
    }
    # Not .json: asv would try to load it as a result file.
    path = Path(os.environ[FOLDER_VARIABLE], f"{commit[:8]}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")


def read(path: Path) -> list[Record]:
    """In the order of writing. A line that a killed process left unfinished is passed over."""
    found = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            found.append(json.loads(line))
        except ValueError:
            if line.strip():
                print(f"machmeter: passing over {path}, line {number}: damaged", file=sys.stderr)
    return found


def key_of(record: Record) -> tuple[str, str, str]:
    return record["benchmark"], record["case"], record["implementation"]
