"""What asv's result files have no place for: the method, the card's state and why a row failed.

Each benchmark process appends one line of JSON. docs/results.md describes the format.
"""

import dataclasses
import json
import os
import platform
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from machmeter.core import Measurement

FORMAT = 1
FOLDER_VARIABLE = "MACHMETER_RECORDS"
VERSIONS_VARIABLE = "MACHMETER_VERSIONS"


def folder(results_dir: str) -> Path:
    return Path(results_dir, "records", platform.node()).resolve()


def describe(measurement: "Measurement") -> dict[str, object]:
    return {"seconds": measurement.median, **dataclasses.asdict(measurement)}


def append(*, device: str, **fields: object) -> None:
    """Does nothing outside machmeter's asv environment, where no commit is being measured."""
    if FOLDER_VARIABLE not in os.environ:
        return
    commit, environment = os.environ["ASV_COMMIT"], os.environ["ASV_ENV_NAME"]
    record = {
        "format": FORMAT,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": commit,
        "environment": environment,
        "device": device,
        **fields,
        "versions": json.loads(os.environ[VERSIONS_VARIABLE]),
    }
    # Not .json: asv would try to load it as a result file.
    path = Path(os.environ[FOLDER_VARIABLE], f"{commit[:8]}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")
